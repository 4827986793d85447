"""The commands and their help."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from demur import __version__
from demur._cli import options as o
from demur._cli.console import command
from demur._cli.images_app import images

if TYPE_CHECKING:
    from demur._tables.inputs import Inputs

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(images, name="images")


def main() -> None:
    # Being told to stop then tidies up, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app()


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


def _inputs(data: list[Path], labels: Path | None, header: bool | None, **columns: Any) -> "Inputs":
    from demur._tables.inputs import Inputs
    from demur._tables.source import Source

    return Inputs(data, labels, Source(**{k: v for k, v in columns.items() if v}), header)


@app.command(epilog="Example: demur demo -o playground")
def demo(
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for its reports and data.")
    ] = Path("demur-demo"),
    as_json: o.Json = False,
) -> None:
    """Train on real data, break some views, and see what is caught."""
    with command(as_json) as summary:
        from demur._cli.demo import run_demo

        run_demo(summary, output)


@app.command(
    epilog="Examples:\n\n"
    "demur fit readings.csv --label state --id unit --max-error 0.02 -o model.demur\n\n"
    "demur fit rna.csv mirna.csv --labels diagnosis.csv --id patient -o model.demur"
)
def fit(
    data: o.Data,
    output: o.Output,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    view: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=GLOB",
            help="A view's columns. Repeatable. By default, a file or a prefix before _ or .",
            rich_help_panel="Columns",
        ),
    ] = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    max_error: o.OptionalMaxError = None,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    held_out: Annotated[
        float,
        Option(
            callback=o.fraction,
            help="With --max-error, the share of rows kept back to certify on.",
            rich_help_panel="Gate",
        ),
    ] = 0.3,
    alpha: Annotated[
        float, Option(callback=o.fraction, help="How often a sound view may be flagged.")
    ] = 0.05,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Train a classifier on several views; with --max-error, certify it too."""
    with command(as_json) as summary:
        from demur._cli.certifying import Goal
        from demur._cli.fitting import fit_views

        inputs = _inputs(
            data, labels, header, id=id_column, label=label, group=group, ignore=ignore
        )
        goal = Goal(max_error, confidence_level, by_class) if max_error else None
        fit_views(summary, inputs, view or [], output, goal, held_out, alpha, seed)


@app.command(
    epilog="Example: demur reference deployed.npy second.npy third.npy --labels truth.csv "
    "--max-error 0.02 -o gate.demur"
)
def reference(
    outputs: Annotated[
        list[Path],
        Argument(
            metavar="MAIN OTHER...",
            help="Each model's outputs for the same labelled rows: npy, npz, CSV or Parquet.",
        ),
    ],
    output: o.Output,
    max_error: o.MaxError,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    logits: Annotated[bool, Option("--logits", help="The outputs are logits.")] = False,
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="Each column's class, if not its name.")
    ] = None,
    main_model: Annotated[
        str | None, Option("--main", metavar="NAME", help="The main model, if not the first.")
    ] = None,
    method: Annotated[
        str,
        Option(
            help="dmr, ensemble, main, entropy or margin; or pool, temperature or pnorm, which "
            "are fitted on 30% of the rows."
        ),
    ] = "dmr",
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Certify a deployed model's predictions by consulting reference models."""
    with command(as_json) as summary:
        from demur import ModelReference
        from demur._cli.certifying import Goal
        from demur._cli.referencing import fit_reference

        inputs = _inputs(
            outputs, labels, header, id=id_column, label=label, group=group, ignore=ignore
        )
        names = classes and [name.strip() for name in classes.split(",")]
        model = ModelReference(main=main_model or 0, method=method, logits=logits, classes=names)
        fit_reference(
            summary, inputs, model, output, Goal(max_error, confidence_level, by_class), seed
        )


@app.command(epilog="Example: demur certify model.demur recent.csv --max-error 0.01 -o new.demur")
def certify(
    model: o.ModelFile,
    data: o.Data,
    output: o.Output,
    max_error: o.MaxError,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Set a model's gate from labelled rows that it was not trained on."""
    with command(as_json) as summary:
        from demur._cli.certifying import Goal, certify_again

        inputs = _inputs(
            data, labels, header, id=id_column, label=label, group=group, ignore=ignore
        )
        goal = Goal(max_error, confidence_level, by_class)
        certify_again(summary, model, inputs, output, goal, seed)


@app.command(
    epilog="Examples:\n\n"
    "demur predict model.demur today.csv -o decisions.csv\n\n"
    "demur predict model.demur archive/ -o decisions.parquet --scheduler tcp://HOST:8786"
)
def predict(
    model: o.ModelFile,
    data: o.Data,
    output: o.Output,
    label: o.Label = None,
    id_column: o.Id = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster. Parquet only.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Write a label and a decision for every row, as .csv, .tsv or .parquet."""
    with command(as_json) as summary:
        from demur._cli.predicting import predict_rows

        inputs = _inputs(data, None, header, id=id_column, label=label, ignore=ignore)
        predict_rows(summary, model, inputs, output, scheduler)


@app.command(epilog="Example: demur report model.demur today.csv -o report.html")
def report(
    model: o.ModelFile,
    data: o.Data,
    output: o.Output,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    as_json: o.Json = False,
) -> None:
    """Write one HTML page about a model's decisions. With labels it shows errors too."""
    with command(as_json) as summary:
        from demur._cli.predicting import write_report

        inputs = _inputs(data, labels, header, id=id_column, label=label, ignore=ignore)
        write_report(summary, model, inputs, output)
