"""Transactions, which keep a stream's state in memory in step with its ledger's file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from demur._stream.auditor import Auditor
from demur._stream.deployment import Deployment
from demur._stream.ledger import Ledger
from demur._stream.migrations import (
    upgrade_from_version_1,
    upgrade_from_version_2,
    upgrade_from_version_3,
)
from demur._stream.state import StreamState


class Transactions:
    """The current state of a stream. Only the holder of a transaction may replace it.

    A transaction first reads the state again if another process has written to the file. At its
    end it stores the new state, or on a failure goes back to the old one. Without a ledger, it is
    only a lock.
    """

    def __init__(self, state: StreamState | None, ledger: Ledger | None) -> None:
        self.state = state
        self.ledger = ledger
        self.lock = threading.RLock()
        self._in_transaction = False
        self._committed: StreamState | None = None
        self._file_version: int | None = None  # when the file was last read
        self._last_auditor: tuple[Deployment, Auditor] | None = None

    @property
    def auditor(self) -> Auditor:
        """The auditor of the model that decides now. It is kept, since it remembers its sums."""
        assert self.state is not None
        assert self.ledger is not None
        deployment = self.state.deployment
        number = self.state.progress.version
        last = self._last_auditor
        if not (last and last[0] is deployment and last[1].number == number):
            last = self._last_auditor = deployment, Auditor(self.ledger, number)
        return last[1]

    @contextmanager
    def transaction(self, write: bool) -> Iterator[None]:
        """Store all that happens in the block, or nothing. Threads and processes take turns."""
        with self.lock:
            if self._in_transaction or self.ledger is None:
                yield
                return
            database = self.ledger.database
            before = self.state
            self._in_transaction = True
            try:
                with database.transaction(write) as file_version:
                    if database.path and self.state and file_version != self._file_version:
                        self.state = self._committed = StreamState.load(self.ledger, self.state)
                    before = self.state
                    self._file_version = file_version
                    yield
                    if write and database.path and self.state is not self._committed:
                        assert self.state is not None
                        stored = self.state.store(self.ledger, self._committed)
                        self.state = self._committed = stored
            except BaseException as error:
                self.state = self._committed = before
                self._last_auditor = None  # it may remember rows that are undone
                # A refusal comes before the commit. Any other error may have come after it.
                if not isinstance(error, ValueError):
                    self._file_version = None
                raise
            finally:
                self._in_transaction = False

    @contextmanager
    def first_transaction(self, write: bool) -> Iterator[None]:
        """Load the state that the file holds, if any. A failure closes the file."""
        assert self.ledger is not None
        database = self.ledger.database
        try:
            with self.transaction(write):
                version = database.version()
                if version == 1:
                    self.state = upgrade_from_version_1(self.ledger)
                elif version:
                    if version == 2:
                        upgrade_from_version_2(self.ledger)
                    if version <= 3:
                        upgrade_from_version_3(self.ledger)
                    self.state = self._committed = StreamState.load(self.ledger, None)
                yield
        except BaseException:
            database.discard_if_empty()
            database.close()
            raise
