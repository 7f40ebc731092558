"""An older file becomes the present format as plain data, one version at a time, before any class is used."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from bayeskern.saving.file import FORMAT
from bayeskern.saving.migrations import from_1

Content = tuple[list[Any], dict[str, Tensor]]

# Each takes the nodes and tensors of its version to the next. It must not depend on the present code's names.
MIGRATIONS: dict[int, Callable[[list[Any], dict[str, Tensor]], Content]] = {1: from_1.migrated}


def upgraded(nodes: list[Any], tensors: dict[str, Tensor], version: int) -> Content:
    for step in range(version, FORMAT):
        nodes, tensors = MIGRATIONS[step](nodes, tensors)
    return nodes, tensors
