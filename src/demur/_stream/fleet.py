"""A quarantine for each device. They lie in a ledger, so that no idle device is in memory."""

import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask, members
from demur._core.spelling import distinct
from demur._data.rows import Hidden
from demur._gate.scorer import STRIDE, Inspector
from demur._stream.database import Database
from demur._stream.device_table import DeviceTable
from demur._stream.quarantine import KEPT_EVENTS, KEPT_ROWS, Event, Quarantine

MOST_DEVICES = 10_000  # past which those that have been idle longest are forgotten
_GATHERED_ROWS = 1000


@dataclass(frozen=True)
class Fleet:
    table: DeviceTable

    @classmethod
    def temporary(cls) -> "Fleet":
        """Return a fleet with a temporary file, for a stream that keeps no ledger."""
        table = DeviceTable(Database(None))
        table.create()
        return cls(table)

    def follow(
        self, inspector: Inspector, values: Any, counts: Mask, devices: Labels, rows_before: int
    ) -> list[tuple[Hidden, Ints]]:
        """Take in the rows that have a device. Return each quarantine with the rows under it."""
        names, places = distinct(devices)
        known = self.table.counts(names)
        nothing = Quarantine.empty(inspector).hidden
        quarantines = []
        devices_now = []
        new_rows = []
        for name, rows in zip(map(str, names), members(places), strict=True):
            if not name:
                continue
            n_before, key = known.get(name, (0, None))
            counted = rows[counts[rows]]
            changes = [(0, Hidden.of_key(key) if key else nothing)]
            is_due = n_before % STRIDE + len(counted) >= STRIDE
            if is_due and self.table.count_rows(name) < min(n_before, KEPT_ROWS):
                self.table.restart(name)  # its rows were in an earlier run's memory
                n_before = 0
            if is_due:
                quarantine = self._loaded(name, inspector, n_before, key, rows_before)
                changes = quarantine.follow(inspector, values, counted)
                key = self._store_check(name, quarantine)
            parts = [rows]
            if len(changes) > 1:
                parts = np.split(rows, np.searchsorted(rows, [start for start, _ in changes[1:]]))
            quarantines += [
                (hidden, part) for (_, hidden), part in zip(changes, parts, strict=True)
            ]
            devices_now.append(
                (name, rows_before + int(rows[-1]) + 1, n_before + len(counted), key)
            )
            slots = [
                (name, at % KEPT_ROWS, row) for at, row in enumerate(counted.tolist(), n_before)
            ]
            new_rows += slots[-KEPT_ROWS:]
        self.table.store(devices_now)
        self.table.store_rows(_with_cells(new_rows, values, rows_before))
        if len(devices_now) > len(known):
            self.table.forget_idle(MOST_DEVICES)
        return quarantines

    def _loaded(
        self, name: str, inspector: Inspector, counted: int, key: bytes | None, rows_seen: int
    ) -> Quarantine:
        quarantine = replace(Quarantine.empty(inspector), rows_counted=counted, rows_seen=rows_seen)
        for slot, number, cells in self.table.rows(name):
            quarantine.numbers[slot] = number
            quarantine.recent[slot] = np.frombuffer(cells, "<f8")
        if check := self.table.last_check(name):
            runs, events = check
            quarantine.run[:], quarantine.run_start[:] = np.frombuffer(runs, "<i8").reshape(2, -1)
            quarantine.open_events = {at: Event(*event) for at, event in json.loads(events)}
        if key:
            hidden = Hidden.of_key(key)
            quarantine.quarantined = hidden.channels
            quarantine.sides = hidden.sides
        return quarantine

    def _store_check(self, name: str, quarantine: Quarantine) -> bytes | None:
        """Return the key of what is hidden, if anything is."""
        lasting = [
            (at, astuple(replace(event, device=name)))
            for at, event in quarantine.open_events.items()
        ]
        runs = np.array([quarantine.run, quarantine.run_start], "<i8").tobytes()
        self.table.store_check(name, runs, json.dumps(lasting))
        for event in quarantine.events:
            self.table.add_event(json.dumps(astuple(replace(event, device=name))), KEPT_EVENTS)
        return quarantine.hidden.key if quarantine.quarantined.any() else None

    def carry(self, places: dict[int, int], old: Inspector, new: Inspector, rows_seen: int) -> None:
        """Go on under a model with other columns."""
        for name, (counted, key) in self.table.counts().items():
            quarantine = self._loaded(name, old, counted, key, rows_seen).carried(places, new)
            self.table.set_hidden(name, self._store_check(name, quarantine))
            self.table.restart(name)

    def quarantined(self) -> dict[str, Mask]:
        return {name: Hidden.of_key(key).channels for name, key in self.table.faulty().items()}

    def events(self) -> list[Event]:
        ended, lasting = self.table.events()
        events = [Event(*json.loads(event)) for event in ended]
        return events + [Event(*event) for stored in lasting for _, event in json.loads(stored)]


def _with_cells(
    rows: list[tuple[str, int, int]], values: Any, rows_before: int
) -> Iterator[tuple[str, int, int, bytes]]:
    for start in range(0, len(rows), _GATHERED_ROWS):
        part = rows[start : start + _GATHERED_ROWS]
        table = np.asarray(values[np.array([row for *_, row in part])], "<f8")
        for (name, slot, row), cells in zip(part, table, strict=True):
            yield name, slot, rows_before + row + 1, cells.tobytes()
