"""Certify on a log, whose rows are not independent. What comes of it is no theorem."""

import math
import warnings

import numpy as np

from demur._core.arrays import Floats, Ints, members
from demur._core.memory import LOG_ADVICE, memory_of
from demur._core.splits import shuffled_by_content
from demur._core.times import as_times
from demur._gate.scorer import Decision, Scorer
from demur._inputs.batch import Batch, Cells

_PLAIN_MEMORY = 3  # rows


def in_time_order(scorer: Scorer, batch: Batch, truth: Ints) -> Ints:
    if not np.ptp(times := as_times(batch.roles["time"])):
        raise ValueError("All rows have the same time, so it orders nothing.")
    shuffled = shuffled_by_content(scorer.marks(batch.cells), truth)
    return np.asarray(shuffled[np.argsort(times[shuffled], kind="stable")])


def _mistakes(decision: Decision, truth: Ints) -> Floats:
    """Return which rows are wrong, and the doubt, which has a memory even where none is."""
    wrong = decision.predicted != truth
    return np.column_stack([wrong, np.where(wrong, decision.confidence, 1 - decision.confidence)])


def stretches(scorer: Scorer, cells: Cells, truth: Ints) -> Ints:
    """Return the edges of stretches of a log, each of which is worth one independent row."""
    memory = memory_of(_mistakes(scorer.decide(scorer.read(cells)), truth)).max()
    # Neighbouring stretches still touch, so they are made longer than the memory.
    return np.linspace(0, len(truth), 1 + math.ceil(len(truth) / (2 * memory - 1))).astype(int)


def thinned(scorer: Scorer, cells: Cells, truth: Ints, seed: int) -> Ints:
    edges = stretches(scorer, cells, truth)
    return np.asarray(np.random.default_rng(seed).integers(edges[:-1], edges[1:]))


def warn_of_memory(decision: Decision, truth: Ints) -> None:
    mistakes = _mistakes(decision, truth)
    for rows in members(truth):  # so that sorting by class leaves no trace
        mistakes[rows] -= mistakes[rows].mean(axis=0)
    neighbours = (mistakes[1:] * mistakes[:-1]).sum(axis=0) > 0.2 * (mistakes**2).sum(axis=0)
    if (neighbours & (memory_of(mistakes) > _PLAIN_MEMORY)).any():
        warnings.warn(f"The errors in these rows come in bursts. {LOG_ADVICE}", stacklevel=5)
