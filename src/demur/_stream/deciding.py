"""Decide the next rows of a stream, and enter them in its ledger."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import RowError
from demur._core.spelling import texts_of
from demur._gate.assessment import Assessment, columns_of, joined, reordered
from demur._gate.estimator import is_fitted, predictor_of, read_for
from demur._gate.scorer import REASONS, Referral
from demur._inputs.batch import Batch, Cells
from demur._stream.handover import SWAP, hand_over, models_of
from demur._stream.ledger import readings_of
from demur._stream.recall import digests_of, names_of, recalled
from demur._stream.sampling import NO_MARKING, public_draws
from demur._stream.stream import Stream

REFUTED = "bound refuted"
_RECALLED = {name: name for name in ("label", "confidence", "score", "accepted", "why_referred")}
_RECALLED |= {"audit": "audited"}


@dataclass(frozen=True)
class _Ruled:
    referral: Ints
    audited: Mask
    drawn: Mask | None  # the rows of a random sample, whether accepted or not
    chance: Floats  # that the adaptive gate asked for a label; else NaN


def decide(
    stream: Stream,
    X: Any,
    ids: Any = None,
    groups: Any = None,
    segment: Any = None,
    may_reuse_ids: bool = False,
) -> Assessment:
    """A row that has come before under its id gets the answer that it got, and counts once."""
    with stream.turn():
        batch = Batch.of(_read(stream, X), {"ids": ids, "groups": groups})
        if (
            own := stream.now.models.given_predictor.segment_numbers(segment, X, batch.cells)
        ) is not None:
            batch.roles["segment"] = own
        numbers = stream.last_row + 1 + np.arange(len(batch))
        given = batch.roles.get("ids", numbers)
        if stream.ledger is None:
            return _decided(stream, batch, given, None, None)
        names, schema = names_of(given), stream.now.models.follower.predictor.scorer.schema
        if ids is None:
            return _decided(stream, batch, given, names, None)
        digests, may_reuse = (
            digests_of(schema, batch),
            may_reuse_ids and not stream.now.memory.policy,
        )
        rows = recalled(stream.ledger, names, digests, stream.last_row, may_reuse)
        _withdraw(stream, rows.replaced)
        if len(fresh := rows.fresh) == len(batch):
            return _decided(stream, batch, given, names, digests)
        parts = []
        if len(fresh):
            known = [names[row] for row in fresh], [digests[row] for row in fresh]
            try:
                parts.append(_decided(stream, batch.take(fresh), given[fresh], *known))
            except RowError as error:
                raise RowError(error.place, int(fresh[error.row]), error.cause) from error
        return replace(_with_recalled(stream, batch, parts, fresh, rows.numbers), id=given)


def _read(stream: Stream, X: Any) -> Cells:
    models = stream.now.models
    predictor, cells = read_for(models.serving, X)
    given = predictor_of(models.given) if is_fitted(models.given) else predictor
    if given is models.given_predictor:
        return cells
    hand_over(stream, models_of(models.given, given), SWAP)  # it was fitted or certified again
    return cells if models.serving is models.given else read_for(models.given, X)[1]


def _decided(
    stream: Stream, batch: Batch, ids: Labels, names: list[str] | None, digests: list[bytes] | None
) -> Assessment:
    memory, follower, first = stream.now.memory, stream.now.models.follower, stream.last_row + 1
    followed = follower.follow(
        stream.now.lately, batch.cells, batch.roles.get("segment"), limits_only=bool(memory.policy)
    )
    result, ruled = (
        followed.result,
        _ruled(stream, followed.result, followed.referral, names or ids),
    )
    if _is_gated(stream):
        accepted = ruled.referral == Referral.NONE
        result = replace(result, accepted=accepted, why_referred=REASONS[ruled.referral])
    last = _last_columns(stream, ruled.audited, first + np.arange(len(batch)))
    result = replace(result, id=ids, audited=ruled.audited, _last_columns=last)
    outcomes = Counter(memory.outcomes)
    outcomes.update(why or "accepted" for why in np.asarray(result.why_referred).tolist())
    stream.advance(followed.lately, followed.trace)
    stream.remember(outcomes=dict(outcomes))
    if names is not None:
        _enter(stream, batch, result, ruled, followed.predicted, names, digests)
    return result


def _is_gated(stream: Stream) -> bool:
    return bool(stream.now.memory.policy or stream.now.models.follower.predictor.gate)


def _last_columns(stream: Stream, audited: Mask, numbers: Ints) -> dict[str, Any]:
    memory, certificate = stream.now.memory, stream.now.models.given_predictor.certificate
    if not _is_gated(stream):
        return {"stream_row": numbers}
    name = certificate.id if certificate and not memory.policy else stream.auditor.decider.name
    marks = {"audit": audited} if memory.policy or stream.options.audit else {}
    return marks | {"certificate": name, "stream_row": numbers, "warning": REFUTED * memory.refuted}


def _ruled(stream: Stream, result: Assessment, referral: Ints, names: Any) -> _Ruled:
    """Apply the stream's policy to the rows that the model itself does not refer."""
    memory, options, models = stream.now.memory, stream.options, stream.now.models
    if not _is_gated(stream):
        referral = np.full(len(referral), Referral.NO_CERTIFICATE)
    if memory.refuted and options.refer_if_refuted:
        referral = np.where(referral, referral, Referral.REFUTED)
    chance = np.full(len(referral), np.nan)
    if not memory.policy:
        drawn = public_draws(names, options.seed) <= options.audit if options.audit else None
        return _Ruled(
            referral, (referral == Referral.NONE) & (drawn is not None and drawn), drawn, chance
        )
    gate = models.given_predictor.gate
    if gate and models.serving is not models.given and gate.spec.min_confidence != "auto":
        below = result.confidence < gate.spec.min_confidence
        referral = np.where(referral, referral, below * Referral.UNSURE)
    policy, rows = memory.policy.draft(), np.flatnonzero(referral == Referral.NONE)
    admitted, audited = policy.decide(result.score[rows]), np.zeros(len(referral), dtype=bool)
    stream.remember(policy=policy)
    referral[rows], audited[rows] = admitted.referral, admitted.audited
    is_accepted, draws = admitted.referral == Referral.NONE, public_draws(names, options.seed)
    chance[rows] = np.where(is_accepted & ~admitted.audited, np.nan, admitted.chance)
    # Other promises are audited on a sample at one rate, whatever the balance.
    draws[rows[is_accepted]] = admitted.coin[is_accepted]
    return _Ruled(referral, audited, draws <= policy.balance.audit, chance)


