"""A function that changes its character at some point."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import bayeskern as bk

STARTING_WIDTH, LOCATION_STEP = 0.03, 0.1  # of the column's deviation
LEAST_WIDTH = 0.05  # of the usual gap between rows; a sharper step would leave the location no gradient
PLACES = 64  # quantiles of the column, at which a fit looks for the change
Moment = date | np.datetime64 | str


class ChangePoint(bk.Kernel):
    """One function before a point in a column, and an independent one after it.

    k = (1 − s(x)) before(x, z) (1 − s(z)) + s(x) after(x, z) s(z), where s = sigmoid((t − location)/width)
    and t is the column.

    Parameters
    ----------
    before, after : Kernel, optional
        By default `Matern()`. They get all the columns, and each has a learned amplitude.
    location : float, date, text of a date or Parameter, optional
        Where the change is. Left out, a fit searches the whole column; a given value is its only start.
    width : float, duration or Parameter, optional
        Nine tenths of the change happen within three widths of the location.
    column : int or str, default=0
        The position or name of t.

    Attributes
    ----------
    before, after : Kernel
    location, width : Tensor
        In the column's units. For dates they are seconds, and the location counts from 1970.

    Examples
    --------
    >>> level = bk.kernels.Constant()
    >>> bk.kernels.ChangePoint(level, level, location=5, width=0.1).gram([[1.0]], [[2.0], [9.0]]).round(3)
    array([[1., 0.]])
    """

    standardize = False
    gives_way = True  # to a user's own class of this name, which may be older
    places: Tensor | None

    def __init__(
        self,
        before: bk.Kernel | None = None,
        after: bk.Kernel | None = None,
        location: Any = None,
        width: Any = None,
        column: int | str = 0,
    ) -> None:
        super().__init__()
        self.before, self.after = _with_amplitude(before, "before"), _with_amplitude(after, "after")
        self.position = Position().on([column])
        location = _timestamp(location) if isinstance(location, Moment) else location
        self.location: Any = bk.Parameter.of(location, "location", default=0.0, constraint="real")
        self.width: Any = bk.Parameter.of(width, "width")
        for name in ("location", "width"):
            self.parameter(name).require_scalar(name)
        self.register_buffer("places", None)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        s, t = self._step(x)[..., :, None], self._step(z)[..., None, :]
        return (1 - s) * self.before.forward(x, z) * (1 - t) + s * self.after.forward(x, z) * t

    def diag(self, x: Tensor) -> Tensor:
        s = self._step(x)
        return (1 - s).square() * self.before.diag(x) + s.square() * self.after.diag(x)

    def initialize(self, x: Tensor) -> None:
        t, location, width = self._column(x).unique(), self.parameter("location"), self.parameter("width")
        if len(t) < 2:
            raise ValueError("ChangePoint's column is constant. Name the one that changes, with column=.")
        if not location.is_set:
            self.places = t.quantile((torch.arange(PLACES).to(t) + 0.5) / PLACES)
        elif self.places is None and not (location.is_fixed or t[0] <= self.location <= t[-1]):
            raise ValueError(
                f"ChangePoint's location is {float(self.location):g}, but its column runs from {t[0]:g} to "
                f"{t[-1]:g}. Give a date for a column of dates and a number for numbers, or leave it out."
            )
        location.start_at(t.mean(), unit=LOCATION_STEP * t.std())
        location.is_guessed = False  # a prior around the start would hold it in the middle
        width.start_at(STARTING_WIDTH * t.std())
        width.floor = min(LEAST_WIDTH * float(t.diff().median()), float(width.start) / 2)

    def alternatives(self) -> dict[str, Tensor]:
        return {} if self.places is None else {"location": self.places}

    def search_coordinates(self, x: Tensor) -> list[Tensor] | None:
        before, after = self.before.search_coordinates(x), self.after.search_coordinates(x)
        return None if before is None or after is None else before + after

    def __repr__(self) -> str:
        values = [
            f"{name}={self._shown(name)}" for name in ("location", "width") if self.parameter(name).is_set
        ]
        parts = [repr(self.before), repr(self.after), *values, f"column={self.get_params(False)['column']!r}"]
        return f"ChangePoint({', '.join(parts)})"

    def _shown(self, name: str) -> str:
        """On dates, the location as a date and the width as a duration."""
        parameter, seconds = self.parameter(name), float(getattr(self, name).detach())
        shown = bk.fixed if parameter.is_fixed else bk.Parameter
        if name == "width" and self.position.holds_dates and not parameter.is_duration:
            return repr(shown(f"{seconds} seconds"))
        if name == "location" and self.position.holds_dates:
            return repr(shown(np.datetime64(round(seconds), "s")))
        return repr(parameter)

    def _column(self, x: Tensor) -> Tensor:
        t: Any = self.position.features(x)
        if t.shape[-1] != 1:
            raise ValueError(
                "ChangePoint's column holds categories. Name one of numbers or dates, with column=."
            )
        return t[..., 0]

    def _step(self, x: Tensor) -> Tensor:
        return ((self._column(x) - self.location) / self.width).sigmoid()


class Position(bk.Kernel):
    """Its features are its columns, so that `.on` can find a column by name for the kernel that holds it."""

    standardize = False

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return x @ z.mT

    def features(self, x: Tensor) -> Tensor:
        return x


def _with_amplitude(kernel: bk.Kernel | None, name: str) -> bk.Kernel:
    if not isinstance(kernel, bk.Kernel | None):
        raise TypeError(f"{name} must be a kernel, such as Matern(); got {kernel!r}.")
    kernel = bk.kernels.Matern() if kernel is None else kernel
    return kernel if hasattr(type(kernel), "summands") else 1 * kernel


def _timestamp(moment: Any) -> pd.Timestamp:
    """As a table's dates are read: one without a time zone counts as UTC."""
    try:
        return pd.to_datetime(moment, utc=True)
    except ValueError:
        raise ValueError(
            f"location must be a number or a date, such as '2020-03-15'; got {moment!r}."
        ) from None
