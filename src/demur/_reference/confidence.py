"""Confidence in a main model's prediction, from its own output or from reference models.

Functions work on log probabilities, or on sums of the *other* classes' mass, so that rows whose
confidence rounds to 1 keep their order.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from demur._core.arrays import Floats, Ints, log_odds, log_sum_exp, safe_log
from demur._core.loglinear import fit_log_linear

_TINY = 1e-300
# Below this a model's probability says "no" and nothing more; it must not veto the pool.
_POOL_FLOOR = 1e-5
_POOL_PENALTY = 10.0
PNORM_ORDERS = (0, 1, 2, 3, 4, 5, 6, 8, 10)


def mean_of(log_probabilities: Sequence[Floats]) -> Floats:
    """Return the logarithm of the models' mean probabilities."""
    return np.asarray(
        log_sum_exp(np.stack(log_probabilities, axis=-1)) - np.log(len(log_probabilities))
    )


def odds_of(log_weights: Floats, chosen: Ints) -> tuple[Floats, Floats]:
    """Return the chosen class's probability and log odds."""
    score = log_odds(log_weights, chosen)
    return expit(score), score


def negative_entropy(log_probabilities: Floats, chosen: Ints) -> tuple[Floats, Floats]:
    """Return 1 - H / log K, and -log H."""
    terms = -np.exp(log_probabilities) * log_probabilities
    score = log_odds(log_probabilities, chosen)
    terms[np.arange(len(chosen)), chosen] = expit(score) * np.logaddexp(0, -score)
    entropy = terms.sum(axis=1)
    # Past the range of float64 the entropy is 0, and its logarithm is all but the log odds.
    ranked = np.where(entropy > _TINY, -safe_log(entropy), np.maximum(score, -np.log(_TINY)))
    # Under a cutoff, the label may be the less likely class. It then ranks below all others.
    top = log_probabilities[np.arange(len(chosen)), chosen] >= log_probabilities.max(axis=1)
    ranked = np.where(top, ranked, score - np.log(np.log(terms.shape[1])))
    return np.clip(1 - entropy / np.log(terms.shape[1]), 0, 1) * top, ranked


def margin(log_probabilities: Floats, chosen: Ints) -> tuple[Floats, Floats]:
    """Return the label's probability less the best other one, and -log(1 - margin)."""
    log_rest = -np.logaddexp(0, log_odds(log_probabilities, chosen))
    others = np.where(
        np.arange(log_probabilities.shape[1]) == chosen[:, None], -np.inf, log_probabilities
    )
    score = -np.logaddexp(log_rest, others.max(axis=1))
    return np.clip(-np.expm1(-score), 0, 1), score


def normalised_logit(logits: Floats, chosen: Ints, order: float) -> Floats:
    """Return the label's centred logit over their p-norm (Cattelan and Silva); order 0 skips it."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    norm = np.linalg.norm(centred, order, axis=1) if order else 1.0
    return np.asarray(centred[np.arange(len(chosen)), chosen] / np.maximum(norm, _TINY))


def bounded_logits(log_probabilities: Floats) -> Floats:
    # A probability of exactly 0 stands for float32 underflow, not for a logit of -690.
    return np.asarray(np.where(log_probabilities == np.log(_TINY), -104, log_probabilities))


def fit_inverse_temperature(log_probabilities: Floats, y: Ints) -> Floats:
    terms = bounded_logits(log_probabilities)[None]
    return fit_log_linear(terms, y, start=np.ones(1), penalty=1e-3, lowest=1e-3)[0]


def pool_terms(log_probabilities: Sequence[Floats]) -> Floats:
    """Return DMR's own term, then one a model."""
    floored = [np.logaddexp(logs, np.log(_POOL_FLOOR)) for logs in log_probabilities]
    return np.stack([bounded_logits(mean_of(log_probabilities)), *floored])


def fit_pool(log_probabilities: Sequence[Floats], y: Ints) -> Floats:
    """Fit a log-linear pool, shrunk towards the weights that give DMR."""
    start = np.r_[1.0, np.zeros(len(log_probabilities))]
    # DMR's term keeps some weight, since it alone ranks the rows that saturate the others.
    lowest = [0.05] + [0.0] * len(log_probabilities)
    terms = pool_terms(log_probabilities)
    return fit_log_linear(terms, y, start=start, penalty=_POOL_PENALTY, lowest=lowest)[0]
