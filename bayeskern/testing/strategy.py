"""`check_strategy`."""

import pickle
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bayeskern.estimators.mkl_classifier import MKLClassifier
from bayeskern.estimators.mkl_regressor import MKLRegressor
from bayeskern.mkl.strategy import Strategy
from bayeskern.testing.verdicts import TOLERANCE, checking, close, require

TRAINING_ROWS = 60
ESTIMATORS = {"classification": MKLClassifier, "regression": MKLRegressor}


class Trial(NamedTuple):
    """A fit on the first `TRAINING_ROWS` of a table."""

    model: Any
    X: pd.DataFrame
    y: np.ndarray

    @classmethod
    def of(cls, model: Any, X: pd.DataFrame, y: np.ndarray) -> "Trial":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a small budget is no fault
            return cls(clone(model).fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS]), X, y)

    @property
    def scores(self) -> torch.Tensor:
        return torch.from_numpy(self.model._scores(self.X))


def check_strategy(strategy: Strategy) -> None:
    """Raise an `AssertionError` that names the first property which `strategy` breaks. It is not changed.

    Parameters
    ----------
    strategy : Strategy
        It is fitted to small tables for each of its `tasks`: a numeric target, and two and three classes.
    """
    if not isinstance(strategy, Strategy):
        raise AssertionError(f"check_strategy needs an instance of a Strategy subclass; got {strategy!r}.")
    name = type(strategy).__name__
    with checking(name, "settings"):
        require(
            strategy.tasks and set(strategy.tasks) <= set(ESTIMATORS),
            f"tasks must be a tuple with entries from {list(ESTIMATORS)}; got {strategy.tasks!r}.",
        )
        clone(strategy)
    X, targets = _example_table()
    for task in strategy.tasks:
        model = ESTIMATORS[task](strategy=strategy, device="cpu", random_state=0, verbose=False)
        for y in targets[task]:
            with checking(name, f"{task} fit"):
                trial = Trial.of(model, X, y)
            for title, check in _CHECKS.items():
                with checking(name, f"{task} {title}"):
                    check(trial)


def _accuracy(trial: Trial) -> None:
    score = trial.model.score(trial.X[TRAINING_ROWS:], trial.y[TRAINING_ROWS:])
    require(score > 0.7, f"it scores {score:.2f} on new rows of an easy table, where 0.7 is expected.")


def _definiteness(trial: Trial) -> None:
    if (trial.model.kernel_weights_ >= 0).all():  # signed weights promise nothing, and a GP refuses them
        values = np.linalg.eigvalsh(trial.model.kernel_.gram(trial.X))
        require(
            values[0] >= -TOLERANCE * abs(values[-1]),
            f"the learned kernel has the eigenvalue {values[0]:.3g} on new rows.",
        )


def _report(trial: Trial) -> None:
    report = trial.model.fit_report_
    require(np.isfinite([report.objective, *report.losses]).all(), "the objective or a loss is not finite.")
    require(report.duality_gap is None or report.duality_gap >= 0, "the duality gap is negative or NaN.")


def _repeatability(trial: Trial) -> None:
    close(Trial.of(*trial).scores, trial.scores, "a second fit differs. Draw random numbers from torch")


def _units(trial: Trial) -> None:
    # Powers of two change no rounding, so even a search with many optima takes the same path.
    X = trial.X.assign(a=trial.X["a"] * 1024, b=trial.X["b"] / 256)
    factor = 64 if isinstance(trial.model, MKLRegressor) else 1
    scores = Trial.of(trial.model, X, trial.y * factor if factor > 1 else trial.y).scores
    close(scores / factor, trial.scores, "predictions change with the units of X or y", 1e-2)


def _copying(trial: Trial) -> None:
    classes = [trial.model.strategy, *trial.model.kernel_.modules()]
    if "<locals>" not in "".join(type(part).__qualname__ for part in classes):
        copy = trial._replace(model=pickle.loads(pickle.dumps(trial.model)))
        close(copy.scores, trial.scores, "a pickled copy of the model differs")


_CHECKS: dict[str, Callable[[Trial], None]] = {
    "accuracy": _accuracy,
    "definiteness": _definiteness,
    "report": _report,
    "repeatability": _repeatability,
    "units": _units,
    "copying": _copying,
}


def _example_table() -> tuple[pd.DataFrame, dict[str, list[np.ndarray]]]:
    """Three clusters in two columns, beside a column of noise and one of text."""
    rng = np.random.default_rng(0)
    cluster = np.arange(2 * TRAINING_ROWS) % 3
    a, b = (np.array([[0, 0], [3, 0], [0, 3]])[cluster] + 0.8 * rng.normal(size=(len(cluster), 2))).T
    X = pd.DataFrame(
        {"a": a, "b": b, "noise": rng.normal(size=len(a)), "text": rng.choice(["x", "y"], len(a))}
    )
    labels = np.array(["left", "right", "top"])[cluster]
    values = np.sin(a) + b / 2 + 0.1 * rng.normal(size=len(a))
    return X, {"classification": [labels == "top", labels], "regression": [values]}
