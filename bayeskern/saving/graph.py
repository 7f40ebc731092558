"""An object and all that it holds, as a list of nodes that refer only to earlier ones.

A node is `[tag, *parts]`. A part is a JSON scalar, or `[i]` for node i, so what was shared stays shared.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.containers import unwrapped
from bayeskern.kernels.devices import CPU
from bayeskern.saving import classes, networks, objects, pyro_objects
from bayeskern.saving.values import CODECS, Stored, tag_of


class Writer:
    def __init__(self, probes: list[Tensor]) -> None:
        self.nodes: list[list[Any]] = []
        self.tensors: dict[str, Tensor] = {}
        self._probes = probes
        self._name_of: Callable[[type], str | None] = functools.cache(classes.name_of)
        self._seen: dict[int, tuple[Any, list[int] | None]] = {}  # it holds each value, so no id is reused
        self._supplied: set[int] = set()

    def reference(self, value: Any, owner: str) -> Any:
        if (
            value is None
            or type(value) in (bool, int, str)
            or (type(value) is float and math.isfinite(value))
        ):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, None
            tag, parts = self._split(value, owner)
            owner = type(value).__name__ if tag == "object" else owner
            self.nodes.append([tag, *(self.reference(part, owner) for part in parts)])
            self._seen[id(value)] = value, [len(self.nodes) - 1]
        if (found := self._seen[id(value)][1]) is None:
            raise TypeError(f"{owner} cannot be saved, since one of its attributes refers back to it.")
        return found

    def _split(self, value: Any, owner: str) -> tuple[str, Iterable[Any]]:
        if isinstance(value, Stored):
            return "stored", [self._store(value.tensor)]
        if id(value) not in self._supplied and (name := self._name_of(type(value))):
            given = (getattr(value, part, None) for part in getattr(type(value), "_users_code", ()))
            self._supplied |= {id(part) for part in given if callable(part)}
            return "object", [name, *objects.split(value, self._supplied)]
        if tag := tag_of(plain := unwrapped(value)):
            return tag, CODECS[tag].split(plain)
        if parts := pyro_objects.split(value):
            return "pyro", parts
        if networks.is_code(value):
            return "network", networks.split(value, self._probes)
        raise TypeError(
            f"{owner} cannot be saved: the format has no place for a {type(value).__name__}. Keep only "
            "numbers, text, arrays, tensors, modules and containers of them; or use pickle."
        )

    def _store(self, tensor: Tensor) -> str:
        """Equal tensors are stored once."""
        digest = hashlib.blake2b(f"{tensor.dtype}{tensor.shape}".encode(), digest_size=16)
        digest.update(
            tensor.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().data
        )
        self.tensors.setdefault(digest.hexdigest(), tensor.clone())
        return digest.hexdigest()


def rebuilt(
    nodes: list[Any], tensors: dict[str, Tensor], supplied: list[networks.Network], on_cpu: bool = False
) -> Any:
    """The last node's value."""
    named = functools.cache(classes.named)
    joins: dict[str, Callable[..., Any]] = {tag: codec.join for tag, codec in CODECS.items()}
    joins["stored"] = lambda name: tensors[name].clone()
    if on_cpu:
        joins["tensor"] = lambda stored, order, _, *rest: CODECS["tensor"].join(stored, order, CPU, *rest)
    joins["object"] = lambda name, *parts: objects.join(named(name), *parts)
    joins["pyro"] = pyro_objects.join
    joins["network"] = functools.partial(networks.join, supplied)
    values: list[Any] = []
    with torch.inference_mode(False):
        for tag, *parts in nodes:
            values.append(joins[tag](*(values[p[0]] if isinstance(p, list) else p for p in parts)))
    return values[-1]
