"""Get rows out of a ledger, a batch at a time, and prune it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import numpy as np

from demur._core.arrays import Floats, dense
from demur._stream.ledger import Decider, Ledger, Reading, answer_from_json, table_of, texts_in
from demur._stream.stream import Stream
from demur._tables.source import Source

Columns = dict[str, list[Any]]
LABELLED, WAITING = "truth != ''", "asked AND truth IS NULL"
_STANDING = "answer IS NOT NULL AND accepted IS NOT NULL"
_BLANKS = {str: "", bool: False}
_BATCH_CELLS = 500_000


def decisions(ledger: Ledger, source: Source, where: str = "1") -> Iterator[Columns]:
    """Yield the decisions with their labels. Those that wait come with their readings."""
    blanks = _blank_cells(ledger)
    taken = {*blanks, "truth"} - {"id"}
    id_name = source.id if source.id and source.id not in taken else "id"
    group_name = source.group if source.group and source.group not in taken else "group"
    has_groups = bool(ledger.run("SELECT 1 FROM rows WHERE member_of IS NOT NULL LIMIT 1"))
    for decider, rows, readings in _batches(ledger, where, where == WAITING, len(blanks)):
        answers = [answer_from_json(row[0], row[4]) for row in rows]
        columns = {
            id_name if name == "id" else name: [
                blank if (cell := answer.get(name)) is None else cell for answer in answers
            ]
            for name, blank in blanks.items()
        }
        columns |= {group_name: [row[1] for row in rows]} if has_groups else {}
        columns["truth"] = _truths(decider, rows)
        yield columns | {
            f"reading_{name}" if name in columns else name: own for name, own in readings.items()
        }


def _blank_cells(ledger: Ledger) -> dict[str, Any]:
    """Return every column that some decision has, with what stands in it for the others."""
    types: dict[str, type] = {}
    for (stored,) in ledger.database.each("SELECT answer FROM rows WHERE answer IS NOT NULL"):
        answer = json.loads(stored)
        if not answer.keys() <= types.keys():
            types |= {name: type(value) for name, value in answer.items()}
    blanks = {name: _BLANKS.get(kind, np.nan) for name, kind in types.items()}
    return blanks or {"id": "", "label": ""}


def labelled_rows(ledger: Ledger, source: Source) -> Iterator[Columns]:
    """Yield the labelled rows whose readings were kept, as `demur fit` reads them."""
    for decider, rows, readings in _batches(ledger, f"{LABELLED} AND cells IS NOT NULL", True, 3):
        columns = {source.id or "id": [json.loads(row[0])["id"] for row in rows]}
        columns |= {source.group: [row[1] for row in rows]} if source.group else {}
        if source.segment and source.segment not in readings:
            columns[source.segment] = [json.loads(row[0]).get("segment", "") for row in rows]
        yield columns | {source.label or "label": _truths(decider, rows)} | readings


def _truths(decider: Decider | None, rows: list[Any]) -> list[Any]:
    classes = {str(label): label for label in decider.classes.tolist()} if decider else {}
    return [classes.get(row[2], row[2] or None) for row in rows]


def _batches(
    ledger: Ledger, where: str, with_readings: bool, width: int
) -> Iterator[tuple[Decider | None, list[Any], Columns]]:
    """Yield at least one batch. Each has one decider, and the readings' columns of them all."""
    chosen = f"FROM rows LEFT JOIN readings USING (number) WHERE {_STANDING} AND {where}"
    kept = (
        ledger.run(f"SELECT DISTINCT decider {chosen} AND cells IS NOT NULL")
        if with_readings
        else []
    )
    is_text = {
        name: bool(levels) for (own,) in kept for name, levels in ledger.decider(own).columns
    }
    is_text |= {name: True for (own,) in kept for name in ledger.decider(own).texts}
    fields = "answer, member_of, truth, decider, score" + ", cells, columns, texts" * with_readings
    rows, size, is_first = (
        ledger.database.each(f"SELECT {fields} {chosen} ORDER BY number"),
        1 + _BATCH_CELLS // (width + len(is_text)),
        True,
    )
    for number, own in groupby(rows, lambda row: row[3]):
        while batch := list(islice(own, size)):
            readings = {
                name: ["" if text else np.nan] * len(batch) for name, text in is_text.items()
            }
            decider, is_first = ledger.decider(number), False
            yield (
                decider,
                batch,
                readings | (_readings(decider, batch) if (number,) in kept else {}),
            )
    if is_first:
        yield None, [], {}


def _readings(decider: Decider, rows: list[Any]) -> Columns:
    nothing = np.full(width := len(decider.columns), np.nan, "<f8").tobytes()
    readings = [Reading(row[5] or nothing, *row[6:]) for row in rows]
    table, texts = dense(table_of(readings, width)), texts_in(readings, len(decider.texts))
    numbers = {
        name: [levels[int(code)] if code == code else "" for code in cells] if levels else cells
        for (name, levels), cells in zip(decider.columns, table.T.tolist(), strict=True)
    }
    return numbers | dict(
        zip(decider.texts, [] if texts is None else texts.T.tolist(), strict=True)
    )


def counts_along(stream: Stream, step: int) -> Floats:
    """Count each step's rows, accepted rows, labels, audits and wrong audits, as five arrays.

    An audit is weighted by the rows that it stands for.
    """
    ledger, counts = stream.needed_ledger(), np.zeros((-(-stream.last_row // step), 5))
    for at, decider, said, truth, n_rows, accepted, audits in ledger.run(
        "SELECT (number - 1) / ?, decider, label, truth, count(*), sum(accepted), "
        "total((accepted AND (asked OR mark)) / ifnull(chance, 1.0)) FROM rows "
        "WHERE accepted IS NOT NULL GROUP BY 2, 1, 3, 4",
        step,
    ):
        counts[at, :2] += n_rows, accepted
        if truth:
            counts[at, 2:] += (
                n_rows,
                audits,
                audits * (truth != str(ledger.decider(decider).classes[said])),
            )
    return counts.T


def prune(stream: Stream, keep: int) -> int:
    """Return how many rows were forgotten, of all but the newest `keep`."""
    with stream.turn():
        ledger, named = stream.needed_ledger(), []
        stream.choose_rows_of_groups()  # while their groups are known
        for (number,) in ledger.run("SELECT number FROM deciders"):
            verdict = (auditor := replace(stream.auditor, number=number)).verdict()
            troubles = [finding.trouble for finding in verdict.findings] if verdict else []
            named += [auditor.row_at(trouble.position) for trouble in troubles if trouble]
        n_pruned = ledger.prune(stream.last_row - keep, named)
        stream.remember(waiting=ledger.count_waiting())
    with stream.lock:
        ledger.run("VACUUM")  # which also overwrites what was deleted
    return n_pruned
