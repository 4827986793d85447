"""Refit in another process, so that the service goes on whatever becomes of it."""

import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from demur._stream.monitor import Monitor
from demur._stream.refit import RefitJob, RefitOutcome, contest


class Refitter:
    def __init__(self, monitor: Monitor, tell: Callable[[str], None]) -> None:
        self._monitor = monitor
        self._tell = tell
        self.thread: threading.Thread | None = None

    def start_if_due(self) -> None:
        if not (self.thread and self.thread.is_alive()) and (job := self._monitor.due_refit()):
            self.thread = threading.Thread(target=self._run, args=(job,), daemon=True)
            self.thread.start()

    def _run(self, job: RefitJob) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        try:
            # The job goes through the pipe, since `start` would wait for ever on a killed child.
            with theirs:
                context.Process(target=_contest, args=(theirs,), daemon=True).start()
            with ours:
                ours.send(job)
                outcome = ours.recv()
        except (EOFError, OSError):
            outcome = RefitOutcome(None, "was killed, and the old model stays")
        try:
            self._monitor.conclude_refit(job, outcome)
            self._tell(f"A refit {outcome.words}.")
        except (OSError, ValueError) as error:
            self._tell(f"A refit was not stored, and the old model stays. {error}")


def _contest(pipe: Any) -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError, EOFError):  # the service has stopped
        pipe.send(contest(pipe.recv()))
