"""Refit in another process, so that the service goes on whatever becomes of it."""

import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from demur._stream.refit import Lesson, Outcome, conclude, contest, due_lesson
from demur._stream.stream import Stream


class Refitter:
    def __init__(self, stream: Stream, tell: Callable[[str], None]) -> None:
        self._stream, self._tell = stream, tell
        self.thread: threading.Thread | None = None

    def start_if_due(self) -> None:
        if not (self.thread and self.thread.is_alive()) and (lesson := due_lesson(self._stream)):
            self.thread = threading.Thread(target=self._run, args=(lesson,), daemon=True)
            self.thread.start()

    def _run(self, lesson: Lesson) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        try:
            with theirs:
                context.Process(target=_contest, args=(lesson, theirs), daemon=True).start()
            with ours:
                outcome = ours.recv()
        except (EOFError, OSError):
            outcome = Outcome(None, "was killed, and the old model stays")
        try:
            conclude(self._stream, lesson, outcome)
            self._tell(f"A refit {outcome.words}.")
        except (OSError, ValueError) as error:
            self._tell(f"A refit was not stored, and the old model stays. {error}")


def _contest(lesson: Lesson, pipe: Any) -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError):  # the service has stopped
        pipe.send(contest(lesson))
