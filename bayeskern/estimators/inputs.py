"""The estimators' door: tables and targets are checked and converted here, once."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data
from torch import Tensor

from bayeskern.containers import as_column, as_frame_or_array
from bayeskern.estimators.gaps import Gaps
from bayeskern.table import Column, Table, blocks, view_table


def training_table(estimator: Any, X: Any, with_gaps: bool = False) -> Table:
    """Like `new_table`, it may be a view of `X`. Whoever needs all the rows at once asks for `.owned()`."""
    X = as_frame_or_array(X)
    table = view_table(X, with_gaps)
    validate_data(estimator, X, skip_check_array=True)
    columns = (replace(c, refusal=c.refusal or _false_categories(c)) for c in table.columns)
    return Table(table.values, tuple(columns))


def new_table(estimator: Any, X: Any, columns: tuple[Column, ...], gaps: Gaps | None = None) -> Table:
    columns = columns if gaps is None else columns[: len(gaps.fillers)]
    given, X = X, as_frame_or_array(X)
    is_bare = isinstance(given, list | tuple | np.ndarray)
    if is_bare and len(columns) == 1 and columns[0].has_text and np.shape(X)[1:] > (1,):
        X = as_column(given)  # objects that look like rows, such as curves
    names = list(getattr(estimator, "feature_names_in_", []))
    if isinstance(X, pd.DataFrame) and names:
        validate_data(estimator, X, reset=False, skip_check_array=True)  # a wrong name explains a NaN column
    table = view_table(X, gaps is not None)
    if names or isinstance(X, pd.DataFrame) or len(table.columns) != len(columns):  # or it has nothing to say
        validate_data(estimator, X, reset=False, skip_check_array=True)
    for position, (old, new) in enumerate(zip(columns, table.columns, strict=True)):
        if old.has_text != new.has_text and table.values[:, position].isnan().all():
            continue  # gaps have no type
        if new.refusal and not old.refusal:
            then = "text" if old.has_text else "numbers"
            raise ValueError(
                f"Column {old.name!r} held {then} at the fit, but holds objects now. Convert it."
            )
        if old.has_text != new.has_text and not (old.levels and set(old.levels) & set(new.levels or ())):
            then, now = ("text", "numbers") if old.has_text else ("numbers", "text")
            raise ValueError(f"Column {old.name!r} held {then} at the fit, but holds {now} now. Convert it.")
    return table if gaps is None else gaps.filled(table)


def without_nan(predictions: np.ndarray) -> np.ndarray:
    if (missing := np.isnan(predictions)).any():
        raise ValueError(
            f"The prediction for row {np.argwhere(missing)[0, 0]} is NaN: a kernel, warp or mean is "
            "undefined there, or overflows. Check that row's values."
        )
    return predictions


def target_vector(estimator: Any, y: Any, rows: int, several: bool = False) -> np.ndarray:
    """With `several`, two or more columns stay a matrix, and one is a vector without a warning."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    y = y.numpy(force=True) if isinstance(y, Tensor) else y
    y = y.to_numpy() if isinstance(y, pd.Series | pd.DataFrame) else y
    if several and (matrix := np.asarray(y)).ndim == 2 and matrix.shape[1] > 1:
        y = matrix
    else:
        y = column_or_1d(y, warn=not several)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows, but y has {len(y)}: inconsistent numbers of samples.")
    if (missing := pd.isna(y)).any():
        row = np.argwhere(missing)[0, 0]
        raise ValueError(f"The target y has a missing value (NaN), first at row {row}. Drop those rows.")
    return y


def numeric_target(y: np.ndarray) -> Tensor:
    for column in y.T if y.ndim == 2 else [y]:
        if column.dtype.kind in "mM" or pd.api.types.infer_dtype(column) == "string":
            raise ValueError(
                f"A regressor needs a numeric target y; got {column[0]!r}. Convert it, or use a classifier."
            )
    return torch.from_numpy(check_array(y, ensure_2d=False, dtype=np.float64, copy=True, input_name="y"))


def row_variances(given: Any, rows: int, columns: int) -> Tensor:
    """Known noise variances, of shape (rows, columns). One number, or one for each row, is repeated."""
    try:
        values = np.array(given.numpy(force=True) if isinstance(given, Tensor) else given, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"noise_variance must hold numbers, one for each row; got {given!r}.") from None
    if values.shape not in ((), (rows,), (rows, 1), (rows, columns)):
        raise ValueError(
            f"noise_variance has shape {values.shape}, but X has {rows} rows: give one variance for each row"
            + (f", or shape {(rows, columns)}" if columns > 1 else "")
            + ". Cross-validation can slice them only as an argument of fit, through its `params`."
        )
    values = np.broadcast_to(values.reshape(-1, 1) if values.ndim < 2 else values, (rows, columns)).copy()
    if (wrong := ~np.isfinite(values) | (values < 0)).any():
        raise ValueError(
            f"noise_variance must be finite and nonnegative; got {values[wrong][0]} at row "
            f"{np.argwhere(wrong)[0, 0]}."
        )
    return torch.from_numpy(values)


def classes_of(y: np.ndarray) -> np.ndarray:
    if isinstance(y[0], pd.Interval):
        raise ValueError("The target y holds intervals, as pd.cut gives. Convert them with .astype(str).")
    if y.dtype == object:
        y = pd.Series(y).infer_objects().to_numpy()
        if y.dtype == object and len({isinstance(label, str) for label in y}) > 1:
            raise ValueError("The target y mixes text and numbers. Convert the labels to one type.")
    classes = y[:0]
    for _, block in blocks(y):
        check_classification_targets(block)
        classes = np.union1d(classes, block)
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least two classes, but y has only one class: {classes.tolist()}."
        )
    return classes


def class_indices(y: np.ndarray, classes: np.ndarray) -> Tensor:
    positions = {label: position for position, label in enumerate(classes.tolist())}
    indices = np.empty(len(y), np.int64)
    for start, block in blocks(y):
        codes, labels = pd.factorize(block.astype(block.dtype.newbyteorder("=")))
        if unknown := [label for label in labels.tolist() if label not in positions]:
            raise ValueError(f"Unknown label {unknown[0]!r}; the classes are {classes.tolist()}.")
        indices[start : start + len(block)] = np.array([positions[label] for label in labels.tolist()])[codes]
    return torch.from_numpy(indices)


def _false_categories(column: Column) -> str:
    """Text that is really numbers, dates or identifiers would give a model that is silently useless."""
    if column.cells is None or isinstance(column.cells.series.dtype, pd.CategoricalDtype):
        return ""
    cure = "; if they really are categories, use .astype('category')."
    texts, rows = pd.Series(column.spellings), int(column.cells.series.count())
    if texts.str.fullmatch(r"\s*[-+]?[.,]*+\d[\d.,]*+([eE][-+]?\d+)?\s*").mean() > 0.8:
        return f"Column {column.name!r} holds numbers as text, such as {texts[0]!r}. Convert them{cure}"
    if len(texts) > max(20, rows / 2):
        return (
            f"Column {column.name!r} has {len(texts)} different texts in {rows} rows, as identifiers "
            f"or dates would. Drop or convert it, or let only a kernel on strings read it{cure}"
        )
    return ""
