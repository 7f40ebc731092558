"""A file's nodes as linked plain data, which a migration edits and then writes as a list again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor


@dataclass(eq=False, repr=False)
class Node:
    """A value of any tag but `object`. A `stored` node holds its tensor in place of the name."""

    tag: str
    parts: list[Any]

    def as_dict(self) -> dict[Any, Any]:
        return dict(zip(self.parts[::2], self.parts[1::2], strict=True))


@dataclass(eq=False, repr=False)
class Record:
    """An `object` node. A field that `roles` leaves out is a plain value."""

    name: str
    fields: dict[str, Any]
    roles: dict[str, str] = field(default_factory=dict)
    arguments: Any = None
    training: bool | None = None
    is_constructed: bool = False

    def rename(self, names: dict[str, str]) -> None:
        """The fields keep their order, which is that of a module's parameters."""
        self.fields = {names.get(name, name): part for name, part in self.fields.items()}
        self.roles = {names.get(name, name): role for name, role in self.roles.items()}

    def drop(self, *names: str) -> None:
        self.fields = {name: part for name, part in self.fields.items() if name not in names}


def changed(tensor: Node, change: Callable[[Tensor], Tensor]) -> Node:
    """A new `tensor` node for the same device."""
    stored, order, device, *_ = tensor.parts
    values = change(stored.parts[0].permute(np.argsort(order.parts).tolist())).contiguous()
    return Node("tensor", [Node("stored", [values]), list(range(values.ndim)), device, False, False, False])


def listed(root: Any) -> tuple[list[Any], dict[str, Tensor]]:
    """The nodes and tensors that `root` reaches. Lists and dicts of Python's become nodes too."""
    nodes: list[Any] = []
    tensors: dict[str, Tensor] = {}
    seen: dict[int, tuple[Any, list[int]]] = {}  # it holds each value, so no id is reused

    def reference(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value
            return name
        if not isinstance(value, Node | Record | list | dict):
            return value
        if id(value) not in seen:
            tag, parts = _split(value)
            nodes.append([tag, *map(reference, parts)])
            seen[id(value)] = value, [len(nodes) - 1]
        return seen[id(value)][1]

    reference(root)
    return nodes, tensors


def _split(value: Node | Record | list[Any] | dict[Any, Any]) -> tuple[str, list[Any]]:
    if isinstance(value, Record):
        roles = "".join(value.roles.get(name, "v") for name in value.fields)
        parts = [value.arguments, value.fields, roles, value.training, value.is_constructed]
        return "object", [value.name, *parts]
    if isinstance(value, Node):
        return value.tag, value.parts
    return ("list", value) if isinstance(value, list) else ("dict", list(chain(*value.items())))
