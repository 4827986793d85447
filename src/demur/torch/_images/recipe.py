"""What a training run was asked to do, and what one finished member holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur._core.arrays import Floats

_BACKBONE_SIZE = 224


@dataclass(frozen=True)
class Backbone:
    """A pretrained network. Its weights are kept, so that triage needs no model hub."""

    name: str
    config: str  # JSON
    mean: list[float]
    deviation: list[float]
    weights: dict[str, Floats]
    flipped: bool = False  # it takes blue, green, red
    size: int | None = None  # that its own settings state


def usual_size(backbones: Sequence[Backbone]) -> int:
    return max(backbone.size or _BACKBONE_SIZE for backbone in backbones)


def size_for(backbone: Backbone, backbones: Sequence[Backbone], asked: int | None) -> int:
    """Each backbone sees images at its own size, unless another was asked for."""
    if asked is None or asked == usual_size(backbones):
        return backbone.size or _BACKBONE_SIZE
    return asked


@dataclass(frozen=True)
class Recipe:
    classes: list[str]
    side: int  # at which images are read
    size: int  # that networks see
    backbones: list[str]  # members take them in turn; none for the small CNN
    frozen: bool
    epochs: int
    seed: int
    data_digest: str


@dataclass(frozen=True)
class Member:
    recipe: Recipe
    weights: dict[str, Floats]
