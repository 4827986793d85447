"""CSV and TSV files, as rows of text."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from demur._tables.formats.header import HeaderHints, Row
from demur._tables.formats.text_table import HEAD_ROWS, TextTable, is_filled

_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since commas may be decimal marks


def open_delimited(path: Path, hints: HeaderHints) -> TextTable:
    def regular_rows(separator: str) -> int:
        rows = islice(_delimited_rows(path, separator, strict=False), HEAD_ROWS)
        widths = Counter(len(cells) for _, cells in rows if is_filled(cells))
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count if width > 1 else 0

    counts = {separator: regular_rows(separator) for separator in _SEPARATORS}
    separator = max(counts, key=lambda own: counts[own]) if any(counts.values()) else ","
    rows = partial(_delimited_rows, path, separator, strict=True)
    table = TextTable(path, rows, "," if separator == ";" else ".", hints)
    longest = max(len(separator.join(cells)) for _, cells in islice(rows(), HEAD_ROWS))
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
