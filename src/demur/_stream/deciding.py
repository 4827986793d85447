"""Decide the next rows of a stream."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.checks import RowError
from demur._gate.assessment import Assessment, columns_of, joined, reordered
from demur._gate.estimator import is_fitted, predictor_of, read_for
from demur._gate.scorer import REASONS, Referral
from demur._gate.segments import column_with_gaps
from demur._inputs.batch import Batch, Cells
from demur._stream.entering import as_rows, enter, withdraw
from demur._stream.fleet import device_names
from demur._stream.handover import SWAP, hand_over, models_of
from demur._stream.policies import is_gated, ruled_on
from demur._stream.recall import digests_of, names_of, recalled
from demur._stream.stream import Stream

REFUTED = "bound refuted"
_RECALLED = {name: name for name in ("label", "confidence", "score", "accepted", "why_referred")}
_RECALLED |= {"audit": "audited"}


def decide(
    stream: Stream,
    X: Any,
    ids: Any = None,
    groups: Any = None,
    segment: Any = None,
    device: Any = None,
    may_reuse_ids: bool = False,
) -> Assessment:
    """A row that has come before under its id gets the answer that it got, and counts once."""
    with stream.turn():
        batch = Batch.of(_read(stream, X), {"ids": ids, "groups": groups})
        segments = stream.now.models.given_predictor.segment_numbers(segment, X, batch.cells)
        if segments is not None:
            batch.roles["segment"] = segments
        if device is not None:
            column = column_with_gaps(device, X, batch.cells.index, len(batch), "device")[0]
            batch.roles["device"] = device_names(column)
        numbers = stream.last_row + 1 + np.arange(len(batch))
        given = batch.roles.get("ids", numbers)
        if stream.ledger is None:
            return _decided(stream, batch, given, None, None)
        names, schema = names_of(given), stream.now.models.follower.predictor.scorer.schema
        if ids is None:
            return _decided(stream, batch, given, names, None)
        digests = digests_of(schema, batch)
        may_reuse = may_reuse_ids and not stream.now.memory.policy
        rows = recalled(stream.ledger, names, digests, stream.last_row, may_reuse)
        withdraw(stream, rows.replaced)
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
    devices, segment = batch.roles.get("device"), batch.roles.get("segment")
    with nullcontext() if devices is None else stream.with_fleet() as fleet:
        named: dict[str, Any] = {"devices": devices, "rows_before": first - 1}
        by_device = partial(fleet.follow, **named) if fleet else None
        followed = follower.follow(
            stream.now.lately, batch.cells, segment, bool(memory.policy), by_device
        )
    result = followed.result
    ruled = ruled_on(stream, result, followed.referral, names or ids)
    last = _last_columns(stream, batch, ruled.audited, first + np.arange(len(batch)))
    changed: dict[str, Any] = {"id": ids, "audited": ruled.audited, "_last_columns": last}
    if is_gated(stream):
        changed |= {
            "accepted": ruled.referral == Referral.NONE,
            "why_referred": REASONS[ruled.referral],
        }
    result = replace(result, **changed)
    outcomes = Counter(memory.outcomes)
    outcomes.update(why or "accepted" for why in np.asarray(result.why_referred).tolist())
    stream.advance(followed.lately, followed.trace)
    stream.remember(outcomes=dict(outcomes))
    if names is not None:
        enter(stream, batch, result, ruled, followed.predicted, names, digests)
    return result


def _last_columns(stream: Stream, batch: Batch, audited: Mask, numbers: Ints) -> dict[str, Any]:
    memory, certificate = stream.now.memory, stream.now.models.given_predictor.certificate
    device = {"device": batch.roles["device"]} if "device" in batch.roles else {}
    if not is_gated(stream):
        return {"stream_row": numbers} | device
    name = certificate.id if certificate and not memory.policy else stream.auditor.decider.name
    marks = {"audit": audited} if memory.policy or stream.options.audit else {}
    return (
        marks
        | {"certificate": name, "stream_row": numbers, "warning": REFUTED * memory.refuted}
        | device
    )


def _with_recalled(
    stream: Stream, batch: Batch, parts: list[Assessment], fresh: Ints, numbers: Ints
) -> Assessment:
    """Details that the ledger lacks, such as the views' weights, are worked out anew."""
    now, cells = stream.now, batch.cells
    old = batch.take(others := np.setdiff1d(np.arange(len(cells)), fresh))
    hidden, segment = now.lately.quarantine.hidden, old.roles.get("segment")
    again = now.models.follower.assessed(hidden, old.cells, segment, False).result
    nothing = np.zeros(len(cells), dtype=bool)
    shared = {"id": None, "audited": nothing, "accepted": nothing if is_gated(stream) else None}
    result = joined([*parts, again], drift=parts[0].drift if parts else [], _index=None, **shared)
    result = reordered(result, np.argsort(np.r_[fresh, others]))
    result = replace(result, _last_columns=_last_columns(stream, batch, nothing, numbers))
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
