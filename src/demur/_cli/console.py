"""Summaries go to stdout; progress, notes and errors go to stderr."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_args

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from demur._cli.advice import without_foreign_advice
from demur._cli.options import Flags
from demur._core.extras import MissingExtraError
from demur._core.options import OptionError, flag_of
from demur._core.strict_json import strict_json
from demur._gate.spec import CannotCertifyWarning

_TABLE_ROWS = 15
_Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


def _console(stderr: bool = False) -> Console:
    # Users' names may hold brackets or colons, which must not be read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _printable(text: object) -> str:
    """Keep control codes in users' files from steering the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", str(text))


def tell(message: object) -> None:
    _console(stderr=True).print(_printable(message))


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Error: " if record.levelno >= logging.ERROR else ""
        tell(prefix + self.format(record))


def show_log() -> None:
    """Print what the service logs, as plain lines."""
    log = logging.getLogger("demur")
    log.setLevel(logging.INFO)
    log.handlers = [_ToConsole()]


@dataclass
class Summary:
    """What a command found: once for people, once for --json."""

    facts: dict[str, Any] = field(default_factory=dict)
    parts: list[str | Table] = field(default_factory=list)
    exit_status: int = 0
    # Puts the library's words into the command's: its own flags, or a log's names for channels.
    reword: Callable[[str], str] = str

    def say(self, text: str, **facts: Any) -> None:
        self.parts.append(_printable(self.reword(text)))
        self.facts |= facts

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]], **facts: Any) -> None:
        table = Table(box=box.SIMPLE_HEAD)
        for name in header:
            table.add_column(_printable(name), overflow="fold")
        for row in rows[:_TABLE_ROWS]:
            table.add_row(*(_printable(self.reword(str(cell))) for cell in row))
        if rows[_TABLE_ROWS:]:
            table.caption = f"and {len(rows) - _TABLE_ROWS:,} more, which --json lists"
        self.parts.append(table)
        self.facts |= facts


@contextmanager
def _summarised(as_json: bool, own_flags: Collection[str]) -> Iterator[Summary]:
    """Print the summary if the block succeeds. Bad input ends it with a message and status 2."""
    summary = Summary()
    told: list[str] = []

    def worded(message: object) -> str:
        return without_foreign_advice(summary.reword(str(message)), own_flags)

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        if (note := worded(message)) not in told:
            told.append(note)
            tell(f"Note: {note}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("ignore", CannotCertifyWarning)  # the certificate says it
            warnings.showwarning = show_once
            yield summary
    except OptionError as error:
        flags = ", ".join(map(flag_of, error.options))
        tell(f"Error: {flags}: {error}" if flags else f"Error: {error}")
        raise typer.Exit(2) from None
    except (MemoryError, MissingExtraError, OSError, ValueError) as error:
        tell(f"Error: {worded(error) or 'out of memory.'}")
        raise typer.Exit(2) from None
    if as_json:
        print(json.dumps(strict_json(summary.facts | {"notes": told}), indent=2))
    else:
        for part in summary.parts:
            _console().print(part, soft_wrap=isinstance(part, str))
    if summary.exit_status:
        raise typer.Exit(summary.exit_status)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Return a command for Typer.

    A parameter that is marked with `Flags` becomes those flags. A parameter `summary` is given
    one, and brings the flag --json. Commands import the library as they run, so that --help is
    quick.
    """
    parameters = []
    grouped = {}
    for name, parameter in signature(function).parameters.items():
        kind, *marks = get_args(parameter.annotation) or [parameter.annotation]
        if marks and isinstance(marks[0], Flags):
            grouped[name] = marks[0], kind
            parameters += marks[0].parameters(kind)
        elif name != "summary":
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
    has_summary = "summary" in signature(function).parameters
    if has_summary:
        parameters.append(
            Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_Json)
        )

    parameters.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context))

    @wraps(function)
    def run(context: typer.Context, **typed: Any) -> None:
        own_flags = {flag for p in context.command.params for flag in (*p.opts, *p.secondary_opts)}
        with _summarised(typed.pop("as_json", False), own_flags) as summary:
            arguments = {name: flags.build(kind, typed) for name, (flags, kind) in grouped.items()}
            if has_summary:
                arguments["summary"] = summary
            function(**typed, **arguments)

    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


class Stage:
    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=None)
        self._text = ""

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
    quiet = not sys.stderr.isatty()
    bar = Progress(*columns, console=_console(stderr=True), transient=True, disable=quiet)
    with nullcontext() if quiet else bar:
        yield Stage(bar)
