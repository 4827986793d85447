"""Before a model is fitted: which columns of text are categories, and which hold other text."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from demur._data.categories import Categories, kind_of_column, note_none_as_gap
from demur._files.limits import MAX_CELL, check_size
from demur._files.roles import Sheet

_ENOUGH_VALUES = 2000  # to tell that a column is no category


def with_categories(
    sheets: Sequence[Sheet], encoded: Collection[str]
) -> tuple[list[Sheet], list[tuple[int, int]]]:
    """Return the sheets with their categories, and where the columns of other text lie.

    Those that are `encoded` hold no categories, however few their values are.
    """
    surveyed = []
    others = []
    for number, sheet in enumerate(sheets):
        table = sheet.table
        check_size(table, len(sheet.features))
        wordy = table.wordy(sheet.features) if sheet.features else []
        counts = [Counter[str]() for _ in wordy]
        for block in table.read([], wordy) if wordy else []:
            for count, cells in zip(counts, block.texts.T, strict=True):
                if len(count) < _ENOUGH_VALUES:
                    count.update(cell[:MAX_CELL] for cell in cells)
        coders = {}
        dropped = set()
        for column, count in zip(wordy, counts, strict=True):
            kind = kind_of_column(count, column in table.categorical)
            if isinstance(kind, Categories) and table.columns[column] not in encoded:
                coders[column] = kind
            elif kind:
                dropped.add(column)
                others.append((number, column))
            else:
                note_none_as_gap(count, table.columns[column])
        features = [column for column in sheet.features if column not in dropped]
        surveyed.append(replace(sheet, features=features, coders=coders))
    return surveyed, others
