"""What a report can say once some of its rows have labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.labels import UNLABELLED, class_codes, has_label, note_strange_labels
from demur._core.spelling import texts_of
from demur._data.rows import Rows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.logs import stretches
from demur._gate.predictor import Predictor
from demur._gate.scorer import Scorer
from demur._reports import charts
from demur._reports.subgroup_errors import SubgroupErrors, subgroup_errors
from demur._reports.tally import Outcomes
from demur._stream.sampling import NO_MARKING, DecidedRows
from demur._stream.verdict import segment_numbers, verdict_on


@dataclass(frozen=True)
class Truth:
    rows: Ints  # that have a label
    labels: Labels  # as the model has them, where it does
    groups: Labels | None = None  # of all rows

    @classmethod
    def of(cls, texts: Labels, classes: Labels, groups: Labels | None) -> "Truth":
        note_strange_labels(texts, classes)
        codes = class_codes(texts, classes)
        known = np.append(classes.astype(object), "")
        rows = np.flatnonzero(codes != UNLABELLED)
        return cls(rows, np.where(codes == len(classes), texts, known[codes])[rows], groups)

    def codes(self, classes: Labels, n_rows: int) -> Ints:
        codes = np.full(n_rows, UNLABELLED)
        codes[self.rows] = class_codes(texts_of(self.labels), classes)
        return codes


def measured(result: Assessment, truth: Truth, certificate: Certificate | None) -> dict[str, Any]:
    outcomes = Outcomes.of(result, truth.labels, truth.rows)
    bound = certificate.bound if certificate else None
    labels = sorted(set(truth.labels.tolist()), key=lambda label: (isinstance(label, str), label))
    return {
        "overall": outcomes.summary(),
        "curve": charts.risk_curve(result.score[truth.rows], outcomes, bound, bool(certificate)),
        "reliability": charts.reliability(result.confidence[truth.rows], outcomes.correct),
        "by_class": {label: outcomes.summary(truth.labels == label) for label in labels},
    }


def audited(
    result: Assessment, truth: Truth, certificate: Certificate, names: Labels, in_order: bool
) -> dict[str, Any]:
    classes = np.asarray(result.classes)
    n_rows = len(result)
    segments = result.columns()["segment"] if certificate.segments else None
    decided = DecidedRows(
        1 + np.arange(n_rows),
        class_codes(texts_of(result.label), classes),
        truth.codes(classes, n_rows),
        np.asarray(result.accepted),
        np.full(n_rows, NO_MARKING),
        segment_numbers(certificate, segments, n_rows),
    )
    verdict = verdict_on(
        certificate, classes, decided, names, truth.groups, result.score if in_order else None
    )
    sections: dict[str, Any] = {"verdict": verdict, "trail": None}
    if truth.groups is None and certificate.unit == "rows":  # these charts count every row
        outcomes = Outcomes.of(result, truth.labels, truth.rows)
        sections["trail"] = charts.audit_trail(outcomes, truth.rows, n_rows, certificate)
        if len(truth.rows) == n_rows:
            eligible = np.isin(np.asarray(result.why_referred), ["", "unsure", "no certificate"])
            score = np.where(eligible, result.score, -np.inf)
            sections["budgets"] = charts.budget_curve(score, outcomes.correct, certificate.level)
    return sections


def errors_by_subgroup(
    result: Assessment, truth: Truth, bound: float, columns: dict[str, Labels]
) -> SubgroupErrors:
    classes = np.asarray(result.classes)
    codes = truth.codes(classes, len(result))
    wrong = class_codes(texts_of(result.label), classes) != codes
    return subgroup_errors(
        columns, (codes != UNLABELLED) & result.accepted, wrong, bound, truth.groups
    )


def truth_of_file(predictor: Predictor, rows: Rows, labels: Labels | None) -> Truth | None:
    classes = predictor.scorer.classes
    if labels is None or not (known := has_label(labels, classes.tolist())).any():
        return None
    groups = rows.group
    if rows.time is not None and groups is None:
        groups = _stretch_of_each(predictor.scorer, rows, labels, known)
    return Truth.of(np.where(known, labels, ""), classes, groups)


def _stretch_of_each(scorer: Scorer, rows: Rows, labels: Labels, known: Mask) -> Labels:
    """A burst of errors is one piece of evidence, so each stretch of a log counts as a group."""
    decision = scorer.decide(scorer.read(rows.take(np.flatnonzero(known))))
    wrong = decision.predicted != class_codes(labels[known], scorer.classes)
    edges = stretches(decision.score, wrong)
    return np.where(known, texts_of(np.searchsorted(edges, np.cumsum(known))), "")
