"""Fit a ViewModel, keeping the screen's calibration rows from all that its score depends on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Matrix
from demur._core.splits import balanced_sample, hold_out_groups, one_per_group
from demur._evidence.conformal import ViewCalibration, rows_to_flag
from demur._views.cleaning import Cleaner
from demur._views.heads.kinds import Training, fit_heads
from demur._views.model import ViewModel, clean_views
from demur._views.probability_scaling import fit_calibration
from demur._views.screens.discount import Discount, fit_lone_gains
from demur._views.screens.features import FeatureScreen
from demur._views.screens.kinds import (
    AutoScreen,
    NoScreen,
    Reading,
    UncertaintyScreen,
    view_oddness,
    view_uncertainty,
    with_features,
)

LARGEST_CALIBRATION_SHARE = 0.4
_CALIBRATION_SHARE = 0.25
_CALIBRATION_ROWS = 2000
_GEOMETRY_ROWS = 3000
_SCORED_ROWS = 5000
_SCORED_CELLS = 4_000_000


@dataclass(frozen=True)
class Settings:
    heads: list[Any]
    rule: str
    screen: str | None
    alpha: float
    confidence_level: float | None


def fit_view_model(
    raw: Sequence[Matrix], y: Ints, groups: Ints, settings: Settings, rng: np.random.Generator
) -> ViewModel:
    rule, alpha, level = settings.rule, settings.alpha, settings.confidence_level
    fitting, held = _split(groups, rows_to_flag(alpha, level), rng)
    sample = fitting[balanced_sample(y[fitting], _GEOMETRY_ROWS, rng)]
    cleaners = [Cleaner.fit(x, sample, rng) for x in raw]
    views, seen, absurd = clean_views(cleaners, raw)
    present, prior = seen > 0, np.bincount(y) / len(y)

    def take(rows: Ints) -> list[Matrix]:
        return [x[rows] for x in views]

    n_scored = int(np.clip(_SCORED_CELLS // (len(views) * len(prior)), 500, _SCORED_ROWS))
    if settings.screen == "uncertainty":
        # Here the score is the heads' own output, so they may not see the calibration rows.
        scored = balanced_sample(y[fitting], n_scored, rng)
        training = Training(
            take(fitting), present[fitting], y[fitting], prior, groups[fitting], scored, rule
        )
    else:
        scored = np.union1d(balanced_sample(y, n_scored, rng), held)
        training = Training(views, present, y, prior, groups, scored, rule)
    heads, support = fit_heads(settings.heads, training, rng)
    held_out = (support, training.present[scored], training.y[scored], prior)
    calibration = fit_calibration(*held_out, training.scored_weights, rule, rng)

    if settings.screen is None:
        return ViewModel(cleaners, heads, NoScreen(rule, calibration))
    if settings.screen == "uncertainty":
        reading = ViewModel(cleaners, heads, NoScreen(rule, calibration)).read(
            [x[held] for x in raw]
        )
        clean = ViewCalibration.fit(view_uncertainty(reading[0]), alpha, level)
        return ViewModel(cleaners, heads, UncertaintyScreen(rule, calibration, alpha, clean))

    features = FeatureScreen.fit(take(sample), seen[sample], y[sample], groups[sample], rng)
    bare = Reading(present[held], absurd[held], support[np.searchsorted(scored, held)])
    read, coordinates = with_features(bare, features, take(held), seen[held])
    clean = ViewCalibration.fit(view_oddness(read, features)[0], alpha, level)
    gains = fit_lone_gains(*held_out, training.scored_weights)
    fading = np.array([isinstance(head, str) for head in settings.heads])
    discount = Discount.fit(
        rule,
        calibration,
        gains,
        fading,
        features.partners,
        read.support,
        coordinates,
        read.present,
        rng,
    )
    return ViewModel(cleaners, heads, AutoScreen(features, discount, clean))


def _split(groups: Ints, needed: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the rows to fit the screen on, and one row of each other group to calibrate it."""
    n_groups = len(np.unique(groups))
    n_held = min(max(1, int(_CALIBRATION_SHARE * n_groups)), max(_CALIBRATION_ROWS, 5 * needed))
    if n_held < needed <= LARGEST_CALIBRATION_SHARE * n_groups:
        n_held = needed
    held = hold_out_groups(groups, n_held, rng)
    return np.flatnonzero(~held), np.flatnonzero(held)[one_per_group(groups[held], rng)]
