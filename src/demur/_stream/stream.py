"""`Stream`: all that can be done with a stream or a stored review, through any door."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.notes import warn
from demur._core.options import check_count
from demur._data.layout import Layout
from demur._data.rows import Rows
from demur._data.source import Source
from demur._gate.assessment import Assessment
from demur._gate.estimator import GatedEstimator
from demur._gate.predictor import Predictor
from demur._review.progress import ReviewProgress
from demur._review.terms import Terms
from demur._review.votes import NOBODY, Quorum, Vote
from demur._stream.auditor import Auditor
from demur._stream.deciding import Decider
from demur._stream.deployment import Deployment
from demur._stream.device_table import DeviceTable
from demur._stream.entries import Entry
from demur._stream.export import Columns, Exporter
from demur._stream.fleet import Fleet
from demur._stream.labels import store_labels
from demur._stream.ledger import Ledger, Selection
from demur._stream.options import StreamOptions
from demur._stream.overview import overview_of
from demur._stream.progress import Progress
from demur._stream.pruning import Pruned, erase_rows, prune_old_rows, scrub
from demur._stream.quarantine import Event
from demur._stream.refit import RefitJob, RefitOutcome, check_refits, contest, refit_job
from demur._stream.returned_rows import answers_for, entries_for_labels
from demur._stream.reviewing import ReviewedFile, open_review
from demur._stream.state import REFIT, SWAP, SavedMonitor, StreamState, check_swap
from demur._stream.status import events_of, quarantines_of, status_of
from demur._stream.step_counts import StepCounts, count_by_step
from demur._stream.transactions import Transactions
from demur._stream.verdict import Verdict
from demur._stream.voting import Labelling, cast_votes, mark_wanted_and_find_changes


class Stream:
    """A state with its options and, usually, its ledger. `opening.py` makes one.

    Each method that writes is one transaction, or part of its caller's. The work itself is in
    functions that take the state and return the next one; this class only puts that in its place.
    """

    def __init__(
        self,
        options: StreamOptions,
        state: StreamState | None,
        ledger: Ledger | None,
        fleet: Fleet | None = None,
    ) -> None:
        self.options = options
        self._transactions = Transactions(state, ledger)
        self.lock = self._transactions.lock
        self._ledger = ledger
        self._fleet = Fleet(ledger.devices) if ledger else fleet

    # What it holds

    @property
    def state(self) -> StreamState:
        assert self._transactions.state is not None
        return self._transactions.state

    @state.setter
    def state(self, state: StreamState) -> None:
        self._transactions.state = state

    @property
    def progress(self) -> Progress:
        return self.state.progress

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self.state = self.state.with_progress(progress)

    @property
    def has_ledger(self) -> bool:
        return self._ledger is not None

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None:
            raise ValueError("This monitor keeps no ledger. Give it audit=, adapt=True or state=.")
        return self._ledger

    @property
    def model(self) -> GatedEstimator:
        """The model that decides now: the one that was given, or its refit."""
        return self.state.deployment.serving

    @property
    def predictor(self) -> Predictor:
        return self.state.deployment.predictor

    @property
    def layout(self) -> Layout:
        return self.predictor.scorer.layout

    @property
    def source(self) -> Source:
        """The roles that the columns of the model's files had."""
        return self.state.deployment.given_predictor.source or Source()

    @property
    def id_column(self) -> str | None:
        return self.progress.id_column

    @property
    def segment_column(self) -> str | None:
        return self.state.deployment.given_predictor.segment_column

    @property
    def review(self) -> ReviewProgress | None:
        return self.progress.review

    @property
    def agree(self) -> int:
        """How many people must give a row the same label. Another process may have changed it."""
        if self.review:
            return self.review.terms.agree
        return (self.ledger.kept("options") or self.options).agree or 1

    @property
    def last_row(self) -> int:
        return self.state.last_row

    @property
    def is_refitted(self) -> bool:
        return self.state.deployment.refitted is not None

    @property
    def can_quarantine(self) -> bool:
        return self.state.deployment.can_quarantine

    def status(self) -> dict[str, Any]:
        with self.transaction(write=False):
            return status_of(self.state, self._ledger, self._fleet)

    def overview(self, status: dict[str, Any]) -> dict[str, Any]:
        """Return the measurements that go with a status of the same transaction."""
        return overview_of(self.state, self.ledger, status, self.agree)

    def events(self) -> list[Event]:
        with self.lock:
            return events_of(self.state.window, self._fleet)

    def quarantined(self) -> dict[str, list[Any]]:
        with self.lock:
            return quarantines_of(self.state, self._fleet)[0]

    def count_by_step(self, step: int) -> StepCounts:
        """Return what happened along the rows, in steps of so many."""
        return count_by_step(self.ledger, self.last_row, step)

    def export(
        self, selection: Selection, by: str | None = None, suggests: bool = False
    ) -> Iterator[Columns]:
        """Yield rows for a file, a batch at a time, within the caller's transaction.

        `by` and `suggests` are for rows to label, as in `Exporter.rows_to_label`.
        """
        if selection == "held" and self.review:
            raise ValueError("A review holds no rows. Those that need a label are --waiting.")
        if self.review and not self.ledger.count_rows("all"):
            raise ValueError("Every row of this review was erased, so there is nothing to write.")
        exporter = Exporter(self.state, self.ledger, self.source, self.progress.id_column)
        if selection == "all":
            return exporter.with_text_ids(exporter.decisions())
        if selection != "labelled":
            return exporter.with_text_ids(exporter.rows_to_label(selection, by, suggests))
        if not self.ledger.has_readings():
            raise ValueError("This state holds no readings, so it has nothing to learn from.")
        return exporter.with_text_ids(exporter.labelled_rows())

    def count_erased(self) -> int:
        return self.last_row - self.ledger.count_rows("all")

    def ensure_name(self) -> str:
        """Return a random name by which a browser knows this state, and store it if it is new."""
        with self.transaction():
            name: str = self.ledger.kept("name") or secrets.token_hex(8)
            self.ledger.keep("name", name)
        return name

    def votes_on(self, number: int) -> list[Vote]:
        """Return a row's votes, oldest first."""
        return self.ledger.votes.histories([number])[number]

    def written_columns(self) -> set[str]:
        """Return the names of the context and the readings, which demur writes into a round."""
        layout = self.layout
        names = {*(self.options.show or []), *layout.text_columns, *dict(layout.table_columns)}
        return names | {f"shown_{name}" for name in self.options.show or []}

    def answers_for(self, ids: Labels | None, stream_rows: Labels | None) -> list[str]:
        return answers_for(self.ledger, ids, stream_rows)

    def class_list(self) -> ClassList:
        return self.ledger.class_list()

    # Transactions and copies

    def transaction(self, write: bool = True) -> AbstractContextManager[None]:
        return self._transactions.transaction(write)

    @contextmanager
    def first_transaction(self, write: bool) -> Iterator[StreamState | None]:
        """Yield the state that the file holds, upgraded if need be, or None if it is new."""
        with self._transactions.first_transaction(write):
            yield self._transactions.state

    def set_write_ahead(self, wanted: bool) -> None:
        with self.lock:
            self.ledger.database.set_write_ahead(wanted)

    def close(self) -> None:
        with self.lock:
            if self._ledger:
                self._ledger.database.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a copy a temporary ledger of its own."""
        with self.transaction(write=False):
            if self._ledger:
                return Stream, (self.options, self.state, Ledger(self._ledger.database.copied()))
            fleet = self._fleet and Fleet(DeviceTable(self._fleet.table.database.copied()))
            return Stream, (self.options, self.state, None, fleet)

    def saved(self) -> SavedMonitor:
        """Return all that a stream with no ledger holds, for a model file."""
        with self.lock:
            fleet = None
            if self._fleet:
                fleet = np.frombuffer(self._fleet.table.database.to_bytes(), np.uint8)
            window = deepcopy(self.state.window)
            return SavedMonitor(self.model, window, self.progress.outcomes, fleet)

    def trial(self) -> "Stream":
        """Return a copy that has the quarantine and no ledger, to show what becomes of rows."""
        with self.lock:
            state = self.state
        if state.progress.policy:
            raise ValueError(
                "What an adaptive gate accepts depends on when its labels come. Leave out X for "
                "the page of its status, or use `demur replay`."
            )
        return Stream(StreamOptions(), StreamState(state.deployment, deepcopy(state.window)), None)

    # Rows

    def read(self, X: Any) -> Rows:
        return self.state.deployment.read(X)

    def with_segment_numbers(self, rows: Rows) -> Rows:
        return self.state.deployment.given_predictor.with_segment_numbers(rows)

    def decide(
        self, rows: Rows, may_reuse_ids: bool = False, id_column: str | None = "id"
    ) -> Assessment:
        """Decide and store the next rows. One that came before keeps its decision.

        `id_column` is what the rows' ids are called, or None if they are only numbers.
        """
        with self.transaction():
            self._refuse_if_review()
            if rows.device is not None and not self._fleet:
                self._fleet = Fleet.temporary()
            auditor = self._transactions.auditor if self._ledger else None
            decider = Decider(self.state, self.options, auditor, self._fleet)
            result = decider.decide(rows, may_reuse_ids)
            self.state = decider.state
            if id_column and rows.id is not None:
                self.progress = self.progress.with_id_column(id_column)
            return result

    def begin_run(self, digest: bytes) -> int:
        """Return the first row of the files with this digest, and note it if they are new."""
        return self.ledger.store_run(digest, self.last_row + 1)

    def start_review(self, terms: Terms, file: ReviewedFile) -> None:
        """Review a file, or go on with its review."""
        with self.transaction():
            self.state = open_review(self.state, self.ledger, terms, file)

    def _refuse_if_review(self) -> None:
        if self.review:
            raise ValueError(
                "This state holds the review of one file, and takes no other rows or model. Name "
                "a new state."
            )

    def prune(self, keep: int | None, ids: list[str] | None) -> Pruned:
        """Forget all but the newest `keep` rows, or else those with these ids."""
        if (keep is None) == (ids is None):
            raise ValueError("Give either keep= (--keep) or ids= (--ids).")
        with self.transaction():
            self._choose_rows_of_groups()  # while their groups are known
            if ids is None:
                n_kept = check_count("keep", keep, 0)
                self.state, pruned = prune_old_rows(self.state, self.ledger, n_kept)
            else:
                self.state, pruned = erase_rows(self.state, self.ledger, ids)
        with self.lock:
            scrub(self.ledger, pruned)
        return pruned

    # Labels

    def entries_for_labels(
        self,
        ids: Iterable[str] | None,
        stream_rows: Iterable[str] | None = None,
        columns: Mapping[str, Labels] | None = None,
    ) -> list[Entry]:
        """Return the rows that labels are for, or refuse if what came with them disagrees."""
        return entries_for_labels(self.ledger, ids, stream_rows, columns or {})

    def record_by_id(
        self,
        ids: Sequence[str],
        labels: Sequence[str],
        by: str = NOBODY,
        new_classes: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Record one person's labels for the rows with these ids."""
        with self.transaction():
            entries = self.entries_for_labels(ids)
            return self.record_labels(Labelling(entries, labels, [by] * len(ids), new_classes))

    def record_labels(self, labelling: Labelling) -> dict[str, Any]:
        """Store labels as votes, or none if one is refused. Return counts and the audit's verdict.

        The entries must have been read in the caller's transaction.
        """
        with self.transaction():
            cast, entries = cast_votes(self.ledger, labelling, self.agree)
            verdict = self._settle(entries)
            n_disputed = self.ledger.votes.count_disputed()
        new = cast.first_votes
        n_unasked = sum(bool(entry.accepted and not entry.asked) for entry in new)
        if n_unasked and self.progress.policy:
            warn(
                f"{n_unasked:,} labels are for accepted rows that were not marked for audit. They "
                "are kept, but are no random sample, and so move neither the balance nor the gate."
            )
        if cast.new_classes:
            warn(
                f"Taken as new: {listed([name[:40] for name in cast.new_classes])}. A label that "
                "is none of the model's classes makes its row count as wrong. If it is misspelt, "
                "label the row again."
            )
        return {
            "recorded": len(new),
            "repeated": len(labelling.labels) - len(new) - cast.n_corrections,
            "audited": sum(bool(entry.accepted and (entry.asked or entry.mark)) for entry in new),
            "audit": verdict and verdict.facts,
            "corrected": cast.n_corrections,
            "disputed": n_disputed,
            "new_classes": cast.new_classes,
        }

    def take_back_vote(self, entry: Entry, by: str) -> None:
        """Drop a person's votes on a row, as if they had never seen it."""
        with self.transaction():
            self.ledger.votes.drop_own(entry.number, by)
            self._settle([entry])

    def set_agree(self, agree: int) -> None:
        """Settle rows by so many people from now on.

        A stream's settled rows stay. A review's must all meet the new number, for its promise.
        """
        with self.transaction():
            review = self.review
            numbers = self.ledger.votes.voted_rows(only_unsettled=not review)
            if review:
                terms = review.terms.with_agree(agree)
                quorum = Quorum(self.agree, self.class_list().is_free)
                quorum.refuse_to_lose_labels(self.ledger.votes.histories(numbers).values(), agree)
                self.progress = self.progress.with_review(replace(review, terms=terms))
            self.options = replace(self.options, agree=agree)
            self.ledger.keep("options", self.options)
            self._settle(list(self.ledger.entries(numbers).values()))

    def _settle(self, entries: Sequence[Entry]) -> Verdict | None:
        """Store the truths that these rows' votes now give, and return the audit's new verdict."""
        self._choose_rows_of_groups()
        changes = mark_wanted_and_find_changes(
            self.ledger, entries, self.agree, is_review=bool(self.review)
        )
        self.progress = store_labels(self.progress, self.ledger, changes)
        verdict = self._transactions.auditor.verdict()
        self.progress = self.progress.with_verdict(bool(verdict and verdict.broken))
        return verdict

    def _choose_rows_of_groups(self) -> None:
        """Give the audit a row of each new group. This comes before any label for them."""
        since = self.progress.groups_chosen_up_to
        for version, rows in self.ledger.grouped_rows(after=since).items():
            Auditor(self.ledger, version).count_one_of_each_group(rows)
        self.progress = self.progress.with_groups_chosen(self.last_row)

    # Models

    def swap(self, deployment: Deployment) -> None:
        """Go on under another model, unless it has the certificate of the present one."""
        with self.transaction():
            present = self.state.deployment
            old, new = present.certificate, deployment.certificate
            if not (old and new and old.id == new.id):
                self.hand_over(deployment, SWAP)
            elif deployment.given is present.given:  # certified again, with the same outcome
                again = Deployment(deployment.given, present.refitted)
                self.state = replace(self.state, deployment=again)

    def hand_over(self, deployment: Deployment, cause: str) -> None:
        """Put a model in charge, if the stream's bound and options allow it."""
        self._refuse_if_review()
        if cause == SWAP and (policy := self.progress.policy):
            check_swap(policy.balance, self.state.deployment.certificate, deployment.certificate)
        if cause != REFIT:
            check_refits(self.options, deployment.given)
        self.state = self.state.hand_over(deployment, cause, self._ledger, self._fleet)

    def refit_if_due(self) -> None:
        if job := self.begin_refit():
            self.conclude_refit(job, contest(job))

    def begin_refit(self) -> RefitJob | None:
        """Return a refit's job if one is due. It is noted first, in case it kills the process."""
        with self.transaction():
            every = self.options.refit_every
            if not every or self.last_row - self.progress.refit_tried_at < every:
                return None
            try:  # another process may have swapped the model
                check_refits(self.options, self.state.deployment.given)
            except ValueError as error:
                self.progress = self.progress.with_refit_ended(f"No refit was tried. {error}")
                return None
            if job := refit_job(self.ledger, self.state):
                self.progress = self.progress.with_refit_begun(self.last_row)
            return job

    def conclude_refit(self, job: RefitJob, outcome: RefitOutcome) -> None:
        """Put the refit in charge if it won, unless another change of model has overtaken it."""
        with self.transaction():
            if self.progress.changes != job.changes:
                return
            learnt_up_to = None
            if outcome.winner:
                old = self.state.deployment
                self.hand_over(Deployment(old.given, outcome.winner, old.given_predictor), REFIT)
                learnt_up_to = int(job.numbers[-1])
            words = f"The refit at row {self.last_row:,} {outcome.words}."
            self.progress = self.progress.with_refit_ended(words, learnt_up_to)
