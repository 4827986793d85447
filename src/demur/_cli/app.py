"""The command line, and the commands that make a model."""

import io
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from demur import __version__
from demur._cli import options as o
from demur._cli.arguments import gate_spec, given_inputs
from demur._cli.console import command, progress
from demur._cli.images_app import images
from demur._cli.production_app import production

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(production)
app.add_typer(images, name="images")


def main() -> None:
    # Being told to stop then tidies up, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):  # a terminal may lack the letters of a label
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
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
    segment: o.Segment = None,
    time: o.Time = None,
    view: o.Views = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    transpose: o.Transpose = False,
    na_is_class: o.NaIsClass = None,
    max_error: o.MaxError = None,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    max_miss: o.MaxMiss = None,
    min_confidence: o.MinConfidence = "auto",
    coverage: o.Coverage = 0.95,
    max_referred: o.MaxReferred = None,
    tolerate: o.Tolerate = 0,
    held_out: Annotated[
        float,
        Option(
            callback=o.fraction,
            help="With --max-error, the share of rows kept back to certify on.",
            rich_help_panel="Gate",
        ),
    ] = 0.3,
    alpha: o.Alpha = 0.05,
    head: o.Head = "auto",
    believe: o.Believe = None,
    encoder: o.Encoders = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Train a classifier on several views; with --max-error, certify it too."""
    with command(as_json) as summary:
        from demur._cli.fitting import say_certificate, say_columns, say_training
        from demur._core.atomic import check_output
        from demur._workflows.fitting import fit_views
        from demur._workflows.study import read_study, unfitted

        roles = {"id": id_column, "label": label, "group": group, "segment": segment, "time": time}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        spec = gate_spec(
            max_error,
            confidence_level,
            by_class,
            max_miss,
            min_confidence,
            coverage,
            max_referred,
            tolerate,
        )
        check_output(output, inputs.files)
        model = unfitted(head, alpha, seed, believe, encoder)
        study = read_study(inputs, view or [], na_is_class, believe)
        say_columns(summary, "view", study.dataset)
        summary.say(study.grouping)
        with progress() as stage:
            n_rows = fit_views(study, model, output, spec, held_out, seed, stage)
        say_training(summary, model, n_rows)
        say_certificate(summary, model, output)


@app.command(
    epilog="Example: demur evaluate rna.csv protein.csv --labels clinic.csv --label subtype "
    "--id sample --group site -o study.html"
)
def evaluate(
    data: o.Data,
    output: o.Output,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    segment: o.Segment = None,
    time: o.Time = None,
    view: o.Views = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    transpose: o.Transpose = False,
    na_is_class: o.NaIsClass = None,
    folds: Annotated[int, Option(min=2, help="How many folds.")] = 5,
    max_error: Annotated[
        float | None,
        Option(
            callback=o.fraction,
            metavar="R",
            help="The error at which values are compared. 0.05 by default.",
        ),
    ] = None,
    max_referred: o.MaxReferred = None,
    rows: Annotated[
        Path | None, Option(metavar="FILE", help="Write each row's out-of-fold result here.")
    ] = None,
    alpha: o.Alpha = 0.05,
    head: o.Head = "auto",
    believe: o.Believe = None,
    encoder: o.Encoders = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Measure by cross-validation how well the views classify, and write one HTML page."""
    with command(as_json) as summary:
        from demur._cli.fitting import say_columns
        from demur._cli.reporting import evaluate_views
        from demur._core.atomic import check_outputs
        from demur._gate.spec import GateSpec
        from demur._tables.results import check_results_path
        from demur._workflows.study import read_study, unfitted

        roles = {"id": id_column, "label": label, "group": group, "segment": segment, "time": time}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        check_outputs([output, rows], inputs.files)
        if rows:
            check_results_path(rows)
        model = unfitted(head, alpha, seed, believe, encoder)
        study = read_study(inputs, view or [], na_is_class, believe)
        say_columns(summary, "view", study.dataset)
        summary.say(study.grouping)
        evaluate_views(
            summary,
            study,
            model,
            folds,
            GateSpec(max_error, max_referred=max_referred),
            output,
            rows,
        )


