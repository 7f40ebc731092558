"""Text columns that would be misread as categories, and categories that are spelled in two ways."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from torch import Tensor

from bayeskern.data.table import Column

VERSION = r"(?!\d\d?\.\d\d?\.\d\d$)\d+\.\d\d?(\.\d+)+$"  # "5.2.23" may be a date
NUMBER = rf"(?!{VERSION})\s*[-−+(]?[$€£¥]?\s*[-−+]?[.,]*+\d[\d.,'\s]*+([eE][-+]?\d+)?\s*[%$€£¥)]?\s*"
DATE = r"\d{4}-\d\d-\d\d([ T].*)?"
UNLESS_CATEGORIES = "If they really are categories, use .astype('category')."
MOSTLY = 0.8  # the share of distinct texts that must be numbers or dates
USUAL_CATEGORIES = 20  # so many different texts are plausible in a table of any size
FEWEST_IDENTIFIERS = 10  # unless each row has its own, and there are at least so many


def false_categories(column: Column) -> str:
    """Why the column is refused, or "". Numbers, dates or identifiers make useless categories."""
    if column.cells is None or not column.is_plain_text:
        return ""
    texts = pd.Series(column.spellings, dtype=object)
    for kind, pattern in {"numbers": NUMBER, "dates": DATE}.items():
        if texts.str.fullmatch(pattern).mean() > MOSTLY:
            return (
                f"Column {column.name!r} holds {kind} as text, such as {texts[0]!r}. Convert them. "
                f"{UNLESS_CATEGORIES}"
            )
    return _many_texts(column)


def is_free_text(column: Column) -> bool:
    """Whether it is refused only because most of its texts differ."""
    return bool(column.refusal) and column.is_plain_text and column.refusal == _many_texts(column)


def _many_texts(column: Column) -> str:
    assert column.cells is not None
    texts, rows = len(column.spellings), int(column.cells.series.count())
    if texts > max(USUAL_CATEGORIES, rows / 2) or texts == rows >= FEWEST_IDENTIFIERS:
        return (
            f"Column {column.name!r} has {texts} different texts in {rows} rows, as identifiers "
            f"or dates would. Drop or convert it, or let only a kernel on strings read it. "
            + UNLESS_CATEGORIES
        )
    return ""


def in_known_spelling(known: Column, new: Column, values: Tensor) -> pd.Series | None:
    """The new cells, if a known category has changed between a number and text; otherwise `None`.

    `read_csv` gives the 1 in a column of 1, 2 and "4+" as text, but as a number in a file without "4+".
    """
    if not (known.has_text or new.has_text) or new.time or new.refusal:
        return None
    if new is not known and new.levels is not None and set(new.levels) <= set(known.levels or ()):
        return None
    labels = _labels_by_number(known)
    if not labels:
        return None
    cells = pd.Series(values.numpy()) if new.cells is None else new.cells.series
    rows, given = pd.factorize(cells)
    meant = []
    for label, number in zip(given, _numbers(map(str, given)), strict=True):
        at_fit = labels.get(number, label)
        has_changed_type = isinstance(at_fit, str) != isinstance(label, str)
        meant.append(at_fit if has_changed_type else label)
    if meant == list(given) and new.cells is not None:
        return None
    # New rows may hold nothing but numbers, which are categories all the same.
    return pd.Series(
        np.array([*meant, None], dtype=object)[rows], dtype=object if new is known else "category"
    )


def _labels_by_number(column: Column) -> dict[float, float | str]:
    """The categories that are numbers or spell one. The level of a number is that number."""
    categories = zip(_numbers(column.spellings), column.levels or (), column.spellings, strict=True)
    return {
        number: level if level == number else text for number, level, text in categories if pd.notna(number)
    }


def _numbers(texts: Iterable[str]) -> list[float]:
    return pd.to_numeric(np.array(list(texts), dtype=object), errors="coerce").tolist()


def warn_of_respellings(known: Column, new: Column) -> None:
    if known.refusal or not known.has_text:
        return
    texts = new.spellings if new is known else set(new.spellings) - set(known.spellings)
    if pair := respelled(texts, known.spellings):
        warnings.warn(
            f"Column {known.name!r} has the category {pair[0]!r}, which is not read as {pair[1]!r}. If they "
            "are the same, clean the column with .str.strip().str.lower().",
            stacklevel=2,
        )


def respelled(texts: Iterable[str], known: Iterable[str]) -> tuple[str, str] | None:
    """A text and a known one that differ only in case or outer spaces, which is rarely meant."""
    plain = {text.strip().casefold(): text for text in known}
    pairs = ((text, plain.get(text.strip().casefold(), text)) for text in texts)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)
