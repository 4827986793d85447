"""The commands that serve a state over HTTP: its decisions, and its inbox."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from demur._cli import options as o
from demur._cli.console import command, show_log
from demur._cli.options import Flags
from demur._data.source import Source
from demur._stream.options import StreamOptions

commands = Typer()
_Host = Annotated[str, Option(help="Any address but a loopback one needs a token in DEMUR_TOKEN.")]
_Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
_Suggestions = Annotated[
    bool,
    Option(
        "--suggestions/--no-suggestions",
        help="In the inbox, show what the model said. People tend to copy it.",
    ),
]


@commands.command(epilog="Example: demur serve model.demur --port 8000 --state plant.sqlite")
@command
def serve(
    path: o.ModelFile,
    columns: Annotated[Source, Flags(o.COLUMNS, only=("device",))],
    options: Annotated[StreamOptions, Flags(o.STREAM)],
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Its SQLite file. By default MODEL.sqlite.")
    ] = None,
    swap: o.Swap = False,
    suggestions: _Suggestions = False,
) -> None:
    """Serve decisions over HTTP, with quarantine and an audit that survive a restart."""
    from demur._cli.models import load_fitted
    from demur._core.paths import check_output
    from demur._service import api
    from demur._stream.opening import open_stream

    state = state or path.with_name(f"{path.name}.sqlite")
    check_output(state, [path])
    opening = open_stream(state, load_fitted(path), replace(options, device=columns.device), swap)
    show_log()
    api.serve(opening, state, (host, port), decides=True, suggests=suggestions)


@commands.command(epilog="Example: demur inbox log.state")
@command
def inbox(
    state: o.StateFile,
    host: _Host = "127.0.0.1",
    port: _Port = 8001,
    suggestions: _Suggestions = False,
) -> None:
    """Serve the page on which people label the rows that wait, in a review or a stream."""
    from demur._service import api
    from demur._stream.opening import reopen_stream

    opening = reopen_stream(state, write=True)
    show_log()
    api.serve(opening, state, (host, port), decides=False, suggests=suggestions)
