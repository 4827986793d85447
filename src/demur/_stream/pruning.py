"""Forget rows of a stream: the old ones, or those of someone who asks. No verdict changes."""

import warnings

import numpy as np

from demur._core.spelling import other_spelling
from demur._stream.auditor import Auditor
from demur._stream.deployment import Deployment
from demur._stream.entries import GIVEN_UP, Entry
from demur._stream.fleet import Fleet
from demur._stream.labels import relabelled
from demur._stream.ledger import Ledger
from demur._stream.state import ERASE, StreamState


def old_rows(ledger: Ledger, up_to: int) -> list[int]:
    """The rows that a verdict names stay, and so do audits that wait for a label."""
    auditors = (Auditor(ledger, number) for number in ledger.version_numbers())
    return ledger.old_rows(
        up_to, [row for auditor in auditors for row in auditor.rows_in_verdict()]
    )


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


def forgetting(state: StreamState, ledger: Ledger, numbers: list[int]) -> StreamState:
    ledger.forget(numbers)
    ledger.forget_rows_of_devices(numbers)
    n_held = ledger.count_rows("held") if state.progress.policy else 0
    state = state.having(waiting=ledger.count_rows("waiting"), held=n_held)
    if np.isin(state.window.quarantine.numbers, numbers).any():
        return state.without_recent_readings()
    return state.with_window_unstored()  # its traces reach further back