def _enter(
    stream: Stream,
    batch: Batch,
    result: Assessment,
    ruled: _Ruled,
    predicted: Ints,
    names: list[str],
    digests: list[bytes] | None,
) -> None:
    ledger, auditor, memory = stream.needed_ledger(), stream.auditor, stream.now.memory
    accepted, numbers = ruled.referral == Referral.NONE, result._last_columns["stream_row"]
    asked, groups = ~accepted | ruled.audited, batch.roles.get("groups")
    groups = None if groups is None else texts_of(groups)
    marks = np.full(len(batch), NO_MARKING) if ruled.drawn is None else 1 * (ruled.drawn & accepted)
    segment = batch.roles.get("segment", np.zeros(len(batch), dtype=int))
    counted = auditor.counted(ruled.drawn, groups, len(batch))
    facts = (
        own.tolist()
        for own in (predicted, segment, accepted, asked, marks, counted, ruled.chance, result.score)
    )
    who = names, digests or repeat(None), repeat(None) if groups is None else groups.tolist()
    encode = json.JSONEncoder(default=str, separators=(",", ":")).encode
    answers = map(encode, as_rows({"id": result.id} | columns_of(result)))
    ledger.add(
        zip(
            numbers.tolist(),
            repeat(auditor.number),
            *facts,
            *who,
            repeat(None),
            answers,
            strict=False,
        )
    )
    if memory.keeps_readings and len(rows := np.flatnonzero(asked)):
        table = stream.now.models.follower.predictor.scorer.schema.table(batch.cells.take(rows))
        ledger.add_readings(numbers[rows].tolist(), readings_of(table))
    auditor.after_decisions(stream.last_row)
    stream.remember(waiting=memory.waiting + int(asked.sum()))


def as_rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    plain = (own.tolist() if isinstance(own, np.ndarray) else own for own in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*plain, strict=True)]


def _withdraw(stream: Stream, numbers: list[int]) -> None:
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


def _with_recalled(
    stream: Stream, batch: Batch, parts: list[Assessment], fresh: Ints, numbers: Ints
) -> Assessment:
    """Details that the ledger lacks, such as the views' weights, are worked out anew."""
    now, cells = stream.now, batch.cells
    old = batch.take(others := np.setdiff1d(np.arange(len(cells)), fresh))
    hidden, segment = now.lately.quarantine.hidden, old.roles.get("segment")
    again = now.models.follower.assessed(hidden, old.cells, segment, False).result
    nothing = np.zeros(len(cells), dtype=bool)
    shared = {"id": None, "audited": nothing, "accepted": nothing if _is_gated(stream) else None}
    result = joined([*parts, again], drift=parts[0].drift if parts else [], _index=None, **shared)
    result = reordered(result, np.argsort(np.r_[fresh, others]))
    result = replace(result, _last_columns=_last_columns(stream, nothing, numbers))
    # The columns are those of today's model, so that all batches of a file have the same.
    answers = stream.needed_ledger().answers(numbers.tolist())
    rows = [
        {name: own if stored.get(name) is None else stored[name] for name, own in row.items()}
        for row, stored in zip(as_rows(columns_of(result)), answers, strict=True)
    ]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    fields: dict[str, Any] = {
        field: np.array(columns[name]) for name, field in _RECALLED.items() if name in columns
    }
    return replace(result, **fields, _index=cells.index, _last_columns=columns)
