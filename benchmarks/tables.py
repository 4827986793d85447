"""Print results as the Markdown tables of docs/results.md."""

from collections.abc import Iterable, Sequence
from itertools import chain


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        cells = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row]
        cells += [""] * (len(header) - len(cells))
        print(f"| {' | '.join(cells)} |", flush=True)
