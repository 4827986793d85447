"""The command that cuts logs into windows."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import Source

commands = Typer()


@commands.command(
    epilog="Example: demur windows log.csv --size 128 --time at --device unit "
    "--label state -o windows.npz"
)
@command
def windows(
    summary: Summary,
    logs: Annotated[list[Path], Argument(help="Tables with a row per sample, in time order.")],
    output: o.Output,
    size: Annotated[int, Option(min=4, metavar="N", help="The samples in a window.")],
    columns: Annotated[
        Source, Flags(o.COLUMNS, only=("time", "device", "label", "ignore", "encoding"))
    ],
    step: Annotated[
        int | None,
        Option(min=1, metavar="N", help="From one window to the next. By default the size."),
    ] = None,
    view: o.ViewPatterns = None,
) -> None:
    """Cut logs into windows for fit and predict, as .npz, .parquet or .csv."""
    from demur._files.inputs import Inputs
    from demur._files.windows import window_files

    with progress() as stage:
        stage("Cutting")
        cut = window_files(
            Inputs(logs, None, columns, None), view or [], size, step or size, output
        )
    rows = [
        [signal, number, name]
        for signal, names in cut.channels.items()
        for number, name in enumerate(names)
    ]
    summary.table(["signal", "channel", "column"], rows, **vars(cut))
    text = f"Cut {cut.windows:,} windows from {cut.devices:,} devices."
    if cut.breaks:
        text += f" None spans one of the {cut.breaks:,} gaps or changes of label."
    summary.say(text)
    summary.say(f"Wrote {output}.", output=str(output))
