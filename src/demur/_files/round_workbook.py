"""Write rows to label as a workbook, in which no id or class can turn into a number or a date."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from demur._core.paths import replacing
from demur._core.spelling import as_text

_MOST_ROWS = 1_048_575  # under the header
_MOST_COLUMNS = 16_384
_LONGEST_CELL = 32_767  # characters
_WIDTHS = 12, 70  # of a column, in characters
_TEXT = "@"  # the number format that keeps what is typed
_WRAPPED = Alignment(wrap_text=True, vertical="top")
_TO_FILL_IN = PatternFill("solid", fgColor="FFF8DC")


def write_round(path: Path, batches: Iterable[dict[str, Any]], classes: Sequence[str]) -> None:
    """Write one sheet of rows, whose column `truth` offers the classes from a hidden sheet."""
    batches = iter(batches)
    first = next(batches)
    if len(first) > _MOST_COLUMNS:
        raise ValueError(f"A workbook holds {_MOST_COLUMNS:,} columns. Write a .csv file instead.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("round")
    sheet.freeze_panes = "A2"
    for at, (name, cells) in enumerate(first.items(), 1):
        texts = classes if name == "truth" else map(as_text, cells[:200])
        width = max(map(len, (name, *texts))) + 3
        sheet.column_dimensions[get_column_letter(at)].width = min(
            max(width, _WIDTHS[0]), _WIDTHS[1]
        )

    header = [_text_cell(sheet, name) for name in first]
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)
    truth = list(first).index("truth")
    n_rows = 0
    for n_rows, values in enumerate(_rows(chain([first], batches)), 1):
        if n_rows > _MOST_ROWS:
            raise ValueError(f"A workbook holds {_MOST_ROWS:,} rows. Write a .csv file instead.")
        cells = [_cell(sheet, value) for value in values]
        cells[truth].fill = _TO_FILL_IN
        sheet.append(cells)
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(first))}{n_rows + 1}"
    if classes and n_rows:
        column = get_column_letter(truth + 1)
        sheet.data_validations.append(_offer(workbook, classes, f"{column}2:{column}{n_rows + 1}"))
    with replacing(path) as scratch:
        workbook.save(scratch)


def _rows(batches: Iterable[dict[str, Any]]) -> Iterator[tuple[Any, ...]]:
    for columns in batches:
        yield from zip(*columns.values(), strict=True)


def _offer(workbook: Any, classes: Sequence[str], cells: str) -> Any:
    """Add the sheet of classes, and return the drop-down list of them for these cells."""
    sheet = workbook.create_sheet("classes")
    sheet.sheet_state = "hidden"
    for name in classes:
        sheet.append([_text_cell(sheet, name)])
    return DataValidation(
        sqref=cells,
        type="list",
        formula1=f"classes!$A$1:$A${len(classes)}",
        allow_blank=True,
        showErrorMessage=True,
        errorStyle="warning",  # a new class may be meant
        error="This is none of the classes. Keep it only if it is a new one.",
    )


def _cell(sheet: Any, value: Any) -> Any:
    """Return a cell. Readings and stream_row stay numbers, so that they sort as such."""
    if type(value) in (int, float) and abs(value) < 1e15:
        return WriteOnlyCell(sheet, value)
    return _text_cell(sheet, as_text(value))


def _text_cell(sheet: Any, text: str) -> Any:
    text = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", text)
    if len(text) > _LONGEST_CELL:
        text = f"{text[: _LONGEST_CELL - 100]} [cut: a workbook's cell holds no more]"
    cell = WriteOnlyCell(sheet, text or None)
    if text:
        cell.data_type = "s"  # also where it begins like a formula
    cell.number_format = _TEXT
    cell.alignment = _WRAPPED
    return cell
