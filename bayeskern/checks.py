"""For plugin authors: checks of arguments and sizes, with errors that name the cause."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import Tensor

from bayeskern.glossary import documented

__all__ = ["choice", "count", "flag", "limit", "may_read", "number"]
_is_stepping = ContextVar("is_stepping", default=False)


@documented
def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, closed: bool = False) -> float:
    """A finite number up to `high` and above `low`, or equal to it if `closed`.

    Parameters
    ----------
    low : float
        The lower end of the range.
    high : float
        The upper end.
    closed : bool, default=False
        Whether `low` itself is allowed.
    """
    is_within = isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high
    if not is_within or (value == low and not closed):
        lower = f"of at least {low:g}" if closed else f"above {low:g}"
        upper = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a number {lower}{upper}; got {value!r}.")
    return float(value)


@documented
def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number.

    Parameters
    ----------
    minimum : int, default=1
        The least that is allowed.
    """
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


@documented
def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """One of the options.

    Parameters
    ----------
    options : collection
        Strings, or objects such as `None`, which are compared by identity.
    """
    if not any(value is option or (isinstance(value, str) and value == option) for option in options):
        raise ValueError(f"Unknown {name} {value!r}; choose from {', '.join(map(repr, options))}.")
    return value


@documented
def flag(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def limit(owner: object, size: float, most: float, what: str, cure: str) -> None:
    """Refuse more than `most` of `what`, such as rows, in the name of the owner's class.

    Parameters
    ----------
    owner : object
        The strategy or kernel that has the limit.
    size, most : float
        The amount that was given, and the largest that is allowed.
    what, cure : str
        What is counted, in the plural, and a sentence that says what to do instead.
    """
    if size > most:
        raise ValueError(f"{type(owner).__name__} takes at most {most:,.0f} {what}; got {size:,.0f}. {cure}")


def may_read(values: Tensor) -> bool:
    """Whether a check may look at these values. Not in a training step on a GPU, where a read is slow.

    A fit evaluates the kernel outside its steps too, so the check still finds a fault there.

    Parameters
    ----------
    values : Tensor
        What the check would read.
    """
    return values.is_cpu or not _is_stepping.get()


@contextmanager
def stepping() -> Iterator[None]:
    """Mark a training step, for `may_read`."""
    token = _is_stepping.set(True)
    try:
        yield
    finally:
        _is_stepping.reset(token)
