"""A certified gate, and its judge, which alone says what is accepted, in certify and assess."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, alike_rows, members
from demur._core.labels import is_open
from demur._core.splits import shuffled_by_content
from demur._core.threads import threaded_map
from demur._data.rows import Rows
from demur._gate.clearance import leads_of
from demur._gate.drift import DriftCheck
from demur._gate.guarantees import delta_of, guarantees_of, strictest_rate
from demur._gate.key_columns import KeyColumns, does_harm, find_key_columns
from demur._gate.risk_control import flawless_rows
from demur._gate.rules import PatternRows, Rule, RuleMaker, failures_and_allowances
from demur._gate.scorer import Decision, Reading, Referral, Scorer
from demur._gate.scoring import NEVER_READ, Scored, gap_limits, patterns_of
from demur._gate.segments import EMPTY, NO_RULE, UNSEEN, Segments
from demur._gate.spec import GateSpec

_REMEMBERED_PATTERNS = 4096
_MOST_THREADS = 4  # each holds a decision on all calibration rows
_TRIED_ROWS = 1000  # on which key columns are looked for


@dataclass(frozen=True)
class CertifiedGate:
    """What a certificate rests on, as it is stored: the calibration rows, and the rules so far."""

    spec: GateSpec
    level_share: float  # less than 1 where the scorer was one of several candidates
    unit: str  # what the certificate counts: "rows" or "groups"
    truth: Ints  # (calibration rows,) class codes
    cells: Rows | None  # of the calibration rows, to certify further patterns on
    gap_limits: Floats  # (parts,) the share of empty cells above which a part counts as missing
    rules: list[Rule]  # of the patterns that calibration rows have
    drift: DriftCheck
    reading: Reading | None = None  # of the same rows. Models of format 1 hold nothing else
    has_shortlist: bool = True
    outdated: bool = False  # tested by an earlier version, in a way that could fail
    segments: Segments | None = None
    key_columns: KeyColumns | None = None  # None until some row has a gap

    @property
    def read_parts(self) -> Mask:
        """The parts that enough calibration rows had. The others are hidden in every row."""
        return np.asarray(self.gap_limits != NEVER_READ)

    def as_certified(self, reading: Reading) -> Reading:
        return reading if self.read_parts.all() else reading.keeping(self.read_parts)

    def kept_cells(self) -> Rows:
        if self.cells is None:
            raise ValueError(
                "This model's certificate holds no calibration rows, and it takes them to decide "
                "without a column or a reference model: certify again."
            )
        return self.cells


@dataclass(frozen=True)
class GateResult:
    """What the judge made of some rows."""

    scored: Scored
    referral: Ints  # (rows,) Referral.NONE for an accepted row, and else the reason
    shortlist: Callable[[], Mask]  # gives (rows, classes)
    lacked: Mask  # (rows, key columns), or no columns if no row lacks any

    @property
    def accepted(self) -> Mask:
        return np.asarray(self.referral == Referral.NONE)

    @cached_property
    def decision(self) -> Decision:
        """The decision to show: as tested if accepted, and else from all the row's parts."""
        rows = np.flatnonzero(self.scored.damaged & self.accepted)
        if not len(rows):
            return self.scored.guess
        return self.scored.guess.with_rows(rows, self.scored.certified, rows)


