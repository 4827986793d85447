"""JSON Lines, plain or compressed: an object on each line, whose keys are the columns."""

import io
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from demur._core.arrays import Ints
from demur._files.formats.cells import column_numbers, column_texts, has_integers, has_numbers
from demur._files.formats.delimited import COMPRESSIONS, unpacked
from demur._files.limits import MAX_COLUMNS, MAX_LINE, MAX_NESTING
from demur._files.table import Block, Table, batch_rows

# Arrow makes a column of every key that some line has, so few lines are parsed at a time.
_PARSED_LINES = 1000
_PARSED_CHARACTERS = 1_000_000
_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|[^][{}"]+')


class JsonLinesTable(Table):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._n_rows = 0
        types: dict[str, set[Any]] = {}
        for table, lines in _tables(path):
            self._n_rows += len(lines)
            for column in table.schema:
                kind = pa.string() if pa.types.is_nested(column.type) else column.type
                types.setdefault(column.name, set()).add(kind)
            if len(types) > MAX_COLUMNS:
                break
        if not types:
            raise ValueError(f"{path} is empty.")
        plain = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
        super().__init__(str(path), plain.stem, list(types))
        self._keys = list(types)
        kinds = [kinds - {pa.null()} for kinds in types.values()]
        self.integers = {
            at for at, seen in enumerate(kinds) if seen and all(map(has_integers, seen))
        }
        self._wordy = {at for at, seen in enumerate(kinds) if not all(map(has_numbers, seen))}

    def count_rows(self, most: int) -> int:
        return self._n_rows

    def wordy(self, columns: Sequence[int]) -> list[int]:
        return [column for column in columns if column in self._wordy]

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        blocks = []
        for table, lines in _tables(self._path):
            blocks.append(self._block(table, lines, numbers, texts))
            if sum(map(len, blocks)) >= batch_rows(len(numbers)):
                yield Block.joined(blocks)
                blocks = []
        if blocks:
            yield Block.joined(blocks)

    def _block(
        self, table: Any, lines: Ints, numbers: Sequence[int], texts: Sequence[int]
    ) -> Block:
        given = dict(zip(table.column_names, table.columns, strict=True))
        values = np.full((len(lines), len(numbers)), np.nan)
        for slot, key in enumerate(self._keys[at] for at in numbers):
            if key in given:
                values[:, slot] = column_numbers(given[key], self.place, key, lines)
        words = np.full((len(lines), len(texts)), "", dtype=object)
        for slot, key in enumerate(self._keys[at] for at in texts):
            if key in given:
                words[:, slot] = column_texts(given[key])
        return Block(values, words, lines)


def _tables(path: Path) -> Iterator[tuple[Any, Ints]]:
    """Yield the rows a few at a time, with the number of each one's line."""
    lines: dict[int, str] = {}
    size = 0
    for number, line in _lines(path):
        lines[number] = line
        size += len(line)
        if len(lines) == _PARSED_LINES or size > _PARSED_CHARACTERS:
            yield _checked(path, lines), np.array(list(lines))
            lines = {}
            size = 0
    if lines:
        yield _checked(path, lines), np.array(list(lines))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with unpacked(path) as stream, io.TextIOWrapper(stream, "utf-8-sig") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise ValueError(
                        f"{path}, line {number}: it is past the limit, {MAX_LINE:,} characters."
                    )
                if not line.isspace():
                    _check_shape(line.strip(), f"{path}, line {number}")
                    yield number, line
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _check_shape(line: str, place: str) -> None:
    if line[0] != "{" or line[-1] != "}":
        raise ValueError(f"{place}: it is no whole JSON object. Write one object on each line.")
    if line.count("[") + line.count("{") > MAX_NESTING:  # Arrow's stack would overflow
        brackets = np.frombuffer(_ALL_BUT_BRACKETS.sub("", line).encode(), "S1")
        if np.cumsum(np.where(np.isin(brackets, (b"[", b"{")), 1, -1)).max() > MAX_NESTING:
            raise ValueError(f"{place}: it is nested past the limit of {MAX_NESTING} levels.")


def _checked(path: Path, lines: dict[int, str]) -> Any:
    texts = list(lines.values())
    table = _parsed(texts)
    if not isinstance(table, str):
        return table
    at = bisect_left(
        range(len(texts)), True, key=lambda n: isinstance(_parsed(texts[: n + 1]), str)
    )
    cause = re.sub(r"^JSON parse error: | in row \d+", "", _parsed(texts[: at + 1])).rstrip(".")
    raise ValueError(
        f"{path}, line {list(lines)[at]}: {cause[:200]}. Each line must be one JSON object, and a "
        "key must keep its type."
    )


def _parsed(lines: list[str]) -> Any:
    """Return a table, or else what is wrong."""
    content = "".join(lines).encode()
    options = arrow_json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    try:
        table = arrow_json.read_json(pa.BufferReader(content), options)
        # Arrow takes text such as 2024-01-01 for a time, which would respell a label or an id.
        times = [column.name for column in table.schema if pa.types.is_timestamp(column.type)]
        if times:
            as_texts = arrow_json.ParseOptions(pa.schema(dict.fromkeys(times, pa.string())))
            retyped = arrow_json.read_json(pa.BufferReader(content), options, as_texts)
            table = retyped.select(table.column_names)
        table.validate(full=True)
    except pa.ArrowException as error:
        return str(error)
    return table if len(table) == len(lines) else "it does not hold one object"
