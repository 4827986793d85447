"""The most wrong rows that a review can have left unseen. docs/proofs.md has the theorem."""

import math
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Mask


def charge(stake: Floats | float, chance: Floats) -> Floats:
    """Return -log(1 - (1 - exp(-stake)) / chance), the first term of d in docs/proofs.md."""
    return np.asarray(-np.log1p(np.expm1(-stake) / chance))


@dataclass(frozen=True)
class Evidence:
    """The unseen rows hold fewer than `charges / stakes` wrong ones."""

    stakes: float
    charges: float

    @classmethod
    def of(
        cls, stakes: Floats, level: float, rounds: Ints, chance: Floats, is_known: Mask
    ) -> "Evidence":
        """Take the rows that are wrong or, if not `is_known`, may be.

        Each has the round in which it left the unseen rows, counted from 1, and the chance with
        which it was drawn: NaN if it was not. `stakes` has one for each round.
        """
        stakes = np.r_[0.0, stakes]
        drawn = np.where(np.isnan(chance), 0, charge(stakes[rounds], chance))
        # Each round up to its own has counted it among the unseen rows, which it no longer is.
        charges = drawn - np.cumsum(stakes)[rounds]
        # A label that nobody asked for may come from anywhere, so it earns no credit.
        is_trusted = is_known & ~np.isnan(chance)
        charges = np.where(is_trusted, charges, np.maximum(charges, 0))
        return cls(float(stakes.sum()), math.fsum(charges.tolist()) - math.log1p(-level))

    def most_wrong(self, n_unseen: int) -> int:
        if self.charges >= self.stakes * n_unseen or not self.stakes:
            return n_unseen
        return max(math.floor(self.charges / self.stakes + 1e-9), 0)
