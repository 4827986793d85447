"""What a ledger holds of a row and of a model, and how readings and decisions are packed for it."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from demur._core.arrays import Labels, Mask, Matrix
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
from demur._stream.sampling import NO_MARKING

GIVEN_UP = ""  # as a truth
N_LIKELIEST = 5  # classes that are kept of a row, for the inbox
_ENCODER = json.JSONEncoder(default=str, separators=(",", ":"), check_circular=False)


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
        return decision_from_json(self.decision or "", None)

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
    """Return a decision in JSON, with null for NaN and infinity."""
    finite = {
        name: None if type(value) is float and not math.isfinite(value) else value
        for name, value in decision.items()
    }
    return _ENCODER.encode(finite)


def decision_from_json(stored: str, score: float | None) -> dict[str, Any]:
    """Parse a stored decision. SQLite could not, since state version 2 may hold NaN."""
    try:
        decision: dict[str, Any] = json.loads(stored)
        is_whole = {"id", "label"} <= decision.keys()
    except (AttributeError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"The state is damaged: {stored!r:.60} is no decision.")
    if decision.get("score") is None and score is not None:
        decision["score"] = score  # which may be infinite
    return decision


def cues_of(entries: Sequence[Entry]) -> Cues:
    decisions = [entry.columns for entry in entries]
    label, segment, device = (
        np.array([decision.get(name) for decision in decisions], dtype=object)
        for name in ("label", "segment", "device")
    )
    return Cues.of(np.array([entry.score or 0.0 for entry in entries]), label, segment, device)


def readings_of(layout: Layout, rows: Rows) -> list[StoredReading]:
    numbers = _packed(layout.table(rows))
    if rows.texts is None:
        return numbers
    pairs = zip(numbers, rows.texts.tolist(), strict=True)
    return [reading._replace(texts=json.dumps(texts)) for reading, texts in pairs]


def check_storable(rows: Rows) -> None:
    """Refuse text that could not be exported again."""
    columns = [*rows.context.values(), *rows.as_sent.values()]
    if rows.texts is not None:
        columns += list(rows.texts.T)
    for cells in columns:
        if not is_whole_text("".join(cells)):
            row = next(row for row, text in enumerate(cells) if not is_whole_text(text))
            raise RowError("a text", row, "it holds half a character. Send it as whole text.")


def readings_to_keep(layout: Layout, rows: Rows, result: Assessment) -> list[StoredReading]:
    """Return all that was sent of these rows, and not only what the model read."""
    strays = _objects_of(rows.as_sent, len(rows))
    context = _objects_of(rows.context, len(rows))
    names_images = np.zeros(len(rows), dtype=bool)
    for cells in (*rows.context.values(), *rows.as_sent.values()):
        names_images |= np.array(list(map(names_an_image, cells)), dtype=bool)
    folders = [rows.folder if is_named else None for is_named in names_images.tolist()]
    columns = zip(
        readings_of(layout, rows), strays, context, _likeliest(result), folders, strict=True
    )
    return [StoredReading(*reading[:3], *more) for reading, *more in columns]


def _likeliest(result: Assessment) -> list[str | None]:
    """Return each row's likeliest classes, without those that only tie with all the rest."""
    if result.classes is None or result.probabilities is None:
        return [None] * len(result)
    top = np.argsort(-result.probabilities, axis=1, kind="stable")[:, : N_LIKELIEST + 1]
    chances = np.take_along_axis(result.probabilities, top, axis=1)
    n_ahead = (chances > chances[:, -1:]).sum(axis=1).tolist()
    ranked = texts_of(result.classes)[top].tolist()
    return [json.dumps(labels[:n]) for labels, n in zip(ranked, n_ahead, strict=True)]


def _objects_of(columns: dict[str, Labels], n_rows: int) -> list[str | None]:
    if not columns:
        return [None] * n_rows
    return [json.dumps(row) for row in as_rows(columns)]


def texts_in(readings: Sequence[StoredReading], width: int) -> Labels | None:
    rows = [json.loads(reading.texts) if reading.texts else [""] * width for reading in readings]
    return np.array(rows, dtype=object) if width else None


def _packed(table: Matrix) -> list[StoredReading]:
    def canonical(values: Any) -> Any:
        return np.where(values == values, values + 0.0, np.nan).astype("<f8", copy=False)

    if not sparse.issparse(table):
        return [StoredReading(row.tobytes()) for row in canonical(table)]
    parts = canonical(table.data), table.indices.astype("<i4")
    pairs = zip(*(np.split(part, table.indptr[1:-1]) for part in parts), strict=True)
    return [StoredReading(cells.tobytes(), columns.tobytes()) for cells, columns in pairs]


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
    counted: Mask,
    ids: list[str],
    digests: list[bytes] | None,
) -> Iterator[tuple[Any, ...]]:
    """Return the entries of newly decided rows, as plain tuples, which are quicker to make."""
    accepted = result.referral == Referral.NONE
    marks = (
        np.full(len(rows), NO_MARKING) if result.drawn is None else 1 * (result.drawn & accepted)
    )
    typed_ids = ids if np.asarray(result.id).dtype.kind == "M" else result.id
    columns: dict[str, Iterable[Any]] = {
        "number": np.asarray(result.stream_row).tolist(),
        "version": repeat(version),
        "label": result.predicted.tolist(),
        "segment": repeat(0) if rows.segment_number is None else rows.segment_number.tolist(),
        "accepted": accepted.tolist(),
        "asked": asked.tolist(),
        "mark": marks.tolist(),
        "counted": counted.tolist(),
        "chance": result.audit_chance.tolist(),
        "score": result.score.tolist(),
        "id": ids,
        "digest": digests or repeat(None),
        "member_of": repeat(None) if rows.group is None else texts_of(rows.group).tolist(),
        "decided_at": repeat(int(time.time())),
        "decision": map(decision_as_json, as_rows({"id": typed_ids} | result.columns())),
    }
    return zip(*(columns.get(name, repeat(None)) for name in Entry._fields), strict=False)
