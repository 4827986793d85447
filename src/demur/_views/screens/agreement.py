"""Whether a view's features belong with the other views' features, pair by pair.

A swapped or misaligned view looks normal alone. What gives it away is that it is independent of
the views that it usually correlates with. Pairs, unlike one joint model, cost nothing extra when
views are missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg

from demur._core.arrays import Floats, Ints, Mask, padded, row_blocks
from demur._core.caches import WithoutCaches

MAX_PARTNERS = 5
MAX_CULPRITS = 3
_DEGREES_OF_FREEDOM = 4
_SUSPICIOUS = 1.5
_WIDE = 16  # correlations
_FARTHEST = 1e12  # which float32 can square
_BLOCK_CELLS = 120_000  # that stay in the processor's cache


@dataclass(frozen=True)
class Pair:
    """The canonical correlations of two views' coordinates."""

    first: int
    second: int
    first_directions: Floats
    second_directions: Floats
    correlations: Floats

    @classmethod
    def fit(cls, first: int, second: int, coordinates: Sequence[Floats], present: Mask) -> "Pair":
        both = present[:, first] & present[:, second]
        a = coordinates[first][both]
        b = coordinates[second][both]
        n_rows = max(len(a), 1)
        white_a = _whitening(a)
        white_b = _whitening(b)
        cross = (a @ white_a).T @ (b @ white_b) / n_rows
        left, singular, right = np.linalg.svd(cross, full_matrices=False)
        # Remove the correlation that independent columns would show by chance.
        chance = (np.sqrt(a.shape[1]) + np.sqrt(b.shape[1])) ** 2 / n_rows
        squared = singular**2 - chance / 2 * (1 - np.minimum(singular, 1) ** 2)
        kept = squared > 0.01
        correlations = np.minimum(np.sqrt(squared[kept]), 0.97)
        return cls(first, second, white_a @ left[:, kept], white_b @ right[kept].T, correlations)

    @property
    def information(self) -> float:
        return float(-np.log1p(-(self.correlations**2)).sum() / 2)


def _whitening(x: Floats) -> Floats:
    covariance = x.T @ x / max(len(x), 1)
    ridge = 0.01 * np.trace(covariance) / len(covariance) + 1e-9
    return np.asarray(linalg.inv(linalg.cholesky(covariance + ridge * np.eye(len(covariance)))))


