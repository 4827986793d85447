"""A model at work: it decides rows without the columns that have been faulty for a while."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur._core.arrays import Floats, Ints, Mask, as_slice
from demur._core.notes import gathered_notes
from demur._data.output_layout import ModelLayout
from demur._data.rows import Hidden, Rows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.drift import DRIFT_ROWS
from demur._gate.estimator import GatedEstimator, is_fitted, predictor_of, read_for
from demur._gate.predictor import Predictor
from demur._gate.risk import Cues
from demur._gate.scorer import Inspector, Referral
from demur._stream.fleet import Fleet
from demur._stream.quarantine import Event, Quarantine

_REMEMBERED_QUARANTINES = 2048  # with their rules
_WITH_ROWS = 32  # the latest, which also hold the calibration rows as they read them


@dataclass(frozen=True)
class Trace:
    """What it takes to bring a RecentWindow past some rows again, without scoring them."""

    values: Any
    counts: Mask
    watched: Floats
    predicted: Ints

    def packed(self) -> list[bytes]:
        values = self.values[np.arange(len(self.counts))]
        columns = values, self.counts, self.watched, self.predicted
        return [np.asarray(column, "<f8").tobytes() for column in columns]

    @classmethod
    def unpacked(cls, blobs: Iterable[bytes]) -> "Trace":
        values, counts, watched, predicted = (np.frombuffer(blob, "<f8") for blob in blobs)
        watched = watched.reshape(len(predicted), len(watched) // max(len(predicted), 1))
        return cls(values.reshape(len(counts), -1), counts > 0, watched, predicted.astype(int))


@dataclass(frozen=True)
class RecentWindow:
    """The quarantine, and what the drift check reads of the latest rows that were under it."""

    quarantine: Quarantine
    watched: Floats | None = None  # (DRIFT_ROWS, quantities), and NaN before the first row
    predicted: Ints | None = None

    @property
    def events(self) -> list[Event]:
        events = [*self.quarantine.events, *self.quarantine.open_events.values()]
        return sorted(events, key=lambda event: event.quarantined_from)

    def checked(
        self, inspector: Inspector, values: Floats, counts: Mask
    ) -> tuple["RecentWindow", list[tuple[int, Hidden]]]:
        """Return the window after some rows, and the position at which each quarantine starts."""
        quarantine = self.quarantine.draft(int(counts.sum()))
        changes = quarantine.follow(inspector, values, np.flatnonzero(counts))
        if len(changes) > 1:  # rows under another quarantine say nothing of drift under this one
            return RecentWindow(quarantine), changes
        return replace(self, quarantine=quarantine), changes

    def extended(self, trace: Trace) -> "RecentWindow":
        if not len(trace.predicted):
            return self
        watched = self.watched
        predicted = self.predicted
        if watched is None or predicted is None:
            watched = np.full((DRIFT_ROWS, trace.watched.shape[1]), np.nan)
            predicted = np.zeros(DRIFT_ROWS, dtype=int)
        return RecentWindow(
            self.quarantine, _shifted(watched, trace.watched), _shifted(predicted, trace.predicted)
        )

    def retraced(self, inspector: Inspector, trace: Trace) -> "RecentWindow":
        return self.checked(inspector, trace.values, trace.counts)[0].extended(trace)


def _shifted(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([old[len(new) :], new[-len(old) :]])


class Deployment:
    """The model that was given, and the one that serves: the same, or its latest refit."""

    def __init__(
        self,
        given: GatedEstimator,
        refitted: GatedEstimator | None = None,
        predictor: Predictor | None = None,
    ) -> None:
        """`predictor` is for a ModelReference that needs no fit, and so has none of its own."""
        if not isinstance(given, GatedEstimator):
            raise TypeError("Monitor takes a MultiViewClassifier or a ModelReference.")
        self.given = given
        self.refitted = refitted
        self.given_predictor = predictor or predictor_of(given)
        self.predictor = predictor_of(refitted) if refitted else self.given_predictor
        self.inspector = self.predictor.scorer.inspector()
        self._by_quarantine = OrderedDict[bytes, Predictor]()
        self._given_columns: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Deployment, (self.given, self.refitted, self.given_predictor)

    @property
    def serving(self) -> GatedEstimator:
        return self.refitted or self.given

    @property
    def certificate(self) -> Certificate | None:
        """The certificate of the model that was given. A refit has none."""
        return self.given_predictor.certificate

    @property
    def has_floors(self) -> bool:
        return has_floors(self.predictor.certificate)

    @property
    def can_quarantine(self) -> bool:
        """Whether there is anything to do without. A lone model's outputs are all there is."""
        return (
            not isinstance(layout := self.predictor.scorer.layout, ModelLayout)
            or layout.n_models > 1
        )

    def read(self, X: Any) -> Rows:
        if is_fitted(self.given) and predictor_of(self.given) is not self.given_predictor:
            raise ValueError(
                "The monitor's model was fitted or certified again. To go on under it, call "
                "Monitor.swap."
            )
        return read_for(self.serving, X)[1]

    def empty_window(self) -> RecentWindow:
        return RecentWindow(Quarantine.empty(self.inspector))

    def follow(
        self,
        window: RecentWindow,
        rows: Rows,
        limits_only: bool = False,
        fleet: Fleet | None = None,
    ) -> tuple[Assessment, RecentWindow, Trace]:
        """Decide the next rows. With a fleet, those that have a device are under its quarantine."""
        rows = self.predictor.scorer.encoded(rows)
        values, counts = self.inspector.values(rows)
        quarantines = []
        unnamed = np.ones(len(rows), dtype=bool)
        if fleet and rows.device is not None:
            quarantines = fleet.follow(
                self.inspector, values, counts, rows.device, window.quarantine.rows_seen
            )
            unnamed = rows.device == ""
        window, changes = window.checked(self.inspector, values, counts & unnamed)
        ends = [start for start, _ in changes[1:]] + [len(rows)]
        for (start, hidden), end in zip(changes, ends, strict=True):
            quarantines.append((hidden, start + np.flatnonzero(unnamed[start:end])))

        groups = _merged(quarantines)
        results = {}
        for key, (hidden, positions) in groups.items():
            part = rows if len(positions) == len(rows) else rows.take(as_slice(positions))
            results[key] = self.assess(hidden, part, limits_only)

        # Drift is watched on the rows that are under the stream's own quarantine as it now is.
        since, hidden = changes[-1]
        latest = results.get(hidden.key, next(iter(results.values())))
        current = groups[hidden.key][1] >= since if hidden.key in groups else slice(0)
        trace = Trace(values, counts & unnamed, latest.watched[current], latest.predicted[current])
        result = latest
        if len(results) > 1:
            order = np.argsort(np.concatenate([positions for _, positions in groups.values()]))
            result = Assessment.concat(list(results.values()))
            result = result if isinstance(as_slice(order), slice) else result.take(order)
            result = replace(result, drift=latest.drift, index=rows.index)
        return result, window.extended(trace), trace

    def assess(self, hidden: Hidden, rows: Rows, limits_only: bool = False) -> Assessment:
        if hidden.channels.any():
            rows = self.inspector.without(self.predictor.scorer.encoded(rows), hidden)
        return self._under(hidden).assess(rows, limits_only=limits_only)

    def _under(self, hidden: Hidden) -> Predictor:
        if self.predictor.gate is None or not hidden.channels.any():
            return self.predictor
        known = self._by_quarantine
        if hidden.key not in known:
            hide = partial(self.inspector.without, hidden=hidden)
            known[hidden.key] = self.predictor.hiding(hide)
        known.move_to_end(hidden.key)
        if len(known) > _REMEMBERED_QUARANTINES:
            known.popitem(last=False)
        for predictor in islice(reversed(known.values()), _WITH_ROWS, _WITH_ROWS + 1):
            predictor.judge.forget_rows()
        return known[hidden.key]

    def as_given(self, result: Assessment, rows: Rows) -> Assessment:
        """Return a refit's result with the columns, and the type of labels, of the given model."""
        if not self.refitted:
            return result
        given = self.given_predictor
        if self._given_columns is None:
            with gathered_notes():  # they are about a model that does not decide
                first = given.assess(rows.take(slice(1)), watch=False)
            self._given_columns = replace(first, accepted=np.zeros(1, dtype=bool)).blank_columns()
        classes = np.asarray(result.classes)
        if classes.dtype.kind != given.scorer.classes.dtype.kind:  # a new class made them text
            typed = {str(label): label for label in given.scorer.classes.tolist()}
            classes = np.array(
                [typed.get(label, label) for label in classes.tolist()], dtype=object
            )
        segment = None
        if given.segments and rows.segment_number is not None:
            segment = given.segments.names_of(rows.segment_number)
        return replace(
            result,
            classes=classes,
            label=classes[result.predicted],
            segment=segment,
            fixed_columns=self._given_columns,
            fixed_classes=given.scorer.classes,
        )

    def drifted(self, window: RecentWindow) -> list[str]:
        gate = self._under(window.quarantine.hidden).gate
        if gate is None or window.watched is None or window.predicted is None:
            return []
        return gate.drift.drifted(gate.drift.count(window.watched, window.predicted))

    def columns_by_view(self, channels: Mask) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for channel in np.flatnonzero(channels).tolist():
            view = self.inspector.channels[channel][0]
            columns.setdefault(view, []).extend(self.inspector.columns_in(channel))
        return columns

    def places_from(self, other: "Deployment") -> dict[int, int] | None:
        """Return where another model's channels lie here, by name; or None if all is the same."""
        ours = self.inspector.channels
        theirs = other.inspector.channels
        same_table = (
            self.predictor.scorer.layout.table_columns
            == other.predictor.scorer.layout.table_columns
        )
        if ours == theirs and same_table:
            return None
        old = {key: at for at, channel in enumerate(theirs) for key in (channel, _name(channel))}
        origins = (old.get(channel, old.get(_name(channel))) for channel in ours)
        return {origin: at for at, origin in enumerate(origins) if origin is not None}

    def calibration_outcomes(self) -> tuple[Cues, Mask]:
        """Return the calibration rows that could be accepted, and which are wrong."""
        gate = self.predictor.gate
        if not gate or gate.cells is None:
            return Cues.of(np.empty(0)), np.empty(0, dtype=bool)
        rows = self.predictor.calibration_rows()
        result = self.predictor.assess(rows, watch=False, limits_only=not self.has_floors)
        eligible = result.referral == Referral.NONE
        cues = Cues.of(result.score, result.label, result.segment)
        return cues.take(eligible), (result.predicted != gate.truth)[eligible]


def has_floors(certificate: Certificate | None) -> bool:
    """Whether thresholds by class or segment stay under an adaptive gate, which has one bound."""
    return bool(
        certificate and certificate.bound and (certificate.by_class or certificate.segments)
    )


def _merged(quarantines: list[tuple[Hidden, Ints]]) -> dict[bytes, tuple[Hidden, Ints]]:
    """Return the rows under each quarantine, which share its certificate whatever their device."""
    groups: dict[bytes, tuple[Hidden, list[Ints]]] = {}
    for hidden, rows in quarantines:
        if len(rows):
            groups.setdefault(hidden.key, (hidden, []))[1].append(rows)
    return {key: (hidden, np.sort(np.concatenate(rows))) for key, (hidden, rows) in groups.items()}


def _name(channel: tuple[str, Any]) -> object:
    is_named = isinstance(channel[1], str) and not channel[1].startswith("channel ")
    return channel[1] if is_named else channel
