"""The ledger: every decision and label of a stream, and all else that it stores.

The SQL of votes and devices is in `vote_table.py` and `device_table.py`.

docs/architecture.md lists the tables. Some stored names are older than the code's: a version of the
model is a `decider`, and a decision an `answer`.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from demur._core.arrays import Floats
from demur._core.class_list import ClassList
from demur._review.votes import person
from demur._store.model_file import from_bytes, to_bytes
from demur._stream.database import Database
from demur._stream.device_table import DeviceTable
from demur._stream.entries import Entry, ModelVersion, StoredReading, decisions_from_json
from demur._stream.estimate import ErrorEstimate
from demur._stream.vote_table import AMONG, VoteTable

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
_SINCE_VERSION_3 = (
    "ALTER TABLE rows ADD COLUMN truth_class INTEGER",
    "ALTER TABLE rows ADD COLUMN round INTEGER",
    "ALTER TABLE rows ADD COLUMN decided_at INTEGER",
    "ALTER TABLE rows ADD COLUMN labelled_at REAL",
    "ALTER TABLE rows ADD COLUMN labelled_by TEXT",
    "ALTER TABLE readings ADD COLUMN strays TEXT",
    "ALTER TABLE readings ADD COLUMN context TEXT",
    "ALTER TABLE readings ADD COLUMN likeliest TEXT",
    "ALTER TABLE readings ADD COLUMN folder TEXT",
    "CREATE INDEX rows_waiting ON rows (accepted, number) WHERE asked AND truth IS NULL",
    "CREATE INDEX rows_by_labeller ON rows (labelled_by, labelled_at) "
    "WHERE labelled_by IS NOT NULL",
)
_SINCE_VERSION_4 = (
    "DROP INDEX rows_by_labeller",
    "CREATE TABLE votes (serial INTEGER PRIMARY KEY, number INTEGER, person TEXT, labeller TEXT, "
    "label TEXT, weight INTEGER, at REAL)",
    "CREATE INDEX votes_by_row ON votes (number, person)",
    "CREATE INDEX votes_by_person ON votes (person) WHERE person != ''",
    "CREATE TABLE wanted (number INTEGER PRIMARY KEY, is_disputed INTEGER)",
    "CREATE INDEX wanted_by_kind ON wanted (is_disputed)",
    "CREATE INDEX rows_given_up ON rows (number) WHERE truth = ''",
    "CREATE TABLE added_classes (name TEXT PRIMARY KEY)",
)
_IS_AUDIT = "(asked OR (mark AND truth IS NOT NULL))"  # with no marking, any labelled row is one
_WAITING = "FROM rows INDEXED BY rows_waiting WHERE asked AND truth IS NULL AND id IS NOT NULL"
# SQLite reads true and false as 1 and 0.
_SAID = (
    "CASE iif(json_valid(answer), json_type(answer, '$.label'), 'null') WHEN 'null' THEN NULL "
    "WHEN 'true' THEN 'True' WHEN 'false' THEN 'False' ELSE json_extract(answer, '$.label') END"
)
_STORED_AS = {"version": "decider", "decision": "answer"}
_REMEMBERED_VERSIONS = 16
_EXPORTS = {
    "all": "1",
    "waiting": "asked AND truth IS NULL",
    "round": "(asked AND truth IS NULL OR number IN (SELECT number FROM wanted WHERE is_disputed))",
    "held": "NOT asked AND NOT accepted",
    "labelled": "truth != '' AND cells IS NOT NULL",
}
_LEARNABLE = "FROM readings CROSS JOIN rows USING (number) WHERE truth != ''"

Selection = Literal["all", "waiting", "round", "held", "labelled"]


class Change(NamedTuple):
    first: int  # row
    version: int
    name: str
    cause: str


class ExportedRow(NamedTuple):
    number: int
    version: int
    decision: str  # in JSON
    score: float | None
    group: str | None
    truth: str | None
    labelled_by: str | None
    labelled_at: float | None
    context: str | None
    # Of its StoredReading, if that was asked for:
    cells: bytes | None = None
    columns: bytes | None = None
    texts: str | None = None
    strays: str | None = None

    @property
    def reading(self) -> StoredReading | None:
        if self.cells is None:
            return None
        return StoredReading(self.cells, self.columns, self.texts, self.strays)


class LabelledRow(NamedTuple):
    number: int
    version: int
    truth: str
    chance: float  # that it was labelled
    reading: StoredReading


class Ledger:
    """Reads and writes a state's tables, within a transaction that its caller holds."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._run = database.run
        self.votes = VoteTable(database)
        self.devices = DeviceTable(database)
        self._versions: dict[bytes, ModelVersion] = {}
        self._classes: tuple[object, ClassList] | None = None  # as stored, and decoded

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (self.database,)

    def create(self) -> None:
        for table in _TABLES:
            self._run(f"CREATE {table}")
        self.devices.create()
        self.add_columns_of_version_3()
        self.add_tables_of_version_4()

    def moved_along(self, path: Path) -> Path:
        """Return where a file is now, if it has moved as the state has since that was made."""
        home = self.kept("home")
        if not (home and self.database.path):
            return path
        now = self.database.path.absolute().parent
        return Path(os.path.normpath(now / os.path.relpath(path, home)))

    # What a stream goes on from

    def keep(self, name: str, value: Any) -> None:
        self._run("INSERT OR REPLACE INTO kept VALUES (?, ?)", name, to_bytes(value))

    def kept(self, name: str) -> Any:
        stored = self._run("SELECT value FROM kept WHERE name = ?", name)
        return from_bytes(stored[0][0], self.database.path) if stored else None

    def required(self, name: str) -> Any:
        if (value := self.kept(name)) is None:
            raise ValueError(f"The state {self.database.path} is damaged: it lacks its {name!r}.")
        return value

    def progress(self) -> Any:
        """Return the stored `Progress`, whose name in the file is "memory"."""
        return self.required("memory")

    def add_trace(self, blobs: list[bytes]) -> None:
        self._run("INSERT INTO traces VALUES (NULL, ?, ?, ?, ?)", *blobs)

    def traces(self) -> list[list[bytes]]:
        return self._run("SELECT cells, counts, watched, labels FROM traces ORDER BY number")

    def clear_traces(self) -> None:
        self._run("DELETE FROM traces")

    def store_run(self, digest: bytes, next_row: int) -> int:
        """Note where files with this digest begin, unless they came before. Return that row."""
        self._run("INSERT OR IGNORE INTO runs VALUES (?, ?)", digest, next_row)
        return self._number("SELECT first FROM runs WHERE digest = ?", digest)

    def _number(self, sql: str, *values: Any) -> int:
        return int(self._run(sql, *values)[0][0])

    def class_list(self) -> ClassList:
        """Return the classes of the state's models, and those that labels have added."""
        stored = self._run("SELECT value FROM kept WHERE name = 'classes'")
        if not (self._classes and self._classes[0] == stored):  # a long list is slow to decode
            self._classes = stored, self.required("classes")
        return self._classes[1].with_exactly(self.votes.added_classes())

    # Models

    def version(self, number: int) -> ModelVersion:
        ((about,),) = self._run("SELECT about FROM deciders WHERE number = ?", number)
        if about not in self._versions:
            if len(self._versions) >= _REMEMBERED_VERSIONS:
                del self._versions[next(iter(self._versions))]
            self._versions[about] = from_bytes(about, self.database.path)
        return self._versions[about]

    def version_numbers(self) -> list[int]:
        return [number for (number,) in self._run("SELECT number FROM deciders")]

    def add_version(self, version: ModelVersion, cause: str) -> int:
        """Store a change of model, and return its version. A certificate that returns keeps its."""
        known = self._run("SELECT number FROM deciders WHERE name = ?", version.name)
        if not (known and version.certificate):
            sql = "INSERT INTO deciders (name, about) VALUES (?, ?) RETURNING number"
            known = self._run(sql, version.name, to_bytes(version))
        self._run("INSERT INTO changes VALUES (NULL, ?, ?, ?)", version.first, known[0][0], cause)
        return int(known[0][0])

    def changes(self, most: int = -1) -> list[Change]:
        """Return the latest changes of model, oldest first."""
        newest_first = self._run(
            "SELECT first, decider, name, cause FROM changes JOIN deciders "
            "ON decider = deciders.number ORDER BY changes.number DESC LIMIT ?",
            most,
        )
        return list(map(Change._make, reversed(newest_first)))

    # Decisions and labels

    def add_rows(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Store new rows, given as some fields of Entry."""
        self._insert("rows", {_STORED_AS.get(name, name): x for name, x in columns.items()})

    def add_readings(self, numbers: Sequence[int], columns: Mapping[str, Sequence[Any]]) -> None:
        """Store these rows' readings, given as some fields of StoredReading."""
        self._insert("readings", {"number": numbers, **columns})

    def _insert(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        self.database.run_for(sql, zip(*columns.values(), strict=True))

    def entries_with(self, ids: Sequence[str]) -> list[Entry]:
        """Return all rows with these ids, oldest first."""
        sql = f"SELECT * FROM rows WHERE id {AMONG} ORDER BY +number"
        return list(map(Entry._make, self._run(sql, json.dumps(ids))))

    def id_of(self, number: int) -> str | None:
        stored = self._run("SELECT id FROM rows WHERE number = ?", number)
        return stored[0][0] if stored else None

    def decisions(self, numbers: list[int]) -> list[dict[str, Any]]:
        sql = f"SELECT number, answer, score FROM rows WHERE number {AMONG}"
        stored = {number: row for number, *row in self._run(sql, json.dumps(numbers))}
        return decisions_from_json(*zip(*map(stored.__getitem__, numbers), strict=True))

    def withdraw(self, numbers: list[int]) -> set[int]:
        """Take back decisions. Return the versions whose rows these were."""
        self.drop_readings(numbers)
        sql = f"UPDATE rows SET accepted = NULL, asked = 0, counted = 0 WHERE number {AMONG}"
        return {
            version for (version,) in self._run(f"{sql} RETURNING decider", json.dumps(numbers))
        }

    def decide_again(self, entries: Sequence[Entry]) -> None:
        self.database.run_for(
            "UPDATE rows SET accepted = ?, asked = ?, mark = ?, chance = ?, answer = ? "
            "WHERE number = ?",
            ((e.accepted, e.asked, e.mark, e.chance, e.decision, e.number) for e in entries),
        )

    def drop_readings(self, numbers: list[int]) -> None:
        self._run(f"DELETE FROM readings WHERE number {AMONG}", json.dumps(numbers))

    def set_truths(self, truths: Iterable[tuple[str | None, int | None, int]]) -> None:
        """Store labels, each given with its code and its row's number."""
        self.database.run_for("UPDATE rows SET truth = ?, truth_class = ? WHERE number = ?", truths)

    def store_labellers(self, signatures: Iterable[tuple[str | None, float | None, int]]) -> None:
        """Store who settled each row and when, each given with the row's number."""
        sql = "UPDATE rows SET labelled_by = ?, labelled_at = ? WHERE number = ?"
        self.database.run_for(sql, signatures)

    def count_rows(self, selection: Selection) -> int:
        return self._number(
            f"SELECT count(*) FROM rows WHERE id IS NOT NULL AND {_EXPORTS[selection]}"
        )

    def accepted_counts(self, version: int) -> tuple[int, float]:
        """Return the accepted rows that are known right, and the errors that audits stand for."""
        ((right, errors),) = self._run(
            "SELECT total(truth_class = label), total((truth_class != label) / chance) FROM rows "
            "WHERE decider = ? AND accepted",
            version,
        )
        return int(right), errors

    def old_rows(self, up_to: int, spared: list[int]) -> list[int]:
        """Return the rows that may be pruned, which an audit that waits may not."""
        sql = (
            "SELECT number FROM rows WHERE number <= ? AND id IS NOT NULL "
            f"AND NOT (asked AND accepted AND truth IS NULL) AND number NOT {AMONG}"
        )
        return [number for (number,) in self._run(sql, up_to, json.dumps(spared))]

    def drop_old_readings(self, up_to: int) -> int:
        """Forget the readings and context of the rows up to this one, and return how many."""
        return len(self._run("DELETE FROM readings WHERE number <= ? RETURNING 1", up_to))

    def count_waiting_referrals(self) -> int:
        return self._number(f"SELECT count(*) {_WAITING} AND accepted = 0")

    def forget(self, numbers: list[int]) -> None:
        """Forget who the rows were, and all that was written of them. Their codes stay."""
        self.drop_readings(numbers)
        self.votes.drop(numbers)
        self._run(
            "UPDATE rows SET id = NULL, digest = NULL, member_of = NULL, answer = NULL, "
            f"score = NULL, labelled_by = NULL, "
            f"truth = iif(truth != '', '-', truth) WHERE number {AMONG}",
            json.dumps(numbers),
        )

    def forget_runs(self, up_to: int) -> None:
        self._run("DELETE FROM runs WHERE first <= ?", up_to)

    def has_learnable(self, numbers: list[int]) -> bool:
        return bool(
            self._run(f"SELECT 1 {_LEARNABLE} AND readings.number {AMONG}", json.dumps(numbers))
        )

    # The inbox

    def next_waiting(
        self, accepted: bool, after: int, passed: list[int], most: int, by: str | None = None
    ) -> list[int]:
        """Return the first audits, or referrals, that wait. Skip `passed`, and `by`'s own rows."""
        sql = (
            f"SELECT number {_WAITING} AND accepted = ? AND number > ? AND number NOT {AMONG} AND "
            "NOT EXISTS (SELECT 1 FROM votes WHERE votes.number = rows.number AND person = ?)"
        )
        values = accepted, after, json.dumps(passed), by and person(by), most
        return [number for (number,) in self._run(f"{sql} ORDER BY number LIMIT ?", *values)]

    def entries(self, numbers: list[int]) -> dict[int, Entry]:
        """Return the rows with these numbers, unless they were pruned."""
        sql = f"SELECT * FROM rows WHERE number {AMONG} AND id IS NOT NULL"
        return {row[0]: Entry._make(row) for row in self._run(sql, json.dumps(numbers))}

    def contexts(self, numbers: list[int]) -> dict[int, dict[str, str]]:
        """Return what reviewers see of these rows, and of all that wait."""
        sql = (
            "SELECT number, context FROM readings WHERE context IS NOT NULL AND number IN "
            f"(SELECT value FROM json_each(?) UNION SELECT number {_WAITING})"
        )
        return {number: json.loads(cells) for number, cells in self._run(sql, json.dumps(numbers))}

    def entry(self, number: int) -> Entry | None:
        stored = self._run("SELECT * FROM rows WHERE number = ? AND id IS NOT NULL", number)
        return Entry._make(stored[0]) if stored else None

    def reading(self, number: int) -> StoredReading | None:
        stored = self._run("SELECT * FROM readings WHERE number = ?", number)
        return StoredReading(*stored[0][1:]) if stored else None

    def count_given_up(self) -> int:
        return self._number("SELECT count(*) FROM rows WHERE truth = ''")

    def count_answers(self) -> list[tuple[Any, int]]:
        """Return all that the models said, with how often."""
        return self._run(f"SELECT {_SAID}, count(*) FROM rows WHERE answer IS NOT NULL GROUP BY 1")

    def count_confusions(self, most: int) -> list[tuple[Any, str, int]]:
        """Return the commonest pairs of a wrong answer and its true label."""
        return self._run(
            f"SELECT {_SAID}, truth, count(*) FROM rows WHERE truth != '' AND truth_class != label "
            "AND answer IS NOT NULL GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT ?",
            most,
        )

    def error_estimate(self, versions: list[int]) -> ErrorEstimate | None:
        """Sum up the audits as far as the last one that was answered or given up, if any was."""
        audits = f"FROM rows WHERE accepted AND {_IS_AUDIT} AND decider {AMONG}"
        listed = json.dumps(versions)
        ((last,),) = self._run(f"SELECT max(number) {audits} AND truth IS NOT NULL", listed)
        if last is None:
            return None
        (sums,) = self._run(
            "SELECT sum(NOT unknown), sum(unknown), total(weight), total(weight * weight), "
            "total(weight * (NOT unknown AND wrong)), total(weight * unknown) FROM "
            "(SELECT 1 / ifnull(chance, 1.0) AS weight, truth_class != label AS wrong, "
            f"ifnull(truth, '') = '' AS unknown {audits} AND number <= ?)",
            listed,
            last,
        )
        return ErrorEstimate(*sums)

    def count_by_day(self) -> tuple[list[Any], list[Any], list[Any]]:
        """Return each day's rows and accepted rows, its labels, and its named reviewers."""
        decided = self._run(
            "SELECT decided_at / 86400, count(*), sum(accepted) FROM rows "
            "WHERE decided_at IS NOT NULL AND accepted IS NOT NULL GROUP BY 1"
        )
        labelled = self._run(
            "SELECT CAST(labelled_at / 86400 AS INTEGER), count(*) "
            "FROM rows WHERE labelled_at IS NOT NULL AND truth != '' GROUP BY 1"
        )
        people = self._run(
            "SELECT CAST(at / 86400 AS INTEGER), count(DISTINCT person) "
            "FROM votes WHERE at IS NOT NULL AND person != '' GROUP BY 1"
        )
        return decided, labelled, people

    # A review

    def seen_rows(self) -> list[Any]:
        """Return each seen row's number, round, chance, and if it waits, is given up, is right."""
        return self._run(
            "SELECT number, round, chance, truth IS NULL, truth = '', truth_class = label "
            "FROM rows WHERE round IS NOT NULL"
        )

    def seen_labels(self) -> list[tuple[int, Any, str | None]]:
        """Return each seen row's number, the model's answer and its truth, unless it is erased."""
        sql = f"SELECT number, {_SAID}, truth FROM rows WHERE round IS NOT NULL AND id IS NOT NULL"
        return self._run(sql)

    def ask(self, rows: Iterable[tuple[int, float, int]]) -> None:
        """Have rows wait for a label, each given as its round, its chance and its number."""
        self.database.run_for(
            "UPDATE rows SET asked = 1, round = ?, chance = ? WHERE number = ?", rows
        )

    def give_up_erased(self, code: int) -> int:
        """Give up the erased rows that wait, which nobody can label. Return how many there were."""
        sql = f"UPDATE rows SET truth = '', truth_class = ? WHERE {_EXPORTS['waiting']}"
        return len(self._run(f"{sql} AND id IS NULL RETURNING 1", code))

    # The audit

    def counted_rows(self, version: int, first: int, last: int) -> list[Any]:
        """Return the number, label, acceptance, mark, segment and truth of the rows that count."""
        return self._run(
            "SELECT number, label, accepted, mark, segment, ifnull(truth_class, -1) FROM rows "
            "WHERE number BETWEEN ? AND ? AND decider = ? AND counted",
            first,
            last,
            version,
        )

    def put_in_audit(self, numbers: list[int]) -> None:
        self._run(f"UPDATE rows SET counted = 1 WHERE number {AMONG}", json.dumps(numbers))

    def take_out_of_audit(self, first: int) -> list[int]:
        """Take the rows from this one on out of the audit, and return them."""
        sql = "UPDATE rows SET counted = 0 WHERE number >= ? AND counted RETURNING number"
        return [number for (number,) in self._run(sql, first)]

    def last_counted(self, version: int) -> int:
        sql = "SELECT number FROM rows WHERE decider = ? AND counted ORDER BY number DESC LIMIT 1"
        return next((number for (number,) in self._run(sql, version)), 0)

    def scores(self, start: int, end: int) -> Floats:
        """Return the scores of the rows from `start` to before `end`. A pruned row has NaN."""
        sql = "SELECT score FROM rows WHERE number >= ? AND number < ? ORDER BY number"
        return np.array(self._run(sql, start, end), dtype=float).ravel()

    def grouped_rows(self, after: int) -> dict[int, list[tuple[int, str]]]:
        """Return, by version, the number and group of each later row that has a group."""
        by_version: dict[int, list[tuple[int, str]]] = {}
        sql = "SELECT decider, number, member_of FROM rows WHERE number > ? AND member_of != ''"
        for version, number, group in self._run(f"{sql} AND counted IS NULL", after):
            by_version.setdefault(version, []).append((number, group))
        return by_version

    def add_group(self, version: int, digest: int) -> bool:
        """Note that the audit has a row of this group, and return whether it had none before."""
        return bool(
            self._run("INSERT OR IGNORE INTO groups VALUES (?, ?) RETURNING 1", version, digest)
        )

    def basis(self, version: int) -> int:
        return self._number("SELECT basis FROM deciders WHERE number = ?", version)

    def add_basis(self, version: int, bits: int) -> None:
        sql = "UPDATE deciders SET basis = basis | ?1 WHERE number = ?2 AND basis | ?1 != basis"
        self._run(sql, bits, version)

    def summaries(self, version: int) -> list[bytes]:
        sql = "SELECT summary FROM blocks WHERE decider = ? ORDER BY number"
        return [summary for (summary,) in self._run(sql, version)]

    def count_summaries(self, version: int) -> int:
        return self._number(
            "SELECT ifnull(max(number) + 1, 0) FROM blocks WHERE decider = ?", version
        )

    def keep_summary(self, version: int, block: int, summary: bytes) -> None:
        self._run("INSERT OR REPLACE INTO blocks VALUES (?, ?, ?)", version, block, summary)

    # Exports, charts and refits

    def every_decision(self) -> Iterator[dict[str, Any]]:
        for (answer,) in self.database.each("SELECT answer FROM rows WHERE answer IS NOT NULL"):
            yield from decisions_from_json([answer], [None])

    def has_groups(self) -> bool:
        return bool(self._run("SELECT 1 FROM rows WHERE member_of IS NOT NULL LIMIT 1"))

    def has_labellers(self) -> bool:
        return bool(self._run("SELECT 1 FROM votes WHERE person != '' LIMIT 1"))

    def shown_columns(self, selection: Selection, among_first: int = -1) -> list[str]:
        sql = f"SELECT context {_live_rows(selection)} AND context IS NOT NULL LIMIT {among_first}"
        return list(
            dict.fromkeys(name for (row,) in self.database.each(sql) for name in json.loads(row))
        )

    def has_readings(self) -> bool:
        return bool(self._run("SELECT 1 FROM readings LIMIT 1"))

    def versions_with_readings(self, selection: Selection) -> list[int]:
        sql = f"SELECT DISTINCT decider {_live_rows(selection)} AND cells IS NOT NULL"
        return [version for (version,) in self._run(sql)]

    def exported(self, selection: Selection, with_readings: bool) -> Iterator[ExportedRow]:
        readings = ", cells, columns, texts, strays" * with_readings
        sql = (
            "SELECT number, decider, answer, score, member_of, truth, labelled_by, labelled_at, "
            f"context{readings} {_live_rows(selection)} ORDER BY number"
        )
        return starmap(ExportedRow, self.database.each(sql))

    def counts_by_step(self, step: int) -> list[Any]:
        """Return each step's rows, accepted rows and audits, by whether labelled and wrong.

        An audit is weighted by the rows that it stands for.
        """
        return self._run(
            "SELECT (number - 1) / ?, ifnull(truth_class, -1) >= 0, truth_class != label, "
            "count(*), sum(accepted), "
            "total((accepted AND (asked OR mark)) / ifnull(chance, 1.0)) FROM rows "
            "WHERE accepted IS NOT NULL GROUP BY 1, 2, 3",
            step,
        )

    def count_learnable(self, after: int) -> int:
        return self._number(f"SELECT count(*) {_LEARNABLE} AND readings.number > ?", after)

    def learnable(self, most: int) -> list[LabelledRow]:
        """Return the newest labelled rows that have their readings, oldest first."""
        newest_first = self._run(
            f"SELECT number, decider, truth, ifnull(chance, 1), cells, columns, texts {_LEARNABLE} "
            "ORDER BY readings.number DESC LIMIT ?",
            most,
        )
        return [
            LabelledRow(number, version, truth, chance, StoredReading(*reading))
            for number, version, truth, chance, *reading in reversed(newest_first)
        ]

    # What each state version added

    def add_columns_of_version_3(self) -> None:
        for sql in _SINCE_VERSION_3:
            self._run(sql)

    def add_tables_of_version_4(self) -> None:
        for sql in _SINCE_VERSION_4:
            self._run(sql)
        if self.database.path:
            self.keep("home", str(self.database.path.absolute().parent))
        self.database.stamp()


def _live_rows(selection: Selection) -> str:
    """Select among the decisions that were neither pruned nor taken back."""
    rows = "FROM rows LEFT JOIN readings USING (number)"
    return f"{rows} WHERE answer IS NOT NULL AND accepted IS NOT NULL AND {_EXPORTS[selection]}"
