"""From a gate, and how it rules on its calibration rows, to its certificate."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Mask, alike_rows
from demur._core.checks import listed
from demur._gate.certificate import Certificate
from demur._gate.guarantees import delta_of, strictest_rate
from demur._gate.judge import Judge, Ruling
from demur._gate.risk_control import flawless_rows
from demur._gate.rules import Rule
from demur._gate.segments import NO_RULE, Segments
from demur._gate.spec import GateSpec


def certificate_of(judge: Judge, ruling: Ruling) -> Certificate:
    scorer, gate, scored = judge.scorer, judge.gate, ruling.scored
    spec, truth, segments = gate.spec, gate.truth, gate.segments
    labels = scorer.classes.tolist()
    rule = judge.complete_rule.for_stage(is_spared=True)
    accepted = ruling.accepted
    wrong = accepted & (ruling.decision.predicted != truth)
    missing, names = np.c_[~scored.patterns, ruling.lacked], list(scorer.parts)
    if ruling.lacked.size and scorer.columns:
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
        np.bincount(truth[rows & described], minlength=len(labels)).tolist()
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
        coverage=spec.coverage,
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
    by_label = dict(zip(labels, (rule.spared or rule).thresholds.tolist(), strict=True))
    return by_label if spec.by_class or spec.max_miss else by_label[labels[0]]


def _by_segment(
    certificate: Certificate,
    spec: GateSpec,
    whole: Rule,
    segments: Segments,
    accepted: Mask,
    wrong: Mask,
) -> Certificate:
    labels, fewest = (
        list(certificate.by_true_class),
        flawless_rows(strictest_rate(spec), delta_of(spec)),
    )
    counts = (
        np.bincount(
            segments.of_rows[rows & (segments.of_rows >= 0)], minlength=len(segments.names)
        ).tolist()
        for rows in (True, accepted, wrong)
    )
    lines, thresholds = [], {}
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
