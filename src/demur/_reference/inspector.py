"""Which reference models of a stream's recent rows are stuck or absent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._data.rows import Hidden, ModelRows
from demur._gate.scorer import STRIDE, WINDOW, Recent

_STUCK_ROWS = STRIDE + 10
_SATURATED = 0.999
_DISAGREEING = 0.25  # of the rows, in which a saturated reference must differ from the main model
Outputs = TypeVar("Outputs", bound=ModelRows)


@dataclass(frozen=True)
class ReferenceInspector(Generic[Outputs]):
    """Finds stuck or absent references, by each output's digest, top class and confidence."""

    names: list[str]
    columns: list[Any]  # of one model
    main: int
    watched: Mask
    needs: Callable[[Outputs], Mask]
    summaries: Callable[[Outputs, int, Mask], Floats]

    @property
    def channels(self) -> list[tuple[str, None]]:
        return [(name, None) for name in self.names]

    @property
    def n_values(self) -> int:
        return 3 * len(self.names)

    def columns_in(self, channel: int) -> list[Any]:
        return list(self.columns)

    def values(self, rows: Outputs) -> tuple[Floats, Mask]:
        values = np.full((len(rows), 3, len(self.names)), np.nan)
        if not self.watched.any():
            return values.reshape(len(rows), -1), np.zeros(len(rows), dtype=bool)
        counts = self.needs(rows)
        for model in [self.main, *np.flatnonzero(self.watched)]:
            values[:, :, model] = self.summaries(rows, model, counts)
        return values.reshape(len(rows), -1), counts

    def without(self, rows: Outputs, hidden: Hidden) -> Outputs:
        return rows.without(hidden.channels)

    def calm(self, values: Floats, strides: Ints) -> Mask:
        return np.zeros(len(strides), dtype=bool)  # the full test costs no more

    def faulty(self, recent: Recent) -> Hidden:
        run = recent.run[: len(self.names)]
        digest, label, sureness = np.split(recent.values[-WINDOW:], 3, axis=1)
        # A sure model gives one output for as long as one class lasts. That is no fault.
        disagrees = (label != label[:, [self.main]])[-_STUCK_ROWS:].mean(axis=0) > _DISAGREEING
        main_varies = len(np.unique(digest[:, self.main])) > len(digest) / 2
        odd = disagrees | recent.quarantined | ((sureness[-1] < _SATURATED) & main_varies)
        absent = np.isnan(digest[-1])
        faulty = self.watched & np.where(absent, run >= STRIDE, odd & (run >= _STUCK_ROWS))
        return Hidden(faulty, np.zeros(len(faulty), dtype=int))

    def describe(self, recent: Recent, faulty: Mask) -> tuple[list[str], Mask]:
        digest = recent.values[:, : len(self.names)][:, faulty]
        shown = np.isnan(digest)
        shown[1:] |= digest[1:] == digest[:-1]
        return ["absent" if np.isnan(last) else "stuck at one output" for last in digest[-1]], shown
