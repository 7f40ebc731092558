"""A parameter's value as the user writes it, in numbers or durations, and as a tensor."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayeskern import durations
from bayeskern.priors import rounded

DURATION = "duration"
DIGITS = 6  # of a duration in words, as of a plain number


def as_numbers(value: Any) -> Tensor:
    """A float64 copy, with durations in seconds."""
    value = _seconds(value) if is_duration(value) else value
    if isinstance(value, Tensor):
        numbers = value.detach().to(torch.float64, copy=True)
    elif np.asarray(value).dtype.kind in "iuf":
        numbers = torch.from_numpy(np.array(value, dtype=np.float64))
    else:
        raise TypeError(f"Expected a number or a list of numbers; got {value!r}.")
    if not numbers.isfinite().all():
        raise ValueError(f"Expected finite numbers; got {numbers.tolist()}.")
    return numbers


def shown(values: Any, kinds: Sequence[str]) -> Any:
    """Numbers for display, in a form that `as_numbers` reads. `kinds` says which of them are seconds."""
    if not isinstance(values, list):
        return _shown(values, kinds[0] if all(kinds) else "")
    if len(kinds) != len(values):
        return [shown(value, kinds) for value in values]
    return [shown(value, [kind]) for value, kind in zip(values, kinds, strict=True)]


def is_duration(value: Any) -> bool:
    """Whether it is one, or is a list that holds one."""
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) == 1:
        return any(map(is_duration, value))
    return isinstance(value, timedelta | np.timedelta64) or durations.is_in_words(value)


def _seconds(value: Any) -> Any:
    if np.ndim(value):
        return [_seconds(entry) for entry in value]
    if durations.is_in_words(value):
        return durations.in_seconds(value)
    return pd.Timedelta(value).total_seconds() if is_duration(value) else value


def _shown(number: float, kind: str) -> Any:
    return durations.in_words(number, DIGITS) if kind else rounded(number)
