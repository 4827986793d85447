"""Summaries go to stdout; progress, notes and errors go to stderr."""

import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from demur._core.extras import MissingExtraError
from demur._core.strict_json import strict_json

_TABLE_ROWS = 15


def _console(stderr: bool = False) -> Console:
    # Users' names may hold brackets or colons, which must not be read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _printable(text: object) -> str:
    """Keep control codes in users' files from steering the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", str(text))


def tell(message: object) -> None:
    _console(stderr=True).print(_printable(message))


@dataclass
class Summary:
    """What a command found: once for people, once for --json."""

    facts: dict[str, Any] = field(default_factory=dict)
    parts: list[str | Table] = field(default_factory=list)

    def say(self, text: str, **facts: Any) -> None:
        self.parts.append(_printable(text))
        self.facts |= facts

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]], **facts: Any) -> None:
        table = Table(box=box.SIMPLE_HEAD)
        for name in header:
            table.add_column(_printable(name), overflow="fold")
        for row in rows[:_TABLE_ROWS]:
            table.add_row(*map(_printable, row))
        if rows[_TABLE_ROWS:]:
            table.caption = f"and {len(rows) - _TABLE_ROWS:,} more, which --json lists"
        self.parts.append(table)
        self.facts |= facts


@contextmanager
def command(as_json: bool) -> Iterator[Summary]:
    """Print the summary if the block succeeds. Bad input ends it with a message and status 2."""
    summary, told = Summary(), list[str]()

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in told:
            told.append(str(message))
            tell(f"Note: {message}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show_once
            yield summary
    except (MemoryError, MissingExtraError, OSError, ValueError) as error:
        tell(f"Error: {str(error) or 'out of memory.'}")
        raise typer.Exit(2) from None
    if as_json:
        print(json.dumps(strict_json(summary.facts | {"notes": told}), indent=2))
    else:
        for part in summary.parts:
            _console().print(part, soft_wrap=isinstance(part, str))


class Stage:
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task, self._text = bar, bar.add_task("", total=None), ""

    def __call__(self, text: str, share: float | None = None, detail: str = "") -> None:
        if text != self._text and self._bar.disable:
            tell(f"{text}...")  # a log has no room for a bar
        self._text = text
        self._bar.update(
            self._task, description=f"{text} {detail}", total=share and 1, completed=share
        )


@contextmanager
def progress() -> Iterator[Stage]:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    console, quiet = _console(stderr=True), not sys.stderr.isatty()
    bar = Progress(*columns, console=console, transient=True, disable=quiet)
    with nullcontext() if quiet else bar:
        yield Stage(bar)
