"""What `demur report` and `demur evaluate` say."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from demur._cli.console import Summary, progress
from demur._cli.summaries import say_audit, say_events, say_tally
from demur._gate.assessment import columns_of
from demur._gate.tally import Tally
from demur._report.evaluation_page import write_evaluation
from demur._stream.status import status_of
from demur._tables.inputs import Inputs
from demur._tables.results import write_results
from demur._views.classifier import MultiViewClassifier
from demur._views.evaluation import cross_validate
from demur._workflows.for_model import rows_counted_from
from demur._workflows.reporting import report_files
from demur._workflows.study import Study


def report_rows(summary: Summary, path: Path, inputs: Inputs, output: Path, stream: bool) -> None:
    with progress() as stage:
        stage("Writing the report")
        model, followed, found = report_files(path, inputs, output, stream)
    say_audit(summary, found.verdict.facts if found.verdict else None)
    if found.overall:
        among = "rows" if found.result.accepted is None else "accepted rows"
        errors = found.overall["errors"]
        text = f"{errors:,} of {found.overall['accepted']:,} labelled {among} are wrong."
        summary.say(text, errors=errors, accuracy=found.overall["accuracy"])
    say_tally(summary, model, Tally.of(found.result), found.result.drift)
    if followed:
        say_events(summary, followed.now.lately.events, status_of(followed))
    summary.say(f"Wrote {output}.", output=str(output))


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
