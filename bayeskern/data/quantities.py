"""Numbers written with a unit, such as "3431 kg". pandas does the parsing."""

import numpy as np
import pandas as pd

from bayeskern.data.table import thinned

# The group is the unit. "2nd" and "12A" are labels.
QUANTITY = r"^\s*[-+]?[\d.,]*\d(?!(?:st|nd|rd|th|[A-Z])\s*$)\s*((?:°|[^\W\d])[^\s\d]{0,11}[23]?)\s*$"
MOST_SIZES = 10  # so few quantities, such as "36 months" and "60 months", serve well as categories
MOST_UNITS = 3  # with more, they are codes such as "1012 AB"
TRIED_TEXTS = 256
MOSTLY = 0.8  # the share of those that must have a unit


def look_like_quantities(texts: pd.Series) -> bool:
    """Whether most of these distinct texts are numbers with a unit."""
    if len(texts) <= MOST_SIZES:
        return False
    units = _units(thinned(texts, TRIED_TEXTS))
    return bool(units.notna().mean() > MOSTLY and units.nunique() <= MOST_UNITS)


def read_quantities(texts: pd.Series, units: tuple[str, ...] = ()) -> tuple[pd.Series, tuple[str, ...]]:
    """The numbers of these distinct texts, and their one unit, which is that of a fit if it is given."""
    (unit,) = units or _units(texts).mode()[:1]
    numbers = pd.to_numeric(texts.str.strip().str.removesuffix(unit), errors="coerce").astype(np.float64)
    if (unread := ~np.isfinite(numbers)).any():
        raise ValueError(
            f"holds numbers as text, but {texts[unread].iloc[0]!r} is not a plain number of {unit!r}. "
            "Convert them to one unit, remove it with .str.replace, and use pd.to_numeric."
        )
    return numbers, (unit,)


def _units(texts: pd.Series) -> pd.Series:
    return texts.str.extract(QUANTITY)[0]
