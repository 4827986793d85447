"""A review that is kept in a state: the ledger holds its rows, and its rounds follow from them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.class_list import ClassList
from demur._core.labels import UNLABELLED, listed_codes
from demur._core.spelling import as_text, texts_of
from demur._data.rows import Rows
from demur._gate.assessment import Assessment
from demur._gate.guarantees.base import percent
from demur._gate.risk import Cues
from demur._gate.scorer import REASONS, Referral
from demur._review.lot import Lot
from demur._review.progress import ReviewProgress
from demur._review.rounds import Outcome, Rounds, outcomes_where
from demur._review.shares import shares_of
from demur._review.terms import Terms
from demur._stream.entries import (
    GIVEN_UP,
    Entry,
    blanks_of,
    check_storable,
    entries_of,
    readings_to_keep,
)
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.repeated_ids import ids_as_text
from demur._stream.state import REVIEW, StreamState


@dataclass(frozen=True)
class ReviewedFile:
    """The rows to review, with what they are known by."""

    batches: Iterable[Rows]
    digest: bytes  # of the files
    id_column: str
    segment_column: str | None = None
    # Of a log whose answers have them beside them: each row's probability, by class.
    probabilities: Mapping[str, Floats] = field(default_factory=dict)


def open_review(
    state: StreamState, ledger: Ledger, terms: Terms, file: ReviewedFile
) -> StreamState:
    """Start the review of a file, unless the state holds it already."""
    if not state.last_row:
        ledger.keep("reviewed", file.digest.hex())
        ledger.keep("segment_column", terms.by_segment and file.segment_column)
        return _start(state, ledger, terms, file)
    review = state.progress.review
    if review is None:
        raise ValueError("This state holds a stream. Name a new one for the review.")
    if ledger.kept("reviewed") != file.digest.hex():
        raise ValueError("This state holds the review of other files. Name a new one.")
    if replace(terms, secret=review.terms.secret, agree=review.terms.agree) != review.terms:
        raise ValueError(
            f"This review was drawn for {review.terms.in_words}, with "
            f"{percent(review.terms.level)} confidence, and its promise cannot change."
        )
    if (drawn_for := ledger.kept("segment_column")) and drawn_for != file.segment_column:
        raise ValueError(
            f"This review was drawn for each value of {drawn_for!r}, and says nothing of those of "
            f"{file.segment_column!r}. Name a new state."
        )
    return state


def _start(state: StreamState, ledger: Ledger, terms: Terms, file: ReviewedFile) -> StreamState:
    """Enter all rows of a file in an empty ledger, and draw the first round."""
    state = state.with_progress(state.progress.with_review(ReviewProgress(terms, 0)))
    state = state.store_version(ledger, REVIEW)
    class_list = ledger.class_list().extended(file.probabilities)
    ledger.keep("classes", class_list)
    missed = terms.missed_classes
    parts = []
    n_rows = 0
    for rows in file.batches:
        if rows.id is not None:
            state = state.with_progress(state.progress.with_id_column(file.id_column))
        result, blanks = _store_rows(state, ledger, rows, n_rows)
        state = state.with_progress(state.progress.with_columns(blanks))
        parts.append(_Part.of(result, rows, class_list, missed))
        n_rows += len(rows)
    if not n_rows:
        raise ValueError("There is no row to review.")

    whole = _Part._make(map(np.concatenate, zip(*parts, strict=True)))
    own = zip(missed, whole.probabilities.T, strict=True)
    probabilities = {name: chance for name, chance in own if not np.isnan(chance).all()}
    beside = class_list.spelt(file.probabilities)
    probabilities |= dict(zip(beside, file.probabilities.values(), strict=True))
    segment = whole.segment if terms.by_segment else None
    cues = Cues(whole.score, whole.keys)
    lot = Lot.of(terms, cues, whole.answer, class_list, segment, probabilities)
    ledger.keep("strata", lot)
    rounds = Rounds.unseen(ReviewProgress(terms, n_rows), lot)
    rounds.refer(whole.is_referred)
    # A state's `last_row` is the quarantine's count, though a review quarantines nothing.
    quarantine = replace(state.window.quarantine, rows_seen=n_rows)
    state = replace(state, window=replace(state.window, quarantine=quarantine))
    return state.with_progress(_advance(state.progress, ledger, rounds, np.zeros(n_rows, bool)))


def _store_rows(
    state: StreamState, ledger: Ledger, rows: Rows, n_before: int
) -> tuple[Assessment, dict[str, Any]]:
    """Store rows as undecided, and return what the model makes of them, and their blank cells."""
    deployment = state.deployment
    predictor = deployment.predictor
    segment = rows.segment
    # A review's segments need not be those of a certificate.
    rows = predictor.with_segment_numbers(
        rows if predictor.segments else replace(rows, segment=None)
    )
    check_storable(rows)
    result = predictor.assess(rows, watch=False, limits_only=not deployment.has_floors)
    result = result if segment is None or predictor.segments else replace(result, segment=segment)
    numbers = n_before + 1 + np.arange(len(rows))
    ids = numbers if rows.id is None else rows.id
    nothing = np.zeros(len(rows), dtype=bool)
    referral = np.full(len(rows), Referral.IN_REVIEW)
    undecided = replace(
        result,
        referral=referral,
        accepted=nothing,
        why_referred=REASONS[referral],
        audit_chance=np.full(len(rows), np.nan),
        id=ids,
        stream_row=numbers,
        device=rows.device,
        certificate=None,
        shortlisted=None,
    )
    version = state.progress.version
    ledger.add_rows(entries_of(version, rows, undecided, nothing, nothing, ids_as_text(ids), None))
    ledger.add_readings(numbers.tolist(), readings_to_keep(predictor.scorer.layout, rows, result))
    return result, blanks_of(undecided.columns())


class _Part(NamedTuple):
    """What the draws need to know of a batch."""

    score: Floats
    keys: Ints
    is_referred: Mask
    answer: Labels
    segment: Labels
    probabilities: Floats  # (rows, missed classes), with NaN where the model gives none

    @classmethod
    def of(
        cls, result: Assessment, rows: Rows, class_list: ClassList, missed: list[str]
    ) -> "_Part":
        cues = Cues.of(result.score, result.label, result.segment, rows.device)
        probabilities = np.full((len(rows), len(missed)), np.nan)
        if missed and result.classes is not None and result.probabilities is not None:
            for column, name in enumerate(class_list.spelt(map(str, result.classes))):
                if name in missed:
                    probabilities[:, missed.index(name)] = result.probabilities[:, column]
        nothing = np.full(len(rows), "")
        return cls(
            *cues,
            is_referred=result.referral != Referral.NONE,
            answer=texts_of(result.label) if missed else nothing,
            segment=nothing if rows.segment is None else rows.segment,
            probabilities=probabilities,
        )


def count_labels_in_review(
    progress: Progress, ledger: Ledger, changes: dict[Entry, str | None]
) -> Progress:
    """Count labels that were just stored, and draw the next round if no row waits any more.

    `changes` has each entry as it was before, with its new label, or None if that was taken back.
    """
    review = progress.review
    assert review is not None
    unasked = [entry for entry in changes if not entry.asked]
    ledger.ask((review.n_rounds, np.nan, entry.number) for entry in unasked)
    # The counts move by these changes alone, so that a label need not read every row.
    before = [entry.truth for entry in changes if entry.asked]
    after = list(changes.values())
    review = replace(
        review.reopened(),
        waiting=review.waiting + after.count(None) - before.count(None),
        given_up=review.given_up + after.count(GIVEN_UP) - before.count(GIVEN_UP),
        labelled=review.labelled + sum(map(bool, after)) - sum(map(bool, before)),
    )
    progress = progress.with_review(review)
    return progress if review.waiting else resume_review(progress, ledger)


def resume_review(progress: Progress, ledger: Ledger) -> Progress:
    """Go on as far as the ledger's labels allow."""
    assert progress.review is not None
    ledger.give_up_erased(UNLABELLED)
    rounds = _read_rounds(progress.review, ledger)
    return _advance(progress, ledger, rounds, rounds.outcome != Outcome.UNSEEN)


