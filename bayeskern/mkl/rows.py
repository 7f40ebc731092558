"""A table that may be sparse, and kernels that read only some of its columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.inputs import On
from bayeskern.kernels.wrappers import Named, Rescaled

MAX_DENSE_CELLS = 2**27  # 1 GB


class Rows:
    """A tensor or a SciPy CSC array. Only the columns that are asked for become dense."""

    def __init__(self, values: Any, device: torch.device) -> None:
        self.values: Any = values.to(device) if isinstance(values, Tensor) else values
        self.device = device

    def __len__(self) -> int:
        return self.values.shape[0]

    def columns(self, positions: list[int] | None) -> Tensor:
        if positions is None:
            return self._whole
        return self.values[:, positions] if isinstance(self.values, Tensor) else self._dense(positions)

    @cached_property
    def _whole(self) -> Tensor:
        return self.values if isinstance(self.values, Tensor) else self._dense(range(self.values.shape[1]))

    def _dense(self, positions: Sequence[int]) -> Tensor:
        if len(self) * len(positions) > MAX_DENSE_CELLS:
            raise ValueError(
                f"A kernel reads {len(positions):,} columns of the sparse X at once, which would take over "
                "1 GB. Give each kernel fewer columns with .on, or pass fewer rows."
            )
        # SciPy's own indexing is too slow for thousands of one-column kernels.
        dense, starts = np.empty((len(self), len(positions))), self.values.indptr
        for place, position in enumerate(positions):
            entries = slice(starts[position], starts[position + 1])
            dense[:, place] = np.bincount(self.values.indices[entries], self.values.data[entries], len(self))
        return torch.from_numpy(dense).to(self.device)


class Selection(NamedTuple):
    """A resolved kernel as `factor * core.on(positions)`."""

    core: Kernel
    positions: list[int] | None = None
    factor: float = 1.0

    @classmethod
    def of(cls, kernel: Kernel) -> "Selection":
        if isinstance(kernel, On):
            return cls(kernel.kernel, kernel.positions)
        if isinstance(kernel, Named | Rescaled):
            inner = cls.of(kernel.kernel)
            return inner._replace(factor=inner.factor * vars(kernel).get("factor", 1.0))
        return cls(kernel)


def initialised(kernel: Kernel, rows: Rows, widths: dict[int, int]) -> Kernel:
    """`kernel._initialised`, from the columns that it reads."""
    if isinstance(kernel, On):
        return kernel._with_parts([kernel.kernel._initialised(rows.columns(kernel.positions), widths)])
    if isinstance(kernel, Named | Rescaled):
        return kernel._with_parts([initialised(kernel.kernel, rows, widths)])
    return kernel._initialised(rows.columns(None), widths)
