"""Which kernels and columns matter, and how."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayeskern import checks
from bayeskern.estimators import settings
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.glossary import documented
from bayeskern.plot import drawing, reading
from bayeskern.plot.drawing import Curve, text

VALUES, ROWS = 24, 24  # values of a column, and rows to average over; a covariance spans all their pairs
MAX_PANELS, MAX_CATEGORIES, MAX_NAMES = 12, 15, 25


@documented
def weights(model: Any, *, kind: str = "kernel", level: float = 0.95, ax: Any = None) -> Any:
    """The largest shares in `summary()`, with their intervals. Unlike bare weights, they can be compared.

    Parameters
    ----------
    kind : {'kernel', 'column'}
        Whose shares to show. Only a Bayesian model has those of the columns.
    """
    if not hasattr(model, "summary"):
        raise TypeError(f"{type(model).__name__} learns no weights. Use a GP, Bayesian MKL or MKL model.")
    is_bayesian = hasattr(model, "log_density")
    checks.choice("kind", kind, ["kernel", "column"] if is_bayesian else ["kernel"])
    shares = (model.summary(level) if is_bayesian else model.summary()).loc[kind]
    top = shares.head(MAX_NAMES)
    name = f"share of the explained variance, with {drawing.percent(level)} intervals"
    curve = (
        Curve(name, top.share, (top.low, top.high))
        if is_bayesian
        else Curve("share of the weight", top.share)
    )
    ax = drawing.ranking(ax, top.index, curve)
    ax.set_ylabel(kind if len(top) == len(shares) else f"{len(top)} of {len(shares):,} {kind}s")
    return ax


@documented
def effects(model: Any, X: Any, columns: Any = None, *, level: float = 0.95, ax: Any = None) -> Any:
    """How the prediction changes with each column, averaged over the others: its partial dependence.

    Each curve is centred on zero. A Bayesian regressor's has a credible interval.

    Parameters
    ----------
    X : table
        Rows that supply the column's values, and the others to average over.
    columns : list, str or int
        A list gives an array of axes, and one name gives one. By default the 12 with most effect are shown.
    ax : Axes or array of Axes
        Axes for each column.
    """
    check_is_fitted(model)
    table, is_one = reading.frame(X), columns is not None and not pd.api.types.is_list_like(columns)
    rows = table.sample(min(ROWS, len(table)), random_state=0)
    if columns is None:
        known = model._schema.columns if hasattr(model, "_schema") else ()
        unreadable = {column.name for column in known if column.refusal}
        usable = [table[name] for name in table if not {name, str(name)} & unreadable]
        grids = [grid for grid in map(_grid, usable) if len(grid) > 1]
        grids.sort(key=lambda grid: -max(np.ptp(curve.mean) for curve in _effect(model, rows, grid, None)))
        grids = grids[: MAX_PANELS if ax is None else np.size(ax)]
    else:
        grids = [_grid(reading.column(table, name)) for name in ([columns] if is_one else columns)]
    if not grids:
        raise ValueError("There is no column to show: X needs numbers, dates or categories that vary.")
    panels = drawing.panels(ax, len(grids), 2 if len(grids) == 4 else 3, sharey=True)
    for panel, grid in zip(panels, grids, strict=True):
        curves, places = _effect(model, rows, grid, settings.level(level)), reading.positions(grid)
        if places is None or len(grid) <= 2:
            marks = [drawing.points(panel, np.arange(len(grid)), curve) for curve in curves]
            slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(grid) > 3 else {}
            panel.set_xticks(range(len(grid)), [text(value) for value in grid], **slant)
            panel.set_xlim(-0.5, len(grid) - 0.5)
        else:
            marks = [drawing.line(panel, places, curve) for curve in curves]
        panel.axhline(0, color="grey", linewidth=0.8)
        panel.set_xlabel(text(reading.label(grid)))
    what = (
        marks[0].get_label() if len(marks) == 1 else "probability" if is_classifier(model) else "prediction"
    )
    panels[0].set_ylabel(f"change in {what}")
    if len(marks) > 1:
        panels[-1].legend(handles=marks)
    return panels[0] if is_one else panels


def _grid(values: pd.Series) -> pd.Series:
    """Some of a column's own values, so that they keep its dtype: spread by rank, or the commonest."""
    values = values.dropna()
    if reading.positions(values) is None:
        common = values[values.isin(values.value_counts().index[:MAX_CATEGORIES])].drop_duplicates()
        return common.sort_values(key=lambda v: v.astype(str) if v.dtype == object else v)
    distinct = values.drop_duplicates().sort_values()
    return distinct.iloc[np.linspace(0, len(distinct) - 1, min(VALUES, len(distinct))).round().astype(int)]


def _effect(model: Any, rows: pd.DataFrame, grid: pd.Series, level: float | None) -> list[Curve]:
    table = pd.concat([rows] * len(grid), ignore_index=True)
    table[grid.name] = grid.repeat(len(rows)).array
    contrast = np.kron(np.eye(len(grid)) - 1 / len(grid), np.full(len(rows), 1 / len(rows)))
    curves = [Curve(curve.name, contrast @ curve.mean) for curve in reading.curves(model, table)]
    if level is None or not isinstance(model, BayesianRegressor):
        return curves
    covariance = model.predict(table, return_cov=True, noise=False)[1].reshape(len(table), len(table), -1)
    variances = np.einsum("gi,ijc,gj->cg", contrast, covariance, contrast, optimize=True).clip(min=0)
    return [
        curve._replace(interval=reading.normal_interval(curve.mean, variance**0.5, level))
        for curve, variance in zip(curves, variances, strict=True)
    ]
