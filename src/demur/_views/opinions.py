"""Opinions, and the three ways to fuse evidence of shape (rows, views, classes).

Fusion works on *support*, log(1 + e/K): in that form BCF is a sum and nothing overflows.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Floats, Mask, log_sum_exp
from demur._core.checks import as_array
from demur._core.options import check_choice

FUSIONS = ("bcf", "acbf", "abf")
EVIDENCE_CAP = 1e300
Evidence: TypeAlias = Iterable[ArrayLike] | Mapping[Any, ArrayLike]


def to_support(evidence: Floats) -> Floats:
    return np.asarray(np.log1p(evidence / evidence.shape[-1]))


def to_evidence(support: Floats) -> Floats:
    """Return K(exp(support) - 1), each row rescaled by one factor if it would pass the cap."""
    n_classes = support.shape[-1]
    excess = support.max(axis=-1, keepdims=True) - np.log(EVIDENCE_CAP / n_classes)
    return np.asarray(n_classes * np.exp(support - np.maximum(excess, 0)) * -np.expm1(-support))


def uncertainty_of(evidence: Floats) -> Floats:
    return np.asarray(1 / (1 + (evidence / evidence.shape[-1]).sum(axis=-1)))


def fuse_evidence(evidence: Floats, present: Floats | Mask, fusion: str) -> Floats:
    """Fuse evidence that is zero wherever a view is not present."""
    if fusion == "bcf":
        return to_evidence(to_support(evidence).sum(axis=1))
    return _averaged(evidence.sum(axis=1), present.sum(axis=1), fusion)


def _averaged(total: Floats, n_views: Floats, fusion: str) -> Floats:
    return np.asarray(total / np.maximum(n_views, 1)[..., None]) if fusion == "abf" else total


def fuse_support(support: Floats, weights: Floats, fusion: str) -> Floats:
    """Temper each view's support by its weight, then fuse. A weight of 0 is a missing view."""
    if fusion == "bcf":
        return np.asarray(np.einsum("nv,nvk->nk", weights, support))
    return to_support(fuse_evidence(to_evidence(support * weights[..., None]), weights, fusion))


def fuse_without_each(support: Floats, weights: Floats, fusion: str) -> Floats:
    """Return (rows, views, classes): the fused support with each view left out in turn."""
    tempered = support * weights[..., None]
    if fusion == "bcf":
        return np.asarray(np.subtract(tempered.sum(axis=1, keepdims=True), tempered, out=tempered))
    # Sums from both ends, since subtracting one huge evidence would lose the others.
    evidence = to_evidence(tempered)
    others = np.zeros_like(evidence)
    others[:, 1:] += np.cumsum(evidence, axis=1)[:, :-1]
    others[:, :-1] += np.cumsum(evidence[:, ::-1], axis=1)[:, -2::-1]
    return to_support(_averaged(others, weights.sum(axis=1, keepdims=True) - weights, fusion))


def uncertainty_rank(support: Floats) -> Floats:
    """Return K / (K + sum(e) / K), which orders rows as their uncertainty does."""
    return np.asarray(np.minimum(np.exp(np.log(support.shape[-1]) - log_sum_exp(support)), 1))


def _checked(evidence: ArrayLike, place: str) -> Floats:
    try:
        values = as_array(evidence).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: the evidence is not an array of numbers: {error}") from error
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError(
            f"{place}: evidence must have the shape (rows, classes), with at least two classes, "
            f"not {values.shape}."
        )
    empty = np.isnan(values)
    for cause, wrong in (
        ("partly NaN. A missing view is NaN in every class", empty & ~empty.all(axis=1)[:, None]),
        ("infinite", np.isinf(values)),
        ("negative", values < 0),
        (f"above the limit of {EVIDENCE_CAP:g}", values > EVIDENCE_CAP * (1 + 1e-9)),
    ):
        if wrong.any():
            raise ValueError(f"{place}, row {wrong.any(axis=1).argmax()}: the evidence is {cause}.")
    return values


def check_evidence(evidence: Evidence) -> tuple[Floats, Mask]:
    """Return (rows, views, classes) evidence, zero where missing, and which views are present."""
    named = evidence.items() if isinstance(evidence, Mapping) else enumerate(evidence)
    views = {f"view {name!r}": _checked(view, f"view {name!r}") for name, view in named}
    if not views:
        raise ValueError("There is no view: give one (rows, classes) array of evidence a view.")
    first, expected = next(iter(views.items()))
    for place, view in views.items():
        if view.shape != expected.shape:
            raise ValueError(
                f"{place} has {len(view)} rows and {view.shape[1]} classes, but {first} has "
                f"{len(expected)} rows and {expected.shape[1]} classes."
            )
    stacked = np.stack(list(views.values()), axis=1)
    return np.nan_to_num(stacked), ~np.isnan(stacked[..., 0])


def fuse(evidence: Evidence, rule: str = "bcf") -> Floats:
    """Fuse the evidence of any number of views.

    Parameters
    ----------
    evidence : sequence of (rows, classes) arrays
        One array per view. A row that is all NaN is a missing view.
    rule : {"bcf", "acbf", "abf"}
        Belief constraint (Dempster's rule), aleatory cumulative or averaging fusion.

    Returns
    -------
    (rows, classes) float64 array
        Under BCF, a row that would pass 1e300 is rescaled by one factor.

    Examples
    --------
    >>> fuse([[[2, 0]], [[4, 2]]]).round(6)
    array([[10.,  2.]])
    """
    check_choice("rule", rule, FUSIONS)
    return fuse_evidence(*check_evidence(evidence), rule)


@dataclass(frozen=True, eq=False)
class Opinion:
    """Belief in each class, (rows, classes), and uncertainty, (rows,). Together they sum to 1.

    Examples
    --------
    >>> opinion = Opinion.from_evidence([[6, 0]])
    >>> opinion.belief, opinion.uncertainty, opinion.probability
    (array([[0.75, 0.  ]]), array([0.25]), array([[0.875, 0.125]]))
    >>> opinion.to_evidence()
    array([[6., 0.]])
    """

    belief: Floats
    uncertainty: Floats

    def __post_init__(self) -> None:
        belief, uncertainty = (as_array(x).astype(float) for x in (self.belief, self.uncertainty))
        if belief.ndim != 2 or uncertainty.shape != belief.shape[:1]:
            raise ValueError("belief must be (rows, classes), and uncertainty (rows,).")
        valid = (belief >= 0).all(axis=1) & (uncertainty > 0)
        valid &= np.abs(belief.sum(axis=1) + uncertainty - 1) < 1e-4
        if not valid.all():
            raise ValueError(
                f"Row {valid.argmin()} is no opinion: beliefs must be at least 0, the uncertainty "
                "above 0, and their sum 1."
            )
        object.__setattr__(self, "belief", belief)
        object.__setattr__(self, "uncertainty", uncertainty)

    @classmethod
    def from_evidence(cls, evidence: ArrayLike) -> "Opinion":
        """Return the opinion of (rows, classes) evidence; a missing row is wholly uncertain."""
        values = np.nan_to_num(_checked(evidence, "evidence"))
        uncertainty = uncertainty_of(values)
        return cls(values / values.shape[1] * uncertainty[:, None], uncertainty)

    @property
    def probability(self) -> Floats:
        """Expected class probabilities at a uniform base rate."""
        return np.asarray(self.belief + self.uncertainty[:, None] / self.belief.shape[1])

    def to_evidence(self) -> Floats:
        return np.asarray(self.belief.shape[1] * self.belief / self.uncertainty[:, None])
