"""The one message for a log that cannot be read: its columns, and the flag that is missing."""

from itertools import islice

from demur._core.checks import listed
from demur._core.dotted_paths import paths_in
from demur._core.strict_json import parsed_cell
from demur._files.table import Table

_MOST_LISTED = 30  # columns, and paths
NAME_THE_ANSWER = "Name what the model said with --prediction COLUMN"
NAME_BOTH = f"{NAME_THE_ANSWER}, and how sure it was with --confidence COLUMN."


def unreadable_log_error(table: Table, cause: str, way_out: str) -> ValueError:
    has = f"It has the columns {listed(table.columns, _MOST_LISTED)}."
    if paths := _nested_paths(table):
        has += f" A flag also takes a path into nested cells: {listed(paths, _MOST_LISTED)}."
    return ValueError(
        f"{table.place} cannot be read as a model's log: {cause}. "
        f"{has if table.named else 'It has no header.'} {way_out}"
    )


def unnamed_columns_error(
    table: Table, prediction: str | None, confidence: str | None
) -> ValueError:
    """Return the error for flags that did not lead to a column of answers."""
    for flag, name in (("--prediction", prediction), ("--confidence", confidence)):
        if name and table.find(name) is None:
            return unreadable_log_error(
                table, f"it lacks the column {name!r}", f"Name the right one with {flag}."
            )
    return unreadable_log_error(
        table, "no column is left for the answers", f"{NAME_BOTH} Give neither another role."
    )


def _nested_paths(table: Table) -> list[str]:
    """Return the paths to the values that the first rows hold in cells of JSON."""
    columns = list(range(len(table.columns)))[:_MOST_LISTED]
    paths = dict[str, None]()
    for row in next(table.read([], columns)).texts[:_MOST_LISTED]:
        for name, cell in zip(table.columns, map(parsed_cell, row), strict=False):
            if isinstance(cell, list | dict):
                paths |= dict.fromkeys(islice(paths_in(cell, name), _MOST_LISTED))
    return list(paths)