@app.command(
    epilog="Example: demur reference deployed.npy second.npy third.npy --labels truth.csv "
    "--max-error 0.02 -o gate.demur"
)
def reference(
    outputs: Annotated[
        list[Path],
        Argument(
            metavar="MAIN OTHER...",
            help="Each model's outputs for the same labelled rows: npy, npz, CSV or Parquet. Or a "
            "table with the columns MODEL_answer and MODEL_logprob.",
        ),
    ],
    output: o.Output,
    max_error: o.MaxError = None,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    segment: o.Segment = None,
    time: o.Time = None,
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
            help="dmr, auto (the references that help), ensemble, main, entropy or margin; or "
            "pool, temperature or pnorm, which are fitted on 30% of the rows."
        ),
    ] = "dmr",
    cutoff: Annotated[
        float | None,
        Option(callback=o.fraction, help="A binary main model's threshold, if not 0.5."),
    ] = None,
    consult: Annotated[
        float | None,
        Option(callback=o.fraction, help="Consult references for only this share of rows."),
    ] = None,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    max_miss: o.MaxMiss = None,
    min_confidence: o.MinConfidence = "auto",
    coverage: o.Coverage = 0.95,
    max_referred: o.MaxReferred = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Certify a deployed model's predictions by consulting reference models."""
    with command(as_json) as summary:
        from demur import ModelReference
        from demur._cli.fitting import say_certificate, say_columns
        from demur._workflows.referencing import fit_reference

        inputs = given_inputs(
            outputs,
            labels,
            header,
            id=id_column,
            label=label,
            group=group,
            segment=segment,
            time=time,
            ignore=ignore,
        )
        names = classes and [name.strip() for name in classes.split(",")]
        model = ModelReference(main=main_model or 0, method=method, logits=logits, classes=names)
        model.set_params(cutoff=cutoff, consult=consult)
        spec = gate_spec(
            max_error, confidence_level, by_class, max_miss, min_confidence, coverage, max_referred
        )
        with progress() as stage:
            stage("Certifying")
            dataset = fit_reference(inputs, model, output, spec, seed)
        say_columns(summary, "model", dataset)
        first = model.main or next(iter(dataset.picks))
        summary.say(f"The main model is {first}.", main=first, classes=model.classes)
        say_certificate(summary, model, output)


@app.command(
    epilog="Example: demur windows log.csv --size 128 --time at --device unit "
    "--label state -o windows.npz"
)
def windows(
    logs: Annotated[list[Path], Argument(help="Tables with a row per sample, in time order.")],
    output: o.Output,
    size: Annotated[int, Option(min=4, metavar="N", help="The samples in a window.")],
    step: Annotated[
        int | None,
        Option(min=1, metavar="N", help="From one window to the next. By default the size."),
    ] = None,
    time: o.Time = None,
    device: o.DeviceColumn = None,
    label: o.Label = None,
    view: o.Views = None,
    ignore: o.Ignore = None,
    as_json: o.Json = False,
) -> None:
    """Cut logs into windows for fit and predict, as .npz, .parquet or .csv."""
    with command(as_json) as summary:
        from demur._workflows.windowing import window_files

        inputs = given_inputs(
            logs, None, None, time=time, device=device, label=label, ignore=ignore
        )
        with progress() as stage:
            stage("Cutting")
            cut = window_files(inputs, view or [], size, step or size, output)
        rows = [
            [signal, *own] for signal, names in cut.channels.items() for own in enumerate(names)
        ]
        summary.table(["signal", "channel", "column"], rows, **vars(cut))
        breaks = f" None spans one of the {cut.breaks:,} gaps or changes of label."
        summary.say(
            f"Cut {cut.windows:,} windows from {cut.devices:,} devices.{breaks * bool(cut.breaks)}"
        )
        summary.say(f"Wrote {output}.", output=str(output))


@app.command(epilog="Example: demur certify model.demur recent.csv --max-error 0.01 -o new.demur")
def certify(
    model: o.ModelFile,
    data: o.Data,
    output: o.Output,
    max_error: o.MaxError = None,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    segment: o.Segment = None,
    time: o.Time = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    max_miss: o.MaxMiss = None,
    min_confidence: o.MinConfidence = "auto",
    coverage: o.Coverage = 0.95,
    max_referred: o.MaxReferred = None,
    tolerate: o.Tolerate = 0,
    transpose: o.Transpose = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Set a model's gate from labelled rows that it was not trained on."""
    with command(as_json) as summary:
        from demur._cli.fitting import say_certificate
        from demur._workflows.certifying import certify_files

        roles = {"id": id_column, "label": label, "group": group, "segment": segment, "time": time}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        spec = gate_spec(
            max_error,
            confidence_level,
            by_class,
            max_miss,
            min_confidence,
            coverage,
            max_referred,
            tolerate,
        )
        with progress() as stage:
            stage("Certifying")
            certified = certify_files(model, inputs, output, spec, seed)
        say_certificate(summary, certified, output)
