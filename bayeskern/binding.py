"""Shallow copies of modules, with some of their parts replaced."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_SLOTS = ("_parameters", "_buffers", "_modules")


def shallow_copy(module: ModuleT) -> ModuleT:
    """A module with the same tensors and children, whose attributes can be set independently."""
    copy = object.__new__(type(module))
    state = vars(module)
    vars(copy).update(state, **{slot: dict(state[slot]) for slot in _SLOTS})
    return copy


def bind(module: ModuleT, replacements: Iterable[tuple[Tensor | nn.Module, Any]]) -> ModuleT:
    """`module` with each listed tensor or submodule replaced wherever it occurs.

    The modules that contain a replaced part are copied, and the rest are shared. The original is untouched,
    so sampled values never leak between models or threads.
    """
    pairs = list(replacements)
    replaced = {id(old): new for old, new in pairs}
    slots = _SLOTS if any(isinstance(old, Tensor) for old, _ in pairs) else ["_modules"]

    def visit(node: Any) -> Any:
        result = replaced[id(node)] = node
        for slot in slots:
            for name, child in vars(node)[slot].items():
                if (new := replaced.get(id(child), child)) is child and slot == "_modules":
                    new = child if child is None or id(child) in replaced else visit(child)
                if new is not child:
                    if result is node:
                        result = replaced[id(node)] = shallow_copy(node)
                    vars(result)[slot][name] = new
        return result

    if id(module) in replaced:
        return replaced[id(module)]
    return visit(module) if pairs else module


def held(module: nn.Module, kind: type) -> list[Any]:
    """The submodules of this kind that are its attributes, or are in its lists and dicts."""
    found = []
    for part in module._modules.values():
        if isinstance(part, kind):
            found.append(part)
        elif isinstance(part, nn.ModuleList | nn.ModuleDict):
            found += held(part, kind)
    return found


def holding(module: ModuleT, kind: type, others: Iterator[nn.Module]) -> ModuleT:
    """A shallow copy with `others` in the places of what `held` lists."""
    copy = shallow_copy(module)
    for name, part in module._modules.items():
        if isinstance(part, kind):
            copy._modules[name] = next(others)
        elif isinstance(part, nn.ModuleList | nn.ModuleDict):
            copy._modules[name] = holding(part, kind, others)
    return copy


def differentiable_tensors(module: nn.Module) -> list[Tensor]:
    """Every tensor of `module` that carries a gradient, bound values included."""
    return [tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.requires_grad]


def without_caches(holder: Any) -> dict[str, Any]:
    """Its attributes, without the values of cached properties."""
    return {
        k: v
        for k, v in vars(holder).items()
        if not isinstance(getattr(type(holder), k, None), cached_property)
    }
