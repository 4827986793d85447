"""Turn tables that have their features in rows, where ids or known names show that."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from demur._core.notes import warn
from demur._core.spelling import folded
from demur._data.source import Source
from demur._files.formats.annotated import AnnotatedTable
from demur._files.limits import check_cells, check_size
from demur._files.table import Block, Table

_ANNOTATION = re.compile(
    r"entrez.*|.*(gene|probe|feature|locus)[_. ]?id|chr(om.*)?|start|end|length"
)
_FEWEST_MATCHES = 3
_MOST_ID_COLUMNS = 20


def oriented(
    tables: Sequence[Table], label_tables: Sequence[Table], source: Source, known: Collection[str]
) -> tuple[list[Table], Source]:
    """Return the tables with their samples in rows, and the source that describes them.

    `known` are a model's feature names. The source gains the id and annotation columns.
    """
    turned = []
    names = {folded(name) for name in known}
    for table in tables:
        ids: set[str] = set()
        is_turned = source.transposed and table.can_turn
        as_it_is = any(table.find(name) is not None for name in (source.id, *known))
        if table.can_turn and table.named and not as_it_is:
            column, ids = _ids_in_header(table, label_tables, source)
            source = replace(source, id=source.id or column)
            is_turned |= bool(ids) or _first_column_holds(table, names)
        if is_turned:
            table, annotations = _turned(table, ids, source)
            source = replace(source, ignore=list(dict.fromkeys([*source.ignore, *annotations])))
        turned.append(table)
    return turned, source


def _ids_in_header(
    table: Table, label_tables: Sequence[Table], source: Source
) -> tuple[str | None, set[str]]:
    # Columns that are only numbered match any count of rows, which tells nothing.
    header = set(table.columns) - {str(i) for i in range(len(table.columns) + 1)}
    best: tuple[str | None, set[str]] = None, set()
    for labels in (t for t in label_tables if t.named and len(t.columns) > 1):
        named = labels.find(source.id)
        columns = (
            [named] if named is not None else list(range(len(labels.columns)))[:_MOST_ID_COLUMNS]
        )
        matches = [set[str]() for _ in columns]
        for block in labels.read([], columns):
            for shared, texts in zip(matches, block.texts.T, strict=True):
                shared.update(header.intersection(texts))
        column, shared = max(zip(columns, matches, strict=True), key=lambda pair: len(pair[1]))
        if len(shared) >= max(_FEWEST_MATCHES, len(best[1]) + 1) and column != labels.find(
            source.label
        ):
            best = labels.columns[column], shared
    return best


def _first_column_holds(table: Table, names: set[str]) -> bool:
    if not names:
        return False
    first = next(table.read([], [0])).texts[:, 0]
    return sum(folded(cell) in names for cell in first) > min(len(first), len(names)) / 2


def _turned(table: Table, ids: set[str], source: Source) -> tuple[Table, list[str]]:
    if not table.named:
        raise ValueError(f"{table.place} needs a header of sample ids, to be read turned.")
    if table.columns[0] in ids:
        raise ValueError(
            f"{table.place} has its samples in columns, and its first column is the sample "
            f"{table.columns[0]!r}. Put a column of the features' names first."
        )
    check_size(table, len(table.columns))
    ignored = {column for pattern in source.ignore for column in table.matching(pattern)}
    others = [i for i, name in enumerate(table.columns) if name not in ids]
    annotations = {0, *ignored, *table.nameless, *table.wordy(others)}
    annotations |= {i for i in others if _ANNOTATION.fullmatch(folded(table.columns[i]))}
    samples = [i for i in range(len(table.columns)) if i not in annotations]
    if not samples:
        raise ValueError(f"{table.place} has no column of numbers to take as a sample.")
    blocks = []
    cells = 0
    for block in table.read(samples, [0]):
        blocks.append(block)
        cells = cells + block.numbers.size
        check_cells(table.place, cells)
    whole = Block.joined(blocks)
    passed = [table.columns[i] for i in sorted(annotations - {0})]
    warn(
        f"{table.place} is read with its {len(whole):,} features in rows, and its {len(samples):,} "
        f"samples in columns{'. Passed over: ' + ', '.join(passed[:8]) if passed else ''}."
    )
    notes = {source.id or "id": np.array([table.columns[i] for i in samples], dtype=object)}
    values = np.ascontiguousarray(whole.numbers.T)
    return AnnotatedTable(
        table.place, table.stem, values, whole.texts[:, 0].tolist(), notes
    ), passed
