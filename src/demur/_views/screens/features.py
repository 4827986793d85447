"""The score behind screen="auto": plausibility and agreement, from the features alone.

The heads play no part in it, so they may learn from the rows that calibrate it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix
from demur._core.splits import group_folds
from demur._views.screens.agreement import Partners, UsualDiscord
from demur._views.screens.plausibility import NormalRange, ViewGeometry

_FOLDS = 5
# A view further than this from normal is not asked about its neighbours.
_UNTRUSTED = 3.5
# Implausibility is the largest of several distances; this evens its odds with disagreement.
_HANDICAP = 0.4


@dataclass(frozen=True)
class FeatureScreen:
    geometries: list[ViewGeometry]
    normal: list[NormalRange]
    partners: Partners
    usual: UsualDiscord

    @classmethod
    def fit(
        cls,
        views: Sequence[Matrix],
        seen_share: Floats,
        y: Ints,
        groups: Ints,
        rng: np.random.Generator,
    ) -> "FeatureScreen":
        present = seen_share > 0

        def fit_on(
            rows: Mask, partner_views: Ints | None = None
        ) -> tuple[Partners, list[ViewGeometry], list[Floats], Floats]:
            geometries = []
            for view, own in zip(views, present.T, strict=True):
                usable = np.flatnonzero(rows & own if (rows & own).any() else rows)
                geometries.append(ViewGeometry.fit(view[usable], y[usable], rng))
            coordinates, statistics = _measure(geometries, views, seen_share)
            partners = Partners.fit(coordinates, present & rows[:, None], partner_views)
            return partners, geometries, coordinates, statistics

        partners, geometries, coordinates, statistics = fit_on(np.ones(len(y), dtype=bool))
        discord = partners.discord(coordinates)
        # New rows lie further out than fitted ones, so what is normal is learnt out of fold.
        folds = group_folds(groups, y, _FOLDS, rng)
        for fold in np.unique(folds) if folds.any() else []:
            out = folds == fold
            fold_partners, _, coordinates, fold_statistics = fit_on(~out, partners.views)
            statistics[out] = fold_statistics[out]
            discord[out] = fold_partners.discord([own[out] for own in coordinates])
        normal = [
            NormalRange.fit(statistics[own, view], y[own])
            for view, own in enumerate((present | ~present.any(axis=0)).T)
        ]
        return cls(geometries, normal, partners, UsualDiscord.fit(partners.views, discord, present))

    def read(self, views: Sequence[Matrix], seen_share: Floats) -> tuple[list[Floats], Floats]:
        """Return each view's coordinates, and (rows, views, statistics) distances from normal."""
        coordinates, statistics = _measure(self.geometries, views, seen_share)
        distances = [normal.distances(statistics[:, v]) for v, normal in enumerate(self.normal)]
        return coordinates, np.stack(distances, axis=1)

    def is_far_out(self, farthest: Floats, clean: Floats) -> Mask:
        """Whether a view is implausible beyond a score of clean rows, and by itself."""
        return np.asarray(farthest > np.maximum(clean + _HANDICAP, _UNTRUSTED))

    def scores(self, farthest: Floats, discord: Floats, usable: Mask) -> tuple[Floats, Floats]:
        """Return each view's implausibility and disagreement, on one scale."""
        disagreement = self.usual.disagreement(discord, usable & (farthest < _UNTRUSTED))
        # Rounded, so that equal readings tie whatever batch they were computed in.
        return np.round(farthest - _HANDICAP, 6), np.round(disagreement, 6)


def _measure(
    geometries: Sequence[ViewGeometry], views: Sequence[Matrix], seen_share: Floats
) -> tuple[list[Floats], Floats]:
    shares = np.where(seen_share > 0, seen_share, 1).T
    measured = [g.measure(x, share) for g, x, share in zip(geometries, views, shares, strict=True)]
    return [own for own, _ in measured], np.stack([own for _, own in measured], axis=1)
