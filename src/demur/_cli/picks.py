"""Show which columns were taken for each view or model."""

from collections.abc import Sequence

from demur._cli.console import Summary
from demur._core.checks import listed
from demur._tables.dataset import Pick
from demur._tables.roles import Sheet


def column_names(sheets: Sequence[Sheet], pick: Pick) -> list[str] | None:
    table = sheets[pick.sheet].table
    return [table.columns[column] for column in pick.columns] if table.named else None


def say_picks(summary: Summary, kind: str, sheets: Sequence[Sheet], picks: dict[str, Pick]) -> None:
    found = {
        name: {
            "file": sheets[pick.sheet].table.place,
            "width": len(pick.columns),
            "columns": column_names(sheets, pick),
        }
        for name, pick in picks.items()
    }
    rows = [
        [name, len(pick.columns), listed(column_names(sheets, pick) or [], 2), found[name]["file"]]
        for name, pick in picks.items()
    ]
    summary.table([kind, "columns", "names", "from"], rows, **{f"{kind}s": found})
