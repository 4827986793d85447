"""How a model's rows are found in Python's objects, in files and in JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from demur._core.arrays import Floats, Labels, Matrix
from demur._inputs.batch import Cells
from demur._tables.source import Source

if TYPE_CHECKING:  # the readers are slow to import, and only files need them
    from demur._tables.dataset import Pick, Rows
    from demur._tables.inputs import Inputs
    from demur._tables.roles import Sheet

JSON_NUMBER = {"type": ["number", "null"]}


@dataclass(frozen=True)
class Located:
    """Where a model's parts lie in some files."""

    sheets: list["Sheet"]
    picks: dict[str, "Pick | None"]
    source: Source
    needs_ids: bool  # to join several files
    absent: str  # what it means that a file lacks an id
    texts: Sequence[str] = ()  # the roles under which written columns are read


class Schema(Protocol):
    """A *table* has one vector of numbers for each row, in an order that the schema fixes."""

    def extract(self, X: Any) -> Cells: ...

    def locate(self, inputs: "Inputs", main_alone: bool) -> Located: ...

    def from_files(self, rows: "Rows", source: Source) -> Any:
        """Return X, given what was read from the located columns."""

    @property
    def properties(self) -> dict[str, Any]:
        """The fields of a row in JSON, as JSON Schema."""

    @property
    def required(self) -> list[str]: ...

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return a row with the fields of `properties`, if it came with those of a file."""

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        """Return one row of a table."""

    @property
    def text_columns(self) -> list[str]:
        """Those that are kept as written, beside the table."""

    def from_table(self, table: Matrix, texts: Labels | None = None) -> Cells: ...

    def table(self, cells: Any) -> Matrix: ...

    @property
    def table_columns(self) -> list[tuple[str, list[str]]]:
        """Each column's name in an exported file, and the categories that its numbers stand for."""


def json_number(value: Any, place: str) -> float:
    if value is None:
        return np.nan
    if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) > 1e300):
        raise ValueError(
            f"{place}: {str(value)[:40]!r} is not a number. Send null if it is missing."
        )
    return value
