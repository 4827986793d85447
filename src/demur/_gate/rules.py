"""A rule is the thresholds for one pattern. It is set by hiding the same parts in calibration."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.special import bdtr, bdtrc

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.labels import is_open
from demur._gate.clearance import count_thresholds
from demur._gate.guarantees import delta_of, guarantees_of, refusal_of, strictest_rate
from demur._gate.guarantees.base import Conditions
from demur._gate.risk_control import certified_threshold, passes
from demur._gate.scorer import Referral, Scorer
from demur._gate.scoring import Sample, Scored
from demur._gate.spec import GateSpec

_FLOOR_SHARE = 0.02
_ABOVE_ALL = 1e300  # a score
# Doubting a sound certificate costs accepted rows but never the bound, so the bar is low.
_DOUBT = 0.1
# Of a cascade's confidence level: for each of its two stages alone, and for both together.
_STAGE_SHARE = 0.25
_JOINT_SHARE = 0.5


@dataclass(frozen=True)
class Rule:
    """The thresholds that rows of one pattern must reach.

    An array of them has one for the score of each predicted class. If the spec uses clearances,
    one for each bounded set follows.
    """

    pattern: Mask
    thresholds: Floats
    limits: Floats  # the part of them that the bounds on all rows and a floor by hand ask for
    shortlist_cut: float = -math.inf  # the lowest log probability on a shortlist
    floor: float = -math.inf
    floor_confidence: float = 0.0
    advice: str = ""
    spared: "Rule | None" = None  # in a cascade, for the rows that consult no reference
    by_segment: "list[Rule] | None" = None  # which then take this one's place
    growth: float = 1.0  # how many times its rows it takes, if it has advice

    def for_stage(self, is_spared: bool) -> "Rule":
        return self.spared if is_spared and self.spared else self


@dataclass(frozen=True)
class PatternRows:
    """The calibration rows that have a pattern's parts, scored with all others hidden."""

    pattern: Mask
    scored: Scored
    truth: Ints
    really_so: Mask  # nothing had to be hidden
    n_left_out: int  # calibration rows that can be decided, but lack some of these parts
    segment: Ints | None = None  # the rule that each row tests

    @property
    def is_all(self) -> bool:
        return not self.n_left_out

    def by_segment(self, n_rules: int) -> Iterator["PatternRows"]:
        assert self.segment is not None
        once = partial(np.asarray, self.scored.certified.log_probabilities())
        scored = replace(
            self.scored, certified=replace(self.scored.certified, log_probabilities=once)
        )
        order = np.argsort(self.segment, kind="stable")
        for rows in np.split(order, np.searchsorted(self.segment[order], np.arange(n_rules)))[1:]:
            columns = scored.take(rows), self.truth[rows], self.really_so[rows]
            yield PatternRows(self.pattern, *columns, self.n_left_out)

    @property
    def having(self) -> Mask:
        """The rows that have just the pattern. In a cascade, a spared row lacks no part."""
        return np.asarray((self.scored.patterns == self.pattern).all(axis=1))


def thresholds_for(
    spec: GateSpec, samples: Sequence[Sample], conditions: Conditions
) -> tuple[Floats, Floats, str]:
    """Return the thresholds that keep every guarantee on every sample, their limits, and advice."""
    firm_floor = spec.max_error is None or spec.min_confidence != "auto"
    floor = conditions.floor if firm_floor else -math.inf
    limits = np.full(count_thresholds(spec, conditions.classes), floor)
    advice = []
    # These hold at any higher threshold, so they go first.
    for guarantee in (g for g in guarantees_of(spec) if g.counts_referred):
        limits, text = guarantee.thresholds(samples, conditions, limits)
        advice += [text] if text else []
    thresholds = limits
    for guarantee in (g for g in guarantees_of(spec) if not g.counts_referred and not advice):
        thresholds, text = guarantee.thresholds(samples, conditions, thresholds)
        advice += [text] if text else []
    return thresholds, limits, "\n".join(advice)


def failures_and_allowances(
    spec: GateSpec, label: Ints, truth: Ints, accepted: Mask, classes: Labels
) -> Floats:
    """Return, for each promise, the rows that go against it and how many it allows."""
    counts = [
        ((trial.rows & trial.failed).sum(), guarantee.rate * trial.rows.sum())
        for guarantee in guarantees_of(spec)
        for trial in guarantee.trials(label, truth, accepted, classes)
    ]
    return np.transpose(counts)


