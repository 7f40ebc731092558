"""Axes, and the marks that several plots share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 7, 3.8  # inches, for a figure
PANEL = 3.2, 2.4  # for each of several panels
ROW_HEIGHT = 0.32  # for each name in a ranking


class Curve(NamedTuple):
    name: str
    mean: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None


def axes(ax: Any, height: float = HEIGHT) -> Any:
    return _subplots(figsize=(WIDTH, height)) if ax is None else ax


def panels(ax: Any, count: int, across: int, **shared: bool) -> np.ndarray:
    if ax is not None:
        if len(given := np.ravel(ax)) < count:
            raise ValueError(
                f"This plot has {count} panels, so ax must hold that many axes; got {len(given)}."
            )
        return given[:count]
    across = min(across, count)
    down = math.ceil(count / across)
    size = max(WIDTH, PANEL[0] * across), max(HEIGHT, PANEL[1] * down)
    grid = _subplots(down, across, figsize=size, squeeze=False, **shared).ravel()
    for unused in grid[count:]:
        unused.remove()
    return grid[:count]


def _subplots(*shape: int, **options: Any) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from None
    return pyplot.subplots(*shape, layout="constrained", **options)[1]


def text(name: Any) -> str:
    """A name with its dollar signs escaped, or matplotlib would read it as a formula."""
    return str(name).replace("$", r"\$")


def percent(level: float) -> str:
    return f"{100 * level:g} %"


def line(ax: Any, x: np.ndarray, curve: Curve) -> Any:
    (drawn,) = ax.plot(x, curve.mean, label=text(curve.name))
    if curve.interval is not None:
        ax.fill_between(x, *curve.interval, color=drawn.get_color(), alpha=0.25, linewidth=0)
    tidy_dates(ax.xaxis, x)
    return drawn


def points(ax: Any, x: np.ndarray, curve: Curve, size: float = 5) -> Any:
    (drawn,) = ax.plot(x, curve.mean, "o", markersize=size, label=text(curve.name))
    if curve.interval is not None:
        ax.vlines(x, *curve.interval, color=drawn.get_color(), alpha=0.35)
    tidy_dates(ax.xaxis, x)
    return drawn


def tidy_dates(axis: Any, x: np.ndarray) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if x.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        axis.set_major_formatter(ConciseDateFormatter(locator))


def ranking(ax: Any, names: Sequence[Any], curve: Curve) -> Any:
    """A row for each name, from the top, with a point and any interval."""
    ax, rows = axes(ax, height=1.2 + ROW_HEIGHT * len(names)), np.arange(len(names))
    (drawn,) = ax.plot(curve.mean, rows, "o")
    if curve.interval is not None:
        ax.hlines(rows, *curve.interval, color=drawn.get_color())
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set_yticks(rows, [text(name) for name in names])
    ax.set(xlabel=curve.name, ylim=(len(names) - 0.5, -0.5))
    ax.grid(axis="y", linestyle=":")
    return ax
