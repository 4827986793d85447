"""`Monitor`: a stream as Python's users see it. The commands and the service use `Stream`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from demur._core.checks import as_labels
from demur._core.frames import index_of, paired
from demur._core.spelling import texts_of
from demur._core.strict_json import strict_json
from demur._data.source import Source
from demur._gate.assessment import Assessment, warn_of_drift
from demur._gate.estimator import GatedEstimator, is_fitted, read_for
from demur._review.votes import checked_name
from demur._stream.deployment import Deployment
from demur._stream.export import Columns, Exporter
from demur._stream.opening import open_stream, resume_stream
from demur._stream.options import StreamOptions
from demur._stream.quarantine import Event
from demur._stream.repeated_ids import ids_as_text
from demur._stream.state import SavedMonitor
from demur._stream.stream import Stream

if TYPE_CHECKING:
    import pandas


class Monitor:
    """Decide rows in the order they came: quarantine what stays faulty, and learn from labels.

    A column or view that is dead, stuck, empty or in other units is no longer read, and rows are
    decided under the certificate for that pattern. It is released when it recovers. For
    `ModelReference`, the same goes for a reference model that is stuck or absent. Results do not
    depend on how the stream is cut into batches. Threads may share a monitor.

    With `audit`, `adapt`, `show` or `state` it keeps a ledger of decisions and labels, with the
    readings of referred and audited rows. Otherwise its memory does not grow. A state keeps the
    options that it was given, until it is given others.

    Parameters
    ----------
    model : MultiViewClassifier or ModelReference
        Fitted, and usually certified. It is not changed.
    audit : float, optional
        Mark this share of accepted rows for a person to label. A new `state` marks 0.05 by
        default. With `adapt`, it is the least share, and 0.1 by default.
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
        With `adapt`, rows are held while this many audits wait for a label: 50 by default. A held
        row is decided when it comes again under its id.
    show : list of str, optional
        Columns of X that reviewers must see, such as a text or a link. The ledger keeps them with
        the rows that wait for a label.
    agree : int, optional
        A row is settled by the first label that so many different people give it: 1 by default.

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
        show: Sequence[str] | str | None = None,
        agree: int | None = None,
    ) -> None:
        options = StreamOptions(
            audit=audit,
            adapt=adapt,
            max_error=max_error,
            refit_every=refit_every,
            max_waiting=max_waiting,
            refer_if_refuted=refer_if_refuted,
            keep_readings=keep_readings,
            show=cast("list[str] | None", show),
            agree=agree,
            random_state=random_state,
            seed=_seed(random_state),
        )
        if audit or adapt or show or agree or state is not None:
            with open_stream(None if state is None else Path(state), model, options) as stream:
                self._go_on_from(stream)
        else:
            options.refuse_unless_adaptive()
            self._go_on_from(SavedMonitor(model))

    def _go_on_from(self, start: Stream | SavedMonitor) -> None:
        """Hold a stream. An unfitted ModelReference gets one once rows show what it reads."""
        self._starting = threading.Lock()
        if isinstance(start, SavedMonitor) and not _awaits_rows(start.model):
            start = resume_stream(start)
        self._held = start

    def _stream(self, X: Any = None) -> Stream:
        with self._starting:
            if isinstance(self._held, SavedMonitor):
                predictor = None if X is None else read_for(self._held.model, X)[0]
                self._held = resume_stream(self._held, predictor=predictor)
            return self._held

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a copy a stream, and a ledger, of its own."""
        return monitor_of, (copy(self._held),)

    @property
    def model(self) -> GatedEstimator:
        return self._held.model

    @property
    def quarantined_(self) -> dict[str, list[Any]]:
        return self._held.quarantined() if isinstance(self._held, Stream) else {}

    @property
    def events_(self) -> list[Event]:
        return self._held.events()

    def assess(
        self,
        X: Any,
        ids: ArrayLike | None = None,
        device: ArrayLike | str | None = None,
        segment: ArrayLike | str | None = None,
        *,
        groups: ArrayLike | None = None,
        context: Any = None,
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
        context : data frame or dict of (rows,) arrays, optional
            What reviewers must see, if it is no column of X.
        """
        stream = self._stream(X)
        with stream.transaction():
            rows = stream.read(X)
            rows = rows.with_roles(X, ids=ids, groups=groups, segment=segment, device=device)
            result = stream.decide(rows.with_context(X, stream.options.show or [], context))
        return result if stream.progress.policy else warn_of_drift(result)

    def update(
        self, ids: ArrayLike, y: ArrayLike, by: str | None = None, *, new_classes: ArrayLike = ()
    ) -> dict[str, Any]:
        """Record labels, late and in any order. Return what `POST /labels` answers.

        Parameters
        ----------
        ids, y : (rows,) arrays
            None says that a row cannot be told. One that is settled so is given up, which the
            adaptive gate counts as wrong. If an id is unknown, nothing is recorded.
        by : str, optional
            Whose votes these are. A person's second label corrects their own. If two people
            differ, the row waits until two agree. A label with no name corrects the row.
        new_classes : sequence, optional
            Add these to the `classes` that a ModelReference of answers was given.
        """
        names = np.atleast_1d(as_labels(ids))
        labels = np.atleast_1d(as_labels(paired(y, index_of(ids), "y")))
        if names.ndim != 1 or labels.shape != names.shape:
            raise ValueError(f"There are {names.size} ids, but y has shape {labels.shape}.")
        stream = self._stream()
        announced = texts_of(np.atleast_1d(as_labels(new_classes))).tolist()
        counts = stream.record_by_id(
            ids_as_text(names), texts_of(labels).tolist(), checked_name(by), announced
        )
        stream.refit_if_due()
        return dict(strict_json(counts))

    def swap(self, new_model: GatedEstimator) -> Self:
        """Go on under another model. The ledger, the quarantine and the balance stay."""
        deployment = Deployment(new_model)
        if isinstance(self._held, Stream):
            self._held.swap(deployment)
        else:
            self._go_on_from(SavedMonitor(new_model))
        return self

    def status(self) -> dict[str, Any]:
        """Return what `GET /status` answers. Its "summary" is the gist, in words."""
        return self._stream().status()

    def decisions(self) -> "pandas.DataFrame":
        """Return the ledger: the decisions in their order, with their labels as `truth`."""
        return self._exported(Exporter.decisions)

    def waiting(self, by: str | None = None, *, suggestions: bool = False) -> "pandas.DataFrame":
        """Return the rows that need a vote, as `demur export --waiting` writes them.

        Parameters
        ----------
        by : str, optional
            Leave out the rows on which this person has voted.
        suggestions : bool
            Add the model's answers, as `label`. People who see them tend to copy them.
        """
        name = None if by is None else checked_name(by)
        return self._exported(lambda exporter: exporter.rows_to_label("round", name, suggestions))

    def _exported(self, table: Callable[[Exporter], Iterator[Columns]]) -> "pandas.DataFrame":
        import pandas

        stream = self._stream()
        with stream.transaction(write=False):
            # `update` takes ids, so the frame has them even where they are the rows' numbers.
            batches = list(table(Exporter(stream.state, stream.ledger, Source(), "id")))
        columns = {name: [cell for batch in batches for cell in batch[name]] for name in batches[0]}
        return pandas.DataFrame(columns)

    def prune(self, keep: int | None = None, *, ids: ArrayLike | None = None) -> int:
        """Forget the ids, readings, context and labels of some rows, and return how many.

        No verdict changes.

        Parameters
        ----------
        keep : int, optional
            Forget all but this many of the newest rows. Audits that wait for a label stay. A
            review keeps every row with its label, and forgets only readings and context.
        ids : array, optional
            Erase these rows. An audit among them is given up, and a refit that may have learnt
            from them is dropped.
        """
        names = None if ids is None else ids_as_text(np.atleast_1d(as_labels(ids)))
        return self._stream().prune(keep, names).rows

    def close(self) -> None:
        """Let go of the state file. All is stored already."""
        if isinstance(self._held, Stream):
            self._held.close()


def monitor_of(start: Stream | SavedMonitor) -> Monitor:
    """Return a monitor that goes on from a stream, or from what `save` wrote of one."""
    monitor = Monitor.__new__(Monitor)
    monitor._go_on_from(start)
    return monitor


def stream_of(monitor: Monitor, X: Any = None) -> Stream:
    """Return a monitor's stream. `X` starts that of a ModelReference which has seen no rows."""
    return monitor._stream(X)


def contents_of(monitor: Monitor) -> Stream | SavedMonitor:
    """Return a monitor's stream if it has a ledger, or else all that a model file must hold."""
    held = monitor._held
    return held.saved() if isinstance(held, Stream) and not held.has_ledger else held


def _awaits_rows(model: object) -> bool:
    return isinstance(model, GatedEstimator) and not is_fitted(model)


def _seed(random_state: Any) -> int:
    from sklearn.utils import check_random_state

    check_random_state(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(random_state) if isinstance(random_state, int | np.integer) else 0
