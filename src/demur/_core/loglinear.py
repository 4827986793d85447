"""Fit the few weights of a log-linear model over classes or hypotheses."""

from collections.abc import Sequence

import numpy as np
import scipy

from demur._core.arrays import Floats, Ints


def softmax_loss(logits: Floats, y: Ints, row_weights: Floats) -> tuple[float, Floats]:
    """Return the weighted sum of log losses, and its gradient in the logits."""
    rows = np.arange(len(y))
    shifted = logits - logits.max(axis=1, keepdims=True)
    of_truth = shifted[rows, y]
    gradient = np.exp(shifted, out=shifted)
    totals = gradient.sum(axis=1)
    gradient *= (row_weights / totals)[:, None]
    gradient[rows, y] -= row_weights
    return float(row_weights @ (np.log(totals) - of_truth)), gradient


def fit_log_linear(
    terms: Floats,
    y: Ints,
    *,
    start: Floats,
    penalty: float | Floats,
    offset: Floats | float = 0.0,
    lowest: float | Sequence[float] = 0.0,
    row_weights: Floats | None = None,
) -> tuple[Floats, float]:
    """Fit softmax(offset + weights . terms), shrunk towards `start`. Return weights and loss.

    `terms` has the shape (terms, rows, choices).
    """
    flat = terms.reshape(len(terms), -1)
    counted = np.ones(len(y)) if row_weights is None else row_weights

    def objective(weights: Floats) -> tuple[float, Floats]:
        logits = offset + np.einsum("t,tn->n", weights, flat).reshape(terms.shape[1:])
        loss, gradient = softmax_loss(logits, y, counted)
        pull = penalty * (weights - start)
        slope = np.einsum("tn,n->t", flat, gradient.ravel())
        return float(loss + pull @ (weights - start) / 2), slope + pull

    bounds = [(low, None) for low in np.broadcast_to(lowest, len(terms))]
    fit = scipy.optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
    )
    return fit.x, float(fit.fun)
