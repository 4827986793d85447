"""JSON Lines, or one JSON array: an object for each row, whose keys are the columns."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from demur._core.arrays import Floats, Ints
from demur._core.spelling import as_text, is_whole_text
from demur._files.formats.cells import numbers_in
from demur._files.formats.text_files import TextFile
from demur._files.limits import (
    MAX_COLUMNS,
    MAX_JSON_ARRAY,
    MAX_LINE,
    MAX_NESTING,
    check_cell_length,
)
from demur._files.table import Block, Table, batch_rows, in_batches

# Parsed objects take many times the memory of their text, so few are held at a time.
_PARSED_LINES = 1000
_PARSED_CHARACTERS = 1_000_000
_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|[^][{}"]+')
_ARRAY_START = re.compile(r"\s*\[\s*")
_COMMA = re.compile(r"\s*,\s*")
_ARRAY_END = re.compile(r"\s*\]\s*\Z")
_EMPTY_ARRAY = re.compile(r"\s*\[\s*\]\s*\Z")
_INT64 = range(-(2**63), 2**63)
_NULL = type(None)

_Line = tuple[int, str]  # its number in the file, and its text


class JsonLinesTable(Table):
    """Opening checks every line and notes each key's types. Reading parses the lines again."""

    def __init__(self, path: Path, encoding: str | None, may_be_array: bool = False) -> None:
        source = TextFile(path, encoding)
        is_array = may_be_array and _holds_an_array(source)
        self._lines = partial(_items if is_array else _lines, source)
        self._line_place = f"{path}, {'item' if is_array else 'line'}"
        self._n_rows = 0
        types = defaultdict[str, set[type]](set)
        decoder = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
        for line in self._lines():
            self._n_rows += 1
            for key, value in _parse(line, self._line_place, decoder).items():
                is_huge = type(value) is int and value not in _INT64  # so it stays text as an id
                types[key].add(float if is_huge else type(value))
            if len(types) > MAX_COLUMNS:
                break
        if not types:
            raise ValueError(f"{path} is empty.")
        super().__init__(str(path), source.stem, list(map(_whole, types)))
        self._keys = list(types)
        kinds = [seen - {_NULL} for seen in types.values()]
        self.integers = {at for at, seen in enumerate(kinds) if seen == {int}}
        self._wordy = {at for at, seen in enumerate(kinds) if seen - {bool, int, float}}

    def count_rows(self, most: int) -> int:
        return self._n_rows

    def wordy(self, columns: Sequence[int]) -> list[int]:
        return [column for column in columns if column in self._wordy]

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        size = batch_rows(len(numbers))
        step = min(size, _PARSED_LINES)
        batches = in_batches(self._lines(), lambda x: len(x[1]), step, _PARSED_CHARACTERS)
        blocks = (self._block(lines, numbers, texts) for lines in batches)
        while some := list(islice(blocks, size // step)):
            yield Block.joined(some)

    def _block(self, lines: list[_Line], numbers: Sequence[int], texts: Sequence[int]) -> Block:
        decoder = json.JSONDecoder()
        objects = [_parse(line, self._line_place, decoder) for line in lines]
        rows = np.array([number for number, _ in lines])
        given = set[str]().union(*objects)
        values = np.full((len(rows), len(numbers)), np.nan)
        for slot, column in enumerate(numbers):
            if (key := self._keys[column]) in given:
                values[:, slot] = self._numbers([row.get(key) for row in objects], column, rows)
        words = np.full((len(rows), len(texts)), "", dtype=object)
        for slot, column in enumerate(texts):
            if (key := self._keys[column]) in given:
                words[:, slot] = cell_texts([row.get(key) for row in objects])
        return Block(values, words, rows)

    def _numbers(self, cells: list[Any], column: int, rows: Ints) -> Floats:
        if column not in self._wordy:
            with suppress(OverflowError):  # of a whole number with over 308 digits
                return np.array(cells, dtype=float)
        return numbers_in(cell_texts(cells), self.place, self.columns[column], rows)


def _lines(source: TextFile) -> Iterator[_Line]:
    with source.opened() as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise ValueError(
                    f"{source.path}, line {number}: it is past the limit, {MAX_LINE:,} characters."
                )
            if text := line.strip():
                yield number, text


def _holds_an_array(source: TextFile) -> bool:
    with source.opened() as file:
        return file.read(_PARSED_CHARACTERS).lstrip().startswith("[")


def _items(source: TextFile) -> Iterator[_Line]:
    """Yield the text of each item of an array, so that it is checked as a line is."""
    path = source.path
    with source.opened() as file:
        text = file.read(MAX_JSON_ARRAY + 1)
    if len(text) > MAX_JSON_ARRAY:
        raise ValueError(
            f"{path} is past the limit for one array, {MAX_JSON_ARRAY:,} characters. Save it as "
            "JSON Lines."
        )
    decoder = json.JSONDecoder()
    end = 0
    for number in count(1):
        if (_ARRAY_END if end else _EMPTY_ARRAY).match(text, end):
            return
        try:
            if not (gap := (_COMMA if end else _ARRAY_START).match(text, end)):
                raise json.JSONDecodeError("Expecting a comma, or the end of the array", text, end)
            _, end = decoder.raw_decode(text, gap.end())
        except RecursionError:
            raise ValueError(f"{path} is nested past the limit of {MAX_NESTING} levels.") from None
        except ValueError as error:
            raise ValueError(f"{path}, item {number}: Invalid JSON. {error}.") from None
        check_cell_length(f"{path}, item {number}", end - gap.end())
        if text[gap.end()] != "{":
            raise ValueError(f"{path}, item {number}: it is no object. Give one for each row.")
        yield number, text[gap.end() : end]


def _parse(line: _Line, place: str, decoder: json.JSONDecoder) -> dict[str, Any]:
    """Return the line's object. `place` is what an error puts before the line's number."""
    number, text = line
    try:
        _check_shape(text)
        row, end = decoder.raw_decode(text)
        if end < len(text):
            raise ValueError("it does not hold one object. Write one object on each line")
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{place} {number}: Invalid JSON at character {error.pos + 1}. "
            f"{error.msg.removesuffix(' at')}."
        ) from None
    except ValueError as error:
        raise ValueError(f"{place} {number}: {error}.") from None
    return cast("dict[str, Any]", row)


def _check_shape(text: str) -> None:
    if text[0] != "{" or text[-1] != "}":
        raise ValueError("it is no whole JSON object. Write one object on each line")
    if text.count("[") + text.count("{") > MAX_NESTING:  # the parser recurses
        brackets = np.frombuffer(_ALL_BUT_BRACKETS.sub("", text).encode(), "S1")
        if np.cumsum(np.where(np.isin(brackets, (b"[", b"{")), 1, -1)).max() > MAX_NESTING:
            raise ValueError(f"it is nested past the limit of {MAX_NESTING} levels")


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the object. The parser alone would silently keep a repeated key's last value."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key[:40]!r} twice. Remove one")
    return fields


def cell_texts(cells: list[Any]) -> list[str]:
    """Return values of JSON as text. A list or an object stays JSON."""
    texts = [cell.strip() if type(cell) is str else _spelt(cell) for cell in cells]
    return texts if is_whole_text("".join(texts)) else list(map(_whole, texts))


def _spelt(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else as_text(cell)


def _whole(text: str) -> str:
    """Return it with U+FFFD for each half of a character, which no output file could hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
