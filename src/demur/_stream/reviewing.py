"""A review as a ledger's policy. Its rows are in the ledger, and its standing in the progress."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from demur._core.arrays import Mask
from demur._core.labels import UNLABELLED
from demur._data.rows import Rows
from demur._gate.guarantees.base import percent
from demur._gate.risk import Cues
from demur._gate.scorer import REASONS, Referral
from demur._review.rounds import Outcome, Rounds
from demur._review.standing import Standing, Terms
from demur._review.strata import Strata
from demur._stream.entries import GIVEN_UP, Entry, check_storable, entries_of, readings_to_keep
from demur._stream.ledger import Ledger
from demur._stream.recall import names_of
from demur._stream.state import REVIEW, StreamState


def opened(
    state: StreamState, ledger: Ledger, terms: Terms, batches: Iterable[Rows], digest: bytes
) -> StreamState:
    """Start the review of the files that have this digest, unless the state holds it already."""
    if not state.last_row:
        ledger.keep("reviewed", digest.hex())
        return _started(state, ledger, terms, batches)
    standing = state.progress.review
    if standing is None:
        raise ValueError("This state holds a stream. Name a new one for the review.")
    if ledger.kept("reviewed") != digest.hex():
        raise ValueError("This state holds the review of other files. Name a new one.")
    if replace(terms, secret=standing.terms.secret) != standing.terms:
        raise ValueError(
            f"This review was drawn for {standing.terms.target}, with "
            f"{percent(standing.terms.level)} confidence, and its promise cannot change."
        )
    return state


def _started(
    state: StreamState, ledger: Ledger, terms: Terms, batches: Iterable[Rows]
) -> StreamState:
    """Enter all rows of a file in an empty ledger, and draw the first round."""
    state = state.having(review=Standing(terms, 0)).entered_in(ledger, REVIEW)
    parts = []
    n_rows = 0
    for rows in batches:
        parts.append(_entered(state, ledger, rows, n_rows))
        n_rows += len(rows)
    if not n_rows:
        raise ValueError("There is no row to review.")
    score, keys, is_referred = map(np.concatenate, zip(*parts, strict=True))
    strata = Strata.of(Cues(score, keys))
    ledger.keep("strata", strata)
    rounds = Rounds.unseen(Standing(terms, n_rows), strata)
    rounds.refer(is_referred)
    quarantine = replace(state.window.quarantine, rows_seen=n_rows)
    state = replace(state, window=replace(state.window, quarantine=quarantine))
    return _advanced(state, ledger, rounds, np.zeros(n_rows, dtype=bool))


def _entered(
    state: StreamState, ledger: Ledger, rows: Rows, n_before: int
) -> tuple[np.ndarray, ...]:
    """Return the rows' cues, and which the model itself refers. No row affects another."""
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
    ledger.add(entries_of(version, rows, undecided, nothing, nothing, names_of(ids), None))
    ledger.add_readings(numbers.tolist(), readings_to_keep(predictor.scorer.layout, rows, result))
    cues = Cues.of(result.score, result.label, result.segment, rows.device)
    return *cues, result.referral != Referral.NONE


def after_labels(
    state: StreamState, ledger: Ledger, changes: dict[Entry, str | None]
) -> StreamState:
    """Each entry is as it was, with its new label. None has taken its label back."""
    standing = state.progress.review
    assert standing is not None
    unasked = [entry for entry in changes if not entry.asked]
    ledger.ask((len(standing.stakes), np.nan, entry.number) for entry in unasked)
    before = [entry.truth for entry in changes if entry.asked]
    after = list(changes.values())
    waiting = standing.waiting + after.count(None) - before.count(None)
    given_up = standing.given_up + after.count(GIVEN_UP) - before.count(GIVEN_UP)
    labelled = standing.rows - (standing.unseen - len(unasked)) - waiting - given_up
    standing = replace(
        standing, waiting=waiting, given_up=given_up, labelled=labelled, most_wrong=None
    )
    return _having(state, standing) if waiting else resumed(_having(state, standing), ledger)


def resumed(state: StreamState, ledger: Ledger) -> StreamState:
    """Read the rounds from the ledger, and go on as far as its labels allow."""
    assert state.progress.review is not None
    ledger.give_up_erased(UNLABELLED)
    rounds = Rounds.unseen(state.progress.review, ledger.required("strata"))
    seen = np.array(ledger.seen_rows(), dtype=float).reshape(-1, 6)
    rows = seen[:, 0].astype(int) - 1
    rounds.round[rows] = seen[:, 1]
    rounds.chance[rows] = seen[:, 2]
    outcomes = [Outcome.WAITING, Outcome.GIVEN_UP, Outcome.RIGHT]
    rounds.outcome[rows] = np.select(list(seen[:, 3:].T == 1), outcomes, Outcome.WRONG)
    return _advanced(state, ledger, rounds, rounds.outcome != Outcome.UNSEEN)


def _advanced(state: StreamState, ledger: Ledger, rounds: Rounds, was_asked: Mask) -> StreamState:
    given_up = rounds.rows_with(Outcome.GIVEN_UP)
    rounds.advance()
    is_waiting = rounds.outcome == Outcome.WAITING
    asked_again = (given_up[is_waiting[given_up]] + 1).tolist()
    ledger.set_truths((None, None, number) for number in asked_again)
    ledger.sign_labels(asked_again, None, None)
    rows = np.flatnonzero(is_waiting & ~was_asked)
    columns = rounds.round[rows], rounds.chance[rows], rows + 1
    ledger.ask(zip(*(column.tolist() for column in columns), strict=True))
    state = _having(state, rounds.standing)
    return resumed(state, ledger) if ledger.give_up_erased(UNLABELLED) else state


def _having(state: StreamState, standing: Standing) -> StreamState:
    n_seen = standing.labelled + standing.given_up
    rest = "accepted" if standing.is_met else REASONS[Referral.IN_REVIEW]
    outcomes = {REASONS[Referral.LABELLED]: n_seen, rest: standing.rows - n_seen}
    return state.having(review=standing, outcomes=outcomes, waiting=standing.waiting, labels=n_seen)


def decision_of(standing: Standing, truth: str | None) -> dict[str, object]:
    """Return the columns of a row's decision that the review settles."""
    if truth is not None:
        return {"accepted": False, "why_referred": REASONS[Referral.LABELLED]}
    why = Referral.NONE if standing.is_met else Referral.IN_REVIEW
    return {"accepted": standing.is_met, "why_referred": REASONS[why]}
