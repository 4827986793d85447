"""The certified gate: one rule per pattern of missing parts, set by hiding them in calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from demur._core.arrays import Floats, Ints, Mask, alike_rows
from demur._gate.drift import DriftCheck
from demur._gate.guarantees import AnyOneView, Sample, Terms
from demur._gate.risk_control import passes
from demur._gate.scorer import Decision, Reading, Referral, Rows, Scorer
from demur._gate.target import Target

_REMEMBERED_PATTERNS = 4096
# A part counts as missing once it has lost this much more of its cells than nearly all
# calibration rows did. One column in five is still taken as whole.
_LOSS_MARGIN, _NEARLY_ALL = 0.2 + 1e-9, 0.95
_KEPT_CELLS, _FEWEST_KEPT_ROWS = 8_000_000, 1000


@dataclass(frozen=True)
class Rule:
    pattern: Mask
    thresholds: Floats  # by predicted class
    shortlist_cut: float = -math.inf  # the lowest log probability on a shortlist
    floor: float = -math.inf
    floor_confidence: float = 0.0
    advice: str = ""


@dataclass(frozen=True)
class Ruling:
    decision: Decision
    referral: Ints
    patterns: Mask  # under which each row was judged
    gate_score: Floats
    shortlist: Callable[[], Mask]

    @property
    def accepted(self) -> Mask:
        return np.asarray(self.referral == Referral.NONE)


@dataclass
class Certification:
    target: Target
    level_share: float  # less than 1 where the scorer was one of several candidates
    unit: str
    truth: Ints
    rows: Rows | None
    loss_limits: Floats
    lowest: float  # that any threshold may be, under `tolerate`
    rules: list[Rule]  # of the patterns that calibration rows have
    drift: DriftCheck
    reading: Reading | None = None  # in place of the rows, in models of format 1
    has_shortlist: bool = True

    def __post_init__(self) -> None:
        self._fixed = {rule.pattern.tobytes(): rule for rule in self.rules}
        self._on_demand: dict[bytes, Rule] = {}
        self._calibration: tuple[Reading, Mask] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_demand": {}, "_calibration": None}

    @classmethod
    def fit(
        cls, scorer: Scorer, target: Target, level_share: float, unit: str, rows: Rows, truth: Ints
    ) -> tuple["Certification", Ruling]:
        """Return the gate, and how it rules on its own calibration rows."""
        gate, reading, decision = cls._without_rules(scorer, target, level_share, unit, rows, truth)
        return gate, gate.settle(scorer, reading, decision)

    @classmethod
    def _without_rules(
        cls, scorer: Scorer, target: Target, level_share: float, unit: str, rows: Rows, truth: Ints
    ) -> tuple["Certification", Reading, Decision]:
        reading = scorer.read(rows, watch=True)
        decision, lowest = scorer.decide(reading), -math.inf
        if target.tolerate and target.max_error:
            runs = scorer.without_each(reading)
            wrong = [np.where(run.predicted != truth, run.score, -np.inf) for run in runs]
            lowest = AnyOneView(target.max_error).limit(
                np.max(wrong, axis=0), level_share * target.delta
            )
        limits = _loss_limits(decision)
        drift = DriftCheck.fit(scorer, reading, decision, target.strictest_rate)
        gate = cls(target, level_share, unit, truth, rows, limits, lowest, [], drift)
        gate._calibration = reading, gate._patterns(decision)
        return gate, reading, decision

    def settle(self, scorer: Scorer, reading: Reading, decision: Decision) -> Ruling:
        """Certify the patterns that the calibration rows have, and keep rows for later ones."""
        ruling = self.judge(scorer, reading, decision)
        self.rule(scorer, np.ones(len(scorer.parts), dtype=bool))
        self.rules, self._fixed = list(self._on_demand.values()), dict(self._on_demand)
        kept = _rows_to_keep(rows := self._kept_rows())
        # A copy, and read again when needed, since the caller may change its arrays.
        self.rows, self.truth, self._calibration = rows.take(kept), self.truth[kept], None
        return ruling

    def hiding(self, scorer: Scorer, hide: Callable[[Rows], Rows]) -> "Certification":
        """Return the gate for rows that lack some columns. It certifies patterns on demand."""
        terms = self.target, self.level_share, self.unit
        return self._without_rules(scorer, *terms, hide(self._kept_rows()), self.truth)[0]

    def rule(self, scorer: Scorer, pattern: Mask) -> Rule:
        key = pattern.tobytes()
        if rule := self._fixed.get(key) or self._on_demand.get(key):
            return rule
        if len(self._on_demand) >= _REMEMBERED_PATTERNS:
            self._on_demand.clear()
        rule = self._on_demand[key] = self._certify(scorer, pattern.copy())
        return rule

    def damaged(self, decision: Decision) -> Mask:
        return np.asarray(decision.present & (decision.lost > self.loss_limits))

    def judge(self, scorer: Scorer, reading: Reading, decision: Decision) -> Ruling:
        """Accept or refer each row, under the rule of its own pattern."""
        patterns, certified = self._patterns(decision), decision
        if len(damaged := np.flatnonzero(self.damaged(decision).any(axis=1))):
            hidden = reading.take(damaged).keeping(patterns[damaged])
            certified = decision.with_rows(damaged, scorer.decide(hidden))
        score, referral = self._gate_scores(scorer, reading.keeping(patterns), certified)
        if self.target.tolerate:  # a corrupt view must not get a sound one hidden
            referral[damaged] = Referral.NO_DATA
        cuts = np.full(len(score), -np.inf)
        for rows in alike_rows(patterns) if self.has_shortlist else []:
            if patterns[rows[0]].any():
                cuts[rows] = self.rule(scorer, patterns[rows[0]]).shortlist_cut
        discounted = (certified.surviving != patterns).any(axis=1)
        for parts, concerned in ((patterns, True), (certified.surviving, discounted)):
            open_rows = np.flatnonzero((referral == Referral.NONE) & concerned)
            for rows in (open_rows[alike] for alike in alike_rows(parts[open_rows])):
                thresholds = self.rule(scorer, parts[rows[0]]).thresholds[certified.predicted[rows]]
                why = np.where(thresholds < math.inf, Referral.UNSURE, Referral.NO_CERTIFICATE)
                referral[rows] = np.where(passes(score[rows], thresholds), Referral.NONE, why)
        # An accepted row is as the certified run has it. A referred one keeps the best guess,
        # which also reads what is left of a damaged part.
        if len(taken := damaged[referral[damaged] == Referral.NONE]):
            hidden = reading.take(taken).keeping(patterns[taken])
            decision = decision.with_rows(taken, scorer.decide(hidden))
        shortlist = partial(_shortlist, certified.log_probabilities, cuts, decision.predicted)
        return Ruling(decision, referral, patterns, score, shortlist)

    def _patterns(self, decision: Decision) -> Mask:
        return np.asarray(decision.present & ~self.damaged(decision))

    def _kept_rows(self) -> Rows:
        if self.rows is None:
            raise ValueError(
                "This model's certificate holds no calibration rows, and it takes them to decide "
                "without a column or a reference model: certify again."
            )
        return self.rows

    def _gate_scores(
        self, scorer: Scorer, reading: Reading, decision: Decision
    ) -> tuple[Floats, Ints]:
        """Return what is compared with the thresholds, and what rules a row out beforehand."""
        score, obstacle = decision.score, decision.obstacle.copy()
        for run in scorer.without_each(reading) if self.target.tolerate else []:
            agrees = run.predicted == decision.predicted
            obstacle[~agrees & (obstacle == Referral.NONE)] = Referral.CONFLICT
            score = np.minimum(score, run.score)
        return score, obstacle

    def _certify(self, scorer: Scorer, pattern: Mask) -> Rule:
        if self._calibration is None:
            reading = self.reading or scorer.read(self._kept_rows())
            self._calibration = reading, self._patterns(scorer.decide(reading))
        reading, patterns = self._calibration
        rows = np.flatnonzero(patterns[:, pattern].all(axis=1))
        reading = reading.take(rows).keeping(pattern)
        decision = scorer.decide(reading)
        score, obstacle = self._gate_scores(scorer, reading, decision)
        truth, eligible = self.truth[rows], obstacle == Referral.NONE
        discounted = (decision.surviving != pattern).any(axis=1)

        def sample(among: Mask) -> Sample:
            columns = score, decision.predicted, truth, eligible, discounted
            return Sample(*(column[among] for column in columns))

        # A row that does not consult the hidden parts never has this pattern.
        having = (decision.present == pattern).all(axis=1)
        confidence = expit(score) if self.target.tolerate else decision.confidence
        floor, floor_confidence = self.target.floor(
            score[having & eligible], confidence[having & eligible], scorer.score_at
        )
        complete = patterns.all()
        scope = "every row is referred" if complete else "rows with nothing missing are referred"
        delta = self.level_share * self.target.delta
        terms = Terms(scorer.classes, delta, self.target.level, self.unit, scope)
        samples = [sample(having)]
        thresholds, advice = self.target.thresholds(samples, terms, floor, self.lowest)
        real = having & (patterns[rows] == pattern).all(axis=1)
        if 0 < real.sum() < having.sum() and self.target.is_doubted(
            sample(real), thresholds, scorer.classes
        ):
            samples.append(sample(real))
            thresholds, advice = self.target.thresholds(samples, terms, floor, self.lowest)
        of_truth = decision.log_probabilities()[np.arange(len(rows)), truth]
        cut = _shortlist_cut(of_truth[real if len(samples) > 1 else having], self.target.coverage)
        return Rule(pattern, thresholds, cut, floor, floor_confidence, advice)


def _loss_limits(decision: Decision) -> Floats:
    usual = [
        np.quantile(lost[present], _NEARLY_ALL, method="lower") if present.any() else 0.0
        for lost, present in zip(decision.lost.T, decision.present.T, strict=True)
    ]
    return np.asarray(np.add(usual, _LOSS_MARGIN))


def _rows_to_keep(rows: Rows) -> Ints:
    """Return all rows or, if they are large, a random part to certify later patterns on."""
    cells = max(sum(matrix.size for matrix in rows.matrices), 1)
    most = max(_KEPT_CELLS * len(rows) // cells, _FEWEST_KEPT_ROWS)
    return np.sort(np.random.default_rng(0).permutation(len(rows))[:most])


def _shortlist_cut(of_truth: Floats, coverage: float) -> float:
    """Return the split conformal cut on the true class's log probability."""
    rank = math.floor((len(of_truth) + 1) * (1 - coverage) + 1e-9)
    # Lowered by a hair, so that equal rows tie whatever batch they were computed in.
    return float(np.sort(of_truth)[rank - 1]) - 1e-9 if rank else -math.inf


def _shortlist(log_probabilities: Callable[[], Floats], cuts: Floats, predicted: Ints) -> Mask:
    listed = log_probabilities() >= cuts[:, None]
    listed[np.arange(len(predicted)), predicted] = True
    return np.asarray(listed)
