"""Tell the rows of a batch that are new from those that have come before."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import repeat
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, row_blocks
from demur._core.notes import warn
from demur._core.spelling import MAX_ID, is_text, texts_of
from demur._data.layout import Layout
from demur._data.rows import Rows
from demur._gate.assessment import Assessment
from demur._gate.scorer import REASONS, Referral
from demur._stream.entries import Entry, readings_of
from demur._stream.ledger import Ledger

_DIGESTED_ROWS = 1000  # at a time
# The columns of a decision that are also fields of an Assessment, and what these are called.
_FIELDS = {name: name for name in ("label", "confidence", "score", "accepted", "why_referred")} | {
    "audit": "audited"
}


class ConflictError(ValueError):
    """An id stands for two things."""


def ids_as_text(ids: Labels) -> list[str]:
    """Return ids as the ledger spells them."""
    names: list[str] = texts_of(ids).tolist()
    for row, name in enumerate(names):
        if not 0 < len(name) <= MAX_ID or not is_text(name):
            raise ValueError(
                f"The id of entry {row + 1} must be a number, or text of up to {MAX_ID} characters."
            )
    return names


def digests_of(layout: Layout, rows: Rows) -> list[bytes]:
    """Return a digest of each row's readings and segment."""
    salts: Iterator[bytes] = repeat(b"")
    if rows.segment_number is not None:
        salts = (b"%d" % number for number in rows.segment_number.tolist())
    digests = []
    for block in row_blocks(len(rows), _DIGESTED_ROWS):
        part = rows if len(rows) <= _DIGESTED_ROWS else rows.take(block)
        readings = readings_of(layout, part)
        columns = readings.get("columns") or [b""] * len(part)
        texts = readings.get("texts") or [""] * len(part)
        for cells, places, text in zip(readings["cells"], columns, texts, strict=True):
            content = cells + places + text.encode()
            digests.append(blake2b(content, digest_size=16, salt=next(salts)).digest())
    return digests


@dataclass(frozen=True)
class Arrivals:
    """A batch, sorted into new rows and those that the ledger has."""

    numbers: Ints  # of each row in the stream, where it is or will be
    fresh: Ints  # the positions of the rows to decide
    replaced: list[Entry]  # waited for these references, or were held under another model
    held: list[Entry]  # under this model


def arrivals_of(
    ledger: Ledger,
    ids: list[str],
    digests: list[bytes],
    last_row: int,
    version: int,
    may_reuse_ids: bool,
) -> Arrivals:
    """Look each row up by its id and the digest of its readings.

    An id that comes with other readings is refused, unless `may_reuse_ids` makes it a new row.
    """
    stored = ledger.entries_with(ids)
    outdated = {entry.id for entry in stored if entry.is_held and entry.version != version}
    known = {(entry.id, entry.digest): entry.number for entry in stored if entry.id not in outdated}
    latest: dict[str | None, Entry | None] = {entry.id: entry for entry in stored}
    numbers = []
    fresh = list[int]()
    replaced = []
    reused = []
    for row, (name, digest) in enumerate(zip(ids, digests, strict=True)):
        if (name, digest) not in known:
            before = latest.get(name)
            if before and (name in outdated or _needs_references(ledger, before)):
                replaced.append(before)
            elif name in latest:
                reused.append(name)
            fresh.append(row)
            known[name, digest] = last_row + len(fresh)
            latest[name] = None  # it came in this batch, and has no entry yet
        numbers.append(known[name, digest])
    if reused and not may_reuse_ids:
        raise ConflictError(f"The id {reused[0]!r} has come before with other readings.")
    if reused:
        warn(
            "Some ids have come before with other readings. They are decided as new rows. Keep "
            "the column stream_row beside their labels, which tells them apart."
        )
    held_by_number = {entry.number: entry for entry in stored if entry.is_held}
    held = [held_by_number[number] for number in dict.fromkeys(numbers) if number in held_by_number]
    return Arrivals(np.array(numbers), np.array(fresh, dtype=int), replaced, held)


def _needs_references(ledger: Ledger, entry: Entry) -> bool:
    if entry.accepted or entry.truth is not None or ledger.votes.histories([entry.number]):
        return False
    return bool(entry.columns.get("why_referred") == REASONS[Referral.NEEDS_REFERENCES])


def as_first_decided(result: Assessment, decisions: list[dict[str, Any]]) -> Assessment:
    """Return a result with the decisions that its rows got when they first came.

    The columns are those of today's model, so that all batches of a file have the same.
    """
    columns = {}
    for name, cells in result.columns().items():
        today = cells.tolist() if isinstance(cells, np.ndarray) else cells
        pairs = zip(today, decisions, strict=True)
        columns[name] = [cell if first.get(name) is None else first[name] for cell, first in pairs]
    changed: dict[str, Any] = {
        _FIELDS[name]: _as_array(columns[name]) for name in _FIELDS.keys() & columns
    }
    return replace(result, **changed, stored_columns=columns)


def _as_array(cells: list[Any]) -> Labels:
    """Return an array in which numbers beside text stay numbers."""
    return np.array(cells, dtype=object if len({isinstance(c, str) for c in cells}) > 1 else None)
