"""What `demur predict` does."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur._cli.console import Summary, progress
from demur._cli.summaries import say_events, say_tally
from demur._core.atomic import check_outputs
from demur._gate.estimator import GatedEstimator, predictor_of, read_for
from demur._gate.tally import Tally
from demur._reference.estimator import ModelReference, reference_scorer
from demur._store.model_file import are_same, load, save
from demur._stream.monitor import Monitor, RunningDrift, rows_seen
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.results import Columns, check_results_path, write_results
from demur._workflows.for_model import as_input, load_fitted, open_for, rows_counted_from
from demur._workflows.scoring import Scored, audit_marks, scored_batches, streamed_batches


@dataclass(frozen=True)
class Run:
    scheduler: str | None
    stream: bool
    state: Path | None
    audit: float | None
    probabilities: bool
    seed: int


def predict_rows(summary: Summary, path: Path, inputs: Inputs, output: Path, run: Run) -> None:
    if run.scheduler and (run.stream or run.state):
        raise ValueError(
            "--stream cannot be combined with --scheduler: each row's quarantine depends on the "
            "rows before it, and a cluster decides its pieces side by side."
        )
    check_results_path(output)
    check_outputs([output, run.state], [path, *inputs.files])
    model = load_fitted(path)
    predictor, drift = predictor_of(model), RunningDrift()
    if run.audit and predictor.gate is None:
        raise ValueError("--audit marks accepted rows, and this model is not certified.")
    monitor = _monitor(model, run.state) if run.stream or run.state else None
    before = rows_seen(monitor) if monitor else 0
    dataset, source = open_for(model, inputs, ["id"])
    if monitor:
        batches = streamed_batches(monitor, source, drift, dataset.batches(), run.probabilities)
    elif run.scheduler:
        from demur._workflows.cluster import scored_on_cluster

        batches = scored_on_cluster(model, source, dataset, run.scheduler, run.probabilities)
    else:
        batches = scored_batches(model, source, dataset.batches(), run.probabilities)
    total: Tally | None = None
    n_marked = 0

    def results() -> Iterator[Columns]:
        nonlocal total, n_marked
        for scored in batches:
            first = before + 1 + (total.rows if total else 0)
            total = total + scored.tally if total else scored.tally
            if not monitor:
                drift.add(predictor, scored.drift)
            stage("Predicting", detail=f"({total.rows:,} rows)")
            columns = scored.columns
            if run.audit:
                names = (
                    range(first, first + scored.tally.rows) if scored.ids is None else scored.ids
                )
                marks = audit_marks(list(names), columns["accepted"], run.audit, run.seed)
                columns, n_marked = columns | {"audit": marks}, n_marked + int(marks.sum())
            yield _with_ids(columns, scored, dataset, source.id or "id")

    with progress() as stage:
        write_results(output, results())
    # The state goes last. A run that dies before this point can simply be run again.
    if monitor and run.state:
        save(monitor, run.state)
    assert total is not None
    say_tally(summary, model, total, drift.drifted)
    if monitor:
        say_events(summary, monitor, before)
    if run.audit:
        summary.say(f"Marked {n_marked:,} accepted rows for a person to label.", marked=n_marked)
    summary.say(f"Wrote {output}.", output=str(output))


def _with_ids(columns: Columns, scored: Scored, dataset: Dataset, name: str) -> Columns:
    if scored.ids is None:
        return columns
    if name in columns:
        raise ValueError(f"The id column {name!r} has the name of an output column.")
    return {name: dataset.as_stored("id", scored.ids)} | columns


def _monitor(model: GatedEstimator, state: Path | None) -> Monitor:
    if state is None or not state.exists():
        return Monitor(model)
    monitor = load(state)
    if not isinstance(monitor, Monitor):
        raise ValueError(f"{state} is no state file of `demur predict --stream`.")
    if not are_same(monitor.model, model):
        raise ValueError(
            f"The state {state} belongs to another model. Name a new file for this one."
        )
    return monitor


def write_rows_to_consult(summary: Summary, path: Path, inputs: Inputs, output: Path) -> None:
    check_results_path(output)
    check_outputs([output], [path, *inputs.files])
    model = load_fitted(path)
    if not isinstance(model, ModelReference) or predictor_of(model).gate is None:
        raise ValueError("--needs-references takes a model that `demur reference` certified.")
    dataset, source = open_for(model, inputs, ["id"], main_alone=True)
    done = asked = 0

    def results() -> Iterator[Columns]:
        nonlocal done, asked
        for rows in dataset.batches():
            with rows_counted_from(done + 1):
                predictor, outputs = read_for(model, as_input(model, rows, source))
                needs = np.flatnonzero(reference_scorer(predictor).needs(outputs))  # type: ignore[arg-type]
            if "id" in rows.texts:
                ids = dataset.as_stored("id", rows.texts["id"])[needs]
                yield {source.id or "id": ids.astype(str) if ids.dtype == object else ids}
            else:
                yield {"row": done + 1 + needs}
            done, asked = done + len(outputs), asked + len(needs)

    write_results(output, results())
    text = f"{asked:,} of {done:,} rows ({asked / done:.1%}) need the reference models."
    summary.say(f"{text}\nWrote {output}.", rows=done, needs_references=asked, output=str(output))
