"""Who is there, and has which row open. It lies beside the state, so no decision waits for it."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from demur._review.votes import person
from demur._stream.database import Database

LEASE_SECONDS = 300


class Leases:
    """The open pages and their rows, within one transaction. A session is one page."""

    def __init__(self, database: Database) -> None:
        self._run = database.run
        self._run("CREATE TABLE IF NOT EXISTS pages (session PRIMARY KEY, person, rows, until)")
        self._run("DELETE FROM pages WHERE until < ?", time.time())

    @classmethod
    @contextmanager
    def beside(cls, state: Path) -> Iterator["Leases"]:
        with closing(Database(_path(state))) as database:
            database.run("PRAGMA synchronous = OFF")  # at worst, two people get one row
            with database.transaction(write=True):
                yield cls(database)

    def rows(self) -> list[int]:
        return [row for (row,) in self._run("SELECT value FROM pages, json_each(rows)")]

    def rows_of_others(self, by: str) -> list[int]:
        sql = "SELECT value FROM pages, json_each(rows) WHERE person != ?"
        return [row for (row,) in self._run(sql, person(by))]

    def people(self) -> list[str]:
        return [name for (name,) in self._run("SELECT DISTINCT person FROM pages")]

    def hold(self, session: str, by: str, rows: list[int]) -> None:
        """Note that a page has these rows open, and no others."""
        values = session, person(by), json.dumps(rows), time.time() + LEASE_SECONDS
        self._run("INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?)", *values)

    def end(self, session: str) -> None:
        self._run("DELETE FROM pages WHERE session = ?", session)


def tidy(state: Path) -> None:
    """Remove the file, unless someone still has a row open. They keep it through a restart."""
    if not _path(state).exists():
        return
    with suppress(OSError, ValueError):
        with Leases.beside(state) as leases:
            is_unused = not leases.rows()
        if is_unused:
            _path(state).unlink()


def _path(state: Path) -> Path:
    return state.resolve().with_name(f".{state.resolve().name}.leases")
