"""From cells of text to numbers, without guessing where a spelling is ambiguous."""

import json
import shlex
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur._core.arrays import Floats, Ints, Mask
from demur._core.spelling import MINUS, MISSING_NUMBERS, NUMBER, as_text, is_number
from demur._files.limits import MAX_CELL

_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return not is_number(cell) and cell.strip().lower() not in (*MISSING_NUMBERS, "true", "false")


def _tidied(cells: Any) -> Any:
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), MINUS, "-")
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING_NUMBERS)), None, cells)
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    return cells


def are_words(cells: Any) -> Mask:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        is_numeric = pc.match_substring_regex(_tidied(cells), NUMBER).fill_null(True)
        may_be_a_count = pc.equal(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "none")
        return np.asarray(pc.or_(pc.invert(is_numeric), may_be_a_count))
    return np.zeros(len(cells), dtype=bool)


class NumberReader:
    """Reads one file's cells, holding it to one decimal mark."""

    def __init__(self, place: str, usual_mark: str) -> None:
        self._place = place
        self._usual = usual_mark
        self._mark: str | None = None

    def read(self, cells: Any, locate: Callable[[int], tuple[int, str]]) -> Floats:
        """`locate` gives the row and the column's name of the cell at a position."""
        typed = cells

        def refuse(position: int, cause: str) -> ValueError:
            row, name = locate(position)
            shown = typed[position].as_py()[:40]
            ignore = f"--ignore {shlex.quote(name)}"
            place = f"{self._place}, row {row}, column {name}"
            return ValueError(f'{place}: "{shown}" {cause.format(ignore=ignore)}.')

        if self._mark != "," and "." in (self._mark, self._usual):
            try:
                values = np.asarray(cells.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass
            else:
                self._mark = "." if (np.floor(values) < values).any() else self._mark
                return values
        cells = _tidied(cells)
        wrong = pc.index(pc.match_substring_regex(cells, NUMBER), False).as_py()
        if wrong >= 0:
            raise refuse(
                wrong,
                "is not a number. Leave the cell empty if it is missing, write numbers without "
                "units or thousands separators, or pass over the column with {ignore}",
            )
        self._check_marks(cells, refuse)
        return np.asarray(pc.replace_substring(cells, ",", ".").cast(pa.float64()))

    def _check_marks(self, cells: Any, refuse: Callable[[int, str], ValueError]) -> None:
        def where(pattern: str) -> Mask:
            return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))

        marked = {".": where(r"\."), ",": where(",")}
        either = marked["."] | marked[","]
        if self._mark is None and either.any():
            # 1,234 may be a thousand and more. Another cell, such as 0,5, settles it.
            plain = either & ~where(_THOUSANDS)
            first = int(plain.argmax() if plain.any() else either.argmax())
            mark = "." if marked["."][first] else ","
            if not plain.any() and mark != self._usual and (mark == "," or where(r"^-?\d+$").any()):
                raise refuse(first, "may have a thousands separator. Save it without one")
            self._mark = mark
        if self._mark and (other := marked["," if self._mark == "." else "."]).any():
            raise refuse(
                int(other.argmax()),
                f'does not use the decimal mark "{self._mark}" of the other cells. Use one mark, '
                "and no thousands separator",
            )


def has_integers(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) and kind != pa.uint64())


def has_numbers(kind: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def column_texts(column: Any) -> list[str]:
    """Return a typed column as text. Lists and mappings become JSON."""
    if pa.types.is_dictionary(column.type):
        used = pc.unique(column.indices.drop_null())
        text_of = dict(
            zip(used.to_pylist(), column_texts(column.dictionary.take(used)), strict=True)
        )
        return [text_of.get(code, "") for code in column.indices.to_pylist()]
    spelt = _as_json if pa.types.is_nested(column.type) else as_text
    return list(map(spelt, column.to_pylist()))


def _as_json(value: Any) -> str:
    if isinstance(value, dict):  # Arrow gives each row the keys of all
        value = {key: part for key, part in value.items() if part is not None}
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def column_numbers(column: Any, place: str, name: str, rows: Ints) -> Floats:
    if has_numbers(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False))
    return numbers_in(column_texts(column), place, name, rows)


def numbers_in(texts: list[str], place: str, name: str, rows: Ints) -> Floats:
    """Read a column of text as numbers, or name the first cell that is none."""
    # A file may hold a long text once for all its rows, and Arrow would copy it for each.
    cells = pa.array([text[:MAX_CELL] for text in texts], pa.string())
    return NumberReader(place, ".").read(cells, lambda row: (int(rows[row]), name))