def _read_rounds(review: ReviewProgress, ledger: Ledger) -> Rounds:
    rounds = Rounds.unseen(review, ledger.required("strata"))
    seen = np.array(ledger.seen_rows(), dtype=float).reshape(-1, 6)
    number, round_number, chance, is_waiting, is_given_up, is_right = seen.T
    rows = number.astype(int) - 1
    rounds.round[rows] = round_number
    rounds.chance[rows] = chance
    rounds.outcome[rows] = outcomes_where(is_waiting == 1, is_given_up == 1, is_right == 1)
    if classes := rounds.lot.classes:
        numbers, _, truths = _seen_labels(ledger)
        texts = np.array([truth or "" for truth in truths], dtype=object)
        rounds.truth[numbers - 1] = listed_codes(texts, list(classes), ledger.class_list())
        for erased, code in (ledger.kept("erased") or {}).items():
            rounds.truth[erased - 1] = code
    return rounds


def keep_codes_of_erased(review: ReviewProgress, ledger: Ledger, numbers: list[int]) -> None:
    """Store whether rows that are about to be erased are of a missed class, as the bound needs."""
    if review.terms.max_miss:
        codes = _read_rounds(review, ledger).truth[np.array(numbers, dtype=int) - 1].tolist()
        ledger.keep(
            "erased", (ledger.kept("erased") or {}) | dict(zip(numbers, codes, strict=True))
        )


