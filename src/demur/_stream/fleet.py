"""A quarantine for each device. They lie in SQLite, so that no idle device is in memory."""

import json
from collections.abc import Iterator
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask, members
from demur._core.spelling import MAX_ID, distinct, is_number, is_text, meaning, texts_of
from demur._gate.inspector import STRIDE, Hidden, Inspector
from demur._stream.database import Database
from demur._stream.quarantine import KEPT_EVENTS, KEPT_ROWS, Event, Quarantine

MOST_DEVICES = 10_000  # past which those that have been idle longest are forgotten
_TABLES = (
    "TABLE devices (name TEXT PRIMARY KEY, last_row INTEGER, counted INTEGER, hidden BLOB)",
    "INDEX devices_by_age ON devices (last_row)",
    "TABLE device_reviews (name TEXT PRIMARY KEY, runs BLOB, events TEXT)",
    "TABLE device_rows (name TEXT, slot INTEGER, number INTEGER, cells BLOB, UNIQUE (name, slot))",
    "TABLE device_events (number INTEGER PRIMARY KEY, event TEXT)",
)
_GATHERED_ROWS = 1000


def device_names(column: Labels) -> Labels:
    """Return the names as text, and "" where a row has none."""
    values, places = distinct(texts_of(column))
    names = [meaning(name) if is_number(name) else name for name in map(str, values)]
    if not all(len(name) <= MAX_ID and is_text(name) for name in names):
        raise ValueError(f"A device's name is a number, or text of up to {MAX_ID} characters.")
    return np.asarray(np.array(names, dtype=object)[places])


def create_fleet(database: Database) -> None:
    for table in _TABLES:
        database.run(f"CREATE {table}")


