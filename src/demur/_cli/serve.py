"""The command that serves a stream over HTTP."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from demur._cli import options as o
from demur._cli.console import command, tell
from demur._cli.options import Flags
from demur._data.source import Source
from demur._stream.options import StreamOptions

commands = Typer()


@commands.command(epilog="Example: demur serve model.demur --port 8000 --state plant.sqlite")
@command
def serve(
    path: o.ModelFile,
    columns: Annotated[Source, Flags(o.COLUMNS, only=("device",))],
    options: Annotated[StreamOptions, Flags(o.STREAM)],
    host: Annotated[
        str, Option(help="Any address but a loopback one needs a token in DEMUR_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Its SQLite file. By default MODEL.sqlite.")
    ] = None,
    swap: o.Swap = False,
) -> None:
    """Serve decisions over HTTP, with quarantine and an audit that survive a restart."""
    from demur._cli.models import load_fitted
    from demur._core.paths import check_output
    from demur._service import api

    state = state or path.with_name(f"{path.name}.sqlite")
    check_output(state, [path])
    api.serve(
        load_fitted(path), host, port, state, replace(options, device=columns.device), swap, tell
    )
