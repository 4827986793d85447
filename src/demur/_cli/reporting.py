"""What `demur report`, `demur audit` and `demur evaluate` do."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from demur._cli.console import Summary, progress
from demur._cli.summaries import say_events, say_tally, say_verdict
from demur._core.atomic import check_output
from demur._gate.assessment import columns_of
from demur._gate.estimator import predictor_of
from demur._gate.tally import Tally
from demur._report.evaluation_page import write_evaluation
from demur._report.page import Truth, write_report
from demur._stream.monitor import Monitor
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes, has_label
from demur._tables.results import write_results
from demur._views.classifier import MultiViewClassifier
from demur._views.evaluation import cross_validate
from demur._workflows.auditing import audited, labels_for, read_decisions
from demur._workflows.for_model import as_input, load_fitted, open_for, rows_counted_from
from demur._workflows.study import Study


def report_rows(summary: Summary, path: Path, inputs: Inputs, output: Path, stream: bool) -> None:
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    dataset, source = open_for(model, inputs, ["id", "label"])
    monitor = Monitor(model) if stream else None
    with progress() as stage, rows_counted_from(1):
        stage("Writing the report")
        rows, truth, classes = dataset.whole(), None, model.classes_
        if (
            "label" in rows.texts
            and (known := has_label(rows.texts["label"], classes.tolist())).any()
        ):
            truth = Truth(np.flatnonzero(known), as_classes(rows.texts["label"][known], classes))
        X = as_input(model, rows, source)
        found = write_report(model, monitor, X, truth, output, rows.texts.get("id"))
    if found.verdict:
        say_verdict(summary, found.verdict, found.basis)
    if found.overall:
        among = "rows" if found.result.accepted is None else "accepted rows"
        errors = found.overall["errors"]
        text = f"{errors:,} of {found.overall['accepted']:,} labelled {among} are wrong."
        summary.say(text, errors=errors, accuracy=found.overall["accuracy"])
    say_tally(summary, model, Tally.of(found.result), found.result.drift)
    if monitor:
        say_events(summary, monitor, 0)
    summary.say(f"Wrote {output}.", output=str(output))


def audit_decisions(summary: Summary, path: Path, decisions: Path, inputs: Inputs) -> bool:
    """Return whether the bound is refuted."""
    predictor = predictor_of(load_fitted(path))
    if predictor.certificate is None:
        raise ValueError(f"{path} is not certified, so there is no bound to audit.")
    asked, inputs = inputs.source, inputs.for_model(predictor.source)
    if (
        inputs.labels
        and inputs.labels.resolve() == decisions.resolve()
        and asked.label in (None, "label")
    ):
        raise ValueError("The labels are in the decisions file: name their column with --label.")
    decided = read_decisions(decisions, inputs.source.id)
    if asked.id and not decided.has_ids:
        raise ValueError(f"{decisions} has no id column {asked.id!r}.")
    labels = labels_for(decided, inputs, asked.label)
    verdict, basis = audited(predictor.certificate, predictor.scorer.classes, decided, labels)
    say_verdict(summary, verdict, basis)
    summary.facts |= summary.facts.pop("audit")
    return verdict.broken


def evaluate_views(
    summary: Summary,
    study: Study,
    model: MultiViewClassifier,
    folds: int,
    page: Path,
    table: Path | None,
) -> None:
    with progress() as stage, rows_counted_from(1):
        found = cross_validate(
            model,
            study.rows,
            study.y,
            study.groups,
            folds,
            lambda done, total: stage(f"Fold {done + 1} of {total}", done / total),
        )
    names = np.arange(1, len(study.y) + 1) if study.ids is None else study.ids
    write_evaluation(page, found, study.y, names)
    if table:
        views = found.assessment.view_names or []
        columns = {} if study.ids is None else {study.source.id or "id": study.ids}
        columns |= columns_of(found.assessment, probabilities=True)
        columns |= {"truth": study.y, "fold": found.fold + 1}
        columns |= {f"suspicion_{view}": found.suspicion[:, v] for v, view in enumerate(views)}
        write_results(table, [columns])
    measures = found.measures
    summary.say(
        f"Measured out of fold, on {len(study.y):,} rows in {found.fold.max() + 1} folds. These "
        "are measurements, and guarantee nothing.",
        rows=len(study.y),
        **asdict(measures),
    )
    summary.table(
        ["measure", "value", "95% interval"],
        [
            [name.replace("_", " "), f"{getattr(measures, name):.1%}", f"{low:.1%} to {high:.1%}"]
            for name, (low, high) in measures.intervals.items()
        ],
    )
    summary.table(
        ["view", "accuracy alone", "points lost without it"],
        [
            [v["view"], f"{v['alone']:.1%}", f"{100 * v['lost_without']:.1f}"]
            for v in measures.by_view
        ],
    )
    summary.say(f"Wrote {page}{f' and {table}' if table else ''}.", output=str(page))
