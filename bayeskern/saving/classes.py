"""The classes that a file may name: registered ones, others from their packages, and `torch.nn`'s.

Nothing is imported on a file's word.
"""

import importlib
import sys
from typing import Any

from torch import nn

from bayeskern import registry
from bayeskern.kernels.base import Kernel
from bayeskern.mkl.hyperkernel import Hyperkernel
from bayeskern.mkl.strategy import Strategy

BASES = {"kernels": Kernel, "strategies": Strategy, "hyperkernels": Hyperkernel}

for _operation in ("composition", "product", "warp"):  # the algebra imports these only on use
    importlib.import_module(f"bayeskern.kernels.{_operation}")


def name_of(cls: type) -> str | None:
    """`KIND:MODULE:NAME`. A kernel that is not registered yet must be by the time that it is loaded."""
    module, name = cls.__module__, cls.__name__
    if getattr(nn, name, None) is cls and issubclass(cls, nn.Module):
        return f"torch:torch.nn:{name}"
    kind = next((kind for kind, base in BASES.items() if issubclass(cls, base)), None)
    listed = registry.lookup(kind, name) if kind and name in registry.available(kind) else None
    if listed and (listed.__module__, listed.__qualname__) == (module, cls.__qualname__):
        return f"{kind}:{module}:{name}"
    if _helper(module, name) is cls:
        return f"helper:{module}:{name}"
    if listed:
        raise TypeError(
            f"{module}.{name} has the name of a registered class, so it cannot be saved. Rename it."
        )
    return kind and f"{kind}:{module}:{name}"


def named(full_name: str) -> Any:
    kind, module, name = full_name.split(":")
    if kind == "torch" and issubclass(cls := getattr(nn, name), nn.Module):
        return cls
    if kind == "helper" and (cls := _helper(module, name)):
        return cls
    for listing in BASES:
        if kind in (listing, "helper") and name in registry.available(listing):
            return registry.lookup(listing, name)
    raise ValueError(
        f"The model needs the class {name!r} from the plugin {_package(module)!r}, which is missing. Install "
        f"that plugin; or, if the class is your own, define it and call bayeskern.register({name})."
    )


def _helper(module: str, name: str) -> type | None:
    """The class in this module; or the only one of that name in its package, since classes may move."""
    package = _package(module)
    providers = (registry.lookup(kind, each) for kind in BASES for each in registry.available(kind))
    if package not in {_package(cls.__module__) for cls in providers}:
        return None
    found = {
        place: cls
        for place, loaded in list(sys.modules.items())
        if _package(place) == package
        and isinstance(cls := vars(loaded).get(name), type)
        and cls.__module__ == place
        and _is_inert(cls)
    }
    return found.get(module) or (found.popitem()[1] if len(found) == 1 else None)


def _is_inert(cls: type) -> bool:
    """Whether an instance is only data until one of its methods is called by name."""
    return issubclass(cls, nn.Module) or not {"__call__", "__del__"} & set(dir(cls))


def _package(module: str) -> str:
    return module.partition(".")[0]
