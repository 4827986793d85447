"""The public face of a stream."""

import os
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._core.checks import as_labels, check_count
from demur._core.frames import index_of, paired
from demur._core.spelling import as_text
from demur._core.strict_json import strict_json
from demur._gate.assessment import Assessment, warn_of_drift
from demur._gate.estimator import GatedEstimator, is_fitted, read_for
from demur._stream import records
from demur._stream.deciding import decide
from demur._stream.handover import swap
from demur._stream.labelling import label
from demur._stream.opening import SavedMonitor, opened
from demur._stream.options import Options
from demur._stream.quarantine import Event
from demur._stream.recall import names_of
from demur._stream.refit import refit_if_due
from demur._stream.status import status_of
from demur._stream.stream import Stream
from demur._tables.source import Source

if TYPE_CHECKING:
    import pandas


class Monitor:
    """Decide rows in the order they came: quarantine what stays faulty, and learn from labels.

    A column or view that is dead, stuck, empty or in other units is no longer read, and rows are
    decided under the certificate for that pattern. It is released when it recovers. For
    `ModelReference`, the same goes for a reference model that is stuck or absent. Results do not
    depend on how the stream is cut into batches. Threads may share a monitor.

    With `audit`, `adapt` or `state` it keeps a ledger of decisions and labels, with the readings
    of referred and audited rows. Otherwise its memory does not grow.

    Parameters
    ----------
    model : MultiViewClassifier or ModelReference
        Fitted, and usually certified. It is not changed.
    audit : float, optional
        Mark this share of accepted rows for a person to label. With `adapt`, it is the least
        share, and 0.1 by default.
    adapt : bool
        Keep the bound on any stream, as `AdaptiveGate` does. People must label the audited rows.
    max_error : float, optional
        The adaptive gate's bound, if not the certificate's.
    refit_every : int, optional
        With `adapt`, `update` fits the model again once this many rows have passed. The new one
        takes over if it does better on labelled rows that neither has seen.
    state : path, optional
        A file that holds the stream, and that `demur predict` and `demur serve` can share.
    random_state : int, optional
        Decides the marks. With `adapt`, whoever makes the rows must not foresee them, so by
        default they come from a secret.
    refer_if_refuted : bool, optional
        While the audit has refuted a promise, every row is referred. False goes on accepting,
        under no bound. A state keeps this choice until it is given another.
    keep_readings : bool
        False keeps readings out of the ledger, so that nothing can be learnt from it.
    max_waiting : int, optional
        With `adapt`, rows are referred while this many audits wait for a label. 300 by default.

    Attributes
    ----------
    model
        The one that decides now.
    quarantined_ : dict
        The quarantined columns of each view, on any device. `status` has them by device.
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

    def __init__(
        self,
        model: GatedEstimator,
        audit: float | None = None,
        adapt: bool = False,
        max_error: float | None = None,
        refit_every: int | None = None,
        state: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        *,
        refer_if_refuted: bool | None = None,
        keep_readings: bool = True,
        max_waiting: int | None = None,
    ) -> None:
        asked = audit, adapt, max_error, refit_every, random_state
        options = Options(*asked, refer_if_refuted, keep_readings, max_waiting, _seed(random_state))
        self._start = SavedMonitor(model, None, {})
        if audit or adapt or state is not None:
            with opened(None if state is None else Path(state), model, options) as self._stream:
                return
        options.refuse_unless_adaptive()
        self._stream = Stream(options, None)
        if is_fitted(model) or not isinstance(model, GatedEstimator):
            self._start.resume(self._stream)

    @property
    def model(self) -> GatedEstimator:
        return self._stream.now.models.serving if self._stream.has_begun else self._start.model

    @model.setter
    def model(self, model: GatedEstimator) -> None:
        self.swap(model)

    @property
    def quarantined_(self) -> dict[str, list[Any]]:
        return self._stream.quarantined()[0] if self._stream.has_begun else {}

    @property
    def events_(self) -> list[Event]:
        if self._stream.has_begun:
            return self._stream.events
        return self._start.lately.events if self._start.lately else []

    def assess(
        self,
        X: Any,
        ids: ArrayLike | None = None,
        device: ArrayLike | str | None = None,
        segment: ArrayLike | str | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Assessment:
        """Decide the next rows. If they are refused, the monitor stays as it was.

        Parameters
        ----------
        X
            In any form that the model takes.
        ids : (rows,) array, optional
            By default, the rows' numbers in the stream. With a ledger, a row that comes again
            under its id gets the same answer and counts once.
        groups : (rows,) array, optional
            Who each row belongs to. The audit counts one row of each group.
        device : (rows,) array or the name of a column, optional
            Where each row comes from. Each device has a quarantine of its own.
        segment : (rows,) array or the name of a column, optional
            Needed if the model was certified by segment.
        """
        result = decide(begun(self, X), X, ids, groups, segment, device)
        return result if self._stream.now.memory.policy else warn_of_drift(result)

    def update(self, ids: ArrayLike, y: ArrayLike) -> dict[str, Any]:
        """Record labels, late and in any order. Return what `POST /labels` answers.

        Parameters
        ----------
        ids, y : (rows,) arrays
            A label may be of any class, and replaces an earlier one. None gives a row up, which
            the adaptive gate counts as wrong. If an id is unknown, nothing is recorded.
        """
        names, labels = (
            np.atleast_1d(as_labels(own)) for own in (ids, paired(y, index_of(ids), "y"))
        )
        if names.ndim != 1 or labels.shape != names.shape:
            raise ValueError(f"There are {names.size} ids, but y has shape {labels.shape}.")
        counts = label(self._stream, names_of(names), list(map(as_text, labels.tolist())))
        refit_if_due(self._stream)
        return dict(strict_json(counts))

    def swap(self, new_model: GatedEstimator) -> Self:
        """Go on under another model. The ledger, the quarantine and the balance stay."""
        with self._stream.turn():
            swap(self._stream, new_model)
        return self

    def status(self) -> dict[str, Any]:
        """Return what `GET /status` answers. Its "summary" is the gist, in words."""
        return status_of(begun(self))

    def decisions(self) -> "pandas.DataFrame":
        """Return the ledger: the decisions in their order, with their labels as `truth`."""
        import pandas

        with self._stream.turn(write=False):
            batches = list(records.decisions(self._stream.needed_ledger(), Source()))
        return pandas.DataFrame(
            {name: [c for own in batches for c in own[name]] for name in batches[0]}
        )

    def prune(self, keep: int) -> int:
        """Forget the ids and readings of all but the newest rows, and return how many that was.

        No verdict changes, and audits that wait for a label stay.
        """
        return records.prune(self._stream, check_count("keep", keep, 0))

    def close(self) -> None:
        """Let go of the state file. All is stored already."""
        with self._stream.lock:
            if self._stream.ledger:
                self._stream.ledger.database.close()


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(random_state) if isinstance(random_state, int | np.integer) else 0


def begun(monitor: Monitor, X: Any = None) -> Stream:
    """A ModelReference that needs no fit learns what it is from its first rows."""
    stream, start = monitor._stream, monitor._start
    with stream.lock:
        if not stream.has_begun:
            start.resume(stream, None if X is None else read_for(start.model, X)[0])
    return stream


def saved_form(monitor: Monitor) -> SavedMonitor:
    with (stream := monitor._stream).turn(write=False):
        if not stream.has_begun:
            return monitor._start
        fleet = stream.fleet.packed() if stream.fleet else None
        return SavedMonitor(
            monitor.model, deepcopy(stream.now.lately), stream.now.memory.outcomes, fleet
        )


def stream_of(monitor: Monitor) -> Stream:
    return monitor._stream


def monitor_of(start: SavedMonitor, stream: Stream | None = None) -> Monitor:
    monitor = Monitor.__new__(Monitor)
    monitor._start, monitor._stream = start, stream or Stream(Options(), None)
    if start.lately and is_fitted(start.model):
        begun(monitor)
    return monitor
