"""What happened along a stream's rows, in steps, for the charts of its status."""

import math
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats
from demur._stream.ledger import Change, Ledger
from demur._stream.state import START


@dataclass(frozen=True)
class StepCounts:
    # For each step:
    rows: Floats
    accepted: Floats
    labelled: Floats
    audited: Floats  # the accepted rows that its answered audits stand for
    wrong: Floats  # those that its wrong audits stand for

    times: list[int | None]  # of the first row and the last, in seconds since 1970
    changes: list[Change]  # of the model


def count_by_step(ledger: Ledger, last_row: int, step: int) -> StepCounts:
    counts = np.zeros((math.ceil(max(last_row, 1) / step), 5))
    for at, is_labelled, is_wrong, rows, accepted, audits in ledger.counts_by_step(step):
        counts[at, :2] += rows, accepted
        if is_labelled:
            counts[at, 2:] += rows, audits, audits * is_wrong
    ends = map(ledger.entry, (1, last_row))
    rows, accepted, labelled, audited, wrong = counts.T
    return StepCounts(
        rows=rows,
        accepted=accepted,
        labelled=labelled,
        audited=audited,
        wrong=wrong,
        times=[entry.decided_at if entry else None for entry in ends],
        changes=[change for change in ledger.changes() if change.cause != START],
    )
