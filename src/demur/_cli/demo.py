"""The command that shows demur at work."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from demur._cli.console import Summary, command, progress

commands = Typer()
_MARK = ".demur-demo"
_NEXT_STEPS = """\
- one file of a model's answers to check: a review has begun here, so label it.
    demur inbox review.state
- a model or a language model that runs every day: certify its outputs.
    demur reference main.csv --labels labels.csv --id id --max-error 0.05 -o gate.demur
- a few hundred patients: see what cross-validation says.
    demur evaluate train.csv --label digit --id id -o study.html
- machines whose sensors may fail: fit a model, for `demur predict --stream`.
    demur fit train.csv --label digit --id id --max-error 0.02 -o mine.demur
- networks of your own: let the others score the first.
    demur reference main.csv second.csv third.csv --labels labels.csv --id id \
--max-error 0.02 -o gate.demur"""


@commands.command(epilog="Example: demur demo -o playground")
@command
def demo(
    summary: Summary,
    folder: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="The folder for its reports and data.")
    ] = Path("demur-demo"),
) -> None:
    """Train on real data, break some views, and see what is caught."""
    from demur._cli.tour import Tour
    from demur._core.threads import single_threaded_blas

    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise ValueError(f"{folder} has other files in it. Give the demo a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    # The rivals are small, and BLAS's own threads slow them down.
    with progress() as stage, single_threaded_blas():
        Tour(summary, folder).run(stage)
    summary.say(
        f"\nNext, cd {shlex.quote(str(folder))}, where report.html, reference.html and drift.html "
        f"show all this. Then, if you have\n{_NEXT_STEPS}",
        output=str(folder),
    )
