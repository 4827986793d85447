"""Boosted trees across all views, pooled with the other heads where they earn their place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix, dense, log_normalised, with_rows
from demur._core.caches import WithoutCaches
from demur._views.heads.pooling import best_pool, is_clearly_better, is_worth_trying
from demur._views.heads.selection import class_separation

_MOST_COLUMNS = 200
_MOST_WORK = 30_000_000  # rows x columns x classes
_MOST_ROUNDS = 300
_PATIENCE = 10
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
) -> tuple[JointTrees | None, Floats]:
    """Return trees if they help on the `held` rows, and the scored rows' log probabilities then.

    `others` are those of the other heads. `complete` are the rows that have every view.
    """
    n_classes = others.shape[1]
    judging = held[scored] & np.isin(scored, complete)
    if not is_worth_trying(others, y[scored], judging.sum()):
        return None, others
    lightgbm = load_lightgbm()
    width = min(sum(x.shape[1] for x in views), _MOST_COLUMNS)
    rows = np.sort(rng.permutation(complete)[: max(_MOST_WORK // (width * n_classes), 2000)])
    trial = rows[~held[rows]]
    judged = scored[judging]
    if len(np.unique(y[trial])) < 2:
        return None, others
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
    own = log_normalised(np.asarray(booster.predict(table(judged), raw_score=True)))
    weights, pool = best_pool(others[judging], own, y[judged])
    if not is_clearly_better(pool, others[judging], y[judged]):
        return None, others
    final = lightgbm.train(settings, lightgbm.Dataset(table(rows), y[rows]), booster.best_iteration)
    trees = JointTrees(final.model_to_string(), columns, weights)
    return trees, with_rows(others, np.flatnonzero(judging), pool)
