"""CSV and TSV files, plain or compressed, as rows of text."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from demur._core.spelling import is_number
from demur._files.formats.header import HeaderHints, Row
from demur._files.formats.text_table import TextTable, first_rows
from demur._files.limits import MAX_COLUMNS, MAX_LINE

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since commas may be decimal marks
_CHUNK = 1 << 22


def open_delimited(path: Path, hints: HeaderHints) -> TextTable:
    def head(separator: str) -> list[list[str]]:
        return [cells for _, cells in first_rows(_rows(path, separator, strict=False))]

    def regular_rows(separator: str) -> int:
        widths = Counter(map(len, head(separator)))
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count if width > 1 else 0

    counts = {separator: regular_rows(separator) for separator in _SEPARATORS}
    separator = max(counts, key=lambda candidate: counts[candidate])
    if not counts[separator]:
        separator = " " if _is_spaced(head(" "), head(",")) else ","
    rows = partial(_rows, path, separator, strict=True)
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    table = TextTable(str(path), plain.stem, rows, "," if separator == ";" else ".", hints)
    table.count_rows = partial(_count_lines, path)  # type: ignore[method-assign]
    return table


def _is_spaced(by_space: list[list[str]], whole: list[list[str]]) -> bool:
    """Whether spaces part the cells, as R and NumPy write them, or belong to a lone column."""
    rows = [[cell for cell in cells if cell] for cells in by_space[1:]]
    if len({len(cells) for cells in rows}) != 1 or len(rows[0]) < 2:
        return False
    numbers = sum(is_number(cell) or cell == "NA" for cells in rows for cell in cells)
    quoted = any('" ' in cells[0] or cells[0].endswith('"') for cells in whole)
    return quoted or numbers > len(rows) * len(rows[0]) / 2


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    try:
        with pa.input_stream(str(path), COMPRESSIONS.get(path.suffix.lower())) as stream:
            yield stream
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read, or is damaged: {error}") from error


def _count_lines(path: Path, most: int) -> int:
    count = 0
    with unpacked(path) as stream:
        while count <= most and (chunk := stream.read(_CHUNK)):
            count += chunk.count(b"\n")
    return count


def _lines(file: Any, path: Path, separator: str) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise ValueError(f"{path} has a line longer than the limit, {MAX_LINE:,} characters.")
        if len(line) > MAX_COLUMNS and line.count(separator) > MAX_COLUMNS and separator != " ":
            raise ValueError(f"{path} has more columns than the limit, which is {MAX_COLUMNS:,}.")
        yield line


def _rows(path: Path, separator: str, strict: bool) -> Iterator[Row]:
    number = line = 0
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    with unpacked(path) as stream, io.TextIOWrapper(stream, "utf-8-sig", newline="") as file:
        lines = _lines(file, path, separator)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for number, cells in enumerate(reader, 1):
                if strict and reader.line_num > line + 1 and _swallows_rows(cells, separator):
                    number -= 1
                    raise csv.Error("a quote mark opens a cell that runs on over other rows")
                line = reader.line_num
                yield number, cells
        except UnicodeDecodeError as error:
            raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
        except csv.Error as error:
            if strict:
                raise ValueError(
                    f"{path}, row {number + 1}: {error}. Look for a stray quote."
                ) from error


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell holds a row's worth of separators for each of its line breaks."""
    return len(cells) > 1 and any(
        breaks and cell.count(separator) == breaks * (len(cells) - 1)
        for cell in cells
        for breaks in [len(cell.splitlines()) - 1]
    )
