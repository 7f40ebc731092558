"""Dates written as text: which of the usual formats a column has. pandas does the parsing."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from bayeskern.data.table import thinned

ISO, QUARTERS = "ISO8601", "quarters"
IN_WORDS = "mixed"  # pandas' free format, safe where the month has a name and the year has four digits
IN_FIGURES = [
    mark.join((*order, year))
    for order, mark, year in product((("%d", "%m"), ("%m", "%d")), "/-.", ("%Y", "%y"))
]
SHORT_YEARS = ["%d-%b-%y", "%d %b %y", "%d/%b/%y", "%d%b%y", "%d-%B-%y", "%d %B %y", "%b-%y", "%b %y"]
FORMATS = (ISO, QUARTERS, IN_WORDS, *IN_FIGURES, "%m/%Y", "%m-%Y", *SHORT_YEARS)
RIVALS = "%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%b-%d", "%b %d"  # in which the last two digits are a day
RIVAL_SPAN = 15  # years; days that are taken for years scatter more widely
EVEN = 1.5  # the most that the steps of an even series differ by, as months or half months do
CENTURY_SPAN = 90  # years; beyond it, some years of two digits have probably got the wrong century
YEARS = 1700, 2200  # outside them, "1234-5" is a code

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
QUARTER = r"[12]\d{3}-?Q[1-4]"
# Figures without these marks or widths are a number or a version, such as "2023.1" or "3.10.12".
FIGURES = r"\d+([-/]\d+){1,2}|\d\d?\.\d\d?\.\d{4}|(\d\d){1,2}\.\d\d\.\d\d"
DAY = rf"(?i){FIGURES}|{QUARTER}|[\w ,./-]{{0,16}}{MONTH}[\w ,./-]{{0,16}}"
DAY_IN_WORDS = rf"(?i)(?=.*\d{{4}}).*{MONTH}.*"
DAY_AND_CLOCK = r"^(.*?),?(?:[ T](\d\d?:\d\d.*))?$"
# Dates that no format reads, such as "2023-W05", "Q1 2023", "02-Jan", "02/23" and "Mon Jan 2 10:00:00 2023".
OTHER_DATES = "(?i)" + "|".join(
    [
        r"(19|20)\d\d[ /-]?[HMQW]\d\d?|[HQW]\d\d?[ /-](19|20)\d\d",
        rf"(\w+ )?{MONTH} +\d\d? \d\d:.*",
        rf"\d\d?[ -]{MONTH}|{MONTH} ?'\d\d|(0[1-9]|1[0-2])/\d\d",
        r"\d\d?/\w{1,3}/\d{4}[ :].*|\d{4}年\d\d?月.*",
    ]
)
LONGEST = 50  # characters
TRIED_TEXTS = 64  # on which formats are tried before a whole column is parsed
MOSTLY = 0.5  # the share of those that must be dates
NEARLY_ALL = 0.99  # that a rival format must read; one without a year cannot read 29 February


class AmbiguousDates(ValueError):
    """The texts can be read in two ways, and a wrong guess would shuffle the dates."""


def look_like_dates(texts: pd.Series) -> bool:
    """Whether most of these distinct texts are dates, in whichever formats."""
    some = thinned(texts, TRIED_TEXTS)
    if not any(len(text) <= LONGEST and any(map(str.isdigit, text)) for text in some):
        return False
    days, is_date = _days_and_clocks(some)[0], some.str.fullmatch(OTHER_DATES)
    for format in FORMATS if days.notna().any() else ():
        is_date |= _parsed(days, format).notna()
    return bool(is_date.mean() > MOSTLY)


def read_dates(texts: pd.Series, formats: tuple[str, ...] = ()) -> tuple[pd.Series, tuple[str, ...]]:
    """The dates of these distinct texts, and the formats that give them. A `ValueError` says what is amiss.

    The `formats` of an earlier fit fix the order of day and month. ISO dates are accepted with any of them.
    """
    days, clocks = _days_and_clocks(texts)
    if (dates := _parsed(days, ISO)).notna().all():
        return _with_clocks(texts, dates, clocks), ()
    readings = dict(_readings(days, formats or FORMATS))
    if not readings:
        unread = min((texts[_parsed(days, format).isna()] for format in formats or FORMATS), key=len)
        raise _unreadable(
            unread.iloc[0], "as the fit's were" if formats else "like the rest, in a usual format"
        )
    format, dates = next(iter(readings.items()))
    for other in [*readings.values(), *(() if formats else _other_years(days, dates, format))]:
        if (differs := other.notna() & (other != dates)).any():
            row = differs.argmax()
            raise AmbiguousDates(
                f"holds dates as text, and {texts.iloc[row]!r} may be {dates.iloc[row]:%d %B %Y} or "
                f"{other.iloc[row]:%d %B %Y}. Convert them with pd.to_datetime(column, format=...), such "
                'as "%d/%m/%Y" for day, month and year.'
            )
    return _with_clocks(texts, dates, clocks), tuple(readings)


def _unreadable(text: str, how: str) -> ValueError:
    return ValueError(
        f"holds dates as text, but {text!r} is not written {how}. "
        'Convert them with pd.to_datetime(column, format=..., errors="coerce").'
    )


def _readings(days: pd.Series, formats: tuple[str, ...]) -> Iterator[tuple[str, pd.Series]]:
    """Each format that reads all the days, with its dates."""
    some = thinned(days, TRIED_TEXTS)
    for format in formats:
        if _parsed(some, format).notna().all() and (dates := _parsed(days, format)).notna().all():
            yield format, dates


def _other_years(days: pd.Series, dates: pd.Series, format: str) -> Iterator[pd.Series]:
    """Other plausible readings of dates whose years have two digits."""
    if "%y" not in format:
        return
    span = dates.max().year - dates.min().year
    for rival in RIVALS:
        reads_all = (other := _parsed(days, rival)).notna().mean() > NEARLY_ALL
        if reads_all and (span > RIVAL_SPAN or _is_neater(other, dates)):
            yield other
    if span > CENTURY_SPAN:
        yield dates.mask(dates == dates.max(), dates.max() - pd.DateOffset(years=100))


def _is_neater(other: pd.Series, dates: pd.Series) -> bool:
    """Whether the `other` reading is an even series, where these dates are an uneven or a sparser one."""
    its_gaps, gaps = (
        each.dropna().drop_duplicates().sort_values().diff().dropna() for each in (other, dates)
    )
    if len(its_gaps) < 2 or its_gaps.max() > EVEN * its_gaps.min():
        return False
    return bool(gaps.max() > EVEN * gaps.min() or gaps.sum() > its_gaps.sum())


def _days_and_clocks(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each text's two parts, or NaN where it has no such part."""
    parts = texts.str.strip().str.extract(DAY_AND_CLOCK).astype(object)
    return _matching(parts[0], DAY), parts[1]


def _matching(texts: pd.Series, pattern: str) -> pd.Series:
    return texts.where(texts.str.fullmatch(pattern, na=False))


def _parsed(days: pd.Series, format: str) -> pd.Series:
    """NaT where a day is not in this format."""
    if format == QUARTERS:
        dates = pd.Series(pd.PeriodIndex(_matching(days, QUARTER), freq="Q").to_timestamp(), days.index)
    else:
        days = _matching(days, DAY_IN_WORDS) if format == IN_WORDS else days
        dates = pd.to_datetime(days, format=format, errors="coerce")
    return dates.where(dates.dt.year.between(*YEARS))


def _with_clocks(texts: pd.Series, dates: pd.Series, clocks: pd.Series) -> pd.Series:
    if clocks.isna().all():
        return dates
    stamps = dates.dt.strftime("%Y-%m-%d ").astype(object) + clocks.fillna("00:00")
    times = pd.to_datetime(stamps, format="mixed", errors="coerce", utc=True)
    if times.isna().any():
        raise _unreadable(texts[times.isna()].iloc[0], "with a usual time of day and zone")
    return times if pd.Timestamp(stamps.iloc[0]).tzinfo else times.dt.tz_localize(None)
