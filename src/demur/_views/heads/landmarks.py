"""Keep as few of a kernel head's landmarks as its held-out scores allow."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from demur._core.arrays import Floats, Ints

Head = TypeVar("Head")
_SIZES = (105, 140, 200, 280, 400, 560, 800)
_LEAST_SAVING = 3  # times fewer landmarks
_TOLERANCE = 0.005  # Kullback-Leibler, between held-out class probabilities
_MOST_VIEWS = 6


def _pivots(gram: Floats, weights: Floats, most: int, rng: np.random.Generator) -> Iterator[int]:
    """Randomly pivoted Cholesky: draw rows by weight, and by what is still unexplained."""
    factor, unexplained = np.empty((most, len(gram)), gram.dtype), np.ones(len(gram))
    for step in range(most):
        chances = np.cumsum(np.maximum(unexplained, 0) * weights)
        if not chances[-1] > 0:
            return
        yield (pivot := int(np.searchsorted(chances, rng.random() * chances[-1])))
        column = gram[pivot] - factor[:step, pivot] @ factor[:step]
        factor[step] = column / np.sqrt(max(column[pivot], 1e-5))
        unexplained -= factor[step] ** 2
        unexplained[pivot] = 0


def tolerance_among(n_views: int) -> float:
    """Return how far one head may stray. Among several views, such errors tend to cancel."""
    return _TOLERANCE * min(n_views, _MOST_VIEWS)


def first_close_head(
    gram: Floats,
    weights: Floats,
    fit_on: Callable[[Ints], tuple[Head, float]],
    rng: np.random.Generator,
) -> Head | None:
    """Try ever more landmarks. `fit_on` also says how far its head strays, in tolerances."""
    sizes = [size for size in _SIZES if _LEAST_SAVING * size <= len(gram)]
    order, kept, needed = _pivots(gram, weights, max(sizes, default=0), rng), list[int](), 0.0
    for size in (size for size in sizes if size >= needed):
        if not (kept := [*kept, *islice(order, size - len(kept))]):
            break
        head, excess = fit_on(np.sort(kept))
        if excess <= 1:
            return head
        needed = size * excess**0.7  # it seldom falls faster
    return None
