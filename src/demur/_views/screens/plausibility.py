"""How unusual a view's reading is by itself, whatever the other views say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from demur._core.arrays import Floats, Ints, Matrix, padded, squared_norms
from demur._views.subspace import Subspace

# The statistics are logarithms of squared distances, so this is a change of about 2%.
_LEAST_SPREAD = 0.04
_OFF_SUBSPACE = 1


@dataclass(frozen=True)
class ViewGeometry:
    """Where one view's clean rows lie: the subspace, and each class's place in it."""

    subspace: Subspace
    whitening: Floats  # by the covariance within classes
    class_means: Floats  # whitened

    @classmethod
    def fit(cls, x: Matrix, y: Ints, rng: np.random.Generator) -> "ViewGeometry":
        subspace = Subspace.fit(x, rng)
        coordinates = subspace.read(x)[0]
        classes = np.unique(y, return_inverse=True)[1]
        means = np.stack([coordinates[classes == k].mean(axis=0) for k in range(classes.max() + 1)])
        within = coordinates - means[classes]
        floor = 0.05 * subspace.variances + 0.003 * subspace.variances.mean()
        covariance = within.T @ within / len(y) + np.diag(floor)
        whitening = linalg.inv(linalg.cholesky(covariance))
        return cls(subspace, whitening, means @ whitening)


class Geometries:
    """The geometries of all views as one stack, so that a row costs few calls."""

    def __init__(self, views: Sequence[ViewGeometry]) -> None:
        self.subspaces = [view.subspace for view in views]
        self._whitening = padded([view.whitening for view in views])
        self._means = padded([2 * view.class_means for view in views])
        self._norms = padded([squared_norms(view.class_means) for view in views], np.inf)[..., None]
        self._ranks = np.array([[len(view.whitening)] for view in views])
        spreads = [
            (subspace.variances.sum(), subspace.centre @ subspace.centre)
            for subspace in self.subspaces
        ]
        floors = [
            (0.5, 0.01 * variance, 0.02 * variance, 0.002 * (variance + centre))
            for variance, centre in spreads
        ]
        self._floors = np.array(floors).T[..., None]

    def measure(self, views: Sequence[Matrix], seen_share: Floats) -> tuple[Floats, Floats]:
        """Return (views, rows, rank) coordinates, and (rows, views, 4) log distances.

        They are: to the nearest class, off the subspace, from the centre and from zero.
        `seen_share` is the share of a row's cells that were not filled in.
        """
        shape = len(views), len(seen_share)
        coordinates = np.zeros((*shape, self._whitening.shape[1]))
        distances = np.empty((4, *shape))
        for view, (subspace, x) in enumerate(zip(self.subspaces, views, strict=True)):
            projected, distances[2, view], distances[3, view] = subspace.read(x)
            coordinates[view, :, : projected.shape[1]] = projected
        white = coordinates @ self._whitening
        inside = np.vecdot(coordinates, coordinates)
        nearest = (self._norms - self._means @ white.mT).min(axis=1)
        distances[0] = np.maximum(nearest + np.vecdot(white, white), 0) / self._ranks
        distances[1] = (
            np.maximum(distances[2] - inside, 0) / np.where(seen_share > 0, seen_share, 1).T
        )
        distances[2] = inside + distances[1]
        return coordinates, np.log(distances + self._floors).T

    def apart(self, coordinates: Floats) -> list[Floats]:
        return [
            projected[:, :rank] for projected, (rank,) in zip(coordinates, self._ranks, strict=True)
        ]


@dataclass(frozen=True)
class NormalRange:
    """Turns statistics into two-sided distances from normal, in Gaussian-like units."""

    centre: Floats
    above: Floats
    below: Floats

    @classmethod
    def fit(cls, statistics: Floats, y: Ints) -> "NormalRange":
        # Classes count alike, so that a rare one is not taken for a fault.
        weights = 1 / np.maximum(np.bincount(y), 5)[y]
        levels = (0.005, 0.05, 0.5, 0.95, 0.995)
        lowest, low, centre, high, highest = np.quantile(
            statistics, levels, axis=0, weights=weights, method="inverted_cdf"
        )
        # The far quantile covers discrete views, where most rows share one value.
        above = np.maximum((high - centre) / 1.645, (highest - centre) / 3.5)
        below = np.maximum((centre - low) / 1.645, (centre - lowest) / 3.5)
        caution = 1 + 10 / len(y)  # few rows understate the spread
        above, below = caution * np.maximum([above, below], _LEAST_SPREAD)
        return cls(centre, above, below)

    def distances(self, statistics: Floats) -> Floats:
        gap = statistics - self.centre
        return np.asarray(np.maximum(gap / self.above, -gap / self.below))


def severity_of(distances: Floats) -> Floats:
    """Return how far a view is from anything that its head could be trusted on."""
    # Faint noise shows hugely off the subspace of a smooth view, yet hardly disturbs its head.
    distances = distances.copy("K")
    distances[..., _OFF_SUBSPACE] = np.log1p(distances[..., _OFF_SUBSPACE])
    return np.asarray(distances.max(axis=-1))
