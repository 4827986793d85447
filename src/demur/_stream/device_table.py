"""The ledger's tables of devices: each one's latest readings, its quarantine and its events."""

import json
from collections.abc import Iterable
from typing import Any

from demur._stream.database import Database
from demur._stream.vote_table import AMONG

_DEVICE_ROWS = (
    "TABLE device_rows (name TEXT, slot INTEGER, number INTEGER, cells BLOB, UNIQUE (name, slot))"
)
_DEVICE_TABLES = (
    "TABLE devices (name TEXT PRIMARY KEY, last_row INTEGER, counted INTEGER, hidden BLOB)",
    "INDEX devices_by_age ON devices (last_row)",
    "TABLE device_reviews (name TEXT PRIMARY KEY, runs BLOB, events TEXT)",
    _DEVICE_ROWS,
    "TABLE device_events (number INTEGER PRIMARY KEY, event TEXT)",
)


class DeviceTable:
    """A device's last check for faults is stored in the table `device_reviews`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._run = database.run

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceTable, (self.database,)

    def _number(self, sql: str, *values: Any) -> int:
        return int(self._run(sql, *values)[0][0])

    def create(self) -> None:
        for table in _DEVICE_TABLES:
            self._run(f"CREATE {table}")

    def copy_from(self, other: Database) -> None:
        for table in ("devices", "device_reviews", "device_rows", "device_events"):
            for row in other.each(f"SELECT * FROM {table}"):
                self._run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    def counts(self, names: list[Any] | None = None) -> dict[str, tuple[int, bytes | None]]:
        """Return how many rows of each device have counted, and the key of what it hides."""
        if names is None:
            rows = self._run("SELECT name, counted, hidden FROM devices")
        else:
            sql = (
                "SELECT name, counted, hidden FROM json_each(?) CROSS JOIN devices ON name = value"
            )
            rows = self._run(sql, json.dumps(names))
        return {name: (counted, hidden) for name, counted, hidden in rows}

    def count(self) -> int:
        return self._number("SELECT count(*) FROM devices")

    def faulty(self) -> dict[str, bytes]:
        return dict(
            self._run("SELECT name, hidden FROM devices WHERE hidden IS NOT NULL ORDER BY name")
        )

    def store(self, devices: Iterable[tuple[Any, int, int, bytes | None]]) -> None:
        """Store devices, each given as its name, its last row, and what `counts` returns."""
        self.database.run_for("INSERT OR REPLACE INTO devices VALUES (?, ?, ?, ?)", devices)

    def restart(self, name: str) -> None:
        self._run("UPDATE devices SET counted = 0 WHERE name = ?", name)
        self._run("DELETE FROM device_rows WHERE name = ?", name)

    def set_hidden(self, name: str, hidden: bytes | None) -> None:
        self._run("UPDATE devices SET hidden = ? WHERE name = ?", hidden, name)

    def forget_idle(self, most: int) -> None:
        sql = "SELECT name FROM devices ORDER BY last_row DESC LIMIT -1 OFFSET ?"
        self._forget(self._run(sql, most))

    def forget_rows(self, numbers: list[int]) -> None:
        """Start afresh each device that has one of these rows. It keeps its quarantine."""
        listed = json.dumps(numbers)
        for (name,) in self._run(
            f"SELECT DISTINCT name FROM device_rows WHERE number {AMONG}", listed
        ):
            self.restart(name)
        # Nothing is left to know of a sound device whose last row is forgotten.
        sql = f"SELECT name FROM devices WHERE hidden IS NULL AND counted = 0 AND last_row {AMONG}"
        self._forget(self._run(sql, listed))

    def _forget(self, names: list[tuple[str]]) -> None:
        for table in ("devices", "device_reviews", "device_rows"):
            self.database.run_for(f"DELETE FROM {table} WHERE name = ?", names)

    def hold_rows_in_memory(self) -> None:
        """Empty the stored table, and hide it behind a temporary one for this connection."""
        self._run("DELETE FROM main.device_rows")
        self._run(f"CREATE TEMP {_DEVICE_ROWS.replace('TABLE', 'TABLE IF NOT EXISTS')}")

    def count_rows(self, name: str) -> int:
        return self._number("SELECT count(*) FROM device_rows WHERE name = ?", name)

    def rows(self, name: str) -> list[tuple[int, int, bytes]]:
        return self._run("SELECT slot, number, cells FROM device_rows WHERE name = ?", name)

    def store_rows(self, rows: Iterable[tuple[str, int, int, bytes]]) -> None:
        self.database.run_for(
            "INSERT INTO device_rows VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET number = excluded.number, cells = excluded.cells",
            rows,
        )

    def last_check(self, name: str) -> tuple[bytes, str] | None:
        stored = self._run("SELECT runs, events FROM device_reviews WHERE name = ?", name)
        return stored[0] if stored else None

    def store_check(self, name: str, runs: bytes, events: str) -> None:
        self._run("INSERT OR REPLACE INTO device_reviews VALUES (?, ?, ?)", name, runs, events)

    def add_event(self, event: str, most: int) -> None:
        number = self._number("INSERT INTO device_events VALUES (NULL, ?) RETURNING number", event)
        self._run("DELETE FROM device_events WHERE number <= ?", number - most)

    def events(self) -> tuple[list[str], list[str]]:
        """Return each event that has ended, and each faulty device's events that last."""
        ended = self._run("SELECT event FROM device_events ORDER BY number")
        lasting = self._run(
            "SELECT events FROM devices JOIN device_reviews USING (name) WHERE hidden IS NOT NULL"
        )
        return [event for (event,) in ended], [events for (events,) in lasting]
