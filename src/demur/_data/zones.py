"""The time zone that a column was written in, and other zones' times by its clock."""

from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from demur._core.arrays import Floats
from demur._data.times import DAY, Moments

_QUARTER = 900  # seconds. No offset changes within a quarter of an hour
_LAST = 4e9  # seconds since 1970, to which later instants are cut
_SAMPLED = 60
_YEAR_AHEAD = np.arange(0, 365, 7) * DAY


def _offsets(zone: str, instants: Floats) -> Floats:
    clock = ZoneInfo(zone)
    dates = (datetime.fromtimestamp(at, UTC) for at in instants.clip(0, _LAST).tolist())
    offsets = (date.astimezone(clock).utcoffset() for date in dates)
    return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])


def zones_that_fit(moments: Moments) -> list[str]:
    """Return one name for each kind of zone that these offsets could be of, the commonest first.

    One winter's rows do not show whether the clock goes forward in summer.
    """
    known = np.flatnonzero(~np.isnan(moments.offset))
    rare = known[np.unique(moments.offset[known], return_index=True)[1]]
    rows = np.r_[rare, known[:: 1 + len(known) // _SAMPLED]]
    instants = moments.instants[rows]
    kinds = Counter[bytes]()
    names: dict[bytes, str] = {}
    for zone in sorted(available_timezones() - {"localtime"}):
        if _offsets(zone, instants[:1]) == moments.offset[rows[0]] and np.array_equal(
            _offsets(zone, instants), moments.offset[rows]
        ):
            kind = _offsets(zone, np.median(instants) + _YEAR_AHEAD).tobytes()
            kinds[kind] += 1
            names.setdefault(kind, zone)
    return [names[kind] for kind, _ in kinds.most_common()]


def local_clock(moments: Moments, zones: list[str]) -> Floats:
    """Return the clock in the first zone, or as it was written if it could be of any of them."""
    rows = np.flatnonzero(~np.isnan(moments.offset))
    if not (zones and len(rows)):
        return moments.clock
    instants = moments.instants[rows]
    quarters, places = np.unique(instants // _QUARTER * _QUARTER, return_inverse=True)
    offsets = np.array([_offsets(zone, quarters)[places] for zone in zones])
    is_foreign = (offsets != moments.offset[rows]).all(axis=0)
    clock = moments.clock.copy()
    clock[rows[is_foreign]] = (instants + offsets[0])[is_foreign]
    return clock
