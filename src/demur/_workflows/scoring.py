"""Assess rows from files, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from demur._core.arrays import Labels
from demur._gate.assessment import columns_of
from demur._gate.drift import DriftCounts
from demur._gate.estimator import GatedEstimator, read_for
from demur._gate.tally import Tally
from demur._tables.dataset import Rows
from demur._tables.results import Columns
from demur._tables.source import Source
from demur._workflows.for_model import as_input, rows_counted_from


@dataclass(frozen=True)
class Scored:
    texts: dict[str, Labels]  # ids and groups, where the files have them
    columns: Columns
    tally: Tally
    drift: DriftCounts | None = None


def scored_batches(
    model: GatedEstimator, source: Source, batches: Iterable[Rows], probabilities: bool = False
) -> Iterator[Scored]:
    done = 0
    for rows in batches:
        with rows_counted_from(done + 1):
            predictor, checked = read_for(model, as_input(model, rows, source))
            assessed = predictor.assessed(
                checked, predictor.segment_numbers(rows.texts.get("segment"), None, checked)
            )
        done += len(result := assessed.result)
        gate = predictor.gate
        counts = gate.drift.count(assessed.watched, assessed.predicted) if gate else None
        yield Scored(rows.texts, columns_of(result, probabilities), Tally.of(result), counts)
