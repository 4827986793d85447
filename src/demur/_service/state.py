"""The service's SQLite file: every decision and label, and what it takes to carry on."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from demur._gate.estimator import GatedEstimator
from demur._store.model_file import are_same, from_bytes, to_bytes

STATE_VERSION = 1
_APPLICATION = 0x64656D75  # "demu"
_TABLES = (
    "CREATE TABLE kept (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE decisions (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, "
    "readings BLOB NOT NULL, answer TEXT NOT NULL, truth TEXT)",
    # The rows since the monitor was last kept. They are assessed again at a restart.
    "CREATE TABLE journal (number INTEGER PRIMARY KEY, rows BLOB NOT NULL)",
)


class State:
    def __init__(self, path: Path, model: GatedEstimator) -> None:
        self.path = path
        try:
            self._db = sqlite3.connect(
                path, timeout=1, isolation_level=None, check_same_thread=False
            )
            try:
                self._open(model)
            except BaseException:
                self._db.close()
                raise
        except sqlite3.Error as error:
            raise ValueError(
                f"The state {path} is damaged, in use, or no state file of `demur serve`: {error}."
            ) from error

    def _open(self, model: GatedEstimator) -> None:
        self.run("PRAGMA locking_mode = EXCLUSIVE")  # a second server would fork the stream
        if is_new := not self.run("SELECT 1 FROM sqlite_master"):
            with self.transaction():
                for table in _TABLES:
                    self.run(table)
                self.run(f"PRAGMA application_id = {_APPLICATION}")
                self.run(f"PRAGMA user_version = {STATE_VERSION}")
                self.keep("model", model)
        if self.run("PRAGMA application_id") != [(_APPLICATION,)]:
            raise ValueError(f"{self.path} is no state file of `demur serve`.")
        if (version := self.run("PRAGMA user_version")[0][0]) > STATE_VERSION:
            raise ValueError(
                f"{self.path} has state version {version}, and this demur reads up to "
                f"{STATE_VERSION}. Upgrade demur to open it."
            )
        if not is_new and not are_same(self.kept("model"), model):
            raise ValueError(f"The state {self.path} belongs to another model. Name a new file.")
        self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = FULL")
        with self.transaction():  # takes the lock
            pass

    def run(self, sql: str, *values: Any) -> list[Any]:
        with closing(self._db.execute(sql, values)) as cursor:
            return cursor.fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._db:
            yield

    def keep(self, name: str, value: Any) -> None:
        self.run("INSERT OR REPLACE INTO kept VALUES (?, ?)", name, to_bytes(value))

    def kept(self, name: str) -> Any:
        found = self.run("SELECT value FROM kept WHERE name = ?", name)
        return from_bytes(found[0][0], self.path) if found else None

    def close(self) -> None:
        self._db.close()
