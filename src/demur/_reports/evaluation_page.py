"""The page of `demur evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._reports.evaluation import Evaluation
from demur._reports.rendering import render
from demur._reports.subgroup_errors import SubgroupErrors

_LISTED_ROWS = 20


def write_evaluation(
    path: Path,
    evaluation: Evaluation,
    truth: Labels,
    names: Labels,
    search: SubgroupErrors,
    by_segment: list[dict[str, Any]],
    is_log: bool,
) -> None:
    result = evaluation.assessment
    highest = evaluation.suspicion.max(axis=1)
    suspects = [
        {
            "name": names[row],
            "view": (result.view_names or [])[evaluation.suspicion[row].argmax()],
            "odds": highest[row],
            "truth": truth[row],
            "label": result.label[row],
        }
        for row in np.argsort(-highest)[:_LISTED_ROWS]
        if highest[row] > 0
    ]
    render(
        "evaluation.html",
        path,
        title="What cross-validation measured",
        found=evaluation.measures,
        rows=len(result),
        folds=evaluation.fold.max() + 1,
        suspects=suspects,
        search=search,
        by_segment=by_segment,
        is_log=is_log,
    )
