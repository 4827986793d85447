"""Read dates, times and durations as people write them. What could mean two things is refused."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from dateutil import parser

from demur._core.arrays import Floats, Labels
from demur._core.checks import RowError
from demur._core.spelling import (
    MISSING_NUMBERS,
    distinct,
    folded,
    is_number,
    plain_number,
    texts_of,
)

HOUR = 3600  # seconds
DAY = 24 * HOUR
EPOCH = datetime(1970, 1, 1)
# The order of a date's numbers, unless a year of four digits leads.
DAY_FIRST = "day"
MONTH_FIRST = "month"
YEAR_FIRST = "year"
_LONGEST = 80  # characters
_FIRST_OLD_YEAR = 69  # a short year from here on is 19..
_DOUBTFUL_YEARS = range(40, _FIRST_OLD_YEAR)  # of a birth, or of an expiry
_SERIAL_EPOCH = datetime(1899, 12, 30)
_SERIAL = re.compile(r"[2-7]\d{4}(\.\d+)?")  # a spreadsheet's count of days, from 1954 to 2119
_DATE = re.compile(
    r"([a-z]{3,9},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|\d{8}t\d{4}|\d{4}-w\d\d|\d\d?[- /][a-z]{3,9}\.?[- /]\d{2,4}"
    r"|[a-z]{3,9}\.? +\d\d?(st|nd|rd|th)?,? (\S+:\S+ (\w+ )?)?\d{4})"
    r"|\d\d?:\d\d"
)
_SHORT_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(r"(?:0 days )?(\d\d?:\d\d.*)")
_YEAR = re.compile(r"\d{4}|\d[-/. ]\w+[-/. ]\d\d")
_ZONE_NAME = re.compile(r" ?(?:\[(?P<name>[\w/+-]+)\]|\([\w ]+\)| (?P<bare>[A-Z][a-z]+/[\w/+-]+))$")
_ZONE = re.compile(
    r"(?P<clock>:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?|T\d{4,6}) ?"
    r"(?![AP]M)(?P<word>[A-Z]{1,5})? ?(?P<offset>[-+]\d\d?(?::?\d\d)?)?"
    r"(?: [A-Z]{3,5})?(?P<year> \d{4})?$"
)
# In hours. North America's are as in RFC 2822. Any other name says only that there is a zone.
_OFFSETS = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2}
_OFFSETS |= {"EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4}
_OFFSETS |= {"CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_END_OF_DAY = re.compile(r"(?<=[ T])24(?=:00(:00([.,]0+)?)?$)")
_SPLIT_MINUTE = re.compile(r"(^|[ T])\d\d?(:\d\d)?[.,]\d+$")  # 12:34.5 may be minutes and seconds
_PLAIN = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?"
_PLAIN_ZONE = re.compile(rf"{_PLAIN}(Z|[-+]\d\d:\d\d|)")
_AMOUNT = r"(?:(\d+(?:[.,]\d+)?){})?"
_ISO_DURATION = re.compile(
    r"(-?)P(?=.*\d)" + "{}{}(?:T{}{}{})?".format(*map(_AMOUNT.format, "WDHMS"))
)
_DAYS_AND_CLOCK = re.compile(r"(?:(-?\d+) days?,? ?)?(?:([-+]?)(\d+):(\d\d):(\d\d(?:[.,]\d+)?))?")


class AmbiguousDateError(ValueError):
    pass


class Moments(NamedTuple):
    """In seconds. A cell that is no time has NaN."""

    clock: Floats  # since 1970, as it was written
    offset: Floats  # from UTC. NaN where none is written

    @property
    def instants(self) -> Floats:
        return self.clock - np.nan_to_num(self.offset)


def is_date(text: str) -> bool:
    return len(text) < _LONGEST and bool(_DATE.match(text.lower()))


def is_serial(text: str) -> bool:
    return bool(_SERIAL.fullmatch(text))


def is_duration(text: str) -> bool:
    """Whether a text counts days or is an ISO duration. A bare clock may be a time of day."""
    return len(text) < _LONGEST and bool(
        re.match(r"-?\d+ days?\b", text) or _ISO_DURATION.fullmatch(text)
    )


def is_long_clock(text: str) -> bool:
    """Whether a clock runs past a day, as 36:10:00 does, and so is a duration."""
    return bool(re.fullmatch(r"(2[5-9]|[3-9]\d|\d{3,6}):\d\d:\d\d([.,]\d+)?", text))


def date_order(texts: Iterable[str]) -> str | None:
    """Return what dates such as 25/03/2024 show, or None if they show nothing."""
    dates = {date.groups() for text in texts if (date := _SHORT_DATE.match(text))}
    if _lead_with_the_year(dates):
        return YEAR_FIRST
    if year := next((y for *_, y in dates if len(y) == 2 and int(y) in _DOUBTFUL_YEARS), None):
        raise AmbiguousDateError(
            f"the year {year} may be 19{year} or 20{year}. Write all four digits."
        )
    pairs = ((int(first), int(second)) for first, mark, second, _ in dates if mark != ".")
    shown = {
        DAY_FIRST if first > 12 else MONTH_FIRST
        for first, second in pairs
        if max(first, second) > 12
    }
    if len(shown) > 1:
        raise AmbiguousDateError(
            "some dates have the day first, and others the month. Write them as 2024-03-25."
        )
    return next(iter(shown), None)


def _lead_with_the_year(dates: set[tuple[str, ...]]) -> bool:
    """Whether dates of three two-digit numbers begin with the year.

    In 24-03-25, either end may be the year. Years change more slowly than days.
    """
    if not dates or any(len(first) != 2 or len(last) != 2 for first, _, _, last in dates):
        return False
    firsts, months, lasts = ({int(date[at]) for date in dates} for at in (0, 2, 3))
    if max(months) > 12 or max(lasts) > 31 or min(lasts) == 0:
        return False
    return max(firsts) > 31 or len(lasts) > len(firsts)


def moments_of(texts: Labels, order: str | None) -> Moments:
    """Return the moments that the texts spell, given the order of day, month and year.

    A date that contradicts the order is refused, and so is one that needs an order.
    """
    if (plain := _plain_moments(texts.tolist())) is not None:
        return plain
    cells, places = distinct(texts)
    moments = np.array([_moment(str(cell), order) for cell in cells]).reshape(-1, 2)
    return Moments(*moments[places].T)


def _plain_moments(texts: list[str]) -> Moments | None:
    """Return the moments of ISO 8601 texts with one offset, or else None.

    Most logs are like that, and NumPy reads them many times faster.
    """
    first = _PLAIN_ZONE.fullmatch(texts[0]) if texts else None
    if not first or not re.fullmatch(
        rf"(?:{_PLAIN}{re.escape(first[1])}\n)*+", "\n".join(texts) + "\n"
    ):
        return None
    bare = [text[: -len(first[1])] for text in texts] if first[1] else texts
    try:
        clock = np.array(bare, "datetime64[us]").astype(np.int64) / 1e6
    except ValueError:
        return None
    return Moments(clock, np.full(len(clock), _moment(texts[0], None)[1]))


def _moment(text: str, order: str | None) -> tuple[float, float]:
    if is_serial(text):
        return (_SERIAL_EPOCH - EPOCH).total_seconds() + round(float(text) * DAY, 3), np.nan
    if len(text) >= _LONGEST or is_number(text):
        return np.nan, np.nan
    text, offset, zone = _without_zone(text)
    try:
        clock = _clock(_with_the_year_first(text, order))
        if zone and offset != offset:
            offset = (ZoneInfo(zone).utcoffset(clock) or timedelta()).total_seconds()
    except AmbiguousDateError:
        raise
    except (KeyError, OSError, OverflowError, ValueError):
        return np.nan, np.nan
    return (clock - EPOCH).total_seconds(), offset


def _without_zone(text: str) -> tuple[str, float, str | None]:
    """Return the rest, the offset or NaN, and the zone's full name if it has one."""
    named = _ZONE_NAME.search(text)
    text = text[: named.start()] if named else text
    zone = named and (named["name"] or named["bare"])
    found = _ZONE.search(text)
    if not found:
        return text, np.nan, zone
    offset = HOUR * _OFFSETS.get(found["word"], np.nan)
    if found["offset"]:
        digits = found["offset"][1:].replace(":", "")
        hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        offset = (-1 if found["offset"][0] == "-" else 1) * (HOUR * hours + 60 * minutes)
    return text[: found.end("clock")] + (found["year"] or ""), offset, zone


