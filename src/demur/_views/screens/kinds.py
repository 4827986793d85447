"""The values of `screen`: each is fitted, reads views, tests them, and decides a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix
from demur._core.caches import WithoutCaches
from demur._views.heads.kinds import Training
from demur._views.opinions import fuse_support, to_evidence, to_support, uncertainty_rank
from demur._views.probability_scaling import ProbabilityScaling
from demur._views.screens.conformal import ViewCalibration
from demur._views.screens.discount import (
    SURVIVING_WEIGHT,
    Discount,
    Discounted,
    fit_lone_gains,
    informed_views,
)
from demur._views.screens.evidence import Evidence
from demur._views.screens.features import FeatureScreen
from demur._views.screens.plausibility import severity_of

_NEARLY_ALL = 0.995


@dataclass(frozen=True)
class Findings:
    """(rows, views) results of testing the usable views."""

    pvalues: Floats
    flagged: Mask
    disagrees: Mask


@dataclass(frozen=True)
class ScreenInputs:
    """What a screen is fitted from. Row numbers refer to all training rows."""

    views: Sequence[Matrix]
    features: Sequence[Matrix]  # the columns of each view that plausibility and agreement read
    seen: Floats
    y: Ints
    groups: Ints
    sample: Ints  # to learn what is normal from
    held: Ints  # one row per group, kept from all that the screen's score depends on
    training: Training
    held_out_support: Floats  # of the scored rows
    support: Callable[[Sequence[Matrix]], Floats]
    scaling: ProbabilityScaling
    fading: Mask
    alpha: float
    confidence_level: float | None

    def take(self, rows: Ints) -> list[Matrix]:
        return [x[rows] for x in self.views]

    def features_of(self, rows: Ints) -> list[Matrix]:
        return [x[rows] for x in self.features]

    def held_reading(self, support: Floats) -> Evidence:
        present = self.seen[self.held] > 0
        return Evidence(present, np.zeros_like(present), support)


class Screen(Protocol):
    judges_heads: ClassVar[bool]  # its score is the heads' output, so they may not see `held`

    @classmethod
    def fit(cls, inputs: ScreenInputs, rng: np.random.Generator) -> "Screen": ...

    @property
    def scaling(self) -> ProbabilityScaling: ...

    @property
    def clean(self) -> ViewCalibration | None:
        """Each view's scores on clean rows."""

    @property
    def lone_gains(self) -> Floats | float:
        """The factor on each view's support when it names a class by itself."""

    def read(self, reading: Evidence, views: Sequence[Matrix], seen: Floats) -> Evidence: ...

    def test(self, reading: Evidence) -> Findings: ...

    def decide(self, reading: Evidence, credit: Floats) -> Discounted:
        """Weigh and fuse the views. `credit` is a further factor on each view's support."""

    def implausible(self, reading: Evidence) -> Mask:
        """Return the views that are dropped for what they are by themselves."""

    def broken(self, reading: Evidence) -> Mask:
        """Return the views that are unlike nearly all clean ones, even if their weight is whole."""

    def suspicion(self, reading: Evidence) -> Floats:
        """Return the log odds that each view is another row's reading."""


def _fused(fusion: str, scaling: ProbabilityScaling, support: Floats, usable: Mask) -> Discounted:
    weights = usable.astype(float)
    fused = fuse_support(support, weights, fusion)
    log_probabilities = scaling.log_probabilities(fused, weights.sum(axis=1))
    return Discounted(log_probabilities, fused, weights, np.zeros(len(fused), dtype=bool))


@dataclass(frozen=True)
class NoScreen:
    fusion: str
    scaling: ProbabilityScaling
    judges_heads: ClassVar[bool] = False
    lone_gains: ClassVar[float] = 1.0

    @classmethod
    def fit(cls, inputs: ScreenInputs, rng: np.random.Generator) -> "NoScreen":
        return cls(inputs.training.fusion, inputs.scaling)

    @property
    def clean(self) -> None:
        return None

    def read(self, reading: Evidence, views: Sequence[Matrix], seen: Floats) -> Evidence:
        return reading

    def test(self, reading: Evidence) -> Findings:
        nothing = np.zeros(reading.present.shape, dtype=bool)
        return Findings(np.full(nothing.shape, np.nan), nothing, nothing)

    def decide(self, reading: Evidence, credit: Floats) -> Discounted:
        return _fused(
            self.fusion, self.scaling, reading.support * credit[..., None], reading.usable
        )

    def implausible(self, reading: Evidence) -> Mask:
        return reading.absurd

    def broken(self, reading: Evidence) -> Mask:
        return reading.absurd

    def suspicion(self, reading: Evidence) -> Floats:
        return np.full(reading.present.shape, -np.inf)


def _uncertainty(reading: Evidence) -> Floats:
    # In float32, so that equal readings tie whatever batch they were computed in.
    uncertainty = uncertainty_rank(reading.support).astype(np.float32)
    return np.where(reading.usable, uncertainty.astype(float), np.nan)


