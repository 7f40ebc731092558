"""A fit to an easy table, and the checks that hold for any plugin which takes part in one."""

import pickle
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning

from bayeskern.diagnosis import PoorFitWarning
from bayeskern.testing.verdicts import close, require

TRAINING_ROWS = 60
LEAST_SCORE = 0.7  # R² or accuracy
LEAST_COVERAGE = 0.8  # of 95% intervals


class Trial(NamedTuple):
    """A fit on the first `TRAINING_ROWS` of a table."""

    model: Any
    X: pd.DataFrame
    y: np.ndarray

    @classmethod
    def of(cls, model: Any, X: pd.DataFrame, y: np.ndarray, **known: np.ndarray) -> "Trial":
        model = clone(model).set_params(device="cpu", random_state=0, verbose=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a small budget is no fault
            warnings.simplefilter("ignore", PoorFitWarning)  # nor is a kernel that does not suit this table
            of_rows = {name: values[:TRAINING_ROWS] for name, values in known.items()}
            return cls(model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS], **of_rows), X, y)

    @property
    def held_out(self) -> tuple[pd.DataFrame, np.ndarray]:
        return self.X[TRAINING_ROWS:], self.y[TRAINING_ROWS:]

    @property
    def scores(self) -> torch.Tensor:
        if hasattr(self.model, "posterior"):
            return self.model.posterior(self.X).mean
        return torch.from_numpy(self.model._scores(self.X))


def accuracy(trial: Trial) -> None:
    score = trial.model.score(*trial.held_out)
    require(
        score > LEAST_SCORE,
        f"it scores {score:.2f} on new rows of an easy table, where {LEAST_SCORE} is expected.",
    )


def coverage(trial: Trial) -> None:
    if is_regressor(trial.model):
        (low, high), y = trial.model.predict_interval(trial.held_out[0]), trial.held_out[1]
        share = np.mean((low <= y) & (y <= high))
        require(
            share >= LEAST_COVERAGE, f"its 95% intervals hold {share:.0%} of the new rows of an easy table."
        )


def repeatability(trial: Trial) -> None:
    close(Trial.of(*trial).scores, trial.scores, "a second fit differs. Draw random numbers from torch")


def copying(trial: Trial) -> None:
    classes = [
        *trial.model.get_params().values(),
        *getattr(trial.model, "model_", trial.model.kernel_).modules(),
    ]
    if "<locals>" not in "".join(type(part).__qualname__ for part in classes):
        copy = trial._replace(model=pickle.loads(pickle.dumps(trial.model)))
        close(copy.scores, trial.scores, "a pickled copy of the model differs")


def example_table() -> tuple[pd.DataFrame, dict[str, list[np.ndarray]]]:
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
