"""Losses on Dirichlet evidence (Sensoy et al., NeurIPS 2018; Xu et al., AAAI 2024)."""

import math

import torch
from torch import Tensor

from demur._core.notes import warn
from demur._core.options import check_choice
from demur.torch._fusion import Evidence, fuse, in_float64, stacked

KINDS = ("digamma", "log", "squared")
_ASYMPTOTIC = 1e4
_COLLAPSED = 0.12  # an untrained softplus gives 0.7


def evidential_loss(
    evidence: Tensor,
    y: Tensor,
    *,
    kind: str = "digamma",
    epoch: float | None = None,
    annealing_epochs: float = 50,
) -> Tensor:
    """Return the mean loss of (rows, classes) evidence, over the rows that are not all NaN.

    `kind` is "digamma" (expected cross-entropy), "log" or "squared" (expected squared error).
    The KL term on wrong classes' evidence has the weight min(1, epoch / annealing_epochs), or 1
    if no epoch is given. Axes before the rows are averaged over too.
    """
    check_choice("kind", kind, KINDS)
    values, present = in_float64(evidence)
    if y.shape != values.shape[-2:-1]:
        raise ValueError(f"y needs one class number a row, but has the shape {tuple(y.shape)}.")
    truth = torch.nn.functional.one_hot(y.long(), values.shape[-1]).double()
    alpha = values + 1
    strength = alpha.sum(dim=-1)
    of_truth = (alpha * truth).sum(dim=-1)
    if kind == "squared":
        mean = alpha / strength[..., None]
        fit = ((truth - mean) ** 2 + mean * (1 - mean) / (strength[..., None] + 1)).sum(dim=-1)
    else:
        link = torch.digamma if kind == "digamma" else torch.log
        fit = link(strength) - link(of_truth)
    weight = 1.0 if epoch is None or epoch >= annealing_epochs else epoch / annealing_epochs
    if values.requires_grad:
        _warn_if_collapsed(values, present, kind)
    losses = fit + weight * _divergence_from_uniform(values * (1 - truth) + 1)
    return (losses * present).sum() / present.sum().clamp(min=1)


def _warn_if_collapsed(evidence: Tensor, present: Tensor, kind: str) -> None:
    # Of views and their fusion, each on its own. One view that knows nothing is no collapse.
    faint = (evidence.detach().amax(dim=-1) < _COLLAPSED) & present
    collapsed = faint.sum(dim=-1) > present.sum(dim=-1) / 2
    if collapsed.double().mean() >= 0.5:
        warn(
            f"The evidence collapsed under the {kind!r} loss: most rows have almost none for any "
            "class. With many classes, the KL term outweighs the fit. Raise annealing_epochs, "
            'train for longer, or use the "digamma" loss.'
        )


def _divergence_from_uniform(alpha: Tensor) -> Tensor:
    n_classes = alpha.shape[-1]
    strength = alpha.sum(dim=-1)
    spread = (n_classes - 1) * torch.digamma(strength) - math.lgamma(n_classes)
    return _remainder(alpha).sum(dim=-1) - _remainder(strength) + spread


def _remainder(a: Tensor) -> Tensor:
    """Return (a - 1) digamma(a) - lgamma(a) - a, whose terms all but cancel for large a."""
    small = a.clamp(max=_ASYMPTOTIC)
    direct = (small - 1) * torch.digamma(small) - torch.lgamma(small) - small
    series = -0.5 * (torch.log(a) + math.log(2 * math.pi * math.e)) + (1 / 3 + 1 / (12 * a)) / a
    return torch.where(a < _ASYMPTOTIC, direct, series)


def conflict_loss(evidence: Evidence) -> Tensor:
    """Return the views' conflict: distance in probability times both certainties.

    It is summed over ordered pairs of views, divided by views - 1, and averaged over rows.
    """
    values = in_float64(stacked(evidence))[0]
    n_views, _, n_classes = values.shape
    strength = values.sum(dim=-1) + n_classes
    probability = (values + 1) / strength[..., None]
    certainty = 1 - n_classes / strength
    distance = (probability[:, None] - probability).abs().sum(dim=-1) / 2
    return (distance * certainty[:, None] * certainty).sum(dim=(0, 1)).mean() / max(n_views - 1, 1)


def multi_view_loss(
    evidence: Evidence,
    y: Tensor,
    *,
    rule: str = "bcf",
    kind: str = "digamma",
    epoch: float | None = None,
    annealing_epochs: float = 50,
    conflict_weight: float = 0.0,
) -> Tensor:
    """Return the mean `evidential_loss` of the views and their fusion, plus weighted conflict."""
    views = stacked(evidence)
    largest = torch.finfo(views.dtype).max
    together = torch.cat([views.clamp(max=largest).double(), fuse(views, rule)[None]])
    loss = evidential_loss(together, y, kind=kind, epoch=epoch, annealing_epochs=annealing_epochs)
    return loss + conflict_weight * conflict_loss(views) if conflict_weight else loss
