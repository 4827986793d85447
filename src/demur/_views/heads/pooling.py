"""How a head that reads all views at once earns its place beside the others, and joins them."""

import numpy as np

from demur._core.arrays import Floats, Ints, log_normalised
from demur._core.loglinear import fit_log_linear
from demur._views.heads.selection import is_clear_gain
from demur._views.screens.discount import SURVIVING_WEIGHT

FEWEST_ROWS_TO_JUDGE = 60
# Such a head costs time, and trees stay sure under drift. So there must be something to gain.
_LEAST_ERROR = 0.04
_WHOLE_WEIGHT = 0.8  # of the weakest view, from which the joint head counts in full


def is_worth_trying(others: Floats, truth: Ints, n_judged: int) -> bool:
    error = (others.argmax(axis=1) != truth).mean()
    return bool(n_judged >= FEWEST_ROWS_TO_JUDGE and error >= _LEAST_ERROR)


def best_pool(others: Floats, joint: Floats, truth: Ints) -> tuple[Floats, Floats]:
    """Return the weights of two held-out log probabilities, and their pool."""
    terms = np.stack([others, joint])
    weights = fit_log_linear(terms, truth, start=np.array([0.5, 0.5]), penalty=2.0)[0]
    return weights, log_normalised(np.tensordot(weights, terms, 1))


def is_clearly_better(new: Floats, old: Floats, truth: Ints) -> bool:
    before, after = (-logs[np.arange(len(truth)), truth] for logs in (old, new))
    more_right = (new.argmax(axis=1) == truth).sum() > (old.argmax(axis=1) == truth).sum()
    return bool(more_right) and is_clear_gain(before - after, before)


def pooled(
    others: Floats, joint: Floats, weights: Floats, view_weights: Floats, credit: Floats
) -> Floats:
    """Return the log probabilities with the joint head's pooled in.

    The joint head reads every view, so it fades out with the weakest one.
    """
    strength = (view_weights.min(axis=1) - SURVIVING_WEIGHT) / (_WHOLE_WEIGHT - SURVIVING_WEIGHT)
    fade = strength.clip(0, 1)[:, None]
    pool = weights[0] * others + weights[1] * credit.mean(axis=1)[:, None] * joint
    return np.where(fade > 0, log_normalised(others + fade * (pool - others)), others)
