"""Seconds in words, and words in seconds."""

import re

import pandas as pd

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
YEAR = 365.2425 * DAY
UNITS = {"second": 1.0, "minute": MINUTE, "hour": HOUR, "day": DAY, "month": YEAR / 12, "year": YEAR}
FEWEST = 1.95  # of a unit; less is said in the next smaller one, so a year is 12 months


def in_words(seconds: float, digits: int | None = None) -> str:
    """Such as "12.0 months": to one decimal, or to so many significant `digits`."""
    unit = next((name for name in reversed(UNITS) if abs(seconds) >= FEWEST * UNITS[name]), "second")
    count = seconds / UNITS[unit]
    if digits is None and abs(count) >= 1:
        return f"{count:.1f} {unit}s"
    return f"{count:.{digits or 2}g} {unit}s"


def in_seconds(words: str) -> float:
    """The inverse of `in_words`. It also reads what `pandas.Timedelta` does, if that names a unit."""
    if match := re.fullmatch(rf"\s*([-+.\de]+)\s*({'|'.join(UNITS)})s?\s*", words):
        return float(match[1]) * UNITS[match[2]]
    if not re.search(r"\d\s*[a-df-zA-DF-Z]", words):  # pandas would take a bare number for nanoseconds
        raise ValueError(f"{words!r} is not a duration.")
    return float(pd.Timedelta(words).total_seconds())