@dataclass(frozen=True)
class Partners(WithoutCaches):
    """For each view, the views that it is compared with."""

    views: Ints  # (views, partners)
    pairs: list[Pair]

    @classmethod
    def fit(
        cls, coordinates: Sequence[Floats], present: Mask, views: Ints | None = None
    ) -> "Partners":
        """Take each view's most informative partners, unless `views` names them."""
        n_views = len(coordinates)
        wanted = set(combinations(range(n_views), 2)) if views is None else _links(views)
        pairs = {link: Pair.fit(*link, coordinates, present) for link in wanted}
        if views is None:
            information = -np.eye(n_views)
            for (first, second), pair in pairs.items():
                information[first, second] = information[second, first] = pair.information
            views = np.argsort(-information, axis=1)[:, : min(MAX_PARTNERS, n_views - 1)]
        return cls(views, [pairs[link] for link in sorted(_links(views))])

    @cached_property
    def _stacked(self) -> tuple[Ints, Floats, Floats, Floats, Floats, Floats, Ints]:
        """The pairs as one array for each field, and the pair at each of a view's partners."""
        pairs = self.pairs
        correlations = padded([pair.correlations for pair in self.pairs])[:, None]
        directions = padded(
            [side for p in pairs for side in (p.first_directions, p.second_directions)]
        )
        # Narrow views stay in float64, in which their equal readings tie in any batch.
        kind = np.float32 if directions.shape[2] >= _WIDE else np.float64
        at = {(pair.first, pair.second): position for position, pair in enumerate(pairs)}
        rows = enumerate(self.views.tolist())
        return (
            np.array([[pair.first, pair.second] for pair in pairs]).ravel(),
            directions.astype(kind),
            correlations.astype(kind),
            ((1 - correlations**2) ** -0.5).astype(kind),
            np.array([[_DEGREES_OF_FREEDOM / 2 + len(pair.correlations)] for pair in pairs]),
            np.array([[pair.information] for pair in pairs]),
            np.array(
                [[at[min(view, p), max(view, p)] for p in partners] for view, partners in rows]
            ),
        )

    def discord(self, coordinates: Floats) -> Floats:
        """Return (rows, views, partners) log likelihood ratios of independent to paired.

        They have Student's tails. `coordinates` are (views, rows, rank), filled up with zeros.
        """
        discord = np.empty((coordinates.shape[1], *self.views.shape), order="F")
        if not self.pairs:
            return discord
        views, directions, correlations, scales, powers, information, slots = self._stacked
        coordinates = coordinates.clip(-_FARTHEST, _FARTHEST).astype(directions.dtype, copy=False)
        for rows in row_blocks(len(discord), _BLOCK_CELLS // (len(views) * directions.shape[1])):
            both = coordinates[views, rows, : directions.shape[1]] @ directions
            norms = np.einsum("vnk,vnk->vn", both, both)
            unexplained = both[1::2]
            unexplained -= np.multiply(both[::2], correlations, out=both[::2])
            unexplained *= scales
            left = np.einsum("vnk,vnk->vn", unexplained, unexplained)
            shared = _DEGREES_OF_FREEDOM + norms[::2]
            ratio = (shared + left) / (shared + norms[1::2])
            discord[rows] = (powers * np.log(ratio) - information)[slots].transpose(2, 0, 1)
        return discord


def _links(views: Ints) -> set[tuple[int, int]]:
    return {(min(v, p), max(v, p)) for v, row in enumerate(views.tolist()) for p in row}


@dataclass(frozen=True)
class UsualDiscord:
    """Standardises a view's summed discord, for whichever of its partners can be asked."""

    partners: Ints
    mean: Floats  # (views, partners)
    covariance: Floats  # (views, partners, partners)

    @classmethod
    def fit(cls, partners: Ints, discord: Floats, present: Mask) -> "UsualDiscord":
        seen = (present[:, :, None] & present[:, partners]).astype(float)
        mean = (discord * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        centred = (discord - mean) * seen
        counts = np.maximum(np.einsum("nvp,nvq->vpq", seen, seen), 1)
        return cls(partners, mean, np.einsum("nvp,nvq->vpq", centred, centred) / counts)

    def disagreement(self, discord: Floats, trusted: Mask) -> Floats:
        """Return (rows, views) standard scores, not counting discord with a likelier culprit."""
        trusted = trusted.copy()
        total, scores = self._summed(discord, trusted)
        rows = np.flatnonzero((scores > _SUSPICIOUS).any(axis=1))
        for _ in range(MAX_CULPRITS if len(rows) else 0):
            suspects = np.where(trusted[rows] & (scores[rows] > _SUSPICIOUS), total[rows], -np.inf)
            # Between the last two views, the fault cannot be pinned on one.
            has_culprit = np.isfinite(suspects).any(axis=1) & (trusted[rows].sum(axis=1) > 2)
            rows = rows[has_culprit]
            if not len(rows):
                break
            trusted[rows, suspects[has_culprit].argmax(axis=1)] = False
            total[rows], scores[rows] = self._summed(discord[rows], trusted[rows])
        return scores

    def _summed(self, discord: Floats, trusted: Mask) -> tuple[Floats, Floats]:
        asked = trusted[:, self.partners].astype(float)
        total = np.einsum("nvp,nvp->nv", discord, asked)
        by_view = asked.transpose(1, 0, 2)
        variance = np.einsum("vnp,vnp->nv", by_view @ self.covariance, by_view)
        expected = np.einsum("nvp,vp->nv", asked, self.mean)
        return total, (total - expected) / np.sqrt(np.maximum(variance, 0) + 0.1)
