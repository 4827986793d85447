"""Evidential networks in PyTorch, and the outputs of your own networks for `ModelReference`."""

from demur._core.extras import require

require("torch", "torch")

from demur.torch._fusion import fuse
from demur.torch._head import EvidentialHead
from demur.torch._losses import conflict_loss, evidential_loss, multi_view_loss
from demur.torch._network import MultiViewNetwork
from demur.torch._outputs import collect_outputs

__all__ = [
    "EvidentialHead",
    "MultiViewNetwork",
    "collect_outputs",
    "conflict_loss",
    "evidential_loss",
    "fuse",
    "multi_view_loss",
]
