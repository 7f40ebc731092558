"""Whether a fit can be trusted."""

from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayeskern import checks
from bayeskern.comparison import Comparison
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.glossary import documented
from bayeskern.plot import drawing, reading
from bayeskern.plot.drawing import Curve

LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
BINS = 10
CHANCE_TAILS = 0.025, 0.975  # the quantiles between which a calibrated model's point lies
MOST_MARKERS = 50  # a longer curve of losses is drawn without dots


@documented
def calibration(
    model: Any, X: Any, y: Any, *, exposure: Any = None, trials: Any = None, ax: Any = None
) -> Any:
    """On held-out rows: how often intervals hold their targets, or how often stated probabilities come true.

    A calibrated model's point lies within its grey bar 95 % of the time. All classes are pooled.
    An interval of whole numbers has more probability than its level, and is drawn at that probability.
    """
    table, known = reading.frame(X), reading.given(model, exposure=exposure, trials=trials)
    observed = reading.targets(model, y, len(table), **known)
    if is_classifier(model):
        curves = reading.curves(model, table)
        p, happened = np.column_stack([curve.mean for curve in curves]).ravel(), observed.ravel()
        bins = np.minimum((BINS * p).astype(int), BINS - 1)
        groups = [bins == each for each in np.unique(bins)]
        claimed, found, counts = np.array([(p[g].mean(), happened[g].mean(), g.sum()) for g in groups]).T
        labels = "predicted probability", "observed frequency"
    else:
        intervals: Any = [reading.interval(model, table, level, **known) for level in LEVELS]
        if intervals[0] is None:
            raise TypeError(f"{type(model).__name__} gives no intervals. Fit a GP with its kernel_.")
        y = observed.ravel()
        found = np.array([((low.ravel() <= y) & (y <= high.ravel())).sum() for low, high in intervals])
        counts = (~np.isnan(y)).sum()
        found, claimed = found / counts, _probabilities(model, table, intervals, known)
        labels = "probability of the interval", "share of targets inside"
    ax = drawing.axes(ax)
    chance = (binom.ppf(tail, counts, claimed).clip(min=0) / counts for tail in CHANCE_TAILS)
    ax.vlines(claimed, *chance, color="lightgrey", linewidth=5, label="within chance", zorder=1)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    drawing.points(ax, claimed, Curve(type(model).__name__, found))
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.legend(loc="upper left")
    return ax


def _probabilities(model: Any, X: Any, intervals: list[Any], known: dict[str, Any]) -> np.ndarray:
    """The mean probability that the model gives its intervals of each level."""
    rows = model.predict_dist(X, **known) if isinstance(model, BayesianRegressor) else None
    if rows is None or not getattr(rows.support, "is_discrete", False):
        return LEVELS
    bounds = torch.from_numpy(np.array(intervals))
    return np.array([float((rows.cdf(high) - rows.cdf(low - 1)).mean()) for low, high in bounds])


@documented
def loss(model: Any, *, ax: Any = None) -> Any:
    """The losses in `fit_report_`. Values far above the first loss run off the top."""
    check_is_fitted(model)
    if not len(losses := np.asarray(getattr(model, "fit_report_", {}).get("losses", []))):
        raise ValueError(f"This {type(model).__name__} took no steps, so it has no losses to plot.")
    ax = drawing.axes(ax)
    ax.plot(1 + np.arange(len(losses)), losses, marker="." if len(losses) < MOST_MARKERS else "", linewidth=1)
    low, high = losses.min(), max(losses[0], np.quantile(losses, 0.9))
    if len(ax.lines) == 1 and losses.max() > high > low:
        ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="evaluation", ylabel="loss")
    return ax


@documented
def comparison(result: Comparison, *, score: str | None = None, ax: Any = None) -> Any:
    """Each model's difference from its uniform sum, with the interval that decides its verdict.

    Parameters
    ----------
    result : Comparison
        What `compare` returned.
    score : {'log_density', 'error'}
        The score to show; by default the first, if every verdict rests on it.
    """
    if not isinstance(result, Comparison):
        raise TypeError(f"Expected the result of bayeskern.compare; got a {type(result).__name__}.")
    table = result.to_frame()
    usual = "error" if (table.judged_on == "error").any() else "log_density"
    score = checks.choice("score", score or usual, ["log_density", "error"])
    table = table.dropna(subset=f"{score}_difference")
    if table.empty:
        raise ValueError(f"No model has a difference in {score} from its uniform sum. See result.notes.")
    what = "log density" if score != "error" else "error rate" if result._classifies else "RMSE"
    name = f"{what} less the uniform sum's ({'lower' if score == 'error' else 'higher'} is better)"
    difference, low, high = (table[f"{score}_{part}"] for part in ("difference", "low", "high"))
    return drawing.ranking(ax, table.index, Curve(name, difference, (low, high)))