def _seen_labels(ledger: Ledger) -> tuple[Ints, list[str], list[str | None]]:
    """Return the number, answer and truth of each row that was asked for, and not erased."""
    seen = ledger.seen_labels()
    numbers = np.array([number for number, _, _ in seen], dtype=int)
    return numbers, [as_text(said) for _, said, _ in seen], [truth for _, _, truth in seen]


def shares_in(review: ReviewProgress, ledger: Ledger) -> dict[str, Any] | None:
    """Estimate each class's share, unless answers are free, or erased rows spoil the sample."""
    class_list = ledger.class_list()
    counts = {as_text(said): count for said, count in ledger.count_answers()}
    if class_list.is_free or sum(counts.values()) < review.rows:
        return None
    n_said = Counter(dict.fromkeys(class_list.names, 0))
    for name, count in zip(class_list.spelt(counts), counts.values(), strict=True):
        n_said[name] += count
    numbers, answers, truths = _seen_labels(ledger)
    spelt = class_list.spelt(truth or "" for truth in truths).tolist()
    rounds = _read_rounds(review, ledger)
    return shares_of(rounds, n_said, numbers - 1, class_list.spelt(answers).tolist(), spelt)


def _advance(progress: Progress, ledger: Ledger, rounds: Rounds, was_asked: Mask) -> Progress:
    """End the review or draw its next round, and have the ledger ask for the rows that it drew."""
    asked_again = (rounds.advance() + 1).tolist()
    if asked_again:
        ledger.votes.drop(asked_again)
        ledger.set_truths((None, None, number) for number in asked_again)
        ledger.store_labellers((None, None, number) for number in asked_again)
    rows = np.flatnonzero((rounds.outcome == Outcome.WAITING) & ~was_asked)
    columns = rounds.round[rows], rounds.chance[rows], rows + 1
    ledger.ask(zip(*(column.tolist() for column in columns), strict=True))
    progress = progress.with_review(rounds.progress)
    # Erased rows that were drawn are given up at once, which may end this round too.
    has_given_up = ledger.give_up_erased(UNLABELLED)
    return resume_review(progress, ledger) if has_given_up else progress


def outcomes_of(review: ReviewProgress, truths: list[str | None]) -> dict[str, list[Any]]:
    """Return the columns of rows' decisions that follow from the review."""
    is_met = review.is_met
    unseen = str(REASONS[Referral.NONE if is_met else Referral.IN_REVIEW])
    seen = str(REASONS[Referral.LABELLED])
    return {
        "accepted": [is_met and truth is None for truth in truths],
        "why_referred": [unseen if truth is None else seen for truth in truths],
    }
