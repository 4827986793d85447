"""What the service does with requests, whatever carries them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from demur._core.checks import RowError
from demur._core.spelling import as_text
from demur._gate.assessment import columns_of
from demur._service.bodies import BodyReader, items_of
from demur._service.refitting import Refitter
from demur._stream.database import StateError
from demur._stream.deciding import decide
from demur._stream.entering import as_rows
from demur._stream.labelling import label
from demur._stream.status import status_of
from demur._stream.stream import Stream

_QUICK_ITEMS = 50  # a status may wait for a request of this size


class Handler:
    """`assess` and `record` are called one at a time, and `status` at any time."""

    def __init__(self, stream: Stream, tell: Callable[[str], None]) -> None:
        self.stream, self.refitter = stream, Refitter(stream, tell)
        self._status_meanwhile: dict[str, Any] | None = None

    @property
    def reader(self) -> BodyReader:
        models = self.stream.now.models
        return BodyReader(
            models.follower.predictor,
            models.given_predictor.segment_column,
            self.stream.options.device,
        )

    @contextmanager
    def _turn(self, n_items: int) -> Iterator[dict[str, Any]]:
        """Yield the answer, to which the notes are added."""
        answer: dict[str, Any] = {}
        self._status_meanwhile = status_of(self.stream) if n_items > _QUICK_ITEMS else None
        try:
            with warnings.catch_warnings(record=True, action="always") as notes, self.stream.turn():
                yield answer
        finally:
            self._status_meanwhile = None
        if said := list(dict.fromkeys(str(note.message) for note in notes)):
            answer["notes"] = said

    def assess(self, body: Any) -> dict[str, Any]:
        if not (rows := items_of(body, "rows")):
            return {"decisions": []}
        with self._turn(len(rows)) as answer:
            ids = (reader := self.reader).ids(rows)
            cells, named = reader.cells(rows, ids), np.array(list(map(as_text, ids)), dtype=object)
            try:
                result = decide(
                    self.stream,
                    cells,
                    named,
                    reader.groups(rows),
                    reader.segments(rows),
                    reader.devices(rows),
                )
            except RowError as error:
                raise ValueError(
                    f"Row {named[error.row]!r}, {error.place}: {error.cause}"
                ) from error
            columns = columns_of(result)
            id_name = "id" if reader.id_name in columns else reader.id_name
            answer["decisions"] = as_rows({id_name: ids} | columns)
        return answer

    def record(self, body: Any) -> dict[str, Any]:
        with self._turn(len(entries := items_of(body, "labels"))) as answer:
            names = list(map(as_text, self.reader.ids(entries)))
            answer |= label(self.stream, names, self.reader.labels(entries))
        with suppress(StateError):  # the labels are stored, and a refit can wait
            self.refitter.start_if_due()
        return answer

    def status(self) -> dict[str, Any]:
        while not self.stream.lock.acquire(timeout=0.01):
            if meanwhile := self._status_meanwhile:
                return meanwhile
        try:
            return status_of(self.stream)
        finally:
            self.stream.lock.release()
