"""Score rows in the order they came, without the columns that have been faulty for a while."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._gate.assessment import Assessment, joined
from demur._gate.drift import DRIFT_ROWS
from demur._gate.inspector import Hidden
from demur._gate.predictor import Assessed, Predictor
from demur._inputs.batch import Cells
from demur._stream.quarantine import Event, Quarantine

_REMEMBERED_QUARANTINES = 8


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
        return Lately(Quarantine.empty(self.inspector.n_values, len(self.inspector.channels)))

    def follow(
        self, lately: Lately, cells: Cells, segment: Ints | None = None, limits_only: bool = False
    ) -> Followed:
        values, counts = self.inspector.values(cells)
        lately, changes = self._reviewed(lately, values, counts)
        ends = [start for start, _ in changes[1:]] + [len(cells)]
        parts = [
            self.assessed(
                hidden,
                cells if end - start == len(cells) else cells.take(slice(start, end)),
                None if segment is None else segment[start:end],
                limits_only,
            )
            for (start, hidden), end in zip(changes, ends, strict=True)
            if start < end
        ]
        results, current = [part.result for part in parts], slice(len(cells) - changes[-1][0])
        trace = Trace(values, counts, parts[-1].watched[current], parts[-1].predicted[current])
        shared = {"drift": results[-1].drift, "_index": cells.index}
        return Followed(
            joined(results, **shared) if results[1:] or cells.index is not None else results[0],
            np.concatenate([part.referral for part in parts]),
            np.concatenate([part.predicted for part in parts]),
            trace,
            lately.extended(trace.watched, trace.predicted),
        )

    def retraced(self, lately: Lately, trace: Trace) -> Lately:
        lately = self._reviewed(lately, trace.values, trace.counts)[0]
        return lately.extended(trace.watched, trace.predicted)

    def _reviewed(
        self, lately: Lately, values: Floats, counts: Mask
    ) -> tuple[Lately, list[tuple[int, Hidden]]]:
        quarantine = lately.quarantine.draft(len(counts))
        changes = quarantine.follow(self.inspector, values, counts)
        if len(changes) > 1:  # rows under another quarantine say nothing of drift under this one
            return Lately(quarantine), changes
        return replace(lately, quarantine=quarantine), changes

    def assessed(
        self, hidden: Hidden, cells: Cells, segment: Ints | None, limits_only: bool
    ) -> Assessed:
        cells = self.inspector.without(cells, hidden) if hidden.channels.any() else cells
        return self._without(hidden).assessed(cells, segment, limits_only=limits_only)

    def _without(self, hidden: Hidden) -> Predictor:
        predictor, key = self.predictor, hidden.key
        if predictor.gate is None or not hidden.channels.any():
            return predictor
        if key not in self._hiding:
            if len(self._hiding) >= _REMEMBERED_QUARANTINES:
                del self._hiding[next(iter(self._hiding))]
            hide = partial(self.inspector.without, hidden=hidden)
            gate = predictor.gate.hiding(predictor.scorer, hide)
            self._hiding[key] = replace(predictor, gate=gate)
        return self._hiding[key]

    def drifted(self, lately: Lately) -> list[str]:
        gate = self._without(lately.quarantine.hidden).gate
        if gate is None or lately.watched is None or lately.predicted is None:
            return []
        return gate.drift.drifted(gate.drift.count(lately.watched, lately.predicted))

    def quarantined(self, lately: Lately) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for channel in np.flatnonzero(lately.quarantine.quarantined).tolist():
            view = self.inspector.channels[channel][0]
            columns.setdefault(view, []).extend(self.inspector.columns_in(channel))
        return columns

    def taking_over(self, other: "Follower", lately: Lately) -> Lately:
        """Carry another model's quarantine over, by the names of the columns."""
        ours, theirs = (
            (own.inspector.channels, own.predictor.scorer.schema.table_columns)
            for own in (self, other)
        )
        if ours == theirs:
            return Lately(lately.quarantine)
        old = {key: at for at, channel in enumerate(theirs[0]) for key in (channel, _name(channel))}
        origins = (old.get(channel, old.get(_name(channel))) for channel in ours[0])
        places = {origin: at for at, origin in enumerate(origins) if origin is not None}
        return Lately(lately.quarantine.carried(places, self.inspector.n_values, len(ours[0])))


def _name(channel: tuple[str, Any]) -> object:
    return channel[1] if isinstance(channel[1], str) else channel
