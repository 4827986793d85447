"""Which reference models of a stream's recent rows are stuck or absent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._data.outputs import OutputRows
from demur._data.rows import Hidden
from demur._gate.scorer import STRIDE, WINDOW, Recent

_STUCK_ROWS = STRIDE + 10
_SATURATED = 0.999
_DISAGREEING = 0.25  # of the rows, in which a saturated reference must differ from the main model


@dataclass(frozen=True)
class ReferenceInspector:
    """Its values are, for each model: a mark of its output, its top class, and how sure it is."""

    names: list[str]
    classes: Labels
    main: int
    watched: Mask
    needs: Callable[[OutputRows], Mask]

    @property
    def channels(self) -> list[tuple[str, None]]:
        return [(name, None) for name in self.names]

    @property
    def n_values(self) -> int:
        return 3 * len(self.names)

    def columns_in(self, channel: int) -> list[Any]:
        return list(self.classes.tolist())

    def values(self, rows: OutputRows) -> tuple[Floats, Mask]:
        counts = self.needs(rows)
        values = np.full((len(rows), 3, len(self.names)), np.nan)
        weights = np.sqrt(np.arange(2, 2 + len(self.classes)))
        for model in [self.main, *np.flatnonzero(self.watched)]:
            for block in rows.blocks(np.flatnonzero(counts & rows.models[model].present())):
                logs = rows.models[model].log_probabilities(block)
                summary = (
                    (logs * weights).sum(axis=1),
                    logs.argmax(axis=1),
                    np.exp(logs.max(axis=1)),
                )
                values[block, :, model] = np.column_stack(summary)
        return values.reshape(len(rows), -1), counts

    def without(self, rows: OutputRows, hidden: Hidden) -> OutputRows:
        nothing = np.broadcast_to(np.nan, (len(rows), 1))
        matrices = list(rows.matrices)
        formats = list(rows.formats)
        for model in np.flatnonzero(hidden.channels):
            name, _, logits = formats[model]
            matrices[model] = nothing
            formats[model] = name, None, logits
        return replace(rows, matrices=matrices, formats=formats)

    def calm(self, values: Floats, strides: Ints) -> Mask:
        return np.zeros(len(strides), dtype=bool)  # the full test costs no more

    def faulty(self, recent: Recent) -> Hidden:
        run = recent.run[: len(self.names)]
        mark, label, sureness = np.split(recent.values[-WINDOW:], 3, axis=1)
        # A sure model gives one output for as long as one class lasts. That is no fault.
        disagrees = (label != label[:, [self.main]])[-_STUCK_ROWS:].mean(axis=0) > _DISAGREEING
        main_varies = len(np.unique(mark[:, self.main])) > len(mark) / 2
        odd = disagrees | recent.quarantined | ((sureness[-1] < _SATURATED) & main_varies)
        absent = np.isnan(mark[-1])
        faulty = self.watched & np.where(absent, run >= STRIDE, odd & (run >= _STUCK_ROWS))
        return Hidden(faulty, np.zeros(len(faulty), dtype=int))

    def describe(self, recent: Recent, faulty: Mask) -> tuple[list[str], Mask]:
        mark = recent.values[:, : len(self.names)][:, faulty]
        shown = np.isnan(mark)
        shown[1:] |= mark[1:] == mark[:-1]
        return ["absent" if np.isnan(last) else "stuck at one output" for last in mark[-1]], shown
