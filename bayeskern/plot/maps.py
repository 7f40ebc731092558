"""A model's mean and deviation over two columns."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayeskern import checks
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.estimators.machines.rvm import RVMRegressor
from bayeskern.glossary import documented
from bayeskern.likelihoods.quadrature import even_nodes
from bayeskern.plot import drawing, reading
from bayeskern.plot.drawing import text

LONGITUDE, LATITUDE = r"lon|lng|long|longitude", r"lat|latitude"
MOST_DOTS = 2000  # more rows would hide the map
MOST_STRETCH = 5.0  # of a degree of latitude beside one of longitude, near a pole
LONGITUDE_TICKS = 4  # their labels are long, and more would overlap
NODES = 64  # values of the latent functions, over which a probability's deviation is taken


class Side(NamedTuple):
    """One direction of the grid: its `values` for the model, their `places` in the picture, and the rows'."""

    values: pd.Series
    places: np.ndarray
    rows: np.ndarray


class Layer(NamedTuple):
    """The values of one panel. If it has `classes`, they are positions among those."""

    name: str
    values: np.ndarray
    style: dict[str, Any]
    classes: Any = None


@documented
def map(
    model: Any,
    X: Any,
    columns: Any = None,
    *,
    at: Mapping[Any, Any] | None = None,
    output: Any = None,
    resolution: int = 100,
    ax: Any = None,
) -> Any:
    """The mean and the deviation, without the noise, over two columns, in an array of two axes.

    A classifier's are those of a class's probability. A model without deviations has only the first panel.

    Parameters
    ----------
    X : table
        Rows that give the map its extent, and the other columns their medians or commonest values.
    columns : pair of str or int
        The columns across and up. By default they are the longitude and the latitude, or the only two.
    at : dict
        Values for any of the other columns, by name or position.
    output : int or label
        The position of a target, by default the first; or a class, by default the second of two. With more
        classes, the default shows the most probable one, and its probability.
    resolution : int
        The number of cells along each side.
    ax : Axes or array of Axes
        Axes for each panel, or one for the mean alone.
    """
    check_is_fitted(model)
    table, resolution = reading.frame(X), max(checks.count("resolution", resolution), 2)
    across, up = _chosen(table, columns)
    horizontal, vertical = (_side(values, resolution) for values in (across, up))
    shape, typical = (len(vertical.places), len(horizontal.places)), _typical_row(table, across, up, at or {})
    grid = typical.iloc[np.zeros(shape[0] * shape[1], int)].reset_index(drop=True)
    grid[across.name] = pd.concat([horizontal.values] * shape[0]).array
    grid[up.name] = vertical.values.repeat(shape[1]).array

    is_alone = hasattr(ax, "plot")
    layers = (_of_classes if is_classifier(model) else _of_target)(model, grid, output, is_alone)
    panels = drawing.panels(ax, 1 if is_alone else len(layers), 2, sharex=True, sharey=True)
    if ax is None:
        panels[0].figure.set_size_inches(5 * len(panels), 4)
    for panel, layer in zip(panels, layers, strict=False):
        _draw(panel, horizontal.places, vertical.places, layer._replace(values=layer.values.reshape(shape)))
        panel.set_xlabel(text(reading.label(across)))
        if _is_angle(across, LONGITUDE, 360) and _is_angle(up, LATITUDE, 90):
            panel.set_aspect(min(1 / np.cos(np.deg2rad(vertical.places.mean())), MOST_STRETCH))
            panel.locator_params(axis="x", nbins=LONGITUDE_TICKS)
    panels[0].set_ylabel(text(reading.label(up)))
    if len(table) <= MOST_DOTS:
        dots = {"markersize": 3, "color": "black", "markeredgecolor": "white", "markeredgewidth": 0.3}
        panels[-1].plot(horizontal.rows, vertical.rows, "o", scalex=False, scaley=False, **dots)
    return ax if is_alone else panels


def _chosen(table: pd.DataFrame, columns: Any) -> tuple[pd.Series, pd.Series]:
    if columns is None:
        angles = [[name for name in table if _is_named(name, kind)] for kind in (LONGITUDE, LATITUDE)]
        is_geographic = all(len(names) == 1 for names in angles)
        columns = [names[0] for names in angles] if is_geographic else table.columns
    if not pd.api.types.is_list_like(columns) or len(columns) != 2:
        raise ValueError(f"Name the two columns of the map, among {table.columns.tolist()}.")
    across, up = (reading.column(table, name) for name in columns)
    if across.name == up.name:
        raise ValueError(f"A map needs two different columns; got {across.name!r} twice.")
    return across, up


def _is_named(name: Any, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in re.split(r"[\W_]+", str(name).lower()))


def _is_angle(values: pd.Series, pattern: str, most_degrees: float) -> bool:
    places = reading.positions(values.dropna())
    return _is_named(values.name, pattern) and places.dtype.kind == "f" and abs(places).max() <= most_degrees


