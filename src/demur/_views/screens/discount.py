"""How much weight each view keeps under screen="auto".

First each view is tempered by the severity of its own fault. Then "view j belongs to another
row" is weighed against "none does", from class and feature agreement, and the class
probabilities are averaged over those hypotheses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, log_normalised, log_sum_exp
from demur._core.loglinear import fit_log_linear
from demur._evidence.fusion import fuse_support, fuse_without_each
from demur._views.probability_scaling import ProbabilityScaling
from demur._views.screens.agreement import MAX_CULPRITS, Partners

SURVIVING_WEIGHT = 0.5
_SWAP_ODDS = 0.25  # prior odds that some view of a row is swapped
# The severity where discounting starts, and how much more halves the weight. A head whose evidence
# does not fade away from its training rows may grow surer there, so it gets less patience.
_FADING, _OTHER = (4.0, 3.0), (3.5, 0.5)
_LEAST_AGREEMENT = 1e-3  # heads are not calibrated well enough to be surer than this
_REHEARSAL_ROWS = 2000


def plausible_weight(severity: Floats, fading: Mask) -> Floats:
    start, halving = np.where(fading[:, None], _FADING, _OTHER).T
    excess = np.clip(severity - start, 0, 1e6) / halving
    weight = 1 / (1 + excess**3)
    return np.where(weight < 0.01, 0, weight)


@dataclass(frozen=True)
class Discounted:
    log_probabilities: Floats
    fused: Floats  # support
    weights: Floats
    contradicted: Mask  # two views are left, and they name different classes


@dataclass(frozen=True)
class Discount:
    rule: str
    scaling: ProbabilityScaling
    partners: Ints
    lone_gains: Floats  # calibrate each view's support when it stands alone
    fading: Mask  # by view
    coefficients: Floats  # of class discord, feature discord and a constant

    @classmethod
    def fit(
        cls,
        rule: str,
        scaling: ProbabilityScaling,
        lone_gains: Floats,
        fading: Mask,
        partners: Partners,
        support: Floats,
        coordinates: Sequence[Floats],
        present: Mask,
        rng: np.random.Generator,
    ) -> "Discount":
        """Learn the two kinds of discord's weights, by swapping views among held-out rows."""
        start = np.array([1, 0.3, 0])
        untrained = cls(rule, scaling, partners.views, lone_gains, fading, start)
        n_rows, n_views = present.shape
        if n_views < 2 or n_rows < 2:
            return untrained
        size = min(_REHEARSAL_ROWS, 50 * n_rows)
        rows, donors = rng.integers(n_rows, size=(2, size))
        swapped = rng.integers(n_views, size=size)
        happened = (rng.random(size) < 0.5) & present[rows, swapped] & present[donors, swapped]
        sources = np.repeat(rows[:, None], n_views, axis=1)
        sources[happened, swapped[happened]] = donors[happened]
        discord = partners.discord([own[sources[:, v]] for v, own in enumerate(coordinates)])
        weights = present[rows].astype(float)
        terms = untrained._terms(support[sources, np.arange(n_views)], discord, weights)[0]
        coefficients, _ = fit_log_linear(
            np.pad(terms, ((0, 0), (0, 0), (1, 0))),
            np.where(happened, swapped + 1, 0),
            start=start,
            penalty=1.0,
            offset=_hypotheses(np.zeros(weights.shape), weights, odds=1.0),
            lowest=(0, 0, -10),
        )
        return replace(untrained, coefficients=coefficients)

    def apply(self, support: Floats, discord: Floats, severity: Floats, usable: Mask) -> Discounted:
        weights = usable * plausible_weight(severity, self.fading)
        # A view that already looks odd by itself is the likelier culprit.
        suspicion = np.clip(severity - 3, 0, 6)
        ratios, without, alone = self._weigh(support, discord, weights)
        posterior = _hypotheses(ratios + suspicion, weights, _SWAP_ODDS)
        for _ in range(MAX_CULPRITS - 1):
            # With views to spare, set a sure culprit aside and look for another.
            sure = (posterior[:, 1:] > np.log(0.9)) & (weights.sum(axis=1, keepdims=True) > 4)
            if not len(rows := np.flatnonzero(sure.any(axis=1))):
                break
            weights[rows] *= 1 - sure[rows] * np.exp(posterior[rows, 1:])
            ratios[rows], without[rows], _ = self._weigh(
                support[rows], discord[rows], weights[rows]
            )
            posterior[rows] = _hypotheses(ratios[rows] + suspicion[rows], weights[rows], _SWAP_ODDS)
        fused = fuse_support(support, weights, self.rule)
        together = self.scaling.log_probabilities(fused, weights.sum(axis=1))
        joint = np.concatenate([together[:, None], without], axis=1) + posterior[..., None]

        standing = weights >= SURVIVING_WEIGHT
        two = np.flatnonzero(standing.sum(axis=1) == 2)
        named = alone[two][standing[two]].argmax(axis=1).reshape(-1, 2)
        independent = ratios[two][standing[two]].reshape(-1, 2).mean(axis=1) > 0
        contradicted = np.zeros(len(weights), dtype=bool)
        contradicted[two] = (named[:, 0] != named[:, 1]) & independent
        kept = weights * (1 - np.exp(posterior[:, 1:]))
        mixed = log_sum_exp(joint.transpose(0, 2, 1))
        return Discounted(mixed, fuse_support(support, kept, self.rule), kept, contradicted)

    def swap_odds(self, support: Floats, discord: Floats, weights: Floats) -> Floats:
        """Return the log odds of each view being swapped, against none being so."""
        posterior = _hypotheses(self._weigh(support, discord, weights)[0], weights, _SWAP_ODDS)
        return np.asarray(posterior[:, 1:] - posterior[:, :1])

    def _weigh(
        self, support: Floats, discord: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        terms, without, alone = self._terms(support, discord, weights)
        return np.einsum("t,tnv->nv", self.coefficients, terms), without, alone

    def _terms(
        self, support: Floats, discord: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the terms, and log probabilities without each view and from it alone."""
        log_prior = self.scaling.log_prior
        without = self.scaling.log_probabilities(
            fuse_without_each(support, weights, self.rule),
            weights.sum(axis=1, keepdims=True) - weights,
        )
        alone = log_normalised(support * self.lone_gains[:, None] + log_prior)
        agreement = np.einsum("nvk,k->nv", np.exp(without + alone), np.exp(-log_prior))
        features = np.einsum("nvp,nvp->nv", discord, weights[:, self.partners])
        terms = np.stack([-np.log(agreement + _LEAST_AGREEMENT), features, np.ones(weights.shape)])
        return terms, without, alone


def _hypotheses(ratios: Floats, weights: Floats, odds: float) -> Floats:
    """Return log probabilities of "no view is swapped", then of each view being so."""
    # A view can only be blamed if another is there to contradict it.
    others = np.clip(weights.sum(axis=1, keepdims=True) - weights, 0, 1)
    prior = odds * weights * others / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    with np.errstate(divide="ignore"):
        return log_normalised(np.hstack([np.zeros((len(prior), 1)), ratios + np.log(prior)]))


def fit_lone_gains(
    support: Floats, present: Mask, y: Ints, prior: Floats, row_weights: Floats
) -> Floats:
    gains = [
        fit_log_linear(
            support[None, :, view],
            y,
            start=np.ones(1),
            penalty=0.1,
            offset=np.log(prior),
            row_weights=row_weights * own,
        )[0]
        for view, own in enumerate(present.T)
    ]
    return np.concatenate(gains)
