"""A file's rows, grouped by all that is known of them, and each group's risk by the labels."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import expit, logit

from demur._core.arrays import Floats, Ints
from demur._core.ranking import mean_ranks
from demur._gate.risk import NO_KEY, Cues, Prior, likeliest_moves, places_of

_BANDS = np.linspace(-6, 6, 73)  # of the logit of a score's rank
_BENDS = np.array([-2.5, -1.25, 0.0, 1.25, 2.5])
_FEWEST_ROWS = 5  # of a key, for an offset of its own
_MOST_KEYS = 2000  # of a kind
_ZONES = np.array([-0.7, 0.7])  # a class also has an offset for its low, middle and high scores
_SPREADS = np.geomspace(0.2, 1.5, 12)
_SPREAD_DOUBT = 0.5  # the prior's deviation of a spread's logarithm, around 0
_USUAL_LINE = (-2.5, -1.1)  # of the log odds of an error, over the logit of the score's rank
# Deviations of the line's intercept, slope and bends; then of the offsets of a class, a segment, a
# device and a class's zone, in units of each kind's spread; then the number of Newton's steps.
_PRIOR = Prior((2.5, 0.5, *[0.2] * len(_BENDS)), (1.2, 0.5, 0.5, 0.7), 20)


@dataclass(frozen=True)
class Strata:
    of_rows: Ints
    position: Ints  # of each row, in an order that does not depend on the file's
    rank: Floats  # of each stratum, as a logit
    places: dict[int, Ints]  # of each stratum's keys, by kind
    n_keys: int
    prior_shift: float = 0.0  # of the log odds that are expected before any label

    @classmethod
    def of(cls, cues: Cues) -> "Strata":
        ranks = logit(mean_ranks(cues.score) / (len(cues.score) + 1))
        bands = np.digitize(ranks, (_BANDS[1:] + _BANDS[:-1]) / 2)
        keys = [_common(column) for column in cues.keys.T]
        code = bands
        for values, places in keys:
            code = code * len(values) + places
        _, first, of_rows = np.unique(code, return_index=True, return_inverse=True)
        rank = _BANDS[bands[first]]
        columns = [values[places[first]] for values, places in keys]
        by_zone = columns[0] * (len(_ZONES) + 1) + np.digitize(rank, _ZONES)
        columns.append(np.where(columns[0] == NO_KEY, NO_KEY, by_zone))
        distinct_keys, places_by_kind = places_of(np.column_stack(columns))
        position = np.lexsort((*cues.keys.T, cues.score)).argsort()
        return cls(
            of_rows.astype(np.int32),
            position.astype(np.int32),
            rank,
            places_by_kind,
            len(distinct_keys),
        )

    def expecting(self, mean_risk: float) -> "Strata":
        """Return strata whose risks average this, until labels say otherwise."""
        rows = np.bincount(self.of_rows, minlength=len(self.rank))
        odds = _USUAL_LINE[0] + _USUAL_LINE[1] * self.rank
        shift = scipy.optimize.brentq(
            lambda by: np.average(expit(odds + by), weights=rows) - mean_risk, -40, 40
        )
        return replace(self, prior_shift=float(shift))

    def count(self, rows: Ints) -> Floats:
        return np.bincount(self.of_rows[rows], minlength=len(self.rank)).astype(float)

    def risks(self, labelled: Floats, wrong: Floats) -> Floats:
        """Return each stratum's risk, from its counts of labelled and of wrong rows."""
        bends = np.maximum((self.rank[:, None] - _BENDS) * np.where(_BENDS < 0, -1, 1), 0)
        terms = np.column_stack([np.ones(len(self.rank)), self.rank, bends])
        odds = terms[:, :2] @ _USUAL_LINE + self.prior_shift
        known = np.flatnonzero(labelled)
        places = {kind: places[known] for kind, places in self.places.items()}
        counts = labelled[known]
        share = wrong[known] / counts
        fitted = odds[known]  # the next call moves it in place, to the best curve without offsets
        likeliest_moves(_PRIOR, terms[known], {}, self.n_keys, fitted, counts, share)
        spreads = np.zeros(len(_PRIOR.offsets))
        for kind, at in places.items():
            spreads[kind] = _spread(at, expit(fitted), counts, share)
        prior = _PRIOR._replace(offsets=(spreads * _PRIOR.offsets).tolist())
        line, offsets = likeliest_moves(
            prior, terms[known], places, self.n_keys, odds[known], counts, share
        )
        odds += terms @ line + sum(offsets[places] for places in self.places.values())
        return np.asarray(expit(odds))


def _spread(places: Ints, risk: Floats, counts: Floats, share_wrong: Floats) -> float:
    """Return how much the keys of one kind differ, beyond chance, from the curve alone."""
    surplus = np.bincount(places, counts * (share_wrong - risk))[1:]
    curvature = np.bincount(places, counts * risk * (1 - risk))[1:]
    variance = _SPREADS[:, None] ** 2
    widening = 1 + curvature * variance
    fit = (surplus**2 * variance / widening - np.log(widening)).sum(axis=1)
    return float(_SPREADS[np.argmax(fit - (np.log(_SPREADS) / _SPREAD_DOUBT) ** 2)])


def _common(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys and each row's place among them. Rare keys become NO_KEY."""
    if not keys.any():
        return np.array([NO_KEY]), keys
    values, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    fewest = max(_FEWEST_ROWS, np.sort(counts)[-_MOST_KEYS:][0] + (len(counts) > _MOST_KEYS))
    values, merged = np.unique(np.where(counts >= fewest, values, NO_KEY), return_inverse=True)
    return values, merged[places]
