"""What a report can say once some of its rows have labels."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.class_list import ClassList
from demur._core.labels import (
    UNLABELLED,
    has_label,
    labels_as_classes,
    listed_codes,
    named_classes,
    outcome_codes,
)
from demur._core.spelling import texts_of
from demur._data.rows import Rows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.logs import stretches
from demur._gate.predictor import Predictor
from demur._reports import charts
from demur._reports.subgroup_errors import SubgroupErrors, subgroup_errors
from demur._reports.tally import Outcomes
from demur._stream.sampling import NO_MARKING, DecidedRows
from demur._stream.verdict import segment_numbers, verdict_on

_LISTED_CLASSES = 100


@dataclass(frozen=True)
class Truth:
    rows: Ints  # that have a label
    labels: Labels  # as the model has them, where it does
    classes: Labels
    class_list: ClassList
    groups: Labels | None = None  # of all rows

    @classmethod
    def of(cls, texts: Labels, predictor: Predictor, groups: Labels | None) -> "Truth":
        classes = predictor.scorer.classes
        class_list = predictor.class_list
        texts = labels_as_classes(texts, class_list, classes)
        named = named_classes(classes)
        codes = listed_codes(texts, named, class_list)
        known = np.array([*named, ""], dtype=object)
        rows = np.flatnonzero(texts != "")
        labels = np.where(codes == len(named), texts, known[codes])
        return cls(rows, labels[rows], classes, class_list, groups)

    def texts(self, n_rows: int) -> Labels:
        texts = np.full(n_rows, "", dtype=object)
        texts[self.rows] = texts_of(self.labels)
        return texts

    def codes(self, result: Assessment) -> tuple[Ints, Ints]:
        """Return the codes of what the model said, and of the true labels."""
        return outcome_codes(
            texts_of(result.label), self.texts(len(result)), self.classes, self.class_list
        )

    def spelt_as_in(self, result: Assessment) -> "Truth":
        """Return the truth with each right row's label spelt as the model gave it."""
        is_right = np.equal(*self.codes(result))[self.rows]
        return replace(
            self, labels=np.where(is_right, result.label[self.rows].astype(object), self.labels)
        )


def measured(result: Assessment, truth: Truth, certificate: Certificate | None) -> dict[str, Any]:
    outcomes = Outcomes.of(result, truth.labels, truth.rows)
    bound = certificate.bound if certificate else None
    counts = Counter(truth.labels.tolist())
    commonest = [label for label, _ in counts.most_common(_LISTED_CLASSES)]
    labels = sorted(commonest, key=lambda label: (isinstance(label, str), label))
    confidence = result.confidence[truth.rows]
    is_probability = not np.isnan(result.uncertainty).any()
    return {
        "overall": outcomes.summary(),
        "curve": charts.risk_curve(result.score[truth.rows], outcomes, bound, bool(certificate)),
        "reliability": charts.reliability(confidence, outcomes.correct) if is_probability else None,
        "unlisted": len(counts) - len(labels),
        "by_class": {label: outcomes.summary(truth.labels == label) for label in labels},
    }


def audited(
    result: Assessment, truth: Truth, certificate: Certificate, names: Labels, in_order: bool
) -> dict[str, Any]:
    classes = truth.classes
    n_rows = len(result)
    segments = result.columns()["segment"] if certificate.segments else None
    decided = DecidedRows(
        1 + np.arange(n_rows),
        *truth.codes(result),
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
    said, codes = truth.codes(result)
    wrong = said != codes
    return subgroup_errors(
        columns, (codes != UNLABELLED) & result.accepted, wrong, bound, truth.groups
    )


def truth_of_file(predictor: Predictor, rows: Rows, labels: Labels | None) -> Truth | None:
    if labels is None or not (known := has_label(labels, predictor.class_list.names)).any():
        return None
    groups = rows.group
    if rows.time is not None and groups is None:
        groups = _stretch_of_each(predictor, rows, labels, known)
    return Truth.of(labels, predictor, groups)


def _stretch_of_each(predictor: Predictor, rows: Rows, labels: Labels, known: Mask) -> Labels:
    """Return each row's stretch of a log as its group, so that a burst counts once."""
    result = replace(predictor, gate=None).assess(rows.take(np.flatnonzero(known)))
    said, truth = outcome_codes(
        texts_of(result.label), labels[known], predictor.scorer.classes, predictor.class_list
    )
    edges = stretches(result.score, said != truth)
    return np.where(known, texts_of(np.searchsorted(edges, np.cumsum(known))), "")
