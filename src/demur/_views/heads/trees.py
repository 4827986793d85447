"""Boosted trees across all views, pooled with the other heads where they earn their place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix, dense, log_normalised
from demur._core.caches import WithoutCaches
from demur._core.loglinear import fit_log_linear
from demur._views.heads.selection import class_separation, is_clear_gain
from demur._views.screens.discount import SURVIVING_WEIGHT

# Trees stay sure under drift, so they are not tried where the other heads leave little to gain.
_LEAST_ERROR = 0.04
FEWEST_ROWS_TO_JUDGE = 60
_MOST_COLUMNS = 200
_MOST_WORK = 30_000_000  # rows x columns x classes
_MOST_ROUNDS = 300
_PATIENCE = 10
_WHOLE_WEIGHT = 0.8  # of the weakest view, from which the trees count in full
_SETTINGS = {
    "objective": "multiclass",
    "learning_rate": 0.12,
    "num_leaves": 15,
    "min_data_in_leaf": 15,
    "feature_fraction": 0.5,
    "lambda_l2": 1.0,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # its threads spin, and on a busy machine take many times as long
    "verbosity": -1,
}


def load_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise ValueError(
            "LightGBM cannot load OpenMP. On macOS, run `brew install libomp`. On Debian, install "
            f'libgomp1. Or fit without trees: head="kernel" (--head kernel). It said: {error}'
        ) from error
    return lightgbm


@dataclass(frozen=True)
class JointTrees(WithoutCaches):
    text: str  # LightGBM's own model format, which holds no code
    columns: list[Ints]  # by view
    weights: Floats  # of the other heads' log probabilities, and of the trees'

    @cached_property
    def _booster(self) -> Any:
        return load_lightgbm().Booster(model_str=self.text)

    def log_probabilities(self, views: Sequence[Matrix]) -> Floats:
        table = _table(views, self.columns)
        return log_normalised(self._booster.predict(table, raw_score=True, num_threads=1))

    def pooled(self, others: Floats, trees: Floats, weights: Floats, credit: Floats) -> Floats:
        """Pool the two. The trees read every view, so they fade out with the weakest one."""
        strength = (weights.min(axis=1) - SURVIVING_WEIGHT) / (_WHOLE_WEIGHT - SURVIVING_WEIGHT)
        fade = strength.clip(0, 1)[:, None]
        pool = self.weights[0] * others + self.weights[1] * credit.mean(axis=1)[:, None] * trees
        return np.where(fade > 0, log_normalised(others + fade * (pool - others)), others)


def _table(views: Sequence[Matrix], columns: Sequence[Ints]) -> Floats:
    return np.hstack([dense(x[:, kept]) for x, kept in zip(views, columns, strict=True)])


def fit_trees(
    views: Sequence[Matrix],
    y: Ints,
    held: Mask,
    complete: Ints,
    scored: Ints,
    others: Floats,
    rng: np.random.Generator,
) -> JointTrees | None:
    """Return trees if they help on the `held` rows, for which `others` has log probabilities.

    `complete` are the rows that have every view.
    """
    n_classes = others.shape[1]
    judging = held[scored] & np.isin(scored, complete)
    if judging.sum() < FEWEST_ROWS_TO_JUDGE:
        return None
    if (others.argmax(axis=1) != y[scored]).mean() < _LEAST_ERROR:
        return None
    lightgbm = load_lightgbm()
    width = min(sum(x.shape[1] for x in views), _MOST_COLUMNS)
    rows = np.sort(rng.permutation(complete)[: max(_MOST_WORK // (width * n_classes), 2000)])
    trial = rows[~held[rows]]
    judged = scored[judging]
    others = others[judging]
    if len(np.unique(y[trial])) < 2:
        return None
    separation = [class_separation(x[trial], y[trial]) for x in views]
    ranks = np.argsort(np.argsort(-np.concatenate(separation), kind="stable"))
    by_view = np.split(
        ranks < width, np.cumsum([len(importances) for importances in separation])[:-1]
    )
    columns: list[Ints] = [np.flatnonzero(kept) for kept in by_view]
    settings = _SETTINGS | {"num_class": n_classes, "seed": int(rng.integers(2**31))}

    def table(among: Ints) -> Floats:
        return _table([x[among] for x in views], columns)

    training = lightgbm.Dataset(table(trial), y[trial])
    booster = lightgbm.train(
        settings,
        training,
        _MOST_ROUNDS,
        [training.create_valid(table(judged), y[judged])],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=1e-3)],
    )
    terms = np.stack(
        [others, log_normalised(np.asarray(booster.predict(table(judged), raw_score=True)))]
    )
    weights = fit_log_linear(terms, y[judged], start=np.array([0.5, 0.5]), penalty=2.0)[0]
    pooled = log_normalised(np.tensordot(weights, terms, 1))
    truth = y[judged]
    before, after = (-log_chances[np.arange(len(truth)), truth] for log_chances in (others, pooled))
    more_right = (pooled.argmax(axis=1) == truth).sum() > (others.argmax(axis=1) == truth).sum()
    if not (more_right and is_clear_gain(before - after, before)):
        return None
    final = lightgbm.train(settings, lightgbm.Dataset(table(rows), y[rows]), booster.best_iteration)
    return JointTrees(final.model_to_string(), columns, weights)
