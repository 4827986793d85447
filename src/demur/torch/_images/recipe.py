"""What a training run was asked to do, and what one finished member holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur._core.arrays import Floats
from demur._data.images.backbones import Backbone


def usual_size(backbones: Sequence[Backbone]) -> int:
    return max(backbone.own_size for backbone in backbones)


def size_for(backbone: Backbone, backbones: Sequence[Backbone], asked: int | None) -> int:
    """Return the size at which a backbone sees images: its own, unless another was asked for."""
    if asked is None or asked == usual_size(backbones):
        return backbone.own_size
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
