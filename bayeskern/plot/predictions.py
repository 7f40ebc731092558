"""What a model predicts, whole and term by term."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from bayeskern.glossary import documented
from bayeskern.plot import drawing, reading
from bayeskern.plot.drawing import Curve, text

GRID = 400
MAX_PANELS = 12


@documented
def fit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    column: Any = None,
    level: float = 0.95,
    exposure: Any = None,
    trials: Any = None,
    ax: Any = None,
) -> Any:
    """Predictions for the rows of `X` with their intervals, or class probabilities, beside the targets.

    Parameters
    ----------
    y : array
        The targets, if they are known. For a forecast, call this again with the future rows and `ax`.
    column : str or int
        What to plot against. By default it is the only column; with more, the targets are plotted against
        their predictions, so that an interval that misses the diagonal has missed its target.
    """
    table, known = reading.frame(X), reading.given(model, exposure=exposure, trials=trials)
    observed = None if y is None else reading.targets(model, y, len(table), **known)
    if column is None and (table.shape[1] > 1 or reading.positions(table.iloc[:, 0]) is None):
        if observed is None or is_classifier(model):
            raise ValueError(
                "Name a column of numbers or dates to plot against; or, for a regressor, give y."
            )
        return _against_targets(reading.curves(model, table, level, **known), observed, level, ax)
    along, x = _along(table, column)
    is_curve = table.shape[1] == 1 and not known  # between two rows, no exposure is known
    rows, places = _sorted_rows(model, table, along) if is_curve else (table, x)
    curves = reading.curves(model, rows, level, **known)
    ax, draw = drawing.axes(ax), drawing.line if is_curve else drawing.points
    marks = []
    for at, curve in enumerate(curves):
        name = curve.name + (f", {drawing.percent(level)} interval" if curve.interval else "")
        marks.append(draw(ax, places, curve._replace(name=name)))
        if observed is not None:
            colour = "black" if len(curves) == 1 else marks[-1].get_color()
            seen = ax.plot(x, observed[:, at], ".", color=colour, markersize=3, label="observed")
            marks += seen if len(curves) == 1 else []
    earlier = [mark for mark in ax.lines if mark not in marks and mark.get_label() == "observed"]
    ax.legend(handles=marks + (earlier[:1] if observed is None else []))
    name = "probability" if is_classifier(model) else getattr(y, "name", None) or ax.get_ylabel() or "target"
    ax.set(xlabel=text(reading.label(along)), ylabel=name if name == ax.get_ylabel() else text(name))
    return ax


@documented
def components(model: Any, X: Any, *, column: Any = None, level: float = 0.95, ax: Any = None) -> Any:
    """Each term's part of the latent function, as in `predict_components`, in an array of axes.

    Parameters
    ----------
    column : str or int
        What to plot against, if `X` has several columns.
    ax : Axes or array of Axes
        Axes for each term, or one to hold them all.
    """
    if not hasattr(model, "predict_components"):
        raise TypeError(f"{type(model).__name__} has no components. Fit a GP with its kernel_.")
    table = reading.frame(X)
    along, _ = _along(table, column)
    rows, places = _sorted_rows(model, table, along)
    parts = model.predict_components(rows)
    is_shared = hasattr(ax, "plot")
    if ax is None and len(parts) > MAX_PANELS:
        raise ValueError(f"{len(parts)} terms are too many for a panel each. Give ax, or use plot.weights.")
    panels = [ax] * len(parts) if is_shared else drawing.panels(ax, len(parts), 1, sharex=True)
    draw, marks = drawing.line if table.shape[1] == 1 else drawing.points, []
    for panel, (name, moments) in zip(panels, parts.items(), strict=True):
        means, deviations = (moment.reshape(len(places), -1).T for moment in moments)
        outputs = getattr(model, "classes_", [f"target {at}" for at in range(len(means))])
        for output, mean, deviation in zip(outputs, means, deviations, strict=False):
            label = name if len(means) == 1 else f"{name}, {output}" if is_shared else output
            marks.append(
                draw(panel, places, Curve(label, mean, reading.normal_interval(mean, deviation, level)))
            )
        panel.set_ylabel("component" if is_shared else text(name))
    panels[-1].set_xlabel(text(reading.label(along)))
    if is_shared or len(means) > 1:
        panels[0].legend(handles=marks if is_shared else marks[: len(means)])
    return ax if is_shared else panels


def _against_targets(curves: list[Curve], observed: np.ndarray, level: float, ax: Any) -> Any:
    ax = drawing.axes(ax)
    marks = [drawing.points(ax, y, curve, size=3) for y, curve in zip(observed.T, curves, strict=True)]
    ax.axline((np.nanmean(observed),) * 2, slope=1, color="black", linewidth=0.8)
    interval = f", with {drawing.percent(level)} intervals" if curves[0].interval else ""
    ax.set(xlabel="observed", ylabel=f"predicted{interval}")
    if len(marks) > 1:
        ax.legend(handles=marks)
    return ax


def _along(table: pd.DataFrame, column: Any) -> tuple[pd.Series, np.ndarray]:
    if column is None and table.shape[1] > 1:
        raise ValueError(f"Name the column to plot against, one of {table.columns.tolist()}.")
    values = table.iloc[:, 0] if column is None else reading.column(table, column)
    if (places := reading.positions(values)) is None:
        raise ValueError(f"Column {values.name!r} holds neither numbers nor dates. Use plot.effects for it.")
    return values, places


def _sorted_rows(model: Any, table: pd.DataFrame, along: pd.Series) -> tuple[pd.DataFrame, np.ndarray]:
    rows = _filled_in(model, table) if table.shape[1] == 1 else table
    places = reading.positions(rows[along.name])
    order = places.argsort(kind="stable")
    return rows.iloc[order], places[order]


def _filled_in(model: Any, table: pd.DataFrame) -> pd.DataFrame:
    """A lone column of quantities with an even grid among its values, to show what lies between them."""
    values = table.iloc[:, 0].dropna()
    is_code = hasattr(model, "kernel_") and (0, True) in model.kernel_._column_use(
        range(len(model._schema.columns))
    )
    if is_code or values.dtype.kind not in "fiuM":
        return table
    if values.dtype.kind == "M":
        grid = pd.date_range(values.min(), values.max(), periods=GRID)
    else:
        grid = np.linspace(values.min(), values.max(), GRID)
    return pd.concat([values, pd.Series(grid)], ignore_index=True).to_frame(values.name)