@dataclass(frozen=True)
class UncertaintyScreen:
    """The paper's filter: evidence of unusually uncertain views is multiplied by alpha."""

    fusion: str
    scaling: ProbabilityScaling
    alpha: float
    clean: ViewCalibration
    judges_heads: ClassVar[bool] = True
    lone_gains: ClassVar[float] = 1.0

    @classmethod
    def fit(cls, inputs: ScreenInputs, rng: np.random.Generator) -> "UncertaintyScreen":
        scores = _uncertainty(inputs.held_reading(inputs.support(inputs.take(inputs.held))))
        clean = ViewCalibration.fit(scores, inputs.alpha, inputs.confidence_level)
        return cls(inputs.training.fusion, inputs.scaling, inputs.alpha, clean)

    def read(self, reading: Evidence, views: Sequence[Matrix], seen: Floats) -> Evidence:
        return reading

    def test(self, reading: Evidence) -> Findings:
        uncertainty = _uncertainty(reading)
        flagged = self.clean.flagged(uncertainty)
        return Findings(self.clean.pvalues(uncertainty), flagged, np.zeros_like(flagged))

    def decide(self, reading: Evidence, credit: Floats) -> Discounted:
        factors = np.where(self.implausible(reading), self.alpha, 1)
        support = to_support(to_evidence(reading.support * credit[..., None]) * factors[..., None])
        decided = _fused(self.fusion, self.scaling, support, reading.usable)
        return replace(decided, weights=decided.weights * factors)

    def implausible(self, reading: Evidence) -> Mask:
        return self.clean.flagged(_uncertainty(reading))

    def broken(self, reading: Evidence) -> Mask:
        return reading.absurd

    def suspicion(self, reading: Evidence) -> Floats:
        return np.full(reading.present.shape, -np.inf)


def _with_features(
    reading: Evidence, features: FeatureScreen, views: Sequence[Matrix], seen: Floats
) -> tuple[Evidence, Floats]:
    coordinates, distances = features.read(views, seen)
    discord = features.partners.discord(coordinates)
    farthest = distances.max(axis=-1)
    severity = severity_of(distances)
    return replace(reading, farthest=farthest, severity=severity, discord=discord), coordinates


def _oddness(reading: Evidence, features: FeatureScreen) -> tuple[Floats, Floats]:
    """Return each usable view's one score, and the part of it that is implausibility."""
    assert reading.farthest is not None
    assert reading.discord is not None
    alone, together = features.scores(reading.farthest, reading.discord, reading.usable)
    return np.where(reading.usable, np.maximum(alone, together), np.nan), alone


@dataclass(frozen=True)
class AutoScreen(WithoutCaches):
    features: FeatureScreen
    discount: Discount
    clean: ViewCalibration
    judges_heads: ClassVar[bool] = False

    @property
    def scaling(self) -> ProbabilityScaling:
        return self.discount.scaling

    @property
    def lone_gains(self) -> Floats:
        return self.discount.lone_gains

    @classmethod
    def fit(cls, inputs: ScreenInputs, rng: np.random.Generator) -> "AutoScreen":
        sample = inputs.sample
        held = inputs.held
        training = inputs.training
        features = FeatureScreen.fit(
            inputs.features_of(sample),
            inputs.seen[sample],
            inputs.y[sample],
            inputs.groups[sample],
            rng,
        )
        scored = training.scored
        support = inputs.held_out_support
        bare = inputs.held_reading(support[np.searchsorted(scored, held)])
        read, coordinates = _with_features(
            bare, features, inputs.features_of(held), inputs.seen[held]
        )
        scores = _oddness(read, features)[0]
        clean = ViewCalibration.fit(scores, inputs.alpha, inputs.confidence_level)
        present = training.present[scored]
        y = training.y[scored]
        gains = fit_lone_gains(support, present, y, training.prior, training.scored_weights)
        discount = Discount.fit(
            fusion=training.fusion,
            scaling=inputs.scaling,
            lone_gains=gains,
            fading=inputs.fading,
            partners=features.partners,
            support=read.support,
            coordinates=coordinates,
            present=read.present,
            rng=rng,
        )
        informed = informed_views(support, present, y, training.prior, gains)
        assert read.discord is not None
        discount = replace(discount, informed=informed).with_conflict_limit(
            read.support, read.discord, read.present, inputs.alpha, np.random.default_rng(0)
        )
        return cls(features, discount, clean)

    def read(self, reading: Evidence, views: Sequence[Matrix], seen: Floats) -> Evidence:
        return _with_features(reading, self.features, views, seen)[0]

    def test(self, reading: Evidence) -> Findings:
        scores, alone = _oddness(reading, self.features)
        disagrees = ~self.clean.flagged(alone)
        return Findings(self.clean.pvalues(scores), self.clean.flagged(scores), disagrees)

    def decide(self, reading: Evidence, credit: Floats) -> Discounted:
        assert reading.discord is not None
        assert reading.severity is not None
        support = (
            reading.support if credit.min(initial=1) == 1 else reading.support * credit[..., None]
        )
        return self.discount.apply(support, reading.discord, reading.severity, reading.usable)

    def implausible(self, reading: Evidence) -> Mask:
        assert reading.severity is not None
        weights = self.discount.plausible_weight(reading.severity)
        return np.asarray(reading.absurd | (weights < SURVIVING_WEIGHT))

    def broken(self, reading: Evidence) -> Mask:
        assert reading.farthest is not None
        return self.features.is_far_out(reading.farthest, self._usual)

    @cached_property
    def _usual(self) -> Floats:
        usual = [
            clean[int(_NEARLY_ALL * len(clean))] if len(clean) else np.inf
            for clean in self.clean.scores
        ]
        return np.asarray(np.maximum(usual, self.clean.thresholds))

    def suspicion(self, reading: Evidence) -> Floats:
        assert reading.discord is not None
        usable = reading.usable & ~self.implausible(reading)
        return self.discount.swap_odds(reading.support, reading.discord, usable.astype(float))


SCREENS: dict[str | None, type[Screen]] = {
    "auto": AutoScreen,
    "uncertainty": UncertaintyScreen,
    None: NoScreen,
}
