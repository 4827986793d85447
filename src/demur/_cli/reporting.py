"""What `demur report` and `demur evaluate` say."""

from dataclasses import asdict
from pathlib import Path

from demur._cli.console import Summary, progress
from demur._cli.summaries import say_audit, say_events, say_tally
from demur._gate.guarantees.base import percent
from demur._gate.spec import GateSpec
from demur._gate.tally import Tally
from demur._gate.uneven import Search
from demur._stream.status import status_of
from demur._tables.inputs import Inputs
from demur._views.classifier import MultiViewClassifier
from demur._workflows.evaluating import evaluate_files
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
    _say_search(summary, found.search)
    is_refuted = bool(found.verdict and found.verdict.broken)
    say_tally(summary, model, Tally.of(found.result), found.result.drift, is_refuted=is_refuted)
    if followed:
        say_events(summary, followed.events, status_of(followed))
    summary.say(f"Wrote {output}.", output=str(output))


def _say_search(summary: Summary, search: Search | None) -> None:
    if search and search.leads:
        summary.say("\n".join(search.lines))
    summary.facts["uneven"] = search.leads if search else []


def evaluate_views(
    summary: Summary,
    study: Study,
    model: MultiViewClassifier,
    folds: int,
    spec: GateSpec,
    page: Path,
    table: Path | None,
) -> None:
    with progress() as stage:
        found, search, by_segment = evaluate_files(study, model, folds, spec, page, table, stage)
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
    summary.say(f"Always naming the majority class would be right in {measures.majority:.1%}.")
    summary.table(
        ["view", "accuracy alone", "points lost without it"],
        [
            [v["view"], f"{v['alone']:.1%}", f"{100 * v['lost_without']:.1f}"]
            for v in measures.by_view
        ],
    )
    _say_search(summary, search)
    if by_segment:
        rows = [
            [own["segment"], own["rows"], own["accepted"], f"{own['risk'] or 0:.1%}"]
            for own in by_segment
        ]
        summary.table(
            ["segment", "rows", f"accepted at {percent(search.bound)}", "wrong"],
            rows,
            by_segment=by_segment,
        )
    summary.say(f"Wrote {page}{f' and {table}' if table else ''}.", output=str(page))
