"""Text columns that would be misread as categories."""

import warnings

import pandas as pd

from bayeskern.data.table import Column

NUMBER = r"\s*[-−+(]?[$€£¥]?\s*[-−+]?[.,]*+\d[\d.,'\s]*+([eE][-+]?\d+)?\s*[%$€£¥)]?\s*"
DATE = r"\d{4}-\d\d-\d\d([ T].*)?"


def false_categories(column: Column) -> str:
    """Text that is really numbers, dates or identifiers would give a model that is silently useless."""
    if column.cells is None or isinstance(column.cells.series.dtype, pd.CategoricalDtype):
        return ""
    cure = "; if they really are categories, use .astype('category')."
    texts, rows = pd.Series(column.spellings), int(column.cells.series.count())
    for kind, pattern in {"numbers": NUMBER, "dates": DATE}.items():
        if texts.str.fullmatch(pattern).mean() > 0.8:
            return f"Column {column.name!r} holds {kind} as text, such as {texts[0]!r}. Convert them{cure}"
    if len(texts) > max(20, rows / 2) or len(texts) == rows >= 10:
        return (
            f"Column {column.name!r} has {len(texts)} different texts in {rows} rows, as identifiers "
            f"or dates would. Drop or convert it, or let only a kernel on strings read it{cure}"
        )
    return ""


def warn_of_respellings(known: Column, new: Column) -> None:
    """Texts that differ only in case or outer spaces are different categories, which is rarely meant."""
    if known.refusal or not known.has_text:
        return
    first = {text.strip().casefold(): text for text in known.spellings}
    for text in new.spellings if new is known else set(new.spellings) - set(known.spellings):
        if (other := first.get(text.strip().casefold(), text)) != text:
            return warnings.warn(
                f"Column {known.name!r} has the category {text!r}, which is not read as {other!r}. If they "
                "are the same, clean the column with .str.strip().str.lower().",
                stacklevel=2,
            )
