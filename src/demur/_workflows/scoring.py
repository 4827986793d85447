"""Assess rows from files, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._gate.assessment import columns_of
from demur._gate.drift import DriftCounts
from demur._gate.estimator import GatedEstimator, read_for
from demur._gate.tally import Tally
from demur._stream.monitor import Monitor, RunningDrift, drift_counts, follow
from demur._tables.dataset import Rows
from demur._tables.results import Columns
from demur._tables.source import Source
from demur._workflows.for_model import as_input, rows_counted_from


@dataclass(frozen=True)
class Scored:
    ids: Labels | None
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
            assessed = predictor.assessed(checked)
        done += len(result := assessed.result)
        columns, counts = columns_of(result, probabilities), drift_counts(predictor, assessed)
        yield Scored(rows.texts.get("id"), columns, Tally.of(result), counts)


def streamed_batches(
    monitor: Monitor,
    source: Source,
    drift: RunningDrift,
    batches: Iterable[Rows],
    probabilities: bool,
) -> Iterator[Scored]:
    model, done = monitor.model, 0
    for rows in batches:
        with rows_counted_from(done + 1):
            followed = follow(monitor, as_input(model, rows, source))
        drift.follow(followed)
        done += len(result := followed.result)
        yield Scored(rows.texts.get("id"), columns_of(result, probabilities), Tally.of(result))


def audit_marks(names: Sequence[object], accepted: Mask, share: float, seed: int) -> Mask:
    """Mark a random share of accepted rows. A row's name and the seed alone decide its draw."""
    digests = (blake2b(f"{seed} {name}".encode(), digest_size=8).digest() for name in names)
    draws = np.frombuffer(b"".join(digests), dtype="<u8") / 2.0**64
    return np.asarray(accepted & (draws <= share))
