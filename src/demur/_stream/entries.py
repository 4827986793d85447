"""What a ledger holds of a row and of a model, and how readings and decisions are packed for it."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Labels, Mask, Matrix
from demur._core.checks import RowError
from demur._core.class_list import ClassList
from demur._core.spelling import as_text, is_whole_text, texts_of
from demur._data.images.cells import names_an_image
from demur._data.layout import Layout
from demur._data.rows import Rows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.risk import Cues
from demur._gate.scorer import Referral
from demur._stream.json_columns import as_json_lists, as_json_objects, from_json_objects
from demur._stream.sampling import NO_MARKING

GIVEN_UP = ""  # as a truth
N_LIKELIEST = 5  # classes that are kept of a row, for the inbox
_BLANKS = {str: "", bool: False}


class Entry(NamedTuple):
    """A decided row. Pruning keeps what an audit reads."""

    number: int  # in the stream, from 1
    version: int  # of the model
    label: int  # among its model's classes
    segment: int  # among its certificate's
    accepted: bool | None  # None once its references have come, and it is decided again
    asked: bool  # a person is to label it
    mark: int  # 1 if it was drawn for the audit, 0 if not, or NO_MARKING
    counted: bool | None  # by the audit. None for a group's row, unless it is chosen
    chance: float | None  # that the adaptive gate asked for it, if it did
    score: float | None
    id: str | None
    digest: bytes | None  # of its readings
    member_of: str | None  # its group
    truth: str | None  # None until it has a label, or is GIVEN_UP
    decision: str | None  # its columns as they were sent, in JSON
    truth_class: int | None  # the code of its truth among its model's classes
    round: int | None = None  # of a review, in which it left the unseen rows
    decided_at: int | None = None  # in seconds since 1970
    labelled_at: float | None = None
    labelled_by: str | None = None

    @property
    def is_held(self) -> bool:
        return self.accepted is not None and not (self.accepted or self.asked)

    @property
    def is_waiting(self) -> bool:
        return bool(self.asked and self.truth is None)

    @property
    def columns(self) -> dict[str, Any]:
        """The decision as it was sent."""
        return decisions_from_json([self.decision], [None])[0]

    @property
    def answer(self) -> str:
        """What the model said."""
        return as_text(self.columns["label"])

    def with_columns(self, **changes: Any) -> "Entry":
        return self._replace(decision=decision_as_json(self.columns | changes))


@dataclass(frozen=True)
class ModelVersion:
    """A model with its gate, as far as the rows that it decided need it."""

    name: str
    first: int  # row
    classes: Labels
    columns: list[tuple[str, list[str]]]
    certificate: Certificate | None
    adaptive: bool
    class_list: ClassList
    texts: list[str] = field(default_factory=list)  # the columns that are kept as written


class StoredReading(NamedTuple):
    cells: bytes
    columns: bytes | None = None  # of a sparse row
    # The next four are JSON.
    texts: str | None = None
    strays: str | None = None
    context: str | None = None
    likeliest: str | None = None  # classes, for the inbox
    folder: str | None = None  # if its context names an image


def decision_as_json(decision: dict[str, Any]) -> str:
    return as_json_objects({name: [cell] for name, cell in decision.items()})[0]


def decisions_from_json(
    stored: Sequence[str | None], scores: Sequence[float | None]
) -> list[dict[str, Any]]:
    """Parse stored decisions. JSON has no infinity, so a score that is null comes from `scores`."""
    decisions = from_json_objects(stored)
    for decision, score in zip(decisions, scores, strict=True):
        if "id" not in decision or "label" not in decision:
            raise ValueError(f"The state is damaged: {decision!r:.60} is no decision.")
        if score is not None and decision.get("score") is None:
            decision["score"] = score
    return decisions


def blanks_of(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return what stands in each of these columns for a row that lacks it."""
    firsts = {name: np.asarray(cells[:1], dtype=object)[0] for name, cells in columns.items()}
    return {name: _BLANKS.get(type(cell), math.nan) for name, cell in firsts.items()}


def cues_of(entries: Sequence[Entry]) -> Cues:
    decisions = [entry.columns for entry in entries]
    label, segment, device = (
        np.array([decision.get(name) for decision in decisions], dtype=object)
        for name in ("label", "segment", "device")
    )
    return Cues.of(np.array([entry.score or 0.0 for entry in entries]), label, segment, device)


def readings_of(layout: Layout, rows: Rows) -> dict[str, Sequence[Any]]:
    """Return what the model read of these rows, as those fields of StoredReading that they need."""
    columns = _packed(layout.table(rows))
    return columns if rows.texts is None else columns | {"texts": as_json_lists(rows.texts)}


