"""A state's SQLite file: its versions, transactions and locks."""

import os
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

STATE_VERSION = 4
_APPLICATION = 0x64656D75  # "demu"
_OLDEST_SQLITE = (3, 35)
_PATIENCE = 30  # seconds, for another run on the same state


class StateError(OSError):
    """The state could not be read or written. What was asked for did not happen."""


class Database:
    """A connection, with demur's own errors. With no path, SQLite keeps a temporary file."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        _check_sqlite()
        was_cut_off = bool(path and side_file(path, "journal").exists())
        if path:
            _create_private(path)
        with self._told():
            self._db = sqlite3.connect(
                path or "", timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
        self.close = weakref.finalize(self, self._db.close)
        self._db.execute("PRAGMA secure_delete = ON")
        self._is_doubted = was_cut_off

    def __reduce__(self) -> tuple[Any, ...]:
        return Database.from_bytes, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        with closing(sqlite3.connect(":memory:")) as copy:
            self._db.backup(copy)
            return copy.serialize()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Database":
        database = cls(None)
        with closing(sqlite3.connect(":memory:")) as source:
            # Two bytes of the header say that it has a -wal file, which a copy has not.
            source.deserialize(content[:18] + b"\1\1" + content[20:])
            source.backup(database._db)
        return database

    def copied(self, path: Path | None = None) -> "Database":
        copy = Database(path)
        with self._told():
            self._db.backup(copy._db)
        return copy

    @contextmanager
    def _told(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError as error:
            raise ValueError(f"The state {self.path or 'of this monitor'}: {error}") from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) % 256
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise ValueError(f"The state {self.path} is damaged: {error}.") from error
            why = "is in use by another run" if code == sqlite3.SQLITE_BUSY else "cannot be written"
            raise StateError(f"The state {self.path} {why} ({error}). Nothing is lost.") from error

    def run(self, sql: str, *values: Any) -> list[Any]:
        with self._told():
            return self._db.execute(sql, values).fetchall()

    def each(self, sql: str, *values: Any) -> Iterator[Any]:
        with self._told():
            yield from self._db.execute(sql, values)

    def run_for(self, sql: str, rows: Iterable[Any]) -> None:
        with self._told():
            self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self, write: bool) -> Iterator[int]:
        """Yield a number that changes whenever another connection has written."""
        self.run("BEGIN IMMEDIATE" if write else "BEGIN")
        with self._told(), self._db:
            yield self.run("PRAGMA data_version")[0][0]

    def version(self) -> int:
        """Return the state version, or 0 for an empty file. Refuse a damaged or foreign one."""
        if not self.run("SELECT 1 FROM sqlite_master LIMIT 1"):
            return 0
        if self.run("PRAGMA application_id") != [(_APPLICATION,)]:
            raise ValueError(f"{self.path} is no state file of demur's.")
        version = self.run("PRAGMA user_version")[0][0]
        if version > STATE_VERSION:
            raise ValueError(
                f"{self.path} has state version {version}, and this demur reads up to "
                f"{STATE_VERSION}. Upgrade demur to open it."
            )
        if self.path and self.path.stat().st_size % self.run("PRAGMA page_size")[0][0]:
            raise ValueError(f"The state {self.path} is damaged: its end is cut off.")
        if self._is_doubted and self.run("PRAGMA quick_check(1)") != [("ok",)]:
            raise ValueError(
                f"The state {self.path} is damaged. If it is a backup that was copied over a "
                "killed run, copy it again: the run's -journal file spoilt it, and is gone now."
            )
        self._is_doubted = False
        return int(version)

    def stamp(self) -> None:
        self.run(f"PRAGMA application_id = {_APPLICATION}")
        self.run(f"PRAGMA user_version = {STATE_VERSION}")

    def set_write_ahead(self, wanted: bool) -> None:
        """Start or end the use of a -wal file, which makes small commits quick."""
        with suppress(StateError):  # another reader keeps it as it is
            self.run("PRAGMA synchronous = FULL")
            self.run(f"PRAGMA journal_mode = {'WAL' if wanted else 'DELETE'}")

    def scrub(self) -> None:
        """Take all that was deleted off the disk. It cannot be part of a transaction."""
        self.run("VACUUM")
        if self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise StateError("another run is reading its -wal file")

    def discard_if_empty(self) -> None:
        """Delete a file that holds nothing. The lock is held, so a run that waits is refused."""
        with suppress(OSError, ValueError):
            self.run("PRAGMA busy_timeout = 0")
            with self.transaction(write=True):
                if self.path and not self.version():
                    self.path.unlink()


def _check_sqlite() -> None:
    with closing(sqlite3.connect(":memory:")) as probe:
        is_enough = sqlite3.sqlite_version_info >= _OLDEST_SQLITE
        try:
            probe.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            is_enough = False
    if not is_enough:
        raise StateError(
            f"A ledger needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, with JSON, and "
            f"this Python has {sqlite3.sqlite_version}. Use a Python with a newer one."
        )


def _create_private(path: Path) -> None:
    """Create a file that only its owner may read. SQLite gives its side files the same mode."""
    with suppress(OSError):  # it is there, or SQLite will say why not
        os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def side_file(path: Path, kind: str) -> Path:
    return path.resolve().with_name(f"{path.resolve().name}-{kind}")


def undo_killed_run(path: Path) -> None:
    """Clear what a killed run left beside a state, or it would be played into the next file."""
    if side_file(path, "wal").exists():
        raise ValueError(
            f"{path} is the state of a service that runs or was killed. Name another file. Or, "
            f"once the service has stopped, remove {side_file(path, 'wal').name}."
        )
    journal = side_file(path, "journal")
    if not journal.exists():
        return
    with closing(Database(path)) as database:
        database.run("PRAGMA busy_timeout = 0")
        # Taking the lock undoes the killed run, or fails if the run goes on.
        with suppress(ValueError), database.transaction(write=True):
            pass
    journal.unlink(missing_ok=True)


def is_database(path: Path) -> bool:
    # SQLite is asked, since closing any other handle would drop this process's locks on the file.
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True


@contextmanager
def alone_with(path: Path, purpose: str, patience: float = _PATIENCE) -> Iterator[None]:
    """Hold a lock beside a state, which ends with the process."""
    lock = path.resolve().with_name(f".{path.resolve().name}.{purpose}")
    with closing(Database(lock)) as holder:
        holder.run(f"PRAGMA busy_timeout = {1000 * patience}")
        try:
            holder.run("PRAGMA journal_mode = OFF")
            holder.run("BEGIN EXCLUSIVE")
        except StateError:
            raise StateError(
                f"The state {path} is in use: another process is {purpose} it."
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()
