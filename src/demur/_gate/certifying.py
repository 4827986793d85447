"""From labelled rows to a predictor with a gate and its certificate."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from demur._core.arrays import Ints, Labels, Mask, alike_rows
from demur._core.checks import encode_groups, listed
from demur._core.labels import ANY_OTHER, UNLABELLED, is_open, named_classes
from demur._core.notes import warn
from demur._core.options import check_count
from demur._data.answer_layout import AnswerLayout
from demur._data.hidden_groups import refuse_hidden_groups
from demur._data.rows import Rows, rows_to_keep
from demur._gate.calibration_sample import calibration_sample
from demur._gate.certificate import OR_REVIEW, Certificate, identified
from demur._gate.clearance import can_use_clearances
from demur._gate.drift import DriftCheck, dependence_of
from demur._gate.guarantees import delta_of, refusal_of, spec_for_classes, strictest_rate
from demur._gate.guarantees.base import percent
from demur._gate.judge import CertifiedGate, GateResult, Judge, judge_of
from demur._gate.key_columns import KeyColumns
from demur._gate.predictor import Predictor, TrainingRows
from demur._gate.risk_control import flawless_rows
from demur._gate.rules import Rule
from demur._gate.scorer import Scorer
from demur._gate.scoring import patterns_of
from demur._gate.segments import NO_RULE, Segments, check_segments
from demur._gate.spec import CannotCertifyWarning, GateSpec

_REFIT_CELLS = 2_000_000
_MOST_REFIT_ROWS = 3000
_KEPT_CELLS = 8_000_000
_FEWEST_KEPT_ROWS = 1000
# The max_referred that is suggested where max_error fails. To pick one would spend more confidence.
_BUDGET = 0.2
_USEFUL_BOUND = 0.5


def certify_predictor(
    predictor: Predictor, rows: Rows, y: Any, spec: GateSpec, seed: int
) -> Predictor:
    spec = spec_for_classes(spec, predictor.scorer.classes)
    # Views always have them. A reference's scorer has them if `with_own_probabilities` found any.
    if predictor.scorer.has_class_probabilities:
        spec = replace(spec, uses_clearances=can_use_clearances(spec, predictor.scorer.classes))
    truth = predictor.truth(rows, y, may_be_missing=True)
    if refusal := refusal_of(spec, predictor.scorer):
        raise ValueError(refusal)
    if rows.segment is not None:
        check_segments(rows.segment, spec)
    sample = calibration_sample(
        predictor, rows, y, truth, spec, check_count("random_state", seed, 0)
    )
    judge, gated = _best_candidate(predictor.scorer, sample.rows, sample.truth, spec)
    gate = _to_store(judge)
    if sample.dependent is not None:
        gate = replace(gate, drift=_drift_check(judge, sample.dependent, bool(sample.log_rows)))

    certificate = certificate_of(judge, gated)
    advice = certificate.advice
    n_counted = len(judge.gate.truth)
    if advice and not gated.accepted.any():
        advice += _budget_advice(judge)
    if advice and n_counted < sample.log_rows:
        advice += (
            f" These {sample.log_rows:,} rows of a log are worth only {n_counted:,} independent "
            "ones."
        )
    note = "\n".join([*sample.notes, *_hidden_part_notes(judge), *_clearance_notes(judge)])
    certificate = replace(certificate, advice=advice, log_rows=sample.log_rows, note=note)
    if advice:
        warn(f"{advice} {OR_REVIEW}", CannotCertifyWarning, stacklevel=3)
    certificate = identified(certificate, gate.drift.edges)
    return replace(
        predictor,
        scorer=judge.scorer,
        gate=gate,
        certificate=certificate,
        held_out=_for_refits(judge),
    )


def _hidden_part_notes(judge: Judge) -> list[str]:
    names = [judge.scorer.parts[part] for part in np.flatnonzero(~judge.gate.read_parts)]
    if not names:
        return []
    return [
        f"Too few calibration {judge.gate.unit} have {listed(names)}, so every row is decided "
        "without it."
    ]


def _budget_advice(judge: Judge) -> str:
    """Return what a review budget would earn where `max_error` failed, and what asking costs."""
    gate = judge.gate
    budget = GateSpec(
        confidence_level=gate.spec.confidence_level, max_referred=_BUDGET, min_confidence=0.0
    )
    if not gate.spec.max_error or gate.segments or refusal_of(budget, judge.scorer):
        return ""
    earned = _with_completed_spec(judge, budget).gate.spec.earned
    if earned is None or earned > _USEFUL_BOUND:
        return ""
    both = max(2 * gate.spec.confidence_level - 1, 0)
    return (
        f" In place of the bound, max_referred={_BUDGET} (--max-referred {_BUDGET}) would promise "
        f"about {percent(earned)} error, with {percent(_BUDGET)} referred. On these same "
        f"{gate.unit} that is a second try, which leaves {percent(both)} confidence."
    )


def _clearance_notes(judge: Judge) -> list[str]:
    if not judge.gate.spec.uses_clearances:
        return []
    note = "Beside its score, a row must pass a limit on each bounded class's own probability"
    if isinstance(layout := judge.scorer.layout, AnswerLayout):
        note += f", so new rows need the column {listed(layout.probability_columns)}"
    return [f"{note}."]


def check_ungrouped(
    predictor: Predictor, rows: Rows, y: Any, id_columns: Mapping[str, Labels]
) -> None:
    """Refuse if the labelled rows of one id are alike in readings, labels or errors."""
    if not id_columns:
        return
    truth = predictor.truth(rows, y, may_be_missing=True)
    labelled = np.flatnonzero(truth != UNLABELLED)
    rows = rows.take(labelled)
    truth = truth[labelled]
    decision = predictor.scorer.decide(predictor.scorer.read(rows))
    refuse_hidden_groups(
        {name: cells[labelled] for name, cells in id_columns.items()},
        truth,
        rows.matrices,
        outcomes=[1.0 * (decision.predicted != truth), scipy.stats.rankdata(decision.score)],
    )


def _best_candidate(
    scorer: Scorer, rows: Rows, truth: Ints, spec: GateSpec
) -> tuple[Judge, GateResult]:
    candidates = scorer.candidates(rows, truth)
    if candidates.rows is not None:
        rows = rows.take(candidates.rows)
        truth = truth[candidates.rows]
    unit = "rows" if rows.group is None else "groups"
    segments = None
    if rows.segment is not None:
        fewest = flawless_rows(strictest_rate(spec), delta_of(spec))
        segments = Segments.among(
            rows.segment, rows.segment_column, scorer.digests(rows), truth, fewest
        )
    tried = (
        fitted_judge(
            judge_of(
                candidate,
                spec,
                level_share=share,
                unit=unit,
                cells=rows.readings_alone(),
                truth=truth,
                segments=segments,
            )
        )
        for candidate, share in zip(candidates.scorers, candidates.shares, strict=True)
    )
    return max(tried, key=_merit)


def fitted_judge(judge: Judge) -> tuple[Judge, GateResult]:
    """Return the judge once its gate is settled, and how it rules on its own calibration rows."""
    spec = judge.gate.spec
    reading, guess = judge.calibration
    judge = _with_completed_spec(
        judge.under(replace(judge.gate, key_columns=KeyColumns.none())), spec
    )
    judge = judge.under(replace(judge.gate, key_columns=None))
    if judge.empty_cells(reading, guess):
        judge = _with_completed_spec(
            judge.under(replace(judge.gate, key_columns=judge.key_columns)), spec
        )
    segments = judge.gate.segments
    return judge, judge.accept_or_refer(
        reading, guess, segment=segments.of_rows if segments else None
    )


def _with_completed_spec(judge: Judge, spec: GateSpec) -> Judge:
    """Complete the spec with what only the calibration rows of the usual pattern can say."""
    reading, guess = judge.calibration
    patterns = patterns_of(guess, judge.gate.gap_limits)
    lacked = judge.lacked(reading, guess)
    usual = max(alike_rows(np.c_[patterns, lacked]), key=len)[0]
    maker = replace(judge.rule_maker(lacked[usual]), spec=spec)
    completed = maker.completed_spec(patterns[usual])
    if completed is spec:
        return judge
    drift = DriftCheck.fit(judge.scorer, reading, guess, strictest_rate(completed))
    return judge.under(replace(judge.gate, spec=completed, drift=drift))


def _merit(tried: tuple[Judge, GateResult]) -> tuple[float, int]:
    judge, gated = tried
    return -strictest_rate(judge.gate.spec), int(gated.accepted.sum())


def _to_store(judge: Judge) -> CertifiedGate:
    """Return the gate as it is saved: its rules, and a capped copy of its calibration rows."""
    _ = judge.complete_rule
    gate = judge.gate
    cells = gate.kept_cells()
    if cells.texts is not None:  # what the heads read of them is enough, and spells nothing out
        cells = replace(judge.encoded_cells, texts=None)
    kept = rows_to_keep(cells, _KEPT_CELLS, _FEWEST_KEPT_ROWS)
    return replace(
        gate,
        rules=judge.new_rules,
        reading=None,
        cells=cells.take(kept),
        truth=gate.truth[kept],
        segments=gate.segments and gate.segments.take(kept),
    )


def _for_refits(judge: Judge) -> TrainingRows | None:
    rows = judge.gate.kept_cells()
    if rows.texts is None:
        return None
    kept = rows_to_keep(rows, _REFIT_CELLS, _FEWEST_KEPT_ROWS, _MOST_REFIT_ROWS)
    return TrainingRows.of(judge.scorer.layout, rows.take(kept), judge.gate.truth[kept])


def _drift_check(judge: Judge, rows: Rows, is_log: bool) -> DriftCheck:
    """Return a drift check that knows all the rows of a log, or of some groups."""
    reading = judge.scorer.read(rows, watch=True)
    guess = judge.scorer.decide(reading)
    groups = None if is_log else encode_groups(rows.group, len(rows))
    memory = dependence_of(reading, guess, groups)
    return DriftCheck.fit(judge.scorer, reading, guess, strictest_rate(judge.gate.spec), memory)


def up_to_date(predictor: Predictor) -> Predictor:
    """Return a stored predictor, certified again on the rows that it holds if it is outdated."""
    scorer = predictor.scorer
    old = predictor.gate
    before = predictor.certificate
    if not (old and before and old.outdated):
        return predictor
    judge, gated = fitted_judge(
        judge_of(
            scorer,
            old.spec,
            level_share=old.level_share,
            unit=old.unit,
            cells=old.kept_cells(),
            truth=old.truth,
            segments=None,
        )
    )
    gate = _to_store(judge)
    certificate = replace(certificate_of(judge, gated), id=before.id)
    if certificate.advice and not before.advice:
        advice = (
            "This model's certificate was of a kind that could be false, and was tested anew on "
            f"the rows that it holds. To accept more, certify again. {certificate.advice}"
        )
        warn(advice, stacklevel=2)
        certificate = replace(certificate, advice=advice)
    gate = replace(gate, drift=old.drift)
    certificate = replace(certificate, note=before.note)
    return replace(predictor, gate=gate, certificate=certificate)


def certificate_of(judge: Judge, gated: GateResult) -> Certificate:
    scorer = judge.scorer
    gate = judge.gate
    scored = gated.scored
    spec = gate.spec
    truth = gate.truth
    segments = gate.segments
    labels = named_classes(scorer.classes)
    if is_open(scorer.classes):
        labels.append(ANY_OTHER)
    rule = judge.complete_rule.for_stage(is_spared=True)
    accepted = gated.accepted
    wrong = accepted & (gated.decision.predicted != truth)
    missing = np.c_[~scored.patterns & gate.read_parts, gated.lacked]
    names = list(scorer.parts)
    if gated.lacked.size and scorer.columns:
        names += [scorer.columns.names[column] for column in judge.key_columns.positions]
    complete = ~missing.any(axis=1)
    described = complete if complete.any() else ~complete
    patterns = [
        {
            "missing": [names[at] for at in np.flatnonzero(missing[rows[0]])],
            "rows": len(rows),
            "accepted": int(accepted[rows].sum()),
            "errors": int(wrong[rows].sum()),
        }
        for rows in sorted(alike_rows(missing), key=len, reverse=True)
    ]
    counts = (
        np.bincount(
            np.minimum(truth[rows & described], len(labels) - 1), minlength=len(labels)
        ).tolist()
        for rows in (accepted, wrong)
    )
    # Where only thresholds below the automatic floor pass, the floor is not in force.
    in_force = complete.any() and bool((rule.thresholds >= rule.floor).all())
    certificate = Certificate(
        rows=int(described.sum()),
        accepted=int(accepted[described].sum()),
        errors=int(wrong[described].sum()),
        bound=spec.max_error or spec.earned,
        level=spec.confidence_level,
        threshold=_threshold(rule, spec, labels),
        by_true_class=dict(zip(labels, zip(*counts, strict=True), strict=True)),
        advice=rule.advice,
        by_class=spec.by_class,
        max_miss=spec.max_miss,
        min_confidence=rule.floor_confidence if in_force else 0.0,
        floor_share=float((scored.score[complete] < rule.floor).mean()) if in_force else 0.0,
        coverage=None if is_open(scorer.classes) else spec.coverage,
        tolerate=spec.tolerate,
        unit=gate.unit,
        patterns=[] if complete.all() else patterns,
        max_referred=spec.max_referred,
    )
    if not segments:
        return certificate
    certificate = _by_segment(certificate, spec, rule, segments, accepted, wrong)
    return replace(
        certificate, floor_share=float((scored.confidence < certificate.min_confidence).mean())
    )


def _threshold(rule: Rule, spec: GateSpec, labels: list[Any]) -> Any:
    by_label = dict(zip(labels, (rule.spared or rule).thresholds.tolist(), strict=False))
    return by_label if spec.by_class or spec.max_miss else by_label[labels[0]]


def _by_segment(
    certificate: Certificate,
    spec: GateSpec,
    whole: Rule,
    segments: Segments,
    accepted: Mask,
    wrong: Mask,
) -> Certificate:
    labels = list(certificate.by_true_class)
    fewest = flawless_rows(strictest_rate(spec), delta_of(spec))
    counts = (
        np.bincount(
            segments.of_rows[rows & (segments.of_rows >= 0)], minlength=len(segments.names)
        ).tolist()
        for rows in (True, accepted, wrong)
    )
    lines = []
    thresholds = {}
    for name, number, pooled, n_rows, n_accepted, errors in zip(
        segments.names, segments.rules.tolist(), segments.pooled.tolist(), *counts, strict=True
    ):
        rule = whole if number == NO_RULE else (whole.by_segment or [])[number]
        needed = (
            max(fewest, n_rows + 1)
            if pooled or rule is whole
            else n_rows * (rule.spared or rule).growth
        )
        counted = {"rows": n_rows, "accepted": n_accepted, "errors": errors, "pooled": pooled}
        more = math.ceil(needed - 1e-9) - n_rows if needed < math.inf else None
        lines.append({"segment": name, **counted, "more_rows": more})
        thresholds[name] = _threshold(rule, spec, labels)
    advice = ""
    if lost := [line["segment"] for line in lines if not line["accepted"]]:
        advice = (
            f"Cannot certify {len(lost):,} of the {len(lines):,} segments, so their rows are "
            f"referred: {listed(lost)}. The certificate says how many more rows each needs."
        )
    floor = 0.0 if isinstance(spec.min_confidence, str) else spec.min_confidence
    return replace(
        certificate, segments=lines, threshold=thresholds, advice=advice, min_confidence=floor
    )
