"""A ledger's rows as columns, a batch at a time."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from demur._core.arrays import dense
from demur._core.class_list import ClassList
from demur._core.labels import named_classes
from demur._core.spelling import as_text, folded
from demur._data.output_layout import ModelLayout
from demur._data.source import FROM_A_REVIEW, FROM_A_STREAM, Source
from demur._gate.segments import UNKNOWN_SEGMENT
from demur._review.votes import has_voted, standing_votes
from demur._stream.entries import (
    ModelVersion,
    StoredReading,
    decisions_from_json,
    table_of,
    texts_in,
)
from demur._stream.json_columns import from_json_objects
from demur._stream.ledger import ExportedRow, Ledger, Selection
from demur._stream.returned_rows import tag_of_rounds
from demur._stream.reviewing import outcomes_of
from demur._stream.state import StreamState

_ADDED = ("truth", "final_label", "labelled_by", "labelled_at", "votes", "by")
_BATCH_CELLS = 100_000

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
        blanks = self.state.progress.blanks or {"label": ""}
        has_groups = ledger.has_groups()
        has_labellers = ledger.has_labellers()
        shown = ledger.shown_columns("all", among_first=1) if review else []  # all rows are alike
        for rows, decided, truths, _ in _batches(ledger, "all", len(blanks)):
            columns = self._ids(decided, blanks) | _decision_columns(decided, blanks)
            if review:
                columns |= outcomes_of(review, [row.truth for row in rows])
            if has_groups:
                columns[self._group_column(blanks)] = [row.group for row in rows]
            columns["truth"] = truths
            columns["final_label"] = self._final_labels(rows, columns)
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
        roles = [role for role in ("device", "segment") if role in self.state.progress.blanks]
        blanks = dict.fromkeys(["label"] * has_answer + ["stream_row", *roles], "")
        has_groups = ledger.has_groups()
        shown = ledger.shown_columns(selection)
        # The readings of a model's outputs are its answers and its scores.
        shows_readings = not isinstance(self.state.deployment.predictor.scorer.layout, ModelLayout)
        for rows, decided, _, readings in _batches(ledger, selection, len(blanks)):
            told = _decision_columns(decided, blanks)
            if has_groups:
                told[self._group_column(blanks)] = [row.group for row in rows]
            ids = self._ids(decided, {*blanks, "label"})
            taken = {*ids, *told, *_ADDED, "id", "label", FROM_A_REVIEW, FROM_A_STREAM}
            columns = ids | _context(rows, shown, taken) | {"truth": [None] * len(rows)} | told
            if review:
                columns[FROM_A_REVIEW] = [tag_of_rounds(ledger)] * len(rows)
            for name, cells in readings.items() if shows_readings else ():
                if name not in shown:
                    columns[context_name(name, taken, prefix="reading_")] = cells
            if not review:
                columns[FROM_A_STREAM] = [True] * len(rows)
            yield columns if by is None else self._own_part(columns, rows, by)

    def labelled_rows(self) -> Iterator[Columns]:
        """Yield the labelled rows whose readings were kept, as `demur fit` reads them."""
        source = self.source
        # Beside features, context would be learnt too. Beside answers, it is what to train on.
        shown = self.ledger.shown_columns("labelled") if source.answers else []
        for rows, decided, truths, readings in _batches(self.ledger, "labelled", 3):
            columns = self._ids(decided, ())
            if source.group:
                columns[source.group] = [row.group for row in rows]
            if source.segment and source.segment not in readings:
                columns[source.segment] = list(map(_segment_of, rows, decided))
            columns |= {source.label or "label": truths} | readings
            if self.state.progress.review:
                columns[FROM_A_REVIEW] = [True] * len(rows)
            columns |= _context(rows, shown, columns)
            if not self.state.progress.review:
                columns[FROM_A_STREAM] = [True] * len(rows)
            yield columns

    def with_text_ids(self, batches: Iterator[Columns]) -> Iterator[Columns]:
        """Yield ids and classes as text, since models may differ in their types."""
        source = self.source
        mixed = {self.id_column, "id", source.group or "group", source.label, "label", *_ADDED}
        for batch in batches:
            yield batch | {name: _as_texts(batch[name]) for name in batch if name in mixed}

    def _ids(self, decided: list[dict[str, Any]], taken: Collection[str]) -> Columns:
        if self.id_column is None:
            return {}
        is_taken = self.id_column in (*taken, *_ADDED)
        return {"id" if is_taken else self.id_column: [decision["id"] for decision in decided]}

    def _group_column(self, taken: Collection[str]) -> str:
        name = self.source.group
        return name if name and name not in (*taken, *_ADDED) else "group"

    def _final_labels(self, rows: list[ExportedRow], columns: Columns) -> list[Any]:
        """Return people's label or an accepted answer, with each class spelt in one way."""
        accepted = columns.get("accepted") or [False] * len(rows)
        labels = [
            answer if is_accepted and row.truth is None else truth
            for row, answer, is_accepted, truth in zip(
                rows, columns["label"], accepted, columns["truth"], strict=True
            )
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
    columns = {}
    for name, blank in blanks.items():
        cells = list(map(methodcaller("get", name), decided))
        columns[name] = [blank if c is None else c for c in cells] if None in cells else cells
    return columns


def _as_texts(cells: list[Any]) -> list[str]:
    kinds = set(map(type, cells))
    if kinds <= {str, type(None)}:
        return [cell or "" for cell in cells]
    return list(map(str, cells) if kinds == {int} else map(as_text, cells))


def _as_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _context(rows: list[ExportedRow], names: list[str], taken: Collection[str]) -> Columns:
    stored = from_json_objects([row.context for row in rows]) if names else []
    return {context_name(name, taken): [cells.get(name, "") for cells in stored] for name in names}


def context_name(name: str, taken: Collection[str], prefix: str = "shown_") -> str:
    """Return the name of a user's column in an export, with a prefix if demur has one like it."""
    return prefix + name if folded(name) in map(folded, taken) else name


def _segment_of(row: ExportedRow, decision: dict[str, Any]) -> str:
    return str(decision.get("segment") or json.loads(row.strays or "{}").get(UNKNOWN_SEGMENT, ""))


class _Batch(NamedTuple):
    rows: list[ExportedRow]
    decisions: list[dict[str, Any]]
    truths: list[Any]  # in the type of the model's classes
    readings: Columns


def _batches(ledger: Ledger, selection: Selection, width: int) -> Iterator[_Batch]:
    """Yield at least one batch of rows, whose decisions have `width` columns.

    Each batch is of one version of the model, and has the readings' columns of them all.
    """
    with_readings = [] if selection == "all" else ledger.versions_with_readings(selection)
    versions = list(map(ledger.version, with_readings))
    is_text = {name: bool(levels) for version in versions for name, levels in version.columns}
    is_text |= {name: True for version in versions for name in version.texts}
    size = 1 + _BATCH_CELLS // (width + len(is_text))
    is_empty = True
    for number, rows in groupby(ledger.exported(selection, bool(versions)), attrgetter("version")):
        version = ledger.version(number)
        classes = {str(label): label for label in named_classes(version.classes)}
        while batch := list(islice(rows, size)):
            readings: Columns = {
                name: ["" if text else np.nan] * len(batch) for name, text in is_text.items()
            }
            if number in with_readings:
                readings |= reading_columns(version, [row.reading for row in batch])
            is_empty = False
            decided = decisions_from_json(
                [row.decision for row in batch], [row.score for row in batch]
            )
            truths = [classes.get(row.truth, row.truth) if row.truth else None for row in batch]
            yield _Batch(batch, decided, truths, readings)
    if is_empty:
        yield _Batch([], [], [], {})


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
