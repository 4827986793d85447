"""Write a decision for every row of some files: by themselves, or as the next rows of a stream."""

import hashlib
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Mask
from demur._core.atomic import check_outputs
from demur._core.folders import files_in
from demur._gate.assessment import columns_of
from demur._gate.drift import DriftCounts
from demur._gate.estimator import GatedEstimator, predictor_of, read_for
from demur._gate.tally import Tally
from demur._reference.estimator import ModelReference, reference_scorer
from demur._stream.deciding import decide
from demur._stream.handover import START, hand_over, models_of
from demur._stream.opening import opened
from demur._stream.options import Options
from demur._stream.quarantine import Event
from demur._stream.sampling import public_draws
from demur._stream.status import status_of
from demur._stream.stream import Stream
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs, split_part
from demur._tables.results import Columns, check_results_path, refuse_taken_name, write_results
from demur._tables.source import Source
from demur._workflows.for_model import Stage, as_input, load_fitted, open_for, rows_counted_from
from demur._workflows.scoring import Scored, scored_batches


@dataclass(frozen=True)
class Run:
    scheduler: str | None
    stream: bool
    state: Path | None
    may_swap: bool
    probabilities: bool
    options: Options

    def check(self) -> None:
        options = self.options
        if self.scheduler and (self.stream or self.state):
            raise ValueError(
                "--stream cannot be combined with --scheduler: each row's quarantine depends on "
                "the rows before it, and a cluster decides its pieces side by side."
            )
        asked = {
            "--adapt": options.adapt,
            "--swap": self.may_swap,
            "--refer-if-refuted": options.refer_if_refuted is True,
            "--accept-if-refuted": options.refer_if_refuted is False,
        }
        if not self.state and (flags := [flag for flag, given in asked.items() if given]):
            raise ValueError(f"{flags[0]} needs --state FILE, which takes the later labels.")
        if not self.state:
            options.refuse_unless_adaptive()


@dataclass
class Predicted:
    model: GatedEstimator
    tally: Tally | None = None
    marked: int = 0
    drifted: list[str] = field(default_factory=list)
    status: dict[str, Any] | None = None  # of the stream
    events: list[Event] = field(default_factory=list)
    rows_before: int = 0


def predict_files(path: Path, inputs: Inputs, output: Path, run: Run, stage: Stage) -> Predicted:
    run.check()
    check_results_path(output)
    check_outputs([output, run.state], [path, *inputs.files])
    done = Predicted(model := load_fitted(path))
    if run.options.audit and not (predictor_of(model).gate or run.options.adapt):
        raise ValueError("--audit marks accepted rows, and this model is not certified.")
    dataset, source = open_for(model, inputs, ["id", "group", "segment", "device"])
    if run.stream or run.state:
        batches = _streamed(done, dataset, source, run, inputs)
    else:
        batches = _unordered(done, dataset, source, run)

    def results() -> Iterator[Columns]:
        for scored in batches:
            done.tally = done.tally + scored.tally if done.tally else scored.tally
            done.marked += int(np.sum(scored.columns.get("audit", 0)))
            stage("Predicting", detail=f"({done.tally.rows:,} rows)")
            yield _named(scored, dataset, source)

    # The state is stored as the batches end, before the output takes its place. So no decision is
    # seen that the ledger lacks, and a run that dies in between gives the same answers again.
    with closing(batches):
        write_results(output, results())
    return done


def _unordered(
    done: Predicted, dataset: Dataset, source: Source, run: Run
) -> Generator[Scored, None, None]:
    model, options, n_rows = done.model, run.options, 0
    if run.scheduler:
        from demur._workflows.cluster import scored_on_cluster

        batches = scored_on_cluster(model, source, dataset, run.scheduler, run.probabilities)
    else:
        batches = scored_batches(model, source, dataset.batches(), run.probabilities)
    counts: DriftCounts | None = None
    for scored in batches:
        counts = counts + scored.drift if counts and scored.drift else scored.drift
        if options.audit:
            names = scored.texts.get("id", n_rows + 1 + np.arange(scored.tally.rows))
            drawn = public_draws(names, options.seed) <= options.audit
            scored = replace(scored, columns=_with_audit_marks(scored.columns, drawn))
        n_rows += scored.tally.rows
        yield scored
    if counts and (gate := predictor_of(model).gate):
        done.drifted = gate.drift.drifted(counts)


def _with_audit_marks(columns: Columns, drawn: Mask) -> Columns:
    """The marks stand where a stream has them: before the certificate."""
    pairs = list(columns.items())
    pairs.insert(list(columns).index("certificate"), ("audit", columns["accepted"] & drawn))
    return dict(pairs)


@contextmanager
def _stream_for(model: GatedEstimator, run: Run) -> Iterator[Stream]:
    if run.state is None:
        hand_over(stream := Stream(run.options, None), models_of(model), START)
        yield stream
    else:
        with opened(run.state, model, run.options, run.may_swap) as stream:
            yield stream
        stream.needed_ledger().database.close()


def _streamed(
    done: Predicted, dataset: Dataset, source: Source, run: Run, inputs: Inputs
) -> Generator[Scored, None, None]:
    with _stream_for(done.model, run) as stream:
        done.rows_before, n_rows, first = stream.last_row, 0, None
        for rows in dataset.batches():
            with rows_counted_from(n_rows + 1):
                cells = read_for(done.model, as_input(done.model, rows, source))[1]
                if (ids := rows.texts.get("id")) is None and stream.ledger:
                    first = first or stream.ledger.first_row_of_run(
                        _digest(inputs), stream.last_row + 1
                    )
                    ids = first + n_rows + np.arange(len(cells))
                result = decide(
                    stream,
                    cells,
                    ids,
                    rows.texts.get("group"),
                    rows.texts.get("segment"),
                    rows.texts.get("device"),
                    may_reuse_ids=True,
                )
            n_rows += len(result)
            yield Scored(rows.texts, columns_of(result, run.probabilities), Tally.of(result))
        done.status, done.events = status_of(stream), stream.events
        done.drifted, done.model = done.status["drift"], stream.now.models.serving
        if repeated := n_rows - (stream.last_row - done.rows_before):
            warnings.warn(
                f"{repeated:,} of these rows were decided before. They keep their answers, and "
                "count once.",
                stacklevel=1,
            )


def _digest(inputs: Inputs) -> bytes:
    """Rows with no ids are known again by their files."""
    digest = hashlib.sha256(repr([split_part(path)[1] for path in inputs.paths]).encode())
    for file in (
        own for path in inputs.files for own in (files_in(path) if path.is_dir() else [path])
    ):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.digest()


def _named(scored: Scored, dataset: Dataset, source: Source) -> Columns:
    columns = scored.columns
    if "id" in scored.texts:
        name = source.id or "id"
        refuse_taken_name("id", name, columns)
        columns = {name: dataset.as_stored("id", scored.texts["id"])} | columns
    if source.group and "group" in scored.texts:
        # A column that is also the id, the segment or the device may be there already.
        written_as = {source.id: source.id, source.segment: "segment", source.device: "device"}
        if written_as.get(source.group) != source.group:
            refuse_taken_name("group", source.group, columns)
        columns.setdefault(source.group, scored.texts["group"])
    return columns


def write_rows_to_consult(path: Path, inputs: Inputs, output: Path) -> tuple[int, int]:
    """Return how many rows need the references, and of how many."""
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
    return asked, done