def _with_the_year_first(text: str, order: str | None) -> str:
    if clock := _CLOCK.fullmatch(text):
        return f"1970-01-01 {clock[1]}"
    date = _SHORT_DATE.match(text)
    if not date:
        return text
    first, second, last = int(date[1]), int(date[3]), int(date[4])
    if order == YEAR_FIRST and len(date[4]) == 2:
        year, month, day = first, second, last
    else:
        own = _own_order(first, date[2], second)
        if order is None and len(date[4]) == 2 and date[2] != ".":
            raise AmbiguousDateError(
                f'in "{text[:40]}", the day, the month or the year may come first. Write dates as '
                "2024-03-25."
            )
        if own is None and first != second and order not in (DAY_FIRST, MONTH_FIRST):
            raise AmbiguousDateError(
                f'"{text[:40]}" may have the day or the month first. Write dates as 2024-03-25.'
            )
        if date[2] != "." and {own, order} == {DAY_FIRST, MONTH_FIRST}:
            raise AmbiguousDateError(
                f'"{text[:40]}" has the {own} first, and earlier dates had the {order} first. '
                "Write dates as 2024-03-25."
            )
        year = last
        day, month = (first, second) if (own or order) == DAY_FIRST else (second, first)
    year += 0 if year > 99 else 2000 if year < _FIRST_OLD_YEAR else 1900
    return f"{year}-{month:02}-{day:02}{text[date.end() :]}"


