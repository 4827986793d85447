"""The commands that measure and write a page: evaluate, report and replay."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import ROLES, Source
from demur._gate.spec import GateSpec
from demur._stream.options import StreamOptions

if TYPE_CHECKING:
    from demur._files.study import Study
    from demur._reports.evaluation import Evaluation


commands = Typer()


@commands.command(
    epilog="Example: demur evaluate rna.csv protein.csv --labels clinic.csv --label subtype "
    "--id sample --group site -o study.html"
)
@command
def evaluate(
    summary: Summary,
    data: o.Data,
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS, without=("device",))],
    budget: Annotated[GateSpec, Flags(o.GATE, only=("max_referred",))],
    max_error: Annotated[
        float | None,
        Option(
            callback=o.fraction,
            metavar="R",
            help="The error at which values are compared. 0.05 by default.",
            rich_help_panel=o.GATE,
        ),
    ] = None,
    labels: o.LabelsFile = None,
    view: o.ViewPatterns = None,
    header: o.HasHeader = None,
    na_is_class: o.NaIsClass = None,
    folds: Annotated[int, Option(min=2, help="How many folds.")] = 5,
    rows: Annotated[
        Path | None, Option(metavar="FILE", help="Write each row's out-of-fold result here.")
    ] = None,
    alpha: o.Alpha = 0.05,
    head: o.HeadName = "auto",
    believe: o.Believe = None,
    encoder: o.Encoders = None,
    seed: o.Seed = 0,
) -> None:
    """Measure by cross-validation how well the views classify, and write one HTML page."""

    from demur._cli.models import unfitted
    from demur._cli.summaries import say_columns, say_subgroups
    from demur._core.paths import check_outputs
    from demur._files.dataset import rows_counted_from
    from demur._files.inputs import Inputs
    from demur._files.results import check_results_path, write_results
    from demur._files.study import read_study
    from demur._gate.guarantees.base import percent
    from demur._gate.segments import check_segments
    from demur._reports.evaluation import cross_validate, page_of
    from demur._reports.rendering import write_page

    if max_error and budget.max_referred:
        raise ValueError("Give --max-error or --max-referred, not both.")
    inputs = Inputs(data, labels, columns, header, is_sample=True)
    check_outputs([output, rows], inputs.files)
    if rows:
        check_results_path(rows)
    model = unfitted(head, alpha, seed, believe, encoder)
    study = read_study(inputs, view or [], na_is_class, believe, model.encoder or ())
    say_columns(summary, "view", study.dataset)
    summary.say(study.grouping)
    if study.rows.segment is not None:
        check_segments(study.rows.segment, GateSpec())

    with progress() as stage, rows_counted_from(1):
        evaluation = cross_validate(
            model,
            study.rows,
            study.y,
            folds,
            lambda done, total: stage(f"Fold {done + 1} of {total}", done / total),
            compared_at=replace(budget, max_error=max_error),
        )
        traded = evaluation.facts.trade_off
        write_page(output, page_of(evaluation))
        if rows:
            write_results(rows, [_out_of_fold_columns(evaluation, study)])
    _say_measures(summary, evaluation)
    say_subgroups(summary, traded.search)
    if traded.by_segment:
        header_row = ["segment", "rows", f"accepted at {percent(traded.search.bound)}", "wrong"]
        table = [
            [
                segment["segment"],
                segment["rows"],
                segment["accepted"],
                f"{segment['risk'] or 0:.1%}",
            ]
            for segment in traded.by_segment
        ]
        summary.table(header_row, table, by_segment=traded.by_segment)
    summary.say(f"Wrote {output} and {rows}." if rows else f"Wrote {output}.", output=str(output))


def _out_of_fold_columns(evaluation: "Evaluation", study: "Study") -> dict[str, Any]:
    from demur._files.results import refuse_taken_name

    result = evaluation.assessment
    columns = result.columns(probabilities=True) | {"truth": study.y, "fold": evaluation.fold + 1}
    for view, suspicion in zip(result.view_names or [], evaluation.suspicion.T, strict=True):
        columns[f"suspicion_{view}"] = suspicion
    if study.rows.id is None:
        return columns
    refuse_taken_name("id", study.source.id or "id", columns)
    return {study.source.id or "id": study.rows.id} | columns


def _say_measures(summary: Summary, evaluation: "Evaluation") -> None:
    measures = evaluation.measures
    n_rows = len(evaluation.fold)
    summary.say(
        f"Measured out of fold, on {n_rows:,} rows in {evaluation.fold.max() + 1} folds. These "
        "are measurements, and guarantee nothing.",
        rows=n_rows,
        **asdict(measures),
    )
    rows = [
        [
            name.replace("_", " "),
            f"{getattr(measures, name):.1%}",
            f"{low:.1%} to {high:.1%}",
            f"{measures.logistic[name]:.1%}",
        ]
        for name, (low, high) in measures.intervals.items()
    ]
    summary.table(["measure", "value", "95% interval", "logistic regression"], rows)
    summary.say(f"Always naming the majority class would be right in {measures.majority:.1%}.")
    rows = [
        [view["view"], f"{view['alone']:.1%}", f"{100 * view['lost_without']:.1f}"]
        for view in measures.by_view
    ]
    summary.table(["view", "accuracy alone", "points lost without it"], rows)


@commands.command(epilog="Example: demur report model.demur today.csv -o report.html")
@command
def report(
    summary: Summary,
    path: o.ModelFile,
    data: o.Data,
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS)],
    labels: o.LabelsFile = None,
    header: o.HasHeader = None,
    stream: o.InOrder = False,
) -> None:
    """Write one HTML page about a model's decisions. With labels it audits the bound too."""
    import numpy as np

    from demur._cli.models import files_for, load_fitted
    from demur._cli.state_summaries import say_audit
    from demur._cli.summaries import say_events, say_subgroups, say_tally
    from demur._core.paths import check_output
    from demur._files.dataset import rows_counted_from
    from demur._files.inputs import Inputs
    from demur._files.model_files import with_spare_columns
    from demur._gate.estimator import predictor_of
    from demur._reports.labelled import truth_of_file
    from demur._reports.page import write_report
    from demur._reports.tally import Tally
    from demur._stream.opening import resume_stream
    from demur._stream.state import SavedMonitor

    inputs = Inputs(data, labels, columns, header)
    with progress() as stage, rows_counted_from(1):
        stage("Writing the report")
        check_output(output, [path, *inputs.files])
        model = load_fitted(path)
        predictor = predictor_of(model)
        files = files_for(model, inputs, [*ROLES, "device"])
        dataset, spare_roles = with_spare_columns(files.dataset)
        batch = dataset.whole()
        times = batch.times(files.source)
        if times is not None:
            batch = batch.take(np.argsort(times, kind="stable"))
        rows = files.rows(batch)
        truth = truth_of_file(predictor, rows, batch.texts.get("label"))
        spare = {name: batch.texts[role] for name, role in spare_roles.items()}
        in_order = resume_stream(SavedMonitor(model)) if stream or columns.device else None
        findings = write_report(output, model, predictor, rows, truth, in_order, spare)

    result = findings.result
    say_audit(summary, findings.verdict.facts if findings.verdict else None)
    if overall := findings.overall:
        among = "rows" if result.accepted is None else "accepted rows"
        text = f"{overall['errors']:,} of {overall['accepted']:,} labelled {among} are wrong."
        summary.say(text, errors=overall["errors"], accuracy=overall["accuracy"])
    say_subgroups(summary, findings.search)
    is_refuted = bool(findings.verdict and findings.verdict.broken)
    say_tally(summary, model, Tally.of(result), result.drift, is_refuted=is_refuted)
    if in_order:
        say_events(
            summary,
            in_order.events(),
            in_order.status(),
            in_order.can_quarantine,
            recording=in_order.source.recording,
        )
    summary.say(f"Wrote {output}.", output=str(output))


