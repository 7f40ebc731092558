"""Any estimator's table and predictions, in the one form that the plots draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.stats import norm
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayeskern.data.containers import as_frame_or_array
from bayeskern.data.targets import class_indices, numeric_target, target_vector
from bayeskern.estimators import settings
from bayeskern.estimators.machines.rvm import RVMRegressor
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.plot.drawing import Curve


def frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(X.toarray() if issparse(X) else as_frame_or_array(X)).reset_index(drop=True)


def column(table: pd.DataFrame, name: Any) -> pd.Series:
    """A column, by its label, its label as text, or its position."""
    for own in table.columns:
        if name in (own, str(own)):
            return table[own]
    if isinstance(name, int | np.integer) and 0 <= name < table.shape[1]:
        return table.iloc[:, name]
    raise ValueError(f"Unknown column {name!r}; X has {table.columns.tolist()}.")


def output(outputs: Sequence[Any], name: Any, default: int) -> int:
    """The position of a class or a target."""
    if name is not None and name not in outputs:
        raise ValueError(f"Unknown output {name!r}; the model has {list(outputs)}.")
    return default if name is None else outputs.index(name)


def label(values: pd.Series) -> str:
    kind = getattr(positions(values), "dtype", np.dtype(object)).kind
    name = "date" if kind == "M" else f"column {values.name}"
    name = name if isinstance(values.name, int | np.integer) else str(values.name)
    return name + (", seconds" if values.dtype.kind == "m" else "")


def positions(values: pd.Series) -> Any:
    """Where numbers and dates lie along an axis, as an array. Categories and objects give `None`."""
    kind = pd.api.types.infer_dtype(values)
    if kind == "period":
        return pd.PeriodIndex(values).to_timestamp().to_numpy()
    if kind in ("datetime64", "datetime", "date"):
        return pd.DatetimeIndex(values).tz_localize(None).to_numpy()
    if kind in ("timedelta64", "timedelta"):
        return pd.TimedeltaIndex(values).total_seconds().to_numpy()
    is_number = kind in ("integer", "floating", "mixed-integer-float", "decimal")
    return values.to_numpy(np.float64, na_value=np.nan) if is_number else None


def given(model: Any, **known: Any) -> dict[str, Any]:
    """What is known about the rows, such as their exposure, without the arguments that were left out."""
    known = {name: value for name, value in known.items() if value is not None}
    if known and not isinstance(model, BayesianRegressor):
        raise TypeError(f"{type(model).__name__} takes no {' or '.join(known)}. Leave that argument out.")
    return known


def targets(model: Any, y: Any, rows: int, **known: Any) -> np.ndarray:
    """A column for each of `curves`, with NaN in its gaps."""
    y = target_vector(model, y, rows, several=True, gaps=True)
    check_is_fitted(model)
    if hasattr(model, "_warn_if_left_out"):
        model._warn_if_left_out(known)
    if is_classifier(model):
        is_class = np.eye(len(model.classes_))[class_indices(y, model.classes_).numpy()]
        return is_class[:, 1:] if len(model.classes_) == 2 else is_class
    return numeric_target(y).numpy().reshape(rows, -1)


def curves(model: Any, X: Any, level: float | None = None, **known: Any) -> list[Curve]:
    """One for each target, or for each class's probability; of two classes, only the second's."""
    check_is_fitted(model)
    if is_classifier(model):
        pairs = list(zip(model.classes_, model.predict_proba(X).T, strict=True))
        return [Curve(f"P({name})", p) for name, p in pairs[len(pairs) == 2 :]]
    means, bounds = model.predict(X, **known), None if level is None else interval(model, X, level, **known)
    if means.ndim == 1:
        return [Curve("prediction", means, bounds)]
    return [
        Curve(f"target {at}", mean, bounds and (bounds[0][:, at], bounds[1][:, at]))
        for at, mean in enumerate(means.T)
    ]


def interval(model: Any, X: Any, level: float, **known: Any) -> tuple[np.ndarray, np.ndarray] | None:
    if isinstance(model, RVMRegressor):
        mean, deviation = model.predict(X, return_std=True)
        return normal_interval(mean, deviation, level)
    return model.predict_interval(X, level, **known) if hasattr(model, "predict_interval") else None


def normal_interval(mean: np.ndarray, deviation: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    reach = norm.ppf((1 + settings.level(level)) / 2) * deviation
    return mean - reach, mean + reach
