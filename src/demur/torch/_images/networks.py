"""The networks that members are made of."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from demur._core.arrays import Ints
from demur._data.images.backbones import Backbone, BackboneFeatures
from demur._data.images.pixels import WHITE
from demur.torch._images.recipe import Recipe, size_for

_INFERENCE_PIXELS = 800_000


def as_images(pixels: Ints, device: torch.device) -> Tensor:
    images = torch.from_numpy(pixels.astype(np.float32)).to(device) / WHITE
    return images.contiguous(memory_format=torch.channels_last)


def run(network: nn.Module, pixels: Ints, size: int, device: torch.device) -> Tensor:
    step = max(1, _INFERENCE_PIXELS // size**2)
    batches = (as_images(pixels[i : i + step], device) for i in range(0, len(pixels), step))
    with torch.no_grad():
        return torch.cat([network.eval()(batch) for batch in batches])


def small_cnn(size: int, n_classes: int) -> nn.Sequential:
    # Normalising the input by its own statistics suits dark 12-bit scans as well as photographs.
    layers: list[nn.Module] = [nn.BatchNorm2d(3, eps=1e-8, affine=False)]
    before = 3
    width = 24
    while True:
        layers += [nn.Conv2d(before, width, 3, padding=1, bias=False)]
        layers += [nn.MaxPool2d(2)] if size > 8 else []
        layers += [nn.BatchNorm2d(width), nn.ReLU()]
        if size <= 8:
            break
        before = width
        width = min(2 * width, 128)
        size = size // 2
    top = [nn.Flatten(), nn.Dropout(0.3), nn.Linear(width * size * size, n_classes)]
    return nn.Sequential(*layers, *top)


def top_layers(n_features: int, n_classes: int, frozen: bool) -> nn.Sequential:
    if not frozen:
        return nn.Sequential(nn.LayerNorm(n_features), nn.Linear(n_features, n_classes))
    # A hidden layer, since linear heads on the same features all reach the same optimum.
    return nn.Sequential(
        nn.BatchNorm1d(n_features, affine=False),
        nn.Dropout(0.3),
        nn.Linear(n_features, 256),
        nn.ReLU(),
        nn.Dropout(0.3),
        nn.Linear(256, n_classes),
    )


class Architecture:
    """Builds a recipe's members. Frozen backbones are built once, and shared."""

    def __init__(self, recipe: Recipe, backbones: Sequence[Backbone], device: torch.device) -> None:
        self.recipe = recipe
        self.backbones = backbones
        self.device = device
        self._shared = [self._features(backbone) for backbone in backbones] if recipe.frozen else []

    def shared_features(self, pixels: Ints) -> list[Tensor]:
        return [run(network, pixels, self.recipe.size, self.device) for network in self._shared]

    def member(self, number: int) -> nn.Sequential:
        """Return the part of a member that is trained."""
        recipe = self.recipe
        n_classes = len(self.recipe.classes)
        if not self.backbones:
            return small_cnn(recipe.size, n_classes).to(self.device)
        turn = number % len(self.backbones)
        features = self._shared[turn] if recipe.frozen else self._features(self.backbones[turn])
        blank = np.zeros((1, 3, recipe.side, recipe.side), dtype=np.uint8)
        width = run(features, blank, recipe.size, self.device).shape[1]
        top = top_layers(width, n_classes, recipe.frozen).to(self.device)
        return top if recipe.frozen else nn.Sequential(features, top)

    def logits(self, members: Sequence[nn.Module], pixels: Ints) -> Tensor:
        shared = self.shared_features(pixels)
        with torch.no_grad():
            outputs = [
                member.eval()(shared[number % len(shared)])
                if shared
                else run(member, pixels, self.recipe.size, self.device)
                for number, member in enumerate(members)
            ]
        return torch.stack(outputs)

    def _features(self, backbone: Backbone) -> nn.Module:
        return BackboneFeatures(backbone, size_for(backbone, self.backbones, self.recipe.size)).to(
            self.device
        )
