"""A ledger's rows as columns, a batch at a time."""

import math
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np

from demur._core.arrays import Floats, dense
from demur._data.source import Source
from demur._stream.entries import ModelVersion, StoredReading, table_of, texts_in
from demur._stream.ledger import ExportedRow, Ledger, Selection

_BLANKS = {str: "", bool: False}
_BATCH_CELLS = 500_000

Columns = dict[str, list[Any]]


def decisions(ledger: Ledger, source: Source, selection: Selection = "all") -> Iterator[Columns]:
    """Yield the decisions with their labels. Those that wait come with their readings."""
    blanks = _blank_cells(ledger)
    taken = {*blanks, "truth"} - {"id"}
    id_name = source.id if source.id and source.id not in taken else "id"
    group_name = source.group if source.group and source.group not in taken else "group"
    has_groups = ledger.has_groups()
    for rows, truths, readings in _batches(ledger, selection, len(blanks)):
        columns = {}
        for name, blank in blanks.items():
            cells = (row.answer.get(name) for row in rows)
            columns[id_name if name == "id" else name] = [
                blank if cell is None else cell for cell in cells
            ]
        if has_groups:
            columns[group_name] = [row.group for row in rows]
        columns["truth"] = truths
        yield columns | {
            f"reading_{name}" if name in columns else name: cells
            for name, cells in readings.items()
        }


def _blank_cells(ledger: Ledger) -> dict[str, Any]:
    """Return every column that some decision has, with what stands in it for the others."""
    types: dict[str, type] = {}
    for answer in ledger.every_answer():
        if not answer.keys() <= types.keys():
            types |= {name: type(value) for name, value in answer.items()}
    blanks = {name: _BLANKS.get(kind, np.nan) for name, kind in types.items()}
    return blanks or {"id": "", "label": ""}


def labelled_rows(ledger: Ledger, source: Source) -> Iterator[Columns]:
    """Yield the labelled rows whose readings were kept, as `demur fit` reads them."""
    for rows, truths, readings in _batches(ledger, "labelled", 3):
        columns = {source.id or "id": [row.answer["id"] for row in rows]}
        if source.group:
            columns[source.group] = [row.group for row in rows]
        if source.segment and source.segment not in readings:
            columns[source.segment] = [row.answer.get("segment", "") for row in rows]
        yield columns | {source.label or "label": truths} | readings


def _batches(
    ledger: Ledger, selection: Selection, width: int
) -> Iterator[tuple[list[ExportedRow], list[Any], Columns]]:
    """Yield rows with their truths and readings, at least once.

    Each batch is of one version of the model, and has the readings' columns of them all.
    """
    with_readings = [] if selection == "all" else ledger.versions_with_readings(selection)
    versions = list(map(ledger.version, with_readings))
    is_text = {name: bool(levels) for version in versions for name, levels in version.columns}
    is_text |= {name: True for version in versions for name in version.texts}
    size = 1 + _BATCH_CELLS // (width + len(is_text))
    is_empty = True
    for number, rows in groupby(ledger.exported(selection), lambda row: row.version):
        version = ledger.version(number)
        classes = {str(label): label for label in version.classes.tolist()}
        while batch := list(islice(rows, size)):
            readings: Columns = {
                name: ["" if text else np.nan] * len(batch) for name, text in is_text.items()
            }
            if number in with_readings:
                readings |= _readings(version, batch)
            is_empty = False
            yield (
                batch,
                [classes.get(row.truth or "", row.truth or None) for row in batch],
                readings,
            )
    if is_empty:
        yield [], [], {}


def _readings(version: ModelVersion, rows: list[ExportedRow]) -> Columns:
    width = len(version.columns)
    nothing = StoredReading(np.full(width, np.nan, "<f8").tobytes())
    readings = [row.reading or nothing for row in rows]
    columns = {}
    for (name, levels), cells in zip(
        version.columns, dense(table_of(readings, width)).T.tolist(), strict=True
    ):
        columns[name] = (
            ["" if math.isnan(code) else levels[int(code)] for code in cells] if levels else cells
        )
    texts = texts_in(readings, len(version.texts))
    if texts is not None:
        columns.update(zip(version.texts, texts.T.tolist(), strict=True))
    return columns


def counts_along(ledger: Ledger, n_rows: int, step: int) -> Floats:
    """Count each step's rows, accepted rows, labels, audits and wrong audits, as five arrays."""
    counts = np.zeros((math.ceil(n_rows / step), 5))
    for at, version, said, truth, rows, accepted, audits in ledger.counts_by_step(step):
        counts[at, :2] += rows, accepted
        if truth:
            is_wrong = truth != str(ledger.version(version).classes[said])
            counts[at, 2:] += rows, audits, audits * is_wrong
    return counts.T
