"""`check_strategy`."""

from collections.abc import Callable

import numpy as np
from sklearn.base import clone

from bayeskern.estimators.mkl_classifier import MKLClassifier
from bayeskern.estimators.mkl_regressor import MKLRegressor
from bayeskern.mkl.strategy import Strategy
from bayeskern.testing.trial import Trial, accuracy, copying, example_table, repeatability
from bayeskern.testing.verdicts import TOLERANCE, checking, close, require, require_instance

ESTIMATORS = {"classification": MKLClassifier, "regression": MKLRegressor}


def check_strategy(strategy: Strategy) -> None:
    """Raise an `AssertionError` that names the first property which `strategy` breaks. It is not changed.

    Parameters
    ----------
    strategy : Strategy
        It is fitted to small tables for each of its `tasks`: a numeric target, and two and three classes.
    """
    require_instance(strategy, Strategy)
    name = type(strategy).__name__
    with checking(name, "settings"):
        require(
            strategy.tasks and set(strategy.tasks) <= set(ESTIMATORS),
            f"tasks must be a tuple with entries from {list(ESTIMATORS)}; got {strategy.tasks!r}.",
        )
        clone(strategy)
    X, targets = example_table()
    for task in strategy.tasks:
        model = ESTIMATORS[task](strategy=strategy)
        for y in targets[task]:
            with checking(name, f"{task} fit"):
                trial = Trial.of(model, X, y)
            for title, check in _CHECKS.items():
                with checking(name, f"{task} {title}"):
                    check(trial)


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


def _units(trial: Trial) -> None:
    # Powers of two change no rounding, so even a search with many optima takes the same path.
    X = trial.X.assign(a=trial.X["a"] * 1024, b=trial.X["b"] / 256)
    factor = 64 if isinstance(trial.model, MKLRegressor) else 1
    scores = Trial.of(trial.model, X, trial.y * factor if factor > 1 else trial.y).scores
    close(scores / factor, trial.scores, "predictions change with the units of X or y", 1e-2)


_CHECKS: dict[str, Callable[[Trial], None]] = {
    "accuracy": accuracy,
    "definiteness": _definiteness,
    "report": _report,
    "repeatability": repeatability,
    "units": _units,
    "copying": copying,
}
