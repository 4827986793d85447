"""A ledger's rows as columns, a batch at a time."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any

import numpy as np

from demur._core.arrays import dense
from demur._core.labels import is_open, named_classes
from demur._core.spelling import as_text, folded
from demur._data.output_layout import ModelLayout
from demur._data.source import FROM_A_REVIEW, FROM_A_STREAM, Source
from demur._gate.segments import UNKNOWN_SEGMENT
from demur._stream.entries import ModelVersion, StoredReading, table_of, texts_in
from demur._stream.ledger import ExportedRow, Ledger, Selection
from demur._stream.reviewing import decision_of
from demur._stream.state import StreamState

_BLANKS = {str: "", bool: False}
_ADDED = ("truth", "final_label", "labelled_by", "labelled_at")
_IN_A_ROUND = ("id", "label", "stream_row", "device", "segment")
_BATCH_CELLS = 500_000

Columns = dict[str, list[Any]]


def decisions(
    state: StreamState, ledger: Ledger, source: Source, selection: Selection
) -> Iterator[Columns]:
    """Yield the decisions with their labels.

    Those that lack one begin with what a reviewer needs, and end with their readings.
    """
    is_all = selection == "all"
    review = state.progress.review
    blanks = _blank_cells(ledger)
    if review and not is_all:  # a score would tell a row that was drawn from one that was referred
        blanks = {name: blanks[name] for name in _IN_A_ROUND if name in blanks}
    taken = {*blanks, *_ADDED} - {"id"}
    id_name = source.id if source.id and source.id not in taken else "id"
    group_name = source.group if source.group and source.group not in taken else "group"
    has_groups = ledger.has_groups()
    has_labellers = ledger.has_labellers()
    shown = ledger.shown_columns(selection) if review or not is_all else []
    gives_scores = isinstance(state.deployment.predictor.scorer.layout, ModelLayout)
    hides_readings = _has_answers(ledger, source) or (review and gives_scores)
    for rows, truths, readings in _batches(ledger, selection, len(blanks), bool(shown)):
        decided = [
            row.decision | decision_of(review, row.truth) if review else row.decision
            for row in rows
        ]
        columns = {}
        for name, blank in blanks.items():
            cells = (decision.get(name) for decision in decided)
            columns[id_name if name == "id" else name] = [
                blank if cell is None else cell for cell in cells
            ]
        if has_groups:
            columns[group_name] = [row.group for row in rows]
        columns["truth"] = truths
        if is_all:
            columns["final_label"] = list(map(_final_label, rows, decided, truths))
        if is_all and has_labellers:
            columns["labelled_by"] = [row.labelled_by or "" for row in rows]
            columns["labelled_at"] = [_as_time(row.labelled_at) for row in rows]
        if review:
            columns[FROM_A_REVIEW] = [True] * len(rows)
        context = _context(rows, shown, {*columns, *_ADDED})
        first = {} if is_all else {id_name: columns[id_name], **context, "truth": truths}
        columns = first | columns | context
        for name, cells_read in () if hides_readings else readings.items():
            if name not in shown:
                columns[f"reading_{name}" if name in columns else name] = cells_read
        if not (review or is_all):
            columns[FROM_A_STREAM] = [True] * len(rows)
        yield columns


def with_plain_types(batches: Iterator[Columns], source: Source) -> Iterator[Columns]:
    """Yield ids and classes as text, since models may differ in their types."""
    mixed = {source.id or "id", source.group or "group", source.label, "label", *_ADDED}
    for batch in batches:
        yield batch | {name: list(map(as_text, batch[name])) for name in batch.keys() & mixed}


def _has_answers(ledger: Ledger, source: Source) -> bool:
    """Whether the readings are only a model's answer and score, which the decisions have."""
    versions = map(ledger.version, ledger.version_numbers())
    return bool(source.answers) or any(is_open(version.classes) for version in versions)


def _final_label(row: ExportedRow, decision: dict[str, Any], truth: Any) -> Any:
    return decision["label"] if row.truth is None and decision.get("accepted") else truth


def _as_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _context(rows: list[ExportedRow], names: list[str], taken: Collection[str]) -> Columns:
    stored = [json.loads((row.reading and row.reading.context) or "{}") for row in rows]
    return {context_name(name, taken): [cells.get(name, "") for cells in stored] for name in names}


def context_name(name: str, taken: Collection[str]) -> str:
    return f"shown_{name}" if folded(name) in map(folded, taken) else name


def _blank_cells(ledger: Ledger) -> dict[str, Any]:
    """Return every column that some decision has, with what stands in it for the others."""
    types: dict[str, type] = {}
    for decision in ledger.every_decision():
        if not decision.keys() <= types.keys():
            types |= {name: type(value) for name, value in decision.items()}
    blanks = {name: _BLANKS.get(kind, np.nan) for name, kind in types.items()}
    return blanks or {"id": "", "label": ""}


def labelled_rows(ledger: Ledger, source: Source, is_review: bool) -> Iterator[Columns]:
    """Yield the labelled rows whose readings were kept, as `demur fit` reads them."""
    # Beside features, context would be learnt too. Beside answers, it is what to train a model on.
    shown = ledger.shown_columns("labelled") if source.answers else []
    for rows, truths, readings in _batches(ledger, "labelled", 3, bool(shown)):
        columns = {source.id or "id": [row.decision["id"] for row in rows]}
        if source.group:
            columns[source.group] = [row.group for row in rows]
        if source.segment and source.segment not in readings:
            columns[source.segment] = list(map(_segment_of, rows))
        columns |= {source.label or "label": truths} | readings
        if is_review:
            columns[FROM_A_REVIEW] = [True] * len(rows)
        columns |= _context(rows, shown, columns)
        yield columns if is_review else columns | {FROM_A_STREAM: [True] * len(rows)}


def _segment_of(row: ExportedRow) -> str:
    strays = json.loads((row.reading and row.reading.strays) or "{}")
    return str(row.decision.get("segment") or strays.get(UNKNOWN_SEGMENT, ""))


def _batches(
    ledger: Ledger, selection: Selection, width: int, with_context: bool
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
    for number, rows in groupby(
        ledger.exported(selection, with_context or bool(versions)), lambda row: row.version
    ):
        version = ledger.version(number)
        classes = {str(label): label for label in named_classes(version.classes)}
        while batch := list(islice(rows, size)):
            readings: Columns = {
                name: ["" if text else np.nan] * len(batch) for name, text in is_text.items()
            }
            if number in with_readings:
                readings |= reading_columns(version, [row.reading for row in batch])
            is_empty = False
            yield (
                batch,
                [classes.get(row.truth or "", row.truth or None) for row in batch],
                readings,
            )
    if is_empty:
        yield [], [], {}


def reading_columns(version: ModelVersion, rows: Sequence[StoredReading | None]) -> Columns:
    width = len(version.columns)
    nothing = StoredReading(np.full(width, np.nan, "<f8").tobytes())
    readings = [reading or nothing for reading in rows]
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
    for row, reading in enumerate(readings):
        for name, cell in json.loads(reading.strays or "{}").items():
            if cell and name in columns:
                columns[name][row] = cell
    return columns
