"""Objects in one safetensors file, from which loading runs no code. `docs/saving.md` gives the format."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from bayeskern.saving import file, graph, migrations, networks


def dump(value: Any, path: str | PathLike[str]) -> None:
    writer = graph.Writer(networks.probes_in(value))
    writer.reference(value, type(value).__name__)
    file.write(path, writer.nodes, writer.tensors)


def load(path: str | PathLike[str], modules: Any = None, on_cpu: bool = False) -> Any:
    supplied, content = _listed(modules), file.read(path)
    with file.making_sense():
        return graph.rebuilt(*migrations.upgraded(*content), supplied, on_cpu)


def _listed(modules: Any) -> list[networks.Network]:
    if modules is None:
        return []
    if isinstance(modules, Mapping):
        modules = modules.values()
    listed = list(modules) if isinstance(modules, Iterable) and not callable(modules) else [modules]
    if not all(map(networks.is_code, listed)):
        raise TypeError(f"modules takes torch modules or functions: one, a list or a dict. Got {modules!r}.")
    return listed
