"""The classes that a file may name, and what it calls their attributes.

They are the records, registered classes, others from their packages, and `torch.nn`'s. A file can never
cause an import.
"""

import functools
import importlib
import sys
from typing import Any

from torch import nn

from bayeskern import registry
from bayeskern.registry.catalogue import gives_way
from bayeskern.saving.records import RECORDS

BASES = {
    "kernels": "Kernel",
    "likelihoods": "Likelihood",
    "engines": "Engine",
    "strategies": "Strategy",
    "hyperkernels": "Hyperkernel",
}


def name_of(cls: type) -> str | None:
    """A record's name, or `KIND:NAME:PACKAGE`. An unregistered class must be registered to load."""
    name, package = cls.__name__, _package(cls.__module__)
    if getattr(nn, name, None) is cls and issubclass(cls, nn.Module):
        return f"torch:{name}:torch"
    kind = next((kind for kind, base in BASES.items() if issubclass(cls, _core_class(base))), None)
    listed = registry.lookup(kind, name) if kind and name in registry.available(kind) else None
    is_listed = listed and (listed.__module__, listed.__qualname__) == (cls.__module__, cls.__qualname__)
    if is_listed or gives_way(cls):
        return f"{kind}:{name}:{package}"
    if package == "bayeskern":
        if cls not in _record_names():
            raise TypeError(f"The format has no place for a {name}, so it cannot be saved. Use pickle.")
        return _record_names()[cls]
    # A model or a feature map is no network of the user's, even while its plugin is not registered.
    is_part = kind is None and issubclass(cls, nn.Module) and _record_names().keys() & set(cls.__mro__)
    if (is_part or package in _plugins()) and cls in (found := _helpers(package, _saved_name(cls))):
        return f"helper:{_saved_name(cls)}:{package if len(found) == 1 else cls.__module__}"
    if listed and not gives_way(listed):
        raise TypeError(f"{cls} has the name of a registered class, so it cannot be saved. Rename it.")
    return kind and f"{kind}:{name}:{package}"


def named(full_name: str) -> Any:
    """The inverse of `name_of`."""
    if ":" not in full_name:
        return _core_class(RECORDS[full_name][0])
    kind, name, place = full_name.split(":")
    if kind == "torch" and issubclass(cls := getattr(nn, name), nn.Module):
        return cls
    if kind == "helper" and _package(place) in _plugins():
        found = _helpers(_package(place), name)
        if len(found := [cls for cls in found if cls.__module__ == place] or found) == 1:
            return found[0]
    is_installed = _package(place) in {"bayeskern", *_plugins()}
    if is_installed and (original := next(filter(gives_way, _helpers(_package(place), name)), None)):
        return original  # even if another class has taken its name
    for listing in BASES:
        is_listed = kind in (listing, "helper") and name in registry.available(listing)
        if is_listed and not gives_way(cls := registry.lookup(listing, name)):
            return cls
    cure = "register the class that uses it" if kind == "helper" else f"call bayeskern.register({name})"
    raise ValueError(
        f"The model needs the class {name!r} from the plugin {_package(place)!r}, which is missing. Install "
        f"that plugin; or, if the class is your own, define it and {cure}."
    )


def fields_of(cls: type) -> dict[str, str]:
    """Field → attribute, from the table for our classes and from `saved_fields` for a plugin's."""
    entries = [vars(base).get("saved_fields", "") for base in cls.__mro__]
    entries += [RECORDS[_record_names()[base]][1] for base in cls.__mro__ if base in _record_names()]
    return {word.partition("=")[0]: word.rpartition("=")[2] for entry in entries for word in entry.split()}


@functools.cache
def _core_class(place: str) -> type:
    module, _, name = f"bayeskern.{place}".rpartition(".")
    return getattr(importlib.import_module(module), name)


@functools.cache
def _record_names() -> dict[type, str]:
    return {_core_class(place): name for name, (place, _) in RECORDS.items()}


def _plugins() -> set[str]:
    classes = (registry.lookup(kind, name) for kind in BASES for name in registry.available(kind))
    return {_package(cls.__module__) for cls in classes} - {"bayeskern"}


def _helpers(package: str, name: str) -> list[type]:
    """The classes of this name in the package's imported modules. Within it, a class may move."""
    found = (
        cls
        for place, module in list(sys.modules.items())
        if _package(place) == package
        for cls in list(vars(module).values())
        if isinstance(cls, type) and cls.__module__ == place and _saved_name(cls) == name and _is_inert(cls)
    )
    return list(dict.fromkeys(found))


def _saved_name(cls: type) -> str:
    return vars(cls).get("saved_as", cls.__name__)


def _is_inert(cls: type) -> bool:
    """Whether an instance is only data until one of its methods is called by name."""
    return issubclass(cls, nn.Module) or not {"__call__", "__del__"} & set(dir(cls))


def _package(module: str) -> str:
    return module.partition(".")[0]
