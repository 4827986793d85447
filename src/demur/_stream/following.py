"""Score rows in the order they came, without the columns that have been faulty for a while."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, as_slice
from demur._gate.assessment import Assessment, joined, reordered
from demur._gate.drift import DRIFT_ROWS
from demur._gate.inspector import Hidden, Inspector
from demur._gate.predictor import Assessed, Predictor
from demur._inputs.batch import Cells
from demur._stream.quarantine import Event, Quarantine

_REMEMBERED_QUARANTINES = 32

# Takes in the values of the rows that have a device, and says which quarantine each is under.
ByDevice = Callable[[Inspector, Any, Mask], list[tuple[Hidden, Ints]]]


@dataclass(frozen=True)
class Lately:
    """The quarantine, and what the drift check reads of the latest rows that were under it."""

    quarantine: Quarantine
    watched: Floats | None = None  # (DRIFT_ROWS, quantities), and NaN before the first row
    predicted: Ints | None = None

    @property
    def events(self) -> list[Event]:
        events = [*self.quarantine.events, *self.quarantine.open_events.values()]
        return sorted(events, key=lambda event: event.quarantined_from)

    def extended(self, watched: Floats, predicted: Ints) -> "Lately":
        if not len(predicted):
            return self
        if self.watched is None or self.predicted is None:
            blank = np.full((DRIFT_ROWS, watched.shape[1]), np.nan), np.zeros(DRIFT_ROWS, dtype=int)
            return Lately(self.quarantine, *blank).extended(watched, predicted)
        pairs = (self.watched, watched), (self.predicted, predicted)
        latest = (np.concatenate([old[len(new) :], new[-DRIFT_ROWS:]]) for old, new in pairs)
        return Lately(self.quarantine, *latest)


@dataclass(frozen=True)
class Trace:
    """What it takes to bring `Lately` past some rows again, without scoring them."""

    values: Any
    counts: Mask
    watched: Floats
    predicted: Ints

    def packed(self) -> list[bytes]:
        columns = (
            self.values[np.arange(len(self.counts))],
            self.counts,
            self.watched,
            self.predicted,
        )
        return [np.asarray(own, "<f8").tobytes() for own in columns]

    @classmethod
    def unpacked(cls, blobs: Iterable[bytes]) -> "Trace":
        values, counts, watched, predicted = (np.frombuffer(blob, "<f8") for blob in blobs)
        watched = watched.reshape(len(predicted), len(watched) // max(len(predicted), 1))
        return cls(values.reshape(len(counts), -1), counts > 0, watched, predicted.astype(int))


@dataclass(frozen=True)
class Followed:
    result: Assessment
    referral: Ints
    predicted: Ints
    trace: Trace
    lately: Lately


class Follower:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.inspector = predictor, predictor.scorer.inspector()
        self._hiding: dict[bytes, Predictor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Follower, (self.predictor,)

    def start(self) -> Lately:
        return Lately(Quarantine.empty(self.inspector))

    def follow(
        self,
        lately: Lately,
        cells: Cells,
        segment: Ints | None = None,
        limits_only: bool = False,
        by_device: ByDevice | None = None,
    ) -> Followed:
        cells = self.predictor.scorer.encoded(cells)
        values, counts = self.inspector.values(cells)
        under, unnamed = (
            by_device(self.inspector, values, counts) if by_device else [],
            np.ones(len(cells), dtype=bool),
        )
        if under:
            unnamed[np.concatenate([rows for _, rows in under])] = False
        lately, changes = self._reviewed(lately, values, counts & unnamed)
        ends = [start for start, _ in changes[1:]] + [len(cells)]
        for (start, hidden), end in zip(changes, ends, strict=True):
            under.append((hidden, start + np.flatnonzero(unnamed[start:end])))
        groups = _merged(under)
        parts = {}
        for key, (hidden, rows) in groups.items():
            own = cells if len(rows) == len(cells) else cells.take(as_slice(rows))
            parts[key] = self.assessed(
                hidden, own, None if segment is None else segment[rows], limits_only
            )
        # Drift is watched on the rows that are under the stream's own quarantine as it now is.
        since, key = changes[-1][0], changes[-1][1].key
        watched, current = (
            (parts[key], groups[key][1] >= since)
            if key in parts
            else (next(iter(parts.values())), slice(0))
        )
        trace = Trace(
            values, counts & unnamed, watched.watched[current], watched.predicted[current]
        )
        result, order = (
            watched.result,
            np.argsort(np.concatenate([rows for _, rows in groups.values()])),
        )
        if len(parts) > 1 or cells.index is not None:
            result = joined(
                [part.result for part in parts.values()], drift=result.drift, _index=cells.index
            )
        return Followed(
            result if isinstance(as_slice(order), slice) else reordered(result, order),
            np.concatenate([part.referral for part in parts.values()])[order],
            np.concatenate([part.predicted for part in parts.values()])[order],
            trace,
            lately.extended(trace.watched, trace.predicted),
        )

    def retraced(self, lately: Lately, trace: Trace) -> Lately:
        lately = self._reviewed(lately, trace.values, trace.counts)[0]
        return lately.extended(trace.watched, trace.predicted)

    def _reviewed(
        self, lately: Lately, values: Floats, counts: Mask
    ) -> tuple[Lately, list[tuple[int, Hidden]]]:
        quarantine = lately.quarantine.draft(int(counts.sum()))
        changes = quarantine.follow(self.inspector, values, np.flatnonzero(counts))
        if len(changes) > 1:  # rows under another quarantine say nothing of drift under this one
            return Lately(quarantine), changes
        return replace(lately, quarantine=quarantine), changes

    def assessed(
        self, hidden: Hidden, cells: Cells, segment: Ints | None, limits_only: bool
    ) -> Assessed:
        if hidden.channels.any():
            cells = self.inspector.without(self.predictor.scorer.encoded(cells), hidden)
        return self._without(hidden).assessed(cells, segment, limits_only=limits_only)

    def _without(self, hidden: Hidden) -> Predictor:
        predictor, key = self.predictor, hidden.key
        if predictor.gate is None or not hidden.channels.any():
            return predictor
        if key not in self._hiding:
            if len(self._hiding) >= _REMEMBERED_QUARANTINES:
                del self._hiding[next(iter(self._hiding))]
            hide = partial(self.inspector.without, hidden=hidden)
            self._hiding[key] = predictor.hiding(hide)
        return self._hiding[key]

    def drifted(self, lately: Lately) -> list[str]:
        gate = self._without(lately.quarantine.hidden).gate
        if gate is None or lately.watched is None or lately.predicted is None:
            return []
        return gate.drift.drifted(gate.drift.count(lately.watched, lately.predicted))

    def named(self, channels: Mask) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for channel in np.flatnonzero(channels).tolist():
            view = self.inspector.channels[channel][0]
            columns.setdefault(view, []).extend(self.inspector.columns_in(channel))
        return columns

    def places_from(self, other: "Follower") -> dict[int, int] | None:
        """Return where another model's channels lie here, by name; or None if all is the same."""
        ours, theirs = (
            (own.inspector.channels, own.predictor.scorer.schema.table_columns)
            for own in (self, other)
        )
        if ours == theirs:
            return None
        old = {key: at for at, channel in enumerate(theirs[0]) for key in (channel, _name(channel))}
        origins = (old.get(channel, old.get(_name(channel))) for channel in ours[0])
        return {origin: at for at, origin in enumerate(origins) if origin is not None}


def _merged(under: list[tuple[Hidden, Ints]]) -> dict[bytes, tuple[Hidden, Ints]]:
    """Rows under the same quarantine share its certificate, whatever their device."""
    groups: dict[bytes, tuple[Hidden, list[Ints]]] = {}
    for hidden, rows in under:
        if len(rows):
            groups.setdefault(hidden.key, (hidden, []))[1].append(rows)
    return {key: (own, np.sort(np.concatenate(rows))) for key, (own, rows) in groups.items()}


def _name(channel: tuple[str, Any]) -> object:
    is_named = isinstance(channel[1], str) and not channel[1].startswith("channel ")
    return channel[1] if is_named else channel
