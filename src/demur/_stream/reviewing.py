"""A review that is kept in a state: the ledger holds its rows, and its rounds follow from them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from demur._core.arrays import Mask
from demur._core.labels import UNLABELLED
from demur._data.rows import Rows
from demur._gate.guarantees.base import percent
from demur._gate.risk import Cues
from demur._gate.scorer import REASONS, Referral
from demur._review.progress import ReviewProgress, Terms
from demur._review.rounds import Outcome, Rounds
from demur._review.strata import Strata
from demur._stream.entries import GIVEN_UP, Entry, check_storable, entries_of, readings_to_keep
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.repeated_ids import ids_as_text
from demur._stream.state import REVIEW, StreamState


def open_review(
    state: StreamState,
    ledger: Ledger,
    terms: Terms,
    batches: Iterable[Rows],
    digest: bytes,
    id_column: str,
) -> StreamState:
    """Start the review of the files that have this digest, unless the state holds it already."""
    if not state.last_row:
        ledger.keep("reviewed", digest.hex())
        return _start(state, ledger, terms, batches, id_column)
    review = state.progress.review
    if review is None:
        raise ValueError("This state holds a stream. Name a new one for the review.")
    if ledger.kept("reviewed") != digest.hex():
        raise ValueError("This state holds the review of other files. Name a new one.")
    if replace(terms, secret=review.terms.secret, agree=review.terms.agree) != review.terms:
        raise ValueError(
            f"This review was drawn for {review.terms.target}, with "
            f"{percent(review.terms.level)} confidence, and its promise cannot change."
        )
    return state


def _start(
    state: StreamState, ledger: Ledger, terms: Terms, batches: Iterable[Rows], id_column: str
) -> StreamState:
    """Enter all rows of a file in an empty ledger, and draw the first round."""
    state = state.with_progress(state.progress.with_review(ReviewProgress(terms, 0)))
    state = state.store_version(ledger, REVIEW)
    parts = []
    n_rows = 0
    for rows in batches:
        if rows.id is not None:
            state = state.with_progress(state.progress.with_id_column(id_column))
        parts.append(_store_rows(state, ledger, rows, n_rows))
        n_rows += len(rows)
    if not n_rows:
        raise ValueError("There is no row to review.")
    score, keys, is_referred = map(np.concatenate, zip(*parts, strict=True))
    strata = Strata.of(Cues(score, keys))
    ledger.keep("strata", strata)
    rounds = Rounds.unseen(ReviewProgress(terms, n_rows), strata)
    rounds.refer(is_referred)
    quarantine = replace(state.window.quarantine, rows_seen=n_rows)
    state = replace(state, window=replace(state.window, quarantine=quarantine))
    return state.with_progress(_advance(state.progress, ledger, rounds, np.zeros(n_rows, bool)))


def _store_rows(
    state: StreamState, ledger: Ledger, rows: Rows, n_before: int
) -> tuple[np.ndarray, ...]:
    """Store rows as undecided. Return their scores, their keys, and which the model refers."""
    deployment = state.deployment
    predictor = deployment.predictor
    rows = predictor.with_segment_numbers(rows)
    check_storable(rows)
    result = predictor.assess(rows, watch=False, limits_only=not deployment.has_floors)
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
    ledger.add(entries_of(version, rows, undecided, nothing, nothing, ids_as_text(ids), None))
    ledger.add_readings(numbers.tolist(), readings_to_keep(predictor.scorer.layout, rows, result))
    cues = Cues.of(result.score, result.label, result.segment, rows.device)
    return *cues, result.referral != Referral.NONE


def count_labels_in_review(
    progress: Progress, ledger: Ledger, changes: dict[Entry, str | None]
) -> Progress:
    """Count labels that were just stored, and draw the next round if no row waits any more.

    `changes` has each entry as it was before, with its new label, or None if that was taken back.
    """
    review = progress.review
    assert review is not None
    unasked = [entry for entry in changes if not entry.asked]
    ledger.ask((len(review.stakes), np.nan, entry.number) for entry in unasked)
    before = [entry.truth for entry in changes if entry.asked]
    after = list(changes.values())
    waiting = review.waiting + after.count(None) - before.count(None)
    given_up = review.given_up + after.count(GIVEN_UP) - before.count(GIVEN_UP)
    labelled = review.rows - (review.unseen - len(unasked)) - waiting - given_up
    review = replace(review, waiting=waiting, given_up=given_up, labelled=labelled, most_wrong=None)
    progress = progress.with_review(review)
    return progress if waiting else resume_review(progress, ledger)


def resume_review(progress: Progress, ledger: Ledger) -> Progress:
    """Read the rounds from the ledger, and go on as far as its labels allow."""
    assert progress.review is not None
    ledger.give_up_erased(UNLABELLED)
    rounds = Rounds.unseen(progress.review, ledger.required("strata"))
    seen = np.array(ledger.seen_rows(), dtype=float).reshape(-1, 6)
    rows = seen[:, 0].astype(int) - 1
    rounds.round[rows] = seen[:, 1]
    rounds.chance[rows] = seen[:, 2]
    outcomes = [Outcome.WAITING, Outcome.GIVEN_UP, Outcome.RIGHT]
    rounds.outcome[rows] = np.select(list(seen[:, 3:].T == 1), outcomes, Outcome.WRONG)
    return _advance(progress, ledger, rounds, rounds.outcome != Outcome.UNSEEN)


def _advance(progress: Progress, ledger: Ledger, rounds: Rounds, was_asked: Mask) -> Progress:
    """End the review or draw its next round, and have the ledger ask for the rows that it drew."""
    asked_again = (rounds.advance() + 1).tolist()
    if asked_again:
        ledger.votes.drop(asked_again)
        ledger.set_truths((None, None, number) for number in asked_again)
        ledger.sign_labels((None, None, number) for number in asked_again)
    rows = np.flatnonzero((rounds.outcome == Outcome.WAITING) & ~was_asked)
    columns = rounds.round[rows], rounds.chance[rows], rows + 1
    ledger.ask(zip(*(column.tolist() for column in columns), strict=True))
    progress = progress.with_review(rounds.progress)
    return resume_review(progress, ledger) if ledger.give_up_erased(UNLABELLED) else progress


def decision_of(review: ReviewProgress, truth: str | None) -> dict[str, object]:
    """Return the columns of a row's decision that follow from the review."""
    if truth is not None:
        return {"accepted": False, "why_referred": REASONS[Referral.LABELLED]}
    why = Referral.NONE if review.is_met else Referral.IN_REVIEW
    return {"accepted": review.is_met, "why_referred": REASONS[why]}
