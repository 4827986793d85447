"""All that a fitted estimator holds, and the one path from rows to an Assessment."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Matrix
from demur._core.checks import encode_labels, listed
from demur._core.frames import paired
from demur._core.repeats import FittedRows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.certified_gate import CertifiedGate
from demur._gate.drift import FEWEST_ROWS, watched_values
from demur._gate.scorer import REASONS, Decision, Reading, Referral, Scorer
from demur._gate.segments import Segments, column_with_gaps
from demur._inputs.batch import Cells
from demur._tables.source import Source


@dataclass(frozen=True)
class Assessed:
    """An Assessment, and what a stream needs to know of the same rows."""

    result: Assessment
    watched: Floats
    predicted: Ints
    referral: Ints


@dataclass(frozen=True)
class TrainingRows:
    """Some of the rows that a model was fitted on, for a refit to start from."""

    table: Matrix
    truth: Ints
    texts: Labels | None = None


@dataclass(frozen=True)
class Predictor:
    scorer: Scorer
    fitted_rows: FittedRows | None = None
    gate: CertifiedGate | None = None
    certificate: Certificate | None = None
    source: Source | None = None  # how its files were laid out, if it came from the command line
    training: TrainingRows | None = None

    def truth(self, cells: Cells, y: Any) -> Ints:
        return encode_labels(paired(y, cells.index, "y"), self.scorer.classes, len(cells))

    def fitted_among(self, cells: Cells) -> int:
        return self.fitted_rows.found_among(self.scorer.marks(cells)) if self.fitted_rows else 0

    def decide(self, cells: Cells) -> Decision:
        """Return the labels and probabilities of `assess`, without the work of the gate."""
        guess = self.scorer.decide(reading := self.scorer.read(cells))
        if (
            self.gate
            and not self.segments
            and (guess.present & (guess.lost > self.gate.gap_limits)).any()
        ):
            return self.gate.judge(self.scorer, reading, guess).decision
        return guess

    @property
    def segments(self) -> Segments | None:
        return self.gate.segments if self.gate else None

    @property
    def segment_column(self) -> str | None:
        """What files and requests call it."""
        return (self.segments.column or "segment") if self.segments else None

    def segment_numbers(self, segment: Any, X: Any, cells: Cells) -> Ints | None:
        if self.segments and segment is not None:
            return self.segments.numbers(column_with_gaps(segment, X, cells.index, len(cells))[0])
        if self.segments:
            by = f" of the column {self.segments.column!r}" * bool(self.segments.column)
            raise ValueError(
                f"This model has a bound for each segment{by}, so it needs each row's: give "
                f"segment= (--segment). They are {listed(self.segments.names)}."
            )
        if segment is not None:
            raise ValueError("This model was certified without segments: leave out segment.")
        return None

    def assess(self, cells: Cells, segment: Ints | None = None) -> Assessment:
        return self.assessed(cells, segment, watch=len(cells) >= FEWEST_ROWS).result

    def assessed(
        self,
        cells: Cells,
        segment: Ints | None = None,
        *,
        watch: bool = True,
        limits_only: bool = False,
    ) -> Assessed:
        watch = watch and self.gate is not None
        reading = self.scorer.read(cells, watch=watch)
        return self.assessed_from(reading, segment, cells.index, watch, limits_only)

    def assessed_from(
        self,
        reading: Reading,
        segment: Ints | None = None,
        index: Any = None,
        watch: bool = False,
        limits_only: bool = False,
    ) -> Assessed:
        scorer, gate = self.scorer, self.gate
        guess = decision = scorer.decide(reading)
        watched, drift, ruling = np.empty((len(decision.score), 0)), [], None
        if gate:
            ruling = gate.judge(scorer, reading, guess, limits_only, segment)
            decision = ruling.decision
        if gate and watch and len(watched := watched_values(reading, guess)) >= FEWEST_ROWS:
            drift = gate.drift.drifted(gate.drift.count(watched, decision.predicted))
        referral = ruling.referral if ruling else decision.referral
        otherwise = Referral.NONE if gate else Referral.NO_CERTIFICATE
        result = Assessment(
            label=scorer.classes[decision.predicted],
            confidence=decision.confidence,
            uncertainty=decision.uncertainty,
            score=decision.score,
            accepted=ruling.accepted if ruling else None,
            drift=drift,
            classes=scorer.classes,
            why_referred=REASONS[np.where(referral, referral, otherwise)],
            _log_probabilities=decision.log_probabilities,
            _shortlist=ruling.shortlist if ruling and gate and gate.has_shortlist else None,
            _index=index,
            _segment=self.segments.names_of(segment)
            if self.segments and segment is not None
            else None,
            _last_columns={"certificate": self.certificate.id} if self.certificate else {},
            **scorer.details(reading, decision),
        )
        return Assessed(result, watched, decision.predicted, referral)
