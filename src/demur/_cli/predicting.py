"""What `demur predict` and `demur report` do."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from demur._batch.for_model import Model, assess_rows, load_fitted, open_for
from demur._batch.scoring import scored_batches
from demur._cli.console import Summary, progress
from demur._core.atomic import check_output
from demur._gate.assessment import drift_message
from demur._gate.certificate import ASSUMPTIONS, percent
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes
from demur._tables.results import Columns, check_results_path, write_results
from demur._views.health import Tally, view_health


def predict_rows(
    summary: Summary, path: Path, inputs: Inputs, output: Path, scheduler: str | None
) -> None:
    check_results_path(output)
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    dataset, source = open_for(model, inputs, ["id"])
    if scheduler:
        from demur._batch.cluster import scored_on_cluster

        batches = scored_on_cluster(model, dataset, scheduler)
    else:
        batches = scored_batches(model, dataset.batches())
    total: list[Tally] = []

    def results() -> Iterator[Columns]:
        for scored in batches:
            total[:] = [sum(total, scored.tally)]
            stage("Predicting", detail=f"({total[0].rows:,} rows)")
            if scored.ids is None:
                yield scored.columns
            elif source.id in scored.columns:
                raise ValueError(f"The id column {source.id!r} has the name of an output column.")
            else:
                yield {str(source.id): dataset.as_stored("id", scored.ids)} | scored.columns

    with progress() as stage:
        write_results(output, results())
    say_tally(summary, model, total[0])
    summary.say(f"Wrote {output}.", output=str(output))


def write_report(summary: Summary, path: Path, inputs: Inputs, output: Path) -> None:
    from demur._report.page import report_on

    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    dataset = open_for(model, inputs, ["id", "label"])[0]
    dataset.labels_optional = True
    with progress() as stage:
        stage("Writing the report")
        rows = dataset.whole()
        result, y = assess_rows(model, rows), rows.texts.get("label")
        if y is not None and (unlabelled := (y == "").sum()):
            warnings.warn(f"{unlabelled} rows have no label, so no label is used.", stacklevel=1)
            y = None
        y = None if y is None else as_classes(y, model.classes_)
        report_on(result, model, rows.parts, y, output, rows.texts.get("id"))
    say_tally(summary, model, Tally.of(result))
    summary.say(f"Wrote {output}.", output=str(output))


def say_tally(summary: Summary, model: Model, tally: Tally) -> None:
    if tally.accepted is None:
        text = f"{tally.rows:,} rows. The model is not certified, so none is accepted or referred."
        summary.say(text, rows=tally.rows, accepted=None, share_accepted=None)
    else:
        share, certificate = tally.accepted / tally.rows, model.certificate_
        caveats = f"{certificate.advice}\n{ASSUMPTIONS}".strip()
        summary.say(
            f"Accepted {tally.accepted:,} of {tally.rows:,} rows ({share:.1%}). With "
            f"{percent(certificate.level)} confidence, at most {percent(certificate.bound)} of "
            f"accepted rows are wrong.\n{caveats}",
            rows=tally.rows,
            accepted=tally.accepted,
            share_accepted=share,
        )
    if health := view_health(model, tally):
        rows = [
            [
                own.view,
                "" if own.flagged_share is None else f"{own.flagged_share:.1%}",
                f"{own.missing_share:.1%}",
                own.verdict,
            ]
            for own in health
        ]
        header = ["view", f"flagged (alpha {percent(model.alpha)})", "missing", "verdict"]
        summary.table(header, rows, alpha=model.alpha, views=[asdict(own) for own in health])
    summary.facts["drift"] = drifted = tally.drift(model)
    if drifted:
        warnings.warn(f"Drift. {drift_message(drifted)}", stacklevel=1)
