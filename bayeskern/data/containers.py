"""Whatever holds a user's data, as a data frame or as something that NumPy reads as numbers."""

from collections.abc import Sequence
from datetime import date, timedelta
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

_NOT_NUMBERS = (str, date, timedelta, np.datetime64, np.timedelta64)
_SEQUENCES = (Sequence, np.ndarray, pd.Series, pd.Index, Tensor)


def as_frame_or_array(X: Any) -> Any:
    """A data frame if `X` has names, text, dates or objects. A plain list of objects is one column."""
    if isinstance(X, str):
        raise TypeError("X is a single string. Pass a list of them, such as [text].")
    X = unwrapped(X)
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, Tensor):
        X = X.detach().cpu().double().numpy()
    elif isinstance(X, pd.Index | pd.api.extensions.ExtensionArray):
        X = X.to_numpy()
    if isinstance(X, np.ndarray):
        return _from_array(X)
    return _from_list(X) if isinstance(X, list | tuple) else X


def unwrapped(X: Any) -> Any:
    """Polars and Arrow data as pandas', and masked cells as NaN. Polars' `to_pandas` would need pyarrow."""
    if isinstance(X, np.ma.MaskedArray):
        gap: Any = np.nan if X.dtype.kind in "biuf" else None
        return np.where(X.mask, gap, X.data) if X.mask.any() else X.data
    library = type(X).__module__.partition(".")[0]
    if library == "pyarrow":
        return X.to_pandas()
    if library != "polars":
        return X
    if hasattr(X, "collect"):
        raise TypeError("X is a lazy Polars frame. Call its .collect().")
    if hasattr(X, "get_columns"):
        return pd.DataFrame({column.name: unwrapped(column) for column in X.get_columns()})
    is_category = type(X.dtype).__name__ in ("Categorical", "Enum")
    values = X.to_numpy() if not X.dtype.is_nested() else as_column(X.to_list())[0]
    return pd.Series(values, name=X.name or None, dtype="category" if is_category else None)


def _from_array(X: np.ndarray) -> Any:
    if X.ndim == 1 and X.dtype.kind in "mM":
        return pd.DataFrame(X)
    if X.ndim > 2 or (X.ndim == 1 and X.dtype.kind in "OUS" and not all(map(_is_number, X))):
        return as_column(X)
    if X.ndim != 2 or not X.size or X.dtype.kind not in "OUmM":
        return X
    # A stray object among numbers is left to scikit-learn's own error.
    is_frame = not all(map(_is_number, X[-1])) or any(isinstance(cell, _NOT_NUMBERS) for cell in X.flat)
    return pd.DataFrame(X) if is_frame else X


def _from_list(X: list | tuple) -> Any:
    if all(map(_is_number, X)):
        return X
    is_table = all(map(_is_sequence, X)) and len(set(map(len, X))) == 1
    if not is_table or any(_is_sequence(cell) for row in X for cell in row):
        return as_column(X)
    if all(_is_number(cell) for row in X for cell in row):
        return X
    return pd.DataFrame([list(row) for row in X], dtype=object)


def as_column(objects: Any) -> pd.DataFrame:
    return pd.DataFrame(np.fromiter(objects, dtype=object, count=len(objects))[:, None], dtype=object)


def _is_number(cell: Any) -> bool:
    if isinstance(cell, Tensor | np.ndarray):
        return not cell.ndim
    return isinstance(cell, Number | np.bool_) and not isinstance(cell, np.timedelta64)


def _is_sequence(cell: Any) -> bool:
    return isinstance(cell, _SEQUENCES) and not isinstance(cell, str | bytes) and getattr(cell, "ndim", 1) > 0
