"""What blocks of decided rows say against a promise, in a form that adds up in their order.

A late or corrected label changes one block's summary, so it costs the same however old its row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.labels import UNLABELLED
from demur._gate.guarantees.base import Guarantee
from demur._stream.audit import ODDS_RATIOS, log_ratios, mixed, unspent_weight, wealth_along
from demur._stream.sampling import DecidedRows

_HORIZON = 2000  # rows: 500 labels, if one in four gets one
_NO_WEALTH = np.full(len(ODDS_RATIOS), -np.inf)


class Counts(NamedTuple):
    labels: int
    errors: int
    waiting: int  # sampled rows whose label could yet count
    waiting_at_risk: int
    waiting_referred: int
    referred: int


Summaries = NDArray[np.void]  # of the type SUMMARY
_BY_RIVAL = ("gain", "wealth", "peak_gain", "peak_wealth", "lowest")
SUMMARY = np.dtype(
    [(name, "<f8", len(ODDS_RATIOS)) for name in _BY_RIVAL]
    + [("counts", "<i8", len(Counts._fields))]
)


@dataclass(frozen=True)
class Stretch:
    """The rows of one block that bear on one promise. A row with no label counts as right."""

    words: str
    rate: float
    after: int  # the block holds the positions above this one
    position: Ints
    failed: Mask
    settled: Mask
    counts: Counts

    def along(self, before: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the rivals' log ratios, their log wealth, and the weight of later starts."""
        path = log_ratios(self.failed, self.rate)
        unspent = unspent_weight(np.r_[self.after, self.position], _HORIZON)
        return path, wealth_along(path, unspent, before), unspent

    def summary(self, last: int) -> tuple[Floats, ...]:
        path, wealth, unspent = self.along(_NO_WEALTH)
        wealth = np.vstack([_NO_WEALTH, wealth])
        left = unspent_weight(np.array(last), _HORIZON)
        at_end = np.logaddexp(wealth[-1], np.log(max(unspent[-1] - left, 1e-300)))
        peaks = path.max(axis=0), wealth.max(axis=0)
        return path[-1], at_end, *peaks, path.min(axis=0), np.array(self.counts)


def stretches(
    guarantees: Sequence[Guarantee],
    scopes: dict[str, Ints | None],
    classes: Labels,
    rows: DecidedRows,
    after: int,
) -> list[Stretch]:
    """`scopes` has the words for each set of segments that is audited by itself."""
    return [
        replace(stretch, words=stretch.words + words)
        for words, segments in scopes.items()
        for stretch in _stretches(
            guarantees,
            classes,
            rows if segments is None else rows.take(np.isin(rows.segment, segments)),
            after,
        )
    ]


def _stretches(
    guarantees: Sequence[Guarantee], classes: Labels, rows: DecidedRows, after: int
) -> list[Stretch]:
    rows = rows.take(rows.sampled())
    tests = []
    for guarantee in guarantees:
        for trial in guarantee.trials(rows.label, rows.truth, rows.accepted, classes):
            settled = (rows.truth != UNLABELLED) | (trial.rows & ~trial.at_risk)
            waiting = ~settled & (trial.rows | guarantee.counts_referred)
            tried = settled & trial.rows
            failed = tried & trial.failed
            kept = tried | waiting
            referred = ~rows.accepted
            masks = tried, failed, waiting, waiting & trial.at_risk, waiting & referred, referred
            columns = rows.position[kept], failed[kept], tried[kept]
            counts = Counts(*(int(mask.sum()) for mask in masks))
            tests.append(Stretch(trial.words, guarantee.rate, after, *columns, counts))
    return tests


def summaries(promises: Sequence[Stretch], last: int) -> Summaries:
    return np.array([stretch.summary(last) for stretch in promises], dtype=SUMMARY)


@dataclass(frozen=True)
class Trouble:
    position: int  # from about which errors ran high
    labels: int  # since then
    errors: int


def trouble_in_order(
    blocks: Summaries, read: Callable[[int], Stretch], delta: float
) -> Trouble | None:
    """Test a promise after every row. Only a block that could hold the alarm is read."""
    before = np.vstack([np.zeros(len(ODDS_RATIOS)), np.cumsum(blocks["gain"], axis=0)])
    carried = (
        np.logaddexp.accumulate(np.vstack([_NO_WEALTH, blocks["wealth"] - before[1:]])) + before
    )
    at_most = mixed(np.logaddexp(carried[:-1] + blocks["peak_gain"], blocks["peak_wealth"])) + 1
    for block in np.flatnonzero(at_most >= 1 / delta).tolist():
        path, wealth, unspent = read(block).along(carried[block])
        reached = mixed(wealth) + unspent[1:] >= 1 / delta
        if reached.any():
            path = path[: reached.argmax() + 2]
            lows = before[: block + 1] + np.vstack([blocks["lowest"][:block], path.min(axis=0)])
            rival = int((before[block] + path[-1] - lows.min(axis=0)).argmax())
            first = int(lows[:, rival].argmin())
            path = path if first == block else read(first).along(_NO_WEALTH)[0]
            later = blocks["counts"][first + 1 :, :2].sum(axis=0)
            return _since(read(first), int(path[:, rival].argmin()), *later.tolist())
    return None


def trouble_in_any_order(stretch: Stretch, delta: float) -> Trouble | None:
    """Test a promise on the totals alone. The order only describes where the errors lie."""
    path = log_ratios(stretch.failed, stretch.rate)
    if mixed(path[-1]) < 1 / delta:
        return None
    rival = int((path - np.minimum.accumulate(path)).max(axis=0).argmax())
    return _since(stretch, int(path[:, rival].argmin()), 0, 0)


def _since(stretch: Stretch, start: int, labels: int, errors: int) -> Trouble:
    position = np.r_[stretch.position, stretch.position[-1:] + 1, stretch.after + 1][start]
    counts = (int(rows[start:].sum()) for rows in (stretch.settled, stretch.failed))
    return Trouble(int(position), labels + next(counts), errors + next(counts))