@dataclass(frozen=True)
class RuleMaker:
    """Finds the thresholds that keep the bounds, on the calibration rows that have a pattern."""

    scorer: Scorer
    spec: GateSpec
    level_share: float
    unit: str
    rows_with: Callable[[Mask], PatternRows]
    wants_advice: bool

    def rule(self, pattern: Mask, n_segments: int | None = None) -> Rule:
        never = np.full(count_thresholds(self.spec, self.scorer.classes), math.inf)
        if refusal := refusal_of(self.spec, self.scorer):
            return Rule(pattern, never, never, advice=f"Every row is referred: {refusal}")
        if n_segments is None:
            return self.for_rows_with(pattern)

        @cache
        def split(key: bytes) -> list[PatternRows]:
            return list(self.rows_with(np.frombuffer(key, dtype=bool)).by_segment(n_segments))

        def rule_of(number: int) -> Rule:
            return replace(
                self, rows_with=lambda parts: split(parts.tobytes())[number]
            ).for_rows_with(pattern)

        return Rule(pattern, never, never, by_segment=list(map(rule_of, range(n_segments))))

    def completed_spec(self, pattern: Mask) -> GateSpec:
        """Return the spec with what each guarantee works out from the rows of the usual pattern."""

        def usual() -> Sample:
            rows = self.rows_with(pattern)
            return rows.scored.sample(rows.truth, self.scorer.rounding, rows.having)

        spec = self.spec
        by_hand = self.spec.min_confidence
        floor = (
            self.scorer.score_at(by_hand) if by_hand and not isinstance(by_hand, str) else -math.inf
        )
        conditions = Conditions(
            self.scorer.classes,
            self.level_share * delta_of(spec),
            spec.confidence_level,
            floor=floor,
        )
        for guarantee in guarantees_of(spec):
            spec = guarantee.completed_spec(spec, usual, conditions)
        return spec

    def for_rows_with(self, pattern: Mask) -> Rule:
        """Return one segment's rule. Rows that a cascade spares the references get their own."""
        rows = self.rows_with(pattern)
        spared = rows.scored.guess.spared
        if spared is None:
            return self._passing(rows, (rows.having, 1.0))
        # Which rows consult depends on their content, and how many of those get an answer may
        # change. So the spared rows must keep the bound by themselves.
        consulting = self._passing(rows, (rows.having & ~spared, _STAGE_SHARE))
        if not pattern.all():
            return consulting
        scope = None
        if rows.is_all and (consulting.thresholds < math.inf).any():
            scope = "rows that need no reference are referred"
        alone = self._passing(rows, (spared, _STAGE_SHARE), scope=scope)
        choices = [(consulting, alone)]
        is_plain = self.spec.max_error and not (self.spec.by_class or self.spec.max_miss)
        if is_plain and self.scorer.escalation_cut is not None:
            choices = [
                *self._in_sequence(rows, consulting, alone, self.scorer.escalation_cut),
                *choices,
            ]
        elif rows.is_all:
            joint = self._passing(rows, (rows.having, _JOINT_SHARE), (spared, _STAGE_SHARE))
            first, second = (
                replace(joint, shortlist_cut=stage.shortlist_cut) for stage in choices[0]
            )
            choices.insert(0, (first, second))

        def accepted(choice: tuple[Rule, Rule]) -> int:
            stages = zip(choice, (~spared, spared), strict=True)
            return sum(int(rows.scored.reaching(own.thresholds, at).sum()) for own, at in stages)

        consulting, alone = max(choices, key=accepted)
        return replace(consulting, spared=alone)

    def _in_sequence(
        self, rows: PatternRows, consulting: Rule, alone: Rule, cut: float
    ) -> list[tuple[Rule, Rule]]:
        """Return the rules that accept every spared row and then escalated ones, if there are any.

        The two stages' scores are of different models, so one threshold would suit neither. The
        second test counts only if the first passes, so both have the same share of the level.
        """
        assert self.spec.max_error
        delta = _JOINT_SHARE * self.level_share * delta_of(self.spec)
        spared = np.asarray(rows.scored.guess.spared)
        floor = float(alone.limits.max())
        first = rows.scored.sample(rows.truth, self.scorer.rounding, spared)
        score, correct = first.counted()
        correct = correct[passes(score, floor)]
        if not len(correct) or bdtr((~correct).sum(), len(correct), self.spec.max_error) > delta:
            return []
        # A row that lacks its references counts as accepted and wrong. No answer is worse.
        correct = np.r_[correct, np.zeros(rows.n_left_out, dtype=bool)]
        second = rows.scored.sample(rows.truth, self.scorer.rounding, rows.having & ~spared)
        later_score, later_correct = second.counted()
        score = np.r_[np.full(len(correct), _ABOVE_ALL), later_score]
        tested = score, np.r_[correct, later_correct], delta
        threshold = certified_threshold([tested], self.spec.max_error, floor, consulting.floor)
        escalated = replace(consulting, thresholds=np.full(len(alone.limits), threshold))
        if threshold < _ABOVE_ALL:
            escalated = replace(escalated, advice="", growth=1.0)
        thresholds = np.maximum(alone.limits, cut - self.scorer.rounding)
        return [(escalated, replace(alone, thresholds=thresholds, advice="", growth=1.0))]

    def _passing(
        self, rows: PatternRows, *tested: tuple[Mask, float], scope: str | None = None
    ) -> Rule:
        """Return the rule that passes on each set of rows, at its share of the level."""
        scored = rows.scored
        rounding = self.scorer.rounding
        among = tested[0][0]
        floor, floor_confidence = self._floor(scored, among & (scored.obstacle == Referral.NONE))
        usual_scope = (
            "every row is referred" if rows.is_all else "rows with nothing missing are referred"
        )
        conditions = Conditions(
            classes=self.scorer.classes,
            delta=self.level_share * delta_of(self.spec),
            level=self.spec.confidence_level,
            unit=self.unit,
            scope=scope or usual_scope,
            floor=floor,
            with_one_more_part=lambda: self._with_one_more_part(rows.pattern),
            wants_advice=self.wants_advice,
        )
        samples = [scored.sample(rows.truth, rounding, *test) for test in tested]
        thresholds, limits, advice = thresholds_for(self.spec, samples, conditions)
        real = among & rows.really_so
        if 0 < real.sum() < among.sum():
            sample = scored.sample(rows.truth, rounding, real, tested[0][1])
            if self._is_doubted(sample, thresholds):
                thresholds, limits, advice = thresholds_for(
                    self.spec, [*samples, sample], conditions
                )
                among = real
        cut = -math.inf
        if not is_open(self.scorer.classes):
            of_truth = scored.certified.log_probabilities()[np.arange(len(among)), rows.truth]
            cut = shortlist_cut(of_truth[among], self.spec.coverage) - rounding
        rule = Rule(
            pattern=rows.pattern,
            thresholds=thresholds,
            limits=limits,
            shortlist_cut=cut,
            floor=floor,
            floor_confidence=floor_confidence,
            advice=advice,
        )
        return replace(rule, growth=max(conditions.growth)) if advice else rule

    def _with_one_more_part(self, pattern: Mask) -> list[Sample]:
        wider = map(self.rows_with, (pattern | np.eye(len(pattern), dtype=bool))[~pattern])
        return [rows.scored.sample(rows.truth, self.scorer.rounding, rows.having) for rows in wider]

    def _floor(self, scored: Scored, eligible: Mask) -> tuple[float, float]:
        """Return the floor as a score and as a confidence."""
        spec = self.spec
        scorer = self.scorer
        by_hand = spec.min_confidence
        if not isinstance(by_hand, str):
            return (scorer.score_at(by_hand) if by_hand else -math.inf), by_hand
        sure = 1 - (spec.max_error or strictest_rate(spec))
        score = scored.score[eligible]
        if len(score):
            row = np.argsort(score)[int(_FLOOR_SHARE * len(score))]
            if score[row] < scorer.score_at(sure):
                return float(score[row] - scorer.rounding), float(scored.confidence[eligible][row])
        return scorer.score_at(sure), sure

    def _is_doubted(self, sample: Sample, thresholds: Floats) -> bool:
        """Whether these rows go against a promise more often than chance readily explains."""
        accepted = sample.eligible & sample.reaching(thresholds)
        outcome = sample.predicted, sample.truth, accepted, self.scorer.classes
        trials = [(g.rate, trial) for g in guarantees_of(self.spec) for trial in g.trials(*outcome)]
        return any(
            (failed := (trial.rows & trial.failed).sum())
            and bdtrc(failed - 1, trial.rows.sum(), rate) <= _DOUBT / len(trials)
            for rate, trial in trials
        )


def shortlist_cut(of_truth: Floats, coverage: float) -> float:
    """Return the split conformal cut on the true class's log probability."""
    rank = math.floor((len(of_truth) + 1) * (1 - coverage) + 1e-9)
    return float(np.sort(of_truth)[rank - 1]) if rank else -math.inf
