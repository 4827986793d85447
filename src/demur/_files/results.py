"""Write a table of results, batch by batch and atomically."""

import csv
import json
import operator
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demur._core.paths import replacing
from demur._core.spelling import FORMULA_STARTS, folded, is_formula, texts_of
from demur._core.strict_json import strict_json

Columns = dict[str, Any]
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def check_results_path(path: Path) -> None:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        hint = " Only rows to label go into a workbook." * (path.suffix.lower() == ".xlsx")
        raise ValueError(f"{path}: the output must end in .csv, .tsv, .jsonl or .parquet." + hint)


def refuse_taken_name(role: str, name: str, columns: Iterable[str]) -> None:
    """Refuse a name that would be read back as one of these columns."""
    if folded(name) in map(folded, columns):
        raise ValueError(
            f"The {role} column {name!r} has the name of an output column. Rename it in the file, "
            f"and give its new name with --{role}."
        )


def write_results(path: Path, batches: Iterable[Columns]) -> None:
    check_results_path(path)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            _write_parquet(scratch, batches)
        elif path.suffix.lower() == ".jsonl":
            _write_json_lines(scratch, batches)
        else:
            _write_text(scratch, batches, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_parquet(path: Path, batches: Iterable[Columns]) -> None:
    tables = (
        pa.table({name: _of_one_type(x) for name, x in columns.items()}) for columns in batches
    )
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _of_one_type(column: Any) -> Any:
    """Return a column as text if it mixes text and numbers, as answers that are no class do."""
    if isinstance(column, np.ndarray) and column.dtype == object:
        return texts_of(column) if {int, str} <= set(map(type, column.tolist())) else column
    return column


def _write_json_lines(path: Path, batches: Iterable[Columns]) -> None:
    encoder = json.JSONEncoder(ensure_ascii=False, default=str)
    with path.open("w", encoding="utf-8", newline="") as file:
        for columns in batches:
            cells = (strict_json(_plain(column)) for column in columns.values())
            for row in zip(*cells, strict=True):
                file.write(f"{encoder.encode(dict(zip(columns, row, strict=True)))}\n")


def _write_text(path: Path, batches: Iterable[Columns], separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for number, columns in enumerate(batches):
            if number == 0:
                writer.writerow(map(_cell, columns))
            writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _plain(column: Any) -> list[Any]:
    return list(column.tolist() if isinstance(column, np.ndarray) else column)


def _cells(column: Any) -> list[Any]:
    """Return a column's cells as they are written to a text file.

    Most columns have no gap and no formula, which shows without a look at each cell.
    """
    cells = _plain(column)
    kinds = set(map(type, cells))
    if kinds == {str}:
        is_plain = {cell[:1] for cell in cells}.isdisjoint(FORMULA_STARTS)
    else:
        is_plain = kinds <= {bool, int, float, type(None)} and all(map(operator.eq, cells, cells))
    return cells if is_plain else list(map(_cell, cells))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if is_formula(value) else value  # the apostrophe keeps it text
    return "" if value != value else value
