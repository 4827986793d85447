"""The score behind screen="auto": plausibility and agreement, from the features alone.

The heads play no part in it, so they may learn from the rows that calibrate it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix
from demur._core.caches import WithoutCaches
from demur._core.splits import group_folds
from demur._views.screens.agreement import Partners, UsualDiscord
from demur._views.screens.plausibility import Geometries, NormalRange, ViewGeometry

_FOLDS = 5
# A view further than this from normal is not asked about its neighbours.
_UNTRUSTED = 3.5
# Implausibility is the largest of several distances; this evens its odds with disagreement.
_HANDICAP = 0.4


@dataclass(frozen=True)
class FeatureScreen(WithoutCaches):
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
        ) -> tuple[Partners, list[ViewGeometry], Floats, Floats]:
            geometries = []
            for view, has_view in zip(views, present.T, strict=True):
                usable = np.flatnonzero(rows & has_view if (rows & has_view).any() else rows)
                geometries.append(ViewGeometry.fit(view[usable], y[usable], rng))
            stack = Geometries(geometries)
            coordinates, statistics = stack.measure(views, seen_share)
            partners = Partners.fit(
                stack.apart(coordinates), present & rows[:, None], partner_views
            )
            return partners, geometries, coordinates, statistics

        partners, geometries, coordinates, statistics = fit_on(np.ones(len(y), dtype=bool))
        discord = partners.discord(coordinates)
        # New rows lie further out than fitted ones, so what is normal is learnt out of fold.
        folds = group_folds(groups, y, _FOLDS, rng)
        for fold in np.unique(folds) if folds.any() else []:
            out = folds == fold
            fold_partners, _, coordinates, fold_statistics = fit_on(~out, partners.views)
            statistics[out] = fold_statistics[out]
            discord[out] = fold_partners.discord(coordinates[:, out])
        normal = [
            NormalRange.fit(statistics[has_view, view], y[has_view])
            for view, has_view in enumerate((present | ~present.any(axis=0)).T)
        ]
        return cls(geometries, normal, partners, UsualDiscord.fit(partners.views, discord, present))

    @cached_property
    def _stacked(self) -> tuple[Geometries, NormalRange]:
        fields = zip(
            *((normal.centre, normal.above, normal.below) for normal in self.normal), strict=True
        )
        return Geometries(self.geometries), NormalRange(*map(np.stack, fields))

    def read(self, views: Sequence[Matrix], seen_share: Floats) -> tuple[Floats, Floats]:
        """Return each view's coordinates, and (rows, views, statistics) distances from normal."""
        geometries, normal = self._stacked
        coordinates, statistics = geometries.measure(views, seen_share)
        return coordinates, normal.distances(statistics)

    def is_far_out(self, farthest: Floats, clean: Floats) -> Mask:
        """Whether a view is implausible beyond a score of clean rows, and by itself."""
        return np.asarray(farthest > np.maximum(clean + _HANDICAP, _UNTRUSTED))

    def scores(self, farthest: Floats, discord: Floats, usable: Mask) -> tuple[Floats, Floats]:
        """Return each view's implausibility and disagreement, on one scale."""
        disagreement = self.usual.disagreement(discord, usable & (farthest < _UNTRUSTED))
        # Rounded, so that equal readings tie whatever batch they were computed in.
        return (farthest - _HANDICAP).round(6), disagreement.round(6)
