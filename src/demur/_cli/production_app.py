"""The commands that put a model to work."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from demur._cli import options as o
from demur._cli.arguments import given_inputs
from demur._cli.console import command, progress, tell

production = Typer()


@production.command(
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
    group: o.Group = None,
    segment: o.Segment = None,
    device: o.DeviceColumn = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster. Parquet only.")
    ] = None,
    transpose: o.Transpose = False,
    stream: o.Stream = False,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the stream and its ledger from run to run.")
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
    adapt: o.Adapt = False,
    max_error: o.AdaptiveError = None,
    refit_every: o.RefitEvery = None,
    max_waiting: o.MaxWaiting = None,
    swap: o.Swap = False,
    refer_if_refuted: o.ReferIfRefuted = None,
    no_readings: o.NoReadings = False,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Write a label and a decision for every row, as .csv, .tsv or .parquet."""
    with command(as_json) as summary:
        from demur._cli.predicting import say_predicted
        from demur._stream.options import Options
        from demur._workflows.predicting import Run, predict_files, write_rows_to_consult

        roles = {
            "id": id_column,
            "label": label,
            "group": group,
            "segment": segment,
            "device": device,
        }
        inputs = given_inputs(data, None, header, ignore=ignore, transposed=transpose, **roles)
        asked = audit, adapt, max_error, refit_every, None, refer_if_refuted, not no_readings
        run = Run(
            scheduler,
            stream or bool(device),
            state,
            swap,
            probabilities,
            Options(*asked, max_waiting, seed),
        )
        if not needs_references:
            with progress() as stage:
                done = predict_files(model, inputs, output, run, stage)
            say_predicted(summary, done, bool(audit), output)
        elif run != Run(None, False, None, False, False, Options(seed=seed)):
            raise ValueError(
                "--needs-references writes only ids, and takes no option on decisions."
            )
        else:
            n_asked, n_rows = write_rows_to_consult(model, inputs, output)
            share = f"{n_asked:,} of {n_rows:,} rows ({n_asked / n_rows:.1%})"
            summary.say(
                f"{share} need the reference models.", rows=n_rows, needs_references=n_asked
            )
            summary.say(f"Wrote {output}.", output=str(output))


@production.command(epilog="Example: demur report model.demur today.csv -o report.html")
def report(
    model: o.ModelFile,
    data: o.Data,
    output: o.Output,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    group: o.Group = None,
    segment: o.Segment = None,
    device: o.DeviceColumn = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    transpose: o.Transpose = False,
    stream: o.Stream = False,
    time: o.Time = None,
    as_json: o.Json = False,
) -> None:
    """Write one HTML page about a model's decisions. With labels it audits the bound too."""
    with command(as_json) as summary:
        from demur._cli.reporting import report_rows

        roles = {
            "id": id_column,
            "label": label,
            "group": group,
            "segment": segment,
            "device": device,
        }
        inputs = given_inputs(
            data, labels, header, ignore=ignore, transposed=transpose, time=time, **roles
        )
        report_rows(summary, model, inputs, output, stream or bool(device))


@production.command(epilog="Example: demur audit model.demur decisions.csv --labels checked.csv")
def audit(
    model: o.ModelFile,
    decisions: Annotated[Path, Argument(help="The file that `demur predict` wrote.")],
    labels: Annotated[Path, Option(metavar="FILE", help="True labels that came later.")],
    label: o.Label = None,
    id_column: o.Id = None,
    group: o.Group = None,
    header: o.Header = None,
    as_json: o.Json = False,
) -> None:
    """Test the bound on later labels. The exit status is 3 if it is refuted."""
    with command(as_json) as summary:
        from demur._cli.summaries import say_audit
        from demur._workflows.auditing import audit_file

        inputs = given_inputs([], labels, header, id=id_column, label=label, group=group)
        say_audit(summary, (verdict := audit_file(model, decisions, inputs)).facts)
        summary.facts |= summary.facts.pop("audit")
    if verdict.broken:
        raise Exit(3)


@production.command(epilog="Example: demur serve model.demur --port 8000 --state plant.sqlite")
def serve(
    model: o.ModelFile,
    host: Annotated[
        str, Option(help="Any address but a loopback one needs a token in DEMUR_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Its SQLite file. By default MODEL.sqlite.")
    ] = None,
    device: o.DeviceColumn = None,
    audit: o.AuditShare = None,
    adapt: o.Adapt = False,
    max_error: o.AdaptiveError = None,
    refit_every: o.RefitEvery = None,
    max_waiting: o.MaxWaiting = None,
    swap: o.Swap = False,
    refer_if_refuted: o.ReferIfRefuted = None,
    no_readings: o.NoReadings = False,
) -> None:
    """Serve decisions over HTTP, with quarantine and an audit that survive a restart."""
    with command(as_json=False):
        from demur._core.atomic import check_output
        from demur._service.api import serve
        from demur._stream.options import Options
        from demur._workflows.for_model import load_fitted

        check_output(state := state or model.with_name(f"{model.name}.sqlite"), [model])
        asked = audit, adapt, max_error, refit_every, None, refer_if_refuted, not no_readings
        serve(
            load_fitted(model),
            host,
            port,
            state,
            Options(*asked, max_waiting, device=device),
            swap,
            tell,
        )


