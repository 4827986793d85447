"""The one path for certify and assess, and all that a fitted estimator holds."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, alike_rows
from demur._core.checks import encode_groups, encode_labels
from demur._core.frames import paired
from demur._core.repeats import FittedRows, Repeats
from demur._core.splits import independent_rows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.certification import Certification, Ruling
from demur._gate.drift import FEWEST_ROWS, watched_values
from demur._gate.scorer import Decision, Referral, Rows, Scorer
from demur._gate.target import Target

_WORDS = np.array(["", *(r.name.lower().replace("_", " ") for r in Referral if r)], dtype=object)


@dataclass(frozen=True)
class Assessed:
    """An Assessment, and what the drift check reads of the same rows."""

    result: Assessment
    watched: Floats
    predicted: Ints


@dataclass(frozen=True)
class Core:
    scorer: Scorer
    fitted_rows: FittedRows | None = None
    gate: Certification | None = None
    certificate: Certificate | None = None
    source: Any = None  # how its files were laid out, if it came from the command line

    def truth(self, rows: Rows, y: Any) -> Ints:
        return encode_labels(paired(y, rows.index, "y"), self.scorer.classes, len(rows))

    def fitted_among(self, rows: Rows) -> int:
        return self.fitted_rows.found_among(self.scorer.marks(rows)) if self.fitted_rows else 0

    def certified(
        self, rows: Rows, y: Any, groups: Any, options: Mapping[str, Any], seed: int = 0
    ) -> "Core":
        """Return a copy with a new gate. `options` are those of `Target.checked`."""
        target = Target.checked(self.scorer.classes, **options)
        if target.tolerate and len(self.scorer.parts) < 2:
            raise ValueError(
                "tolerate=1 takes at least two views that are not constant, so that one is left "
                "when another is hidden. With one, only tolerate=0 is possible."
            )
        rows, truth = self._independent(rows, self.truth(rows, y), groups, seed)
        candidates = self.scorer.candidates(rows, truth)
        if candidates.rows is not None:
            rows, truth = rows.take(candidates.rows), truth[candidates.rows]
        unit = "rows" if groups is None else "groups"
        tried = (
            (scorer, *Certification.fit(scorer, target, share, unit, rows, truth))
            for scorer, share in zip(candidates.scorers, candidates.shares, strict=True)
        )
        scorer, gate, ruling = max(tried, key=lambda found: found[2].accepted.sum())
        certificate = _certificate(scorer, gate, ruling, truth)
        if certificate.advice:
            warnings.warn(certificate.advice, stacklevel=3)
        return replace(self, scorer=scorer, gate=gate, certificate=certificate)

    def _independent(self, rows: Rows, truth: Ints, groups: Any, seed: int) -> tuple[Rows, Ints]:
        marks = self.scorer.marks(rows)
        if self.fitted_rows and (shared := self.fitted_rows.found_among(marks)):
            raise ValueError(
                f"{shared} of these rows were given to fit. A certificate holds only on rows that "
                "nothing was fitted on: split the labelled rows in two."
            )
        codes = encode_groups(paired(groups, rows.index, "groups"), len(rows))
        if codes is None:
            Repeats.among(marks, rows.matrices, truth).warn_of_copies()
            return rows, truth
        chosen = independent_rows(codes, marks, truth, seed)
        return rows.take(chosen), truth[chosen]

    def decide(self, rows: Rows) -> Decision:
        """Return the labels and probabilities of `assess`, without the work of the gate."""
        reading = self.scorer.read(rows)
        decision = self.scorer.decide(reading)
        if self.gate and self.gate.damaged(decision).any():
            return self.gate.judge(self.scorer, reading, decision).decision
        return decision

    def assess(self, rows: Rows) -> Assessment:
        return self.assessed(rows, watch=len(rows) >= FEWEST_ROWS).result

    def assessed(self, rows: Rows, *, watch: bool = True) -> Assessed:
        scorer, gate = self.scorer, self.gate
        reading = scorer.read(rows, watch=watch and gate is not None)
        return self.assessed_from(reading, rows.index, watch=watch)

    def assessed_from(self, reading: Any, index: Any = None, *, watch: bool = False) -> Assessed:
        scorer, gate = self.scorer, self.gate
        decision = scorer.decide(reading)
        watched, drift, ruling = np.empty((len(decision.score), 0)), [], None
        referral = np.where(decision.obstacle, decision.obstacle, Referral.NO_CERTIFICATE)
        if gate:
            if watch:
                watched = watched_values(reading, decision)
            ruling = gate.judge(scorer, reading, decision)
            decision, referral = ruling.decision, ruling.referral
            if watch and len(watched) >= FEWEST_ROWS:
                drift = gate.drift.drifted(gate.drift.count(watched, decision.predicted))
        result = Assessment(
            label=scorer.classes[decision.predicted],
            confidence=decision.confidence,
            uncertainty=decision.uncertainty,
            score=decision.score,
            accepted=ruling.accepted if ruling else None,
            drift=drift,
            classes=scorer.classes,
            why_referred=_WORDS[referral],
            _log_probabilities=decision.log_probabilities,
            _shortlist=ruling.shortlist if ruling and gate and gate.has_shortlist else None,
            _index=index,
            **scorer.details(reading, decision),
        )
        return Assessed(result, watched, decision.predicted)


def _certificate(scorer: Scorer, gate: Certification, ruling: Ruling, truth: Ints) -> Certificate:
    target, labels = gate.target, scorer.classes.tolist()
    rule = gate.rule(scorer, np.ones(len(scorer.parts), dtype=bool))
    accepted = ruling.accepted
    wrong = accepted & (ruling.decision.predicted != truth)
    complete = ruling.patterns.all(axis=1)
    described = complete if complete.any() else ~complete
    patterns = [
        {
            "missing": [scorer.parts[p] for p in np.flatnonzero(~ruling.patterns[rows[0]])],
            "rows": len(rows),
            "accepted": int(accepted[rows].sum()),
            "errors": int(wrong[rows].sum()),
        }
        for rows in sorted(alike_rows(ruling.patterns), key=len, reverse=True)
    ]
    counts = (
        np.bincount(truth[rows & described], minlength=len(labels)).tolist()
        for rows in (accepted, wrong)
    )
    by_label = dict(zip(labels, rule.thresholds.tolist(), strict=True))
    # Where only thresholds below the automatic floor pass, the floor is not in force.
    in_force = complete.any() and bool((rule.thresholds >= rule.floor).all())
    return Certificate(
        rows=int(described.sum()),
        accepted=int(accepted[described].sum()),
        errors=int(wrong[described].sum()),
        bound=target.max_error,
        level=target.level,
        threshold=by_label if target.by_class or target.max_miss else by_label[labels[0]],
        by_true_class=dict(zip(labels, zip(*counts, strict=True), strict=True)),
        advice=rule.advice,
        by_class=target.by_class,
        max_miss=target.max_miss,
        min_confidence=rule.floor_confidence if in_force else 0.0,
        floor_share=float((ruling.gate_score[complete] < rule.floor).mean()) if in_force else 0.0,
        coverage=target.coverage,
        tolerate=target.tolerate,
        unit=gate.unit,
        patterns=[] if complete.all() else patterns,
    )
