"""The values of ModelReference's `method`: how each is fitted, and how it scores a block."""

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from demur import metrics
from demur._core.arrays import Floats, Ints
from demur._core.threads import threaded_map
from demur._reference import confidence
from demur._reference.outputs import ModelOutputs

FITTED_METHODS = ("temperature", "pnorm", "pool")
METHODS = ("dmr", "ensemble", "main", "entropy", "margin", *FITTED_METHODS)


def fit_method(method: str, outputs: ModelOutputs, main: int, y: Ints) -> Floats:
    logs = outputs.log_probabilities()
    if method == "temperature":
        return confidence.fit_inverse_temperature(logs[main], y)
    if method == "pool":
        return confidence.fit_pool(logs, y)
    correct, logits = logs[main].argmax(axis=1) == y, confidence.bounded_logits(logs[main])
    scores = {p: confidence.normalised_max_logit(logits, p) for p in confidence.PNORM_ORDERS}
    order = min(scores, key=lambda p: metrics.aurc(scores[p], correct))
    # The score is no probability, so a logistic curve maps it to one. Two made-up rows keep
    # that finite when every prediction is right.
    score = scores[order]
    centre, spread = score.mean(), score.std() or 1.0
    curve = LogisticRegression().fit(
        np.r_[(score - centre) / spread, 0, 0][:, None], np.r_[correct, False, True]
    )
    slope = max(curve.coef_[0, 0], 1e-6) / spread
    return np.array([order, slope, curve.intercept_[0] - slope * centre])


def score_rows(
    method: str, outputs: ModelOutputs, main: int, fitted: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return each row's predicted class, confidence and score."""
    parts = threaded_map(
        lambda rows: _score_block(method, outputs, main, fitted, rows), outputs.blocks()
    )
    predicted, stated, score = (np.concatenate(own) for own in zip(*parts, strict=True))
    return predicted, stated, score


def _score_block(
    method: str, outputs: ModelOutputs, main: int, fitted: Floats, rows: slice
) -> tuple[Ints, Floats, Floats]:
    chosen = outputs.models[main].top_class(rows)
    if method == "dmr" and not outputs.models[main].logits:
        own, rest = np.mean([model.split_mass(rows, chosen) for model in outputs.models], axis=0).T
        return chosen, own, confidence.safe_log(own) - confidence.safe_log(rest)
    logs = outputs.log_probabilities(rows)
    match method:
        case "dmr" | "ensemble":
            mean = confidence.mean_of(logs)
            chosen = mean.argmax(axis=1) if method == "ensemble" else chosen
            return chosen, *confidence.odds_of(mean, chosen)
        case "main":
            return chosen, *confidence.odds_of(logs[main], chosen)
        case "entropy":
            return chosen, *confidence.negative_entropy(logs[main], chosen)
        case "margin":
            return chosen, *confidence.margin(logs[main], chosen)
        case "temperature":
            logits = confidence.bounded_logits(logs[main])
            return chosen, *confidence.odds_of(fitted[0] * logits, chosen)
        case "pnorm":
            order, slope, intercept = fitted
            score = confidence.normalised_max_logit(confidence.bounded_logits(logs[main]), order)
            return chosen, expit(slope * score + intercept), score
        case _:
            pooled = np.einsum("t,tnk->nk", fitted, confidence.pool_terms(logs))
            return chosen, *confidence.odds_of(pooled, chosen)
