"""Tell blank images, and images unlike any that were trained on, from their pixels alone."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from demur._core.arrays import Floats, Ints, Mask, squared_norms
from demur.torch._images.twins import shrunk

BLANK = "blank"
UNLIKE = "unlike any image that was trained on"
_SIDE = 16
_RANK = 24
_MOST_IMAGES = 4000
# past the training range: as a share of it, and in log units
_MARGIN = 0.1
_LEAST_MARGIN = 0.25


def is_blank(pixels: Ints) -> Mask:
    flat = pixels.reshape(len(pixels), 3, -1)
    top = flat.max(axis=2).astype(int)
    return np.asarray((top - flat.min(axis=2) <= np.maximum(top // 100, 1)).all(axis=1))


@dataclass(frozen=True)
class NormalImages:
    centre: Floats
    directions: Floats
    scales: Floats
    ranges: Floats  # (2, statistics)

    @classmethod
    def fit(cls, pixels: Ints) -> "NormalImages":
        pixels = pixels[:: 1 + len(pixels) // _MOST_IMAGES]
        # Half the images only set the ranges, since new ones lie further out than fitted ones.
        points = shrunk(pixels[::2], _SIDE).reshape(len(pixels[::2]), -1).astype(float)
        centre = points.mean(axis=0)
        rank = max(1, min(_RANK, len(points) // 4))
        _, singular, directions = randomized_svd(points - centre, rank, random_state=0)
        scales = singular / np.sqrt(len(points)) + 1e-6
        normal = cls(centre, directions.T.copy(), scales, np.empty(0))
        statistics = normal._statistics(pixels)
        low, high = np.quantile(statistics, [0.005, 0.995], axis=0)
        caution = 1 + 200 / len(pixels)  # few images understate the range
        margin = caution * np.maximum(_MARGIN * (high - low), _LEAST_MARGIN)
        # Being nearer than usual to the training images is no fault.
        return replace(
            normal, ranges=np.array([np.r_[-np.inf, -np.inf, (low - margin)[2:]], high + margin])
        )

    def _statistics(self, pixels: Ints) -> Floats:
        """Return the logarithms of: distances in and off the subspace, grain, and brightness."""
        small = shrunk(pixels, _SIDE)
        fine = shrunk(pixels, 4 * _SIDE)
        points = small.reshape(len(small), -1) - self.centre
        inside = points @ self.directions
        off = np.maximum(squared_norms(points) - squared_norms(inside), 0) / points.shape[1]
        grain = sum(np.abs(np.diff(fine, axis=axis)).mean(axis=(1, 2, 3)) for axis in (2, 3))
        distances = np.sqrt([squared_norms(inside / self.scales) + inside.shape[1], off])
        return np.asarray(
            np.log(np.column_stack([*distances, grain, small.mean(axis=(1, 2, 3))]) + 1e-4)
        )

    def is_unlike(self, pixels: Ints) -> Mask:
        statistics = self._statistics(pixels)
        return np.asarray(
            ((statistics < self.ranges[0]) | (statistics > self.ranges[1])).any(axis=1)
        )


def oddities(pixels: Ints, normal: NormalImages | None) -> list[str]:
    """Return why each image is not to be trusted, or ""."""
    unlike = normal.is_unlike(pixels) if normal else np.zeros(len(pixels), dtype=bool)
    return list(np.where(is_blank(pixels), BLANK, np.where(unlike, UNLIKE, "")).tolist())
