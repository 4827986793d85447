"""Forget rows of a stream: the old ones, or those of someone who asks. No verdict changes."""

import warnings
from typing import NamedTuple

import numpy as np

from demur._core.spelling import other_spelling
from demur._stream import reviewing
from demur._stream.auditor import Auditor
from demur._stream.database import StateError
from demur._stream.deployment import Deployment
from demur._stream.entries import GIVEN_UP, Entry
from demur._stream.fleet import Fleet
from demur._stream.labels import relabelled
from demur._stream.ledger import Ledger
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
        warnings.warn(
            f"Of the pruned rows, {pruned.waiting:,} still waited for a label and {pruned.held:,} "
            "were held. They have no final label, and can no longer get one.",
            stacklevel=1,
        )
    return state, pruned


def erase_rows(state: StreamState, ledger: Ledger, ids: list[str]) -> tuple[StreamState, Pruned]:
    """Forget the rows with these ids, and all that was learnt from them."""
    entries = entries_with(ledger, ids)
    state = letting_go(state, ledger, entries)
    state, pruned = _forget(state, ledger, [entry.number for entry in entries])
    return reviewing.resumed(state, ledger) if state.progress.review else state, pruned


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


def entries_with(ledger: Ledger, ids: list[str]) -> list[Entry]:
    """Return all rows that have these ids."""
    entries = ledger.named(ids)
    known = {entry.id for entry in entries}
    others = {name: other_spelling(name) for name in ids if name not in known}
    entries += ledger.named(list(set(others.values()) - known))
    known = {entry.id for entry in entries}
    if unknown := [name for name, other in others.items() if other not in known]:
        warnings.warn(
            f"{len(unknown):,} of these ids are unknown, such as {unknown[0]!r}: no such row "
            "was assessed, or it was pruned.",
            stacklevel=3,
        )
    return entries


def letting_go(state: StreamState, ledger: Ledger, entries: list[Entry]) -> StreamState:
    """Give up the audits among rows that will be erased, and drop a refit that read them."""
    audits = [entry for entry in entries if entry.accepted and entry.chance and entry.truth is None]
    state = relabelled(state, ledger, dict.fromkeys(audits, GIVEN_UP), None)
    return _without_refit_on(state, ledger, [entry.number for entry in entries])


def _without_refit_on(state: StreamState, ledger: Ledger, numbers: list[int]) -> StreamState:
    """A refit holds what it learnt, so the model that was given serves until the next one."""
    deployment = state.deployment
    if not ledger.has_learnable(numbers):
        return state
    if not deployment.refitted:
        # A change of model voids a refit that is running.
        return state.having(changes=state.progress.changes + 1, last_refit="")
    given = Deployment(deployment.given, None, deployment.given_predictor)
    return state.handed_over(given, ERASE, ledger, Fleet(ledger)).having(
        refit_tried_at=0,
        learnt_up_to=0,
        last_refit="The refit was dropped, as it had learnt from rows that were erased.",
    )


def _forget(state: StreamState, ledger: Ledger, numbers: list[int]) -> tuple[StreamState, Pruned]:
    before = state.progress
    ledger.forget(numbers)
    ledger.forget_rows_of_devices(numbers)
    n_held = ledger.count_rows("held") if state.progress.policy else 0
    state = state.having(waiting=ledger.count_rows("waiting"), held=n_held)
    if state.progress.policy:
        policy = state.progress.policy.draft()
        policy.await_at_most(ledger.count_waiting_referrals())
        state = state.having(policy=policy)
    pruned = Pruned(len(numbers), before.waiting - state.progress.waiting, before.held - n_held)
    if np.isin(state.window.quarantine.numbers, numbers).any():
        return state.without_recent_readings(), pruned
    return state.with_window_unstored(), pruned  # its traces reach further back
