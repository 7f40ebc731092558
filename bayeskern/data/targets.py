"""Targets and labels are checked and converted here."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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

REPEATED_ROWS = 4096  # beyond which large weights are scaled down, when they are spelled out as repeats


@dataclass(frozen=True)
class Targets:
    """Targets, with what else is known about their rows. Indexing takes the same rows of each.

    Parameters
    ----------
    values : tensor of shape (rows,) or (rows, columns)
        Numbers, or class indices. It is `None` when a model simulates them.
    known : dict of tensors of shape (rows, columns)
        By the name of the likelihood's argument, such as `"noise_variance"`, `"exposure"` or `"trials"`.
    lacks : boolean tensor of shape (rows, terms), optional
        Whether a row lacks the columns of each term of the kernel, and holds their expected values instead.
    weights : tensor of shape (rows, columns), optional
        Factors on the log likelihood. A zero marks a missing target, whose value is a placeholder.
    censored : tensor of shape (rows, columns), optional
        1 where the truth is at least the value, −1 where it is at most that, and otherwise 0.

    Examples
    --------
    >>> len(bk.engines.Targets(torch.zeros(5), {"noise_variance": torch.ones(5, 1)})[:2])
    2
    """

    values: Any
    known: dict[str, Tensor] = field(default_factory=dict)
    lacks: Tensor | None = None
    weights: Tensor | None = None
    censored: Tensor | None = None

    @property
    def columns(self) -> Tensor:
        """The values, of shape (rows, columns)."""
        return self.values.reshape(len(self.values), -1)

    def to(self, device: Any) -> "Targets":
        """The same on another `device`."""
        return self._mapped(lambda part: part.to(device))

    def followed_by(self, other: "Targets") -> "Targets":
        """These rows and then the `other` ones, which must have the same `known`."""

        def joined(name: str, usual: float) -> Tensor | None:
            first, second = getattr(self, name), getattr(other, name)
            if first is None and second is None:
                return None
            like = second if first is None else first
            parts = ((first, len(self)), (second, len(other)))
            return torch.cat([like.new_full((n, like.shape[1]), usual) if p is None else p for p, n in parts])

        known = {name: torch.cat([part, other.known[name]]) for name, part in self.known.items()}
        values = torch.cat([self.values, other.values])
        return Targets(values, known, joined("lacks", 0), joined("weights", 1), joined("censored", 0))

    def __getitem__(self, rows: Any) -> "Targets":
        return self._mapped(lambda part: part[rows])

    def __len__(self) -> int:
        return len(self.values)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Targets":
        known = {name: function(part) for name, part in self.known.items()}
        others = (
            None if part is None else function(part) for part in (self.lacks, self.weights, self.censored)
        )
        return Targets(function(self.values), known, *others)

    def _with_gaps_filled(self) -> "Targets":
        """Repeat each column's given targets in place of its missing ones, so that its statistics hold."""
        if self.weights is None or self.weights.all():
            return self
        sources = torch.arange(len(self), device=self.weights.device).repeat(self.weights.shape[1], 1)
        for rows, is_given in zip(sources, self.weights.mT > 0, strict=True):
            if is_given.any():
                rows[~is_given] = rows[is_given][torch.arange(int((~is_given).sum())) % int(is_given.sum())]
        known = {name: part.gather(0, sources.mT) for name, part in self.known.items()}
        values = self.columns.gather(0, sources.mT).view_as(self.values)
        censored = None if self.censored is None else self.censored * (self.weights > 0)
        return replace(self, values=values, known=known, censored=censored)

    @property
    def _sizes(self) -> Tensor:
        """What each target's expected value is proportional to."""
        ones = torch.ones_like(self.columns, dtype=torch.float64)
        return self.known.get("exposure", ones) * self.known.get("trials", ones)

    @property
    def _repeats(self) -> Any:
        """Positions that give each row about as often as it weighs, and at least once.

        Starting values come from these rows, so no kernel or likelihood needs to know of weights.
        """
        if self.weights is None:
            return slice(None)
        weights = self.weights.amax(1)
        unit = max(float(weights.sum()) / max(len(self), REPEATED_ROWS), 1.0)
        return torch.repeat_interleave((weights / unit).round().clamp_min(1).long())


def target_vector(estimator: Any, y: Any, rows: int, several: bool = False, gaps: bool = False) -> np.ndarray:
    """With `several`, two or more columns stay a matrix, and one is a vector without a warning.

    With `gaps`, a matrix may have missing values.
    """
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
        if gaps and y.ndim == 2:
            return np.where(missing, np.nan, y)
        row = np.argwhere(missing)[0, 0]
        raise ValueError(f"The target y has a missing value (NaN), first at row {row}. Drop those rows.")
    return y


def numeric_target(y: np.ndarray, minds_strays: bool = False) -> Tensor:
    for column in y.T if y.ndim == 2 else [y]:
        if column.dtype.kind in "mM" or pd.api.types.infer_dtype(column) == "string":
            raise ValueError(
                f"A regressor needs a numeric target y; got {column[0]!r}. Convert it, or use a classifier."
            )
    values = check_array(
        y,
        ensure_2d=False,
        dtype=np.float64,
        copy=True,
        ensure_all_finite=y.ndim == 1 or "allow-nan",
        input_name="y",
    )
    if minds_strays:
        warn_of_stray_targets(values)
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
