"""From heads' scores to support, log(1 + e/K), by a sharpness fitted on held-out scores."""

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, largest, log_normalised
from demur._core.loglinear import fit_log_linear

# Regression scores are too noisy near probability zero to take their logarithm as it is.
_SOFTENING = 0.02
_START = np.array([2.0, 0.5])
_PENALTY = np.array([0.02, 3.0])
# Even a view that the others make redundant must be able to classify once it is alone.
_LOWEST = (0.3, 0.05)


def _terms(scores: Floats, prior: Floats) -> Floats:
    """Return a linear and a logarithmic term, both zero where the scores are."""
    softening = np.minimum(_SOFTENING, prior)
    ratio = (np.maximum(scores + prior, 0) + softening) / (prior + softening)
    return np.stack([scores, np.log(ratio)])


def single_view_loss(scores: Floats, y: Ints, prior: Floats) -> float:
    terms = _terms(scores, prior)
    return fit_log_linear(terms, y, start=_START, penalty=_PENALTY, offset=np.log(prior))[1]


def single_view_losses(scores: Floats, y: Ints, prior: Floats) -> Floats:
    """Return each row's log loss."""
    terms = _terms(scores, prior)
    weights = fit_log_linear(terms, y, start=_START, penalty=_PENALTY, offset=np.log(prior))[0]
    log_probabilities = log_normalised(np.tensordot(weights, terms, 1) + np.log(prior))
    return np.asarray(-log_probabilities[np.arange(len(y)), y])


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
    linear, logarithmic = _terms(scores, prior)
    logits = linear * sharpness[:, :1] + logarithmic * sharpness[:, 1:]
    return np.asarray(logits + largest(-logits)[..., None])