class Judge:
    """Accepts or refers rows, by the rule for the data that each row has.

    A *pattern* is a mask of the parts (views or models) that a row has. If the row lacks a key
    column, a mask of the key columns that it lacks follows. A `Rule` has one pattern's thresholds.
    The judge makes it when the pattern first comes, by hiding the same things in the calibration
    rows and certifying on those, and then remembers it.

    Say a model has the views gyro, audio and heat, and a row comes with audio empty.

    1. `score_rows` finds the pattern [True, False, True], and scores the row on gyro and heat.
    2. No rule is known for it, so `rows_with` takes the calibration rows that have gyro and heat,
       hides their audio, and scores them again.
    3. `RuleMaker` finds the thresholds at which those rows keep the bound: say 2.3, where complete
       rows need 1.8. If there are none, the row is referred as "no certificate".
    4. The row is accepted if its score reaches 2.3. Had the screen discounted its heat, it would
       have to pass the rule of [True, False, False] too.

    With segments, or a cascade's two stages, a pattern's rule holds one more rule for each.
    """

    def __init__(
        self,
        scorer: Scorer,
        gate: CertifiedGate,
        calibration: tuple[Reading, Decision] | None = None,
        hide: Callable[[Rows], Rows] | None = None,
    ) -> None:
        """Start with the gate's stored rules.

        `calibration` is the calibration rows' reading and decision, if the caller has them already.
        `hide` takes from those rows what is in quarantine.
        """
        self._hide = hide
        self.scorer = scorer
        self.gate = gate
        self._calibration = calibration
        self._stored_rules = {rule.pattern.tobytes(): rule for rule in gate.rules}
        self._new_rules: dict[bytes, Rule] = {}

    def under(self, gate: CertifiedGate) -> "Judge":
        """Return the judge of another gate on the same calibration rows."""
        return Judge(self.scorer, gate, self._calibration, self._hide)

    def accept_or_refer(
        self,
        reading: Reading,
        guess: Decision,
        limits_only: bool = False,
        segment: Ints | None = None,
    ) -> GateResult:
        """Return why each row is referred, if it is, and its shortlist.

        Parameters
        ----------
        reading, guess
            The scorer's `read` and `decide` of the same rows.
        limits_only : bool
            The caller bounds the error itself, so only `Rule.limits` apply.
        segment : (rows,) array, optional
            Each row's place among the gate's segments, if it has any.
        """
        gate = self.gate
        scored = score_rows(self.scorer, gate.spec, gate.gap_limits, reading, guess)
        predicted = scored.certified.predicted
        referral = scored.obstacle.copy()
        segment_rules = None
        if gate.segments:
            assert segment is not None
            segment_rules = gate.segments.rules_of(segment)
            referral[(segment_rules == NO_RULE) & (referral == Referral.NONE)] = (
                Referral.NO_CERTIFICATE
            )
            referral[segment == UNSEEN] = Referral.UNSEEN_SEGMENT
            referral[segment == EMPTY] = Referral.EMPTY_SEGMENT
        lacked = self.lacked(reading, guess)
        if gate.spec.tolerate:  # a corrupt view must not pick a row's rule by its gaps
            referral[lacked.any(axis=1)] = Referral.NO_DATA
        rules_of = partial(
            self._rules_of, lacked=lacked, spared=guess.spared, segment_rules=segment_rules
        )

        # A discounted row must also pass the rule of its surviving parts.
        tests = (scored.patterns, True), (scored.certified.surviving, scored.discounted)
        for parts, concerned in tests:
            for rule, rows in rules_of(parts, (referral == Referral.NONE) & concerned):
                thresholds = rule.limits if limits_only else rule.thresholds
                can_pass = thresholds[predicted[rows]] < math.inf
                why = np.where(can_pass, Referral.UNSURE, Referral.NO_CERTIFICATE)
                referral[rows] = np.where(scored.reaching(thresholds, rows), Referral.NONE, why)

        cuts = np.full(len(referral), -np.inf)
        listed = np.asarray(scored.patterns.any(axis=1)) & gate.has_shortlist
        for rule, rows in rules_of(scored.patterns, listed):
            cuts[rows] = rule.shortlist_cut
        labels = np.where(referral == Referral.NONE, predicted, guess.predicted)
        shortlist = partial(_shortlist, scored.certified.log_probabilities, cuts, labels)
        return GateResult(scored, referral, shortlist, lacked)

    def _rules_of(
        self,
        parts: Mask,
        among: Mask,
        lacked: Mask,
        spared: Mask | None,
        segment_rules: Ints | None,
    ) -> Iterator[tuple[Rule, Ints]]:
        """Yield each rule that some of the rows `among` are under, with those rows' positions.

        `parts` is (rows, parts), `lacked` is (rows, key columns), and the others are (rows,).
        """
        if segment_rules is not None:
            among = among & (segment_rules != NO_RULE)
        (open_rows,) = among.nonzero()
        if not len(open_rows):
            return
        if segment_rules is None and spared is None and not lacked.size and parts.all():
            yield self.complete_rule.for_stage(False), open_rows
            return
        n_parts = parts.shape[1]
        patterns = np.c_[parts, lacked & parts[:, self._key_parts]] if lacked.size else parts
        kinds = patterns if spared is None else np.c_[patterns, spared]
        groups = [open_rows[alike] for alike in alike_rows(kinds[open_rows])]
        wanted = [patterns[rows[0]] for rows in groups]
        wanted = [pattern if pattern[n_parts:].any() else pattern[:n_parts] for pattern in wanted]
        for rows, rule in zip(groups, self._rules_for(wanted), strict=True):
            is_spared = spared is not None and spared[rows[0]]
            if segment_rules is None or not rule.by_segment:
                yield rule.for_stage(is_spared), rows
                continue
            for segment in members(segment_rules[rows]):
                number = segment_rules[rows[segment[0]]]
                yield rule.by_segment[number].for_stage(is_spared), rows[segment]

    def rule(self, pattern: Mask) -> Rule:
        return self._rules_for([pattern])[0]

    @cached_property
    def complete_rule(self) -> Rule:
        return self.rule(self.gate.read_parts)

    @property
    def new_rules(self) -> list[Rule]:
        """The rules that were made since the gate was stored."""
        return list(self._new_rules.values())

    def _rules_for(self, patterns: list[Mask]) -> list[Rule]:
        """Return each pattern's rule, certifying and remembering those that are new."""
        wanted = {pattern.tobytes(): pattern for pattern in patterns}
        rules = {key: self._stored_rules.get(key) or self._new_rules.get(key) for key in wanted}
        known = {key: rule for key, rule in rules.items() if rule}
        if unknown := [key for key in wanted if key not in known]:
            _ = self._calibration_lacked  # worked out once, and not by each thread
            new = threaded_map(
                self._certify_pattern, [wanted[key].copy() for key in unknown], _MOST_THREADS
            )
            known.update(zip(unknown, new, strict=True))
            self._new_rules.update(zip(unknown, new, strict=True))
            if self.gate.rules and len(self._new_rules) > _REMEMBERED_PATTERNS:
                self._new_rules.clear()
        return [known[pattern.tobytes()] for pattern in patterns]

    def _certify_pattern(self, pattern: Mask) -> Rule:
        parts, lacked = np.split(pattern, [len(self.scorer.parts)])
        n_segments = self.gate.segments.n_rules if self.gate.segments else None
        return replace(self.rule_maker(lacked).rule(parts, n_segments), pattern=pattern)

    def rule_maker(self, lacked: Mask) -> RuleMaker:
        """Return what certifies patterns of parts, for rows that lack these key columns."""
        rows_with = partial(self.rows_with, lacked=lacked if lacked.any() else None)
        gate = self.gate
        return RuleMaker(
            self.scorer,
            gate.spec,
            level_share=gate.level_share,
            unit=gate.unit,
            rows_with=rows_with,
            wants_advice=not gate.rules,
        )

    @property
    def calibration(self) -> tuple[Reading, Decision]:
        """The reading and the decision of the calibration rows, with nothing hidden."""
        if self._calibration is None:
            reading = self.gate.reading or self.scorer.read(self.encoded_cells)
            reading = self.gate.as_certified(reading)
            self._calibration = reading, self.scorer.decide(reading)
        return self._calibration

    @cached_property
    def encoded_cells(self) -> Rows:
        cells: Rows = self.scorer.encoded(self.gate.kept_cells())
        return self._hide(cells) if self._hide else cells

    def forget_rows(self) -> None:
        """Free the calibration rows' reading, which is large. The rules stay."""
        self._calibration = None
        vars(self).pop("encoded_cells", None)

    def rows_with(self, parts: Mask, lacked: Mask | None = None) -> PatternRows:
        """Return the calibration rows that have all that a pattern has, scored with the rest
        hidden.

        `parts` is (parts,): those to keep. `lacked` is (key columns,): those to empty.
        """
        gate = self.gate
        scorer = self.scorer
        reading, guess = self.calibration
        patterns = patterns_of(guess, gate.gap_limits)
        having = patterns[:, parts].all(axis=1)
        really_so = (patterns == parts).all(axis=1)
        if self._calibration_lacked.size:
            theirs = self._calibration_lacked & parts[self._key_parts]
            ours = np.False_ if lacked is None else lacked
            having &= ~(theirs & ~ours).any(axis=1)
            really_so &= (theirs == ours).all(axis=1)
        elif lacked is not None:
            really_so[:] = False
        rows = np.flatnonzero(having)
        if lacked is not None and scorer.columns:
            emptied = self.key_columns.positions[lacked]
            cells = scorer.columns.emptied(self.encoded_cells, emptied)
            reading = scorer.read(cells.take(rows) if len(rows) else cells)
            reading = reading.take(np.arange(len(rows))).keeping(parts)
            guess = scorer.decide(reading)
        elif not (having.all() and patterns.all() and parts.all()):
            reading = (reading if having.all() else reading.take(rows)).keeping(parts)
            guess = scorer.decide(reading)
        return PatternRows(
            pattern=parts,
            scored=score_rows(scorer, gate.spec, gate.gap_limits, reading, guess),
            truth=gate.truth[rows],
            really_so=really_so[rows],
            n_left_out=int(patterns.any(axis=1).sum()) - len(rows),
            segment=gate.segments.tested_under[rows] if gate.segments else None,
        )

    def empty_cells(self, reading: Reading, guess: Decision) -> tuple[Ints, Mask] | None:
        """Return the rows with gaps in parts that count as there, and a mask of those gaps.

        The mask is (those rows, columns). If no row has such a gap, return None.
        """
        columns = self.scorer.columns
        if columns is None or self.gate.cells is None or not guess.gaps.any():
            return None
        patterns = patterns_of(guess, self.gate.gap_limits)
        rows = np.flatnonzero(((guess.gaps > 0) & patterns).any(axis=1))
        if not len(rows):
            return None
        empty = columns.empty_in(reading, rows) & patterns[rows][:, columns.part_of]
        # A column that is left out, or in quarantine, is empty in the calibration rows already.
        empty &= self._empty_shares < 1
        return (rows, empty) if empty.any() else None

    def lacked(self, reading: Reading, guess: Decision) -> Mask:
        """Return the (rows, key columns) that are lacking. It has no columns if none is."""
        known = self.gate.key_columns
        if (known is None or known.sets) and (empty_cells := self.empty_cells(reading, guess)):
            rows, empty = empty_cells
            cells = self.key_columns.lacked(empty)
            if cells.any():
                lacked = np.zeros((len(guess.score), cells.shape[1]), dtype=bool)
                lacked[rows] = cells
                return lacked
        return np.zeros((len(guess.score), 0), dtype=bool)

    @cached_property
    def _calibration_lacked(self) -> Mask:
        return self.lacked(*self.calibration)

    @cached_property
    def _empty_shares(self) -> Floats:
        """The share of the calibration rows in which each column is empty."""
        assert self.scorer.columns is not None
        empty = self.scorer.columns.empty_in(self.calibration[0], np.arange(len(self.gate.truth)))
        return np.asarray(empty.mean(axis=0))

    @cached_property
    def _key_parts(self) -> Ints:
        """The part that holds each key column."""
        assert self.scorer.columns is not None
        return np.asarray(self.scorer.columns.part_of[self.key_columns.positions])

    @cached_property
    def key_columns(self) -> KeyColumns:
        """The columns whose loss adds errors, found by emptying them in calibration rows."""
        gate = self.gate
        scorer = self.scorer
        columns = self.scorer.columns
        if gate.key_columns is not None or columns is None:
            return gate.key_columns or KeyColumns.none()
        without_key_columns = self.under(replace(gate, key_columns=KeyColumns.none()))
        rows = shuffled_by_content(scorer.digests(gate.kept_cells()), gate.truth)[:_TRIED_ROWS]
        cells = self.encoded_cells.take(rows)
        truth = gate.truth[rows]
        segment = gate.segments.of_rows[rows] if gate.segments else None

        def outcome_without(emptied: Ints) -> Floats:
            reading = scorer.read(columns.emptied(cells, emptied))
            gated = without_key_columns.accept_or_refer(
                reading, scorer.decide(reading), segment=segment
            )
            label = gated.decision.predicted
            return failures_and_allowances(gate.spec, label, truth, gated.accepted, scorer.classes)

        before = outcome_without(np.arange(0))

        def is_harmful(emptied: Ints) -> bool:
            return does_harm(before, outcome_without(emptied))

        separation = columns.separation(cells, truth)
        return find_key_columns(
            columns.part_of, separation, gate.gap_limits, self._empty_shares, is_harmful
        )


