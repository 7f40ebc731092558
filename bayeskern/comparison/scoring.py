"""One model on one fold."""

import inspect
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error, zero_one_loss
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from bayeskern.comparison.inputs import takes_groups
from bayeskern.comparison.timeline import Fold
from bayeskern.training.run import INTERRUPT

LEAST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn's log_loss


class Outcome(NamedTuple):
    """The scores that the model could give, the exception that stopped it if any, and its warnings."""

    scores: dict[str, float]
    failure: str
    warnings: list[str]


def attempt(
    model: Any,
    X: Any,
    y: np.ndarray,
    groups: np.ndarray | None,
    fold: Fold,
    classifies: bool,
    level: float,
    order: Any = None,
) -> Outcome:
    train, test = fold
    scores, failure = {}, ""
    with warnings.catch_warnings(record=True) as caught:  # the user's filters still apply
        warnings.filterwarnings("always", f".*{INTERRUPT}")
        try:
            model, begun = clone(model), time.perf_counter()
            extras = {} if groups is None else dict.fromkeys(_group_arguments(model), groups[train])
            labels = y[train] if order is None else pd.Series(y[train], dtype=order)
            model.fit(_safe_indexing(X, train), labels, **extras)
            seconds = time.perf_counter() - begun
            if any(INTERRUPT in str(warning.message) for warning in caught):
                raise KeyboardInterrupt  # half a fit would make the comparison unfair
            held_out = model, _safe_indexing(X, test), y[test]
            scores = _class_scores(*held_out) if classifies else _regression_scores(*held_out, level)
            if not np.isfinite(scores.get("log_density", 0.0)):
                warnings.warn("Its log density is not finite, so it is judged on error.", stacklevel=1)
                del scores["log_density"]
            scores["seconds"] = seconds
        except Exception as error:
            scores, failure = {}, f"{type(error).__name__}: {error}"
    return Outcome(scores, failure, [f"{w.category.__name__}: {w.message}" for w in caught])


def _class_scores(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
    scores = {"error": zero_one_loss(y, model.predict(X))}
    if not np.isin(y, getattr(model, "classes_", y)).all():
        warnings.warn("A test row has a class that the training rows lack.", stacklevel=1)
    if hasattr(model, "predict_proba"):
        # Such a class matches no column, and so gets the least probability.
        probabilities = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(1)
        scores["log_density"] = np.log(np.maximum(probabilities, LEAST_PROBABILITY)).mean()
    return scores


def _regression_scores(model: Any, X: Any, y: np.ndarray, level: float) -> dict[str, float]:
    scores = {"error": root_mean_squared_error(y, model.predict(X))}
    model, X = _innermost(model, X)
    if hasattr(model, "log_density") and hasattr(model, "predict_interval"):
        densities, (low, high) = model.log_density(X, y), model.predict_interval(X, level)
    elif "return_std" in inspect.signature(model.predict).parameters:
        mean, deviation = map(np.ravel, model.predict(X, return_std=True))
        if not deviation.any():  # DummyRegressor's way of saying that it has none
            return scores
        normal = stats.norm(mean, deviation)
        densities, (low, high) = normal.logpdf(y), normal.interval(level)
    else:
        return scores
    return scores | {"log_density": np.mean(densities), "coverage": np.mean((low <= y) & (y <= high))}


def _innermost(model: Any, X: Any) -> tuple[Any, Any]:
    """The estimator that predicts, and the rows as it sees them: wrappers hide its distribution."""
    if isinstance(model, Pipeline):
        return _innermost(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return _innermost(model.best_estimator_, X) if hasattr(model, "best_estimator_") else (model, X)


def _group_arguments(model: Any) -> list[str]:
    """The arguments of `fit` through which an inner search by groups gets them."""
    if isinstance(model, Pipeline):
        return [f"{name}__{inner}" for name, step in model.steps for inner in _group_arguments(step)]
    return ["groups"] if takes_groups(getattr(model, "cv", None)) else []
