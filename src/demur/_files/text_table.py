"""CSV, TSV and xlsx files: rows of text, read a few at a time."""

import csv
import re
import shlex
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from demur._files.cells import NumberReader, is_number
from demur._files.header import HeaderHints, Row, find_header
from demur._files.limits import MAX_WORKBOOK_BYTES
from demur._files.table import Block, Table, as_text, batch_rows

_HEAD_ROWS = 60
_PARSED_CELLS = 100_000
_SUMMARY = re.compile(r"((grand |sub)?total|sum|average|mean)s?:?", re.IGNORECASE)
_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since commas may be decimal marks


class TextTable(Table):
    def __init__(
        self, path: Path, rows: Callable[[], Iterator[Row]], mark: str, hints: HeaderHints
    ) -> None:
        head = list(islice((row for row in rows() if _filled(row[1])), _HEAD_ROWS))
        if not head:
            raise ValueError(f"{path} is empty.")
        if all(len(cells) == 1 for _, cells in head):
            # Whether a lone column's first word is a name shows only in whether it comes again.
            head = list(islice((row for row in rows() if _filled(row[1])), 100 * _HEAD_ROWS))
        header, self._first_row = find_header(head, str(path), hints)
        super().__init__(str(path), path.stem, header)
        self._rows, self._mark = rows, mark
        self._needed = max((i + 1 for i, name in enumerate(header) if name.strip()), default=0)

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        rows, reader, width = self._data_rows(), NumberReader(self._mark), len(self.columns)
        step, size = max(1, _PARSED_CELLS // width), batch_rows(len(numbers))
        parts: list[Block] = []
        while some := list(islice(rows, min(step, size - sum(map(len, parts))))):
            cells = pa.array(chain.from_iterable(own for _, own in some), pa.string())
            wanted = np.add.outer(width * np.arange(len(some)), np.array(numbers, dtype=int))
            values = reader.read(cells.take(wanted.ravel()), partial(self._refusal, some, numbers))
            words = np.array([[own[i].strip() for i in texts] for _, own in some], dtype=object)
            parts.append(Block(values.reshape(wanted.shape), words, np.array([n for n, _ in some])))
            if sum(map(len, parts)) == size:
                yield Block.joined(parts)
                parts = []
        if parts:
            yield Block.joined(parts)

    def _refusal(
        self, rows: list[Row], numbers: Sequence[int], cell: int, cause: str
    ) -> ValueError:
        (number, cells), column = rows[cell // len(numbers)], numbers[cell % len(numbers)]
        name = self.columns[column]
        cause = cause.format(ignore=f"--ignore {shlex.quote(name)}")
        return ValueError(
            f'{self.place}, row {number}, column {name}: "{cells[column][:40]}" {cause}.'
        )

    def _data_rows(self) -> Iterator[Row]:
        width, count, empty, self.gaps = len(self.columns), 0, 0, []
        for number, cells in self._rows():
            if number < self._first_row:
                continue
            if not _filled(cells):
                empty += 1
                continue
            if len(cells) != width:
                if len(cells) < (self._needed or width) or _filled(cells[width:]):
                    raise ValueError(
                        f"{self.place}, row {number}: it has {len(cells)} cells, but the table "
                        f"has {width} columns. Look for a stray or missing separator or quote."
                    )
                cells = (cells + [""] * width)[:width]
            self.gaps += [count] * empty
            count, empty, last = count + 1, 0, cells
            yield number, cells
        if not count:
            raise ValueError(f"{self.place} has a header but no rows.")
        if _SUMMARY.fullmatch(word := next(cell for cell in last if cell.strip()).strip()):
            warnings.warn(
                f"{self.place}: the last row starts with {word!r}, and is read like any other. "
                "If it sums up the rest, remove it.",
                stacklevel=1,
            )
        if self.gaps:
            warnings.warn(
                f"{self.place}: passed over {len(self.gaps)} empty rows. To keep a row that has "
                "no readings, write NA in it.",
                stacklevel=1,
            )


def _filled(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)


def open_delimited(path: Path, hints: HeaderHints) -> TextTable:
    def regular_rows(separator: str) -> int:
        rows = islice(_delimited_rows(path, separator, strict=False), _HEAD_ROWS)
        widths = Counter(len(cells) for _, cells in rows if _filled(cells))
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count if width > 1 else 0

    counts = {separator: regular_rows(separator) for separator in _SEPARATORS}
    separator = max(counts, key=lambda own: counts[own]) if any(counts.values()) else ","
    rows = partial(_delimited_rows, path, separator, strict=True)
    table = TextTable(path, rows, "," if separator == ";" else ".", hints)
    longest = max(len(separator.join(cells)) for _, cells in islice(rows(), _HEAD_ROWS))
    table.likely_rows = path.stat().st_size // (2 * longest + 2)
    return table


def _delimited_rows(path: Path, separator: str, strict: bool) -> Iterator[Row]:
    number = 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for number, cells in enumerate(reader, 1):
                yield number, cells
        except UnicodeDecodeError as error:
            raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
        except csv.Error as error:
            if strict:
                raise ValueError(
                    f"{path}, row {number + 1}: {error}. Look for a stray quote."
                ) from error


def open_workbook(path: Path, sheet: str | None, hints: HeaderHints) -> TextTable:
    return TextTable(path, partial(_workbook_rows, path, sheet), ".", hints)


def _workbook_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise ValueError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Use CSV.")
        formulas, width = enumerate(_sheet_rows(path, sheet, values=False), 1), 0
        for number, cells in enumerate(_sheet_rows(path, sheet, values=True), 1):
            # A formula that was never calculated reads as an empty cell.
            if blank := [i for i, c in enumerate(cells) if c.value is None and c.data_type == "n"]:
                written = next(row for other, row in formulas if other == number)
                if any(written[i].data_type == "f" for i in blank):
                    raise ValueError(
                        f"{path}, row {number}: a formula has no saved value. Open the workbook "
                        "in a spreadsheet program, and save it again."
                    )
            width = max(width, len(cells))
            yield number, [_shown(cell) for cell in cells] + [""] * (width - len(cells))
    except (KeyError, ParseError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or is no xlsx workbook: {error}") from error


def _sheet_rows(path: Path, name: str | None, values: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        sheets = load_workbook(file, read_only=True, data_only=values).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state them wrongly
        if name is None:
            visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
            tops = {s: list(chain.from_iterable(islice(s.values, _HEAD_ROWS))) for s in visible}
            # A sheet of notes has no numbers, or hardly any.
            found = [s for s, top in tops.items() if sum(is_number(as_text(c)) for c in top) > 1]
            found = found or [sheet for sheet, top in tops.items() if any(top)]
        else:
            found = [sheet for sheet in sheets if sheet.title == name]
        if len(found) > 1 or (name and not found):
            titles = [sheet.title for sheet in found or sheets]
            raise ValueError(f"{path} has the sheets {titles}. Name one: {path}:{titles[0]}")
        yield from found[0].iter_rows() if found else ()


def _shown(cell: Any) -> str:
    text = as_text(cell.value)
    padded = isinstance(cell.value, int) and set(cell.number_format) == {"0"}
    return text.zfill(len(cell.number_format)) if padded else text
