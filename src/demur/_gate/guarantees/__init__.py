"""One class per guarantee: its words, its test, and what later labels can say about it."""

from dataclasses import replace

from demur._core.arrays import Labels
from demur._gate.guarantees.any_one_view import AnyOneView
from demur._gate.guarantees.base import Guarantee
from demur._gate.guarantees.error_bound import ErrorBound
from demur._gate.guarantees.miss_bound import MissBound, misses_by_class
from demur._gate.guarantees.review_budget import ReviewBudget
from demur._gate.scorer import Scorer
from demur._gate.spec import GateSpec

GUARANTEES: list[type[Guarantee]] = [AnyOneView, ErrorBound, ReviewBudget, MissBound]


def spec_for_classes(spec: GateSpec, classes: Labels) -> GateSpec:
    """Return what was asked, checked against a model's classes."""
    spec = replace(spec, max_miss=misses_by_class(spec.max_miss, classes))
    spec.check_combination()
    if spec.max_referred and spec.min_confidence == "auto":  # the budget is the floor
        return replace(spec, min_confidence=0.0)
    return spec


def guarantees_of(spec: GateSpec) -> list[Guarantee]:
    """Return what is promised. These share one confidence level equally."""
    return [guarantee for kind in GUARANTEES for guarantee in kind.asked_by(spec)]


def strictest_rate(spec: GateSpec) -> float:
    return min(guarantee.rate for guarantee in guarantees_of(spec))


def delta_of(spec: GateSpec) -> float:
    """Return each guarantee's chance of failing."""
    return (1 - spec.confidence_level) / len(guarantees_of(spec))


def refusal_of(spec: GateSpec, scorer: Scorer) -> str:
    """Return why some guarantee has no proof for this model, if so."""
    refusals = (guarantee.refusal(scorer) for guarantee in guarantees_of(spec))
    return next(filter(None, refusals), "")
