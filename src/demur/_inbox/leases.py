"""Who has which row open. It lies beside the state, so that no decision has to wait for it."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from demur._stream.database import Database

LEASE_SECONDS = 300


class Leases:
    """The open rows, within one transaction. A session is one page in one browser."""

    def __init__(self, database: Database) -> None:
        self._run = database.run
        self._run("CREATE TABLE IF NOT EXISTS leases (row INTEGER PRIMARY KEY, session, until)")
        self._run("DELETE FROM leases WHERE until < ?", time.time())

    @classmethod
    @contextmanager
    def beside(cls, state: Path) -> Iterator["Leases"]:
        with closing(Database(_path(state))) as database:
            database.run("PRAGMA synchronous = OFF")  # at worst, two people get one row
            with database.transaction(write=True):
                yield cls(database)

    def rows(self) -> list[int]:
        return [row for (row,) in self._run("SELECT row FROM leases")]

    def hold(self, session: str, rows: list[int]) -> list[int]:
        """Let go of a session's other rows. Return those of these that nobody else has."""
        self._run("DELETE FROM leases WHERE session = ?", session)
        sql = "INSERT OR IGNORE INTO leases SELECT value, ?, ? FROM json_each(?) RETURNING row"
        held = self._run(sql, session, time.time() + LEASE_SECONDS, json.dumps(rows))
        return [row for row in rows if (row,) in held]


def tidy(state: Path) -> None:
    """Remove the file, unless someone still has a row open."""
    if not _path(state).exists():
        return
    with suppress(OSError, ValueError):
        with Leases.beside(state) as leases:
            is_unused = not leases.rows()
        if is_unused:
            _path(state).unlink()


def _path(state: Path) -> Path:
    return state.resolve().with_name(f".{state.resolve().name}.leases")
