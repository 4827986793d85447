"""From the JSON of a request to rows and labels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.dotted_paths import with_paths_as_fields
from demur._core.notes import warn
from demur._core.spelling import MAX_ID, as_text, folded, is_text
from demur._data.encoders.text import MAX_TEXT
from demur._data.encoders.written import written_cells
from demur._data.rows import Rows
from demur._data.source import Source
from demur._data.view_layout import ViewLayout
from demur._files.roles import holds_decisions
from demur._gate.predictor import Predictor

Row = dict[str, Any]
MAX_ROWS = 10_000


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def items_of(body: Any, key: str) -> list[Row]:
    items = body.get(key) if isinstance(body, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(f'The body must be {{"{key}": [...]}}, a list of objects.')
    if len(items) > MAX_ROWS:
        raise RefusalError(413, f"A request may hold up to {MAX_ROWS:,} {key}.")
    if key == "labels" and "by" in body:  # one name for all of them
        return [{"by": body["by"]} | item for item in items]
    return items


@dataclass(frozen=True)
class BodyReader:
    predictor: Predictor
    segment_name: str | None
    device_name: str | None = None  # if every row must have it
    shown: Sequence[str] = ()

    @property
    def _source(self) -> Source:
        return self.predictor.source or Source()

    @property
    def id_name(self) -> str:
        return self._source.id or "id"

    def ids(self, items: list[Row]) -> list[Any]:
        items = [with_paths_as_fields(item, [self.id_name]) for item in items]
        ids = [item.get(self.id_name, item.get("id")) for item in items]
        for number, given in enumerate(ids, 1):
            name = as_text(given) if type(given) in (str, int, float) else ""
            if not 0 < len(name) <= MAX_ID or not is_text(name):
                raise ValueError(
                    f"Entry {number} needs the id column {self.id_name!r}: text of up to {MAX_ID} "
                    "characters, or a number."
                )
        return ids

    def rows(self, items: list[Row], ids: list[Any]) -> Rows:
        answers = [name for names in (self._source.answers or {}).values() for name in names]
        paths = [*answers, *self._source.roles, *self.shown]
        items = [with_paths_as_fields(item, paths) for item in items]
        return replace(
            self._readings(items, ids),
            id=np.array(list(map(as_text, ids)), dtype=object),
            group=self._groups(items),
            segment=self._segments(items),
            device=self._devices(items),
            context={name: self._context(items, name) for name in self.shown},
        )

    def _groups(self, rows: list[Row]) -> Labels | None:
        name = self._source.group or "group"
        groups = [as_text(row.get(name)) for row in rows]
        if not all(len(group) <= MAX_ID and is_text(group) for group in groups):
            raise ValueError(f"The column {name!r} takes text of up to {MAX_ID} characters.")
        is_feature = name in self.predictor.scorer.layout.properties
        return np.array(groups, dtype=object) if any(groups) and not is_feature else None

    def _segments(self, rows: list[Row]) -> Labels | None:
        name = self.segment_name
        if name is None:
            return None
        if any(name not in row or isinstance(row[name], list | dict) for row in rows):
            raise ValueError(f"Each row needs its segment, in {name!r}. Send null if it is empty.")
        return np.fromiter((row[name] for row in rows), object, len(rows))

    def _devices(self, rows: list[Row]) -> Labels | None:
        name = self.device_name or self._source.device
        if not name:
            return None
        n_named = sum(name in row for row in rows)
        if not (self.device_name or n_named):
            return None
        is_lacking = bool(self.device_name) and n_named < len(rows)
        if is_lacking or any(isinstance(row.get(name), list | dict) for row in rows):
            raise ValueError(f"Each row needs its device, in {name!r}. Send null if it has none.")
        return np.fromiter((row.get(name) for row in rows), object, len(rows))

    def _readings(self, rows: list[Row], ids: list[Any]) -> Rows:
        layout = self.predictor.scorer.layout
        table = []
        fields = []
        strays: dict[str, Labels] = {}
        for number, (row, name) in enumerate(zip(rows, ids, strict=True)):
            try:
                self._check_lengths(row)
                fields.append(layout.nested(row))
                self._check_columns(fields[-1])
                table.append(layout.from_json(fields[-1]))
                for column, text in layout.unknown_in_json(fields[-1]).items():
                    if column not in strays:
                        strays[column] = np.full(len(rows), "", dtype=object)
                    strays[column][number] = text
            except ValueError as error:
                raise ValueError(f"Row {as_text(name)!r}: {error}") from error
        texts = None
        if isinstance(layout, ViewLayout) and layout.written:
            columns = {name: self._texts(fields, name) for name in layout.text_columns}
            texts, as_sent = written_cells(layout.written, columns, len(rows), folders={})
            strays |= as_sent
        elif layout.text_columns:
            texts = np.column_stack([self._texts(fields, name) for name in layout.text_columns])
        return replace(layout.from_table(np.array(table), texts), as_sent=strays)

    @staticmethod
    def _context(rows: list[Row], name: str) -> Labels:
        cells = (row.get(name) for row in rows)
        texts = (
            json.dumps(c, ensure_ascii=False) if isinstance(c, list | dict) else as_text(c)
            for c in cells
        )
        return np.fromiter((text for text in texts), object, len(rows))

    @staticmethod
    def _texts(rows: list[Mapping[str, Any]], name: str) -> Labels:
        if any(isinstance(row.get(name), list | dict) for row in rows):
            raise ValueError(f"The column {name!r} takes one value.")
        if any(name not in row for row in rows):
            warn(f"The column {name!r} is lacking, and is taken as empty.")
        return np.fromiter((as_text(row.get(name)) for row in rows), object, len(rows))

    def _check_lengths(self, row: Row) -> None:
        """Before any pattern sees them. Only free text, context and ignored columns may be long."""
        for name, cell in row.items():
            if len(name) > MAX_ID:
                raise ValueError(f"a column's name is past the limit of {MAX_ID:,} characters.")
            if (
                type(cell) is not float
                and _longest_text(cell) > MAX_TEXT
                and not self._may_be_long(name)
            ):
                raise ValueError(
                    f"the column {name!r} is past the limit of {MAX_TEXT:,} characters."
                )

    def _may_be_long(self, name: str) -> bool:
        layout = self.predictor.scorer.layout
        if name in layout.json_fields:
            return isinstance(layout, ViewLayout) and name in layout.text_columns
        return _matches(name, [*self.shown, *self._source.ignore])

    def kind_of(self, items: list[Row]) -> tuple[bool, bool]:
        """Return whether they lack groups, and devices. Only rows of one kind are read together."""
        return self._groups(items) is None, self._devices(items) is None

    def _check_columns(self, row: Mapping[str, Any]) -> None:
        """The columns that the model's files had beside their features may come too."""
        layout = self.predictor.scorer.layout
        roles = filter(None, ("id", "group", self.segment_name, self.device_name, *self.shown))
        spare = [*roles, *self._source.roles, *self._source.ignore]
        for name in row.keys() - layout.json_fields:
            if name not in spare and not _matches(name, spare):
                raise ValueError(f"the column {name[:80]!r} is unknown.")
        if lacking := [name for name in layout.required if name not in row]:
            raise ValueError(f"the column {listed(lacking)} is lacking. Send null if it is empty.")

    def labels(self, entries: list[Row]) -> list[str]:
        labels = [self._label(entry) for entry in entries]
        for number, given in enumerate(labels, 1):
            if isinstance(given, list | dict) or (given is not None and not as_text(given)):
                raise ValueError(f'Entry {number} needs a "label": a class, or null to give it up.')
        return list(map(as_text, labels))

    def _label(self, entry: Row) -> Any:
        """Return a list, which is no label, where the entry has none."""
        name = self._source.label or "label"
        if not holds_decisions(entry):
            return entry.get("label", entry.get(name, []))
        if name != "label" and name in entry:
            return entry[name]
        if "truth" not in entry:
            raise ValueError(
                'An entry holds a decision, whose "label" is the model\'s own. Add the true label '
                'as "truth", or send the id and the true label alone.'
            )
        return entry["truth"]


def _matches(name: str, patterns: list[str]) -> bool:
    return any(
        folded(name) == text or fnmatchcase(folded(name), text) for text in map(folded, patterns)
    )


def _longest_text(cell: Any) -> int:
    longest = 0
    waiting = [cell]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            longest = max(longest, len(part))
        elif isinstance(part, dict):
            waiting += [*part, *part.values()]
        elif isinstance(part, list) and not set(map(type, part)) <= {float, int}:
            waiting += part
    return longest
