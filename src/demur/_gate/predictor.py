"""All that a fitted estimator holds, and the one path from rows to an Assessment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Ints, Labels, Mask, Matrix, compact
from demur._core.caches import WithoutCaches
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.fitted_rows import FittedRows
from demur._core.frames import paired
from demur._core.labels import encode_labels, encode_some_labels
from demur._core.repeats import text_digests
from demur._core.spelling import texts_of
from demur._data.answer_layout import AnswerLayout, AnswerRows
from demur._data.layout import Layout
from demur._data.redaction import sorted_known_words
from demur._data.rows import Rows
from demur._data.source import Source
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.drift import FEWEST_ROWS, watched_values
from demur._gate.judge import CertifiedGate, Judge, judge_of
from demur._gate.scorer import REASONS, Decision, Reading, Referral, Scorer
from demur._gate.segments import UNKNOWN_SEGMENT, UNSEEN, Segments

_COMPARED_ROWS = 500


@dataclass(frozen=True)
class TrainingRows:
    """Labelled rows, for a refit to start from."""

    table: Matrix
    truth: Ints
    texts: Labels | None = None  # redacted
    text_digests: Ints | None = None  # of the texts as they were

    @classmethod
    def of(cls, layout: Layout, rows: Rows, truth: Ints) -> "TrainingRows":
        table = compact(layout.table(rows))
        if rows.texts is None:
            return cls(table, truth)
        return cls(table, truth, layout.redacted(rows.texts), _digests_of(rows.texts))


@dataclass(frozen=True)
class Predictor(WithoutCaches):
    scorer: Scorer
    fitted_rows: FittedRows | None = None
    gate: CertifiedGate | None = None
    certificate: Certificate | None = None
    source: Source | None = None  # how its files were laid out, if it came from the command line
    training: TrainingRows | None = None
    held_out: TrainingRows | None = None  # the calibration rows, where the gate has them encoded

    @cached_property
    def judge(self) -> Judge:
        assert self.gate is not None
        return Judge(self.scorer, self.gate)

    @property
    def class_list(self) -> ClassList:
        layout = self.scorer.layout
        if isinstance(layout, AnswerLayout):
            return layout.class_list
        is_closed = self.source is not None and self.source.has_listed_classes
        return ClassList.of_classes(self.scorer.classes.tolist(), is_closed)

    def hiding(self, hide: Callable[[Rows], Rows]) -> "Predictor":
        """Return a predictor for rows that lack the columns which `hide` takes away.

        It certifies their patterns on demand.
        """
        gate = self.judge.gate
        cells = self.judge.encoded_cells
        judge = judge_of(
            self.scorer,
            gate.spec,
            level_share=gate.level_share,
            unit=gate.unit,
            cells=hide(cells),
            truth=gate.truth,
            segments=gate.segments,
            memory=gate.drift.memory,
        )
        hidden = replace(judge.gate, cells=cells, reading=None)
        if gate.drift.memory is not None and gate.unit == "rows":
            # A log is thinned to a few rows, too few to compare with.
            hidden = replace(hidden, drift=gate.drift)
        predictor = replace(self, gate=hidden)
        vars(predictor)["judge"] = Judge(self.scorer, hidden, judge.calibration, hide)
        return predictor

    def truth(self, rows: Rows, y: Any, may_be_missing: bool = False) -> Ints:
        layout = self.scorer.layout
        if isinstance(layout, AnswerLayout) and isinstance(rows, AnswerRows):
            return layout.truth_codes(rows, paired(y, rows.index, "y"), may_be_missing)
        encode = encode_some_labels if may_be_missing else encode_labels
        return encode(paired(y, rows.index, "y"), self.scorer.classes, len(rows))

    def fitted_among(self, rows: Rows) -> int:
        """Return about how many of these rows it was fitted on.

        They are known also after a cast or a rounding, and where a text has another spelling,
        another order of words, or other words that the model does not know.
        """
        fitted = self.fitted_rows
        training = self.training
        if not fitted:
            return 0
        n_equal = max(map(fitted.found_among, self._digests_in_each_spelling(rows)))
        if n_equal or not training:
            return n_equal
        sample = rows.take(slice(None, None, 1 + len(rows) // _COMPARED_ROWS))
        layout = self.scorer.layout
        table = layout.table(sample)
        pairs = [(training.text_digests, _digests_of(sample.texts))]
        if layout.free_texts and training.texts is not None and sample.texts is not None:
            columns = layout.free_texts
            pairs.append(_digests_of_words(training.texts[:, columns], sample.texts[:, columns]))
        n_near = max(
            fitted.nearly_found_among(
                _with_digests(training.table, kept), _with_digests(table, asked)
            )
            for kept, asked in pairs
        )
        return n_near * len(rows) // len(sample)

    def equal_to_fitted(self, rows: Rows) -> Mask:
        """Return the rows that equal one that it was fitted on."""
        assert self.fitted_rows is not None
        held = [self.fitted_rows.holds(digests) for digests in self._digests_in_each_spelling(rows)]
        return np.asarray(np.any(held, axis=0))

    def _digests_in_each_spelling(self, rows: Rows) -> list[Ints]:
        """Return the rows' digests with their texts as written, and plainly spelt.

        Models up to version 0.4 store the former, and later ones the latter.
        """
        plain = rows.plainly_spelt()
        return [self.scorer.digests(form) for form in ([rows] if plain is rows else [rows, plain])]

    def decide(self, rows: Rows) -> Decision:
        """Return the labels and probabilities of `assess`, without the work of the gate."""
        reading = self.scorer.read(rows)
        reading = self.gate.as_certified(reading) if self.gate else reading
        guess = self.scorer.decide(reading)
        if (
            self.gate
            and not self.segments
            and (guess.present & (guess.lost > self.gate.gap_limits)).any()
        ):
            return self.judge.accept_or_refer(reading, guess).decision
        return guess

    @property
    def segments(self) -> Segments | None:
        return self.gate.segments if self.gate else None

    @property
    def segment_column(self) -> str | None:
        """What files and requests call it."""
        return (self.segments.column or "segment") if self.segments else None

    def with_segment_numbers(self, rows: Rows) -> Rows:
        """Return rows with their places among the certificate's segments, if it has any."""
        if not self.segments:
            if rows.segment is not None:
                raise ValueError("This model was certified without segments: leave out segment.")
            return rows
        if rows.segment is None:
            of_column = f" of the column {self.segments.column!r}" if self.segments.column else ""
            raise ValueError(
                f"This model has a bound for each segment{of_column}, so it needs each row's: give "
                f"segment= (--segment). They are {listed(self.segments.names)}."
            )
        numbers = self.segments.numbers(rows.segment)
        as_sent = dict(rows.as_sent)
        if (numbers == UNSEEN).any():
            as_sent[UNKNOWN_SEGMENT] = np.where(numbers == UNSEEN, texts_of(rows.segment), "")
        return replace(rows, segment_number=numbers, as_sent=as_sent)

    def calibration_rows(self) -> Rows:
        assert self.gate is not None
        numbers = self.segments.of_rows if self.segments else None
        return replace(self.gate.kept_cells(), segment_number=numbers)

    def assess(self, rows: Rows, *, watch: bool = True, limits_only: bool = False) -> Assessment:
        """Decide the rows, and accept or refer each.

        With `watch`, it measures drift. With `limits_only`, the caller bounds the error.
        """
        watch = watch and self.gate is not None
        reading = self.scorer.read(rows, watch=watch)
        return self.assess_reading(reading, rows.segment_number, rows.index, watch, limits_only)

    def assess_reading(
        self,
        reading: Reading,
        segment: Ints | None = None,
        index: Any = None,
        watch: bool = False,
        limits_only: bool = False,
    ) -> Assessment:
        scorer = self.scorer
        gate = self.gate
        reading = gate.as_certified(reading) if gate else reading
        guess = scorer.decide(reading)
        gated = self.judge.accept_or_refer(reading, guess, limits_only, segment) if gate else None
        decision = gated.decision if gated else guess
        referral = gated.referral if gated else decision.referral
        watched = watched_values(reading, guess) if watch else np.empty((len(referral), 0))
        drift = []
        if gate and watch and len(watched) >= FEWEST_ROWS:
            drift = gate.drift.drifted(gate.drift.count(watched, decision.predicted))
        why = referral if gate else np.where(referral, referral, Referral.NO_CERTIFICATE)
        result = Assessment(
            label=scorer.classes[decision.predicted],
            confidence=decision.confidence,
            uncertainty=decision.uncertainty,
            score=decision.score,
            accepted=gated.accepted if gated else None,
            drift=drift,
            classes=scorer.classes,
            why_referred=REASONS[why],
            index=index,
            certificate=self.certificate.id if self.certificate else None,
            segment=self.segments.names_of(segment)
            if self.segments and segment is not None
            else None,
            log_probabilities=decision.log_probabilities,
            shortlisted=gated.shortlist if gated and gate and gate.has_shortlist else None,
            predicted=decision.predicted,
            referral=referral,
            watched=watched,
        )
        return replace(result, **scorer.details(reading, decision))


def _digests_of(texts: Labels | None) -> Ints | None:
    return None if texts is None else text_digests(map("\0".join, texts.tolist()))


def _digests_of_words(redacted: Labels, texts: Labels) -> tuple[Ints | None, Ints | None]:
    """Return digests of the training rows' common words, and of the same words in other rows."""
    columns = map(sorted_known_words, texts.T, redacted.T)
    kept, asked = (np.array(words, dtype=object).T for words in zip(*columns, strict=True))
    return _digests_of(kept), _digests_of(asked)


def _with_digests(table: Matrix, digests: Ints | None) -> Matrix:
    """Put the digest of each row's texts first, so that rows whose texts differ lie apart."""
    if digests is None:
        return table
    digests = np.ascontiguousarray(digests).view(np.uint8).reshape(-1, 8)
    if sparse.issparse(table):
        return sparse.hstack([sparse.csr_array(digests), table], "csr")
    return np.hstack([digests, table])
