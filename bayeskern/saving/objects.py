"""An object as its constructor's arguments and named fields, and back."""

import inspect
from types import FunctionType
from typing import Any

from sklearn.base import BaseEstimator
from torch import nn

from bayeskern.binding import without_caches
from bayeskern.kernels.configurable import Configurable
from bayeskern.saving.classes import fields_of
from bayeskern.saving.values import tag_of

# Where a module keeps a field of each role: parameter, buffer, transient buffer (which `state_dict` leaves
# out) or submodule. Any other field is a plain value.
SLOTS = {"p": "_parameters", "b": "_buffers", "t": "_buffers", "m": "_modules"}
PLAIN = "v"
MACHINERY = vars(nn.Module()).keys()  # what every module has, which varies with torch's version


def split(value: Any, supplied: set[int]) -> list[Any]:
    """Its arguments, its fields, their roles, its training mode, and whether its constructor must run."""
    if isinstance(value, dict):
        return [dict(value), {}, "", None, False]
    if getattr(value, "_forward_hooks", None) or getattr(value, "_forward_pre_hooks", None):
        raise TypeError(f"{type(value).__name__} has torch hooks, which cannot be saved. Remove them.")
    state = value._asdict() if isinstance(value, tuple) else without_caches(value)  # type: ignore[attr-defined]
    arguments, made = _take_arguments(value, state), _own_functions(value, supplied)
    roles, training = dict.fromkeys(state.keys() - made, PLAIN), None
    if isinstance(value, nn.Module):
        roles, training = dict.fromkeys(roles.keys() - MACHINERY, PLAIN), value.training
        for role in "pbm":
            state |= (held := vars(value)[SLOTS[role]])
            roles |= {name: "t" if name in value._non_persistent_buffers_set else role for name in held}
    attributes = fields_of(type(value))
    # A dot marks a plugin's attribute that happens to have the name of a field.
    names = {field: f".{field}" for field in attributes} | {name: field for field, name in attributes.items()}
    fields = {names.get(name, name): part for name, part in state.items() if name in roles}
    return [arguments, fields, "".join(roles[name] for name in state if name in roles), training, bool(made)]


def join(
    cls: Any, arguments: Any, fields: dict[str, Any], roles: str, training: bool | None, is_constructed: bool
) -> Any:
    attributes = fields_of(cls)
    state = {attributes.get(field, field.removeprefix(".")): part for field, part in fields.items()}
    if issubclass(cls, dict | tuple):
        return cls(**arguments or {}, **state)
    instance = object.__new__(cls)
    if is_constructed and isinstance(instance, Configurable):
        cls.__init__(instance, **arguments)
        for slot in SLOTS.values():
            vars(instance)[slot].clear()
    elif isinstance(instance, nn.Module):
        nn.Module.__init__(instance)
    own = vars(instance)
    own.update({"_arguments": arguments} if isinstance(instance, Configurable) else arguments or {})
    own.update({} if training is None else {"training": training})
    for (name, part), role in zip(state.items(), roles, strict=True):
        own.pop(name, None)
        (own if role == PLAIN else own[SLOTS[role]])[name] = part
        if role == "t":
            instance._non_persistent_buffers_set.add(name)
    return instance


def _take_arguments(value: Any, state: dict[str, Any]) -> dict[str, Any] | None:
    if isinstance(value, Configurable):
        return state.pop("_arguments")
    if isinstance(value, BaseEstimator):
        return {name: state.pop(name) for name in inspect.signature(type(value)).parameters if name in state}
    return None


def _own_functions(value: Any, supplied: set[int]) -> set[str]:
    """The attributes that are functions, and that its constructor makes."""
    if not isinstance(value, Configurable):
        return set()
    given = supplied | set(map(id, value._arguments.values()))
    own = {k: f for k, f in vars(value).items() if callable(f) and id(f) not in given and tag_of(f) is None}
    fresh = vars(type(value)(**value._arguments)) if own else {}
    return {name for name, function in own.items() if _code(fresh.get(name)) == _code(function)}


def _code(function: Any) -> Any:
    return function.__code__ if isinstance(function, FunctionType) else function
