"""What each column should read, given all the others: a factor model of normal scores.

No columns x columns matrix is formed. A *channel* is a column of a dense view or, for a sparse or
very wide view, the size of its whole reading.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr
from sklearn.utils.extmath import randomized_svd

from demur._core.arrays import (
    Floats,
    Ints,
    Mask,
    Matrix,
    alike_rows,
    as_slice,
    count_by_row,
    dense,
    members,
    real_span,
    squared_norms,
)
from demur._core.caches import WithoutCaches
from demur._views.blocks import Blocks

MAX_WIDTH = 2000
_RANK = 48
_RIDGE = 0.02  # of a normal score's variance, which no other column is trusted to explain
_EDGE = 3.0  # the normal score of a column's lowest and highest training value
_KNOTS = np.linspace(-_EDGE, _EDGE, 25)
_FARTHEST = 1e4
# A cell is contradicted past this many standard errors, or past what clean cells reached.
_LEAST_LIMIT = 5.5
_BEYOND_CLEAN = 1.3
_OUT_OF_RANGE = _EDGE + 4
_PAST_RANGE = _EDGE + 0.3
_DOUBTFUL = 2.5
_WIDE = 16
_MOST_ROUNDS = 8
_STEPS = 32
_MOST_EXAMPLES = 2000
_NEIGHBOURHOOD = 0.1  # examples count until they are about this much further than the nearest
_LASTING = 0.95  # of the rows, that repeat the last one
_COMMON = 0.25  # of one class's rows


def channel_values(views: Sequence[Matrix], whole: Sequence[bool]) -> Floats:
    columns = [_size(x)[:, None] if w else dense(x) for x, w in zip(views, whole, strict=True)]
    return np.hstack(columns, dtype=float)


def _size(x: Matrix) -> Floats:
    empty = count_by_row(x, np.isnan) > x.shape[1] / 2
    x = np.nan_to_num(x) if isinstance(x, np.ndarray) else x
    with np.errstate(over="ignore"):
        return np.where(empty, np.nan, np.sqrt(squared_norms(x.astype(float))))


@dataclass(frozen=True)
class NormalScores(WithoutCaches):
    """Maps each column through its training quantiles, and linearly past its range."""

    quantiles: Floats  # (channels, knots)
    unit: Floats  # of one standard score, past the range

    @classmethod
    def fit(cls, values: Floats) -> "NormalScores":
        ordered = np.sort(values, axis=0).T
        filled = (values == values).sum(axis=0)
        levels = np.r_[0, ndtr(_KNOTS[1:-1]), 1]
        ranks = np.round(levels * np.maximum(filled - 1, 0)[:, None]).astype(int)
        quantiles = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1))
        span = real_span(quantiles[:, 0], quantiles[:, -1])
        quantiles[span == 0] = quantiles[span == 0, :1]
        return cls(quantiles, np.where(span > 0, span / 6, np.maximum(np.abs(quantiles[:, 0]), 1)))

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """All columns' curves side by side on one axis, so that one call interpolates them."""
        places = self._place(self.quantiles.T).T.ravel()
        distinct, kinds = np.unique(places, return_inverse=True)
        # Tied values get the score of their middle rank.
        middles = np.bincount(kinds, np.tile(_KNOTS, len(self.unit))) / np.bincount(kinds)
        return distinct, middles

    def _place(self, inside: Floats) -> Floats:
        return np.asarray(
            (inside - self.quantiles[:, 0]) / self.unit + 8 * np.arange(len(self.unit))
        )

    def of(self, values: Floats) -> Floats:
        inside = values.clip(self.quantiles[:, 0], self.quantiles[:, -1])
        with np.errstate(over="ignore"):
            beyond = ((values - inside) / self.unit).clip(-_FARTHEST, _FARTHEST)
        return np.asarray(np.interp(self._place(inside).T, *self._curve).T + beyond)

    def values(self, scores: Floats, channels: Ints) -> Floats:
        """Return readings for these channels' normal scores, within the training range."""
        knots = (_KNOTS + 8 * np.arange(len(self.unit))[:, None]).ravel()
        places = scores.clip(-_EDGE, _EDGE) + 8 * channels
        return np.asarray(np.interp(places, knots, self.quantiles.ravel()))


