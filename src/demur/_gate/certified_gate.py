"""The certified gate. `judge` alone says what is accepted, for certify and assess alike."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, alike_rows, members
from demur._core.caches import WithoutCaches
from demur._core.threads import threaded_map
from demur._gate.drift import DriftCheck
from demur._gate.risk_control import passes
from demur._gate.rules import PatternRows, Rule, RuleMaker
from demur._gate.scorer import Decision, Reading, Referral, Scorer
from demur._gate.scoring import Scored, gap_limits, patterns_of, score_rows
from demur._gate.segments import EMPTY, NO_RULE, UNSEEN, Segments
from demur._gate.spec import GateSpec
from demur._inputs.batch import Cells, rows_to_keep

_REMEMBERED_PATTERNS = 4096
_MOST_THREADS = 4  # each holds a decision on all calibration rows
_KEPT_CELLS, _FEWEST_KEPT_ROWS = 8_000_000, 1000


@dataclass(frozen=True)
class Ruling:
    scored: Scored
    referral: Ints
    shortlist: Callable[[], Mask]

    @property
    def accepted(self) -> Mask:
        return np.asarray(self.referral == Referral.NONE)

    @cached_property
    def decision(self) -> Decision:
        """An accepted row is as it was tested. A referred one also reads its damaged parts."""
        guess, certified = self.scored.guess, self.scored.certified
        if not len(rows := np.flatnonzero(self.scored.damaged & self.accepted)):
            return guess
        return guess.with_rows(rows, certified, rows)


@dataclass(frozen=True)
class CertifiedGate(WithoutCaches):
    spec: GateSpec
    level_share: float  # less than 1 where the scorer was one of several candidates
    unit: str
    truth: Ints
    cells: Cells | None  # of the calibration rows, to certify further patterns on
    gap_limits: Floats
    rules: list[Rule]  # of the patterns that calibration rows have
    drift: DriftCheck
    reading: Reading | None = None  # of the same rows. Models of format 1 hold nothing else
    has_shortlist: bool = True
    outdated: bool = False  # tested by an earlier version, in a way that could fail
    segments: Segments | None = None

    @classmethod
    def fit(
        cls,
        scorer: Scorer,
        spec: GateSpec,
        level_share: float,
        unit: str,
        cells: Cells,
        truth: Ints,
        segments: Segments | None,
    ) -> tuple["CertifiedGate", Ruling]:
        """Return the gate, and how it rules on its own calibration rows."""
        gate, reading, guess = cls._without_rules(
            scorer, spec, level_share, unit, cells, truth, segments
        )
        patterns = patterns_of(guess, gate.gap_limits)
        usual = patterns[max(alike_rows(patterns), key=len)[0]]
        if (settled := gate.maker(scorer).settled(usual)) is not spec:
            drift = DriftCheck.fit(scorer, reading, guess, settled.strictest_rate)
            gate = replace(gate, spec=settled, drift=drift)
        ruling = gate.judge(scorer, reading, guess, segment=segments.of_rows if segments else None)
        gate.rule(scorer, np.ones(len(scorer.parts), dtype=bool))
        # A copy, and read again when needed, since the caller may change its arrays.
        kept, rules = rows_to_keep(cells, _KEPT_CELLS, _FEWEST_KEPT_ROWS), gate.made_rules
        kept_rows: dict[str, Any] = {"cells": cells.take(kept), "truth": truth[kept]}
        kept_rows["segments"] = segments and segments.take(kept)
        return replace(gate, rules=rules, reading=None, **kept_rows), ruling

    @classmethod
    def _without_rules(
        cls,
        scorer: Scorer,
        spec: GateSpec,
        level_share: float,
        unit: str,
        cells: Cells,
        truth: Ints,
        segments: Segments | None,
    ) -> tuple["CertifiedGate", Reading, Decision]:
        guess = scorer.decide(reading := scorer.read(cells, watch=True))
        drift = DriftCheck.fit(scorer, reading, guess, spec.strictest_rate)
        limits = gap_limits(guess)
        gate = cls(
            spec, level_share, unit, truth, cells, limits, [], drift, reading, segments=segments
        )
        gate._calibration.append((reading, guess))
        return gate, reading, guess

    def hiding(self, scorer: Scorer, hide: Callable[[Cells], Cells]) -> "CertifiedGate":
        """Return the gate for rows that lack some columns. It certifies patterns on demand."""
        asked = self.spec, self.level_share, self.unit
        if not self._encoded:
            self._encoded.append(scorer.encoded(self.kept_cells()))
        gate = self._without_rules(
            scorer, *asked, hide(self._encoded[0]), self.truth, self.segments
        )[0]
        # Of a log, only a few rows are kept, which know nothing of its memory.
        return gate if self.drift.memory is None else replace(gate, drift=self.drift)

    def with_log(self, scorer: Scorer, log: Cells) -> "CertifiedGate":
        """Return the gate with a drift check that knows a whole log, and its memory."""
        guess = scorer.decide(reading := scorer.read(log, watch=True))
        drift = DriftCheck.fit(scorer, reading, guess, self.spec.strictest_rate, is_log=True)
        return replace(self, drift=drift)

    def kept_cells(self) -> Cells:
        if self.cells is None:
            raise ValueError(
                "This model's certificate holds no calibration rows, and it takes them to decide "
                "without a column or a reference model: certify again."
            )
        return self.cells

    def judge(
        self,
        scorer: Scorer,
        reading: Reading,
        guess: Decision,
        limits_only: bool = False,
        segment: Ints | None = None,
    ) -> Ruling:
        """Accept or refer each row. With `limits_only`, the caller bounds the error itself."""
        scored = score_rows(scorer, self.spec, self.gap_limits, reading, guess)
        referral, predicted = scored.obstacle.copy(), scored.certified.predicted
        under = None
        if self.segments:
            assert segment is not None
            under = self.segments.rules_of(segment)
            referral[(under == NO_RULE) & (referral == Referral.NONE)] = Referral.NO_CERTIFICATE
            referral[segment == UNSEEN], referral[segment == EMPTY] = (
                Referral.UNSEEN_SEGMENT,
                Referral.EMPTY_SEGMENT,
            )
        for parts, concerned in (
            (scored.patterns, True),
            (scored.certified.surviving, scored.discounted),
        ):
            among = (referral == Referral.NONE) & concerned
            for rule, rows in self._rules(scorer, parts, among, guess.spared, under):
                thresholds = (rule.limits if limits_only else rule.thresholds)[predicted[rows]]
                why = np.where(thresholds < math.inf, Referral.UNSURE, Referral.NO_CERTIFICATE)
                referral[rows] = np.where(
                    passes(scored.score[rows], thresholds), Referral.NONE, why
                )
        cuts, listed = np.full(len(referral), -np.inf), np.asarray(scored.patterns.any(axis=1))
        for rule, rows in self._rules(
            scorer, scored.patterns, listed & self.has_shortlist, guess.spared, under
        ):
            cuts[rows] = rule.shortlist_cut
        labels = np.where(referral == Referral.NONE, predicted, guess.predicted)
        shortlist = partial(_shortlist, scored.certified.log_probabilities, cuts, labels)
        return Ruling(scored, referral, shortlist)

    def _rules(
        self, scorer: Scorer, parts: Mask, among: Mask, spared: Mask | None, under: Ints | None
    ) -> Iterator[tuple[Rule, Ints]]:
        open_rows = np.flatnonzero(among if under is None else among & (under != NO_RULE))
        keys = parts if spared is None else np.c_[parts, spared]
        groups = [open_rows[alike] for alike in alike_rows(keys[open_rows])]
        rules = self.rules_for(scorer, [parts[rows[0]] for rows in groups])
        for rows, whole in zip(groups, rules, strict=True):
            is_spared = spared is not None and spared[rows[0]]
            for own in [rows] if under is None else (rows[at] for at in members(under[rows])):
                rule = (
                    whole.by_segment[under[own[0]]]
                    if under is not None and whole.by_segment
                    else whole
                )
                yield (rule.spared or rule) if is_spared else rule, own

    def maker(self, scorer: Scorer) -> RuleMaker:
        rows_with = partial(self.rows_with, scorer)
        return RuleMaker(scorer, self.spec, self.level_share, self.unit, rows_with)

    def rule(self, scorer: Scorer, pattern: Mask) -> Rule:
        return self.rules_for(scorer, [pattern])[0]

    def rules_for(self, scorer: Scorer, patterns: list[Mask]) -> list[Rule]:
        wanted = {pattern.tobytes(): pattern for pattern in patterns}
        found = {key: own for key in wanted if (own := self._known(key))}
        if new := [pattern.copy() for key, pattern in wanted.items() if key not in found]:
            self._read(scorer)  # once, and not by each thread
            n_segments = self.segments.n_rules if self.segments else None
            make = partial(self.maker(scorer).rule, n_segments=n_segments)
            made = {own.pattern.tobytes(): own for own in threaded_map(make, new, _MOST_THREADS)}
            found |= made
            self._on_demand.update(made)
            if self.rules and len(self._on_demand) > _REMEMBERED_PATTERNS:
                self._on_demand.clear()
        return [found[pattern.tobytes()] for pattern in patterns]

    def _known(self, key: bytes) -> Rule | None:
        return self._fixed.get(key) or self._on_demand.get(key)

    def _read(self, scorer: Scorer) -> tuple[Reading, Decision]:
        if not self._calibration:
            reading = self.reading or scorer.read(self.kept_cells())
            self._calibration.append((reading, scorer.decide(reading)))
        return self._calibration[0]

    def rows_with(self, scorer: Scorer, pattern: Mask) -> PatternRows:
        reading, guess = self._read(scorer)
        patterns = patterns_of(guess, self.gap_limits)
        rows = np.flatnonzero(patterns[:, pattern].all(axis=1))
        if not patterns.all() or not pattern.all():
            reading = reading if len(rows) == len(patterns) else reading.take(rows)
            guess = scorer.decide(reading := reading.keeping(pattern))
        scored = score_rows(scorer, self.spec, self.gap_limits, reading, guess)
        really_so = (patterns[rows] == pattern).all(axis=1)
        is_all = len(rows) == patterns.any(axis=1).sum()
        segment = self.segments.tested_under[rows] if self.segments else None
        return PatternRows(pattern, scored, self.truth[rows], really_so, bool(is_all), segment)

    @property
    def made_rules(self) -> list[Rule]:
        return list(self._on_demand.values())

    @cached_property
    def _fixed(self) -> dict[bytes, Rule]:
        return {rule.pattern.tobytes(): rule for rule in self.rules}

    @cached_property
    def _on_demand(self) -> dict[bytes, Rule]:
        return {}

    @cached_property
    def _encoded(self) -> list[Cells]:
        return []

    @cached_property
    def _calibration(self) -> list[tuple[Reading, Decision]]:
        return []


def _shortlist(log_probabilities: Callable[[], Floats], cuts: Floats, predicted: Ints) -> Mask:
    listed = log_probabilities() >= cuts[:, None]
    listed[np.arange(len(predicted)), predicted] = True
    return np.asarray(listed)
