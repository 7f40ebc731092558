"""Seconds in words, and words in seconds."""

import re

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
YEAR = 365.2425 * DAY
UNITS = {"second": 1.0, "minute": MINUTE, "hour": HOUR, "day": DAY, "month": YEAR / 12, "year": YEAR}
READ_UNITS = UNITS | {"week": 7 * DAY}  # weeks are understood, but said in days
CALENDAR = {"daily season": DAY, "weekly season": 7 * DAY, "yearly season": YEAR}
WORDS = re.compile(rf"\s*(?P<count>-?[\d.]+(e[-+]?\d+)?)\s*(?P<unit>{'|'.join(READ_UNITS)})s?\s*")
FEWEST = 1.95  # of a unit; less is said in the next smaller one, so a year is 12 months


def in_words(seconds: float, digits: int | None = None) -> str:
    """Such as "12.0 months": to one decimal, or to so many significant `digits`."""
    unit = next((name for name in reversed(UNITS) if abs(seconds) >= FEWEST * UNITS[name]), "second")
    count = seconds / UNITS[unit]
    if digits is None and abs(count) >= 1:
        return f"{count:.1f} {unit}s"
    return f"{count:.{digits or 2}g} {unit}s"


def is_in_words(value: object) -> bool:
    return isinstance(value, str) and WORDS.fullmatch(value) is not None


def in_seconds(words: str) -> float:
    """The inverse of `in_words`."""
    if not (match := WORDS.fullmatch(words)):
        units = ", ".join(sorted(READ_UNITS, key=READ_UNITS.__getitem__))
        raise ValueError(f"{words!r} is not a duration such as '7 days'. The units are {units}.")
    return float(match["count"]) * READ_UNITS[match["unit"]]
