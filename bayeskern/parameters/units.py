"""A parameter's value as the user writes it, in numbers, durations or dates, and as a tensor."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayeskern import durations
from bayeskern.priors import rounded

DATE, DURATION = "date", "duration"  # what a number of seconds may stand for
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?")
DIGITS = 6  # of a duration in words, as of a plain number


def as_numbers(value: Any) -> Tensor:
    """A float64 copy, with durations in seconds, and dates in seconds since 1970, as a table's are."""
    value = _seconds(value) if any(kinds_of(value)) else value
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
        return _shown(values, kinds[0] if len(set(kinds)) == 1 else "")
    if len(kinds) != len(values):
        return [shown(value, kinds) for value in values]
    return [shown(value, [kind]) for value, kind in zip(values, kinds, strict=True)]


def kinds_of(value: Any) -> tuple[str, ...]:
    """For the value, or each entry of a list: `DATE`, `DURATION`, or "" for anything else."""
    is_list = isinstance(value, list | tuple | np.ndarray) and np.ndim(value) == 1
    return tuple(map(_kind, value if is_list else [value]))


def _kind(entry: Any) -> str:
    if isinstance(entry, timedelta | np.timedelta64) or durations.is_in_words(entry):
        return DURATION
    is_date = ISO_DATE.fullmatch(entry) if isinstance(entry, str) else isinstance(entry, date | np.datetime64)
    return DATE if is_date else ""


def _seconds(value: Any) -> Any:
    if np.ndim(value):
        return [_seconds(entry) for entry in value]
    if durations.is_in_words(value):
        return durations.in_seconds(value)
    if _kind(value) == DATE:
        return pd.Timestamp(value).timestamp()  # one without a time zone counts as UTC
    return pd.Timedelta(value).total_seconds() if _kind(value) else value


def _shown(number: float, kind: str) -> Any:
    if kind == DATE:
        return str(np.datetime64(round(number), "s")).replace("T", " ").removesuffix(" 00:00:00")
    return durations.in_words(number, DIGITS) if kind else rounded(number)
