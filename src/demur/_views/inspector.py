"""Which columns of a stream's recent rows are faulty, and what the fault looks like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Mask, Matrix, as_slice, dense
from demur._data.rows import Hidden
from demur._data.view_layout import ViewLayout, ViewRows
from demur._gate.scorer import STRIDE, WINDOW, Recent
from demur._views.column_model import ColumnModel, channel_values
from demur._views.encoding import Encoding

_STEP = 4  # one row in so many is tested against the other columns
_MOST_ROWS = 0.6  # of a window, that must show a fault
# Readings are rounded and slow, so a coarse column may rest on one value for a long time.
_STUCK_ROWS = STRIDE + 10
_STUCK_ROWS_IF_COARSE = 6 * STRIDE
# In a window of varied rows, a column's usual error is allowed this much more. A window of rows
# that are all alike is no more evidence than one row, and gets a single row's limit.
_ALLOWANCE = 1.3
_VARIED = 0.8
_ALIKE = 0.5
_RELEASE = 0.7  # of the limit, so that a column near it does not come and go
_GLANCED_ROWS = 5
_MOST_ROUNDS = 40
_WORSE_ROWS = 0.85  # a quantile
_OUT_OF_RANGE = 7  # normal scores
# A quarantined column may be showing a real extreme if so many rows of a stride lie in one tail.
_TAIL = 2.5
_TAIL_ROWS = 4


@dataclass(frozen=True)
class _Values:
    """Channel values that are gathered on demand, so that a large batch is not copied."""

    views: Sequence[Matrix]
    whole: Sequence[bool]
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Ints) -> Floats:
        at = as_slice(rows)
        return channel_values([x[at] for x in self.views], self.whole)


@dataclass(frozen=True)
class ViewInspector:
    encoding: Encoding
    used: list[int]
    model: ColumnModel
    believed: Mask | None

    @property
    def layout(self) -> ViewLayout:
        return self.encoding.layout

    @cached_property
    def channels(self) -> list[tuple[str, Any]]:
        channels: list[tuple[str, Any]] = []
        for view, whole in zip(self.used, self.model.whole, strict=True):
            if (origin := self.encoding.origin(view)) and origin.signal:
                channels.append((origin.signal, f"channel {origin.channel}"))
            else:
                labels = [None] if whole else self.layout.labels[view]
                channels += [(self.layout.names[view], label) for label in labels]
        return channels

    @property
    def n_values(self) -> int:
        return len(self.model.view_of)

    def columns_in(self, channel: int) -> list[Any]:
        view = self.used[self.model.view_of[channel]]
        label = self.channels[channel][1]
        return list(self.layout.labels[view]) if label is None else [label]

    def values(self, rows: ViewRows) -> tuple[Any, Mask]:
        views = [rows.matrices[v] for v in self.used]
        shape = (len(rows), self.n_values)
        return _Values(views, self.model.whole, shape), np.ones(len(rows), dtype=bool)

    def without(self, rows: ViewRows, hidden: Hidden) -> ViewRows:
        views = list(rows.matrices)
        for position, view in enumerate(self.used):
            columns = hidden.channels[self.model.view_of == position]
            if columns.all() and sparse.issparse(views[view]) | self.model.whole[position]:
                views[view] = np.broadcast_to(np.nan, views[view].shape)
            elif columns.any():
                views[view] = np.where(columns, np.nan, dense(views[view]))
        return replace(rows, matrices=views, quarantined=hidden)

    def calm(self, values: Floats, strides: Ints) -> Mask:
        # What stands still for a whole stride also does in a sample of it.
        rows = strides[:, _STEP - 1 :: _STEP]
        model = self.model
        sampled = values[rows.ravel()].reshape(*rows.shape, -1)
        last = sampled[:, -1]
        stands = (sampled == last[:, None]).all(axis=1)
        stands[stands] = ~(model.resting[stands.nonzero()[1]] == last[stands, None]).any(axis=1)
        empty = np.isnan(sampled).sum(axis=1) > _MOST_ROWS * rows.shape[1]
        odd = stands | (empty & ~self._often_empty)
        return np.asarray(~odd.any(axis=1) & ~self._hint_of_fault(sampled))

    @cached_property
    def _often_empty(self) -> Mask:
        return np.asarray(np.isnan(self.model.resting).any(axis=1))

    def faulty(self, recent: Recent) -> Hidden:
        faulty = self._with_twins(self._faulty(recent))
        if self.believed is not None:
            faulty &= ~self.believed
        sides = np.zeros(len(faulty), dtype=int)
        if faulty.any():
            z = self.model.scores.of(recent.values[-STRIDE:])
            low = (z < -_TAIL).sum(axis=0)
            high = (z > _TAIL).sum(axis=0)
            sided = faulty & self.model.numeric & (np.maximum(low, high) >= _TAIL_ROWS)
            if sided.any():
                sided &= ~self._in_other_units(recent, faulty)
            sides = sided * np.where(low > high, -1, 1)
        return Hidden(faulty, sides)

    def _in_other_units(self, recent: Recent, faulty: Mask) -> Mask:
        """Return the columns that are ordinary again once divided by 100, 0.001 or the like."""
        model = self.model
        values = recent.values[-STRIDE:]
        z = model.standard(values)
        unread = faulty | (z != z)
        expected = model.readings(model.errors(z, unread)[0], np.arange(len(faulty)))
        with np.errstate(all="ignore"):
            sizes = np.median(np.abs([values, expected]), axis=1)
            power = np.nan_to_num(np.log10(sizes[0] / sizes[1]), posinf=0, neginf=0).round()
            errors = model.errors(model.standard(values / 10 ** (power * faulty)), unread)[1]
        ordinary = np.quantile(errors, _WORSE_ROWS, axis=0) <= model.usual_error + 2 * _ALLOWANCE
        return np.asarray((np.abs(power) > 1) & ordinary & (recent.run < STRIDE / 2))

    def _with_twins(self, faulty: Mask) -> Mask:
        """Return the faulty channels, and those of other views that read the same columns."""
        if not (faulty.any() and (shared := self.encoding.shared_columns(self.used))):
            return faulty
        read = [set(shared).intersection(self.columns_in(c)) for c in range(len(faulty))]
        broken = set[Any]().union(*(read[channel] for channel in np.flatnonzero(faulty)))
        return np.asarray(faulty | [bool(columns & broken) for columns in read])

    def _faulty(self, recent: Recent) -> Mask:
        model = self.model
        sampled = recent.values[_STEP - 1 - WINDOW :: _STEP]
        still = self._stuck(recent) | self._empty(sampled, recent.quarantined)
        if not (
            still.any()
            or recent.quarantined.any()
            or self._hint_of_fault(sampled[None, -STRIDE // _STEP :])[0]
        ):
            return np.asarray(still)
        z = model.standard(sampled)
        wrong = self._contradicted(z, still, recent.quarantined)
        # Where most of a view is wrong, the rest of it is not believed either.
        share = np.bincount(model.view_of, wrong) / np.bincount(model.view_of)
        if not (share > 0.5).all():
            wrong |= (share > 0.5)[model.view_of]
        return np.asarray(still | wrong)

    def _hint_of_fault(self, sampled: Floats) -> Mask:
        """Return the strides in which a few rows hint at a fault. The others skip the full test."""
        step = sampled.shape[1] // _GLANCED_ROWS
        rows = sampled[:, step - 1 :: step]
        # All but one must be odd in the same column, which the first three mostly rule out.
        counts = self._odd_rows(rows[:, :3])
        hinted = np.asarray(counts.max(axis=1) >= 2)
        for row in range(3, _GLANCED_ROWS):
            if hinted.any():
                counts[hinted] += self._odd_rows(rows[hinted, row : row + 1])
                hinted &= counts.max(axis=1) >= row
        return hinted

    def _odd_rows(self, rows: Floats) -> Ints:
        """Count, of (strides, rows, channels) readings, the odd ones in each column and block."""
        z = self.model.standard(rows.reshape(-1, self.n_values))
        odd = self.model.errors(z, z != z)[1] > self.model.usual_error + _ALLOWANCE
        odd |= np.abs(z) > _OUT_OF_RANGE
        if blocks := self.model.blocks:
            odd = np.hstack([odd, blocks.errors(z) > blocks.usual + _ALLOWANCE])
        return np.asarray(odd.reshape(*rows.shape[:2], -1).sum(axis=1))

    def _stuck(self, recent: Recent) -> Mask:
        stuck = recent.run >= np.where(self.model.coarse, _STUCK_ROWS_IF_COARSE, _STUCK_ROWS)
        value = recent.values[-1]
        if stuck.any():
            stuck &= (value == value) & ~(self.model.resting == value[:, None]).any(axis=1)
        return np.asarray(stuck)

    def _empty(self, sampled: Floats, quarantined: Mask) -> Mask:
        share = np.isnan(sampled).mean(axis=0)
        return np.asarray((share > np.where(quarantined, 0.3, _MOST_ROWS)) & ~self._often_empty)

    def _contradicted(self, z: Floats, still: Mask, quarantined: Mask) -> Mask:
        model = self.model
        gaps = z != z
        sound = model.numeric & ~still & ~quarantined & ~gaps.all(axis=0)
        spread = np.nan_to_num(z[:, sound]).clip(-3, 3).std(axis=0)
        variety = np.median(spread) if len(spread) else 0
        if len(spread) < 3:
            variety = 0
        alike = np.interp(variety, [_ALIKE, _VARIED], [1, 0])
        limits = (1 - alike) * (model.usual_error + _ALLOWANCE) + alike * model.limits
        limits = np.maximum(limits, model.usual_error + _ALLOWANCE)
        limits *= np.where(quarantined, _RELEASE, 1)
        rank = int((1 - _MOST_ROWS) * len(z))
        worse = int(_WORSE_ROWS * len(z))

        def excess(unread: Mask) -> Floats:
            return np.asarray(np.sort(model.errors(z, gaps | unread)[1], axis=0) / limits)

        # Far outside the training range needs no other column's word.
        far = np.abs(z) > np.maximum(model.limits, _OUT_OF_RANGE)
        far_off = far[len(z) // 2 :].all(axis=0) | (far.mean(axis=0) >= _MOST_ROWS)
        # Columns are set aside worst first, by their worse rows. A fault that has only just begun
        # is then not yet quarantined, but nor does it make sound columns look wrong.
        aside = (quarantined | (far.mean(axis=0) >= 1 - _WORSE_ROWS)) & ~still
        for _ in range(_MOST_ROUNDS):
            excesses = excess(still | aside)
            if np.where(still | aside, 0, excesses[rank]).max() <= 1:
                break
            others = np.where(still | aside, 0, excesses[worse])
            aside |= others >= min(others.max(), max(2, 0.8 * others.max()))
        faulty = aside & (far_off | (excesses[rank] > 1))
        # The blocks are not shown the far readings of a fault that has only just begun either.
        unread = gaps | still | faulty | (aside & far)
        return np.asarray(faulty | self._shifted_blocks(z, unread, alike, quarantined))

    def _shifted_blocks(self, z: Floats, unread: Mask, alike: float, quarantined: Mask) -> Mask:
        """Return the columns of the block that the others contradict most, as a whole and each."""
        model = self.model
        blocks = self.model.blocks
        rank = int((1 - _MOST_ROWS) * len(z))
        if blocks is None:
            return np.zeros(len(quarantined), dtype=bool)
        known = np.where(unread, model.errors(z, unread)[0], z) if unread.any() else z
        usual = blocks.usual + _ALLOWANCE
        excess = np.sort(blocks.errors(known), axis=0)[rank] / np.maximum(
            usual, (1 - alike) * usual + alike * blocks.limits
        )
        if excess.max() <= 1:
            return np.zeros(len(quarantined), dtype=bool)
        block = blocks.members[excess.argmax()]
        errors = np.sort(model.errors(z, unread | block)[1], axis=0)[rank]
        return np.asarray(block & (errors > _ALLOWANCE + 1))

    def describe(self, recent: Recent, faulty: Mask) -> tuple[list[str], Mask]:
        model = self.model
        values = recent.values
        z = model.standard(values)
        scores, errors = model.errors(z, faulty | ~(np.abs(z) < _OUT_OF_RANGE))
        expected = model.readings(scores, np.arange(len(faulty)))
        looks = []
        shown = (errors > model.usual_error + _ALLOWANCE) | (values != values)
        stuck_before = [c for c, look in recent.looks.items() if look.startswith(("dead", "stuck"))]
        shown[1:, stuck_before] = (values[1:] == values[:-1])[:, stuck_before]
        stuck = self._stuck(recent)
        empty = self._empty(values[-WINDOW:], faulty)
        for channel in np.flatnonzero(faulty).tolist():
            column = values[:, channel]
            last = values[-1, channel]
            if empty[channel]:
                looks.append("empty")
                shown[:, channel] = column != column
            elif stuck[channel] or recent.run[channel] >= STRIDE:
                looks.append("dead, at 0" if last == 0 else f"stuck at {self._word(channel, last)}")
            elif self.encoding.origin(self.used[model.view_of[channel]]):
                looks.append("at odds with the other channels")
            else:
                looks.append(_look(column[-STRIDE:], expected[-STRIDE:, channel]))
        return looks, shown[:, faulty]

    def _word(self, channel: int, value: float) -> str:
        position = self.model.view_of[channel]
        if self.model.whole[position]:
            return "one reading"
        column = channel - int(np.searchsorted(self.model.view_of, position))
        categories = self.layout.categories.get(self.channels[channel][0], {}).get(column)
        return repr(categories.levels[int(value)]) if categories else f"{value:g}"


def _look(readings: Floats, expected: Floats) -> str:
    """Name the simplest change that turns what was expected into what was found."""
    usable = np.abs(readings) < 1e100
    if usable.sum() < len(readings) / 2:
        return "infinite or empty"
    readings = readings[usable]
    expected = expected[usable]
    size = np.abs(expected).mean() or 1
    ratio = np.abs(readings).mean() / size
    offset = np.median(readings - expected)
    misfits = {
        "flipped": np.abs(-readings - expected).mean(),
        "scaled": np.abs(readings / (ratio or 1) - expected).mean()
        * (1 if abs(np.log(ratio or 1)) > 0.3 else 9),
        "offset": np.abs(readings - offset - expected).mean(),
    }
    best = min(misfits, key=lambda kind: misfits[kind])
    if misfits[best] > 0.6 * np.abs(readings - expected).mean() and 0.2 < ratio < 5:
        return "at odds with the other columns"
    if best == "flipped" and 0.2 < ratio < 5:
        return "of the wrong sign"
    if best == "offset" and not (ratio < 0.2 and misfits["scaled"] < 2 * misfits[best]):
        return f"about {float(f'{abs(offset):.2g}'):g} too {'high' if offset > 0 else 'low'}"
    factor = max(ratio, 1 / max(ratio, 1e-300))
    # Units differ by powers of ten, and what was expected is known only roughly.
    power = 10.0 ** np.round(np.log10(factor))
    factor = power if power > 1 and 0.6 < factor / power < 1.7 else float(f"{factor:.2g}")
    return f"about {factor:,g} times too {'large' if ratio > 1 else 'small'}"
