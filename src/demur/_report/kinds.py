"""For each kind of model, the parts of a report that only it has."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from demur._core.arrays import Ints
from demur._gate.assessment import Assessment
from demur._gate.core import Core
from demur._gate.estimator import GatedEstimator
from demur._gate.tally import Tally
from demur._reference.estimator import ModelReference, reference_scorer
from demur._reference.worth import share_accepted
from demur._report import charts, studies
from demur._views.classifier import MultiViewClassifier, view_scorer
from demur._views.health import ViewHealth, view_health

_CONSULTED_SHARES = (0, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


class ReportKind(Protocol):
    def health(self, model: Any, tally: Tally) -> list[ViewHealth]: ...

    def sections(self, model: Any, core: Core, result: Assessment) -> dict[str, Any]: ...

    def studies(self, core: Core, rows: Any, truth: Ints) -> dict[str, Any]:
        """Return the sections that take labelled rows."""


class ViewReport:
    def health(self, model: MultiViewClassifier, tally: Tally) -> list[ViewHealth]:
        return view_health(view_scorer(model), tally)

    def sections(
        self, model: MultiViewClassifier, core: Core, result: Assessment
    ) -> dict[str, Any]:
        strips = map(charts.health_strip, np.asarray(result.view_reason).T)
        health = zip(self.health(model, Tally.of(result)), strips, strict=True)
        return {"health": list(health), "alpha": model.alpha}

    def studies(self, core: Core, rows: Any, truth: Ints) -> dict[str, Any]:
        return {"rehearsal": studies.rehearsal(core, rows, core.scorer.classes[truth])}


class ReferenceReport:
    def health(self, model: ModelReference, tally: Tally) -> list[ViewHealth]:
        return []

    def sections(self, model: ModelReference, core: Core, result: Assessment) -> dict[str, Any]:
        """Certify the calibration rows anew at other cuts, as far as they have references."""
        scorer, rows = reference_scorer(core), core.gate.rows if core.gate else None
        if rows is None or scorer.heeded.sum() < 2:
            return {}
        outputs: Any = rows
        scores = scorer.main_scores(outputs)
        lacking = ~outputs.present()[:, scorer.heeded].all(axis=1)
        ordered, points = np.r_[np.sort(scores), np.inf], []
        for cut in sorted(
            {*(ordered[int(s * len(scores))] for s in _CONSULTED_SHARES), scorer.cut}
        ):
            consulted = scores < cut
            if not consulted.any() or lacking[consulted].mean() < 0.5:
                accepted = share_accepted(core, replace(scorer, cut=float(cut)))
                points.append((float(consulted.mean()), accepted, cut == scorer.cut))
        return {"cascade": points}

    def studies(self, core: Core, rows: Any, truth: Ints) -> dict[str, Any]:
        return studies.rival_methods(reference_scorer(core), rows, truth)


KINDS: dict[type, ReportKind] = {
    MultiViewClassifier: ViewReport(),
    ModelReference: ReferenceReport(),
}


def kind_of(model: GatedEstimator) -> ReportKind:
    for cls, kind in KINDS.items():
        if isinstance(model, cls):
            return kind
    raise TypeError("report takes a MultiViewClassifier, a ModelReference or a Monitor.")
