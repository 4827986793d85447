"""What a training run was asked to do, and what one finished member holds."""

from dataclasses import dataclass

from demur._core.arrays import Floats


@dataclass(frozen=True)
class Backbone:
    """A pretrained network. Its weights are kept, so that triage needs no model hub."""

    name: str
    config: str  # JSON
    mean: list[float]
    deviation: list[float]
    weights: dict[str, Floats]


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
