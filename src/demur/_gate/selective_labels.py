"""Labels that only some rows have: thin them to the mix of scores that all the rows have."""

import numpy as np
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier

from demur._core.arrays import Floats, Ints, Mask, members
from demur._gate.scorer import Decision, Referral

_LEAST_GAIN = 10  # in log likelihood, for a cut in the rate of labels to be beyond chance
_SMALLEST_SHARE, _FEWEST_ROWS = 0.01, 20  # of a stratum
_NAMED_CLASSES = 10


def chances_to_keep(decision: Decision, labelled: Mask, segments: Ints) -> Floats:
    """Return the chance with which each labelled row is kept. Each segment keeps its own mix."""
    chances = np.ones(len(labelled))
    decidable = decision.referral == Referral.NONE  # the others are referred at any threshold
    for segment in members(segments):
        rows = segment[decidable[segment]]
        if labelled[rows].all() or not labelled[rows].any():
            continue
        strata = _strata(decision.score[rows], decision.predicted[rows], labelled[rows])
        rates = np.bincount(strata, labelled[rows]) / np.bincount(strata)
        if not rates.all():
            _refuse(decision.confidence[rows[strata == rates.argmin()]])
        chances[segment] = rates.min() / labelled[rows].mean()
        chances[rows] = rates.min() / rates[strata]
    return chances


def _strata(score: Floats, predicted: Ints, labelled: Mask) -> Ints:
    """Cut the rows where their rate of labels changes, with the score or the predicted class."""
    commonest = np.argsort(-np.bincount(predicted), kind="stable")[:_NAMED_CLASSES]
    features = np.column_stack([rankdata(score), predicted[:, None] == commonest])
    tree = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=max(int(_SMALLEST_SHARE * len(score)), _FEWEST_ROWS),
        min_impurity_decrease=_LEAST_GAIN / np.log(2) / len(score),
        random_state=0,
    )
    return np.unique(tree.fit(features, labelled).apply(features), return_inverse=True)[1]


def _refuse(confidence: Floats) -> None:
    raise ValueError(
        f"The labelled rows are no fair sample: a set of {len(confidence):,} rows, with "
        f"confidences from {confidence.min():.3g} to {confidence.max():.3g}, has no label at all. "
        "Label a random sample of all the rows, and certify on that."
    )
