"""The command line: its commands, grouped as --help shows them."""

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

_FAMILIES = (demo, review, train, windows, predict, serve, labels, states, audit, study)
_OTHERS = "Prepare data, and measure"
_PANELS = {
    "See it work": "demo",
    "A review: one file, which can wait for labels. It needs none beforehand": "review",
    "A certificate: for new rows of steady data. It needs labelled rows": (
        "reference fit certify predict serve audit"
    ),
    "The adaptive gate: for data that drifts. Give predict or serve --adapt": "replay",
    "Labels and results, for all three": "inbox label status export prune",
    _OTHERS: "windows evaluate report",
}


def _app() -> Typer:
    root = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    declared = [info for family in _FAMILIES for info in family.commands.registered_commands]
    by_name = {info.callback.__name__: info for info in declared}
    for panel, names in _PANELS.items():
        for name in names.split():
            info = by_name[name]
            root.command(epilog=info.epilog, rich_help_panel=panel)(info.callback)
    root.add_typer(images.commands, name="images", rich_help_panel=_OTHERS)
    return root


app = _app()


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
