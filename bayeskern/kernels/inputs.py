"""Kernels that transform their inputs first: k(g(x), g(z))."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.constants import constant
from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.composite import Wrapper, bracketed
from bayeskern.kernels.features import FeatureMap, OnInputs
from bayeskern.kernels.polar import Polar
from bayeskern.kernels.reading import per_column
from bayeskern.kernels.sampler import Sampler
from bayeskern.linalg.geometry import spread
from bayeskern.linalg.terms import Term
from bayeskern.parameters import fixed
from bayeskern.priors import rounded

LABELLED_COLUMNS = 3  # a term's name lists no more


class Transformed(Wrapper):
    """The base class. A subclass defines g as `_transform`."""

    def _transform(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _both(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        u = self._transform(x)
        return u, u if x is z else self._transform(z)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.kernel.forward(*self._both(x, z))

    def diag(self, x: Tensor) -> Tensor:
        return self.kernel.diag(self._transform(x))

    def features(self, x: Tensor) -> Tensor | None:
        return self.kernel.features(self._transform(x))

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return OnInputs(self, self.kernel.feature_map(self._transform(x), n_features, sampler))

    def search_coordinates(self, x: Tensor) -> list[Tensor] | None:
        return self.kernel.search_coordinates(self._transform(x))

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        return self.kernel._terms(*self._both(x, z))

    def _polar(self, x: Tensor, z: Tensor) -> Polar:
        return self.kernel._polar(*self._both(x, z))

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        return super()._initialised(self._transform(x), widths)

    def _without_inputs(self) -> Kernel:
        return self.kernel._without_inputs()

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        """g takes numbers, so text reaches it as indicators."""
        from bayeskern.kernels.one_hot import OneHot  # which is a subclass

        is_numeric = all(column.levels is None for column in columns)
        return self if is_numeric else OneHot(self, [column.described for column in columns])

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return ((position, self.discrete) for position in positions)


class On(Transformed):
    """Some columns. Integers are positions; names are looked up in each data frame that is passed."""

    _needs_table = True
    holds_dates = False  # whether all its columns held dates in the table that it was fitted to

    def __init__(self, kernel: Kernel, columns: Any) -> None:
        super().__init__(kernel)
        are_several = isinstance(columns, Iterable) and not isinstance(columns, str)
        listed = list(columns) if are_several else [columns]
        if not listed or not all(map(_is_name_or_position, listed)):
            raise ValueError(f".on takes one or more column names or positions; got {columns!r}.")
        self.columns: list[Hashable] = [str(c) if isinstance(c, str) else int(c) for c in listed]
        self.positions: list[int] | None = None

    def _locate(self, width: int, columns: Sequence[Column] = ()) -> list[int]:
        unnamed = not columns or not isinstance(columns[0].name, str)
        names = [] if unnamed else [c.name for c in columns]
        positions = []
        for order, column in enumerate(self.columns):
            if unnamed and self.positions is not None and isinstance(column, str):
                column = self.positions[order]  # where the name was at the fit
            if isinstance(column, int) and str(column) in names and names.index(str(column)) != column:
                raise ValueError(
                    f"Column {column} may be a position or a label, and here the two differ. "
                    f"For the label write '{column}'; for positions pass X.to_numpy()."
                )
            if isinstance(column, int) and -width <= column < width:
                positions.append(column % width)
            elif isinstance(column, int):
                raise ValueError(f"Column {column} is out of range: the input has {width} columns.")
            elif names.count(column) == 1:
                positions.append(names.index(column))
            elif unnamed:
                raise ValueError(f"Unknown column {column!r}: the input has no names. Pass a data frame.")
            else:
                fault = "Repeated" if column in names else "Unknown"
                raise ValueError(f"{fault} column {column!r}; the columns are {names}.")
        return positions

    def _transform(self, x: Tensor) -> Tensor:
        positions = self._locate(x.shape[-1])
        first, count = positions[0], len(positions)
        are_adjacent = positions == [*range(first, first + count)]
        return x.narrow(-1, first, count) if are_adjacent else select(x, positions)

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        positions = self._locate(len(columns), columns)
        resolved = self._with_parts([self.kernel._resolved([columns[position] for position in positions])])
        resolved.positions = positions
        if (holds_dates := all("dates" in columns[at].time for at in positions)) or self.holds_dates:
            resolved.holds_dates = holds_dates
        return resolved

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return self.kernel._column_use([positions[index] for index in self._locate(len(positions))])

    @property
    def _label(self) -> str:
        shown = [str(column) for column in self.columns[:LABELLED_COLUMNS]]
        if len(self.columns) > LABELLED_COLUMNS:
            shown.append("...")
        return f"{bracketed(self.kernel, text=self.kernel._label)}[{', '.join(shown)}]"

    def __repr__(self) -> str:
        return f"{bracketed(self.kernel)}.on({self.columns!r})"


class Standardized(Transformed):
    """(x − centre)/scale. A fit puts it around a kernel that cannot adapt to the columns' units."""

    def __init__(self, kernel: Kernel, centre: Any, scale: Any) -> None:
        super().__init__(kernel)
        self.centre: Any = fixed(centre)
        self.scale: Any = fixed(scale)

    @classmethod
    def fitted_to(cls, x: Tensor, kernel: Kernel) -> "Standardized":
        for part in kernel.modules():
            vars(part).pop("_in_seconds", None)  # its lengths will be in deviations
        return cls(kernel, x.mean(0), spread(x))

    def _transform(self, x: Tensor) -> Tensor:
        return (x - per_column(self.centre, "The fitted centre", x)) / self.scale

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        return self  # it comes from an earlier fit

    def __repr__(self) -> str:
        centre, scale = rounded(self.centre.tolist()), rounded(self.scale.tolist())
        return f"Standardized({self.kernel!r}, centre={centre}, scale={scale})"


class Stretched(Transformed):
    """centre + scale × (x − centre). Columns keep their places, so the kernel still finds them by name."""

    _centre: Tensor  # private, since `centre` and `scale` would hide the kernel's own parameters
    _scale: Tensor

    def __init__(self, kernel: Kernel, centre: Tensor, scale: Tensor) -> None:
        super().__init__(kernel)
        self.register_buffer("_centre", centre)
        self.register_buffer("_scale", scale)

    def _transform(self, x: Tensor) -> Tensor:
        return self._centre + self._scale * (x - per_column(self._centre, "The fitted centre", x))

    _resolved = Wrapper._resolved
    _column_use = Wrapper._column_use

    def __repr__(self) -> str:
        return f"Stretched({self.kernel!r}, scale={rounded(self._scale.tolist())})"


def select(x: Tensor, positions: list[int]) -> Tensor:
    return x.index_select(-1, constant(positions, torch.long, x.device))


def require_width(x: Tensor, width: int) -> None:
    if x.shape[-1] != width:
        raise ValueError(f"This kernel was fitted on {width} columns; got {x.shape[-1]}.")


def _is_name_or_position(column: Any) -> bool:
    return isinstance(column, str | Integral) and not isinstance(column, bool | np.bool_)
