"""One stream's memory, and the turns in which it changes. Python, files and HTTP all come here."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.predictor import Predictor
from demur._stream.adaptive import AdaptivePolicy
from demur._stream.auditor import Auditor
from demur._stream.database import Database
from demur._stream.fleet import Fleet, create_fleet
from demur._stream.following import Follower, Lately, Trace
from demur._stream.ledger import Ledger
from demur._stream.options import Options
from demur._stream.quarantine import Event

_TRACED_ROWS = 200  # after which `Lately` is stored whole again


@dataclass(frozen=True)
class Memory:
    """The small part of a stream, which is stored at each turn."""

    decider: int = 0
    changes: int = 0  # of the model
    outcomes: dict[str, int] = field(default_factory=dict)
    decided_again: int = 0  # rows of a cascade whose references came
    labels: int = 0
    waiting: int = 0
    refuted: bool = False
    keeps_readings: bool = True
    policy: AdaptivePolicy | None = None
    refit_tried_at: int = 0
    learnt_up_to: int = 0  # the newest row that the model was fitted on
    last_refit: str = ""
    refers_if_refuted: bool = True
    last_counted: int = 0  # the newest row of a log that the audit may count
    groups_chosen_up_to: int = 0  # the groups that came by this row have their row in the audit

    @property
    def is_stopped(self) -> bool:
        return self.refuted and self.refers_if_refuted


@dataclass(frozen=True)
class Models:
    given: GatedEstimator
    serving: GatedEstimator  # the same, or its latest refit
    given_predictor: Predictor  # to notice that it was certified again
    follower: Follower


@dataclass(frozen=True)
class Present:
    """A stream as it stands. It is replaced, never changed, so a failed turn is easily undone."""

    models: Models
    lately: Lately
    memory: Memory
    traced: int = _TRACED_ROWS


class Stream:
    """It is used in a `turn`, which one thread and one process has at a time."""

    def __init__(
        self,
        options: Options,
        ledger: Ledger | None,
        now: Present | None = None,
        fleet: Fleet | None = None,
    ) -> None:
        self.fleet = Fleet(ledger.database) if ledger else fleet
        self.options, self.ledger, self._now = options, ledger, now
        self.lock, self._in_turn = threading.RLock(), False
        self._committed: Present | None = None
        self._auditor: tuple[Models, Auditor] | None = None
        self._version: int | None = None  # of the file, when it was last read

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a ledger of its own."""
        with self.turn(write=False):
            ledger = self.ledger and Ledger(self.ledger.database.copied())
            fleet = Fleet(self.fleet.database.copied()) if self.fleet and not ledger else None
            return Stream, (self.options, ledger, self._now, fleet)

    @property
    def has_begun(self) -> bool:
        return self._now is not None

    @property
    def now(self) -> Present:
        assert self._now is not None
        return self._now

    @now.setter
    def now(self, present: Present) -> None:
        self._now = present

    @property
    def auditor(self) -> Auditor:
        models, number = self.now.models, self.now.memory.decider
        if not (self._auditor and self._auditor[0] is models and self._auditor[1].number == number):
            self._auditor = models, Auditor(self.needed_ledger(), number)
        return self._auditor[1]

    @property
    def is_stored(self) -> bool:
        return bool(self.ledger and self.ledger.database.path)

    @property
    def last_row(self) -> int:
        return self.now.lately.quarantine.rows_seen

    @property
    def events(self) -> list[Event]:
        with self.lock:
            events = self.now.lately.events + (self.fleet.events() if self.fleet else [])
        return sorted(events, key=lambda event: event.quarantined_from)

    def quarantined(self) -> tuple[dict[str, list[Any]], dict[str, dict[str, list[Any]]]]:
        """Return the columns that are in any quarantine, and those of each device that has one."""
        with self.lock:
            named, by_device = (
                self.now.models.follower.named,
                self.fleet.quarantined() if self.fleet else {},
            )
            anywhere = np.any([self.now.lately.quarantine.quarantined, *by_device.values()], axis=0)
        return named(anywhere), {device: named(own) for device, own in by_device.items()}

    @contextmanager
    def with_fleet(self) -> Iterator[Fleet]:
        """Without a ledger, devices have a temporary file of their own."""
        if self.fleet is None:
            create_fleet(database := Database(None))
            self.fleet = Fleet(database)
        with nullcontext() if self.ledger else self.fleet.database.transaction(write=True):
            yield self.fleet

    def needed_ledger(self) -> Ledger:
        if self.ledger is None:
            raise ValueError("This monitor keeps no ledger. Give it audit=, adapt=True or state=.")
        return self.ledger

    def remember(self, **changes: Any) -> None:
        self.now = replace(self.now, memory=replace(self.now.memory, **changes))

    def choose_rows_of_groups(self) -> None:
        """Give the audit a row of each new group. This comes before any label for them."""
        ledger, since = self.needed_ledger(), self.now.memory.groups_chosen_up_to
        for decider, rows in ledger.grouped_rows(after=since).items():
            replace(self.auditor, number=decider).count_one_of_each_group(rows)
        self.remember(groups_chosen_up_to=self.last_row)

    def advance(self, lately: Lately, trace: Trace | None) -> None:
        """Without a trace, `lately` is stored whole."""
        traced = self.now.traced + len(trace.counts) if trace else _TRACED_ROWS
        if trace and self.is_stored and traced < _TRACED_ROWS:
            self.needed_ledger().run(
                "INSERT INTO traces VALUES (NULL, ?, ?, ?, ?)", *trace.packed()
            )
        self.now = replace(self.now, lately=lately, traced=min(traced, _TRACED_ROWS))

    @contextmanager
    def turn(self, write: bool = True) -> Iterator[None]:
        """All that happens in it is stored, or none of it."""
        with self.lock:
            if self._in_turn or self.ledger is None:
                yield
                return
            before, self._in_turn = self._now, True
            try:
                with self.ledger.database.transaction(write) as version:
                    if self.is_stored and version != self._version and self.has_begun:
                        self.load()
                    before, self._version = self._now, version
                    yield
                    if write and self.is_stored and self._now is not self._committed:
                        self.store()
            except BaseException as error:
                self._now = self._committed = before
                if not isinstance(error, ValueError):  # it may have been stored all the same
                    self._version = None
                raise
            finally:
                self._in_turn = False

    def store(self) -> None:
        database, now = self.needed_ledger().database, self.now
        if not self._committed or self._committed.memory.changes != now.memory.changes:
            database.keep("model", given := now.models.given)
            database.keep("refitted", None if now.models.serving is given else now.models.serving)
        if now.traced >= _TRACED_ROWS:
            database.keep("lately", now.lately)
            database.run("DELETE FROM traces")
        database.keep("memory", now.memory)
        self._committed = self._now = replace(now, traced=now.traced % _TRACED_ROWS)

    def load(self) -> None:
        database = self.needed_ledger().database
        memory, lately, traced = database.kept("memory"), database.kept("lately"), 0
        if self._now and self._now.memory.changes == memory.changes:
            models = self._now.models
        else:
            given = database.kept("model")
            serving = database.kept("refitted") or given
            models = Models(given, serving, predictor_of(given), Follower(predictor_of(serving)))
        for _, *blobs in database.run("SELECT * FROM traces ORDER BY number"):
            trace = Trace.unpacked(blobs)
            lately, traced = models.follower.retraced(lately, trace), traced + len(trace.counts)
        self._committed = self._now = Present(models, lately, memory, traced)

    def write_to(self, path: Path) -> None:
        """Make a new state file that holds the stream as it stands."""
        with self.turn(write=False), closing(self.needed_ledger().database.copied(path)) as copy:
            twin = Stream(self.options, Ledger(copy), replace(self.now, traced=_TRACED_ROWS))
            with copy.transaction(write=True):
                twin.store()
            copy.set_write_ahead(False)
