"""From the labels that people give to the votes in the ledger, and the rows that those settle."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.class_list import ClassList, MatchedLabels
from demur._core.near_classes import slip_in, slip_in_answer
from demur._core.spelling import MAX_ID, is_text
from demur._review.votes import NOBODY, Quorum, Vote, is_correction, person, standing_votes
from demur._stream.entries import Entry
from demur._stream.labels import Settled
from demur._stream.ledger import Ledger
from demur._stream.repeated_ids import ConflictError
from demur._stream.sampling import second_opinion_draws

_SECOND_OPINIONS = 0.05  # of the rows that one person settles
_MAX_ANSWER = 16_000_000  # characters of a free answer, as of any cell
_SLIPS_TOLD = 5


@dataclass(frozen=True)
class Labelling:
    """Labels as they came, one for each of some rows of the ledger."""

    entries: Sequence[Entry]
    labels: Sequence[str]  # "" says that a row cannot be told
    names: Sequence[str]  # of the labellers, or NOBODY
    new_classes: Sequence[str] = ()  # that are meant, however like another class they are
    file_rows: Sequence[int] | None = None  # where a file has them. Its slips are refused


class Cast(NamedTuple):
    """What came of a labelling."""

    first_votes: list[Entry]  # the row of each vote that corrects none
    n_corrections: int
    new_classes: list[str]  # that nobody announced


def cast_votes(ledger: Ledger, labelling: Labelling, agree: int) -> tuple[Cast, list[Entry]]:
    """Store the labels that say something new as votes. Return the counts, and their rows."""
    class_list = ledger.class_list().with_exactly(labelling.new_classes)
    matched = _matched(labelling, class_list)
    quorum = Quorum(agree, class_list.is_free)
    histories = ledger.votes.histories({entry.number for entry in labelling.entries})
    votes = []
    first_votes = []
    for entry, by, label in _one_for_each_person(labelling, matched.labels.tolist(), quorum):
        history = histories[entry.number]
        vote = quorum.next_vote(history, by, label)
        if vote is None:
            continue
        if not is_correction(history, by):
            first_votes.append(entry)
        history.append(vote)
        votes.append((entry, vote))

    now = time.time()
    ledger.votes.add((entry.number, vote, now) for entry, vote in votes)
    used = {vote.label for _, vote in votes}
    ledger.votes.add_classes(n for n in (*labelling.new_classes, *matched.added) if n in used)
    n_corrections = len(votes) - len(first_votes)
    if n_corrections:
        ledger.votes.drop_unused_classes()
    rows = list({entry.number: entry for entry, _ in votes}.values())
    return Cast(first_votes, n_corrections, matched.new), rows


def mark_wanted_and_find_changes(
    ledger: Ledger, entries: Sequence[Entry], agree: int, is_review: bool
) -> dict[Entry, Settled]:
    """Note which of these rows want another vote, and return those whose state their votes change.

    A row that nobody asked for changes once it is settled or disputed, and a held one at once.
    """
    quorum = Quorum(agree, ledger.class_list().is_free)
    numbers = [entry.number for entry in entries]
    histories = ledger.votes.histories(numbers)
    is_drawn = (second_opinion_draws(numbers) < _SECOND_OPINIONS).tolist()
    changes = {}
    disputed = []
    second_opinions = []
    for entry, is_in_sample in zip(entries, is_drawn, strict=True):
        history = histories[entry.number]
        label = quorum.settled_label(history)
        if quorum.is_disputed(history):
            disputed.append(entry.number)
        elif is_in_sample and label is not None and entry.asked and _is_one_persons(history):
            second_opinions.append(entry.number)
        is_held = entry.is_held and not is_review
        becomes_seen = not entry.asked and entry.truth is None and quorum.makes_seen(history)
        if label != entry.truth or is_held or becomes_seen:
            changes[entry] = Settled(label, _settler(history, label))
    ledger.votes.set_wanted(numbers, disputed, second_opinions)
    return changes


def _is_one_persons(history: list[Vote]) -> bool:
    return history[0].by != NOBODY and len({person(vote.by) for vote in history}) == 1


def _settler(history: list[Vote], label: str | None) -> str | None:
    """Return the last person who gave the label."""
    names = [vote.by for vote in standing_votes(history) if vote.label == label]
    return (names and names[-1]) or None


def _matched(labelling: Labelling, class_list: ClassList) -> MatchedLabels:
    longest = _MAX_ANSWER if class_list.is_free else MAX_ID
    answers = np.array([entry.answer for entry in labelling.entries], dtype=object)
    for entry, label, answer in zip(labelling.entries, labelling.labels, answers, strict=True):
        if not is_text(label) or len(label) > max(longest, len(answer)):
            raise ValueError(
                f"Id {entry.id!r}: a label is text of up to {longest:,} characters, and no NUL."
            )
    if labelling.file_rows is not None:
        _refuse_slips(labelling.labels, labelling.file_rows, answers, class_list)
    return class_list.match(labelling.labels, answers)


def _refuse_slips(
    labels: Sequence[str], file_rows: Sequence[int], answers: Labels, class_list: ClassList
) -> None:
    """Refuse a file with labels that are near a class but are none, and name their rows."""
    rows_of = class_list.rows_of_unknown_labels(labels, answers)
    if class_list.is_free:
        slips = {label: slip_in_answer(label, answers[rows]) for label, rows in rows_of.items()}
    else:
        slips = {label: slip_in(label, class_list) for label in rows_of}
    if class_list.is_closed:
        slips = {label: slip or "none of the listed classes" for label, slip in slips.items()}
    lines = [
        f"{label[:60]!r} in row {listed([file_rows[at] for at in rows_of[label]])} is {slip}."
        for label, slip in slips.items()
        if slip
    ]
    if lines:
        more = [f"And {len(lines) - _SLIPS_TOLD:,} more."] if lines[_SLIPS_TOLD:] else []
        way_out = "Correct them. If one is meant, give --new-class NAME. No label was recorded."
        raise ValueError(
            "\n".join(["Some labels look like slips:", *lines[:_SLIPS_TOLD], *more, way_out])
        )


def _one_for_each_person(
    labelling: Labelling, labels: list[str], quorum: Quorum
) -> list[tuple[Entry, str, str]]:
    """Return each row, name and label once. One person's two labels for a row are refused."""
    given = list(zip(labelling.entries, labelling.names, labels, strict=True))
    first_places: dict[tuple[int, str], int] = {}
    for place, (entry, by, label) in enumerate(given):
        first = first_places.setdefault((entry.number, person(by)), place)
        if quorum.key(labels[first]) != quorum.key(label):
            file_rows = labelling.file_rows
            both = (
                f"{labels[at]!r} in row {file_rows[at]}" if file_rows else repr(labels[at])
                for at in (first, place)
            )
            hint = " If two people gave them, add a column `by` with their names." * (by == NOBODY)
            raise ConflictError(
                f"The id {entry.id!r} comes with two labels: {', and '.join(both)}.{hint}"
            )
    return [given[place] for place in first_places.values()]
