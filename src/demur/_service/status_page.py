"""The inbox's Status, which is made anew only when that is worth its cost."""

import threading
import time
from typing import Any

from demur._inbox.inbox import Inbox
from demur._reports.rendering import rendered
from demur._reports.stream_pages import status_content
from demur._stream.opening import reopen_stream

_MANY_ROWS = 100_000  # from which it takes long enough to hold up the labelling
_KEPT = 30  # times as long as it took to make


class StatusPage:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._lock = threading.Lock()
        self._content: dict[str, Any] = {}
        self._made_at_change: int | None = None
        self._was_finished = False
        self._due = 0.0

    def html(self, is_a_file: bool) -> str:
        """Return the part for the inbox's page, or a whole page that stands alone."""
        with self._lock:
            change, is_finished = self._inbox.last_change()
            is_due = time.monotonic() >= self._due or is_finished != self._was_finished
            if change != self._made_at_change and is_due:
                self._read_state()
                self._made_at_change = change
                self._was_finished = is_finished
            flags = {"in_inbox": not is_a_file, "is_old": change != self._made_at_change}
            content: dict[str, Any] = self._content | flags
        return rendered("status_page.html" if is_a_file else "status.html", **content)

    def _read_state(self) -> None:
        start = time.monotonic()
        with reopen_stream(self._inbox.path, write=False) as stream:
            self._content = status_content(stream)
            is_large = stream.last_row >= _MANY_ROWS
        self._due = start + _KEPT * (time.monotonic() - start) if is_large else 0.0
