"""How much weight each view keeps under screen="auto".

First each view is tempered by the severity of its own fault. Then "view j belongs to another
row" is weighed against "none does", from class and feature agreement, and the class
probabilities are averaged over those hypotheses.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, log_normalised
from demur._core.caches import WithoutCaches
from demur._core.loglinear import fit_log_linear
from demur._views.opinions import fuse_support, fuse_without_each
from demur._views.probability_scaling import ProbabilityScaling
from demur._views.screens.agreement import MAX_CULPRITS, Partners
from demur._views.screens.conformal import threshold_rank

SURVIVING_WEIGHT = 0.5
_SWAP_ODDS = 0.25  # prior odds that some view of a row is swapped
# The severity where discounting starts, and how much more halves the weight. A head whose evidence
# does not fade away from its training rows may grow surer there, so it gets less patience.
_FADING = (4.0, 3.0)
_OTHER = (3.5, 0.5)
_LEAST_AGREEMENT = 1e-3  # heads are not calibrated well enough to be surer than this
_REHEARSAL_ROWS = 2000
_REHEARSALS_OF_A_ROW = 50
_START = (1.0, 0.3, 0.0)  # of the coefficients
_LEAST_WEIGHT = 0.01  # below which a view is dropped
_ODD_SEVERITY = 3  # from which a view is the likelier culprit of a swap
_MOST_SUSPICION = 6  # that its severity adds to those log odds
_SURE = 0.9  # the probability at which a culprit is set aside
_VIEWS_TO_SPARE = 4  # in total weight, above which a further culprit is looked for
# in log likelihood
_LEAST_GAIN = 3.0
_GAIN_PER_ROW = 0.005
_TINY = 1e-300
_MANY_LOGITS = 10_000
_LEAST_SINGLE = -80


def falling_weight(severity: Floats, patience: Floats | tuple[float, float] = _OTHER) -> Floats:
    """Return 1 / (1 + x³), where x is the severity past `patience[0]`, in `patience[1]`s."""
    excess = (severity - patience[0]).clip(0, 1e6) / patience[1]
    weight = 1 / (1 + excess * excess * excess)
    return np.asarray(weight * (weight >= _LEAST_WEIGHT))


@dataclass(frozen=True)
class Discounted:
    log_probabilities: Floats  # (rows, classes)
    fused: Floats  # (rows, classes) support
    weights: Floats  # (rows, views), from 0 to 1
    contradicted: Mask  # two views are left, and they name different classes beyond the limit


@dataclass(frozen=True)
class Discount(WithoutCaches):
    """Weighs a row's views by how sound each looks, and fuses them. See docs/methods.md.

    Say a row has three views, whose heads fade.

    1. Their severities are 1, 2 and 7. The first two keep a weight of 1, and the third gets
       1 / (1 + ((7 - 4) / 3)³) = 0.5.
    2. The second view names class B, the others name A, and its features do not fit its partners'.
       Say that gives the four cases "no view is swapped" and "view j is" the probabilities 0.1, 0,
       0.9 and 0.
    3. The class probabilities are then 0.1 times those from all views, plus 0.9 times those without
       the second.
    4. The weights that are reported are 1, 1 · (1 - 0.9) and 0.5. The second is below
       SURVIVING_WEIGHT, so the gate also asks the row to pass without that view.
    """

    fusion: str
    scaling: ProbabilityScaling
    partners: Ints  # (views, partners): the views whose features each is compared with
    lone_gains: Floats  # (views,) calibrate each view's support when it stands alone
    fading: Mask  # (views,) whether the head's evidence fades away from its training rows
    coefficients: Floats  # of class discord, feature discord and a constant
    informed: Mask | None = None  # by view: whether it alone knows more than the prior
    conflict_limit: float = 0.0  # of the log likelihood ratio of a swap, between two lone views

    @classmethod
    def fit(
        cls,
        *,
        fusion: str,
        scaling: ProbabilityScaling,
        lone_gains: Floats,
        fading: Mask,
        partners: Partners,
        support: Floats,
        coordinates: Floats,
        present: Mask,
        rng: np.random.Generator,
    ) -> "Discount":
        """Learn how far each kind of discord shows a swap, by swapping views among held-out rows.

        Those rows' `support` is (rows, views, classes), their `coordinates` in each view's subspace
        are (views, rows, rank), and `present` is (rows, views).
        """
        start = np.array(_START)
        untrained = cls(fusion, scaling, partners.views, lone_gains, fading, start)
        n_rows, n_views = present.shape
        if n_views < 2 or n_rows < 2:
            return untrained
        size = min(_REHEARSAL_ROWS, _REHEARSALS_OF_A_ROW * n_rows)
        rows, donors = rng.integers(n_rows, size=(2, size))
        swapped = rng.integers(n_views, size=size)
        happened = (rng.random(size) < 0.5) & present[rows, swapped] & present[donors, swapped]
        sources = np.repeat(rows[:, None], n_views, axis=1)
        sources[happened, swapped[happened]] = donors[happened]
        discord = partners.discord(coordinates[np.arange(n_views)[:, None], sources.T])
        weights = present[rows].astype(float)
        evidence_terms = untrained._terms(support[sources, np.arange(n_views)], discord, weights)
        terms = np.stack([*evidence_terms[:2], np.ones(weights.shape)])
        coefficients, _ = fit_log_linear(
            np.pad(terms, ((0, 0), (0, 0), (1, 0))),
            np.where(happened, swapped + 1, 0),
            start=start,
            penalty=1.0,
            offset=log_normalised(_log_odds(np.zeros(weights.shape), weights, odds=1.0)),
            lowest=(0, 0, -10),
        )
        return replace(untrained, coefficients=coefficients)

    def with_conflict_limit(
        self,
        support: Floats,
        discord: Floats,
        present: Mask,
        alpha: float,
        rng: np.random.Generator,
    ) -> "Discount":
        """Return the discount with a limit that about `alpha` of these clean rows pass.

        Each row is read with two of its views, drawn at random. The arrays are as for `apply`.
        """
        rows = np.flatnonzero(present.sum(axis=1) >= 2)
        if not len(rows):
            return self
        n_views = present.shape[1]
        rows = rows.repeat(1 if n_views == 2 else max(_REHEARSAL_ROWS // len(rows), 1))
        order = np.where(present[rows], rng.random((len(rows), n_views)), np.inf).argsort(axis=1)
        pairs = np.asarray(order.argsort(axis=1) < 2)
        ratios, _, alone = self._weigh(support[rows], discord[rows], 1.0 * pairs)
        clean = np.sort(self._conflict(ratios, alone, pairs))
        rank = min(threshold_rank(len(clean), alpha, None), len(clean))
        return replace(self, conflict_limit=max(float(clean[rank - 1]), 0.0))

    def _conflict(self, ratios: Floats, alone: Floats, standing: Mask) -> Floats:
        """Return the log likelihood ratio of a swap, where two lone views name different classes.

        Every other row has minus infinity.
        """
        conflict = np.full(len(standing), -np.inf)
        is_pair = standing.sum(axis=1) == 2
        if self.informed is not None:  # a view that knows nothing cannot contradict another
            is_pair &= ~(standing & ~self.informed).any(axis=1)
        if len(two := np.flatnonzero(is_pair)):
            named = alone[two][standing[two]].argmax(axis=1).reshape(-1, 2)
            mean = ratios[two][standing[two]].reshape(-1, 2).mean(axis=1)
            conflict[two] = np.where(named[:, 0] != named[:, 1], mean, -np.inf)
        return conflict

    @cached_property
    def _patience(self) -> Floats:
        return np.where(self.fading[:, None], _FADING, _OTHER).T

    def plausible_weight(self, severity: Floats) -> Floats:
        """Return the (rows, views) weights that the views' own severities leave them."""
        return falling_weight(severity, self._patience)

    def apply(self, support: Floats, discord: Floats, severity: Floats, usable: Mask) -> Discounted:
        """Return the class probabilities of some rows, and the weight that each view kept.

        Parameters
        ----------
        support : (rows, views, classes) array
        discord : (rows, views, partners) array
            The log likelihood ratio of two views' features being independent, against paired.
        severity : (rows, views) array
            How far each view is from normal by itself, in about standard deviations.
        usable : (rows, views) mask
        """
        # With rows innermost, sums over a few views or classes run as whole vectors.
        support, discord, severity = map(np.asfortranarray, (support, discord, severity))
        usable = np.asfortranarray(usable)
        weights = usable * self.plausible_weight(severity)
        # A view that already looks odd by itself is the likelier culprit.
        suspicion = (severity - _ODD_SEVERITY).clip(0, _MOST_SUSPICION)
        ratios, without, alone = self._weigh(support, discord, weights)
        posterior = _softmax(_log_odds(ratios + suspicion, weights, _SWAP_ODDS))
        for _ in range(MAX_CULPRITS - 1 if posterior[:, 0].min(initial=1) < 1 - _SURE else 0):
            # With views to spare, set a sure culprit aside and look for another.
            sure = (posterior[:, 1:] > _SURE) & (
                weights.sum(axis=1, keepdims=True) > _VIEWS_TO_SPARE
            )
            rows = np.flatnonzero(sure.any(axis=1))
            if not len(rows):
                break
            weights[rows] *= 1 - sure[rows] * posterior[rows, 1:]
            ratios[rows], without[rows], _ = self._weigh(
                support[rows], discord[rows], weights[rows]
            )
            odds = _log_odds(ratios[rows] + suspicion[rows], weights[rows], _SWAP_ODDS)
            posterior[rows] = _softmax(odds)
        fused = fuse_support(support, weights, self.fusion)
        together = _softmax(self.scaling.logits(fused, weights.sum(axis=1)))
        mixed = posterior[:, :1] * together + np.einsum("nv,nvk->nk", posterior[:, 1:], without)
        standing = weights >= SURVIVING_WEIGHT
        contradicted = self._conflict(ratios, alone, standing) > self.conflict_limit
        kept = weights * (1 - posterior[:, 1:])
        logs = np.log(mixed + _TINY)
        return Discounted(logs, fuse_support(support, kept, self.fusion), kept, contradicted)

    def swap_odds(self, support: Floats, discord: Floats, weights: Floats) -> Floats:
        """Return the log odds of each view being swapped, against none being so."""
        return _log_odds(self._weigh(support, discord, weights)[0], weights, _SWAP_ODDS)[:, 1:]

    def _weigh(
        self, support: Floats, discord: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return each view's log likelihood ratio of a swap, and the classes' probabilities
        without that view and from it alone.
        """
        classes, features, without, alone = self._terms(support, discord, weights)
        of_classes, of_features, constant = self.coefficients.tolist()
        return of_classes * classes + of_features * features + constant, without, alone

    def _terms(
        self, support: Floats, discord: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each view's discord with the others, and the class probabilities behind it.

        The discords of classes and of features are (rows, views). The probabilities without each
        view, and from it alone, are (rows, views, classes).
        """
        log_prior = self.scaling.log_prior
        others = weights.sum(axis=1, keepdims=True) - weights
        without = _softmax(
            self.scaling.logits(fuse_without_each(support, weights, self.fusion), others)
        )
        alone: Floats = support * self.lone_gains[:, None]
        alone = _softmax(np.add(alone, log_prior, out=alone))
        agreement = np.einsum("nvk,nvk,k->nv", without, alone, np.exp(-log_prior))
        features = np.einsum("nvp,nvp->nv", discord, weights.T[self.partners.T].T)
        return -np.log(agreement + _LEAST_AGREEMENT), features, without, alone


def _softmax(logits: Floats) -> Floats:
    """Overwrite the logits with probabilities."""
    logits -= logits.max(axis=-1)[..., None]
    # Single precision is several times faster, and as good while nothing underflows.
    is_narrow = logits.size > _MANY_LOGITS and logits.min() > _LEAST_SINGLE
    np.exp(logits, out=logits, dtype=np.float32 if is_narrow else None)
    logits *= 1 / logits.sum(axis=-1, keepdims=True)
    return logits


def _log_odds(ratios: Floats, weights: Floats, odds: float) -> Floats:
    """Return (rows, 1 + views): 0 for "no view is swapped", then each view's log odds of it."""
    # A view can only be blamed if another is there to contradict it.
    total = weights.sum(axis=1, keepdims=True)
    prior = odds * weights * (total - weights).clip(0, 1) / np.maximum(total, 1)
    by_case = np.zeros((len(prior), prior.shape[1] + 1), order="F")
    by_case[:, 1:] = np.where(prior > 0, ratios + np.log(prior + _TINY), -np.inf)
    return by_case


def fit_lone_gains(
    support: Floats, present: Mask, y: Ints, prior: Floats, row_weights: Floats
) -> Floats:
    """Return, for each view, the factor on its support that fits the labels when it is alone."""
    gains = [
        fit_log_linear(
            support[None, :, view],
            y,
            start=np.ones(1),
            penalty=0.1,
            offset=np.log(prior),
            row_weights=row_weights * has_view,
        )[0]
        for view, has_view in enumerate(present.T)
    ]
    return np.concatenate(gains)


def informed_views(support: Floats, present: Mask, y: Ints, prior: Floats, gains: Floats) -> Mask:
    """Return the views that foretell held-out labels better than the prior, beyond chance."""
    informed = []
    for view, rows in enumerate(present.T):
        logs = log_normalised(gains[view] * support[rows, view] + np.log(prior))
        gain = logs[np.arange(len(logs)), y[rows]] - np.log(prior)[y[rows]]
        informed.append(gain.sum() > _LEAST_GAIN + _GAIN_PER_ROW * len(gain))
    return np.array(informed)
