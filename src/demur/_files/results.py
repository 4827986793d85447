"""Write a table of results, batch by batch and atomically."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demur._core.paths import replacing
from demur._core.spelling import folded, is_formula

Columns = dict[str, Any]


def check_results_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise ValueError(f"{path}: the output must end in .csv, .tsv or .parquet.")


def refuse_taken_name(role: str, name: str, columns: Iterable[str]) -> None:
    """Names are compared as they are when the file is read again."""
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
        else:
            _write_text(scratch, batches, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_parquet(path: Path, batches: Iterable[Columns]) -> None:
    tables = (pa.table(columns) for columns in batches)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_text(path: Path, batches: Iterable[Columns], separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for number, columns in enumerate(batches):
            if number == 0:
                writer.writerow(map(_cell, columns))
            plain = (
                column.tolist() if isinstance(column, np.ndarray) else column
                for column in columns.values()
            )
            writer.writerows(zip(*(map(_cell, column) for column in plain), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if is_formula(value) else value  # the apostrophe keeps it text
    return "" if value != value else value
