"""How clear a row is of a class that `max_miss` bounds, by that class's own probability.

A score of log odds counts all doubt against a row, though only doubt towards the bounded class can
be a miss. A row's *clearance* is its score, plus a *lead* for the doubt that lies elsewhere:

    lead = logit(1 - P(bounded class)) - logit(P(label)), which is at least 0.

So where the score is the label's log odds, the clearance is the log odds against the class.
"""

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._gate.risk_control import passes
from demur._gate.scorer import Decision
from demur._gate.spec import GateSpec

_MOST_SETS = 32  # each takes a number for every row
_LEAST_PROBABILITY = 1e-30  # above where float32 underflows, so that no lead turns on the dtype
ROUNDINGS = 3  # a clearance may move so many times as far as a score: it is a sum of three


def classes_in(label: object, classes: Labels) -> Mask:
    """Return which classes a label, or a tuple of them, names."""
    named = label if isinstance(label, tuple) else (label,)
    return np.array([name in named for name in classes.tolist()])


def bounded_sets(spec: GateSpec, classes: Labels) -> Mask:
    """Return, as (sets, classes), what each of the spec's miss bounds is on."""
    return np.array([classes_in(label, classes) for label in spec.max_miss])


def can_use_clearances(spec: GateSpec, classes: Labels) -> bool:
    """Whether clearances have a proof here, which by_class lacks, and can tell more than the score.

    They can only if some set leaves two classes outside it.
    """
    if spec.by_class or not 0 < len(spec.max_miss) <= _MOST_SETS:
        return False
    return bool((~bounded_sets(spec, classes)).sum(axis=1).max() > 1)


def leads_of(decision: Decision, spec: GateSpec, classes: Labels) -> Floats | None:
    """Return the (rows, sets) leads, if the spec uses any. A label inside a set has infinity."""
    if not spec.uses_clearances:
        return None
    sets = bounded_sets(spec, classes)
    leads = decision.leads
    if leads is None:
        chances = np.maximum(np.exp(decision.log_probabilities(), dtype=float), _LEAST_PROBABILITY)
        is_label = decision.predicted[:, None] == np.arange(len(classes))
        label_odds = chances[is_label] / np.where(is_label, 0, chances).sum(axis=1)
        leads = np.log((chances @ ~sets.T) / (chances @ sets.T) / label_odds[:, None])
    return np.where(sets.T[decision.predicted], np.inf, np.maximum(leads, 0))


def clearances_of(score: Floats, leads: Floats | None) -> Floats | None:
    """Return score + lead. A label inside a set gets infinity, even where its score is -inf."""
    if leads is None:
        return None
    return np.asarray(np.where(leads == np.inf, 0, score[:, None]) + leads)


# A rule's thresholds are one array: one for each label's score, then one for each clearance.


def count_thresholds(spec: GateSpec, classes: Labels) -> int:
    return len(classes) + (len(spec.max_miss) if spec.uses_clearances else 0)


def clearance_thresholds(thresholds: Floats, clearances: Floats) -> Floats:
    """Return the thresholds that the columns of (rows, sets) clearances must reach."""
    return thresholds[-clearances.shape[1] :]


def is_threshold_of_set(place: int, clearances: Floats, classes: Labels) -> Mask:
    """Return a mask over a rule's thresholds, true only at this bounded set's clearance."""
    return np.asarray(np.arange(len(classes) + clearances.shape[1]) == len(classes) + place)


def reaches(thresholds: Floats, score: Floats, predicted: Ints, clearances: Floats | None) -> Mask:
    """Return the rows whose score, and each of whose clearances, reaches its threshold."""
    passed = passes(score, thresholds[predicted])
    if clearances is None:
        return passed
    return np.asarray(
        passed & passes(clearances, clearance_thresholds(thresholds, clearances)).all(axis=1)
    )
