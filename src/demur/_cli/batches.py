"""Decide the rows of files a batch at a time, and put each decision beside its row's id."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._cli.console import progress
from demur._core.arrays import Labels
from demur._core.notes import warn
from demur._data.recording import Recording
from demur._files.dataset import Batch, rows_counted_from
from demur._files.inputs import Inputs
from demur._files.model_files import ModelFiles
from demur._files.results import Columns, refuse_taken_name, write_results
from demur._gate.drift import DriftCounts
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._reports.tally import Tally
from demur._stream.export import context_name
from demur._stream.quarantine import Event
from demur._stream.sampling import public_draws
from demur._stream.stream import Stream


@dataclass(frozen=True)
class DecidedBatch:
    id: Labels | None
    group: Labels | None
    columns: Columns
    tally: Tally
    context: Columns
    drift: DriftCounts | None = None

    def as_written(self, files: ModelFiles) -> Columns:
        source = files.source
        columns = self.columns
        if self.id is not None:
            refuse_taken_name("id", source.id or "id", columns)
            columns = {source.id or "id": files.dataset.as_stored("id", self.id)} | columns
        if source.group and self.group is not None:
            # A column that is also the id, the segment or the device may be there already.
            written_as = {source.id: source.id, source.segment: "segment", source.device: "device"}
            if written_as.get(source.group) != source.group:
                refuse_taken_name("group", source.group, columns)
            columns.setdefault(source.group, self.group)
        return columns | {
            context_name(name, columns): cells for name, cells in self.context.items()
        }


Batches = Generator[DecidedBatch, None, None]


def decided_alone(
    model: GatedEstimator, files: ModelFiles, batches: Iterable[Batch], probabilities: bool
) -> Batches:
    """Each row is decided by itself, so batches may come in any order. Drift is only counted."""
    predictor = predictor_of(model)
    n_rows = 0
    for batch in batches:
        with rows_counted_from(n_rows + 1):
            rows = predictor.with_segment_numbers(files.rows(batch))
            result = predictor.assess(rows)
        n_rows += len(rows)
        counts = (
            predictor.gate.drift.count(result.watched, result.predicted) if predictor.gate else None
        )
        yield DecidedBatch(
            rows.id,
            rows.group,
            result.columns(probabilities),
            Tally.of(result),
            rows.context,
            counts,
        )


def marked_for_audit(batches: Batches, share: float, seed: int) -> Batches:
    """The marks stand where a stream has them: before the certificate."""
    n_rows = 0
    with closing(batches):
        for batch in batches:
            names = n_rows + 1 + np.arange(batch.tally.rows) if batch.id is None else batch.id
            marks = batch.columns["accepted"] & (public_draws(names, seed) <= share)
            pairs = list(batch.columns.items())
            pairs.insert(list(batch.columns).index("certificate"), ("audit", marks))
            n_rows += batch.tally.rows
            yield replace(batch, columns=dict(pairs))


@dataclass
class StreamRun:
    """The rows of some files as the next of a stream. Its findings are there once they end."""

    opening: AbstractContextManager[Stream]
    files: ModelFiles
    inputs: Inputs
    probabilities: bool
    rows_before: int = field(init=False)
    model: GatedEstimator = field(init=False)
    status: dict[str, Any] = field(init=False)
    events: list[Event] = field(init=False)
    can_quarantine: bool = field(init=False)
    recording: Recording | None = field(init=False)

    def batches(self) -> Batches:
        with self.opening as stream:
            self.rows_before = stream.last_row
            yield from self._decided(stream)
            self.model = stream.model
            self.status = stream.status()
            self.events = stream.events()
            self.can_quarantine = stream.can_quarantine
            self.recording = stream.source.recording
        stream.close()

    def _decided(self, stream: Stream) -> Batches:
        n_rows = 0
        first_number = None
        files = self.files.showing(stream.options.show or [])
        for batch in files.dataset.batches():
            with rows_counted_from(n_rows + 1):
                rows = stream.read(files.rows(batch))
                id_column = None if rows.id is None else files.source.id or "id"
                if rows.id is None and stream.has_ledger:  # they are known again by their files
                    first_number = first_number or stream.begin_run(self.inputs.digest())
                    rows = replace(rows, id=first_number + n_rows + np.arange(len(rows)))
                result = stream.decide(rows, may_reuse_ids=True, id_column=id_column)
            n_rows += len(rows)
            yield DecidedBatch(
                batch.texts.get("id"),
                rows.group,
                result.columns(self.probabilities),
                Tally.of(result),
                rows.context,
            )
        if n_repeated := n_rows - (stream.last_row - self.rows_before):
            warn(
                f"{n_repeated:,} of these rows came before, and count once. Those that were "
                "decided then keep their answers."
            )


@dataclass
class Totals:
    tally: Tally
    drift: DriftCounts | None
    n_marked: int

    def __add__(self, other: "Totals") -> "Totals":
        drift = self.drift + other.drift if self.drift and other.drift else None
        return Totals(self.tally + other.tally, drift, self.n_marked + other.n_marked)


def write_decisions(output: Path, files: ModelFiles, batches: Batches) -> Totals:
    totals: Totals | None = None

    def results() -> Iterator[Columns]:
        nonlocal totals
        for batch in batches:
            counts = Totals(batch.tally, batch.drift, int(np.sum(batch.columns.get("audit", 0))))
            totals = totals + counts if totals else counts
            stage("Predicting", detail=f"({totals.tally.rows:,} rows)")
            yield batch.as_written(files)

    with progress() as stage, closing(batches):
        write_results(output, results())
    assert totals is not None
    return totals
