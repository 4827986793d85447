"""Which decided rows an audit may count: a random sample, with one row of each group."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
import scipy

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.labels import UNLABELLED
from demur._core.time_series import memory_of, neighbour_likeness, spacing_for, spell_length

NO_MARKING = -1
MEASURED_ROWS = 1024
_FIRST_MEASUREMENT = 32
_PIECE_ROWS = 256


def public_draws(names: Iterable[object], seed: int) -> Floats:
    """Return a uniform number for each row, which its name and the seed alone decide."""
    digests = (blake2b(f"{seed} {name}".encode(), digest_size=8).digest() for name in names)
    return np.asarray(np.frombuffer(b"".join(digests), dtype="<u8") / 2.0**64)


def choice_draws(names: Iterable[object]) -> Floats:
    """Like `public_draws`, and independent of the marks, whose seeds are not negative."""
    return public_draws(names, -1)


def second_opinion_draws(numbers: Iterable[int]) -> Floats:
    """Like `public_draws`, and independent of the marks, the choices and any label."""
    return public_draws(numbers, -2)


@dataclass(frozen=True)
class DecidedRows:
    """Rows of one certificate, in an order that does not depend on how they turned out."""

    position: Ints  # from 1, rising
    label: Ints
    truth: Ints
    accepted: Mask
    mark: Ints  # 1 or 0 where accepted rows were marked at random, else NO_MARKING
    segment: Ints  # among the certificate's, and negative for none

    def take(self, rows: Ints | Mask) -> "DecidedRows":
        return DecidedRows(*(column[rows] for column in vars(self).values()))

    def sampled(self) -> Mask:
        """Return the marked rows, and referred rows at the same rate, those with labels first."""
        labelled = self.truth != UNLABELLED
        referred = np.flatnonzero(~self.accepted)
        sample = self.accepted & np.where(self.mark == NO_MARKING, labelled, self.mark == 1)
        if not self.accepted.any():
            return np.asarray(labelled)
        luck = np.random.default_rng(0).random(len(referred)) + ~labelled[referred]
        n_referred = -(-len(referred) * sample.sum() // self.accepted.sum())
        sample[referred[np.argsort(luck)[:n_referred]]] = True
        return np.asarray(sample)

    def sample(self, groups: Labels | None, draws: Floats, most: int) -> "DecidedRows":
        """Keep up to `most` sampled rows. A group has one chance to be among them, at any size."""
        rows = np.arange(len(draws)) if groups is None else one_of_each_group(groups, draws)
        rows = rows[np.argsort(draws[rows])]
        rows = rows[self.take(rows).sampled()]
        if len(rows) > most:  # by draws of their own, since those of large groups are lower
            rows = np.random.default_rng(0).permutation(rows)[:most]
        kept = self.take(np.sort(rows))
        return replace(kept, mark=np.ones_like(kept.mark))


def one_of_each_group(groups: Labels, draws: Floats) -> Ints:
    """Return the row of each group with the lowest draw. A row with no group could be of any."""
    order = np.argsort(draws)
    order = order[groups[order] != ""]
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def last_measurement(rows_before: int) -> int:
    """Return after how many rows a stream's memory was last measured: 0, 32, 64, 128, ..."""
    if rows_before < _FIRST_MEASUREMENT:
        return 0
    return max(1 << (rows_before.bit_length() - 1), rows_before // MEASURED_ROWS * MEASURED_ROWS)


def next_measurement(measured_at: int) -> int:
    return measured_at + min(max(measured_at, _FIRST_MEASUREMENT), MEASURED_ROWS)


def spacing_shown_by(score: Floats) -> float:
    """Return the spacing that a stream's scores call for. One sudden change is no memory."""
    ranks = scipy.stats.rankdata(score, nan_policy="omit")[:, None]
    if not neighbour_likeness(ranks).any():
        return 1.0
    pieces = np.array_split(ranks, max(len(ranks) // _PIECE_ROWS, 1))
    lengths = [spell_length(piece[:, 0], memory_of(piece)[0]) for piece in pieces]
    return spacing_for(float(np.median(lengths)))


def spaced(numbers: Ints, spacing: Floats, last: int) -> Mask:
    """Return the rising numbers that are at least their spacing past the last one returned."""
    kept = np.zeros(len(numbers), dtype=bool)
    for row, (number, gap) in enumerate(zip(numbers.tolist(), spacing.tolist(), strict=True)):
        if not last or number - last >= gap:
            kept[row] = True
            last = number
    return kept