def _own_order(first: int, mark: str, second: int) -> str | None:
    if second > 12:
        return MONTH_FIRST
    return DAY_FIRST if first > 12 or mark == "." else None


def _clock(text: str) -> datetime:
    if _END_OF_DAY.search(text):
        return _clock(_END_OF_DAY.sub("00", text)) + timedelta(days=1)
    # Without a year, dateutil would take this one.
    if _SPLIT_MINUTE.search(text) or not _YEAR.search(text):
        raise ValueError(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=None)
    parsed: datetime = parser.parse(text, default=EPOCH, ignoretz=True)
    return parsed


def durations_of(texts: Labels) -> Floats:
    """Return seconds, or NaN."""
    cells, places = distinct(texts)
    return np.array([_duration(str(cell)[:_LONGEST]) for cell in cells], dtype=float)[places]


def _duration(text: str) -> float:
    def amounts(parts: Iterable[str | None]) -> list[float]:
        return [float((part or "0").replace(",", ".")) for part in parts]

    if iso := _ISO_DURATION.fullmatch(text):
        seconds = float(np.dot(amounts(iso.groups()[1:]), (7 * DAY, DAY, HOUR, 60, 1)))
        return -seconds if iso[1] else seconds
    if text and (spelt := _DAYS_AND_CLOCK.fullmatch(text)):
        clock = float(np.dot(amounts(spelt.groups()[2:]), (HOUR, 60, 1)))
        return DAY * int(spelt[1] or 0) + (-clock if spelt[2] == "-" else clock)
    return np.nan


def as_times(column: Labels, place: str = "time") -> Floats:
    """Return numbers as they are, and dates or their spellings as seconds since 1970."""
    if column.dtype.kind in "Mm":
        return np.asarray((column - np.zeros_like(column[0])) / np.timedelta64(1, "s"))
    if column.dtype.kind in "iu":
        return column.astype(float)
    return times_of(texts_of(column), place) if column.dtype.kind != "f" else column


def times_of(texts: Labels, place: str, order: str | None = None) -> Floats:
    """Return numbers or dates as times. Without an `order`, the dates must show their own."""
    try:
        if is_number(texts[0]):
            times = _numbers_of(texts)
        elif is_duration(texts[0]) or (_CLOCK.fullmatch(texts[0]) and is_long_clock(texts[-1])):
            times = durations_of(texts)
        else:
            plain = _plain_moments(texts.tolist())
            times = (plain or moments_of(texts, order or date_order(texts))).instants
    except AmbiguousDateError as error:
        raise AmbiguousDateError(f"{place}: {error}") from None
    unread = ~np.isfinite(times)
    if unread.any():
        row = int(unread.argmax())
        cell = texts[row]
        cause = "it is empty" if folded(cell) in MISSING_NUMBERS else f'"{cell[:40]}" is no time'
        raise RowError(place, row, f"{cause}. Give numbers, or dates such as 2024-03-25 14:30.")
    return times


def _numbers_of(texts: Labels) -> Floats:
    with suppress(ValueError):
        return texts.astype(float)
    plain = map(plain_number, texts)
    return np.array([float(text) if is_number(text) else np.nan for text in plain])
