"""A plain linear model across all views, pooled with the other heads where it earns its place."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from demur._core.arrays import (
    Floats,
    Ints,
    Mask,
    Matrix,
    column_moments,
    log_normalised,
    side_by_side,
    squared_norms,
)
from demur._core.loglinear import fit_log_linear
from demur._views.heads.kinds import Training
from demur._views.heads.pooling import FEWEST_ROWS_TO_JUDGE
from demur._views.heads.selection import is_clear_gain

# The usual penalty for TF-IDF rows of length 1. Standardised columns together get the length 2.
_LENIENCY = 10.0
_DENSE_LENGTH = 2.0
_LARGEST_FACTOR = 0.4
_MOST_STEPS = 100
_TOLERANCE = 3e-4  # on the gradient
_SAG_TOLERANCE = 0.03  # on an epoch's largest change of a weight, as a share of the largest weight
_MANY_CLASSES = 10  # with fewer, L-BFGS is quick enough
_LIKE_LENGTHS = 2.0  # the longest row's squared length, over the mean
_MOST_CELLS = 40_000_000
_LEAST_GAIN = 0.01  # of the log loss


@dataclass(frozen=True)
class JointLinear:
    coefficients: list[Floats]  # by view
    offsets: Floats  # (views, classes): what each view says of its mean row
    intercept: Floats
    # Of the other heads' log probabilities and its own: with half of the views, all but one, all.
    weights: Floats

    def terms(self, views: Sequence[Matrix]) -> Floats:
        """Return what each view adds to the logits. A hidden view then counts as its mean."""
        pairs = zip(views, self.coefficients, strict=True)
        return np.asarray(np.stack([x @ weights for x, weights in pairs], axis=1) - self.offsets)

    def log_probabilities(self, terms: Floats, kept: Floats) -> Floats:
        terms = np.where(kept[..., None] > 0, terms, 0)
        return log_normalised(np.einsum("nv,nvk->nk", kept, terms) + self.intercept)

    def pooled(self, others: Floats, terms: Floats, kept: Floats) -> Floats:
        n_views = kept.shape[1]
        total = kept.sum(axis=1)
        knots = (n_views - 1) / 2 - 1e-9, n_views - 1, n_views
        theirs, ours = (np.interp(total, knots, curve)[:, None] for curve in self.weights.T)
        return log_normalised(theirs * others + ours * self.log_probabilities(terms, kept))


def fit_linear(
    training: Training, judged: Mask, others: Callable[[Floats], Floats], rng: np.random.Generator
) -> tuple[JointLinear | None, Floats]:
    """Return it if it helps on the judged rows, and the scored rows' log probabilities then.

    `others` gives those of the other heads, for any weights of the views.
    """
    scored = training.scored
    y = training.y
    kept = 1.0 * training.present[scored]
    asked = judged[scored]
    logs = others(kept)
    rows = scored[asked]
    truth = y[scored[asked]]
    if len(rows) < FEWEST_ROWS_TO_JUDGE or len(np.unique(y[~judged])) < 2:
        return None, logs
    trial = _fitted(training, np.flatnonzero(~judged), rng)
    terms = trial.terms([x[rows] for x in training.views])

    def pool_weights(kept: Floats) -> Floats:
        both = np.stack([others(kept)[asked], trial.log_probabilities(terms, kept[asked])])
        return fit_log_linear(both, truth, start=np.array([0.5, 0.5]), penalty=2.0)[0]

    n_views = kept.shape[1]
    alone = np.array([1.0, 0.0])
    thinned = kept * (np.arange(n_views) != rng.integers(n_views, size=(len(kept), 1)))
    weights = np.array([alone, pool_weights(thinned) if n_views > 1 else alone, pool_weights(kept)])
    pooled = replace(trial, weights=weights).pooled(logs[asked], terms, kept[asked])
    before, after = (
        -log_chances[np.arange(len(truth)), truth] for log_chances in (logs[asked], pooled)
    )
    if not is_clear_gain(before - after, before, _LEAST_GAIN):
        return None, logs
    logs[asked] = pooled
    return replace(_fitted(training, np.arange(len(y)), rng), weights=weights), logs


def _fitted(training: Training, rows: Ints, rng: np.random.Generator) -> JointLinear:
    views = training.views
    n_classes = len(training.prior)
    most = _MOST_CELLS * len(training.y) // max(sum(x.size for x in views), 1)
    rows = np.sort(rng.permutation(rows)[: max(most, 1000)])
    n_dense = sum(x.shape[1] for x in views if not sparse.issparse(x))
    length = min(_DENSE_LENGTH / np.sqrt(max(n_dense, 1)), _LARGEST_FACTOR)
    parts = []
    factors = []
    means = []
    for x, present in zip(views, training.present.T, strict=True):
        mean, deviation, _ = column_moments(x[rows[present[rows]] if present[rows].any() else rows])
        if sparse.issparse(x):  # its missing rows are zero, and it is not centred
            mean, size = 0 * mean, np.sqrt(deviation @ deviation + mean @ mean) or 1
            factor = np.full(len(mean), 1 / size)
            part = x[rows] / size
        else:
            factor = np.divide(length, deviation, out=np.zeros_like(mean), where=deviation > 0)
            part = (x[rows] - mean) * factor * present[rows, None]
        parts.append(part.astype(np.float32))
        factors.append(factor)
        means.append(mean)
    table = side_by_side(parts)
    model = _regression_for(table, n_classes)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(table, training.y[rows])
    slopes = np.zeros((table.shape[1], n_classes))
    intercept = np.log(training.prior)
    learnt = model.classes_[-len(model.coef_) :]  # of two classes, the second's log odds
    intercept[model.classes_] = 0
    slopes[:, learnt] = model.coef_.T
    intercept[learnt] = model.intercept_
    slopes *= np.concatenate(factors)[:, None]
    by_view = np.split(slopes, np.cumsum(list(map(len, means)))[:-1])
    offsets = np.array(
        [mean @ coefficients for mean, coefficients in zip(means, by_view, strict=True)]
    )
    return JointLinear(by_view, offsets, intercept, np.empty(0))


def _regression_for(table: Matrix, n_classes: int) -> LogisticRegression:
    """Return a logistic regression, with the solver that is quicker on this table.

    SAG's step is set by the longest row. So it suits rows of like lengths, such as TF-IDF's.
    On 77 classes of those, it gets as close to the optimum as L-BFGS in under half the time.
    """
    model = LogisticRegression(max_iter=_MOST_STEPS, tol=_TOLERANCE)
    if sparse.issparse(table) and n_classes >= _MANY_CLASSES:
        lengths = squared_norms(table)
        if lengths.max() <= _LIKE_LENGTHS * lengths.mean():
            model.set_params(solver="sag", tol=_SAG_TOLERANCE, random_state=0)
    # scikit-learn 1.10 deprecates C for its inverse, alpha.
    penalty = {"alpha": 1 / _LENIENCY} if hasattr(model, "alpha") else {"C": _LENIENCY}
    return model.set_params(**penalty)