@production.command(epilog="Example: demur label line.state checked.csv")
def label(
    state: o.StateFile,
    labels: Annotated[Path, Argument(help="Ids with their true labels, in any order.")],
    label: o.Label = None,
    id_column: o.Id = None,
    header: o.Header = None,
    give_up: Annotated[
        bool,
        Option(
            "--give-up",
            help="Give up the rows whose label is empty. An adaptive gate counts them as wrong.",
        ),
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Record true labels in a stream's state. A second label replaces the first."""
    with command(as_json) as summary:
        from demur._cli.summaries import say_audit
        from demur._workflows.labelling import label_from_file

        with progress() as stage:
            inputs = given_inputs([], labels, header, id=id_column, label=label)
            counts, status = label_from_file(state, inputs, give_up, stage)
        told = "Recorded {recorded:,} labels, and corrected {corrected:,}. "
        told += "{repeated:,} were known already, and {empty:,} were empty."
        summary.say(
            "\n".join([told.format(**counts), *status["summary"]]),
            **counts,
            adaptive=status["adaptive"],
        )
        say_audit(summary, status["audit"])


@production.command(epilog="Example: demur status line.state -o status.html")
def status(
    state: o.StateFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write it as an HTML page.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Say how a stream stands: rows accepted, labels, the audit, quarantines and swaps."""
    with command(as_json) as summary:
        from demur._cli.predicting import say_status
        from demur._core.atomic import check_outputs
        from demur._report.stream_pages import write_status
        from demur._stream.opening import reopened
        from demur._stream.status import status_of

        check_outputs([output], [state])
        with reopened(state, write=False) as stream:
            facts = write_status(output, stream) if output else status_of(stream)
            say_status(summary, facts, stream.events)
        if output:
            summary.say(f"Wrote {output}.", output=str(output))


@production.command(epilog="Example: demur export line.state --waiting -o to_label.csv")
def export(
    state: o.StateFile,
    output: o.Output,
    labelled: Annotated[
        bool, Option("--labelled", help="The labelled rows, as `demur fit` reads them.")
    ] = False,
    waiting: Annotated[
        bool,
        Option("--waiting", help="The rows that wait for a person, with an empty column truth."),
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Write a stream's decisions with their labels, as .csv, .tsv or .parquet."""
    with command(as_json) as summary:
        from demur._workflows.labelling import export

        n_rows = export(state, output, labelled, waiting)
        summary.say(f"Wrote {n_rows:,} rows to {output}.", rows=n_rows, output=str(output))
        if labelled:
            summary.say("They are no random sample: train on them, but certify on other rows.")


@production.command(epilog="Example: demur prune line.state --keep 100000")
def prune(
    state: o.StateFile,
    keep: Annotated[int, Option(min=0, metavar="N", help="How many of the newest rows stay.")],
    as_json: o.Json = False,
) -> None:
    """Forget the ids and readings of a stream's old rows. No verdict changes."""
    with command(as_json) as summary:
        from demur._stream.opening import reopened
        from demur._stream.records import prune

        with reopened(state, write=True) as stream:
            n_rows = prune(stream, keep)
        summary.say(f"Pruned {n_rows:,} rows. Audits that wait for a label stay.", pruned=n_rows)


@production.command(epilog="Example: demur replay model.demur history.csv --lag 200 -o replay.html")
def replay(
    model: o.ModelFile,
    data: o.Data,
    output: o.Output,
    label: o.Label = None,
    labels: o.Labels = None,
    id_column: o.Id = None,
    segment: o.Segment = None,
    device: o.DeviceColumn = None,
    ignore: o.Ignore = None,
    header: o.Header = None,
    transpose: o.Transpose = False,
    lag: Annotated[int, Option(min=0, metavar="N", help="Labels come N rows late.")] = 0,
    audit: o.AuditShare = None,
    max_error: o.AdaptiveError = None,
    refit_every: o.RefitEvery = None,
    max_waiting: o.MaxWaiting = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Run a labelled history as if live, and show frozen, adaptive and refitted on one page."""
    with command(as_json) as summary:
        from demur._cli.predicting import say_replay
        from demur._stream.options import Options
        from demur._workflows.replaying import replay_files

        roles = {"id": id_column, "label": label, "segment": segment, "device": device}
        inputs = given_inputs(data, labels, header, ignore=ignore, transposed=transpose, **roles)
        options = Options(
            audit, True, max_error, refit_every, seed, max_waiting=max_waiting, seed=seed
        )
        with progress() as stage:
            runs = replay_files(model, inputs, output, options, lag, stage)
        say_replay(summary, runs)
        summary.say(f"Wrote {output}.", output=str(output))
