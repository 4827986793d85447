"""Cross-validate on files, and write the page and the rows' results."""

from pathlib import Path
from typing import Any

import numpy as np

from demur import metrics
from demur._core.arrays import Floats, Labels, Mask, members
from demur._core.spelling import distinct
from demur._gate.assessment import columns_of
from demur._gate.segments import check_segments
from demur._gate.spec import GateSpec
from demur._gate.tally import Outcomes
from demur._gate.uneven import Search, categorical_columns, searched
from demur._report.evaluation_page import write_evaluation
from demur._tables.results import refuse_taken_name, write_results
from demur._views.classifier import MultiViewClassifier
from demur._views.evaluation import Evaluation, cross_validate
from demur._views.schema import ViewSchema
from demur._workflows.for_model import Stage, rows_counted_from
from demur._workflows.study import Study

_BOUND = 0.05


def evaluate_files(
    study: Study,
    model: MultiViewClassifier,
    folds: int,
    spec: GateSpec,
    page: Path,
    table: Path | None,
    stage: Stage,
) -> tuple[Evaluation, Search, list[dict[str, Any]]]:
    if spec.max_error and spec.max_referred:
        raise ValueError("Give --max-error or --max-referred, not both.")
    if study.segment is not None:
        check_segments(study.segment, GateSpec())
    with rows_counted_from(1):
        evaluation = cross_validate(
            model,
            study.rows,
            study.y,
            study.groups,
            study.time,
            folds,
            lambda done, total: stage(f"Fold {done + 1} of {total}", done / total),
        )
    result = evaluation.assessment
    correct, bound = result.label == study.y, spec.max_error or _BOUND
    share = (
        1 - spec.max_referred
        if spec.max_referred
        else metrics.coverage_at_risk(result.score, correct, risk=bound)
    )
    accepted = (
        result.score >= np.sort(np.r_[result.score, np.inf])[-1 - round(share * len(correct))]
    )
    bound = (
        round(float(1 - correct[accepted].mean()), 4)
        if spec.max_referred and accepted.any()
        else bound
    )
    assert study.rows.layout
    columns = (
        categorical_columns(ViewSchema(study.rows.layout), study.rows)
        if study.segment is None
        else {}
    )
    search = searched(columns, accepted, ~correct, bound, study.groups)
    by_segment = (
        []
        if study.segment is None
        else _by_segment(study.segment, result.score, correct, accepted, bound)
    )
    names = np.arange(1, len(study.y) + 1) if study.ids is None else study.ids
    write_evaluation(page, evaluation, study.y, names, search, by_segment, study.time is not None)
    if table:
        columns = columns_of(result, probabilities=True)
        columns |= {"truth": study.y, "fold": evaluation.fold + 1}
        for view, suspicion in zip(result.view_names or [], evaluation.suspicion.T, strict=True):
            columns[f"suspicion_{view}"] = suspicion
        if study.ids is not None:
            refuse_taken_name("id", study.source.id or "id", columns)
            columns = {study.source.id or "id": study.ids} | columns
        write_results(table, [columns])
    return evaluation, search, by_segment


def _by_segment(
    segment: Labels, score: Floats, correct: Mask, accepted: Mask, bound: float
) -> list[dict[str, Any]]:
    return [
        {"segment": segment[rows[0]]}
        | Outcomes(correct, accepted).summary(rows)
        | {"share_alone": metrics.coverage_at_risk(score[rows], correct[rows], risk=bound)}
        for rows in sorted(members(distinct(segment)[1]), key=len, reverse=True)
    ]
