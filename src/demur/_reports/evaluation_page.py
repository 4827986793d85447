"""The page of `demur evaluate`."""

from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Labels
from demur._gate.assessment import Assessment
from demur._reports import charts
from demur._reports.baselines import giveaway_warning
from demur._reports.measures import Measures
from demur._reports.rendering import rendered
from demur._reports.tally import Outcomes
from demur._reports.trade_off import TradeOff

STUDY_TITLE = "What cross-validation measured"
_LISTED_ROWS = 20


@dataclass(frozen=True)
class StudyFacts:
    """What the page needs beside the results."""

    truth: Ints
    names: Labels  # of the rows
    trade_off: TradeOff
    is_log: bool


def study_page(
    result: Assessment,
    suspicion: Floats,
    n_folds: int,
    measures: Measures,
    facts: StudyFacts,
    title: str,
) -> str:
    truth = np.asarray(result.classes)[facts.truth]
    highest = suspicion.max(axis=1)
    suspects = [
        {
            "name": facts.names[row],
            "view": (result.view_names or [])[suspicion[row].argmax()],
            "odds": highest[row],
            "truth": truth[row],
            "label": result.label[row],
        }
        for row in np.argsort(-highest)[:_LISTED_ROWS]
        if highest[row] > 0
    ]
    outcomes = Outcomes.of(result, truth)
    return rendered(
        "evaluation.html",
        title=title,
        found=measures,
        giveaway=measures.giveaways and giveaway_warning(measures.giveaways),
        rows=len(result),
        folds=n_folds,
        roc=charts.roc_curves(np.asarray(result.probabilities), facts.truth, measures.classes),
        reliability=charts.reliability(result.confidence, outcomes.correct),
        curve=charts.risk_curve(result.score, outcomes, None, gated=False),
        suspects=suspects,
        search=facts.trade_off.search,
        by_segment=facts.trade_off.by_segment,
        is_log=facts.is_log,
    )