def _shortlist(log_probabilities: Callable[[], Floats], cuts: Floats, predicted: Ints) -> Mask:
    listed = log_probabilities() >= cuts[:, None]
    listed[np.arange(len(predicted)), predicted] = True
    return np.asarray(listed)


def judge_of(
    scorer: Scorer,
    spec: GateSpec,
    *,
    level_share: float,
    unit: str,
    cells: Rows,
    truth: Ints,
    segments: Segments | None,
    memory: Floats | None = None,
) -> Judge:
    """Return the judge of a gate on these calibration rows, which has no rules yet."""
    reading = scorer.read(cells, watch=True)
    guess = scorer.decide(reading)
    may_hide = not (spec.tolerate or scorer.is_cascade)  # their proofs count the parts
    fewest_rows = flawless_rows(strictest_rate(spec), delta_of(spec)) if may_hide else 0
    limits = gap_limits(guess, fewest_rows)
    if (limits == NEVER_READ).any():
        reading = reading.keeping(limits != NEVER_READ)
        guess = scorer.decide(reading)
    gate = CertifiedGate(
        spec=spec,
        level_share=level_share,
        unit=unit,
        truth=truth,
        cells=cells,
        gap_limits=limits,
        rules=[],
        drift=DriftCheck.fit(scorer, reading, guess, strictest_rate(spec), memory),
        reading=reading,
        has_shortlist=not is_open(scorer.classes),
        segments=segments,
    )
    return Judge(scorer, gate, (reading, guess))


