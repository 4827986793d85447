"""Train one member."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from demur._core.arrays import Ints
from demur.torch._device import seeded
from demur.torch._images.networks import Architecture, as_images

_FROM_SCRATCH_RATE = 4e-3
_TOP_RATE = 1e-3
_FINE_TUNING_RATES = {"convolutional": 3e-4, "transformer": 2e-5}


def usual_epochs(n_images: int, fine_tuning: bool) -> int:
    if fine_tuning:
        return int(np.clip(20_000 // n_images, 2, 8))
    return int(np.clip(300_000 // n_images, 5, 40))


def train_member(
    architecture: Architecture,
    number: int,
    inputs: Ints | Tensor,
    y: Ints,
    on_step: Callable[[float], None],
) -> nn.Module:
    """Train one network of the ensemble, and return it.

    `inputs` are pixels, or a frozen backbone's features. `on_step` gets the share done.
    """
    recipe = architecture.recipe
    device = architecture.device
    seed = int(np.random.SeedSequence([recipe.seed, number]).generate_state(1)[0])
    fine_tuning = bool(recipe.backbones) and not recipe.frozen
    n_batches = math.ceil(len(y) / (128 if len(y) > 10_000 and not fine_tuning else 32))
    steps = recipe.epochs * n_batches
    targets = torch.tensor(y, device=device)
    with seeded(seed, device):
        network = architecture.member(number).train()
        rates = [(network, _TOP_RATE if recipe.backbones else _FROM_SCRATCH_RATE)]
        if fine_tuning:
            convolutional = any(isinstance(part, nn.BatchNorm2d) for part in network.modules())
            rate = _FINE_TUNING_RATES["convolutional" if convolutional else "transformer"]
            rates = [(network[0], rate), (network[1], _TOP_RATE)]  # type: ignore[list-item]
        groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates]
        optimiser = torch.optim.AdamW(groups, weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (0.2 * steps), (steps - step) / (0.8 * steps))
        )
        for epoch in range(recipe.epochs):
            for done, rows in enumerate(torch.randperm(len(y)).tensor_split(n_batches), 1):
                if isinstance(inputs, Tensor):
                    batch = inputs[rows]
                else:
                    batch = _shifted(as_images(inputs[rows.numpy()], device))
                optimiser.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(network(batch), targets[rows]))
                optimiser.step()
                schedule.step()
                on_step((epoch * n_batches + done) / steps)
    return network.eval()


def _shifted(images: Tensor) -> Tensor:
    """Move a batch by a few pixels. Flips are left out: they change some classes."""
    side = images.shape[-1]
    margin = max(1, side // 20)
    top, left = torch.randint(2 * margin + 1, (2,)).tolist()
    padded = nn.functional.pad(images, [margin] * 4, mode="replicate")
    return padded[..., top : top + side, left : left + side]
