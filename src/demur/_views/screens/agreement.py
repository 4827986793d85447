"""Whether a view's features belong with the other views' features, pair by pair.

A swapped or misaligned view looks normal alone. What gives it away is that it is independent of
the views that it usually correlates with. Pairs, unlike one joint model, cost nothing extra when
views are missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg

from demur._core.arrays import Floats, Ints, Mask, squared_norms

MAX_PARTNERS = 5
MAX_CULPRITS = 3
_DEGREES_OF_FREEDOM = 4
_SUSPICIOUS = 1.5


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
        a, b = coordinates[first][both], coordinates[second][both]
        n_rows = max(len(a), 1)
        white_a, white_b = _whitening(a), _whitening(b)
        cross = (a @ white_a).T @ (b @ white_b) / n_rows
        left, found, right = np.linalg.svd(cross, full_matrices=False)
        # Remove the correlation that independent columns would show by chance.
        chance = (np.sqrt(a.shape[1]) + np.sqrt(b.shape[1])) ** 2 / n_rows
        squared = found**2 - chance / 2 * (1 - np.minimum(found, 1) ** 2)
        kept = squared > 0.01
        correlations = np.minimum(np.sqrt(squared[kept]), 0.97)
        return cls(first, second, white_a @ left[:, kept], white_b @ right[kept].T, correlations)

    @property
    def information(self) -> float:
        return float(-np.log1p(-(self.correlations**2)).sum() / 2)

    def discord(self, coordinates: Sequence[Floats]) -> Floats:
        """Return the log likelihood ratio of independent to paired, with Student's tails."""
        a = coordinates[self.first] @ self.first_directions
        b = coordinates[self.second] @ self.second_directions
        unexplained = (b - self.correlations * a) / np.sqrt(1 - self.correlations**2)
        shared = _DEGREES_OF_FREEDOM + squared_norms(a)
        ratio = (shared + squared_norms(unexplained)) / (shared + squared_norms(b))
        power = _DEGREES_OF_FREEDOM / 2 + len(self.correlations)
        return np.asarray(power * np.log(ratio) - self.information)


def _whitening(x: Floats) -> Floats:
    covariance = x.T @ x / max(len(x), 1)
    ridge = 0.01 * np.trace(covariance) / len(covariance) + 1e-9
    return np.asarray(linalg.inv(linalg.cholesky(covariance + ridge * np.eye(len(covariance)))))


@dataclass(frozen=True)
class Partners:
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

    def discord(self, coordinates: Sequence[Floats]) -> Floats:
        """Return (rows, views, partners) log likelihood ratios."""
        by_link = {(pair.first, pair.second): pair.discord(coordinates) for pair in self.pairs}
        discord = np.empty((len(coordinates[0]), *self.views.shape))
        for (view, slot), partner in np.ndenumerate(self.views):
            discord[:, view, slot] = by_link[min(view, partner), max(view, partner)]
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
        rows = np.arange(len(trusted))
        for _ in range(MAX_CULPRITS):
            suspects = np.where(trusted[rows] & (scores[rows] > _SUSPICIOUS), total[rows], -np.inf)
            # Between the last two views, the fault cannot be pinned on one.
            found = np.isfinite(suspects).any(axis=1) & (trusted[rows].sum(axis=1) > 2)
            if not len(rows := rows[found]):
                break
            trusted[rows, suspects[found].argmax(axis=1)] = False
            total[rows], scores[rows] = self._summed(discord[rows], trusted[rows])
        return scores

    def _summed(self, discord: Floats, trusted: Mask) -> tuple[Floats, Floats]:
        asked = trusted[:, self.partners].astype(float)
        total = np.einsum("nvp,nvp->nv", discord, asked)
        by_view = asked.transpose(1, 0, 2)
        variance = np.einsum("vnp,vnp->nv", by_view @ self.covariance, by_view)
        expected = np.einsum("nvp,vp->nv", asked, self.mean)
        return total, (total - expected) / np.sqrt(np.maximum(variance, 0) + 0.1)
