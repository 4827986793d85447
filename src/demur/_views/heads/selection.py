"""Keep only a view's useful columns, if held-out rows say that its kernel head gains by it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Matrix, dense
from demur._core.splits import balanced_sample, group_folds
from demur._views.heads.kernel import KernelBasis, KernelHead, fit_kernel_head, kernel_ridge
from demur._views.heads.scaling import candidate_scalings
from demur._views.heads.sharpness import single_view_losses

_SIZES = (8, 30, 120)
_FOLDS = 5
_TRIAL_ROWS = 600
_TRIAL_RIDGE = 0.3


def class_separation(x: Matrix, y: Ints) -> Floats:
    """Return the share of each column's variance that lies between classes."""
    sizes = np.maximum(np.bincount(y), 1)
    indicator = sparse.csr_array((np.ones(len(y)), (y, np.arange(len(y)))))
    mean = np.asarray(x.mean(axis=0)).ravel()
    if sparse.issparse(x):
        variance = np.asarray(x.multiply(x).mean(axis=0)).ravel() - mean**2
    else:
        variance = x.var(axis=0)
    means = dense(indicator @ x) / sizes[:, None]
    between = np.bincount(y) @ (means - mean) ** 2 / len(y)
    return np.asarray(between / np.where(variance > 1e-20 * mean**2, variance, np.inf).clip(1e-300))


def best_columns(x: Matrix, y: Ints, size: int) -> Ints:
    return np.argsort(-class_separation(x, y), kind="stable")[:size]


def is_clear_gain(gains: Floats, before: Floats, least: float = 0.05) -> bool:
    """Whether rows' log losses fell by more than chance, and by enough to matter."""
    by_chance = 2 * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(by_chance, least * before.mean()))


def fit_selecting_head(
    x: Matrix,
    y: Ints,
    prior: Floats,
    groups: Ints,
    scored: Ints,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[KernelHead, Floats]:
    """Like `fit_kernel_head`. Columns are chosen anew for each fold, so no choice leaks."""
    head, held_out = fit_kernel_head(
        x, y, prior=prior, groups=groups, scored=scored, tolerance=tolerance, rng=rng
    )
    sizes = [size for size in _SIZES if 3 * size <= x.shape[1]]
    folds = group_folds(groups, y, _FOLDS, rng)
    if not sizes or folds.max() < _FOLDS - 1 or len(scored) < 10 * _FOLDS:
        return head, held_out
    trial = balanced_sample(y[scored], _TRIAL_ROWS, rng)
    tried = scored[trial]
    before = single_view_losses(held_out[trial], y[scored[trial]], prior)
    pool = balanced_sample(y, 5 * _TRIAL_ROWS, rng)
    rankings = [
        best_columns(x[rest], y[rest], sizes[-1])
        for rest in (pool[folds[pool] != fold] for fold in range(_FOLDS))
    ]

    def trial_losses(size: int) -> Floats:
        scores = np.zeros((len(tried), len(prior)))
        rows = x[tried]
        for fold, ranking in enumerate(rankings):
            out = folds[tried] == fold
            few = dense(rows[:, ranking[:size]])
            if out.any() and not out.all():
                basis = KernelBasis.fit(candidate_scalings(few[~out], most=1)[0], few[~out])
                targets = np.eye(len(prior))[y[tried[~out]]] - prior
                scores[out] = kernel_ridge(basis, targets, _TRIAL_RIDGE).scores(few[out])
        return single_view_losses(scores, y[tried], prior)

    losses = {size: trial_losses(size) for size in sizes}
    size = min(sizes, key=lambda size: losses[size].mean())
    if not is_clear_gain(before - losses[size], before):
        return head, held_out

    def fit_on(rows: Ints, ranking: Ints, judged: Ints) -> KernelHead:
        columns = np.sort(ranking[:size])
        few = dense(x[:, columns][rows])
        fitted = fit_kernel_head(
            few,
            y[rows],
            prior=prior,
            groups=groups[rows],
            scored=judged,
            tolerance=tolerance,
            rng=rng,
        )[0]
        return replace(fitted, columns=columns)

    for fold, ranking in enumerate(rankings):
        rest = np.flatnonzero(folds != fold)
        out = folds[scored] == fold
        if out.any():
            rest = rest[balanced_sample(y[rest], 5 * _TRIAL_ROWS, rng)]
            held_out[out] = fit_on(rest, ranking, np.arange(1)).scores(x[scored[out]])
    return fit_on(np.arange(len(y)), best_columns(x[pool], y[pool], size), scored), held_out
