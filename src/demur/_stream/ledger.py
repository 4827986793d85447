"""The ledger: every decision and label of a stream, and the readings that may be learnt from."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Labels, Matrix
from demur._gate.certificate import Certificate
from demur._inputs.batch import Cells
from demur._inputs.schema import Schema
from demur._store.model_file import from_bytes, to_bytes
from demur._stream.database import Database
from demur._stream.fleet import create_fleet

_TABLES = (
    "TABLE IF NOT EXISTS kept (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "TABLE deciders (number INTEGER PRIMARY KEY, name TEXT, about BLOB, basis INTEGER DEFAULT 0)",
    "TABLE changes (number INTEGER PRIMARY KEY, first INTEGER, decider INTEGER, cause TEXT)",
    "TABLE rows (number INTEGER PRIMARY KEY, decider INTEGER, label INTEGER, segment INTEGER, "
    "accepted INTEGER, asked INTEGER, mark INTEGER, counted INTEGER, chance REAL, score REAL, "
    "id TEXT, digest BLOB, member_of TEXT, truth TEXT, answer TEXT)",
    "INDEX rows_by_id ON rows (id) WHERE id IS NOT NULL",
    "TABLE readings (number INTEGER PRIMARY KEY, cells BLOB, columns BLOB, texts TEXT)",
    "TABLE groups (decider INTEGER, mark INTEGER, PRIMARY KEY (decider, mark)) WITHOUT ROWID",
    "TABLE blocks (decider INTEGER, number INTEGER, summary BLOB, PRIMARY KEY (decider, number))",
    "TABLE traces (number INTEGER PRIMARY KEY, cells BLOB, counts BLOB, watched BLOB, labels BLOB)",
    "TABLE runs (digest BLOB PRIMARY KEY, first INTEGER)",
)
GIVEN_UP = ""  # as a truth
_AMONG = "IN (SELECT value FROM json_each(?))"
_ENCODER = json.JSONEncoder(default=str, separators=(",", ":"), check_circular=False)


class Entry(NamedTuple):
    """A decided row. Pruning keeps what an audit reads."""

    number: int  # in the stream, from 1
    decider: int
    label: int  # among the decider's classes
    segment: int  # among its certificate's
    accepted: bool | None  # None once its references have come, and it is decided again
    asked: bool  # a person is to label it
    mark: int
    counted: bool | None  # by the audit. None for a group's row, unless it is chosen
    chance: float | None  # that the adaptive gate asked for it, if it did
    score: float | None
    id: str | None
    digest: bytes | None  # of its readings
    member_of: str | None
    truth: str | None
    answer: str | None  # the decision as it was given, in JSON


@dataclass(frozen=True)
class Decider:
    """A model with its gate, as far as the rows that it decided need it."""

    name: str
    first: int  # row
    classes: Labels
    columns: list[tuple[str, list[str]]]
    certificate: Certificate | None
    adaptive: bool
    texts: list[str] = field(default_factory=list)  # the columns that are kept as written


class Reading(NamedTuple):
    cells: bytes
    columns: bytes | None = None  # of a sparse row
    texts: str | None = None  # as JSON


def answer_as_json(answer: dict[str, Any]) -> str:
    """JSON has no NaN and no infinity, so these become null."""
    finite = {
        name: None if type(value) is float and not math.isfinite(value) else value
        for name, value in answer.items()
    }
    return _ENCODER.encode(finite)


def answer_from_json(stored: str, score: float | None) -> dict[str, Any]:
    """Python reads it, and not SQLite, since state version 2 may hold NaN."""
    answer: dict[str, Any] = json.loads(stored)
    if answer.get("score") is None and score is not None:
        answer["score"] = score  # which may be infinite
    return answer


def readings_of(schema: Schema, cells: Cells) -> list[Reading]:
    numbers = _packed(schema.table(cells))
    if cells.texts is None:
        return numbers
    pairs = zip(numbers, cells.texts.tolist(), strict=True)
    return [own._replace(texts=json.dumps(texts)) for own, texts in pairs]


def texts_in(readings: Sequence[Reading], width: int) -> Labels | None:
    rows = [json.loads(own.texts) if own.texts else [""] * width for own in readings]
    return np.array(rows, dtype=object) if width else None


def _packed(table: Matrix) -> list[Reading]:
    def canonical(values: Any) -> Any:
        return np.where(values == values, values + 0.0, np.nan).astype("<f8", copy=False)

    if not sparse.issparse(table):
        return [Reading(row.tobytes()) for row in canonical(table)]
    parts = canonical(table.data), table.indices.astype("<i4")
    pairs = zip(*(np.split(own, table.indptr[1:-1]) for own in parts), strict=True)
    return [Reading(cells.tobytes(), columns.tobytes()) for cells, columns in pairs]


def table_of(readings: Sequence[Reading], width: int) -> Matrix:
    cells = np.frombuffer(b"".join(own.cells for own in readings), "<f8").astype(float)
    if all(own.columns is None for own in readings):
        return cells.reshape(len(readings), width)
    every = np.arange(width, dtype="<i4").tobytes()
    columns = b"".join(every if own.columns is None else own.columns for own in readings)
    ends = np.cumsum([0, *(len(own.cells) // 8 for own in readings)])
    return sparse.csr_array(
        (cells, np.frombuffer(columns, "<i4").copy(), ends), (len(readings), width)
    )


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database, self.run = database, database.run
        self._deciders: dict[bytes, Decider] = {}

    def create(self) -> None:
        for table in _TABLES:
            self.run(f"CREATE {table}")
        create_fleet(self.database)
        self.database.stamp()

    def decider(self, number: int) -> Decider:
        ((about,),) = self.run("SELECT about FROM deciders WHERE number = ?", number)
        if about not in self._deciders:
            self._deciders = dict(list(self._deciders.items())[-15:])
            self._deciders[about] = from_bytes(about, self.database.path)
        return self._deciders[about]

    def hand_over(self, decider: Decider, cause: str) -> int:
        """Return the decider's number. A certificate that comes back has the one that it had."""
        known = self.run("SELECT number FROM deciders WHERE name = ?", decider.name)
        if not (known and decider.certificate):
            sql = "INSERT INTO deciders (name, about) VALUES (?, ?) RETURNING number"
            known = self.run(sql, decider.name, to_bytes(decider))
        self.run("INSERT INTO changes VALUES (NULL, ?, ?, ?)", decider.first, known[0][0], cause)
        return int(known[0][0])

    def changes(self, most: int = -1) -> list[tuple[int, int, str, str]]:
        """Return the latest hand-overs: the first row, the decider, its name and the cause."""
        return self.run(
            "SELECT first, decider, name, cause FROM changes JOIN deciders "
            "ON decider = deciders.number ORDER BY changes.number DESC LIMIT ?",
            most,
        )[::-1]

    def add(self, entries: Iterable[Any]) -> None:
        sql = f"INSERT INTO rows VALUES ({', '.join('?' * len(Entry._fields))})"
        self.database.run_for(sql, entries)

    def add_readings(self, numbers: Sequence[int], readings: Sequence[Reading]) -> None:
        rows = ((number, *own) for number, own in zip(numbers, readings, strict=True))
        self.database.run_for("INSERT INTO readings VALUES (?, ?, ?, ?)", rows)

    def named(self, ids: Sequence[str]) -> list[Entry]:
        """Return all rows with these ids, oldest first."""
        sql = f"SELECT * FROM rows WHERE id {_AMONG} ORDER BY +number"
        return list(map(Entry._make, self.run(sql, json.dumps(ids))))

    def answers(self, numbers: list[int]) -> list[dict[str, Any]]:
        sql = f"SELECT number, answer, score FROM rows WHERE number {_AMONG}"
        stored = {
            number: answer_from_json(answer, score)
            for number, answer, score in self.run(sql, json.dumps(numbers))
        }
        return [stored[number] for number in numbers]

    def withdraw(self, numbers: list[int]) -> set[int]:
        """Return the deciders whose rows these were."""
        self.run(f"DELETE FROM readings WHERE number {_AMONG}", listed := json.dumps(numbers))
        sql = f"UPDATE rows SET accepted = NULL, asked = 0, counted = 0 WHERE number {_AMONG}"
        return {decider for (decider,) in self.run(f"{sql} RETURNING decider", listed)}

    def is_first_of_group(self, decider: int, mark: int) -> bool:
        return bool(
            self.run("INSERT OR IGNORE INTO groups VALUES (?, ?) RETURNING 1", decider, mark)
        )

    def grouped_rows(self, after: int) -> dict[int, list[tuple[int, str]]]:
        """Return, by decider, the number and group of each later row that has a group."""
        by_decider: dict[int, list[tuple[int, str]]] = {}
        sql = "SELECT decider, number, member_of FROM rows WHERE number > ? AND member_of != ''"
        for decider, number, group in self.run(f"{sql} AND counted IS NULL", after):
            by_decider.setdefault(decider, []).append((number, group))
        return by_decider

    def count(self, numbers: list[int]) -> None:
        self.run(f"UPDATE rows SET counted = 1 WHERE number {_AMONG}", json.dumps(numbers))

    def count_none(self, first: int) -> list[int]:
        """Take the rows from this one on out of the audit, and return them."""
        sql = "UPDATE rows SET counted = 0 WHERE number >= ? AND counted RETURNING number"
        return [number for (number,) in self.run(sql, first)]

    def last_counted(self, decider: int) -> int:
        sql = "SELECT number FROM rows WHERE decider = ? AND counted ORDER BY number DESC LIMIT 1"
        return next((number for (number,) in self.run(sql, decider)), 0)

    def scores(self, start: int, end: int) -> Floats:
        """Return those of the rows from `start` to before `end`. A pruned row has NaN."""
        sql = "SELECT score FROM rows WHERE number >= ? AND number < ? ORDER BY number"
        return np.array(self.run(sql, start, end), dtype=float).ravel()

    def first_row_of_run(self, digest: bytes, next_row: int) -> int:
        """Return where files with this digest began, when they first came."""
        self.run("INSERT OR IGNORE INTO runs VALUES (?, ?)", digest, next_row)
        return int(self.run("SELECT first FROM runs WHERE digest = ?", digest)[0][0])

    def count_waiting(self) -> int:
        return int(
            self.run("SELECT count(*) FROM rows WHERE asked AND truth IS NULL AND id IS NOT NULL")[
                0
            ][0]
        )

    def prune(self, up_to: int, spared: list[int]) -> int:
        """Forget who the rows were. An audit that waits for its label stays."""
        old = (
            "number <= ? AND id IS NOT NULL AND NOT (asked AND accepted AND truth IS NULL) "
            f"AND number NOT {_AMONG}"
        )
        self.run("DELETE FROM runs WHERE first <= ?", up_to)
        values = up_to, json.dumps(spared)
        self.run(
            f"DELETE FROM readings WHERE number IN (SELECT number FROM rows WHERE {old})", *values
        )
        forgotten = "id = NULL, digest = NULL, member_of = NULL, answer = NULL, score = NULL"
        self.run(f"UPDATE rows SET {forgotten} WHERE {old}", *values)
        return int(self.run("SELECT changes()")[0][0])
