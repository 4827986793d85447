"""Blocks of columns that move together. When they fail together, they vouch for each other."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from demur._core.arrays import Floats, Ints, Mask, members, squared_norms

_CORRELATIONS = (0.9, 0.7, 0.5)  # on average, within a block
_MOST_CHANNELS = 3000
_MOST_BLOCKS = 200
_LEAST_LIMIT = 5.5
_BEYOND_CLEAN = 1.3


@dataclass(frozen=True)
class Blocks:
    members: Mask  # (blocks, channels)
    contrasts: Floats  # (channels, blocks): how far each has moved, given all other columns
    usual: Floats  # the highest median shift within a class, in standard errors
    limits: Floats  # on one row's

    @classmethod
    def fit(cls, z: Floats, loadings: Floats, noise: Floats, y: Ints) -> "Blocks | None":
        """Return the blocks in `z`, the training rows' normal scores, if there are any."""
        if not 3 < len(noise) <= _MOST_CHANNELS:
            return None
        unit = loadings / np.sqrt(squared_norms(loadings) + noise)[:, None]
        correlations = unit @ unit.T
        tree = linkage(
            1 - np.abs(correlations[np.triu_indices(len(noise), 1)]).clip(0, 1), "average"
        )
        clusters = (members(fcluster(tree, 1 - least, "distance")) for least in _CORRELATIONS)
        blocks = {
            tuple(block)
            for level in clusters
            for block in level
            if 1 < len(block) <= len(noise) / 2
        }
        if not blocks:
            return None
        shifts = np.zeros((len(noise), min(len(blocks), _MOST_BLOCKS)))
        for shift, block in zip(shifts.T, sorted(blocks, key=lambda b: (-len(b), b)), strict=False):
            shift[list(block)] = np.where(correlations[block[0], list(block)] < 0, -1, 1)
        # The inverse covariance times each shift, by Woodbury's identity.
        weighted = loadings / noise[:, None]
        inner = np.eye(loadings.shape[1]) + loadings.T @ weighted
        contrasts = shifts / noise[:, None] - weighted @ np.linalg.solve(inner, weighted.T @ shifts)
        errors = np.abs(np.nan_to_num(z) @ contrasts)
        spread = np.maximum(np.sqrt((errors**2).mean(axis=0)), 1e-9)
        usual = np.max([np.median(errors[rows], axis=0) for rows in members(y)], axis=0) / spread
        reached = np.quantile(errors, 0.999, axis=0, method="higher") / spread
        return cls(
            shifts.T != 0,
            contrasts / spread,
            usual,
            np.maximum(_LEAST_LIMIT, _BEYOND_CLEAN * reached),
        )

    def errors(self, z: Floats) -> Floats:
        return np.asarray(np.abs(np.where(z == z, z, 0) @ self.contrasts))
