"""Decide rows in the order they came, without the columns that have been faulty for a while."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from demur._gate.assessment import Assessment, joined, warn_of_drift
from demur._gate.drift import FEWEST_ROWS, DriftCounts
from demur._gate.estimator import GatedEstimator, is_fitted, predictor_of, read_for
from demur._gate.inspector import Hidden, Inspector
from demur._gate.predictor import Assessed, Predictor
from demur._stream.quarantine import Event, Quarantine

_REMEMBERED_QUARANTINES = 8


@dataclass(frozen=True)
class Followed:
    """A batch of a stream: its result, and each stretch of it with what decided it."""

    result: Assessment
    stretches: list[tuple[Predictor, Assessed]]


class Monitor:
    """Assess rows in the order they came, and quarantine what stays faulty.

    A column or view that is dead, stuck, empty or in other units is no longer read, and rows are
    decided under the certificate for that pattern. It is released when it recovers. For
    `ModelReference`, the same goes for a reference model that is stuck or absent. Results do not
    depend on how the stream is cut into batches. `save` and `load` keep a monitor with its model.

    Parameters
    ----------
    model : MultiViewClassifier or ModelReference
        Fitted, and usually certified. It is not changed.

    Attributes
    ----------
    quarantined_ : dict
        The quarantined columns of each view; empty if there are none.
    events_ : list
        The last 1,000 quarantines that ended, and those that last. Print them.

    Examples
    --------
    >>> from demur import MultiViewClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=600)
    >>> X = rng.normal(size=(600, 4)) + 3 * y[:, None]
    >>> monitor = Monitor(MultiViewClassifier(random_state=0).fit(X[:400], y[:400]))
    >>> X[450:, 2] = 7.5
    >>> result = monitor.assess(X[400:])
    >>> monitor.quarantined_, monitor.events_[0].looks, monitor.events_[0].first_row
    ({'view0': [2]}, 'stuck at 7.5', 51)
    """

    def __init__(self, model: GatedEstimator) -> None:
        if not isinstance(model, GatedEstimator):
            raise TypeError("Monitor takes a MultiViewClassifier or a ModelReference.")
        self.model = model
        self.__demur_watch__: Quarantine | None = None
        self._core: Predictor | None = None
        self._cores: dict[bytes, Predictor] = {}
        if is_fitted(model):
            self._adopt(predictor_of(model))

    @property
    def quarantined_(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        if (watch := self.__demur_watch__) and watch.quarantined.any():
            inspector = self._adopt(self._core or predictor_of(self.model))
            for channel in np.flatnonzero(watch.quarantined).tolist():
                view = inspector.channels[channel][0]
                found.setdefault(view, []).extend(inspector.columns_in(channel))
        return found

    @property
    def events_(self) -> list[Event]:
        watch = self.__demur_watch__
        events = [*watch.events, *watch.open_events.values()] if watch else []
        return sorted(events, key=lambda event: event.quarantined_from)

    def assess(self, X: Any) -> Assessment:
        """Return what the model's `assess` would, without the quarantined columns.

        Parameters
        ----------
        X
            The next rows of the stream, in any form that the model takes. If they are refused,
            the monitor stays as it was.
        """
        return warn_of_drift(self.__demur_follow__(X, always_watch=False).result)

    def __demur_follow__(self, X: Any, always_watch: bool) -> Followed:
        predictor, rows = read_for(self.model, X)
        inspector = self._adopt(predictor)
        values, counts = inspector.values(rows)
        watch = self.__demur_watch__ or Quarantine.empty(values.shape[1], len(inspector.channels))
        if watch.recent.shape[1] != values.shape[1]:
            raise ValueError("The model has other columns than this monitor has been watching.")
        watch = watch.draft(len(rows))
        changes = watch.follow(inspector, values, counts)
        ends = [start for start, _ in changes[1:]] + [len(rows)]
        watching = always_watch or len(rows) >= FEWEST_ROWS
        stretches = []
        for (start, quarantined), end in zip(changes, ends, strict=True):
            if start < end:
                part = rows if end - start == len(rows) else rows.take(slice(start, end))
                part = inspector.without(part, quarantined) if quarantined.channels.any() else part
                deciding = self._without(predictor, quarantined)
                stretches.append((deciding, deciding.assessed(part, watch=watching)))
        self.__demur_watch__ = watch
        results = [assessed.result for _, assessed in stretches]
        if len(results) == 1:
            return Followed(results[0], stretches)
        return Followed(joined(results, drift=results[-1].drift, _index=rows.index), stretches)

    def _adopt(self, predictor: Predictor) -> Inspector:
        if predictor is not self._core:  # the model may have been certified again
            self._core, self._inspector, self._cores = predictor, predictor.scorer.inspector(), {}
        return self._inspector

    def _without(self, predictor: Predictor, quarantined: Hidden) -> Predictor:
        if predictor.gate is None or not quarantined.channels.any():
            return predictor
        key = quarantined.key
        if key not in self._cores:
            if len(self._cores) >= _REMEMBERED_QUARANTINES:
                del self._cores[next(iter(self._cores))]
            hide = partial(self._inspector.without, hidden=quarantined)
            self._cores[key] = replace(
                predictor, gate=predictor.gate.hiding(predictor.scorer, hide)
            )
        return self._cores[key]


def follow(monitor: Monitor, X: Any) -> Followed:
    """Like `Monitor.assess`, for a caller that checks drift over many batches itself."""
    return monitor.__demur_follow__(X, always_watch=True)


@dataclass
class RunningDrift:
    """The drift of all rows so far that were decided under the latest quarantine."""

    predictor: Predictor | None = None
    counts: DriftCounts | None = None

    def add(self, predictor: Predictor, counts: DriftCounts | None) -> None:
        if predictor is self.predictor and self.counts and counts:
            counts += self.counts
        self.predictor, self.counts = predictor, counts

    def follow(self, followed: Followed) -> None:
        for predictor, assessed in followed.stretches:
            self.add(predictor, drift_counts(predictor, assessed))

    @property
    def drifted(self) -> list[str]:
        gate = self.predictor.gate if self.predictor else None
        return gate.drift.drifted(self.counts) if gate and self.counts else []


def drift_counts(predictor: Predictor, assessed: Assessed) -> DriftCounts | None:
    return (
        predictor.gate.drift.count(assessed.watched, assessed.predicted) if predictor.gate else None
    )


def watch_of(monitor: Monitor) -> Quarantine | None:
    return monitor.__demur_watch__


def rows_seen(monitor: Monitor) -> int:
    return watch.rows_seen if (watch := watch_of(monitor)) else 0


def resumed(model: GatedEstimator, watch: Quarantine | None) -> Monitor:
    monitor = Monitor(model)
    monitor.__demur_watch__ = watch
    return monitor