def check_storable(rows: Rows) -> None:
    """Refuse text that could not be exported again."""
    columns = [*rows.context.values(), *rows.as_sent.values()]
    if rows.texts is not None:
        columns += list(rows.texts.T)
    for cells in columns:
        if not is_whole_text("".join(cells)):
            row = next(row for row, text in enumerate(cells) if not is_whole_text(text))
            raise RowError("a text", row, "it holds half a character. Send it as whole text.")


def readings_to_keep(layout: Layout, rows: Rows, result: Assessment) -> dict[str, Sequence[Any]]:
    """Return all that was sent of these rows, and not only what the model read."""
    columns = readings_of(layout, rows)
    for name, cells in (("strays", rows.as_sent), ("context", rows.context)):
        if cells:
            columns[name] = as_json_objects(cells)
    if result.classes is not None and result.probabilities is not None:
        columns["likeliest"] = _likeliest(result.classes, result.probabilities)
    names_images = np.zeros(len(rows), dtype=bool)
    for texts in (*rows.context.values(), *rows.as_sent.values()):
        names_images |= np.fromiter(map(names_an_image, texts), bool, len(rows))
    if names_images.any():
        columns["folder"] = [rows.folder if is_named else None for is_named in names_images]
    return columns


def _likeliest(classes: Labels, probabilities: Floats) -> list[str]:
    """Return each row's likeliest classes, without those that only tie with all the rest."""
    top = np.argsort(-probabilities, axis=1, kind="stable")[:, : N_LIKELIEST + 1]
    chances = np.take_along_axis(probabilities, top, axis=1)
    n_ahead = (chances > chances[:, -1:]).sum(axis=1).tolist()
    ranked = texts_of(classes)[top].tolist()
    return [json.dumps(labels[:n]) for labels, n in zip(ranked, n_ahead, strict=True)]


def texts_in(readings: Sequence[StoredReading], width: int) -> Labels | None:
    rows = [json.loads(reading.texts) if reading.texts else [""] * width for reading in readings]
    return np.array(rows, dtype=object) if width else None


def _packed(table: Matrix) -> dict[str, Sequence[Any]]:
    def canonical(values: Any) -> Any:
        return np.where(values == values, values + 0.0, np.nan).astype("<f8", copy=False)

    if not sparse.issparse(table):
        return {"cells": [row.tobytes() for row in canonical(table)]}
    parts = {"cells": canonical(table.data), "columns": table.indices.astype("<i4")}
    return {
        name: [row.tobytes() for row in np.split(part, table.indptr[1:-1])]
        for name, part in parts.items()
    }


def table_of(readings: Sequence[StoredReading], width: int) -> Matrix:
    cells = np.frombuffer(b"".join(reading.cells for reading in readings), "<f8").astype(float)
    if all(reading.columns is None for reading in readings):
        return cells.reshape(len(readings), width)
    every = np.arange(width, dtype="<i4").tobytes()
    columns = b"".join(
        every if reading.columns is None else reading.columns for reading in readings
    )
    ends = np.cumsum([0, *(len(reading.cells) // 8 for reading in readings)])
    return sparse.csr_array(
        (cells, np.frombuffer(columns, "<i4").copy(), ends), (len(readings), width)
    )


def as_rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    plain = [
        column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*plain, strict=True)]


def entries_of(
    version: int,
    rows: Rows,
    result: Assessment,
    asked: Mask,
    counted: Mask | None,
    ids: list[str],
    digests: list[bytes] | None,
) -> dict[str, Sequence[Any]]:
    """Return newly decided rows, as those fields of Entry that are not None for all of them."""
    n_rows = len(rows)
    accepted = result.referral == Referral.NONE
    marks = np.full(n_rows, NO_MARKING) if result.drawn is None else result.drawn & accepted
    typed_ids = ids if np.asarray(result.id).dtype.kind == "M" else result.id
    # SQLite is much quicker to take whole numbers than True, False or None.
    columns: dict[str, Sequence[Any]] = {
        "number": np.asarray(result.stream_row).tolist(),
        "version": [version] * n_rows,
        "label": result.predicted.tolist(),
        "segment": [0] * n_rows if rows.segment_number is None else rows.segment_number.tolist(),
        "accepted": (1 * accepted).tolist(),
        "asked": (1 * asked).tolist(),
        "mark": (1 * marks).tolist(),
        "score": result.score.tolist(),
        "id": ids,
        "decided_at": [int(time.time())] * n_rows,
        "decision": as_json_objects({"id": typed_ids} | result.columns()),
    }
    if not np.isnan(result.audit_chance).all():
        columns["chance"] = result.audit_chance.tolist()
    if digests:
        columns["digest"] = digests
    if rows.group is not None:
        columns["member_of"] = texts_of(rows.group).tolist()
    return columns if counted is None else columns | {"counted": (1 * counted).tolist()}
