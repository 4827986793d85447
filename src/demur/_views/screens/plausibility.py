"""How unusual a view's reading is by itself, whatever the other views say."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from demur._core.arrays import Floats, Ints, Matrix, largest, squared_norms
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

    def measure(self, x: Matrix, seen_share: Floats) -> tuple[Floats, Floats]:
        """Return each row's coordinates, and four log distances.

        They are: to the nearest class, off the subspace, from the centre and from zero.
        `seen_share` is the share of a row's cells that were not filled in.
        """
        coordinates, from_centre, from_zero = self.subspace.read(x)
        white = coordinates @ self.whitening
        nearest = -largest(white @ (2 * self.class_means.T) - squared_norms(self.class_means))
        to_class = np.maximum(nearest + squared_norms(white), 0) / white.shape[1]
        inside = squared_norms(coordinates)
        off = np.maximum(from_centre - inside, 0) / seen_share
        spread = self.subspace.variances.sum()
        distances = (
            to_class + 0.5,
            off + 0.01 * spread,
            inside + off + 0.02 * spread,
            from_zero + 0.002 * (spread + self.subspace.centre @ self.subspace.centre),
        )
        return coordinates, np.log(np.column_stack(distances))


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
    harmful = largest(np.delete(distances, _OFF_SUBSPACE, axis=-1))
    return np.asarray(np.maximum(harmful, np.log1p(distances[..., _OFF_SUBSPACE])))
