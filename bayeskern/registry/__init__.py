"""The process's one catalogue of kernels, likelihoods, engines, strategies and hyperkernels."""

from typing import Any, TypeVar

from bayeskern.registry.catalogue import Catalogue, Packed, Provider
from bayeskern.registry.hookspecs import hookimpl

__all__ = [
    "attribute",
    "available",
    "hookimpl",
    "lookup",
    "names",
    "packed",
    "providers",
    "receive",
    "register",
]

PluginT = TypeVar("PluginT")
_catalogue = Catalogue()


def register(plugin: PluginT) -> PluginT:
    """Register a class, or a module or object with hook implementations. Works as a class decorator.

    Parameters
    ----------
    plugin : class, module or object
        A class must be a kernel, a likelihood, an engine, a strategy or a hyperkernel.
    """
    _catalogue.register(plugin)
    return plugin


def available(kind: str) -> list[str]:
    """The registered names of one kind of plugin.

    Parameters
    ----------
    kind : str
        `"kernels"`, `"likelihoods"`, `"engines"`, `"strategies"` or `"hyperkernels"`.
    """
    return _catalogue.available(kind)


def names(kind: str, others: list[str]) -> list[str]:
    """For a module's `__dir__`."""
    return sorted({*available(kind), *others})


def providers() -> list[Provider]:
    return _catalogue.providers()


def packed() -> Packed:
    return _catalogue.packed()


def receive(classes: Packed) -> None:
    _catalogue.receive(classes)


def lookup(kind: str, name: str) -> Any:
    return _catalogue.lookup(kind, name)


def attribute(kind: str, name: str) -> Any:
    """`lookup` for a module's `__getattr__`, which tools also probe for private names."""
    if name.startswith("_"):
        raise AttributeError(name)
    return _catalogue.lookup(kind, name, AttributeError)
