"""Dates as their place in the day, the week and the year, and the gaps between them."""

import re
from dataclasses import dataclass, replace
from itertools import combinations
from typing import ClassVar

import numpy as np

from demur._core.arrays import Floats, Ints, Labels
from demur._core.notes import warn
from demur._core.spelling import MISSING_NUMBERS, folded
from demur._data.times import DAY, AmbiguousDateError, date_order, durations_of, moments_of
from demur._data.zones import local_clock, zones_that_fit

_CYCLES = {"hour": DAY, "weekday": 7 * DAY, "season": 365.2425 * DAY}
_FEWEST_TURNS = 1.9  # of a cycle. Within fewer, the place in it would only count time
_WHOLE_YEAR = re.compile(r"\d\d?\D\d\d?\D\d{4}")
_MOST_PAIRED = 8  # columns


@dataclass(frozen=True)
class DateEncoder:
    columns: list[str]
    order: list[str | None]
    is_duration: list[bool]
    kept: Ints
    features: list[str]
    # By column, the zones that it may have been of. Without any, each clock is read as written.
    zones: list[list[str]]
    has_zone: list[bool | None]  # None if it may have one or not

    kind: ClassVar[str] = "dates"
    is_whole: ClassVar[bool] = False

    @classmethod
    def fit(
        cls, cells: Labels, columns: list[str], is_duration: list[bool]
    ) -> "DateEncoder | None":
        orders = list(map(date_order, cells.T))
        zones = []
        has_zone: list[bool | None] = []
        for texts, order in zip(cells.T, orders, strict=True):
            moments = moments_of(texts, order)
            is_zoned = ~np.isnan(moments.offset[moments.clock % DAY > 0])
            has_zone.append(None if len(set(is_zoned.tolist())) != 1 else bool(is_zoned[0]))
            zones.append(zones_that_fit(moments) if has_zone[-1] else [])
        encoder = cls(
            columns=columns,
            order=orders,
            is_duration=is_duration,
            kept=np.arange(0),
            features=[],
            zones=zones,
            has_zone=has_zone,
        )
        seconds = encoder._seconds(cells)
        described = encoder._described(seconds)
        kept = []
        for at, (values, sources, cycle) in enumerate(described.values()):
            seen = values[values == values]
            moments = seconds[:, sources[0]][values == values]
            if not len(seen) or np.ptp(seen) < 1e-6:
                continue
            is_clock = np.abs(moments).max() < DAY
            turns = is_clock or np.ptp(np.quantile(moments, [0.01, 0.99])) >= _FEWEST_TURNS * cycle
            # The gap to a date that never changes is the bare date again.
            moves = all(np.nanstd(seconds[:, source]) > 0 for source in sources)
            if turns and moves and not (is_clock and cycle > DAY):
                kept.append(at)
        names = [name for at, name in enumerate(described) if at in kept]
        return replace(encoder, kept=np.array(kept), features=names) if kept else None

    def encode(self, cells: Labels) -> Floats:
        described = self._described(self._seconds(cells)).values()
        return np.column_stack([values for values, *_ in described])[:, self.kept]

    def _seconds(self, cells: Labels) -> Floats:
        seconds = np.empty(cells.shape)
        for at, (name, texts) in enumerate(zip(self.columns, cells.T, strict=True)):
            try:
                seconds[:, at] = (
                    durations_of(texts) if self.is_duration[at] else self._clock(at, texts)
                )
            except AmbiguousDateError as error:
                raise ValueError(f"Column {name!r}: {error}") from None
            unread = (
                t for t in texts[np.isnan(seconds[:, at])] if folded(t) not in MISSING_NUMBERS
            )
            if text := next(unread, ""):
                warn(
                    f"Column {name!r}: {text[:40]!r} is no date, and is taken as empty.",
                    stacklevel=2,
                )
        return seconds

    def _clock(self, at: int, texts: Labels) -> Floats:
        # Where fit saw no such dates, those with a whole year may show their own order.
        order = self.order[at] or date_order(filter(_WHOLE_YEAR.match, texts))
        moments = moments_of(texts, order)
        # A bare date has no zone, whatever the column has.
        differs = (moments.clock % DAY > 0) & (np.isnan(moments.offset) == self.has_zone[at])
        if differs.any():
            has, had = ("has no", "had one") if self.has_zone[at] else ("has a", "had none")
            raise AmbiguousDateError(
                f'"{texts[differs.argmax()][:40]}" {has} time zone, and the times at fit {had}, so '
                "they may be by other clocks. Write them alike."
            )
        return local_clock(moments, self.zones[at])

    def _described(self, seconds: Floats) -> dict[str, tuple[Floats, list[int], float]]:
        """Return each feature with the columns that it reads and the length of its cycle."""
        features: dict[str, tuple[Floats, list[int], float]] = {}
        dates = [at for at, is_duration in enumerate(self.is_duration) if not is_duration]
        for at, name in enumerate(self.columns):
            if at not in dates:
                features[name] = _softened(seconds[:, at]), [at], 0
                continue
            for word, cycle in _CYCLES.items():
                moments = seconds[:, at] // DAY * DAY if cycle > DAY else seconds[:, at]
                angle = 2 * np.pi * (moments % cycle) / cycle
                features[f"{name}: {word} (sine)"] = np.sin(angle), [at], cycle
                features[f"{name}: {word} (cosine)"] = np.cos(angle), [at], cycle
            day = (seconds[:, at] // DAY + 3) % 7  # 1970 began on a Thursday
            features[f"{name}: weekend"] = day // 5, [at], _CYCLES["weekday"]
        for first, second in combinations(dates[:_MOST_PAIRED], 2):
            gap = _softened(seconds[:, second] - seconds[:, first])
            features[f"{self.columns[first]} to {self.columns[second]}"] = gap, [first, second], 0
        return features


def _softened(seconds: Floats) -> Floats:
    """Return the signed square root of the days, since spans run from minutes to decades."""
    return np.asarray(np.sign(seconds) * np.sqrt(np.abs(seconds) / DAY))
