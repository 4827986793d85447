"""The commands and their help."""

import io
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from demur import __version__
from demur._cli import options as o
from demur._cli.arguments import gate_spec, given_inputs
from demur._cli.console import command, progress, tell
from demur._cli.images_app import images

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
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
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Train a classifier on several views; with --max-error, certify it too."""
    with command(as_json) as summary:
        from demur._cli.fitting import say_certificate, say_columns, say_training
        from demur._core.atomic import check_output
        from demur._workflows.fitting import fit_views
        from demur._workflows.study import read_study, unfitted

        roles = {"id": id_column, "label": label, "group": group}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        spec = gate_spec(
            max_error, confidence_level, by_class, max_miss, min_confidence, coverage, tolerate
        )
        check_output(output, inputs.files)
        model = unfitted(head, alpha, seed, believe)
        study = read_study(inputs, view or [], na_is_class)
        say_columns(summary, "view", study.dataset)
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
    view: o.Views = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    transpose: o.Transpose = False,
    na_is_class: o.NaIsClass = None,
    folds: Annotated[int, Option(min=2, help="How many folds.")] = 5,
    rows: Annotated[
        Path | None, Option(metavar="FILE", help="Write each row's out-of-fold result here.")
    ] = None,
    alpha: o.Alpha = 0.05,
    head: o.Head = "auto",
    believe: o.Believe = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Measure by cross-validation how well the views classify, and write one HTML page."""
    with command(as_json) as summary:
        from demur._cli.fitting import say_columns
        from demur._cli.reporting import evaluate_views
        from demur._core.atomic import check_outputs
        from demur._tables.results import check_results_path
        from demur._workflows.study import read_study, unfitted

        roles = {"id": id_column, "label": label, "group": group}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        check_outputs([output, rows], inputs.files)
        if rows:
            check_results_path(rows)
        model = unfitted(head, alpha, seed, believe)
        study = read_study(inputs, view or [], na_is_class)
        say_columns(summary, "view", study.dataset)
        evaluate_views(summary, study, model, folds, output, rows)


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
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Certify a deployed model's predictions by consulting reference models."""
    with command(as_json) as summary:
        from demur import ModelReference
        from demur._cli.fitting import say_certificate, say_columns
        from demur._workflows.referencing import fit_reference

        inputs = given_inputs(
            outputs, labels, header, id=id_column, label=label, group=group, ignore=ignore
        )
        names = classes and [name.strip() for name in classes.split(",")]
        model = ModelReference(main=main_model or 0, method=method, logits=logits, classes=names)
        model.set_params(cutoff=cutoff, consult=consult)
        spec = gate_spec(max_error, confidence_level, by_class, max_miss, min_confidence, coverage)
        with progress() as stage:
            stage("Certifying")
            dataset = fit_reference(inputs, model, output, spec, seed)
        say_columns(summary, "model", dataset)
        first = model.main or next(iter(dataset.picks))
        summary.say(f"The main model is {first}.", main=first, classes=model.classes)
        say_certificate(summary, model, output)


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
    ignore: o.Ignore = None,
    header: o.Header = None,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    max_miss: o.MaxMiss = None,
    min_confidence: o.MinConfidence = "auto",
    coverage: o.Coverage = 0.95,
    tolerate: o.Tolerate = 0,
    transpose: o.Transpose = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Set a model's gate from labelled rows that it was not trained on."""
    with command(as_json) as summary:
        from demur._cli.fitting import say_certificate
        from demur._workflows.certifying import certify_files

        roles = {"id": id_column, "label": label, "group": group}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        spec = gate_spec(
            max_error, confidence_level, by_class, max_miss, min_confidence, coverage, tolerate
        )
        with progress() as stage:
            stage("Certifying")
            certified = certify_files(model, inputs, output, spec, seed)
        say_certificate(summary, certified, output)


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
    transpose: o.Transpose = False,
    stream: o.Stream = False,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Carries --stream from one run to the next.")
    ] = None,
    audit: o.AuditShare = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write each class's probability.")
    ] = False,
    needs_references: Annotated[
        bool,
        Option(
            "--needs-references",
            help="From the main model's outputs, write only the ids that need reference models.",
        ),
    ] = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Write a label and a decision for every row, as .csv, .tsv or .parquet."""
    with command(as_json) as summary:
        from demur._cli.predicting import Run, predict_rows, write_rows_to_consult

        roles = {"id": id_column, "label": label}
        inputs = given_inputs(data, None, header, ignore=ignore, transposed=transpose, **roles)
        run = Run(scheduler, stream, state, audit, probabilities, seed)
        if not needs_references:
            predict_rows(summary, model, inputs, output, run)
        elif scheduler or stream or state or audit or probabilities:
            raise ValueError(
                "--needs-references writes only ids, and takes no option on decisions."
            )
        else:
            write_rows_to_consult(summary, model, inputs, output)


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
    transpose: o.Transpose = False,
    stream: o.Stream = False,
    as_json: o.Json = False,
) -> None:
    """Write one HTML page about a model's decisions. With labels it audits the bound too."""
    with command(as_json) as summary:
        from demur._cli.reporting import report_rows

        roles = {"id": id_column, "label": label}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        report_rows(summary, model, inputs, output, stream)


@app.command(epilog="Example: demur audit model.demur decisions.csv --labels checked.csv")
def audit(
    model: o.ModelFile,
    decisions: Annotated[Path, Argument(help="The file that `demur predict` wrote.")],
    labels: Annotated[Path, Option(metavar="FILE", help="True labels that came later.")],
    label: o.Label = None,
    id_column: o.Id = None,
    header: o.Header = None,
    as_json: o.Json = False,
) -> None:
    """Test the bound on later labels. The exit status is 3 if it is refuted."""
    with command(as_json) as summary:
        from demur._cli.reporting import audit_decisions

        inputs = given_inputs([], labels, header, id=id_column, label=label)
        is_refuted = audit_decisions(summary, model, decisions, inputs)
    if is_refuted:
        raise Exit(3)


@app.command(epilog="Example: demur serve model.demur --port 8000 --state plant.sqlite")
def serve(
    model: o.ModelFile,
    host: Annotated[
        str, Option(help="Any address but a loopback one needs a token in DEMUR_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Its SQLite file. By default MODEL.sqlite.")
    ] = None,
    audit: o.AuditShare = None,
) -> None:
    """Serve decisions over HTTP, with quarantine and an audit that survive a restart."""
    with command(as_json=False):
        from demur._core.atomic import check_output
        from demur._service.api import serve
        from demur._workflows.for_model import load_fitted

        check_output(state := state or model.with_name(f"{model.name}.sqlite"), [model])
        serve(load_fitted(model), host, port, state, audit, tell)
