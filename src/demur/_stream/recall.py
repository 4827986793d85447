"""Tell the rows of a batch that are new from those that have come before."""

import warnings
from dataclasses import dataclass
from hashlib import blake2b
from itertools import repeat

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._core.spelling import MAX_ID, is_text, texts_of
from demur._gate.scorer import REASONS, Referral
from demur._inputs.batch import Batch
from demur._inputs.schema import Schema
from demur._stream.ledger import Entry, Ledger, readings_of

_DIGESTED_ROWS = 1000  # at a time


class ConflictError(ValueError):
    """An id stands for two things."""


def names_of(ids: Labels) -> list[str]:
    names: list[str] = texts_of(ids).tolist()
    for row, name in enumerate(names):
        if not 0 < len(name) <= MAX_ID or not is_text(name):
            raise ValueError(
                f"The id of entry {row + 1} must be a number, or text of up to {MAX_ID} characters."
            )
    return names


def digests_of(schema: Schema, batch: Batch) -> list[bytes]:
    cells, segment = batch.cells, batch.roles.get("segment")
    salts = repeat(b"") if segment is None else (b"%d" % number for number in segment.tolist())
    parts = (slice(start, start + _DIGESTED_ROWS) for start in range(0, len(cells), _DIGESTED_ROWS))
    return [
        blake2b(
            own.cells + (own.columns or b"") + (own.texts or "").encode(),
            digest_size=16,
            salt=next(salts),
        ).digest()
        for part in parts
        for own in readings_of(schema, cells.take(part))
    ]


@dataclass(frozen=True)
class Recalled:
    numbers: Ints  # of each row in the stream, where it is or will be
    fresh: Ints  # the rows to decide
    replaced: list[int]  # the numbers of rows that waited for these references


def recalled(
    ledger: Ledger, names: list[str], digests: list[bytes], last_row: int, may_reuse: bool
) -> Recalled:
    stored = ledger.named(names)
    known = {(entry.id, entry.digest): entry.number for entry in stored}
    latest: dict[str | None, Entry | None] = {entry.id: entry for entry in stored}
    numbers, fresh, replaced, reused = [], list[int](), [], []
    for row, (name, digest) in enumerate(zip(names, digests, strict=True)):
        if (name, digest) not in known:
            if (before := latest.get(name)) and _needs_references(ledger, before):
                replaced.append(before.number)
            elif name in latest:
                reused.append(name)
            fresh.append(row)
            known[name, digest], latest[name] = last_row + len(fresh), None
        numbers.append(known[name, digest])
    if reused and not may_reuse:
        raise ConflictError(f"The id {reused[0]!r} has come before with other readings.")
    if reused:
        warnings.warn(
            "Some ids have come before with other readings. They are decided as new rows. Keep "
            "the column stream_row beside their labels, which tells them apart.",
            stacklevel=1,
        )
    return Recalled(np.array(numbers), np.array(fresh, dtype=int), replaced)


def _needs_references(ledger: Ledger, entry: Entry) -> bool:
    if entry.accepted or entry.truth is not None:
        return False
    why = ledger.answers([entry.number])[0].get("why_referred")
    return bool(why == REASONS[Referral.NEEDS_REFERENCES])
