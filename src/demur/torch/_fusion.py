"""The three fusion rules, differentiable."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from demur._core.options import check_choice
from demur._views.opinions import EVIDENCE_CAP, FUSIONS

Evidence: TypeAlias = Tensor | Sequence[Tensor]


def stacked(evidence: Evidence) -> Tensor:
    views = evidence if isinstance(evidence, Tensor) else torch.stack(list(evidence))
    if views.ndim != 3:
        raise ValueError(f"Give one (rows, classes) tensor a view, not {tuple(views.shape)}.")
    return views


def in_float64(evidence: Tensor) -> tuple[Tensor, Tensor]:
    """Return finite evidence, zero where a row is missing, and which rows are present."""
    present = ~evidence.isnan().all(dim=-1, keepdim=True)
    # Half precision overflows at 65,504, where the evidence is large but not broken.
    largest = min(torch.finfo(evidence.dtype).max, EVIDENCE_CAP)
    return torch.where(present, evidence, 0).double().clamp(max=largest), present[..., 0]


def fuse(evidence: Evidence, rule: str = "bcf") -> Tensor:
    """Fuse like `demur.fuse`, with gradients. The result is float64, whatever came in.

    Examples
    --------
    >>> fuse(torch.tensor([[[2.0, 0.0]], [[4.0, 2.0]]])).round()
    tensor([[10.,  2.]], dtype=torch.float64)
    """
    check_choice("rule", rule, FUSIONS)
    views, present = in_float64(stacked(evidence))
    if rule == "acbf":
        return views.sum(dim=0)
    if rule == "abf":
        return views.sum(dim=0) / present.sum(dim=0).clamp(min=1)[:, None]
    n_classes = views.shape[-1]
    support = torch.log1p(views / n_classes).sum(dim=0)
    excess = support.amax(dim=-1, keepdim=True) - math.log(EVIDENCE_CAP / n_classes)
    return n_classes * torch.exp(support - excess.clamp(min=0)) * -torch.expm1(-support)
