"""The multi-view model as the gate sees it."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, log_odds
from demur._core.caches import WithoutCaches
from demur._core.repeats import row_digests
from demur._data.encoders.dates import DateEncoder
from demur._data.encoders.text import TextEncoder
from demur._data.rows import Hidden
from demur._data.view_layout import ViewLayout, ViewRows
from demur._gate.assessment import Repaired
from demur._gate.scorer import NO_LABEL, Candidates, Decision, Referral
from demur._views.cleaning import seen_share
from demur._views.columns import ViewColumns
from demur._views.encoding import Derived, Encoding
from demur._views.inspector import ViewInspector
from demur._views.model import MONITORED, ViewModel
from demur._views.preparing import views_to_compare
from demur._views.screens.discount import SURVIVING_WEIGHT
from demur._views.screens.evidence import Evidence

_SOUND, _IMPLAUSIBLE, _DISAGREES, _MISSING = range(4)
_REASONS = np.array(["", "implausible", "disagrees", "missing"], dtype=object)


@dataclass(frozen=True)
class ViewReading:
    """The evidence of rows as they came, and the way back to their cells, for repair."""

    evidence: Evidence
    watched: Floats
    views: list[Matrix] | None = None
    positions: Ints | None = None  # of the rows in `views`
    quarantined: Hidden | None = None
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
class ViewScorer(WithoutCaches):
    layout: ViewLayout
    used: list[int]  # the views that are not constant
    model: ViewModel
    classes: Labels
    derived: list[Derived] = field(default_factory=list)
    # The kernel works in float32. On four data sets, scores moved by up to half of this.
    rounding: ClassVar[float] = 0.01
    is_cascade: ClassVar[bool] = False
    escalation_cut: ClassVar[None] = None

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.layout, self.derived)

    @cached_property
    def encoded_layout(self) -> ViewLayout:
        """The layout of the views that the heads read."""
        return self.encoding.layout

    def _are(self, kind: str) -> Mask:
        return np.array([self.encoding.kind(view) == kind for view in self.used])

    @cached_property
    def _are_text(self) -> Mask:
        """The views of text. One that is of no use holds only unknown words, which is no fault."""
        return self._are(TextEncoder.kind)

    def encoded(self, rows: ViewRows) -> ViewRows:
        return self.encoding.encoded(rows)

    @property
    def shared_columns(self) -> list[Any]:
        return self.encoding.shared_columns(self.used)

    @cached_property
    def columns(self) -> ViewColumns | None:
        parts = [
            part
            for part, cleaner in enumerate(self.model.cleaners)
            if not (cleaner.is_whole or cleaner.keep_sparse)
        ]
        return ViewColumns(self.encoded_layout, self.used, parts) if parts else None

    @property
    def parts(self) -> list[str]:
        return [self.encoded_layout.names[view] for view in self.used]

    @property
    def has_class_probabilities(self) -> bool:
        return True

    @property
    def watched_names(self) -> list[str]:
        return [f"view {name}" for name in self.parts for _ in range(MONITORED)]

    def digests(self, rows: ViewRows) -> Ints:
        return row_digests(rows.to_compare(views_to_compare(self.layout, self.used)))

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
        return ViewInspector(self.encoding, self.used, self.model.columns, self.model.believed)

    def read(self, rows: ViewRows, *, watch: bool = False) -> ViewReading:
        rows = self.encoded(rows)
        present = None
        guessed = None
        views = self._believed([rows.matrices[view] for view in self.used])
        hidden = rows.quarantined
        if hidden:
            pairs = zip(views, self.model.cleaners, strict=True)
            present = np.column_stack([seen_share(x, cleaner.is_whole) > 0 for x, cleaner in pairs])
            views, _, guessed = self.model.repair(views, present, present & False, hidden.channels)
        evidence, watched = self.model.read(views, watch=watch, guessed=guessed)
        if watch and self.derived:  # any one batch is of one day or season
            watched[:, np.repeat(self._are(DateEncoder.kind), MONITORED)] = np.nan
        return ViewReading(evidence, watched, rows.matrices, None, hidden, present)

    def _believed(self, views: list[Matrix]) -> list[Matrix]:
        return self.model.within_range(views, self._clipped) if self._clipped.any() else views

    @cached_property
    def _clipped(self) -> Mask:
        believed = self.model.believed
        columns = self.model.columns
        if believed is None or columns is None:
            return np.zeros(0, dtype=bool)
        return np.asarray(believed & ~np.array(columns.whole)[columns.view_of])

    def decide(self, reading: ViewReading) -> Decision:
        suspects = self.model.suspects(reading.evidence)
        if reading.quarantined is None and not suspects.any():
            return self._decision(reading.evidence)
        evidence, repaired = self._repaired(reading, suspects)
        decision = self._decision(evidence)
        gaps = decision.lost if reading.evidence.seen is None else 1 - reading.evidence.seen
        overruled = np.asarray((suspects & ~decision.surviving).any(axis=1))
        for rows, _ in repaired or []:
            overruled[rows] = True
        as_read = self._as_read(reading, decision, overruled, repaired or [])
        return replace(decision, gaps=gaps, as_read=as_read, repaired=repaired)

    def _as_read(
        self,
        reading: ViewReading,
        decision: Decision,
        overruled: Mask,
        repaired: list[tuple[Ints, Ints]],
    ) -> Ints:
        """Return the labels if what was overruled were the most extreme case seen in training."""
        labels = np.full(len(decision.score), NO_LABEL)
        sides = 0 if reading.quarantined is None else reading.quarantined.sides
        if reading.views is None or not len(rows := np.flatnonzero(overruled | np.any(sides))):
            return labels
        assert self.model.columns is not None
        contradicted = np.zeros((len(rows), len(self.model.columns.view_of)), dtype=bool)
        for span, (their_rows, columns) in zip(self.model.columns.spans, repaired, strict=False):
            contradicted[np.searchsorted(rows, their_rows), span.start + columns] = True
        views = self.model.most_extreme(self._cells(reading, rows), contradicted, sides)
        evidence = self.model.read(views)[0].keeping(decision.present[rows])
        other = self._decision(evidence)
        labels[rows] = np.where(other.surviving.any(axis=1), other.predicted, NO_LABEL)
        return labels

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
        return self._believed([reading.views[view][at] for view in self.used])

    def _repaired(
        self, reading: ViewReading, suspects: Mask
    ) -> tuple[Evidence, list[tuple[Ints, Ints]] | None]:
        evidence = reading.evidence
        # What was filled in from a view that is now hidden must be filled in again without it.
        stale = np.zeros(len(suspects), dtype=bool)
        if reading.filled_from is not None:
            stale = (reading.filled_from != evidence.present).any(axis=1)
        rows: Ints = np.flatnonzero(suspects.any(axis=1) | stale)
        if reading.views is None or not len(rows):
            return evidence, None
        hidden = reading.quarantined.channels if reading.quarantined else None
        mended, bad, guessed = self.model.repair(
            self._cells(reading, rows), evidence.present[rows], suspects[rows], hidden
        )
        changed = np.flatnonzero(stale[rows] | bad.any(axis=1))
        if not len(changed):
            return evidence, None
        again = self.model.read([x[changed] for x in mended], guessed=guessed[changed])[0]
        again = again.keeping(evidence.present[rows[changed]])
        assert self.model.columns is not None
        positions = (bad[:, span].nonzero() for span in self.model.columns.spans)
        repaired: list[tuple[Ints, Ints]] = [(rows[row], column) for row, column in positions]
        return evidence.with_rows(rows[changed], again), repaired

    def _decision(self, evidence: Evidence) -> Decision:
        fused = self.model.fuse(evidence)
        log_probabilities = fused.log_probabilities
        surviving = fused.weights >= SURVIVING_WEIGHT
        predicted = np.exp(log_probabilities).argmax(axis=1)
        obstacle = np.where(fused.contradicted, Referral.CONFLICT, Referral.NONE)
        none_left = ~surviving.any(axis=1)
        if none_left.any():
            doubted = self.model.screen.implausible(evidence) | ~evidence.present
            obstacle[none_left] = Referral.CONFLICT
            obstacle[none_left & doubted.all(axis=1)] = Referral.IMPLAUSIBLE
            obstacle[~self._has_data(evidence).any(axis=1)] = Referral.NO_DATA
        if self.model.columns is not None:  # a certificate of format 1 was not tested with this
            # Cells that were filled in look odd too, and the gate allows for those.
            broken = self.model.screen.broken(evidence) & (fused.credit == 1)
            all_broken = (broken | ~surviving).all(axis=1)
            obstacle[all_broken & ~none_left] = Referral.IMPLAUSIBLE
        lost = np.zeros(surviving.shape) if evidence.seen is None else 1 - evidence.seen
        return Decision(
            predicted=predicted,
            score=log_odds(log_probabilities, predicted),
            confidence=np.exp(log_probabilities.max(axis=1)),
            uncertainty=fused.uncertainty,
            obstacle=obstacle,
            present=evidence.present,
            surviving=surviving,
            gaps=lost,
            lost=lost,
            as_read=np.full(len(predicted), NO_LABEL),
            weights=fused.weights * fused.credit,
            log_probabilities=partial(np.asarray, log_probabilities),
        )

    def _has_data(self, evidence: Evidence) -> Mask:
        """Return the (rows, views) that hold something to read.

        Unknown words follow from a row's content, so unlike a gap they pick no rule.
        """
        return np.asarray(evidence.present & ~(evidence.absurd & self._are_text))

    def details(self, reading: ViewReading, decision: Decision) -> dict[str, Any]:
        evidence = reading.evidence
        used = self.used
        layout = self.encoded_layout
        tests = self.model.test(evidence)
        n_rows = len(decision.score)
        missing = np.zeros((n_rows, len(layout.names)), dtype=bool)
        missing[:, used] = ~self._has_data(evidence)
        for unused in set(range(len(layout.names))) - set(used):
            if reading.views is not None:
                missing[:, unused] = (
                    seen_share(reading.views[unused], unused >= len(self.encoding.plain)) == 0
                )
        pvalues = np.ones(missing.shape)
        weights = 1.0 - missing
        pvalues[:, used] = np.where(evidence.absurd, 0, tests.pvalues)
        weights[:, used] = decision.weights
        reasons = np.full(missing.shape, _SOUND)
        flag = np.where(tests.disagrees & ~evidence.absurd, _DISAGREES, _IMPLAUSIBLE)
        reasons[:, used] = np.where(tests.flagged | evidence.absurd, flag, _SOUND)
        reasons[missing] = _MISSING
        pvalues[missing] = np.nan
        none = np.broadcast_to(False, (n_rows, max(layout.widths)))
        repaired = {name: none[:, :n] for name, n in zip(layout.names, layout.widths, strict=True)}
        for name, cells in zip(self.parts, decision.repaired or [], strict=False):
            if len(cells[0]):
                repaired[name] = repaired[name].copy()
                repaired[name][cells] = True
        quarantined = np.zeros(missing.shape, dtype=bool)
        if reading.quarantined and self.model.columns:
            positions = self.model.columns.view_of[reading.quarantined.channels]
            quarantined[:, np.array(used)[positions]] = True
        return {
            "voters": self.parts,
            "votes": partial(self._votes, evidence, decision),
            "view_names": list(layout.names),
            "view_pvalues": pvalues,
            "view_flagged": reasons != _SOUND,
            "view_reason": _REASONS[reasons],
            "view_weight": weights,
            "view_quarantined": quarantined,
            "repaired": Repaired.of(repaired, layout.cell_names),
        }

    def _votes(self, evidence: Evidence, decision: Decision) -> Ints:
        """Return the class that each view names alone, as the test for a conflict has it."""
        screen = self.model.screen
        factors = self.model.credit(evidence) * screen.lone_gains
        named = (evidence.support * factors[..., None] + screen.scaling.log_prior).argmax(axis=2)
        return np.where(evidence.usable & decision.present, named, NO_LABEL)
