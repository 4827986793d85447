"""Enter decided rows in the ledger."""

from collections import Counter
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from demur._core.arrays import Ints
from demur._core.spelling import texts_of
from demur._gate.assessment import Assessment, columns_of
from demur._gate.scorer import REASONS, Referral
from demur._inputs.batch import Batch
from demur._stream.ledger import answer_as_json, readings_of
from demur._stream.policies import Ruled
from demur._stream.sampling import NO_MARKING
from demur._stream.stream import Stream


def enter(
    stream: Stream,
    batch: Batch,
    result: Assessment,
    ruled: Ruled,
    predicted: Ints,
    names: list[str],
    digests: list[bytes] | None,
) -> None:
    ledger, auditor, memory = stream.needed_ledger(), stream.auditor, stream.now.memory
    accepted, numbers = (
        ruled.referral == Referral.NONE,
        stream.last_row + np.arange(1 - len(batch), 1),
    )
    asked, groups = ~accepted | ruled.audited, batch.roles.get("groups")
    groups = None if groups is None else texts_of(groups)
    marks = np.full(len(batch), NO_MARKING) if ruled.drawn is None else 1 * (ruled.drawn & accepted)
    segment = batch.roles.get("segment", np.zeros(len(batch), dtype=int))
    # While the line is stopped, it is not the certified gate that refers rows.
    counted, last_counted = np.zeros(len(batch), dtype=bool), memory.last_counted
    if not memory.is_stopped:
        counted, last_counted = auditor.counted(
            ruled.drawn, groups is not None, int(numbers[0]), result.score, last_counted
        )
        counted = counted if groups is None else np.full(len(batch), None)
    facts = (
        own.tolist()
        for own in (predicted, segment, accepted, asked, marks, counted, ruled.chance, result.score)
    )
    who = names, digests or repeat(None), repeat(None) if groups is None else groups.tolist()
    ids = names if np.asarray(result.id).dtype.kind == "M" else result.id
    answers = map(answer_as_json, as_rows({"id": ids} | columns_of(result)))
    place = numbers.tolist(), repeat(auditor.number)
    ledger.add(zip(*place, *facts, *who, repeat(None), answers, strict=False))
    if memory.keeps_readings and len(rows := np.flatnonzero(asked)):
        schema = stream.now.models.follower.predictor.scorer.schema
        ledger.add_readings(numbers[rows].tolist(), readings_of(schema, batch.cells.take(rows)))
    auditor.after_decisions(stream.last_row)
    stream.remember(waiting=memory.waiting + int(asked.sum()), last_counted=last_counted)


def as_rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    plain = (own.tolist() if isinstance(own, np.ndarray) else own for own in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*plain, strict=True)]


def withdraw(stream: Stream, numbers: list[int]) -> None:
    """Take back the referrals of a cascade's rows whose references have now come."""
    if not numbers:
        return
    ledger, memory = stream.needed_ledger(), stream.now.memory
    for decider in ledger.withdraw(numbers):
        replace(stream.auditor, number=decider).after_changes(numbers)
    outcomes = Counter(memory.outcomes) - Counter(
        {REASONS[Referral.NEEDS_REFERENCES]: len(numbers)}
    )
    again, waiting = memory.decided_again + len(numbers), memory.waiting - len(numbers)
    stream.remember(outcomes=dict(outcomes), decided_again=again, waiting=waiting)
