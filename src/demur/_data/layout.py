"""A model's columns, as data. Frames, arrays, files and JSON are all read by it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, Matrix
from demur._data.rows import Rows

JSON_NUMBER = {"type": ["number", "null"]}


class Layout(ABC):
    """A *table* has one vector of numbers for each row, in an order that the layout fixes."""

    @abstractmethod
    def read(self, X: Any) -> Rows:
        """Return the rows of frames or arrays. Rows come back as they are."""

    @abstractmethod
    def from_table(self, table: Matrix, texts: Labels | None = None) -> Rows: ...

    @abstractmethod
    def table(self, rows: Any) -> Matrix: ...

    @property
    @abstractmethod
    def table_columns(self) -> list[tuple[str, list[str]]]:
        """Each column's name in an exported file, and the categories that its numbers stand for."""

    @property
    def text_columns(self) -> list[str]:
        """The columns that are kept as written, beside the table."""
        return []

    @property
    def free_texts(self) -> list[int]:
        """The positions among `text_columns` of those that are read word by word."""
        return []

    def redacted(self, texts: Labels) -> Labels:
        """Return what a model file may hold of those columns."""
        return np.full(texts.shape, "", dtype=object)

    @property
    @abstractmethod
    def properties(self) -> dict[str, Any]:
        """The fields of a row in JSON, as JSON Schema."""

    @property
    @abstractmethod
    def required(self) -> list[str]: ...

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return a row with the fields of `properties`, if it came with those of a file."""
        return row

    @property
    def json_fields(self) -> Set[str]:
        """The fields that a row may have after `nested`."""
        return self.properties.keys()

    @abstractmethod
    def from_json(self, row: Mapping[str, Any]) -> Floats:
        """Return one row of a table."""

    def unknown_in_json(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Return the cells that are no known category or class, and so are read as empty."""
        return {}


def json_number(value: Any, place: str) -> float:
    if value is None:
        return np.nan
    if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) > 1e300):
        raise ValueError(
            f"{place}: {str(value)[:40]!r} is not a number. Send null if it is missing."
        )
    return value