@dataclass(frozen=True)
class ColumnModel(WithoutCaches):
    whole: list[bool]  # by view: it is one channel
    view_of: Ints  # by channel
    numeric: Mask  # the others are categories
    scores: NormalScores
    centre: Floats
    loadings: Floats  # (channels, rank)
    noise: Floats
    error_scale: Floats  # of standardised residuals on new rows
    limits: Floats  # on one cell's error
    usual_error: Floats  # the highest median error within a class
    resting: Floats  # (channels, few): values, NaN too, that a sound column may keep for long
    coarse: Mask  # it often repeats a value
    examples: Ints  # training rows' normal scores, in steps of 1 / _STEPS
    blocks: Blocks | None = None

    @classmethod
    def fit(
        cls, values: Floats, whole: list[bool], view_of: Ints, numeric: Mask, y: Ints, held: Mask
    ) -> "ColumnModel":
        """Fit the factor model to (rows, channels) values.

        `held` rows are kept from the factors, to show how far off new rows are.
        """
        scores = NormalScores.fit(values)
        z = np.where(numeric, scores.of(values), np.nan)
        filled = np.maximum((z == z).sum(axis=0), 1)
        centre = np.nansum(z, axis=0) / filled
        z -= centre
        fitting = np.nan_to_num(z[~held])
        rank = max(1, min(_RANK, z.shape[1], len(fitting) // 4))
        _, singular, directions = randomized_svd(fitting, rank, n_iter=3, random_state=0)
        loadings = directions.T * singular / np.sqrt(len(fitting))
        variance = np.maximum(np.nansum(z**2, axis=0) / filled, (fitting**2).mean(axis=0))
        noise = np.maximum(variance - squared_norms(loadings), 0) + _RIDGE
        ones = np.ones(len(centre))
        examples = fitting[:: 1 + len(fitting) // _MOST_EXAMPLES] * _STEPS
        resting, coarse = _habits(values, y)
        if not numeric.all():
            resting = np.c_[resting, _lasting_categories(values, numeric)]
        stored = examples.round().clip(-127, 127).astype(np.int8)
        model = cls(
            whole=whole,
            view_of=view_of,
            numeric=numeric,
            scores=scores,
            centre=centre,
            loadings=loadings,
            noise=noise,
            error_scale=ones,
            limits=ones,
            usual_error=ones,
            resting=resting,
            coarse=coarse,
            examples=stored,
        )
        errors = model.errors(z, z != z)[1]
        seen = np.maximum((z[held] == z[held]).sum(axis=0), 1)
        scale = np.maximum(np.sqrt((errors[held] ** 2).sum(axis=0) / seen), 1)
        errors /= scale
        reached = np.quantile(errors, 0.999, axis=0, method="higher")
        limits = np.maximum(_LEAST_LIMIT * (1 + 10 / len(y)), _BEYOND_CLEAN * reached)
        usual = np.max([np.median(errors[rows], axis=0) for rows in members(y)], axis=0)
        return replace(
            model,
            error_scale=scale,
            limits=limits,
            usual_error=usual,
            blocks=Blocks.fit(z, loadings, noise, y),
        )

    @cached_property
    def spans(self) -> list[slice]:
        """Each view's channels."""
        edges = np.searchsorted(self.view_of, np.arange(len(self.whole) + 1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    def standard(self, values: Floats) -> Floats:
        return np.where(self.numeric, self.scores.of(values) - self.centre, np.nan)

    def readings(self, z: Floats, channels: Ints) -> Floats:
        return self.scores.values(z + self.centre[channels], channels)

    @cached_property
    def _solved(self) -> dict[bytes, tuple[Floats, Floats]]:
        return {}

    def _solution(self, unread: Mask) -> tuple[Floats, Floats]:
        """Return the map from scores to factors, and each channel's standard error."""
        known = self._solved.get(unread.tobytes())
        if known is not None:
            return known
        weighted = self.loadings[~unread] / np.sqrt(self.noise[~unread, None])
        inverse = np.linalg.inv(np.eye(weighted.shape[1]) + weighted.T @ weighted)
        spread = self.loadings @ inverse
        explained = np.einsum("cr,cr->c", spread, self.loadings)
        # A cell that is read pulls its own estimate towards it, which shrinks its residual.
        variance = np.maximum(self.noise + np.where(unread, explained, -explained), 1e-9)
        solution = spread * (~unread / self.noise)[:, None], np.sqrt(variance) * self.error_scale
        if len(self._solved) >= 64:
            self._solved.clear()
        self._solved[unread.tobytes()] = solution
        return solution

    def errors(self, z: Floats, unread: Mask) -> tuple[Floats, Floats]:
        """Return what the cells that are read predict, and how far each cell is from the others'
        prediction of it, in standard errors. An empty cell has no error."""
        expected = np.empty(z.shape)
        errors = np.empty(z.shape)
        for rows in map(as_slice, alike_rows(unread)):
            gaps = unread[rows][0]
            to_factors, standard_error = self._solution(gaps)
            expected[rows] = np.where(gaps, 0, z[rows]) @ to_factors @ self.loadings.T
            errors[rows] = np.abs(z[rows] - expected[rows]) / standard_error
        return expected, np.fmax(errors, 0, out=errors)

    @cached_property
    def _examples(self) -> tuple[Floats, Floats]:
        scores = self.examples / _STEPS
        return scores, scores**2

    def guesses(self, z: Floats, unread: Mask) -> Floats:
        """Return scores for the unread cells: the nearest training rows', adjusted linearly."""
        examples, squares = self._examples
        read = np.where(unread, 0, z).clip(-4, 4)
        distances = (-2 * read) @ examples.T
        distances += squared_norms(read)[:, None]
        if (unread == unread[0]).all():
            distances += squares @ ~unread[0]
        else:
            distances += ~unread @ squares.T
        nearest = distances.min(axis=1, keepdims=True)
        distances -= nearest
        distances /= -(_NEIGHBOURHOOD * nearest + 1e-3)
        weights = np.exp(distances.clip(-50, 0, out=distances), out=distances)
        typical = weights @ examples / weights.sum(axis=1, keepdims=True)
        return np.asarray(typical + self.errors(read - typical, unread)[0])

    def clipped(self, values: Floats) -> Floats:
        """Hold readings within the training range. Infinity is no reading at all."""
        held = np.where(np.isinf(values), np.nan, values).clip(*self.scores.quantiles[:, [0, -1]].T)
        return np.where(self.numeric, held, values)

    def most_extreme(self, values: Floats, contradicted: Mask, sides: Ints | int) -> Floats:
        """Bring readings that are contradicted or past the range, and the channels that have a
        side, to the most extreme that a training row with the same other readings could have had.
        """
        held = self.clipped(values)
        z = self.standard(np.where(np.isinf(values), np.nan, values))
        z = np.where(sides, np.multiply(sides, _FARTHEST), z)
        moved = (contradicted | (held != values)) & (z == z)
        reach = self.limits / _BEYOND_CLEAN
        expected, errors = self.errors(z, moved | (z != z))
        step = np.where(moved, z - expected, 0) / np.maximum(errors, 1e-9)  # one standard error
        to_edge = (np.sign(step) * _EDGE - self.centre - expected) / np.where(step, step, 1)
        move = step * np.minimum(errors, to_edge.clip(_EDGE, reach))
        z = (expected + move + self.centre)[moved]
        channels = moved.nonzero()[1]
        beyond = (z - z.clip(-_EDGE, _EDGE)) * self.scores.unit[channels]
        held[moved] = self.scores.values(z, channels) + beyond
        return held

    def contradicted(self, z: Floats, unread: Mask, suspect: Mask) -> tuple[Mask, Mask]:
        """Return the suspect cells that can be repaired, and all that must not be read."""
        unread = unread | (z != z)
        n_views = len(self.whole)
        in_view = self.view_of[:, None] == np.arange(n_views)
        counts = in_view.astype(np.float32)
        half = (~unread @ counts) / 2
        suspect = suspect & ~unread
        bad = suspect & (np.abs(z + self.centre) > np.maximum(self.limits, _OUT_OF_RANGE))
        rows = np.arange(len(z))
        wide = counts.sum(axis=0) >= _WIDE
        doubted = bad | (suspect & (np.abs(z + self.centre) > _PAST_RANGE))

        def give_up_on_views() -> None:
            # Where most of a view is contradicted, the view is at fault, and left to the screen.
            # In a wide view that shows early, as no few cells can make most others look wrong.
            most = np.where(wide, doubted[rows] @ counts, bad[rows] @ counts) > half[rows]
            hopeless = most[:, self.view_of]
            unread[rows] |= hopeless
            suspect[rows] &= ~hopeless
            bad[rows] &= ~hopeless

        for attempt in range(_MOST_ROUNDS + 1):
            give_up_on_views()
            rows = rows[suspect[rows].any(axis=1)]
            errors = self.errors(z[rows], unread[rows] | bad[rows])[1]
            doubted[rows] = bad[rows] | (suspect[rows] & (errors > _DOUBTFUL))
            give_up_on_views()
            excess = np.where(suspect[rows] & ~bad[rows], errors / self.limits, 0)
            if not (excess > 1).any():
                break
            # Worst first, since a bad cell makes its neighbours look wrong too. Views are many,
            # and rounds few, so each view's worst goes if it is near the worst of all.
            starts = np.flatnonzero(np.diff(self.view_of, prepend=-1))
            worst = np.maximum.reduceat(excess, starts, axis=1)[:, self.view_of]
            share = 1.0 if attempt < 2 else 0.75
            near = excess >= np.maximum(share * worst, 0.6 * excess.max(axis=1, keepdims=True))
            is_contradicted = near & (excess > 1) & (attempt < _MOST_ROUNDS)
            bad[rows] |= is_contradicted
            doubted[rows] |= is_contradicted
            rows = rows[is_contradicted.any(axis=1)]
            if not len(rows):
                break
        return bad, unread | bad


def _lasting_categories(values: Floats, numeric: Mask) -> Floats:
    """Return all values of a category that comes in long runs, as a recipe or a shift does."""
    lasts = ~numeric & ((values[1:] == values[:-1]).mean(axis=0) > _LASTING)
    codes = np.arange(np.nanmax(values[:, lasts], initial=-1) + 1)
    return np.where(lasts[:, None], codes, -np.inf)


def _habits(values: Floats, y: Ints) -> tuple[Floats, Mask]:
    """Return the values that are common in some class, and which columns are coarse."""
    commonest: list[set[float]] = [set() for _ in values.T]
    for rows in members(y):
        ordered = np.sort(values[rows], axis=0)
        least = max(3, int(_COMMON * len(rows)))
        if len(rows) >= least:
            start = ordered[: len(rows) - least + 1]
            end = ordered[least - 1 :]
            common = (start == end) | (start != start)
            for column in np.flatnonzero(common.any(axis=0)):
                commonest[column].update(
                    np.nan_to_num(start[common[:, column], column], nan=np.inf)
                )
    resting = np.full((values.shape[1], max(1, *map(len, commonest))), -np.inf)
    for row, reading in zip(resting, commonest, strict=True):
        row[: len(reading)] = sorted(reading)
    repeats = (np.diff(np.sort(values, axis=0), axis=0) == 0).mean(axis=0)
    return np.where(resting == np.inf, np.nan, resting), repeats > 0.2