class Fleet:
    def __init__(self, database: Database) -> None:
        self.database, self.run = database, database.run

    def __reduce__(self) -> tuple[Any, ...]:
        return Fleet, (self.database,)

    def packed(self) -> Ints:
        return np.frombuffer(self.database.__getstate__()["content"], np.uint8)

    @classmethod
    def unpacked(cls, content: Ints) -> "Fleet":
        (database := Database.__new__(Database)).__setstate__({"content": content.tobytes()})
        return cls(database)

    def take_from(self, other: "Fleet") -> None:
        for table in ("devices", "device_reviews", "device_rows", "device_events"):
            for row in other.database.each(f"SELECT * FROM {table}"):
                self.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    def follow(
        self, inspector: Inspector, values: Any, counts: Mask, devices: Labels, rows_before: int
    ) -> list[tuple[Hidden, Ints]]:
        """Take in the rows that have a device. Return each quarantine with the rows under it."""
        names, places = distinct(devices)
        sql = "SELECT name, counted, hidden FROM json_each(?) CROSS JOIN devices ON name = value"
        known = {name: rest for name, *rest in self.run(sql, json.dumps(names))}
        nothing = Quarantine.empty(inspector).hidden
        under, standing, new_rows = [], [], []
        for name, rows in zip(names, members(places), strict=True):
            if not name:
                continue
            (before, key), counted = known.get(name, (0, None)), rows[counts[rows]]
            changes = [(0, _hidden(key) if key else nothing)]
            if before % STRIDE + len(counted) >= STRIDE:
                quarantine = self._loaded(name, inspector, before, key, rows_before)
                changes = quarantine.follow(inspector, values, counted)
                key = self._keep_review(name, quarantine)
            parts = (
                np.split(rows, np.searchsorted(rows, [at for at, _ in changes[1:]]))
                if changes[1:]
                else [rows]
            )
            under += [(hidden, own) for (_, hidden), own in zip(changes, parts, strict=True)]
            standing.append((name, rows_before + int(rows[-1]) + 1, before + len(counted), key))
            new_rows += [
                (name, at % KEPT_ROWS, row) for at, row in enumerate(counted.tolist(), before)
            ][-KEPT_ROWS:]
        self.database.run_for("INSERT OR REPLACE INTO devices VALUES (?, ?, ?, ?)", standing)
        self.database.run_for(
            "INSERT INTO device_rows VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET number = excluded.number, cells = excluded.cells",
            _with_cells(new_rows, values, rows_before),
        )
        if len(standing) > len(known):
            self._forget_idle()
        return under

    def _loaded(
        self, name: Any, inspector: Inspector, counted: int, key: bytes | None, rows_seen: int
    ) -> Quarantine:
        quarantine = replace(Quarantine.empty(inspector), rows_counted=counted, rows_seen=rows_seen)
        for slot, number, cells in self.run(
            "SELECT slot, number, cells FROM device_rows WHERE name = ?", name
        ):
            quarantine.numbers[slot], quarantine.recent[slot] = number, np.frombuffer(cells, "<f8")
        for runs, events in self.run(
            "SELECT runs, events FROM device_reviews WHERE name = ?", name
        ):
            quarantine.run[:], quarantine.run_start[:] = np.frombuffer(runs, "<i8").reshape(2, -1)
            quarantine.open_events = {at: Event(*own) for at, own in json.loads(events)}
        if key:
            quarantine.quarantined, quarantine.sides = astuple(_hidden(key))
        return quarantine

    def _keep_review(self, name: Any, quarantine: Quarantine) -> bytes | None:
        """Return the key of what is hidden, if anything is."""
        lasting = [
            (at, astuple(replace(own, device=name))) for at, own in quarantine.open_events.items()
        ]
        runs = np.array([quarantine.run, quarantine.run_start], "<i8").tobytes()
        self.run(
            "INSERT OR REPLACE INTO device_reviews VALUES (?, ?, ?)",
            name,
            runs,
            json.dumps(lasting),
        )
        for event in quarantine.events:
            sql = "INSERT INTO device_events VALUES (NULL, ?) RETURNING number"
            ((number,),) = self.run(sql, json.dumps(astuple(replace(event, device=name))))
            self.run("DELETE FROM device_events WHERE number <= ?", number - KEPT_EVENTS)
        return quarantine.hidden.key if quarantine.quarantined.any() else None

    def _forget_idle(self) -> None:
        idle = self.run(
            "SELECT name FROM devices ORDER BY last_row DESC LIMIT -1 OFFSET ?", MOST_DEVICES
        )
        for table in ("devices", "device_reviews", "device_rows"):
            self.database.run_for(f"DELETE FROM {table} WHERE name = ?", idle)

    def carry(self, places: dict[int, int], old: Inspector, new: Inspector, rows_seen: int) -> None:
        """Go on under a model with other columns."""
        for name, counted, key in self.run("SELECT name, counted, hidden FROM devices"):
            key = self._keep_review(
                name, self._loaded(name, old, counted, key, rows_seen).carried(places, new)
            )
            self.run("UPDATE devices SET counted = 0, hidden = ? WHERE name = ?", key, name)
        self.run("DELETE FROM device_rows")

    def count(self) -> int:
        return int(self.run("SELECT count(*) FROM devices")[0][0])

    def quarantined(self) -> dict[str, Mask]:
        faulty = self.run("SELECT name, hidden FROM devices WHERE hidden IS NOT NULL ORDER BY name")
        return {name: _hidden(key).channels for name, key in faulty}

    def events(self) -> list[Event]:
        lasting = self.run(
            "SELECT events FROM devices JOIN device_reviews USING (name) WHERE hidden IS NOT NULL"
        )
        ended = self.run("SELECT event FROM device_events ORDER BY number")
        return [Event(*json.loads(own)) for (own,) in ended] + [
            Event(*event) for (own,) in lasting for _, event in json.loads(own)
        ]


def _hidden(key: bytes) -> Hidden:
    channels, sides = np.frombuffer(key, "i1").reshape(2, -1)
    return Hidden(channels > 0, sides.astype(int))


def _with_cells(
    rows: list[tuple[Any, int, int]], values: Any, rows_before: int
) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(rows), _GATHERED_ROWS):
        part = rows[start : start + _GATHERED_ROWS]
        cells = np.asarray(values[np.array([row for *_, row in part])], "<f8")
        for (name, slot, row), own in zip(part, cells, strict=True):
            yield name, slot, rows_before + row + 1, own.tobytes()
