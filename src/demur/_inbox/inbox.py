"""The inbox's work: to hand out rows, take people's votes, and say how far the labelling is."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from demur._data.images.cells import is_data_url
from demur._inbox import leases
from demur._inbox.ballot import Ballot, require_votable
from demur._inbox.cards import Card, CardMaker, Detail, likeliest_of
from demur._inbox.choices import Choices, Confusions
from demur._inbox.leases import Leases
from demur._inbox.order import is_finished, next_row
from demur._review.statements import facts_of, obstacle_of
from demur._stream.confusions import ClassConfusions
from demur._stream.database import Database
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.repeated_ids import ConflictError
from demur._stream.stream import Stream
from demur._stream.voting import Labelling

_IN_HAND = 2  # rows of a session: the one that it shows, and the next
_LISTED = 50  # of a person's labels or disputes at a time
_PREVIEW = 120  # characters
_CONFUSIONS_KEPT = 50  # times as long as they took to read


class Inbox:
    """Hands out a state's rows. It reads by its own connection, and so waits for no decision."""

    def __init__(self, stream: Stream, path: Path, suggests: bool) -> None:
        self.stream = stream
        self.path = path
        self._suggests = suggests
        self._ledger = Ledger(Database(path))
        self._lock = threading.Lock()
        self._choices: Choices | None = None
        self._choices_made_of: object = None
        self._confusions: Confusions = []
        self._confusions_due = 0.0
        self.name = stream.ensure_name()

    def close(self) -> None:
        leases.tidy(self.path)
        self._ledger.database.close()

    @contextmanager
    def _reading(self) -> Iterator[Ledger]:
        with self._lock, self._ledger.database.transaction(write=False):
            yield self._ledger

    def last_change(self) -> tuple[int, bool]:
        """Return a number that moves whenever the state does, and if its review is finished."""
        with self._lock, self._ledger.database.transaction(write=False) as change:
            return change, is_finished(self._ledger.progress())

    # Classes

    def classes(self) -> dict[str, Any]:
        with self._reading() as ledger:
            class_list = ledger.class_list()
        return {"classes": class_list.names, "free": class_list.is_free, "state": self.name}

    def refresh_confusions(self) -> None:
        """Read anew which classes people put in place of which, if that is due. It may be slow."""
        start = time.monotonic()
        if start < self._confusions_due or not (self._choices and self._choices.are_many):
            return
        self._confusions_due = float("inf")  # for other threads
        try:
            with closing(Database(self.path)) as database, database.transaction(write=False):
                self._confusions = ClassConfusions.of(Ledger(database)).pairs
        finally:
            self._confusions_due = start + _CONFUSIONS_KEPT * (time.monotonic() - start)

    def _present_choices(self, ledger: Ledger) -> Choices:
        added = ledger.votes.added_classes()
        made_of = added, ledger.changes(1), self._confusions
        if self._choices is None or made_of != self._choices_made_of:
            self._choices = Choices(ledger.class_list(), added, self._confusions)
            self._choices_made_of = made_of
        return self._choices

    # Rows

    def next_rows(
        self, by: str, session: str, in_hand: list[int], skipped: list[int]
    ) -> dict[str, Any]:
        """Return the rows of `in_hand` that a session may keep, and some more."""
        # The leases come first, so that a row which was labelled and let go is seen as labelled.
        with Leases.beside(self.path) as leases, self._reading() as ledger:
            progress = ledger.progress()
            leases.end(session)
            taken = leases.rows_of_others(by)
            kept = [row for row in in_hand if row not in taken and _needs_vote(ledger, by, row)]
            rows = [] if is_finished(progress) else kept
            n_kept = len(rows)
            excluded = [*leases.rows(), *skipped]
            while len(rows) < _IN_HAND and (row := next_row(ledger, progress, by, excluded + rows)):
                rows.append(row)
            # A person's other page may be dead, and must not keep the last rows from them.
            if not rows and (row := next_row(ledger, progress, by, taken + skipped)):
                rows.append(row)
            leases.hold(session, by, rows)
            people = leases.people()
        with self._reading() as ledger:
            ballots = filter(None, (Ballot.of(ledger, by, row) for row in rows[n_kept:]))
            return {
                "kept": rows[:n_kept],
                "rows": [self._card(ledger, ballot) for ballot in ballots],
                "progress": progress_reply(progress),
                "disputes": ledger.votes.count_disputed_by(by),
                "needs_someone_else": not rows and _needs_someone_else(ledger, progress, people),
            }

    def leave(self, session: str) -> None:
        with Leases.beside(self.path) as leases:
            leases.end(session)

    def own_row(self, by: str, row: int, detail: Detail = "usual") -> Card:
        with self._reading() as ledger:
            return self._card(ledger, require_votable(Ballot.of(ledger, by, row)), detail)

    @property
    def _cards(self) -> CardMaker:
        return CardMaker(self._ledger, self.stream.layout, self.stream.source.recording)

    def _card(self, ledger: Ledger, ballot: Ballot, detail: Detail = "usual") -> Card:
        entry = ballot.entry
        likeliest = likeliest_of(entry, ledger.reading(entry.number))
        return self._cards.card(entry, detail) | {
            "choices": self._present_choices(ledger).offered(likeliest, self._suggests),
            "own_label": ballot.own_label,
            "others": ballot.disputing_votes,
            "revision": ballot.revision,
        }

    # Lists

    def waiting(self, after: int, most: int) -> dict[str, Any]:
        """Return the rows that wait, in the order of the stream."""
        with self._reading() as ledger:
            audits, referrals = (
                ledger.next_waiting(kind, after, [], most) for kind in (True, False)
            )
            entries = filter(None, map(ledger.entry, sorted(audits + referrals)[:most]))
            rows = [self._cards.card(entry, "text") for entry in entries]
            return {"rows": rows, "waiting": ledger.progress().waiting}

    def history(self, by: str, skipped: int) -> list[dict[str, Any]]:
        """Return a person's own votes, newest first."""
        with self._reading() as ledger:
            return [
                self._line(ballot) | {"at": at}
                for row, _, at in ledger.votes.latest_by(by, _LISTED, skipped)
                if (ballot := Ballot.of(ledger, by, row))
            ]

    def disputes(self, by: str, skipped: int) -> list[dict[str, Any]]:
        """Return the disputed rows on which this person has voted."""
        with self._reading() as ledger:
            rows = ledger.votes.disputed_by(by, _LISTED, skipped)
            ballots = filter(None, (Ballot.of(ledger, by, row) for row in rows))
            return [self._line(ballot) for ballot in ballots]

    def _line(self, ballot: Ballot) -> dict[str, Any]:
        card = self._cards.card(ballot.entry, "text")
        texts = (part["text"] for part in card["context"])
        longest = max(filterfalse(is_data_url, texts), key=len, default="")
        return {
            "id": card["id"],
            "stream_row": card["stream_row"],
            "preview": longest[:_PREVIEW],
            "own_label": ballot.own_label,
            "others": ballot.disputing_votes,
        }

    # These write, through the stream.

    def label(
        self, by: str, row: int, label: str, is_new_class: bool = False, revision: int | None = None
    ) -> dict[str, Any]:
        """Store a person's vote, where "" gives the row up. To send it again changes nothing.

        `revision` is that of the card on which it was given, so that a late one replaces no newer.
        """
        with self.stream.transaction():
            ballot = self._ballot_to_write(by, row)
            class_list = self.stream.class_list()
            if revision in (None, ballot.revision):
                # Someone else may just have added the class, in their own spelling.
                new_classes = class_list.new_classes_among([label]) if is_new_class else []
                self.stream.record_labels(Labelling([ballot.entry], [label], [by], new_classes))
                ballot = replace(ballot, history=self.stream.votes_on(row))
            elif ballot.own_label not in (label, class_list.spelt([label])[0]):
                raise ConflictError("The row was corrected since, and that label stays.")
            progress = progress_reply(self.stream.progress)
        return {"progress": progress, "label": ballot.own_label, "revision": ballot.revision}

    def undo(self, by: str, row: int) -> dict[str, Any]:
        with self.stream.transaction():
            ballot = self._ballot_to_write(by, row)
            if ballot.has_voted:
                self.stream.take_back_vote(ballot.entry, by)
        with self._reading() as ledger:
            ballot_now = Ballot.of(ledger, by, row)  # which others' votes may settle by themselves
            is_open = ballot_now and ballot_now.needs_vote
            return {"row": self._card(ledger, ballot_now) if ballot_now and is_open else None}

    def _ballot_to_write(self, by: str, row: int) -> Ballot:
        """Read it once the stream's transaction has begun, so that no other vote comes between."""
        with self._reading() as ledger:
            return require_votable(Ballot.of(ledger, by, row))


def _needs_vote(ledger: Ledger, by: str, row: int) -> bool:
    ballot = Ballot.of(ledger, by, row)
    return bool(ballot and ballot.needs_vote)


def _needs_someone_else(ledger: Ledger, progress: Progress, people: list[str]) -> bool:
    """Whether rows wait, and each of these people has voted on all of them."""
    open_to_them = (
        ledger.next_waiting(is_audit, 0, [], 1, by) for by in people for is_audit in (False, True)
    )
    return bool(progress.waiting) and not any(open_to_them)


def progress_reply(progress: Progress) -> dict[str, Any]:
    """Return what the page shows: the rows that wait, the review, and the cost of giving up."""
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
        "review": review and facts_of(review) | {"obstacle": obstacle_of(review)},
        "cost_of_giving_up": cost,
    }
