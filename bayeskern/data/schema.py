"""Every table that an estimator gets is checked and converted here, once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import validate_data
from torch import Tensor

from bayeskern.data.categories import warn_of_respellings
from bayeskern.data.containers import as_column, as_frame_or_array
from bayeskern.data.missing import MissingValues
from bayeskern.data.reader import view_table
from bayeskern.data.suspects import warn_of_suspect_columns
from bayeskern.data.table import Column, Table
from bayeskern.data.text import Formats, as_at_fit, interpreted, with_refusals, without_free_text


@dataclass(frozen=True)
class Schema:
    """What a fit knows about its table: the columns, a frame's labels, and what fills missing values.

    `formats` says how the columns that held dates or quantities as text were read.

    The tables that it gives may be views of `X`. Whoever needs all the rows at once asks for `.owned()`.
    """

    columns: tuple[Column, ...]
    labels: list[str] | None = None
    missing: MissingValues | None = None
    formats: Formats | None = None

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        missing_values: Any = None,
        last: "Schema | None" = None,
        reads_free_text: bool = False,
    ) -> tuple["Schema", Table]:
        """The schema of `X`, and its table.

        A model that takes missing values gives `missing_values(table)`, which says how to fill them. In a
        warm start, text is read as the `last` fit read it.
        """
        given, X = X, as_frame_or_array(X)
        table = view_table(X, missing_values is not None)
        validate_data(estimator, X, skip_check_array=True)
        if last and [c.name for c in last.given] == [c.name for c in table.columns]:
            table, formats = with_refusals(as_at_fit(table, last.given, last.formats)), last.formats
        else:
            table, formats = interpreted(estimator, table)
        for column in table.columns:
            warn_of_respellings(column, column)
        if reads_free_text:
            table, formats = without_free_text(table, formats, is_first=last is None)
        warn_of_suspect_columns(estimator, table)
        missing = None
        if missing_values is not None:
            missing = missing_values(table)
            table = missing.filled(table)
        return cls(table.described, _labels(given, X), missing, formats), table

    @property
    def given(self) -> tuple[Column, ...]:
        """The user's own columns, without those that mark missing values."""
        return self.columns if self.missing is None else self.columns[: len(self.missing.fillers)]

    @property
    def holds_objects(self) -> bool:
        return any(column.levels == () for column in self.columns)

    def read(self, estimator: Any, X: Any) -> Table:
        """New rows, which must have the training table's columns."""
        columns, given, X = self.given, X, as_frame_or_array(X)
        is_bare = isinstance(given, list | tuple | np.ndarray)
        if is_bare and len(columns) == 1 and columns[0].has_text and np.shape(X)[1:] > (1,):
            X = as_column(given)  # objects that look like rows, such as curves
        X = _in_training_order(X, _labels(given, X), self.labels)
        has_names, is_frame = hasattr(estimator, "feature_names_in_"), isinstance(X, pd.DataFrame)
        if is_frame and has_names:  # first, since a wrong name may be the cause of a column of NaN
            validate_data(estimator, X, reset=False, skip_check_array=True)
        table = view_table(X, self.missing is not None)
        if has_names or is_frame or len(table.columns) != len(columns):  # else the slow check cannot fail
            validate_data(estimator, X, reset=False, skip_check_array=True)
        table = as_at_fit(table, columns, self.formats)
        for position, (old, new) in enumerate(zip(columns, table.columns, strict=True)):
            if old.content != new.content and table.values[:, position].isnan().all():
                continue  # missing values have no type
            now = "objects" if new.refusal and not old.refusal else new.content
            if now == "objects" or (old.content != now and not set(old.levels or ()) & set(new.levels or ())):
                raise ValueError(
                    f"Column {old.name!r} held {old.content} at the fit, but holds {now} now. Convert it."
                )
            warn_of_respellings(old, new)
        return table if self.missing is None else self.missing.filled(table)

    def read_tensor(self, X: Tensor) -> Tensor:
        """Rows (..., n, d) of numbers and codes, with their gradient."""
        if X.ndim < 2 or X.shape[-1] not in (len(self.given), len(self.columns)):
            raise ValueError(f"X must have the shape (..., rows, {len(self.given)}); got {tuple(X.shape)}.")
        if X.dtype != torch.float64 and any(column.has_text for column in self.columns):
            raise ValueError(
                f"The codes of text from to_tensors need float64, and X is {X.dtype}. Keep them so."
            )
        rows, missing = X.flatten(0, -2), self.missing if X.shape[-1] == len(self.given) else None
        table = Table(rows, view_table(rows, missing is not None).columns)
        return (table if missing is None else missing.filled(table)).values.unflatten(0, X.shape[:-1])


def _labels(given: Any, X: Any) -> list[str] | None:
    """A frame's column labels, of any type. scikit-learn keeps them only if they are text."""
    return list(map(str, X.columns)) if hasattr(given, "columns") and isinstance(X, pd.DataFrame) else None


def _in_training_order(X: Any, labels: list[str] | None, at_fit: list[str] | None) -> Any:
    if labels is None or at_fit is None or labels == at_fit:
        return X
    if sorted(labels) == sorted(at_fit) and len(set(labels)) == len(labels):
        places = {label: place for place, label in enumerate(labels)}
        return X.iloc[:, [places[label] for label in at_fit]]
    counted = [str(position) for position in range(len(labels))]  # pandas' default labels
    if counted not in (labels, at_fit) and not any(isinstance(label, str) for label in X.columns):
        raise ValueError(f"X had the columns {at_fit} at the fit, but has {labels} now. Give it the same.")
    return X


def without_nan(predictions: Tensor) -> Tensor:
    if (missing := predictions.isnan()).any():
        raise ValueError(
            f"The prediction for row {int(missing.nonzero()[0, 0])} is NaN: a kernel, warp, mean or "
            "likelihood is undefined there, or overflows. Check that row's values."
        )
    return predictions
