"""Fit a ViewModel, keeping the screen's clean rows from all that its score depends on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Matrix
from demur._core.splits import balanced_sample, group_folds, hold_out_groups, one_per_group
from demur._core.time_series import Timeline
from demur._views.cleaning import Cleaner
from demur._views.column_model import MAX_WIDTH, ColumnModel, channel_values
from demur._views.heads.joint_kernel import JointKernel, fit_joint_kernel
from demur._views.heads.kinds import HeadKind, Training, fit_heads
from demur._views.heads.linear import fit_linear
from demur._views.heads.trees import JointTrees, fit_trees
from demur._views.model import ViewModel, clean_views, screened_columns
from demur._views.opinions import fuse_support
from demur._views.probability_scaling import fit_probability_scaling
from demur._views.screens.conformal import rows_to_flag
from demur._views.screens.kinds import Screen, ScreenInputs

LARGEST_CALIBRATION_SHARE = 0.4
_CALIBRATION_SHARE = 0.25
_CALIBRATION_ROWS = 2000
_GEOMETRY_ROWS = 3000
_BLOCKS = 5
_JUDGING_FOLDS = 4
_SCORED_ROWS = 5000
_SCORED_CELLS = 4_000_000
_GAPPY_TRAINING_ROWS = 0.1  # a row is charged for gaps beyond those of this share of them


@dataclass(frozen=True)
class Settings:
    heads: list[HeadKind]
    fusion: str
    screen: type[Screen]
    alpha: float
    confidence_level: float | None
    levels: list[Ints]  # by view and column: its number of categories, or 0
    whole: list[bool]  # by view: its features stand or fall together
    tries_linear: bool


def fit_view_model(
    raw: Sequence[Matrix],
    y: Ints,
    groups: Ints,
    timeline: Timeline | None,
    settings: Settings,
    rng: np.random.Generator,
) -> ViewModel:
    fusion = settings.fusion
    alpha = settings.alpha
    level = settings.confidence_level
    if timeline:
        groups = timeline.equal_blocks(_BLOCKS)
        inner = np.flatnonzero(timeline.inner(groups))
        inner = inner if len(np.unique(groups[inner])) == groups.max() + 1 else np.arange(len(y))
        fitting: Ints = np.flatnonzero(groups < groups.max())
        latest = inner[groups[inner] == groups.max()]
        held: Ints = np.sort(rng.permutation(latest)[:_CALIBRATION_ROWS])
    else:
        inner = np.arange(len(y))
        fitting, held = _split(groups, rows_to_flag(alpha, level), rng)
    sample = fitting[balanced_sample(y[fitting], _GEOMETRY_ROWS, rng)]
    described = zip(raw, settings.levels, settings.whole, strict=True)
    cleaners = [Cleaner.fit(*description, sample, rng) for description in described]
    views, seen, _ = clean_views(cleaners, raw)
    present = seen > 0
    prior = np.bincount(y) / len(y)
    n_scored = int(np.clip(_SCORED_CELLS // (len(views) * len(prior)), 500, _SCORED_ROWS))
    if settings.screen.judges_heads:
        scored = balanced_sample(y[fitting], n_scored, rng)
        shown = [x[fitting] for x in views]
        training = Training(
            views=shown,
            present=present[fitting],
            y=y[fitting],
            prior=prior,
            groups=groups[fitting],
            scored=scored,
            fusion=fusion,
        )
    else:
        scored = np.union1d(inner[balanced_sample(y[inner], n_scored, rng)], held)
        training = Training(
            views=views,
            present=present,
            y=y,
            prior=prior,
            groups=groups,
            scored=scored,
            fusion=fusion,
        )
    heads, support = fit_heads(settings.heads, training, rng)
    had = training.present[scored]
    scaling = fit_probability_scaling(
        support,
        had,
        y=training.y[scored],
        prior=prior,
        row_weights=training.scored_weights,
        fusion=fusion,
        rng=rng,
    )
    fading = np.array([head.fades for head in settings.heads])
    inputs = ScreenInputs(
        views=views,
        features=screened_columns(heads, views),
        seen=seen,
        y=y,
        groups=groups,
        sample=sample,
        held=held,
        training=training,
        held_out_support=support,
        support=heads.support,
        scaling=scaling,
        fading=fading,
        alpha=alpha,
        confidence_level=level,
    )
    screen = settings.screen.fit(inputs, rng)
    joint: JointTrees | JointKernel | None = None
    linear = None
    if all(head.allows_trees for head in settings.heads):

        def others(kept: Floats) -> Floats:
            return scaling.log_probabilities(fuse_support(support, kept, fusion), kept.sum(axis=1))

        # With a timeline, heads that read across views must earn their place on the latest rows.
        judged = training.groups == training.groups.max()
        if not timeline:
            judged = group_folds(training.groups, training.y, _JUDGING_FOLDS, rng) == 0
        logs = others(1.0 * had)
        complete = np.flatnonzero(training.present.all(axis=1))
        if settings.tries_linear:
            linear, logs = fit_linear(training, judged, others, rng)
        trees, best = fit_trees(
            training.views,
            training.y,
            held=judged,
            complete=complete,
            scored=scored,
            others=logs,
            rng=rng,
        )
        # Kernel heads leave each group out, so among them alone every row can judge.
        judges = judged if timeline or linear or trees else np.ones_like(judged)
        joint = fit_joint_kernel(training, heads, judges, logs, best, rng.spawn(1)[0]) or trees
    columns = _fit_columns(raw, cleaners, settings.levels, y, sample, held)
    return ViewModel(cleaners, heads, screen, joint, columns, _usual_seen(seen), linear=linear)


def _fit_columns(
    raw: Sequence[Matrix],
    cleaners: list[Cleaner],
    levels: list[Ints],
    y: Ints,
    sample: Ints,
    held: Ints,
) -> ColumnModel:
    whole = [
        c.keep_sparse or c.is_whole or x.shape[1] > MAX_WIDTH
        for c, x in zip(cleaners, raw, strict=True)
    ]
    numeric = [[True] if w else counts == 0 for w, counts in zip(whole, levels, strict=True)]
    view_of = np.repeat(np.arange(len(raw)), list(map(len, numeric)))
    rows = np.r_[sample, held]
    values = channel_values([x[rows] for x in raw], whole)
    is_held = np.arange(len(rows)) >= len(sample)
    return ColumnModel.fit(values, whole, view_of, np.concatenate(numeric), y[rows], is_held)


def _usual_seen(seen: Floats) -> Floats:
    shares = (column[column > 0] for column in seen.T)
    return np.array([np.quantile(s, _GAPPY_TRAINING_ROWS) if len(s) else 1.0 for s in shares])


def _split(groups: Ints, needed: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the rows to fit the screen on, and one row of each other group to calibrate it."""
    n_groups = len(np.unique(groups))
    n_held = min(max(1, int(_CALIBRATION_SHARE * n_groups)), max(_CALIBRATION_ROWS, 5 * needed))
    if n_held < needed <= LARGEST_CALIBRATION_SHARE * n_groups:
        n_held = needed
    held = hold_out_groups(groups, n_held, rng)
    return np.flatnonzero(~held), np.flatnonzero(held)[one_per_group(groups[held], rng)]
