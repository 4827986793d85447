"""From the JSON of a request to rows and labels."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.spelling import MAX_ID, as_text, folded, is_text
from demur._gate.predictor import Predictor
from demur._inputs.batch import Cells
from demur._inputs.encoders.text import within_limit
from demur._tables.roles import holds_decisions
from demur._tables.source import Source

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
    return items


@dataclass(frozen=True)
class BodyReader:
    predictor: Predictor
    segment_name: str | None
    device_name: str | None = None  # if every row must have it

    @property
    def _source(self) -> Source:
        return self.predictor.source or Source()

    @property
    def id_name(self) -> str:
        return self._source.id or "id"

    def ids(self, items: list[Row]) -> list[Any]:
        ids = [item.get(self.id_name, item.get("id")) for item in items]
        for number, given in enumerate(ids, 1):
            name = as_text(given) if type(given) in (str, int, float) else ""
            if not 0 < len(name) <= MAX_ID or not is_text(name):
                raise ValueError(
                    f"Entry {number} needs the id column {self.id_name!r}: text of up to {MAX_ID} "
                    "characters, or a number."
                )
        return ids

    def groups(self, rows: list[Row]) -> list[str] | None:
        name = self._source.group or "group"
        groups = [as_text(row.get(name)) for row in rows]
        if not all(len(group) <= MAX_ID and is_text(group) for group in groups):
            raise ValueError(f"The column {name!r} takes text of up to {MAX_ID} characters.")
        return (
            groups if any(groups) and name not in self.predictor.scorer.schema.properties else None
        )

    def segments(self, rows: list[Row]) -> Labels | None:
        if (name := self.segment_name) is None:
            return None
        if any(isinstance(row.get(name, []), list | dict) for row in rows):
            raise ValueError(f"Each row needs its segment, in {name!r}. Send null if it is empty.")
        return np.fromiter((row[name] for row in rows), object, len(rows))

    def devices(self, rows: list[Row]) -> Labels | None:
        if not (name := self.device_name or self._source.device) or not (
            self.device_name or any(name in row for row in rows)
        ):
            return None
        if any(
            isinstance(row.get(name, [] if self.device_name else None), list | dict) for row in rows
        ):
            raise ValueError(f"Each row needs its device, in {name!r}. Send null if it has none.")
        return np.fromiter((row.get(name) for row in rows), object, len(rows))

    def cells(self, rows: list[Row], ids: list[Any]) -> Cells:
        schema, table = self.predictor.scorer.schema, []
        for row, given in zip(rows, ids, strict=True):
            try:
                self._check_columns(fields := schema.nested(row))
                table.append(schema.from_json(fields))
            except ValueError as error:
                raise ValueError(f"Row {as_text(given)!r}: {error}") from error
        texts = [self._texts(rows, name) for name in schema.text_columns]
        return schema.from_table(np.array(table), np.column_stack(texts) if texts else None)

    @staticmethod
    def _texts(rows: list[Row], name: str) -> Labels:
        if any(isinstance(row.get(name), list | dict) for row in rows):
            raise ValueError(f"The column {name!r} takes one value.")
        if any(name not in row for row in rows):
            warnings.warn(f"The column {name!r} is lacking, and is taken as empty.", stacklevel=1)
        cells = np.fromiter((as_text(row.get(name)) for row in rows), object, len(rows))
        return within_limit(cells, f"Column {name!r}")

    def _check_columns(self, row: Mapping[str, Any]) -> None:
        """The columns that the model's files had beside their features may come too."""
        schema, source = self.predictor.scorer.schema, self._source
        for name in row.keys() - schema.properties.keys():
            spare = map(
                folded,
                (
                    "id",
                    "group",
                    self.segment_name or "id",
                    self.device_name or "id",
                    *source.roles,
                    *source.ignore,
                ),
            )
            if not any(folded(name) == own or fnmatchcase(folded(name), own) for own in spare):
                raise ValueError(f"the column {name[:80]!r} is unknown.")
        if lacking := [name for name in schema.required if name not in row]:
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
