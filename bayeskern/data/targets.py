"""Targets, labels and known variances are checked and converted here."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from bayeskern.data.categories import respelled
from bayeskern.data.containers import unwrapped
from bayeskern.data.suspects import warn_of_stray_targets
from bayeskern.data.table import blocks


@dataclass(frozen=True)
class Targets:
    """Targets, with what else is known about their rows. Indexing takes the same rows of each.

    Parameters
    ----------
    values : tensor of shape (rows,) or (rows, columns)
        Numbers, or class indices. It is `None` when a model simulates them.
    known : dict of tensors of shape (rows, columns)
        By the name of the likelihood's argument, such as `"noise_variance"`.
    lacks : boolean tensor of shape (rows, terms), optional
        Whether a row lacks the columns of each term of the kernel, and holds their expected values instead.

    Examples
    --------
    >>> len(bk.engines.Targets(torch.zeros(5), {"noise_variance": torch.ones(5, 1)})[:2])
    2
    """

    values: Any
    known: dict[str, Tensor] = field(default_factory=dict)
    lacks: Tensor | None = None

    @property
    def columns(self) -> Tensor:
        """The values, of shape (rows, columns)."""
        return self.values.reshape(len(self.values), -1)

    def to(self, device: Any) -> "Targets":
        """The same on another `device`."""
        return self._mapped(lambda part: part.to(device))

    def __getitem__(self, rows: Any) -> "Targets":
        return self._mapped(lambda part: part[rows])

    def __len__(self) -> int:
        return len(self.values)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Targets":
        known = {name: function(part) for name, part in self.known.items()}
        return Targets(function(self.values), known, None if self.lacks is None else function(self.lacks))


def target_vector(estimator: Any, y: Any, rows: int, several: bool = False) -> np.ndarray:
    """With `several`, two or more columns stay a matrix, and one is a vector without a warning."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    y = y.numpy(force=True) if isinstance(y, Tensor) else unwrapped(y)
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


def numeric_target(y: np.ndarray, minds_strays: bool = False) -> Tensor:
    for column in y.T if y.ndim == 2 else [y]:
        if column.dtype.kind in "mM" or pd.api.types.infer_dtype(column) == "string":
            raise ValueError(
                f"A regressor needs a numeric target y; got {column[0]!r}. Convert it, or use a classifier."
            )
    values = check_array(y, ensure_2d=False, dtype=np.float64, copy=True, input_name="y")
    if minds_strays:
        warn_of_stray_targets(values)
    return torch.from_numpy(values)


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
    if isinstance(classes[0], str) and (pair := respelled(classes.tolist(), classes.tolist())):
        warnings.warn(
            f"The target y has the labels {pair[0]!r} and {pair[1]!r}, which are read as two classes. If "
            "they are the same, clean them with y.str.strip().str.lower().",
            stacklevel=2,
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
