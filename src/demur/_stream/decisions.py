"""Decisions as they enter the ledger, and as they are taken out of it to be made anew."""

import numpy as np

from demur._data.rows import Rows
from demur._gate.assessment import Assessment
from demur._gate.scorer import Referral
from demur._stream.adaptive import HELD
from demur._stream.auditor import Auditor
from demur._stream.entries import Entry, blanks_of, entries_of, readings_to_keep
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.repeated_ids import digests_of
from demur._stream.state import StreamState


def store_decisions(
    state: StreamState,
    auditor: Auditor,
    rows: Rows,
    result: Assessment,
    ids: list[str],
    digests: list[bytes] | None,
) -> Progress:
    """Store new decisions, with the readings of those that a person may be asked about."""
    ledger = auditor.ledger
    progress = state.progress
    assert result.stream_row is not None
    # While the line is stopped, it is not the certified gate that refers rows.
    counted = np.zeros(len(rows), dtype=bool)
    last_counted = progress.last_counted
    if not progress.is_stopped:
        is_grouped = rows.group is not None
        first_row = int(result.stream_row[0])
        counted, last_counted = auditor.choose_counted(
            result.drawn, is_grouped, first_row, result.score, last_counted
        )
    layout = state.deployment.predictor.scorer.layout
    is_held = result.referral == HELD
    if is_held.any():
        digests = digests or digests_of(layout, rows)  # by which they are known again
        counted &= ~is_held
    is_kept = (result.referral != Referral.NONE) | result.audited
    asked = is_kept & ~is_held
    # Which row of a group counts is chosen later.
    is_open = rows.group is not None and not progress.is_stopped
    ledger.add_rows(
        entries_of(auditor.number, rows, result, asked, None if is_open else counted, ids, digests)
    )
    if progress.keeps_readings and is_kept.any():
        kept = np.flatnonzero(is_kept)
        readings = readings_to_keep(layout, rows.take(kept), result.take(kept))
        ledger.add_readings(result.stream_row[is_kept].tolist(), readings)
    auditor.seal_full_blocks(state.last_row)
    progress = progress.with_columns(blanks_of(result.columns()))
    return progress.after_storing(int(asked.sum()), int(is_held.sum()), last_counted)


def withdraw_decisions(progress: Progress, ledger: Ledger, entries: list[Entry]) -> Progress:
    """Take back decisions that are about to be made anew."""
    if not entries:
        return progress
    numbers = [entry.number for entry in entries]
    for version in ledger.withdraw(numbers):
        Auditor(ledger, version).reseal_blocks_of(numbers)
    n_held = sum(entry.is_held for entry in entries)
    return progress.after_withdrawal(n_referred=len(entries) - n_held, n_held=n_held)
