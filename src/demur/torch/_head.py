"""The literature's evidential recipe, as a head for MultiViewClassifier."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import nn

from demur._core.arrays import Floats, Ints, column_moments, dense
from demur._core.checks import as_array
from demur._core.options import check_choice
from demur._core.splits import group_folds
from demur._views.heads.evidential_layers import EvidentialHeads, EvidentialLayers
from demur._views.heads.kinds import Training
from demur.torch._device import choose_device, seeded
from demur.torch._losses import KINDS, multi_view_loss
from demur.torch._network import MultiViewNetwork

_FOLDS = 3


class EvidentialHead(BaseEstimator):  # type: ignore[misc]
    """Min-max scaling and a linear + softplus layer a view, trained jointly through the fusion.

    Pass it as `MultiViewClassifier(head=EvidentialHead())`. It is trained once on all rows, and
    three times on two thirds of them, for the held-out evidence that calibration needs.

    Parameters
    ----------
    hidden : sequence of int
        Widths of hidden ReLU layers.
    loss : {"digamma", "log", "squared"}
    epochs, batch_size, learning_rate, weight_decay
        For Adam.
    annealing_epochs, conflict_weight
        As in `multi_view_loss`.
    device : str, optional
        For training; CUDA where present. Prediction runs in NumPy.
    """

    def __init__(
        self,
        *,
        hidden: Sequence[int] = (),
        loss: str = "digamma",
        epochs: int = 500,
        batch_size: int = 200,
        learning_rate: float = 3e-3,
        weight_decay: float = 1e-5,
        annealing_epochs: float = 50,
        conflict_weight: float = 0.0,
        device: str | None = None,
    ) -> None:
        self.hidden = hidden
        self.loss = loss
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.annealing_epochs = annealing_epochs
        self.conflict_weight = conflict_weight
        self.device = device

    def fit_heads(
        self, training: Training, rng: np.random.Generator
    ) -> tuple[EvidentialHeads, Floats]:
        check_choice("loss", self.loss, KINDS)
        if min(self.epochs, self.batch_size, *self.hidden) < 1:
            raise ValueError("epochs, batch_size and the hidden widths must be at least 1.")
        folds = group_folds(training.groups, training.y, _FOLDS, rng)
        scored = training.scored
        support = np.zeros((len(scored), len(training.views), len(training.prior)))
        for fold in np.unique(folds[scored]) if folds.any() else []:
            out = folds[scored] == fold
            heads = self._train(training, np.flatnonzero(folds != fold), rng)
            support[out] = heads.support([view[scored[out]] for view in training.views])
        return self._train(training, np.arange(len(training.y)), rng), support

    def _train(self, training: Training, rows: Ints, rng: np.random.Generator) -> EvidentialHeads:
        device = choose_device(self.device)
        ranges = []
        views = []
        for view, present in zip(training.views, training.present[rows].T, strict=True):
            x = dense(view[rows])
            seen = x[present] if present.any() else x
            lowest = seen.min(axis=0)
            span = column_moments(seen)[2]
            span[span == 0] = np.inf  # a constant column stays at zero, whatever comes later
            scaled = np.where(present[:, None], (x - lowest) / span, np.nan)
            ranges.append((lowest, span))
            views.append(torch.tensor(scaled, dtype=torch.float32, device=device))
        y = torch.tensor(training.y[rows], device=device)
        with seeded(int(rng.integers(2**31)), device), torch.enable_grad():
            encoders = [self._encoder(view.shape[1], len(training.prior)) for view in views]
            network = MultiViewNetwork(encoders).to(device)
            optimiser = torch.optim.Adam(
                network.parameters(), self.learning_rate, weight_decay=self.weight_decay
            )
            for epoch in range(1, self.epochs + 1):
                for batch in torch.split(torch.randperm(len(y), device=device), self.batch_size):
                    loss = multi_view_loss(
                        network([view[batch] for view in views]),
                        y[batch],
                        rule=training.fusion,
                        kind=self.loss,
                        epoch=epoch,
                        annealing_epochs=self.annealing_epochs,
                        conflict_weight=self.conflict_weight,
                    )
                    optimiser.zero_grad()
                    torch.autograd.backward(loss)
                    optimiser.step()
        return EvidentialHeads(
            [_exported(encoder, *limits) for encoder, limits in zip(encoders, ranges, strict=True)]
        )

    def _encoder(self, n_columns: int, n_classes: int) -> nn.Sequential:
        sizes = pairwise([n_columns, *self.hidden, n_classes])
        return nn.Sequential(*[part for a, b in sizes for part in (nn.ReLU(), nn.Linear(a, b))][1:])


def _exported(encoder: nn.Sequential, lowest: Floats, span: Floats) -> EvidentialLayers:
    layers = [layer for layer in encoder if isinstance(layer, nn.Linear)]
    weights = [as_array(layer.weight).T.astype(float) for layer in layers]
    return EvidentialLayers(lowest, span, weights, [as_array(x.bias).astype(float) for x in layers])
