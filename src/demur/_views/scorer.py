"""The multi-view model as the gate sees it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, log_odds
from demur._core.repeats import row_marks
from demur._gate.assessment import Repaired
from demur._gate.scorer import Candidates, Decision, Referral
from demur._views.cleaning import seen_share
from demur._views.inspector import ViewInspector
from demur._views.layout import Layout, ViewRows
from demur._views.model import MONITORED, ViewModel
from demur._views.screens.discount import SURVIVING_WEIGHT
from demur._views.screens.reading import Reading

_SOUND, _IMPLAUSIBLE, _DISAGREES, _MISSING = range(4)
_REASONS = np.array(["", "implausible", "disagrees", "missing"], dtype=object)


@dataclass(frozen=True)
class ViewReading:
    """The evidence of rows as they came, and the way back to their cells, for repair."""

    evidence: Reading
    watched: Floats
    views: list[Matrix] | None = None
    positions: Ints | None = None  # of the rows in `views`
    quarantined: Mask | None = None
    filled_from: Mask | None = None  # the views from which quarantined columns were filled in

    def take(self, rows: Ints) -> "ViewReading":
        positions = rows if self.positions is None else self.positions[rows]
        return replace(
            self,
            evidence=self.evidence.take(rows),
            watched=self.watched[rows],
            positions=positions,
            filled_from=None if self.filled_from is None else self.filled_from[rows],
        )

    def keeping(self, parts: Mask) -> "ViewReading":
        return replace(self, evidence=self.evidence.keeping(parts))


@dataclass(frozen=True)
class ViewScorer:
    layout: Layout
    used: list[int]  # the views that are not constant
    model: ViewModel
    classes: Labels

    @property
    def parts(self) -> list[str]:
        return [self.layout.names[view] for view in self.used]

    @property
    def watched_names(self) -> list[str]:
        return [f"view {name}" for name in self.parts for _ in range(MONITORED)]

    def marks(self, rows: ViewRows) -> Ints:
        return row_marks([rows.matrices[view] for view in self.used])

    def candidates(self, rows: ViewRows, truth: Ints) -> Candidates:
        return Candidates([self], [1.0])

    def score_at(self, confidence: float) -> float:
        return float(logit(confidence))

    def inspector(self) -> ViewInspector:
        if self.model.columns is None:
            raise ValueError(
                "This model is of format 1, and knows too little of its columns to watch them: "
                "fit again."
            )
        return ViewInspector(self.layout, self.used, self.model.columns)

    def read(self, rows: ViewRows, *, watch: bool = False) -> ViewReading:
        views = [rows.matrices[view] for view in self.used]
        if rows.quarantined is None:
            return ViewReading(*self.model.read(views, watch=watch), rows.matrices)
        present = np.column_stack([seen_share(x) > 0 for x in views])
        views, _, guessed = self.model.repair(views, present, present & False, rows.quarantined)
        evidence, watched = self.model.read(views, watch=watch, guessed=guessed)
        return ViewReading(evidence, watched, rows.matrices, None, rows.quarantined, present)

    def decide(self, reading: ViewReading) -> Decision:
        evidence, repaired = self._repaired(reading)
        return replace(self._decision(evidence), repaired=repaired)

    def without_each(self, reading: ViewReading) -> list[Decision]:
        # With no repair and no filling of quarantined columns, which read across views.
        evidence = reading.evidence
        if reading.quarantined is not None:
            views = self._cells(reading, np.arange(len(evidence.present)))
            evidence = self.model.read(views)[0].keeping(evidence.present)
        return [self._decision(evidence.keeping(~v)) for v in np.eye(len(self.used), dtype=bool)]

    def _cells(self, reading: ViewReading, rows: Ints) -> list[Matrix]:
        assert reading.views is not None
        at = rows if reading.positions is None else reading.positions[rows]
        return [reading.views[view][at] for view in self.used]

    def _repaired(self, reading: ViewReading) -> tuple[Reading, Any]:
        evidence, suspects = reading.evidence, self.model.suspects(reading.evidence)
        # What was filled in from a view that is now hidden must be filled in again without it.
        stale = np.zeros(len(suspects), dtype=bool)
        if reading.filled_from is not None:
            stale = (reading.filled_from != evidence.present).any(axis=1)
        if reading.views is None or not len(rows := np.flatnonzero(suspects.any(axis=1) | stale)):
            return evidence, None
        mended, cells, guessed = self.model.repair(
            self._cells(reading, rows), evidence.present[rows], suspects[rows], reading.quarantined
        )
        found = [mask.nonzero() for mask in cells]
        changed = np.union1d(np.flatnonzero(stale[rows]), np.concatenate([r for r, _ in found]))
        if not len(changed):
            return evidence, None
        again = self.model.read([x[changed] for x in mended], guessed=guessed[changed])[0]
        again = again.keeping(evidence.present[rows[changed]])
        repaired = [(rows[row], column) for row, column in found]
        return evidence.with_rows(rows[changed], again), repaired

    def _decision(self, evidence: Reading) -> Decision:
        fused = self.model.fuse(evidence)
        log_probabilities, surviving = fused.log_probabilities, fused.weights >= SURVIVING_WEIGHT
        predicted = np.exp(log_probabilities).argmax(axis=1)
        obstacle = np.where(fused.contradicted, Referral.CONFLICT, Referral.NONE)
        if (none_left := ~surviving.any(axis=1)).any():
            doubted = self.model.screen.implausible(evidence) | ~evidence.present
            obstacle[none_left] = Referral.CONFLICT
            obstacle[none_left & doubted.all(axis=1)] = Referral.IMPLAUSIBLE
            obstacle[~evidence.present.any(axis=1)] = Referral.NO_DATA
        return Decision(
            predicted=predicted,
            # Rounded, so that equal rows tie whatever batch they were computed in.
            score=np.round(log_odds(log_probabilities, predicted), 9),
            confidence=np.exp(log_probabilities.max(axis=1)),
            uncertainty=fused.uncertainty,
            obstacle=obstacle,
            present=evidence.present,
            surviving=surviving,
            lost=np.zeros(surviving.shape) if evidence.seen is None else 1 - evidence.seen,
            weights=fused.weights * self.model.credit(evidence),
            log_probabilities=partial(np.asarray, log_probabilities),
        )

    def details(self, reading: ViewReading, decision: Decision) -> dict[str, Any]:
        evidence, used, layout = reading.evidence, self.used, self.layout
        found, n_rows = self.model.screen.test(evidence), len(decision.score)
        missing = np.zeros((n_rows, len(layout.names)), dtype=bool)
        missing[:, used] = ~evidence.present
        for unused in set(range(len(layout.names))) - set(used):
            if reading.views is not None:
                missing[:, unused] = seen_share(reading.views[unused]) == 0
        pvalues, weights = np.ones(missing.shape), 1.0 - missing
        pvalues[:, used] = np.where(evidence.absurd, 0, found.pvalues)
        weights[:, used] = decision.weights
        reasons = np.full(missing.shape, _SOUND)
        flag = np.where(found.disagrees & ~evidence.absurd, _DISAGREES, _IMPLAUSIBLE)
        reasons[:, used] = np.where(found.flagged | evidence.absurd, flag, _SOUND)
        reasons[missing], pvalues[missing] = _MISSING, np.nan
        repaired = {
            name: np.broadcast_to(False, (n_rows, width))
            for name, width in zip(layout.names, layout.widths, strict=True)
        }
        for name, cells in zip(self.parts, decision.repaired or [], strict=False):
            if len(cells[0]):
                repaired[name] = repaired[name].copy()
                repaired[name][cells] = True
        return {
            "view_names": list(layout.names),
            "view_pvalues": pvalues,
            "view_flagged": reasons != _SOUND,
            "view_reason": _REASONS[reasons],
            "view_weight": weights,
            "repaired": Repaired.of(repaired, layout.cell_names),
        }
