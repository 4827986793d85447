"""A fitted multi-view model: clean, read, repair, decide. It knows no layout and no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix, row_blocks
from demur._core.threads import threaded_map
from demur._gate.drift import DRIFT_ROWS
from demur._views.cleaning import Cleaner
from demur._views.column_model import ColumnModel, channel_values
from demur._views.heads.joint_kernel import JointKernel
from demur._views.heads.kinds import Heads
from demur._views.heads.linear import JointLinear
from demur._views.heads.pooling import pooled
from demur._views.heads.precomputed import PrecomputedHeads
from demur._views.heads.trees import JointTrees
from demur._views.opinions import to_evidence, uncertainty_of
from demur._views.screens.evidence import Evidence
from demur._views.screens.kinds import Findings, Screen

MONITORED = 5  # quantities per view that the drift check watches
_WATCHED_ROWS = 10_000  # of a larger batch, a random sample tells as much
_CHUNK_ROWS = 1920
_CHUNK_CELLS = 4_000_000
_REPAIRED_ROWS = 200  # at a time
# Only a view that looks odd by itself is searched for broken cells. So clean rows cost nothing,
# and hiding one view cannot change how a sound one is read.
_SUSPECT = 3.0


@dataclass(frozen=True)
class Fused:
    log_probabilities: Floats
    uncertainty: Floats
    weights: Floats  # by the screen alone
    contradicted: Mask
    credit: Floats


@dataclass(frozen=True)
class ViewModel:
    cleaners: list[Cleaner]
    heads: Heads
    screen: Screen
    joint: JointTrees | JointKernel | None = None
    columns: ColumnModel | None = None
    usual_seen: Floats | None = None  # the share of cells that training rows had, by view
    believed: Mask | None = None  # the channels that are never repaired or quarantined
    linear: JointLinear | None = None

    def believing(self, columns: Sequence[Mask]) -> "ViewModel":
        assert self.columns is not None
        pairs = zip(columns, self.columns.whole, strict=True)
        channels = np.concatenate(
            [cells.any(keepdims=True) if whole else cells for cells, whole in pairs]
        )
        return replace(self, believed=channels if channels.any() else None)

    def within_range(self, views: Sequence[Matrix], channels: Mask) -> list[Matrix]:
        """Return the views with some channels held within the training range."""
        assert self.columns is not None
        values = channel_values(views, self.columns.whole)
        return self._as_views(np.where(channels, self.columns.clipped(values), values), views)

    def most_extreme(
        self, views: Sequence[Matrix], contradicted: Mask, sides: Ints | int
    ) -> list[Matrix]:
        assert self.columns is not None
        values = channel_values(views, self.columns.whole)
        move = self.columns.most_extreme
        blocks = row_blocks(len(values), _REPAIRED_ROWS)
        moved = threaded_map(lambda rows: move(values[rows], contradicted[rows], sides), blocks)
        return self._as_views(np.vstack(moved), views)

    def _as_views(self, values: Floats, views: Sequence[Matrix]) -> list[Matrix]:
        """Cut (rows, channels) values into views. A view that is one channel stays as it is."""
        assert self.columns is not None
        parts = zip(views, self.columns.whole, self.columns.spans, strict=True)
        return [x if whole else values[:, span] for x, whole, span in parts]

    def read(
        self, views: Sequence[Matrix], *, watch: bool = False, guessed: Floats | None = None
    ) -> tuple[Evidence, Floats]:
        """Return the reading and, if asked, the quantities that the drift check watches.

        `guessed` is the share of each view's cells that were repaired.
        """

        n_rows = views[0].shape[0]
        chosen = np.arange(n_rows) >= n_rows - DRIFT_ROWS
        if watch and not chosen.all():
            chosen |= np.random.default_rng(0).random(n_rows) < _WATCHED_ROWS / n_rows

        def read_chunk(rows: slice) -> tuple[Evidence, Floats]:
            cleaned, seen, absurd = clean_views(self.cleaners, [x[rows] for x in views])
            seen = seen if guessed is None else np.maximum(seen - guessed[rows], 0)
            if isinstance(self.heads, PrecomputedHeads):
                absurd |= self.heads.are_negative(cleaned)
            joint = self.joint.log_probabilities(cleaned) if self.joint else None
            linear = self.linear.terms(cleaned) if self.linear else None
            reading = Evidence(
                seen > 0, absurd, self.heads.support(cleaned), seen=seen, joint=joint, linear=linear
            )
            watched = self._watched(cleaned, reading.usable, chosen[rows]) if watch else seen[:, :0]
            return self.screen.read(reading, screened_columns(self.heads, cleaned), seen), watched

        # A sparse view that the model holds sparse is never made dense, so it takes no room.
        width = sum(
            x.shape[1] for x, c in zip(views, self.cleaners, strict=True) if not c.keep_sparse
        )
        if n_rows == 1:  # BLAS starts no thread for it, and to limit them takes time
            return read_chunk(slice(None))
        parts = threaded_map(read_chunk, _chunks(n_rows, width))
        return Evidence.joined([r for r, _ in parts]), np.concatenate([w for _, w in parts])

    def suspects(self, reading: Evidence) -> Mask:
        """Return the (rows, views) in which to look for broken cells."""
        if self.columns is None or reading.farthest is None:
            return np.zeros_like(reading.present)
        odd = reading.absurd | (reading.farthest > _SUSPECT)
        return np.asarray(odd & reading.present & ~np.array(self.columns.whole))

    def repair(
        self, views: Sequence[Matrix], present: Mask, suspects: Mask, quarantined: Mask | None
    ) -> tuple[list[Matrix], Mask, Floats]:
        """Fill in contradicted cells and quarantined channels, from the views that are present.

        Return the views, the contradicted channels, and the share of cells that are now guesses.
        """
        columns = self.columns
        assert columns is not None
        wanted = np.zeros_like(columns.numeric) if quarantined is None else quarantined
        wanted = wanted & columns.numeric

        def repair_chunk(rows: slice) -> tuple[Floats, Mask, Mask]:
            values = channel_values([x[rows] for x in views], columns.whole)
            absent = ~present[rows][:, columns.view_of]
            suspect = suspects[rows][:, columns.view_of]
            z = columns.standard(values)
            suspect = suspect if self.believed is None else suspect & ~self.believed
            bad, unread = columns.contradicted(z, absent, suspect)
            filled = bad | (wanted & ~absent)
            at = np.flatnonzero(filled.any(axis=1))
            if len(at):
                guesses = columns.guesses(z[at], unread[at])[filled[at]]
                values[filled] = columns.readings(guesses, filled.nonzero()[1])
            return values, bad, filled

        parts = threaded_map(repair_chunk, row_blocks(len(present), _REPAIRED_ROWS))
        values, bad, filled = map(np.concatenate, zip(*parts, strict=True))
        starts = [span.start for span in columns.spans]
        sizes = np.bincount(columns.view_of)
        guessed = np.add.reduceat(filled, starts, axis=1, dtype=float) / sizes
        return self._as_views(values, views), bad, guessed

    def credit(self, reading: Evidence) -> Floats:
        """Return the factor on each view's support for the cells that were guessed."""
        if self.usual_seen is None or reading.seen is None:
            return np.ones(reading.present.shape)
        return np.asarray(np.minimum(reading.seen / self.usual_seen, 1))

    def fuse(self, reading: Evidence) -> Fused:
        def fuse_chunk(rows: slice) -> tuple[Any, ...]:
            part = reading.take(rows) if len(chunks) > 1 else reading
            credit = self.credit(part)
            fused = self.screen.decide(part, credit)
            log_probabilities = fused.log_probabilities
            if self.linear and part.linear is not None:
                kept = fused.weights * credit
                log_probabilities = self.linear.pooled(log_probabilities, part.linear, kept)
            if self.joint and part.joint is not None:
                log_probabilities = pooled(
                    log_probabilities, part.joint, self.joint.weights, fused.weights, credit
                )
            uncertainty = uncertainty_of(to_evidence(fused.fused))
            return (
                np.minimum(log_probabilities, 0),
                uncertainty,
                fused.weights,
                fused.contradicted,
                credit,
            )

        n_rows, n_views, n_classes = reading.support.shape
        chunks = _chunks(n_rows, n_views * n_classes)
        # Fusing makes no call to BLAS, so one chunk needs no limit on its threads.
        parts = threaded_map(fuse_chunk, chunks) if chunks[1:] else [fuse_chunk(chunks[0])]
        return Fused(*(map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]))

    def test(self, reading: Evidence) -> Findings:
        chunks = row_blocks(len(reading.present), 4 * _CHUNK_ROWS)
        if len(chunks) == 1:
            return self.screen.test(reading)
        parts = threaded_map(
            lambda rows: vars(self.screen.test(reading.take(rows))).values(), chunks
        )
        return Findings(*map(np.concatenate, zip(*parts, strict=True)))

    def _watched(self, views: Sequence[Matrix], usable: Mask, chosen: Mask) -> Floats:
        watched = np.full((*usable.shape, MONITORED), np.nan)
        rows: slice | Ints = slice(None) if chosen.all() else np.flatnonzero(chosen)
        for view, (cleaner, x) in enumerate(zip(self.cleaners, views, strict=True)):
            coordinates, from_centre, from_zero = cleaner.subspace.read(x[rows], MONITORED - 2)
            quantities = np.column_stack([from_centre, from_zero, coordinates])
            watched[rows, view, : quantities.shape[1]] = quantities
        watched[~usable] = np.nan
        return watched.reshape(len(usable), -1)


def screened_columns(heads: Heads, views: Sequence[Matrix]) -> Sequence[Matrix]:
    return heads.features(views) if isinstance(heads, PrecomputedHeads) else views


def clean_views(
    cleaners: Sequence[Cleaner], views: Sequence[Matrix]
) -> tuple[list[Matrix], Floats, Mask]:
    cleaned, seen, absurd = zip(
        *(cleaner.clean(x) for cleaner, x in zip(cleaners, views, strict=True)), strict=True
    )
    return list(cleaned), np.array(seen).T, np.array(absurd).T


def _chunks(n_rows: int, width: int) -> list[slice]:
    return row_blocks(n_rows, min(max(_CHUNK_CELLS // max(width, 1), 96), _CHUNK_ROWS))
