"""What the service does with requests, whatever carries them."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

from demur._core.checks import RowError
from demur._core.spelling import as_text
from demur._service.bodies import BodyReader, Row, items_of
from demur._service.refitting import Refitter
from demur._stream.database import StateError
from demur._stream.entries import as_rows
from demur._stream.monitor import Monitor

_QUICK_ITEMS = 200  # a status may wait for so many

Kind = Literal["rows", "labels"]
Answer = dict[str, Any]


class Request(NamedTuple):
    kind: Kind
    items: list[Row]


class _SharedNoteError(Exception):
    """A note came of several requests, and would not be true of all."""


class Handler:
    """`answers` is called by one thread at a time, and `status` at any time."""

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

    def assess(self, body: Any) -> Answer:
        return self._together([Request("rows", items_of(body, "rows"))])[0]

    def record(self, body: Any) -> Answer:
        return self._together([Request("labels", items_of(body, "labels"))])[0]

    def answers(self, requests: Sequence[Request]) -> list[Answer | Exception]:
        """Answer them in their order, in one transaction if none fails. A bad one fails alone."""
        try:
            return list(self._together(requests))
        except Exception as error:  # whatever it is, it is the answer to one of them
            if len(requests) == 1 or isinstance(error, StateError):
                return [error] * len(requests)
            size = 1 if isinstance(error, _SharedNoteError) else (len(requests) + 1) // 2
        parts = (requests[start : start + size] for start in range(0, len(requests), size))
        return [answer for part in parts for answer in self.answers(part)]

    def _together(self, requests: Sequence[Request]) -> list[Answer]:
        is_long = sum(len(request.items) for request in requests) > _QUICK_ITEMS
        self._status_meanwhile = self.monitor.status() if is_long else None
        try:
            with (
                warnings.catch_warnings(record=True, action="always") as notes,
                self.monitor.transaction(),
            ):
                answers = self._in_order(requests)
                if notes and len(requests) > 1:
                    raise _SharedNoteError
        finally:
            self._status_meanwhile = None
        if notes:
            answers[0]["notes"] = list(dict.fromkeys(str(note.message) for note in notes))
        if any(request.kind == "labels" for request in requests):
            self.after_labels()
        return answers

    def after_labels(self) -> None:
        with suppress(StateError, ValueError):  # the labels are stored, and a refit can wait
            self.refitter.start_if_due()

    def _in_order(self, requests: Sequence[Request]) -> list[Answer]:
        reader = self.reader

        def kind_of(request: Request) -> object:
            return request.kind == "rows" and reader.kind_of(request.items)

        answers = []
        for are_rows, alike in groupby(requests, kind_of):
            if are_rows:
                answers += self._decided(reader, [request.items for request in alike])
                continue
            for request in alike:
                ids = list(map(as_text, reader.ids(request.items)))
                answers.append(self.monitor.record(ids, reader.labels(request.items)))
        return answers

    def _decided(self, reader: BodyReader, batches: list[list[Row]]) -> list[Answer]:
        items = [item for batch in batches for item in batch]
        if not items:
            return [{"decisions": []} for _ in batches]
        ids = reader.ids(items)
        try:
            result = self.monitor.decide(self.monitor.read(reader.rows(items, ids)))
        except RowError as error:
            raise ValueError(
                f"Row {as_text(ids[error.row])!r}, {error.place}: {error.cause}"
            ) from error
        columns = result.columns()
        id_name = "id" if reader.id_name in columns else reader.id_name
        decisions = iter(as_rows({id_name: ids} | columns))
        return [{"decisions": list(islice(decisions, len(batch)))} for batch in batches]

    def status(self) -> dict[str, Any]:
        while not self.monitor.lock.acquire(timeout=0.01):
            if meanwhile := self._status_meanwhile:
                return meanwhile
        try:
            return self.monitor.status()
        finally:
            self.monitor.lock.release()
