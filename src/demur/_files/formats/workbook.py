"""An xlsx sheet, as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from demur._core.spelling import as_text, is_number
from demur._files.formats.header import HeaderHints, Row
from demur._files.formats.text_table import HEAD_ROWS, TextTable
from demur._files.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_TEXT, check_cell_length

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
_SPARE_EMPTY_CELLS = 10_000_000


def open_workbook(path: Path, sheet: str | None, hints: HeaderHints) -> TextTable:
    return TextTable(str(path), path.stem, _Workbook(path, sheet).rows, ".", hints)


class _Workbook:
    """Opened once, since its shared strings take long to load."""

    def __init__(self, path: Path, name: str | None) -> None:
        self.path = path
        with self._reading(), zipfile.ZipFile(path) as archive:
            sizes = {part.filename: part.file_size for part in archive.infolist()}
        # Only sheets are streamed. Every other part is held in memory.
        held = sum(
            size for part, size in sizes.items() if "worksheets/" not in part and ".xml" in part
        )
        for size, limit in ((sum(sizes.values()), MAX_WORKBOOK_BYTES), (held, MAX_WORKBOOK_TEXT)):
            if size > limit:
                raise ValueError(f"{path} unpacks to over the limit of {limit:,} bytes. Use CSV.")
        with self._reading(), zipfile.ZipFile(path) as archive:
            self._zero_is_unsaved = bool(_NEVER_CALCULATED.search(archive.read("xl/workbook.xml")))
            self._has_formulas = any(_has_formula(archive, p) for p in sizes if "worksheets/" in p)
        self._sheet = self._chosen(self._sheets(values=True), name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles, which are not read
                yield
        except Exception as error:  # openpyxl passes on whatever its parsers raise
            raise ValueError(f"{self.path} is damaged, or is no xlsx workbook: {error}") from error

    def _sheets(self, values: bool) -> list[Any]:
        from openpyxl import load_workbook

        with self._reading():
            file = io.BytesIO(self.path.read_bytes())
            sheets: list[Any] = load_workbook(file, read_only=True, data_only=values).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state them wrongly
        return sheets

    @cached_property
    def _written(self) -> Any:
        return next(s for s in self._sheets(values=False) if s.title == self._sheet.title)

    def _chosen(self, sheets: list[Any], name: str | None) -> Any:
        if name is None:
            visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
            with self._reading():
                tops = {s: list(chain.from_iterable(islice(s.values, HEAD_ROWS))) for s in visible}
            # A sheet of notes has no numbers, or hardly any.
            numbers = {s: sum(is_number(as_text(c)[:99]) for c in top) for s, top in tops.items()}
            filled = [s for s in tops if numbers[s] > 1] or [s for s in tops if any(tops[s])]
        else:
            filled = [sheet for sheet in sheets if sheet.title == name]
        if len(filled) > 1 or (name and not filled):
            titles = [sheet.title for sheet in filled or sheets]
            raise ValueError(
                f"{self.path} has the sheets {titles}. Name one: {self.path}:{titles[0]}"
            )
        return filled[0] if filled else None

    def _cells(self, sheet: Any) -> Iterator[Any]:
        try:
            yield from sheet.iter_rows()
        except Exception as error:
            raise ValueError(f"{self.path} is damaged: {error}") from error

    def rows(self) -> Iterator[Row]:
        if self._sheet is None:
            return
        formulas = None
        width = 0
        spare = _SPARE_EMPTY_CELLS
        if self._has_formulas:
            formulas = self._cells(self._written)
        for number, cells in enumerate(self._cells(self._sheet), 1):
            if formulas is not None:
                self._check_calculated(number, cells, next(formulas))
            filled = [at for at, cell in enumerate(cells) if cell.value is not None]
            spare = spare + 100 * len(filled) - len(cells)
            if spare < 0:
                raise ValueError(
                    f"{self.path} has millions of empty cells far from its data. Delete the unused "
                    "columns, or save it as CSV."
                )
            if filled:  # a row that is only formatted is no row
                width = max(width, filled[-1] + 1)
                texts = [_shown(cell) for cell in cells[: filled[-1] + 1]]
                check_cell_length(f"{self.path}, row {number},", max(map(len, texts)))
                yield number, texts + [""] * (width - len(texts))
            elif number < HEAD_ROWS or cells:
                yield number, [""] * width

    def _check_calculated(self, number: int, saved: Any, written: Any) -> None:
        for value, cell in zip(saved, written, strict=True):
            unsaved = value.value is None and value.data_type == "n"
            if cell.data_type == "f" and (unsaved or (self._zero_is_unsaved and value.value == 0)):
                raise ValueError(
                    f"{self.path}, row {number}: a formula has no saved value. Open the workbook "
                    "in a spreadsheet program, recalculate it, and save it again."
                )


def _has_formula(archive: zipfile.ZipFile, part: str) -> bool:
    with archive.open(part) as file:
        tail = b""
        while chunk := file.read(1 << 22):
            if _FORMULA.search(tail + chunk):
                return True
            tail = chunk[-16:]
    return False


def _shown(cell: Any) -> str:
    value = cell.value
    text = as_text(value)
    try:
        padded = isinstance(value, int) and set(cell.number_format) == {"0"}
    except IndexError:  # a style that the workbook does not define
        return text
    return text.zfill(len(cell.number_format)) if padded else text
