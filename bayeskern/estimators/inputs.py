"""The estimators' door: tables are checked and converted here, once."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from bayeskern.data.categories import false_categories, warn_of_respellings
from bayeskern.data.containers import as_column, as_frame_or_array
from bayeskern.data.missing import Gaps
from bayeskern.data.reader import view_table
from bayeskern.data.table import Column, Table


def training_table(estimator: Any, X: Any, with_gaps: bool = False) -> Table:
    """Like `new_table`, it may be a view of `X`. Whoever needs all the rows at once asks for `.owned()`."""
    given, X = X, as_frame_or_array(X)
    table = view_table(X, with_gaps)
    validate_data(estimator, X, skip_check_array=True)
    estimator._labels = _labels(given, X)
    columns = tuple(replace(c, refusal=c.refusal or false_categories(c)) for c in table.columns)
    for column in columns:
        warn_of_respellings(column, column)
    return Table(table.values, columns)


def new_table(estimator: Any, X: Any, columns: tuple[Column, ...], gaps: Gaps | None = None) -> Table:
    columns = columns if gaps is None else columns[: len(gaps.fillers)]
    given, X = X, as_frame_or_array(X)
    is_bare = isinstance(given, list | tuple | np.ndarray)
    if is_bare and len(columns) == 1 and columns[0].has_text and np.shape(X)[1:] > (1,):
        X = as_column(given)  # objects that look like rows, such as curves
    X = _in_training_order(X, _labels(given, X), estimator._labels)
    names = list(getattr(estimator, "feature_names_in_", []))
    if isinstance(X, pd.DataFrame) and names:
        validate_data(estimator, X, reset=False, skip_check_array=True)  # a wrong name explains a NaN column
    table = view_table(X, gaps is not None)
    if names or isinstance(X, pd.DataFrame) or len(table.columns) != len(columns):  # or it has nothing to say
        validate_data(estimator, X, reset=False, skip_check_array=True)
    for position, (old, new) in enumerate(zip(columns, table.columns, strict=True)):
        if old.content != new.content and table.values[:, position].isnan().all():
            continue  # gaps have no type
        now = "objects" if new.refusal and not old.refusal else new.content
        if now == "objects" or (old.content != now and not set(old.levels or ()) & set(new.levels or ())):
            raise ValueError(
                f"Column {old.name!r} held {old.content} at the fit, but holds {now} now. Convert it."
            )
        warn_of_respellings(old, new)
    return table if gaps is None else gaps.filled(table)


def _labels(given: Any, X: Any) -> list[str] | None:
    """A frame's, of any type. scikit-learn keeps only those that are text."""
    return list(map(str, X.columns)) if hasattr(given, "columns") and isinstance(X, pd.DataFrame) else None


def _in_training_order(X: Any, labels: list[str] | None, then: list[str] | None) -> Any:
    if labels is None or then is None or labels == then:
        return X
    if sorted(labels) == sorted(then) and len(set(labels)) == len(labels):
        places = {label: place for place, label in enumerate(labels)}
        return X.iloc[:, [places[label] for label in then]]
    counted = [str(position) for position in range(len(labels))]  # such labels say nothing
    if counted not in (labels, then) and not any(isinstance(label, str) for label in X.columns):
        raise ValueError(f"X had the columns {then} at the fit, but has {labels} now. Give it the same.")
    return X


def without_nan(predictions: np.ndarray) -> np.ndarray:
    if (missing := np.isnan(predictions)).any():
        raise ValueError(
            f"The prediction for row {np.argwhere(missing)[0, 0]} is NaN: a kernel, warp or mean is "
            "undefined there, or overflows. Check that row's values."
        )
    return predictions
