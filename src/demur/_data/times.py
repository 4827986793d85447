"""Read dates and times as people write them, without guessing whether the day comes first."""

import re
from collections.abc import Iterable

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.checks import RowError
from demur._core.spelling import MISSING_NUMBERS, folded, is_number, texts_of

DAY = 86_400  # seconds
_SHORT_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(r"\d\d?:\d\d")
_ZONE = re.compile(r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$")
_YEAR = re.compile(r"\d{4}|\d[-/. ]\w+[-/. ]\d\d")


class AmbiguousDateError(ValueError):
    pass


def _either_way(text: str) -> bool:
    date = _SHORT_DATE.match(text)
    return bool(
        date and date[2] != "." and date[1] != date[3] and int(date[1]) <= 12 >= int(date[3])
    )


def is_day_first(texts: Iterable[str]) -> bool | None:
    """Return what dates such as 25/03/2024 show, or None if there are none."""
    dates = filter(None, map(_SHORT_DATE.match, texts))
    shown = {int(d[1]) > 12 for d in dates if d[2] != "." and max(int(d[1]), int(d[3])) > 12}
    if len(shown) > 1:
        raise AmbiguousDateError(
            "some dates have the day first, and others the month. Write them as 2024-03-25."
        )
    return next(iter(shown), None)


def seconds_of(texts: Labels, day_first: bool | None, local: bool = False) -> Floats:
    """Return seconds since 1970, or NaN. With `local`, they are by the clock that was written."""
    import pandas

    places, cells = pandas.factorize(texts)
    if day_first is None and (doubtful := next(filter(_either_way, cells), None)):
        raise AmbiguousDateError(
            f'"{doubtful[:40]}" may have the day or the month first. Write dates as 2024-03-25.'
        )
    spelt = pandas.Series([_spelt_out(cell, day_first, local) for cell in cells], dtype=object)
    seconds = np.full(len(cells), np.nan)
    for style in ("ISO8601", "mixed"):  # the second is many times slower
        left = np.isnan(seconds) & spelt.notna()
        if left.any():
            times = pandas.to_datetime(spelt[left], format=style, errors="coerce", utc=True)
            seconds[left] = (times - pandas.Timestamp(0, tz="UTC")).dt.total_seconds()
    return np.asarray(seconds[places])


def _spelt_out(text: str, day_first: bool | None, local: bool) -> str | None:
    text = _ZONE.sub(r"\1", text) if local else text
    if date := _SHORT_DATE.match(text):
        first = int(date[1])
        second = int(date[3])
        year = int(date[4])
        day, month = (
            (first, second) if date[2] == "." or day_first or first > 12 else (second, first)
        )
        day, month = (month, day) if month > 12 else (day, month)
        year += 0 if year > 99 else 2000 if year < 69 else 1900
        return f"{year}-{month:02}-{day:02}{text[date.end() :]}"
    if _CLOCK.match(text):
        return f"1970-01-01 {text}"
    # Without a year, pandas would take today's. A long text is no date, and slow to refuse.
    return text if _YEAR.search(text) and not is_number(text) and len(text) < 60 else None


def as_times(column: Labels, place: str = "time") -> Floats:
    """Return numbers as they are, and dates or their spellings as seconds since 1970."""
    if column.dtype.kind in "Mm":
        return np.asarray((column - np.zeros_like(column[0])) / np.timedelta64(1, "s"))
    if column.dtype.kind in "iu":
        return column.astype(float)
    return times_of(texts_of(column), place) if column.dtype.kind != "f" else column


def times_of(texts: Labels, place: str, day_first: bool | None = None) -> Floats:
    import pandas

    if is_number(texts[0]):
        times = pandas.to_numeric(pandas.Series(texts).str.replace(",", "."), errors="coerce")
    elif re.match(r"-?\d+ days?\b", texts[0]):
        times = pandas.to_timedelta(texts, errors="coerce").total_seconds()
    else:
        try:
            times = seconds_of(texts, is_day_first(texts) if day_first is None else day_first)
        except AmbiguousDateError as error:
            raise AmbiguousDateError(f"{place}: {error}") from None
    times = np.asarray(times, dtype=float)
    unread = ~np.isfinite(times)
    if unread.any():
        row = int(unread.argmax())
        cell = texts[row]
        cause = "it is empty" if folded(cell) in MISSING_NUMBERS else f'"{cell[:40]}" is no time'
        raise RowError(place, row, f"{cause}. Give numbers, or dates such as 2024-03-25 14:30.")
    return times