@commands.command(epilog="Example: demur replay model.demur history.csv --lag 200 -o replay.html")
@command
def replay(
    summary: Summary,
    path: o.ModelFile,
    data: o.Data,
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS, without=("group", "time"))],
    options: Annotated[
        StreamOptions, Flags(o.STREAM, only=("audit", "max_error", "refit_every", "max_waiting"))
    ],
    labels: o.LabelsFile = None,
    header: o.HasHeader = None,
    lag: Annotated[int, Option(min=0, metavar="N", help="Labels come N rows late.")] = 0,
    batch_size: Annotated[
        int | None,
        Option(
            "--batch", min=1, metavar="N", help="Rows come N at a time, and their labels after."
        ),
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Run a labelled history as if live, and show frozen, adaptive and refitted on one page."""
    from demur._cli.models import files_for, load_fitted
    from demur._cli.summaries import say_replay
    from demur._core.labels import labels_as_classes
    from demur._core.paths import check_output
    from demur._files.dataset import rows_counted_from
    from demur._files.inputs import Inputs
    from demur._files.labels import labelled
    from demur._files.roles import check_roles_found
    from demur._gate.estimator import predictor_of
    from demur._reports.stream_pages import write_replay
    from demur._stream.replay import History, replayed

    inputs = Inputs(data, labels, columns, header)
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    files = files_for(model, inputs, ["id", "label", "segment", "device"])
    check_roles_found(files.dataset.sheets, label=files.source.label)
    with progress() as stage, rows_counted_from(1):
        predictor = predictor_of(model)
        batch = labelled(files.dataset.whole(), predictor.class_list.names)
        truth = labels_as_classes(
            batch.texts["label"], predictor.class_list, predictor.scorer.classes
        )
        history = History(files.rows(batch), truth, lag, batch_size)
        history = history.without_training_rows(predictor)
        runs = replayed(model, history, replace(options, random_state=seed, seed=seed), stage)
        write_replay(output, runs, history.batch, lag)
    say_replay(summary, runs)
    summary.say(f"Wrote {output}.", output=str(output))
