"""Refit in another process, so that the service goes on whatever becomes of it."""

import logging
import multiprocessing
import threading
from contextlib import suppress
from typing import Any

from demur._stream.refit import RefitJob, RefitOutcome, contest
from demur._stream.stream import Stream

_log = logging.getLogger(__name__)


class Refitter:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.thread: threading.Thread | None = None

    def start_if_due(self) -> None:
        if not (self.thread and self.thread.is_alive()) and (job := self._stream.begin_refit()):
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
            self._stream.conclude_refit(job, outcome)
            _log.info("A refit %s.", outcome.words)
        except (OSError, ValueError) as error:
            _log.warning("A refit was not stored, and the old model stays. %s", error)


def _contest(pipe: Any) -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError, EOFError):  # the service has stopped
        pipe.send(contest(pipe.recv()))
