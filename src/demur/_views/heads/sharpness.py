"""From heads' scores to support, log(1 + e/K), by a sharpness fitted on held-out scores."""

from collections.abc import Callable

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, log_normalised
from demur._core.loglinear import fit_log_linear

# Regression scores are too noisy near probability zero to take their logarithm as it is.
_SOFTENING = 0.02
_START = np.array([2.0, 0.5])
_PENALTY = np.array([0.02, 3.0])
# Even a view that the others make redundant must be able to classify once it is alone.
_LOWEST = (0.3, 0.05)


def _logarithmic(scores: Floats, prior: Floats) -> Floats:
    softening = np.minimum(_SOFTENING, prior)
    return np.asarray(np.log((np.maximum(scores + prior, 0) + softening) / (prior + softening)))


def _terms(scores: Floats, prior: Floats) -> Floats:
    """Return a linear and a logarithmic term, both zero where the scores are."""
    return np.stack([scores, _logarithmic(scores, prior)])


def single_view_loss(scores: Floats, y: Ints, prior: Floats) -> float:
    terms = _terms(scores, prior)
    return fit_log_linear(terms, y, start=_START, penalty=_PENALTY, offset=np.log(prior))[1]


def lone_sharpness(scores: Floats, y: Ints, prior: Floats) -> Floats:
    """Return the weights of the two terms, for a head that decides by itself."""
    terms = _terms(scores, prior)
    return fit_log_linear(terms, y, start=_START, penalty=_PENALTY, offset=np.log(prior))[0]


def lone_log_probabilities(scores: Floats, sharpness: Floats, prior: Floats) -> Floats:
    return log_normalised(np.tensordot(sharpness, _terms(scores, prior), 1) + np.log(prior))


def calibrated(scores: Floats, y: Ints, prior: Floats) -> Callable[[Floats], Floats]:
    """Return what turns such scores into log probabilities."""
    sharpness = lone_sharpness(scores, y, prior)
    return lambda new: lone_log_probabilities(new, sharpness, prior)


def single_view_losses(scores: Floats, y: Ints, prior: Floats) -> Floats:
    """Return each row's log loss."""
    return np.asarray(-calibrated(scores, y, prior)(scores)[np.arange(len(y)), y])


def fit_sharpness(
    scores: Floats,
    present: Mask,
    y: Ints,
    prior: Floats,
    row_weights: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Return (views, 2) weights of the two terms, fitted for the product of all views.

    Each row is also seen with views dropped, so that no view leans on another being there.
    """
    n_views = present.shape[1]
    kept = np.concatenate([present, present & (rng.random(present.shape) < 0.6)])
    # Fewer views overlap less in what they know, so each may speak a little louder.
    boost = kept * (n_views / np.maximum(kept.sum(axis=1, keepdims=True), 1)) ** 0.3
    terms = np.tile(_terms(scores, prior), (1, 2, 1, 1)) * boost[..., None]
    weights, _ = fit_log_linear(
        terms.transpose(2, 0, 1, 3).reshape(2 * n_views, len(kept), -1),
        np.tile(y, 2),
        start=np.tile(_START, n_views),
        penalty=np.tile(_PENALTY, n_views),
        offset=np.log(prior),
        lowest=_LOWEST * n_views,
        row_weights=np.tile(row_weights, 2) / 2,
    )
    return weights.reshape(n_views, 2)


def support_of(scores: Floats, sharpness: Floats, prior: Floats) -> Floats:
    """Return support of shape (rows, views, classes), zero for each view's weakest class."""
    logits = scores * sharpness[:, :1] + _logarithmic(scores, prior) * sharpness[:, 1:]
    return np.asarray(logits - logits.min(axis=-1, keepdims=True))
