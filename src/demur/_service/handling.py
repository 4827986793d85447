"""What the service does with requests, whatever carries them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from demur._core.checks import RowError
from demur._core.spelling import as_text
from demur._service.bodies import BodyReader, items_of
from demur._service.refitting import Refitter
from demur._stream.database import StateError
from demur._stream.entries import as_rows
from demur._stream.monitor import Monitor

_QUICK_ITEMS = 50  # a status may wait for a request of this size


class Handler:
    """`assess` and `record` are called one at a time, and `status` at any time."""

    def __init__(self, monitor: Monitor, tell: Callable[[str], None]) -> None:
        self.monitor = monitor
        self.refitter = Refitter(monitor, tell)
        self._status_meanwhile: dict[str, Any] | None = None

    @property
    def reader(self) -> BodyReader:
        deployment = self.monitor.state.deployment
        return BodyReader(
            deployment.predictor,
            deployment.given_predictor.segment_column,
            self.monitor.options.device,
            self.monitor.options.show or (),
        )

    @contextmanager
    def _request(self, n_items: int) -> Iterator[dict[str, Any]]:
        """Yield the answer, to which the notes are added."""
        answer: dict[str, Any] = {}
        self._status_meanwhile = self.monitor.status() if n_items > _QUICK_ITEMS else None
        try:
            with (
                warnings.catch_warnings(record=True, action="always") as notes,
                self.monitor.transaction(),
            ):
                yield answer
        finally:
            self._status_meanwhile = None
        if notes:
            answer["notes"] = list(dict.fromkeys(str(note.message) for note in notes))

    def assess(self, body: Any) -> dict[str, Any]:
        items = items_of(body, "rows")
        if not items:
            return {"decisions": []}
        with self._request(len(items)) as answer:
            reader = self.reader
            ids = reader.ids(items)
            try:
                result = self.monitor.decide(self.monitor.read(reader.rows(items, ids)))
            except RowError as error:
                raise ValueError(
                    f"Row {as_text(ids[error.row])!r}, {error.place}: {error.cause}"
                ) from error
            columns = result.columns()
            id_name = "id" if reader.id_name in columns else reader.id_name
            answer["decisions"] = as_rows({id_name: ids} | columns)
        return answer

    def record(self, body: Any) -> dict[str, Any]:
        items = items_of(body, "labels")
        with self._request(len(items)) as answer:
            reader = self.reader
            ids = list(map(as_text, reader.ids(items)))
            answer |= self.monitor.record(ids, reader.labels(items))
        with suppress(StateError):  # the labels are stored, and a refit can wait
            self.refitter.start_if_due()
        return answer

    def status(self) -> dict[str, Any]:
        while not self.monitor.lock.acquire(timeout=0.01):
            if meanwhile := self._status_meanwhile:
                return meanwhile
        try:
            return self.monitor.status()
        finally:
            self.monitor.lock.release()
