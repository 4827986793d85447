"""The command line: its list of commands, in the order of --help."""

import gc
import io
import signal
import sys
from typing import Annotated

from typer import Exit, Option, Typer

from demur import __version__
from demur._cli import (
    audit,
    demo,
    images,
    labels,
    predict,
    review,
    serve,
    states,
    study,
    train,
    windows,
)

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _family in (demo, review, train, windows, predict, serve, labels, states, audit, study):
    app.add_typer(_family.commands)
app.add_typer(images.commands, name="images")


def main() -> None:
    # Being told to stop then tidies up, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):  # a terminal may lack the letters of a label
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports and rows make many objects and few cycles. Searching them took a quarter of a run.
    gc.set_threshold(100_000)
    try:
        app()
    finally:
        gc.freeze()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"demur {__version__}")
        raise Exit


@app.callback(epilog="Start with: demur demo")
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tells you which of a classifier's predictions to trust."""
