"""A fitted multi-view model: clean, read, decide. It knows nothing of X's layout or of labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Mask, Matrix
from demur._core.threads import threaded_map
from demur._evidence.fusion import uncertainty_of_support
from demur._views.cleaning import Cleaner
from demur._views.heads.kinds import Heads
from demur._views.probability_scaling import log_odds
from demur._views.screens.discount import SURVIVING_WEIGHT
from demur._views.screens.kinds import AutoScreen, NoScreen, Reading

MONITORED = 5  # quantities a view that the drift check watches
_CHUNK_ROWS = 1920
_CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class Decision:
    log_probabilities: Floats
    uncertainty: Floats
    weights: Floats
    eligible: Mask  # rows that a gate may accept

    @property
    def predicted(self) -> Floats:
        return np.asarray(np.exp(self.log_probabilities).argmax(axis=1))

    @property
    def score(self) -> Floats:
        # Rounded, so that equal rows tie whatever batch they were computed in.
        return np.round(log_odds(self.log_probabilities, self.predicted), 9)

    @property
    def surviving(self) -> Mask:
        return np.asarray(self.weights >= SURVIVING_WEIGHT)


@dataclass(frozen=True)
class ViewModel:
    cleaners: list[Cleaner]
    heads: Heads
    screen: AutoScreen | NoScreen

    def read(self, views: Sequence[Matrix], *, monitor: bool = False) -> tuple[Reading, Floats]:
        """Return the reading and, if asked, the quantities that the drift check watches."""

        def read_chunk(rows: slice) -> tuple[Reading, Floats]:
            cleaned, seen, absurd = clean_views(self.cleaners, [x[rows] for x in views])
            reading = Reading(seen > 0, absurd, self.heads.support(cleaned))
            watched = self._watched(cleaned, reading.usable) if monitor else seen[:, :0]
            return self.screen.read(reading, cleaned, seen), watched

        # A sparse view that the model holds sparse is never made dense, so it takes no room.
        width = sum(
            x.shape[1] for x, c in zip(views, self.cleaners, strict=True) if not c.keep_sparse
        )
        parts = threaded_map(read_chunk, _chunks(views[0].shape[0], width))
        return Reading.joined([r for r, _ in parts]), np.concatenate([w for _, w in parts])

    def decide(self, reading: Reading) -> Decision:
        n_rows, n_views, n_classes = reading.support.shape
        parts = threaded_map(
            lambda rows: self.screen.decide(reading.take(rows)),
            _chunks(n_rows, n_views * n_classes),
        )
        weights = np.concatenate([part.weights for part in parts])
        contradicted = np.concatenate([part.contradicted for part in parts])
        return Decision(
            np.concatenate([part.log_probabilities for part in parts]),
            np.concatenate([uncertainty_of_support(part.fused) for part in parts]),
            weights,
            (weights >= SURVIVING_WEIGHT).any(axis=1) & ~contradicted,
        )

    def _watched(self, views: Sequence[Matrix], usable: Mask) -> Floats:
        watched = np.zeros((*usable.shape, MONITORED))
        for view, (cleaner, x) in enumerate(zip(self.cleaners, views, strict=True)):
            coordinates, from_centre, from_zero = cleaner.subspace.read(x)
            own = np.column_stack([from_centre, from_zero, coordinates])[:, :MONITORED]
            watched[:, view, : own.shape[1]] = own
        watched[~usable] = np.nan
        return watched.reshape(len(usable), -1)


def clean_views(
    cleaners: Sequence[Cleaner], views: Sequence[Matrix]
) -> tuple[list[Matrix], Floats, Mask]:
    cleaned, seen, absurd = zip(
        *(cleaner.clean(x) for cleaner, x in zip(cleaners, views, strict=True)), strict=True
    )
    return list(cleaned), np.column_stack(seen), np.column_stack(absurd)


def _chunks(n_rows: int, width: int) -> list[slice]:
    size = int(np.clip(_CHUNK_CELLS // max(width, 1) // 96 * 96, 96, _CHUNK_ROWS))
    return [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]
