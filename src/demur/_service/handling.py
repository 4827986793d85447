"""What the service does with requests, whatever carries them."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, groupby, islice
from typing import Any, Literal, NamedTuple

from demur._core.checks import RowError
from demur._core.notes import gathered_notes
from demur._core.spelling import as_text
from demur._data.rows import Rows
from demur._review.votes import checked_name
from demur._service.bodies import BodyReader, Row
from demur._service.refitting import Refitter
from demur._stream.database import StateError
from demur._stream.entries import as_rows
from demur._stream.stream import Stream
from demur._stream.voting import Labelling

_QUICK_ITEMS = 200  # a status may wait for so many

Kind = Literal["rows", "labels"]
Reply = dict[str, Any]


class Request(NamedTuple):
    kind: Kind
    items: list[Row]


class Handler:
    """Replies to requests. One thread at a time calls `replies`, and any thread `status`."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.refitter = Refitter(stream)
        self._status_meanwhile: dict[str, Any] | None = None

    @property
    def reader(self) -> BodyReader:
        stream = self.stream
        options = stream.options
        return BodyReader(
            stream.predictor, stream.segment_column, options.device, options.show or ()
        )

    def replies(self, requests: Sequence[Request]) -> list[Reply | Exception]:
        """Handle requests in order, in one transaction if none fails. A bad one fails alone."""
        try:
            return list(self._handle_together(requests))
        except Exception as error:  # whatever it is, it is the reply to one of them
            if len(requests) == 1 or isinstance(error, StateError):
                return [error] * len(requests)
        middle = (len(requests) + 1) // 2
        return self.replies(requests[:middle]) + self.replies(requests[middle:])

    def _handle_together(self, requests: Sequence[Request]) -> list[Reply]:
        is_long = sum(len(request.items) for request in requests) > _QUICK_ITEMS
        self._status_meanwhile = self.stream.status() if is_long else None
        try:
            with self.stream.transaction():
                replies = self._handle_in_order(requests)
        finally:
            self._status_meanwhile = None
        if any(request.kind == "labels" for request in requests):
            self.start_due_refit()
        return replies

    def start_due_refit(self) -> None:
        with suppress(StateError, ValueError):  # the labels are stored, and a refit can wait
            self.refitter.start_if_due()

    def _handle_in_order(self, requests: Sequence[Request]) -> list[Reply]:
        reader = self.reader

        def kind_of(request: Request) -> object:
            return request.kind == "rows" and reader.kind_of(request.items)

        replies = []
        for are_rows, alike in groupby(requests, kind_of):
            if are_rows:
                replies += self._decide(reader, [request.items for request in alike])
            else:
                replies += [self._record_labels(reader, request.items) for request in alike]
        return replies

    def _record_labels(self, reader: BodyReader, items: list[Row]) -> Reply:
        with gathered_notes() as notes:
            ids = list(map(as_text, reader.ids(items)))
            labels = reader.labels(items)
            stream_rows = [as_text(item.get("stream_row")) for item in items]
            entries = self.stream.entries_for_labels(ids, stream_rows)
            names = [checked_name(item.get("by")) for item in items]
            said_to_be_new = compress(labels, (item.get("new_class") for item in items))
            announced = self.stream.class_list().new_classes_among(said_to_be_new)
            counts = self.stream.record_labels(Labelling(entries, labels, names, announced))
        return _with_notes(counts, notes)

    def _decide(self, reader: BodyReader, batches: list[list[Row]]) -> list[Reply]:
        """Decide the rows of several requests as one batch, and give each request its own notes."""
        items = [item for batch in batches for item in batch]
        if not items:
            return [{"decisions": []} for _ in batches]
        ids = reader.ids(items)
        try:
            rows, notes_on_rows = self._read(reader, items)
            with gathered_notes() as notes:
                result = self.stream.decide(rows, id_column=reader.id_name)
        except RowError as error:
            raise ValueError(
                f"Row {as_text(ids[error.row])!r}, {error.place}: {error.cause}"
            ) from error
        # A note on some rows is not true of all requests. Reading each again stores nothing.
        own_notes = [notes_on_rows] * len(batches)
        if notes_on_rows and len(batches) > 1:
            own_notes = [self._read(reader, batch)[1] if batch else [] for batch in batches]
        notes_on_model = [text for text in notes if text not in notes_on_rows]
        columns = result.columns()
        id_name = "id" if reader.id_name in columns else reader.id_name
        decisions = iter(as_rows({id_name: ids} | columns))
        return [
            _with_notes({"decisions": list(islice(decisions, len(batch)))}, own + notes_on_model)
            for batch, own in zip(batches, own_notes, strict=True)
        ]

    def _read(self, reader: BodyReader, items: list[Row]) -> tuple[Rows, list[str]]:
        with gathered_notes() as notes:
            rows = self.stream.read(reader.rows(items, reader.ids(items)))
            return self.stream.with_segment_numbers(rows), notes

    def status(self) -> dict[str, Any]:
        """Return the stream's status, or that from before a long batch which is being decided."""
        while not self.stream.lock.acquire(timeout=0.01):
            if meanwhile := self._status_meanwhile:
                return meanwhile
        try:
            return self.stream.status()
        finally:
            self.stream.lock.release()


def _with_notes(reply: Reply, notes: list[str]) -> Reply:
    return reply | {"notes": notes} if notes else reply
