"""CSV and TSV files, plain or compressed, as rows of text."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from demur._core.spelling import is_number
from demur._files.formats.header import HeaderHints, Row
from demur._files.formats.text_files import TextFile
from demur._files.formats.text_table import Run, TextTable, first_rows
from demur._files.limits import MAX_COLUMNS, MAX_LINE

_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since commas may be decimal marks
_CHUNK = 1 << 22
_RUN = 1 << 20  # characters
_WIDEST_RUN = 2000  # columns, past which pyarrow is no quicker


def open_delimited(path: Path, hints: HeaderHints, encoding: str | None = None) -> TextTable:
    source = TextFile(path, encoding)

    def head(separator: str) -> list[list[str]]:
        return [cells for _, cells in first_rows(_rows(source, separator, strict=False))]

    def regular_rows(separator: str) -> int:
        widths = Counter(map(len, head(separator)))
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count if width > 1 else 0

    counts = {separator: regular_rows(separator) for separator in _SEPARATORS}
    separator = max(counts, key=lambda candidate: counts[candidate])
    if not counts[separator]:
        separator = " " if _is_spaced(head(" "), head(",")) else ","
    rows = partial(_rows, source, separator, strict=True)
    mark = "," if separator == ";" else "."
    table = TextTable(str(path), source.stem, rows, mark, hints, partial(_body, source, separator))
    table.count_rows = partial(_count_lines, source)  # type: ignore[method-assign]
    return table


def _is_spaced(by_space: list[list[str]], whole: list[list[str]]) -> bool:
    """Whether spaces part the cells, as R and NumPy write them, or belong to a lone column."""
    rows = [[cell for cell in cells if cell] for cells in by_space[1:]]
    if len({len(cells) for cells in rows}) != 1 or len(rows[0]) < 2:
        return False
    numbers = sum(is_number(cell) or cell == "NA" for cells in rows for cell in cells)
    quoted = any('" ' in cells[0] or cells[0].endswith('"') for cells in whole)
    return quoted or numbers > len(rows) * len(rows[0]) / 2


def _count_lines(source: TextFile, most: int) -> int:
    count = 0
    with source.unpacked() as stream:
        while count <= most and (chunk := stream.read(_CHUNK)):
            count += chunk.count(b"\n")
    return count


def _lines(readline: Callable[[int], str], path: Path, separator: str) -> Iterator[str]:
    while line := readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise ValueError(f"{path} has a line longer than the limit, {MAX_LINE:,} characters.")
        if len(line) > MAX_COLUMNS and line.count(separator) > MAX_COLUMNS and separator != " ":
            raise ValueError(f"{path} has more columns than the limit, which is {MAX_COLUMNS:,}.")
        yield line


def _rows(source: TextFile, separator: str, strict: bool) -> Iterator[Row]:
    path = source.path
    with source.opened() as file:
        yield from _records(_lines(file.readline, path, separator), 0, path, separator, strict)


def _records(
    lines: Iterator[str], number: int, path: Path, separator: str, strict: bool
) -> Iterator[Row]:
    """`number` is that of the row before them."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for cells in reader:
            if strict and reader.line_num > line + 1 and _swallows_rows(cells, separator):
                raise csv.Error("a quote mark opens a cell that runs on over other rows")
            line = reader.line_num
            number += 1
            yield number, cells
    except csv.Error as error:
        if strict:
            raise ValueError(
                f"{path}, row {number + 1}: {error}. Look for a stray quote."
            ) from error


def _body(source: TextFile, separator: str, first_row: int, width: int) -> Iterator[Row | Run]:
    """Yield all rows. Past the first of the data, pyarrow reads each stretch that is regular."""
    if separator == " " or width > _WIDEST_RUN:
        yield from _rows(source, separator, strict=True)
        return
    number = 0
    text = ""
    path = source.path
    with source.opened() as file:
        while True:
            stretch = io.StringIO(text, newline="")
            # A quoted cell may go on past the stretch.
            lines = chain(*(_lines(part.readline, path, separator) for part in (stretch, file)))
            for row in _records(lines, number, path, separator, strict=True):
                yield row
                number = row[0]
                if number >= first_row and stretch.tell() == len(text):
                    break
            while text := file.read(_RUN) + file.readline(MAX_LINE + 1):
                if (columns := _regular_columns(text, separator, width)) is None:
                    break
                yield Run(number + 1, columns)
                number += len(columns[0])
            else:
                return


def _regular_columns(text: str, separator: str, width: int) -> list[Any] | None:
    """Return None where pyarrow might read it otherwise than `_records`, or say less of a fault."""
    if len(text) > MAX_LINE:
        return None
    mark = f"[{separator}]"
    cell = rf'(?:[^{separator}"\r\n]*|"(?:[^"\r\n]|"")*")'
    whole = pa.array([text.removesuffix("\n") + "\n"])
    is_regular = pc.match_substring_regex(whole, rf"\A(?:{cell}(?:{mark}{cell})*\r?\n)*\z")
    has_empty_row = pc.match_substring_regex(whole, rf'(?:\A|\n)[{separator}"\s\pZ]*\n')
    if not is_regular[0].as_py() or has_empty_row[0].as_py():
        return None
    names = list(map(str, range(width)))
    content = whole.buffers()[2]
    try:
        table = arrow_csv.read_csv(
            content,
            arrow_csv.ReadOptions(
                use_threads=False, block_size=content.size + 1, column_names=names
            ),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns]


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell's lines would be rows like this one, if its quote marks were strays."""
    for at, cell in enumerate(cells if len(cells) > 1 else ()):
        lines = cell.splitlines()
        if len(lines) < 2 or cell.count(separator) != (len(lines) - 1) * (len(cells) - 1):
            continue
        rows = f"{separator * at}{cell}".splitlines()
        rest_of_first = rows[0].split(separator)[at + 1 :]
        start_of_last = rows[-1].split(separator)[:at]
        others = [*cells[:at], *cells[at + 1 :]]
        if list(map(is_number, start_of_last + rest_of_first)) != list(map(is_number, others)):
            continue
        is_prose = cell.count(f"{separator} ") == cell.count(separator)
        if any(map(is_number, others)) or not is_prose:
            return True
    return False