def score_rows(
    scorer: Scorer, spec: GateSpec, limits: Floats, reading: Reading, guess: Decision
) -> Scored:
    """Return the rows' patterns, and their scores without the parts that lost too many cells.

    `limits` is (parts,). A part that came emptier than its limit leaves the pattern. One that
    passes the limit only through repair stays in the pattern, and is hidden from the score.
    """

    def keeping(decision: Decision, parts: Mask) -> Decision:
        (rows,) = (parts != decision.present).any(axis=1).nonzero()
        if not len(rows):
            return decision
        again = scorer.decide(reading.take(rows).keeping(parts[rows]))
        return decision.with_rows(rows, again, slice(None))

    patterns = patterns_of(guess, limits)
    supplied = keeping(guess, patterns)
    kept = patterns & (supplied.lost <= limits)
    # What a view read before it was repaired still counts once it is hidden.
    certified = keeping(supplied, kept)
    if certified is not supplied:
        certified = replace(certified, as_read=supplied.as_read)
    scored = Scored(
        guess=guess,
        certified=certified,
        patterns=patterns,
        damaged=(kept != guess.present).any(axis=1),
        score=certified.score,
        confidence=certified.confidence,
        obstacle=certified.referral,
        leads=leads_of(certified, spec, scorer.classes),
    )
    for guarantee in guarantees_of(spec):
        scored = guarantee.restricted(scorer, reading, scored)
    return scored