def _side(values: pd.Series, resolution: int) -> Side:
    distinct = values.dropna().drop_duplicates()
    if reading.positions(distinct) is None or len(distinct) < 2:
        raise ValueError(
            f"Column {values.name!r} needs numbers or dates that vary, to be a side of a map. "
            "Use plot.effects for categories."
        )
    distinct, rows = distinct.sort_values(), reading.positions(values)
    places = reading.positions(distinct)
    if _is_angle(distinct, LONGITUDE, 360) and (gaps := np.diff(places)).max() > 180:
        # The rows lie on both sides of the meridian at which the longitudes start again.
        start = places[gaps.argmax() + 1]
        places = np.linspace(start, places[gaps.argmax()] + 360, resolution)
        seam = 360 if start > 180 else 180
        return Side(pd.Series(places - 360 * (places > seam)), places, rows + 360 * (rows < start))
    if values.dtype.kind == "M":
        grid = pd.Series(pd.date_range(distinct.iloc[0], distinct.iloc[-1], periods=resolution))
    elif values.dtype.kind == "f" or (values.dtype.kind in "iu" and len(distinct) > resolution):
        grid = pd.Series(np.linspace(places[0], places[-1], resolution))
    else:  # these may be codes, which mean nothing in between
        grid = distinct.iloc[np.unique(np.linspace(0, len(distinct) - 1, resolution).round().astype(int))]
    return Side(grid, reading.positions(grid), rows)


def _typical_row(table: pd.DataFrame, across: pd.Series, up: pd.Series, at: Mapping) -> pd.DataFrame:
    """One row of medians and commonest values. Each is one of its column's own, to keep the dtype."""
    row = table.iloc[:1].copy()
    for name in table.columns.drop([across.name, up.name]):
        if len(values := table[name].dropna()):
            places = reading.positions(values)
            if places is None:
                middle = (spellings := values.astype(str)).eq(spellings.mode()[0]).argmax()
            else:
                middle = places.argsort()[len(places) // 2]
            row[name] = values.iloc[[middle]].array
    for given, value in at.items():
        if (values := reading.column(table, given)).name in (across.name, up.name):
            raise ValueError(f"Column {values.name!r} is a side of the map. Leave it out of at.")
        row[values.name] = pd.Series([value], dtype=values.dtype if values.dtype.kind in "mM" else None)
    return row


def _of_target(model: Any, grid: pd.DataFrame, output: Any, is_alone: bool) -> list[Layer]:
    if is_alone or not isinstance(model, BayesianEstimator | RVMRegressor):
        moments = [model.predict(grid)]
    else:
        moments = model.predict(grid, True, **({} if isinstance(model, RVMRegressor) else {"noise": False}))
    moments = [moment.reshape(len(grid), -1) for moment in moments]
    target = reading.output(range(moments[0].shape[1]), output, default=0)
    of = f" of target {target}" * (moments[0].shape[1] > 1)
    kinds = [("mean", "viridis"), ("deviation", "magma")]
    return [
        Layer(name + of, moment[:, target], {"cmap": colours})
        for moment, (name, colours) in zip(moments, kinds, strict=False)
    ]


def _of_classes(model: Any, grid: pd.DataFrame, output: Any, is_alone: bool) -> list[Layer]:
    p, classes, unit = model.predict_proba(grid), model.classes_.tolist(), {"vmin": 0, "vmax": 1}
    if output is None and len(classes) > 2:
        return [
            Layer("most probable class", p.argmax(1), {}, classes),
            Layer("its probability", p.max(1), {"cmap": "magma_r", "vmax": 1}),
        ]
    position = reading.output(classes, output, default=1)
    layers = [Layer(name := f"P({classes[position]})", p[:, position], {"cmap": "RdBu_r", **unit})]
    if isinstance(model, BayesianEstimator) and not is_alone:
        deviation = _deviation_of_probability(model, grid, position)
        layers.append(Layer(f"deviation of {name}", deviation, {"cmap": "magma"}))
    return layers


@torch.no_grad()
def _deviation_of_probability(model: Any, grid: pd.DataFrame, label: int) -> np.ndarray:
    likelihood = model._posterior.model.likelihood

    def deviation(f: Any) -> list[torch.Tensor]:
        mean, variance = (moment.reshape(len(moment), -1) for moment in (f.mean, f.variance))
        values = mean + variance.sqrt() * even_nodes(NODES, mean.shape[1], mean.device)[:, None]
        labels = likelihood.distribution(likelihood._latent(values, values)[0])
        return [labels.log_prob(mean.new_tensor(label)).exp().std(0, correction=0).flatten()]

    return model.posterior(grid).each_row(deviation)[0].numpy()


def _draw(ax: Any, across: np.ndarray, up: np.ndarray, layer: Layer) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    style, count = layer.style, len(layer.classes or ())
    if count:
        palette = colormaps["tab10" if count <= 10 else "turbo"]
        colours = palette(range(count) if count <= 10 else np.linspace(0, 1, count))
        style = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": count - 0.5}
    mesh = ax.pcolormesh(across, up, layer.values, shading="nearest", rasterized=True, **style)
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes([1.03, 0, 0.04, 1]))
    if count:
        bar.set_ticks(range(count), labels=[text(name) for name in layer.classes])
    ax.set_title(text(layer.name))
    drawing.tidy_dates(ax.xaxis, across)
    drawing.tidy_dates(ax.yaxis, up)
