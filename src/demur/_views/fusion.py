"""The three fusion rules, on evidence of shape (rows, views, classes).

Rules work on *support*, log(1 + e/K): in that form BCF is a sum and nothing overflows.
"""

import numpy as np

from demur._core.arrays import Floats, log_sum_exp

RULES = ("bcf", "acbf", "abf")
EVIDENCE_CAP = 1e300


def to_support(evidence: Floats) -> Floats:
    return np.asarray(np.log1p(evidence / evidence.shape[-1]))


def to_evidence(support: Floats) -> Floats:
    """Return K(exp(support) - 1), each row rescaled by one factor if it would pass the cap."""
    n_classes = support.shape[-1]
    excess = support.max(axis=-1, keepdims=True) - np.log(EVIDENCE_CAP / n_classes)
    return np.asarray(n_classes * np.exp(support - np.maximum(excess, 0)) * -np.expm1(-support))


def uncertainty_of(evidence: Floats) -> Floats:
    return np.asarray(1 / (1 + (evidence / evidence.shape[-1]).sum(axis=-1)))


def fuse_evidence(evidence: Floats, present: Floats, rule: str) -> Floats:
    """Fuse evidence that is zero wherever a view is not present."""
    if rule == "bcf":
        return to_evidence(to_support(evidence).sum(axis=1))
    return _averaged(evidence.sum(axis=1), present.sum(axis=1), rule)


def _averaged(total: Floats, n_views: Floats, rule: str) -> Floats:
    return np.asarray(total / np.maximum(n_views, 1)[..., None]) if rule == "abf" else total


def fuse_support(support: Floats, weights: Floats, rule: str) -> Floats:
    """Temper each view's support by its weight, then fuse. A weight of 0 is a missing view."""
    if rule == "bcf":
        return np.asarray(np.einsum("nv,nvk->nk", weights, support))
    return to_support(fuse_evidence(to_evidence(support * weights[..., None]), weights, rule))


def fuse_without_each(support: Floats, weights: Floats, rule: str) -> Floats:
    """Return (rows, views, classes): the fused support with each view left out in turn."""
    tempered = support * weights[..., None]
    if rule == "bcf":
        return np.asarray(np.subtract(tempered.sum(axis=1, keepdims=True), tempered, out=tempered))
    # Sums from both ends, since subtracting one huge evidence would lose the others.
    evidence = to_evidence(tempered)
    others = np.zeros_like(evidence)
    others[:, 1:] += np.cumsum(evidence, axis=1)[:, :-1]
    others[:, :-1] += np.cumsum(evidence[:, ::-1], axis=1)[:, -2::-1]
    return to_support(_averaged(others, weights.sum(axis=1, keepdims=True) - weights, rule))


def uncertainty_of_support(support: Floats) -> Floats:
    return np.asarray(np.minimum(np.exp(np.log(support.shape[-1]) - log_sum_exp(support)), 1))
