"""Why one row has its prediction."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayeskern.glossary import documented
from bayeskern.plot import drawing, reading
from bayeskern.plot.drawing import text

MAX_BARS, MAX_LETTERS = 12, 24
RAISES, LOWERS = "tab:red", "tab:blue"


@documented
def explanation(
    model: Any, X: Any, row: int = 0, *, output: Any = None, background: Any = None, ax: Any = None
) -> Any:
    """One row of `explain`: the steps from the base to its prediction, the largest first.

    Parameters
    ----------
    row : int
        The row's position in `X`.
    output : int or label
        The position of a target, by default the first; or a class, by default the row's most probable.
    background : table
        The rows to compare it with, as in `explain`.
    """
    if not hasattr(model, "explain"):
        raise TypeError(f"{type(model).__name__} explains no predictions. Fit a GP with its kernel_.")
    check_is_fitted(model)
    table = reading.frame(X)
    if not isinstance(row, int | np.integer) or not -len(table) <= row < len(table):
        raise ValueError(f"row must be a position among the {len(table)} rows of X; got {row!r}.")
    cells = table.iloc[[row]]
    name, parts = _of_output(model, model.explain(cells, background=background).iloc[0], output)
    base, steps = parts.iloc[-1], parts.iloc[:-1].to_numpy()
    labels = [_label(reading.column(cells, column.name)) for column in model._schema.given]

    order = np.argsort(-abs(steps), kind="stable")
    shown, rest = np.split(order, [MAX_BARS - 1 if len(order) > MAX_BARS else len(order)])
    labels = [labels[column] for column in shown] + [f"{len(rest):,} other columns"] * bool(len(rest))
    steps = np.append(steps[shown], [steps[rest].sum()] * bool(len(rest)))
    ends, places = base + steps.cumsum(), np.arange(len(steps))

    ax = drawing.axes(ax, height=1.5 + drawing.ROW_HEIGHT * len(steps))
    ax.use_sticky_edges = False
    bars = ax.barh(places, steps, 0.6, ends - steps, color=np.where(steps > 0, RAISES, LOWERS))
    ax.bar_label(bars, [f"{step:+z,.{_decimals(steps)}f}" for step in steps], padding=3, fontsize="small")
    ax.vlines(ends[:-1], places[:-1], places[1:], color="grey", linewidth=0.8)
    for value, word, style in ((base, "base", ":"), (ends[-1], name, "--")):
        label = text(f"{word} {value:,.{_decimals(steps)}f}")
        ax.axvline(value, color="black", linestyle=style, linewidth=0.8, label=label, zorder=0)
    ax.set_yticks(places, labels)
    ax.margins(x=0.15)
    ax.set(xlabel=text(name), ylim=(len(steps) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _of_output(model: Any, parts: pd.Series, output: Any) -> tuple[str, pd.Series]:
    """What is explained, and each column's contribution to it, followed by the base."""
    if parts.index.nlevels > 1:
        outputs = [parts[name] for name in parts.index.unique(0)]
    elif is_classifier(model):  # of two classes, the first loses what the second gains
        outputs = [(np.arange(len(parts)) == len(parts) - 1) - parts, parts]
    else:
        outputs = [parts]
    if is_classifier(model):
        likeliest = int(np.argmax([each.sum() for each in outputs]))
        position = reading.output(model.classes_.tolist(), output, default=likeliest)
        return f"P({model.classes_[position]})", outputs[position]
    position = reading.output(range(len(outputs)), output, default=0)
    return "prediction" + f" of target {position}" * (len(outputs) > 1), outputs[position]


def _label(cell: pd.Series) -> str:
    value = cell.iloc[0]
    if cell.isna().all():
        return text(f"{reading.label(cell)} is missing")
    shown = f"{value:.4g}" if isinstance(value, float | np.floating) else str(value).removesuffix(" 00:00:00")
    shown = shown if len(shown) <= MAX_LETTERS else shown[: MAX_LETTERS - 1] + "…"
    return text(f"{reading.label(cell).removesuffix(', seconds')} = {shown}")


def _decimals(steps: np.ndarray) -> int:
    """The decimals that show three digits of the largest step."""
    return max(2 - int(np.floor(np.log10(abs(steps).max() or 1.0))), 0)
