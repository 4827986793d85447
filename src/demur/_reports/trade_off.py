"""Which out-of-fold rows a bound or a budget would accept, and how subgroups then fare."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur import metrics
from demur._core.arrays import Floats, Labels, Mask, members
from demur._core.spelling import distinct
from demur._data.view_layout import ViewRows
from demur._gate.assessment import Assessment
from demur._gate.spec import GateSpec
from demur._reports.subgroup_errors import SubgroupErrors, categorical_columns, subgroup_errors
from demur._reports.tally import Outcomes

_BOUND = 0.05  # by default


@dataclass(frozen=True)
class TradeOff:
    search: SubgroupErrors
    by_segment: list[dict[str, Any]]


def trade_off(result: Assessment, rows: ViewRows, y: Labels, spec: GateSpec) -> TradeOff:
    correct = result.label == y
    bound = spec.max_error or _BOUND
    if spec.max_referred:
        accepted = _surest(result.score, 1 - spec.max_referred)
        if accepted.any():
            bound = round(float(1 - correct[accepted].mean()), 4)
    else:
        accepted = _surest(
            result.score, metrics.coverage_at_risk(result.score, correct, risk=bound)
        )

    assert rows.layout
    columns = categorical_columns(rows.layout, rows, {}) if rows.segment is None else {}
    search = subgroup_errors(columns, accepted, ~correct, bound, rows.group)
    if rows.segment is None:
        return TradeOff(search, [])
    return TradeOff(search, _by_segment(rows.segment, result.score, correct, accepted, bound))


def _surest(score: Floats, share: float) -> Mask:
    ascending = np.sort(np.r_[score, np.inf])
    return np.asarray(score >= ascending[-1 - round(share * len(score))])


def _by_segment(
    segment: Labels, score: Floats, correct: Mask, accepted: Mask, bound: float
) -> list[dict[str, Any]]:
    return [
        {"segment": segment[rows[0]]}
        | Outcomes(correct, accepted).summary(rows)
        | {"share_alone": metrics.coverage_at_risk(score[rows], correct[rows], risk=bound)}
        for rows in sorted(members(distinct(segment)[1]), key=len, reverse=True)
    ]
