"""What a user knows about each row besides its target is checked and converted here."""

import reprlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayeskern import checks

ONE_ROW = 1.001  # the total of weights that were scaled to add up to 1, allowing for rounding


class Rule(NamedTuple):
    """What one entry is called, which values are allowed, in code and in words, and the cure for others."""

    entry: str
    allows: Callable[[np.ndarray], np.ndarray]
    allowed: str
    cure: str


RULES = {
    "noise_variance": Rule(
        "variance", lambda v: v >= 0, "finite and nonnegative", "Correct or drop that row."
    ),
    "sample_weight": Rule(
        "weight", lambda v: v >= 0, "finite and nonnegative", "Correct it, or give 0 to leave that row out."
    ),
    "exposure": Rule(
        "exposure",
        lambda v: v > 0,
        "finite and above zero",
        "Drop the rows that had none. Give the exposure itself, not its logarithm.",
    ),
    "trials": Rule(
        "number",
        lambda v: (v >= 1) & (v == v.round()),
        "a whole number of at least 1",
        "Drop the rows that had none, and give the count of successes as y.",
    ),
    "censored": Rule(
        "code",
        lambda v: np.isin(v, (-1, 0, 1)),
        "1, -1 or 0",
        "Give 1 where the truth is at least y, -1 where it is at most y, and 0 where it is y.",
    ),
}


def of_rows(name: str, given: Any, rows: int, columns: int, is_gap: Any = False) -> Tensor:
    """The argument of this name, of shape (rows, columns). One number, or one for each row, is repeated.

    Where y is missing, the argument may have any value.
    """
    rule, values = RULES[name], _numbers(name, given)
    if values.shape not in ((), (rows,), (rows, 1), (rows, columns)):
        raise ValueError(
            f"{name} has shape {values.shape}, but X has {rows} rows: give one {rule.entry} for each row"
            + (f", or shape {(rows, columns)}" if columns > 1 else "")
            + ". Cross-validation can slice them only as an argument of fit, through its `params`."
        )
    matrix = values.reshape(-1, 1) if values.ndim < 2 else values
    values = np.where(is_gap, 1.0, np.broadcast_to(matrix, (rows, columns)))  # every rule allows 1
    if (wrong := ~(np.isfinite(values) & rule.allows(values))).any():
        raise ValueError(
            f"{name} must be {rule.allowed}; got {values[wrong][0]} at row {np.argwhere(wrong)[0, 0]}. "
            f"{rule.cure}"
        )
    return torch.from_numpy(values)


def all_of_rows(given: Mapping[str, Any], rows: int, columns: int, is_gap: Any = False) -> dict[str, Tensor]:
    """`of_rows` for each argument that is not `None`."""
    if unknown := given.keys() - RULES.keys():
        raise TypeError(f"Unknown argument {min(unknown)!r}; choose from {', '.join(RULES)}.")
    return {name: of_rows(name, v, rows, columns, is_gap) for name, v in given.items() if v is not None}


def row_weights(sample_weight: Any, rows: int) -> Tensor | None:
    """The checked weights, of shape (rows, 1)."""
    if sample_weight is None:
        return None
    weights = of_rows("sample_weight", sample_weight, rows, 1)
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so no row is left. Give some rows a positive weight.")
    return weights


def warn_of_normalised_weights(weights: Tensor | None) -> None:
    if weights is not None and weights.count_nonzero() > 1 and (total := float(weights.sum())) < ONE_ROW:
        warnings.warn(
            f"sample_weight adds up to {total:.3g}, and a weight of 1 is one row, so the whole table counts "
            "for no more than one. Divide the weights by their mean.",
            stacklevel=2,
        )


def class_weights(class_weight: Any, labels: list[Any], counts: list[float]) -> list[float]:
    """A weight for each of the `labels`, whose classes have `counts` rows."""
    if not isinstance(class_weight, Mapping):
        balanced = checks.choice("class_weight (a dict works too)", class_weight, [None, "balanced"])
        return [sum(counts) / len(counts) / count if balanced else 1.0 for count in counts]
    # As in scikit-learn, a class may be absent from a fold, but not if another then has no weight.
    unknown = [key for key in class_weight if key not in labels]
    if unknown and not set(labels) <= set(class_weight):
        raise ValueError(f"class_weight has the unknown label {unknown[0]!r}; the classes are {labels}.")
    return [checks.number(f"class_weight[{label!r}]", class_weight.get(label, 1.0)) for label in labels]


def _numbers(name: str, given: Any) -> np.ndarray:
    values = np.asarray(given.numpy(force=True) if isinstance(given, Tensor) else given)
    if values.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Divide by a unit, such as pd.Timedelta(days=1).")
    try:
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, one for each row; got {reprlib.repr(given)}.") from None
