"""Forget rows of a stream: the old ones, or those of someone who asks. No verdict changes."""

from typing import NamedTuple

import numpy as np

from demur._core.notes import warn
from demur._core.spelling import other_spelling
from demur._stream.auditor import Auditor
from demur._stream.database import StateError
from demur._stream.deployment import Deployment
from demur._stream.entries import GIVEN_UP, Entry
from demur._stream.fleet import Fleet
from demur._stream.labels import Settled, store_labels
from demur._stream.ledger import Ledger
from demur._stream.reviewing import keep_codes_of_erased, resume_review
from demur._stream.state import ERASE, StreamState


class Pruned(NamedTuple):
    """How many rows were pruned, and how many of those waited for a label or were held."""

    rows: int
    waiting: int = 0
    held: int = 0


def prune_old_rows(state: StreamState, ledger: Ledger, keep: int) -> tuple[StreamState, Pruned]:
    """Forget all but the newest rows. Those that a verdict names stay, as do waiting audits.

    A review's rows and labels are its finished file, so it forgets only readings and context.
    """
    up_to = state.last_row - keep
    if review := state.progress.review:
        if not review.is_met:
            raise ValueError(
                "A review may ask for any of its rows until it is done and met. Prune it then."
            )
        return state, Pruned(ledger.drop_old_readings(up_to))
    auditors = (Auditor(ledger, number) for number in ledger.version_numbers())
    spared = [row for auditor in auditors for row in auditor.rows_in_verdict()]
    ledger.forget_runs(up_to)
    state, pruned = _forget(state, ledger, ledger.old_rows(up_to, spared))
    if pruned.waiting or pruned.held:
        warn(
            f"Of the pruned rows, {pruned.waiting:,} still waited for a label and {pruned.held:,} "
            "were held. They have no final label, and can no longer get one.",
        )
    return state, pruned


def erase_rows(state: StreamState, ledger: Ledger, ids: list[str]) -> tuple[StreamState, Pruned]:
    """Forget the rows with these ids, give up the audits among them, and drop what they taught."""
    entries = _entries_with(ledger, ids)
    numbers = [entry.number for entry in entries]
    audits = [entry for entry in entries if entry.accepted and entry.chance and entry.truth is None]
    progress = store_labels(state.progress, ledger, dict.fromkeys(audits, Settled(GIVEN_UP)))
    state = state.with_progress(progress)
    if progress.review:
        keep_codes_of_erased(progress.review, ledger, numbers)
    if ledger.has_learnable(numbers):
        state = _drop_refit(state, ledger)
    state, pruned = _forget(state, ledger, numbers)
    if state.progress.review:
        state = state.with_progress(resume_review(state.progress, ledger))
    return state, pruned


def scrub(ledger: Ledger, pruned: Pruned) -> None:
    """Take what was pruned off the disk, once its transaction has ended."""
    try:
        ledger.database.scrub()
    except StateError as error:
        raise StateError(
            f"{pruned.rows:,} rows were erased from the state {ledger.database.path} for good, but "
            f"their bytes may still be on the disk ({error.__cause__ or error}). Prune again once "
            "no other run reads the state, and the disk has room for a copy of it."
        ) from error


def _entries_with(ledger: Ledger, ids: list[str]) -> list[Entry]:
    """Return all rows that have these ids."""
    entries = ledger.entries_with(ids)
    known = {entry.id for entry in entries}
    others = {name: other_spelling(name) for name in ids if name not in known}
    entries += ledger.entries_with(list(set(others.values()) - known))
    known = {entry.id for entry in entries}
    if unknown := [name for name, other in others.items() if other not in known]:
        warn(
            f"{len(unknown):,} of these ids are unknown, such as {unknown[0]!r}: no such row "
            "was assessed, or it was pruned.",
        )
    return entries


def _drop_refit(state: StreamState, ledger: Ledger) -> StreamState:
    """Go back to the model that was given, since a refit holds what it has learnt."""
    deployment = state.deployment
    if not deployment.refitted:
        return state.with_progress(state.progress.with_refit_voided())
    given = Deployment(deployment.given, None, deployment.given_predictor)
    state = state.hand_over(given, ERASE, ledger, Fleet(ledger.devices))
    return state.with_progress(state.progress.with_refit_dropped())


def _forget(state: StreamState, ledger: Ledger, numbers: list[int]) -> tuple[StreamState, Pruned]:
    before = state.progress
    ledger.forget(numbers)
    ledger.devices.forget_rows(numbers)
    after = before.after_pruning(
        n_waiting=ledger.count_rows("waiting"),
        n_waiting_referrals=ledger.count_waiting_referrals(),
        n_held=ledger.count_rows("held") if before.policy else 0,
    )
    pruned = Pruned(len(numbers), before.waiting - after.waiting, before.held - after.held)
    state = state.with_progress(after)
    if np.isin(state.window.quarantine.numbers, numbers).any():
        return state.without_recent_readings(), pruned
    return state.with_window_unstored(), pruned  # its traces reach further back
