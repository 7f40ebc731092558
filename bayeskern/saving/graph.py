"""An object and all that it holds, as a list of nodes that refer only to earlier ones.

A node is `[tag, *parts]`. A part is a JSON scalar, or `[i]` for node i, so what was shared stays shared.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import without_caches
from bayeskern.data.containers import unwrapped
from bayeskern.kernels.configurable import Configurable
from bayeskern.saving import classes, networks
from bayeskern.saving.values import CODECS, Stored, tag_of

# What every module has. Of it, only this is kept: the rest is hooks, and varies with torch's version.
KEPT = {"training", "_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"}
MACHINERY = vars(nn.Module()).keys() - KEPT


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
            return "object", [name, *self._state(value)]
        if tag := tag_of(plain := unwrapped(value)):
            return tag, CODECS[tag].split(plain)
        if callable(value) and not isinstance(value, type):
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

    def _state(self, value: Any) -> tuple[dict[str, Any], bool]:
        """Its attributes, and whether its constructor must run to make the others, which are functions."""
        if isinstance(value, dict | tuple):
            return dict(value) if isinstance(value, dict) else value._asdict(), False  # type: ignore[attr-defined]
        if getattr(value, "_forward_hooks", None) or getattr(value, "_forward_pre_hooks", None):
            raise TypeError(f"{type(value).__name__} has torch hooks, which cannot be saved. Remove them.")
        given = (getattr(value, name, None) for name in getattr(type(value), "_users_code", ()))
        self._supplied |= {id(part) for part in given if callable(part)}
        made = self._own_functions(value)
        left_out = made | (MACHINERY if isinstance(value, nn.Module) else set())
        return {name: part for name, part in without_caches(value).items() if name not in left_out}, bool(
            made
        )

    def _own_functions(self, value: Any) -> set[str]:
        if not isinstance(value, Configurable):
            return set()
        given = self._supplied | set(map(id, value._arguments.values()))
        own = {
            k: f for k, f in vars(value).items() if callable(f) and id(f) not in given and tag_of(f) is None
        }
        fresh = vars(type(value)(**value._arguments)) if own else {}
        return {name for name, function in own.items() if _code(fresh.get(name)) == _code(function)}


def _code(function: Any) -> Any:
    return function.__code__ if isinstance(function, FunctionType) else function


def rebuilt(nodes: list[Any], tensors: dict[str, Tensor], supplied: list[networks.Network]) -> Any:
    """The last node's value."""
    joins: dict[str, Callable[..., Any]] = {tag: codec.join for tag, codec in CODECS.items()}
    joins["stored"] = lambda name: tensors[name].clone()
    joins["network"] = functools.partial(networks.join, supplied)
    joins["object"] = functools.partial(_instance, functools.cache(classes.named))
    values: list[Any] = []
    try:
        with torch.inference_mode(False):
            for tag, *parts in nodes:
                values.append(joins[tag](*(values[p[0]] if isinstance(p, list) else p for p in parts)))
        return values[-1]
    except (TypeError, LookupError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"The file is damaged: node {len(values)} makes no sense ({error!r}).") from error


def _instance(named: Callable[[str], Any], name: str, state: dict[str, Any], is_constructed: bool) -> Any:
    cls = named(name)
    if issubclass(cls, dict | tuple):
        return cls(**state)
    instance = object.__new__(cls)
    if is_constructed and isinstance(instance, Configurable):
        cls.__init__(instance, **state["_arguments"])
    elif isinstance(instance, nn.Module):
        nn.Module.__init__(instance)
    vars(instance).update(state)
    return instance
