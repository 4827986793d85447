"""The inbox's work: which rows come next, for whom, and how far the labelling is."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any

from demur._data.images.cells import is_data_url
from demur._inbox import leases
from demur._inbox.cards import Card, card_of, likeliest_of
from demur._inbox.choices import Choices
from demur._inbox.leases import Leases
from demur._stream.database import Database
from demur._stream.entries import Entry
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.repeated_ids import ConflictError
from demur._stream.stream import Stream
from demur._stream.vocabulary import Vocabulary
from demur._stream.voting import Labelling

_IN_HAND = 2  # rows of a session: the one that it shows, and the next
_HISTORY = 50
_PREVIEW = 120  # characters
_CLASSES_KEPT = 50  # times as long as they took to read


class Inbox:
    """Hands out a state's rows. It reads by its own connection, and so waits for no decision."""

    def __init__(self, stream: Stream, path: Path, suggests: bool) -> None:
        self.stream = stream
        self.path = path
        self._suggests = suggests
        self._ledger = Ledger(Database(path))
        self._lock = threading.Lock()
        self._choices: Choices | None = None
        self._choices_due = 0.0
        self._sessions = set[str]()
        self.name = stream.name()

    def close(self) -> None:
        for session in list(self._sessions):
            self.leave(session)
        leases.tidy(self.path)
        self._ledger.database.close()

    @contextmanager
    def _reading(self) -> Iterator[Ledger]:
        with self._lock, self._ledger.database.transaction(write=False):
            yield self._ledger

    def choices(self, may_be_old: bool = True) -> Choices:
        start = time.monotonic()
        is_due = start > self._choices_due and not may_be_old
        if self._choices is None or is_due:
            with closing(Database(self.path)) as database, database.transaction(write=False):
                self._choices = Choices(Vocabulary.of(Ledger(database)))
            self._choices_due = start + _CLASSES_KEPT * (time.monotonic() - start)
        return self._choices

    def next_rows(self, session: str, in_hand: list[int], skipped: list[int]) -> dict[str, Any]:
        """Return the rows of `in_hand` that a session may keep, and some more."""
        self._sessions.add(session)
        choices = self.choices()
        # The leases come first, so that a row which was labelled and let go is seen as labelled.
        with Leases.beside(self.path) as open_rows, self._reading() as ledger:
            progress = ledger.required("memory")
            kept = open_rows.hold(session, [row for row in in_hand if _waits(ledger.entry(row))])
            passed = [*open_rows.rows(), *skipped]
            new = list[int]()
            for _ in range(_IN_HAND - len(kept)):
                new += _next_row(ledger, progress, passed + new)
            open_rows.hold(session, kept + new)
        with self._reading() as ledger:
            cards = [
                self._card(ledger, entry, choices) for entry in map(ledger.entry, new) if entry
            ]
        return {"kept": kept, "rows": cards, "progress": progress_of(progress)}

    def leave(self, session: str) -> None:
        self._sessions.discard(session)
        with Leases.beside(self.path) as open_rows:
            open_rows.hold(session, [])

    def _card(self, ledger: Ledger, entry: Entry, choices: Choices) -> Card:
        likeliest = likeliest_of(entry, ledger.reading(entry.number)) if self._suggests else []
        card = card_of(entry, ledger, self.stream.layout)
        return card | {"choices": choices.on_keys(likeliest), "truth": entry.truth}

    def waiting(self, after: int, most: int) -> dict[str, Any]:
        """Return the rows that wait, in the order of the stream."""
        with self._reading() as ledger:
            audits, referrals = (
                ledger.next_waiting(kind, after, [], most) for kind in (True, False)
            )
            entries = filter(None, map(ledger.entry, sorted(audits + referrals)[:most]))
            rows = [
                card_of(entry, ledger, self.stream.layout, with_images=False) for entry in entries
            ]
            return {"rows": rows, "waiting": ledger.required("memory").waiting}

    def history(self, reviewer: str, skipped: int) -> list[dict[str, Any]]:
        rows = []
        with self._reading() as ledger:
            for number, truth, at in ledger.votes.latest_by(reviewer, _HISTORY, skipped):
                entry = ledger.entries([number])[number]
                card = card_of(entry, ledger, self.stream.layout, with_images=False)
                texts = (part["text"] for part in card["context"])
                longest = max(filterfalse(is_data_url, texts), key=len, default="")
                label = {"truth": truth, "at": at}
                rows.append(
                    {"id": card["id"], "stream_row": entry.number, "preview": longest[:_PREVIEW]}
                    | label
                )
        return rows

    def own_row(self, reviewer: str, row: int) -> Card:
        choices = self.choices()
        with self._reading() as ledger:
            return self._card(ledger, _open_to(reviewer, ledger.entry(row)), choices)

    # These write, through the stream.

    def label(self, reviewer: str, row: int, label: str) -> dict[str, Any]:
        """Store a reviewer's label, where "" gives the row up. To send it again changes nothing."""
        with self.stream.transaction():
            entry = _open_to(reviewer, self.stream.entry(row))
            self.stream.record_labels(Labelling([entry], [label], [reviewer]))
            progress = self.stream.progress
        if self._choices:
            self._choices.learn(likeliest_of(entry, None)[0], label)
        return {"progress": progress_of(progress)}

    def undo(self, reviewer: str, row: int) -> dict[str, Any]:
        with self.stream.transaction():
            entry = _open_to(reviewer, self.stream.entry(row))
            if entry.truth is not None:
                self.stream.take_back_vote(entry, reviewer)
        return {"row": self.own_row(reviewer, row)}


def _waits(entry: Entry | None) -> bool:
    return bool(entry and entry.asked and entry.truth is None)


def _open_to(reviewer: str, entry: Entry | None) -> Entry:
    """Return the row if it waits or this reviewer labelled it, or else refuse."""
    if entry is None or not entry.asked:
        raise ConflictError("This row no longer waits for a label.")
    if entry.truth is not None and entry.labelled_by != reviewer:
        raise ConflictError(f"{entry.labelled_by or 'Someone'} has labelled this row meanwhile.")
    return entry


def _next_row(ledger: Ledger, progress: Progress, passed: list[int]) -> list[int]:
    """Return the next row in a list, which is empty if no row is free."""
    referral = ledger.next_waiting(False, 0, passed, 1)
    if progress.review:  # at random, since a file may be sorted by its score
        start = random.randrange(progress.review.rows)
        return ledger.next_waiting(False, start, passed, 1) or referral
    audit = ledger.next_waiting(True, 0, passed, 1)
    if not (audit and referral and progress.policy):
        return sorted(audit + referral)[:1]
    # Audits hold the gate up, so they come soon. Referrals of the same age come between them.
    if random.random() < 0.5:
        return audit
    return ledger.next_waiting(False, audit[0], passed, 1) or referral


def progress_of(progress: Progress) -> dict[str, Any]:
    review = progress.review
    if review and review.terms.min_accuracy:
        cost = "The row gets no label, and counts as wrong in the finished file."
    elif review:
        cost = "The row gets no label, and the review may need more labels to make up for it."
    elif progress.policy:
        cost = "The row gets no label. It may count as an error, so that fewer rows are accepted."
    else:
        cost = "The row gets no label, and nothing is learnt from it."
    return {
        "waiting": progress.waiting,
        "labels": progress.labels,
        "review": review and review.facts | {"obstacle": review.obstacle},
        "cost_of_giving_up": cost,
    }
