"""A ledger's rows as columns, a batch at a time."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby, islice
from typing import Any

import numpy as np

from demur._core.arrays import dense
from demur._core.class_list import ClassList
from demur._core.labels import named_classes
from demur._core.spelling import as_text, folded
from demur._data.output_layout import ModelLayout
from demur._data.source import FROM_A_REVIEW, FROM_A_STREAM, Source
from demur._gate.segments import UNKNOWN_SEGMENT
from demur._review.votes import has_voted, standing_votes
from demur._stream.entries import ModelVersion, StoredReading, table_of, texts_in
from demur._stream.ledger import ExportedRow, Ledger, Selection
from demur._stream.reviewing import decision_of
from demur._stream.state import StreamState

_BLANKS = {str: "", bool: False}
_ADDED = ("truth", "final_label", "labelled_by", "labelled_at", "votes", "by")
_BATCH_CELLS = 500_000

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Exporter:
    """Yields each of three tables as one batch or more, within the caller's transaction."""

    state: StreamState
    ledger: Ledger
    source: Source
    id_column: str | None  # None leaves the ids out, since they are only the rows' numbers

    @cached_property
    def _class_list(self) -> ClassList:
        return self.ledger.class_list()

    def decisions(self) -> Iterator[Columns]:
        """Yield every decision with its truth and its final label: a review's finished file."""
        ledger = self.ledger
        review = self.state.progress.review
        blanks = _blank_cells(ledger)
        has_groups = ledger.has_groups()
        has_labellers = ledger.has_labellers()
        shown = ledger.shown_columns("all") if review else []
        for rows, truths, _ in _batches(ledger, "all", len(blanks), bool(shown)):
            decided = [
                row.decision | decision_of(review, row.truth) if review else row.decision
                for row in rows
            ]
            columns = self._ids(rows, blanks) | _decision_columns(decided, blanks)
            if has_groups:
                columns[self._group_column(blanks)] = [row.group for row in rows]
            columns["truth"] = truths
            columns["final_label"] = self._final_labels(rows, decided, truths)
            if has_labellers:
                columns["labelled_by"] = [row.labelled_by or "" for row in rows]
                columns["labelled_at"] = [_as_time(row.labelled_at) for row in rows]
            if review:
                columns[FROM_A_REVIEW] = [True] * len(rows)
            columns |= _context(rows, shown, {*columns, *_ADDED, "id"})
            yield columns | ({"votes": self._votes(rows)} if has_labellers else {})

    def rows_to_label(
        self, selection: Selection, by: str | None, suggests: bool
    ) -> Iterator[Columns]:
        """Yield the rows that wait or are held, with what a reviewer needs and an empty `truth`.

        Nothing in them tells an audit from a referral, or another person's vote. They have the
        model's answer only if `suggests`, or if answers are free. With `by`, the rows on which that
        person has voted are left out, and the others carry the name.
        """
        ledger = self.ledger
        review = self.state.progress.review
        has_answer = suggests or self._class_list.is_free
        roles = [role for role in ("device", "segment") if ledger.has_column(selection, role)]
        blanks = dict.fromkeys(["label"] * has_answer + ["stream_row", *roles], "")
        has_groups = ledger.has_groups()
        shown = ledger.shown_columns(selection)
        # The readings of a model's outputs are its answers and its scores.
        shows_readings = not isinstance(self.state.deployment.predictor.scorer.layout, ModelLayout)
        for rows, _, readings in _batches(ledger, selection, len(blanks), bool(shown)):
            told = _decision_columns([row.decision for row in rows], blanks)
            if has_groups:
                told[self._group_column(blanks)] = [row.group for row in rows]
            ids = self._ids(rows, {*blanks, "label"})
            taken = {*ids, *told, *_ADDED, "id", "label", FROM_A_REVIEW, FROM_A_STREAM}
            columns = ids | _context(rows, shown, taken) | {"truth": [None] * len(rows)} | told
            if review:
                columns[FROM_A_REVIEW] = [True] * len(rows)
            for name, cells in readings.items() if shows_readings else ():
                if name not in shown:
                    columns[f"reading_{name}" if name in taken else name] = cells
            if not review:
                columns[FROM_A_STREAM] = [True] * len(rows)
            yield columns if by is None else self._own_part(columns, rows, by)

    def labelled_rows(self) -> Iterator[Columns]:
        """Yield the labelled rows whose readings were kept, as `demur fit` reads them."""
        source = self.source
        # Beside features, context would be learnt too. Beside answers, it is what to train on.
        shown = self.ledger.shown_columns("labelled") if source.answers else []
        for rows, truths, readings in _batches(self.ledger, "labelled", 3, bool(shown)):
            columns = self._ids(rows, ())
            if source.group:
                columns[source.group] = [row.group for row in rows]
            if source.segment and source.segment not in readings:
                columns[source.segment] = list(map(_segment_of, rows))
            columns |= {source.label or "label": truths} | readings
            if self.state.progress.review:
                columns[FROM_A_REVIEW] = [True] * len(rows)
            columns |= _context(rows, shown, columns)
            if not self.state.progress.review:
                columns[FROM_A_STREAM] = [True] * len(rows)
            yield columns

    def as_text(self, batches: Iterator[Columns]) -> Iterator[Columns]:
        """Yield ids and classes as text, since models may differ in their types."""
        source = self.source
        mixed = {self.id_column, "id", source.group or "group", source.label, "label", *_ADDED}
        for batch in batches:
            yield batch | {name: list(map(as_text, batch[name])) for name in batch if name in mixed}

    def _ids(self, rows: list[ExportedRow], taken: Collection[str]) -> Columns:
        if self.id_column is None:
            return {}
        is_taken = self.id_column in (*taken, *_ADDED)
        return {"id" if is_taken else self.id_column: [row.decision["id"] for row in rows]}

    def _group_column(self, taken: Collection[str]) -> str:
        name = self.source.group
        return name if name and name not in (*taken, *_ADDED) else "group"

    def _final_labels(
        self, rows: list[ExportedRow], decided: list[dict[str, Any]], truths: list[Any]
    ) -> list[Any]:
        """Return people's label or an accepted answer, with each class spelt in one way."""
        labels = [
            decision["label"] if row.truth is None and decision.get("accepted") else truth
            for row, decision, truth in zip(rows, decided, truths, strict=True)
        ]
        if self._class_list.is_free:
            return labels
        text_of = {label: as_text(label) for label in set(labels)}
        classes = self._class_list.classes_of(text_of.values())
        respelt = {
            label: classes[text]
            for label, text in text_of.items()
            if classes.get(text, text) != text
        }
        return [respelt.get(label, label) for label in labels] if respelt else labels

    def _votes(self, rows: list[ExportedRow]) -> list[str]:
        """Return each row's standing votes in JSON, by name."""
        histories = self.ledger.votes.histories(row.number for row in rows)
        return [
            json.dumps({v.by: v.label for v in standing_votes(history)}, ensure_ascii=False)
            if (history := histories.get(row.number))
            else ""
            for row in rows
        ]

    def _own_part(self, columns: Columns, rows: list[ExportedRow], by: str) -> Columns:
        histories = self.ledger.votes.histories(row.number for row in rows)
        own = [at for at, row in enumerate(rows) if not has_voted(histories[row.number], by)]
        part = {name: [cells[at] for at in own] for name, cells in columns.items()}
        return part | {"by": [by] * len(own)}


def _decision_columns(decided: list[dict[str, Any]], blanks: dict[str, Any]) -> Columns:
    return {
        name: [blank if (cell := decision.get(name)) is None else cell for decision in decided]
        for name, blank in blanks.items()
    }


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
    """Return every column of a decision but its id, with what stands in it for the others."""
    types: dict[str, type] = {}
    for decision in ledger.every_decision():
        if not decision.keys() <= types.keys():
            types |= {name: type(value) for name, value in decision.items()}
    blanks = {name: _BLANKS.get(kind, np.nan) for name, kind in types.items() if name != "id"}
    return blanks or {"label": ""}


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
