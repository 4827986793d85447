"""The one way into a stream, from Python, from files and over HTTP."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from demur._core.arrays import Ints, Labels
from demur._core.checks import RowError, as_labels
from demur._core.frames import index_of, paired
from demur._core.options import check_count
from demur._core.paths import check_output
from demur._core.spelling import as_text
from demur._core.strict_json import strict_json
from demur._data.rows import Rows, device_names
from demur._data.source import Source
from demur._gate.assessment import Assessment, warn_of_drift
from demur._gate.estimator import GatedEstimator, is_fitted, read_for
from demur._review.standing import Terms
from demur._stream import export, holding, pruning, reviewing
from demur._stream.auditor import Auditor
from demur._stream.database import STATE_VERSION, Database, is_database
from demur._stream.decisions import entered, withdrawn
from demur._stream.deployment import Deployment
from demur._stream.entries import Entry, check_storable
from demur._stream.fleet import Fleet
from demur._stream.keeper import Keeper
from demur._stream.labels import changed_labels, relabelled
from demur._stream.ledger import Ledger, Selection
from demur._stream.migrations import convert_if_saved_monitor, from_saved_monitor
from demur._stream.options import NEW_STATES_AUDIT, StreamOptions
from demur._stream.policies import ruled
from demur._stream.quarantine import Event
from demur._stream.recall import Recalled, as_first_answered, digests_of, names_of, recalled
from demur._stream.refit import RefitJob, RefitOutcome, check_refits, contest, refit_job
from demur._stream.state import (
    ADAPT,
    REFIT,
    START,
    SWAP,
    SavedMonitor,
    StreamState,
    check_swap,
    is_same_model,
    refuse_other_model,
)
from demur._stream.status import events_of, quarantines_of, status_of
from demur._stream.verdict import Verdict

if TYPE_CHECKING:
    import pandas

_REFUTED = "bound refuted"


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
            random_state=random_state,
            seed=_seed(random_state),
        )
        if audit or adapt or show or state is not None:
            with self._opening(
                None if state is None else Path(state), model, options, may_swap=False
            ):
                return
        options.refuse_unless_adaptive()
        self._resume(SavedMonitor(model), options)

    @property
    def model(self) -> GatedEstimator:
        return self._saved.model if self._saved else self.state.deployment.serving

    @property
    def quarantined_(self) -> dict[str, list[Any]]:
        with self.lock:
            return {} if self._saved else quarantines_of(self.state, self._fleet)[0]

    @property
    def events_(self) -> list[Event]:
        with self.lock:
            window = self._saved.window if self._saved else self.state.window
            return events_of(window, self._fleet) if window else []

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
        with self.transaction():
            rows = self.read(X).with_roles(
                X, ids=ids, groups=groups, segment=segment, device=device
            )
            result = self.decide(rows.with_context(X, self.options.show or [], context))
            is_adaptive = bool(self.state.progress.policy)
        return result if is_adaptive else warn_of_drift(result)

    def update(self, ids: ArrayLike, y: ArrayLike) -> dict[str, Any]:
        """Record labels, late and in any order. Return what `POST /labels` answers.

        Parameters
        ----------
        ids, y : (rows,) arrays
            A label may be of any class, and replaces an earlier one. None gives a row up, which
            the adaptive gate counts as wrong. If an id is unknown, nothing is recorded.
        """
        names = np.atleast_1d(as_labels(ids))
        labels = np.atleast_1d(as_labels(paired(y, index_of(ids), "y")))
        if names.ndim != 1 or labels.shape != names.shape:
            raise ValueError(f"There are {names.size} ids, but y has shape {labels.shape}.")
        counts = self.record(names_of(names), list(map(as_text, labels.tolist())))
        if job := self.due_refit():
            self.conclude_refit(job, contest(job))
        return dict(strict_json(counts))

    def swap(self, new_model: GatedEstimator) -> Self:
        """Go on under another model. The ledger, the quarantine and the balance stay."""
        with self.transaction():
            deployment = Deployment(new_model)
            if self._saved:
                self._resume(SavedMonitor(new_model), self.options)
                return self
            old = self.state.deployment.certificate
            new = deployment.certificate
            if not (old and new and old.id == new.id):
                self._hand_over(deployment, SWAP)
            elif new_model is self.state.deployment.given:  # certified again, with the same outcome
                self.state = replace(
                    self.state, deployment=Deployment(new_model, self.state.deployment.refitted)
                )
        return self

    def status(self) -> dict[str, Any]:
        """Return what `GET /status` answers. Its "summary" is the gist, in words."""
        with self.transaction(write=False):
            return status_of(self.state, self._ledger, self._fleet)

    def decisions(self) -> "pandas.DataFrame":
        """Return the ledger: the decisions in their order, with their labels as `truth`."""
        return self._exported("all")

    def waiting(self) -> "pandas.DataFrame":
        """Return the rows that wait for a label, as `demur export --waiting` writes them."""
        return self._exported("waiting")

    def _exported(self, selection: Selection) -> "pandas.DataFrame":
        import pandas

        with self.transaction(write=False):
            batches = list(export.decisions(self.state, self.ledger, Source(), selection))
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
        return self.prune_rows(keep, ids).rows

    def prune_rows(self, keep: int | None, ids: ArrayLike | None) -> pruning.Pruned:
        if (keep is None) == (ids is None):
            raise ValueError("Give either keep= (--keep) or ids= (--ids).")
        with self.transaction():
            ledger = self.ledger
            self._choose_rows_of_groups()  # while their groups are known
            if ids is None:
                self.state, pruned = pruning.prune_old_rows(
                    self.state, ledger, check_count("keep", keep, 0)
                )
            else:
                names = names_of(np.atleast_1d(as_labels(ids)))
                self.state, pruned = pruning.erase_rows(self.state, ledger, names)
        with self.lock:
            pruning.scrub(ledger, pruned)
        return pruned

    def close(self) -> None:
        """Let go of the state file. All is stored already."""
        with self.lock:
            if self._ledger:
                self._ledger.database.close()

    # The rest is for demur's own commands and service. First, the other ways to get a monitor.

    @classmethod
    @contextmanager
    def opened(
        cls,
        path: Path | None,
        model: GatedEstimator,
        options: StreamOptions,
        may_swap: bool = False,
    ) -> Iterator[Self]:
        """Yield one with a ledger, in its first transaction, which a failure undoes."""
        monitor = cls.__new__(cls)
        with monitor._opening(path, model, options, may_swap):
            yield monitor

    @classmethod
    @contextmanager
    def reopened(cls, path: Path, write: bool) -> Iterator[Self]:
        """Yield a state as its last run left it. To be read only, an older one is copied."""
        if not path.is_file():
            raise FileNotFoundError(f"There is no state file {path}.")
        if write:
            convert_if_saved_monitor(path, None)
        if not is_database(path):
            monitor = cls.of(StreamOptions(), *from_saved_monitor(path, None))
        else:
            database = Database(path)
            if not write and database.version() < STATE_VERSION:
                with closing(database):
                    database = database.copied()
            monitor = cls.of(StreamOptions(), None, Ledger(database))
            with monitor._keeper.first_transaction(write):
                if monitor._keeper.state is None:
                    raise ValueError(f"The state {path} is empty: no run on it has finished.")
                monitor.options = monitor.ledger.kept("options") or monitor.options
        with closing(monitor):
            yield monitor

    @classmethod
    def resumed(cls, saved: SavedMonitor, options: StreamOptions | None = None) -> Self:
        """Return one with no ledger."""
        monitor = cls.__new__(cls)
        monitor._resume(saved, options or StreamOptions())
        return monitor

    @classmethod
    def of(
        cls,
        options: StreamOptions,
        state: StreamState | None,
        ledger: Ledger | None,
        fleet: Fleet | None = None,
    ) -> Self:
        monitor = cls.__new__(cls)
        monitor._attach(options, state, ledger, fleet)
        return monitor

    def trial(self, X: Any) -> "Monitor":
        """Return a copy that has its quarantine and no ledger, to show what would become of X."""
        with self.lock:
            if self._saved:
                self.read(X)
            state = self.state
        if state.progress.policy:
            raise ValueError(
                "What an adaptive gate accepts depends on when its labels come. Leave out X for "
                "the page of its status, or use `demur replay`."
            )
        return Monitor.of(
            StreamOptions(), StreamState(state.deployment, deepcopy(state.window)), None
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a ledger of its own."""
        with self.transaction(write=False):
            if self._ledger:
                return Monitor.of, (
                    self.options,
                    self._keeper.state,
                    Ledger(self._ledger.database.copied()),
                )
            if self._saved:
                return Monitor.resumed, (self._saved, self.options)
            fleet = self._fleet and Fleet(Ledger(self._fleet.ledger.database.copied()))
            return Monitor.of, (self.options, self._keeper.state, None, fleet)

    def saved(self) -> SavedMonitor:
        """Return all that it holds, if it has no ledger."""
        with self.lock:
            if self._saved:
                return self._saved
            fleet = None
            if self._fleet:
                fleet = np.frombuffer(self._fleet.ledger.database.to_bytes(), np.uint8)
            return SavedMonitor(
                self.model, deepcopy(self.state.window), self.state.progress.outcomes, fleet
            )

    def _attach(
        self,
        options: StreamOptions,
        state: StreamState | None,
        ledger: Ledger | None,
        fleet: Fleet | None = None,
    ) -> None:
        self.options = options
        self._keeper = Keeper(state, ledger)
        self.lock = self._keeper.lock
        self._ledger = ledger
        self._fleet = Fleet(ledger) if ledger else fleet
        self._saved: SavedMonitor | None = None  # until its model knows what it is

    def _resume(self, saved: SavedMonitor, options: StreamOptions) -> None:
        fleet = None
        if saved.fleet is not None:
            fleet = Fleet.temporary()
            saved.copy_devices_to(fleet.ledger)
        # A ModelReference that needs no fit learns what it is from its first rows.
        must_wait = isinstance(saved.model, GatedEstimator) and not is_fitted(saved.model)
        self._attach(options, None if must_wait else saved.resumed(), None, fleet)
        self._saved = saved if must_wait else None

    @contextmanager
    def _opening(
        self, path: Path | None, model: GatedEstimator, options: StreamOptions, may_swap: bool
    ) -> Iterator[None]:
        deployment = Deployment(model)
        if path:
            check_output(path)
            convert_if_saved_monitor(path, None if may_swap else model)
        self._attach(options, None, Ledger(Database(path)))
        with self._keeper.first_transaction(write=True):
            cause = self._start_under(deployment, may_swap)
            if path and cause == START:
                options = replace(options, default_audit=NEW_STATES_AUDIT)
            options = options.over(self.ledger.kept("options"))
            was_adaptive = bool(self.state.progress.policy)
            progress = self.state.progress.with_options(options, deployment.certificate)
            self.state = replace(self.state, progress=progress)
            self.options = replace(
                options, adapt=bool(progress.policy), keep_readings=progress.keeps_readings
            )
            if cause:
                self._hand_over(deployment, cause)
            elif progress.policy and not was_adaptive:
                self._hand_over(self.state.deployment, ADAPT)
            else:
                check_refits(self.options, self.state.deployment.given)
            self.ledger.keep("options", self.options)
            if not progress.keeps_readings:
                self.state = self.state.with_window_unstored()
                self.ledger.hold_device_rows_in_memory()
            yield

    def _start_under(self, deployment: Deployment, may_swap: bool) -> str | None:
        """Return why this model must take charge, unless it is the state's own."""
        if self._keeper.state is None:
            self.ledger.create()
            self.state = StreamState(deployment, deployment.empty_window())
            return START
        stored = self.state.deployment
        if is_same_model(deployment.given, stored.given):
            if not stored.refitted:
                self.state = replace(self.state, deployment=deployment)
            return None
        if stored.refitted and is_same_model(deployment.given, stored.refitted):
            return None
        if not may_swap:
            refuse_other_model(self.ledger.database.path)
        return SWAP

    def _hand_over(self, deployment: Deployment, cause: str) -> None:
        self._refuse_if_review()
        if cause == SWAP and (policy := self.state.progress.policy):
            check_swap(policy.balance, self.state.deployment.certificate, deployment.certificate)
        if cause != REFIT:
            check_refits(self.options, deployment.given)
        self.state = self.state.handed_over(deployment, cause, self._ledger, self._fleet)

    @property
    def state(self) -> StreamState:
        if self._saved:
            self.state = self._saved.resumed()
        assert self._keeper.state is not None
        return self._keeper.state

    @state.setter
    def state(self, state: StreamState) -> None:
        self._keeper.state = state
        self._saved = None

    @property
    def has_ledger(self) -> bool:
        return self._ledger is not None

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None:
            raise ValueError("This monitor keeps no ledger. Give it audit=, adapt=True or state=.")
        return self._ledger

    def transaction(self, write: bool = True) -> AbstractContextManager[None]:
        return self._keeper.transaction(write)

    # Decisions

    def read(self, X: Any) -> Rows:
        if self._saved:
            self.state = self._saved.resumed(read_for(self._saved.model, X)[0])
        return self.state.deployment.read(X)

    def decide(self, rows: Rows, may_reuse_ids: bool = False) -> Assessment:
        """A row that has come before under its id gets the answer that it got, and counts once."""
        with self.transaction():
            self._refuse_if_review()
            state = self.state
            rows = state.deployment.given_predictor.with_segment_numbers(rows)
            if rows.device is not None:
                rows = replace(rows, device=device_names(rows.device))
            if self._ledger:
                check_storable(rows)
            if self._ledger and rows.device is not None and not state.progress.keeps_readings:
                self._ledger.hold_device_rows_in_memory()
            if self._ledger is None or rows.id is None:
                return self._decide_new(rows, None)
            digests = digests_of(state.deployment.predictor.scorer.layout, rows)
            may_reuse_ids &= not state.progress.policy
            names = names_of(rows.id)
            version = state.progress.version
            seen = recalled(self._ledger, names, digests, state.last_row, version, may_reuse_ids)
            self.state = withdrawn(state, self._ledger, seen.replaced)
            self.state = holding.released(self.state, self._keeper.auditor, seen.held)
            if len(seen.fresh) == len(rows):
                return self._decide_new(rows, digests)
            return self._decide_with_repeats(rows, digests, seen)

    def _refuse_if_review(self) -> None:
        if self.state.progress.review:
            raise ValueError(
                "This state holds the review of one file, and takes no other rows or model. Name "
                "a new state."
            )

    def review(self, terms: Terms, batches: Iterable[Rows], digest: bytes) -> None:
        with self.transaction():
            self.state = reviewing.opened(self.state, self.ledger, terms, batches, digest)

    def _decide_new(self, rows: Rows, digests: list[bytes] | None) -> Assessment:
        state = self.state
        numbers = state.last_row + 1 + np.arange(len(rows))
        ids = numbers if rows.id is None else rows.id
        names = names_of(ids) if self._ledger else []
        is_adaptive = bool(state.progress.policy)
        with self._following(rows.device):
            limits_only = is_adaptive and not state.deployment.has_floors
            result, window, trace = state.deployment.follow(
                state.window, rows, limits_only, self._fleet
            )
        has_promises = is_adaptive and bool(self._keeper.auditor.promises)
        result, state = ruled(state, self.options, result, rows.device, names or ids, has_promises)
        result = self._as_in_stream(result, ids, numbers, rows)
        outcomes = Counter(state.progress.outcomes)
        outcomes.update(why or "accepted" for why in np.asarray(result.why_referred).tolist())
        self.state = state.advanced(window, trace, self._ledger).having(outcomes=dict(outcomes))
        if self._ledger:
            self.state = entered(self.state, self._keeper.auditor, rows, result, names, digests)
        return result

    def _following(self, devices: Labels | None) -> AbstractContextManager[Any]:
        """Without a ledger, devices have a temporary one, which undoes a failure too."""
        if self._ledger or devices is None:
            return nullcontext()
        self._fleet = self._fleet or Fleet.temporary()
        return self._fleet.ledger.database.transaction(write=True)

    def _as_in_stream(
        self, result: Assessment, ids: Labels, numbers: Ints, rows: Rows
    ) -> Assessment:
        progress = self.state.progress
        columns: dict[str, Any] = {"id": ids, "stream_row": numbers, "device": rows.device}
        if self.state.is_gated:
            columns["shows_audits"] = bool(progress.policy or self.options.marked_share)
            columns["warning"] = _REFUTED if progress.refuted else ""
        if progress.policy:
            columns["certificate"] = self._keeper.auditor.version.name
        return self.state.deployment.as_given(replace(result, **columns), rows)

    def _decide_with_repeats(self, rows: Rows, digests: list[bytes], seen: Recalled) -> Assessment:
        """Details that the ledger lacks, such as the views' weights, are worked out anew."""
        parts = []
        if len(seen.fresh):
            try:
                parts.append(
                    self._decide_new(rows.take(seen.fresh), [digests[row] for row in seen.fresh])
                )
            except RowError as error:
                raise RowError(error.place, int(seen.fresh[error.row]), error.cause) from error
        drift = parts[0].drift if parts else []
        repeats = np.setdiff1d(np.arange(len(rows)), seen.fresh)
        parts.append(
            self.state.deployment.assess(self.state.window.quarantine.hidden, rows.take(repeats))
        )
        result = Assessment.concat(parts).take(np.argsort(np.r_[seen.fresh, repeats]))
        nothing = np.zeros(len(rows), dtype=bool)
        accepted = nothing if self.state.is_gated else None
        result = replace(result, accepted=accepted, audited=nothing, drift=drift, index=rows.index)
        assert rows.id is not None
        result = self._as_in_stream(result, rows.id, seen.numbers, rows)
        return as_first_answered(result, self.ledger.answers(seen.numbers.tolist()))

    # Labels and refits

    def record(
        self,
        ids: list[str],
        labels: list[str],
        numbers: list[str] | None = None,
        by: str | None = None,
    ) -> dict[str, Any]:
        """Return counts and the audit. An empty label gives a row up. A refusal records nothing.

        `numbers` are the rows' numbers in the stream, which tell apart rows that share an id.
        """
        with self.transaction():
            truths = changed_labels(self.ledger, ids, labels, numbers)
            verdict = self._relabel(truths, by)
        new = [entry for entry in truths if entry.truth is None]
        n_audited = sum(bool(entry.accepted and (entry.asked or entry.mark)) for entry in new)
        n_unasked = sum(bool(entry.accepted and not entry.asked) for entry in new)
        if n_unasked and self.state.progress.policy:
            warnings.warn(
                f"{n_unasked:,} labels are for accepted rows that were not marked for audit. They "
                "are kept, but are no random sample, and so move neither the balance nor the gate.",
                stacklevel=1,
            )
        return {
            "recorded": len(new),
            "repeated": len(ids) - len(truths),
            "audited": n_audited,
            "audit": verdict and verdict.facts,
            "corrected": len(truths) - len(new),
        }

    def take_back(self, entry: Entry) -> None:
        """Have a row that was asked for wait for its label again."""
        with self.transaction():
            self._relabel({entry: None}, None)

    def _relabel(self, truths: Mapping[Entry, str | None], by: str | None) -> Verdict | None:
        self._choose_rows_of_groups()
        self.state = relabelled(self.state, self.ledger, truths, by)
        verdict = self._keeper.auditor.verdict()
        self.state = self.state.having(refuted=bool(verdict and verdict.broken))
        return verdict

    def _choose_rows_of_groups(self) -> None:
        """Give the audit a row of each new group. This comes before any label for them."""
        since = self.state.progress.groups_chosen_up_to
        for version, rows in self.ledger.grouped_rows(after=since).items():
            Auditor(self.ledger, version).count_one_of_each_group(rows)
        self.state = self.state.having(groups_chosen_up_to=self.state.last_row)

    def due_refit(self) -> RefitJob | None:
        """The try is noted first, so one that kills the process is not tried again at once."""
        with self.transaction():
            state = self.state
            every = self.options.refit_every
            if not every or state.last_row - state.progress.refit_tried_at < every:
                return None
            try:  # another process may have swapped the model
                check_refits(self.options, state.deployment.given)
            except ValueError as error:
                self.state = state.having(last_refit=f"No refit was tried. {error}")
                return None
            if job := refit_job(self.ledger, state):
                began = f"A refit began at row {state.last_row:,}, and has not ended."
                self.state = state.having(refit_tried_at=state.last_row, last_refit=began)
            return job

    def conclude_refit(self, job: RefitJob, outcome: RefitOutcome) -> None:
        with self.transaction():
            if self.state.progress.changes != job.changes:
                return  # a swap has overtaken it
            if outcome.winner:
                old = self.state.deployment
                self._hand_over(Deployment(old.given, outcome.winner, old.given_predictor), REFIT)
                self.state = self.state.having(learnt_up_to=int(job.numbers[-1]))
            self.state = self.state.having(
                last_refit=f"The refit at row {self.state.last_row:,} {outcome.words}."
            )


def _seed(random_state: Any) -> int:
    check_random_state(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(random_state) if isinstance(random_state, int | np.integer) else 0
