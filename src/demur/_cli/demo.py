"""The command that shows demur at work."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from demur._cli.console import Summary, command, progress

commands = Typer()
_MARK = ".demur-demo"


@commands.command(epilog="Example: demur demo -o playground")
@command
def demo(
    summary: Summary,
    folder: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="The folder for its reports and data.")
    ] = Path("demur-demo"),
) -> None:
    """Train on real data, break some views, and see what is caught."""
    from demur._cli.tour import REVIEW_STATE, Tour
    from demur._core.threads import single_threaded_blas

    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise ValueError(f"{folder} has other files in it. Give the demo a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    # The rivals are small, and BLAS's own threads slow them down.
    with progress() as stage, single_threaded_blas():
        Tour(summary, folder).run(stage)
    summary.say(
        f"\nIn {folder}, open report.html, reference.html and drift.html. Then try, there:\n"
        "  demur fit train.csv --label digit --id id --max-error 0.02 -o mine.demur\n"
        "  demur predict mine.demur new.csv --stream -o decisions.csv\n"
        "  demur reference main.csv second.csv third.csv --labels labels.csv --id id "
        "--max-error 0.02 -o gate.demur\n"
        "It also left a review, of a model's answers for some images. To label them:\n"
        f"  demur inbox {shlex.quote(str(folder / REVIEW_STATE))}",
        output=str(folder),
    )
