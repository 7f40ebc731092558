"""What a kernel assumes, along one column."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from bayeskern.data.containers import as_frame_or_array
from bayeskern.engines.prediction import MAX_JOINT_ROWS
from bayeskern.estimators import settings
from bayeskern.glossary import documented
from bayeskern.linalg.factors import symmetric_root
from bayeskern.plot import drawing, reading
from bayeskern.plot.drawing import Curve, text


@documented
def kernel(kernel: Any, x: Any = None, *, at: Any = None, ax: Any = None) -> Any:
    """The kernel's shape: k(x, at).

    Parameters
    ----------
    kernel : Kernel or str
        A kernel or its name.
    x : array
        Numbers or dates, in the kernel's units; by default from −3 to 3.
    at : number or date
        The other input; by default two thirds of the way along `x`.
    """
    kernel, values = settings.kernel(kernel), _values(x)
    other = (
        values.iloc[[2 * (len(values) - 1) // 3]]
        if at is None
        else pd.Series([at], name=values.name, dtype=float if values.dtype.kind in "iu" else values.dtype)
    )
    ax, name = drawing.axes(ax), getattr(kernel, "name", kernel._label)
    drawing.line(ax, reading.positions(values), Curve(name, kernel.gram(values, other)[:, 0]))
    point = reading.positions(other)[0]
    shown = f"{point:g}" if isinstance(point, float) else np.datetime_as_string(point, unit="auto")
    ax.set(xlabel=text(values.name or "x"), ylabel=f"k(x, {shown})")
    if len(ax.lines) > 1:
        ax.legend(handles=list(ax.lines))
    return ax


@documented
def prior_samples(
    kernel: Any, x: Any = None, *, n_samples: int = 4, random_state: Any = 0, ax: Any = None
) -> Any:
    """Functions drawn from the GP with this kernel.

    Parameters
    ----------
    kernel : Kernel or str
        A kernel or its name.
    x : array
        Numbers or dates, in the kernel's units; by default from −3 to 3.
    n_samples : int
        How many functions to draw.
    """
    values, count = _values(x), settings.count("n_samples", n_samples, default=1)
    if len(values) > MAX_JOINT_ROWS:
        raise ValueError(f"x has {len(values):,} values, and the limit is {MAX_JOINT_ROWS:,}. Give fewer.")
    root = symmetric_root(torch.from_numpy(settings.kernel(kernel).gram(values))).numpy()
    noise = np.random.default_rng(settings.seed(random_state)).standard_normal((count, len(values)))
    ax = drawing.axes(ax)
    for sample in noise @ root.T:
        drawing.line(ax, reading.positions(values), Curve("_sample", sample))
    ax.set(xlabel=text(values.name or "x"), ylabel="f(x)")
    return ax


def _values(x: Any) -> pd.Series:
    table = pd.DataFrame(np.linspace(-3, 3, 301) if x is None else as_frame_or_array(x))
    if table.shape[1] != 1 or reading.positions(table.iloc[:, 0]) is None:
        raise ValueError("x must be one column of numbers or dates. Plot a term that reads only one column.")
    return table.iloc[:, 0].sort_values()
