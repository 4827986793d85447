"""From fused support to calibrated class probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from demur._core.arrays import Floats, Ints, Mask, log_normalised
from demur._core.loglinear import softmax_loss
from demur._views.opinions import fuse_support

_BIAS_PENALTY = 10.0


@dataclass(frozen=True)
class ProbabilityScaling:
    """Applies the class prior once, and a temperature that depends on the views left."""

    log_prior: Floats
    n_views: int
    log_gain: float
    gain_slope: float
    bias: Floats

    def logits(self, fused: Floats, total_weight: Floats) -> Floats:
        share, log_share = _shares(total_weight, self.n_views)
        logits = np.exp(self.log_gain + self.gain_slope * log_share) * fused
        logits += np.multiply(share, self.bias, out=np.empty_like(logits))
        logits += self.log_prior
        return np.asarray(logits)

    def log_probabilities(self, fused: Floats, total_weight: Floats) -> Floats:
        return log_normalised(self.logits(fused, total_weight))


def _shares(total_weight: Floats, n_views: int) -> tuple[Floats, Floats]:
    total = total_weight[..., None]
    # Below one whole view the gain stops rising, or it would undo the discount.
    return total / n_views, np.log(np.maximum(total, 1) / n_views)


def fit_probability_scaling(
    support: Floats,
    present: Mask,
    y: Ints,
    prior: Floats,
    row_weights: Floats,
    fusion: str,
    rng: np.random.Generator,
) -> ProbabilityScaling:
    """Fit on held-out support, as it is and with views dropped at random."""
    thinned = present & (rng.random(present.shape) < rng.random((len(y), 1)))
    masks = [present.astype(float), thinned.astype(float)]
    fused = np.concatenate([fuse_support(support, mask, fusion) for mask in masks])
    share, log_share = _shares(np.concatenate(masks).sum(axis=1), present.shape[1])
    y = np.tile(y, 2)
    row_weights = np.tile(row_weights, 2) / 2
    log_prior = np.log(prior)
    penalty = np.r_[1.0, 1.0, _BIAS_PENALTY * np.minimum(1, len(prior) * prior) ** 2]

    def objective(theta: Floats) -> tuple[float, Floats]:
        sharpened = np.exp(theta[0] + theta[1] * log_share) * fused
        loss, gradient = softmax_loss(log_prior + sharpened + share * theta[2:], y, row_weights)
        along = (gradient * sharpened).sum(axis=1, keepdims=True)
        slope = np.r_[along.sum(), (along * log_share).sum(), (gradient * share).sum(axis=0)]
        return loss + penalty @ theta**2 / 2, slope + penalty * theta

    bounds = [(-6, 3), (-1, 1)] + [(-10, 10)] * len(prior)
    theta = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-7).x
    return ProbabilityScaling(
        log_prior, present.shape[1], float(theta[0]), float(theta[1]), theta[2:]
    )
