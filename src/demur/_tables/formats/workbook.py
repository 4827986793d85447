"""An xlsx sheet, as rows of text."""

import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from demur._tables.formats.cells import is_number
from demur._tables.formats.header import HeaderHints, Row
from demur._tables.formats.text_table import HEAD_ROWS, TextTable
from demur._tables.limits import MAX_WORKBOOK_BYTES
from demur._tables.table import as_text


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
            tops = {s: list(chain.from_iterable(islice(s.values, HEAD_ROWS))) for s in visible}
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
