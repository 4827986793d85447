"""An image model's folder: one file a member, one a backbone, and the certified gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from demur._core.arrays import Floats, Ints
from demur._core.checks import as_array
from demur._data.images.backbones import (
    Backbone,
    check_usable,
    fetch_backbone,
    set_weights,
    weights_of,
)
from demur._reference.estimator import ModelReference
from demur._store.model_file import load, save
from demur.torch._images.image_set import ImageSet
from demur.torch._images.networks import Architecture
from demur.torch._images.novelty import NormalImages, oddities
from demur.torch._images.recipe import Member, Recipe, size_for
from demur.torch._images.training import train_member

GATE_FILE = "gate.demur"
_CHUNK_IMAGES = 256


@dataclass(frozen=True)
class ImageModel:
    recipe: Recipe
    n_members: int
    reference: ModelReference
    normal: NormalImages | None = None
    has_main: bool = False  # the members are the references of a model that is not here


def open_image_model(folder: Path) -> ImageModel:
    if not (folder / GATE_FILE).is_file():
        raise ValueError(
            f"{folder} holds no finished image model. Run `demur images train` to finish one."
        )
    model: ImageModel = _load(folder / GATE_FILE, ImageModel)
    return model


def _load(path: Path, kind: type) -> Any:
    stored = load(path)
    if not isinstance(stored, kind):
        raise ValueError(f"{path} is not part of an image model.")
    return stored


def _backbone_path(folder: Path, turn: int) -> Path:
    return folder / f"backbone-{turn + 1}.demur"


def backbones_for(folder: Path, names: Sequence[str], size: int | None) -> list[Backbone]:
    """Return the backbones that the folder keeps, or else fetch them; and try them out."""
    backbones = []
    for turn, name in enumerate(names):
        path = _backbone_path(folder, turn)
        kept = _load(path, Backbone) if path.exists() else None
        backbones.append(kept if kept and kept.name == name else fetch_backbone(name))
    for backbone in backbones:
        check_usable(backbone, size_for(backbone, backbones, size))
    return backbones


class Members:
    """The members of one recipe, kept in a folder as they are finished."""

    def __init__(
        self, folder: Path, recipe: Recipe, device: torch.device, backbones: Sequence[Backbone] = ()
    ) -> None:
        """Write `backbones` to the folder or, without any, read them from it."""
        self.folder = folder
        self.recipe = recipe
        self.networks: list[nn.Module] = []
        first = self._path(0)
        if first.exists():
            self._member(first)  # refuses another run's folder before its backbones are replaced
        for turn, backbone in enumerate(backbones):
            save(backbone, _backbone_path(folder, turn))
        turns = range(len(recipe.backbones))
        backbones = backbones or [_load(_backbone_path(folder, turn), Backbone) for turn in turns]
        self._architecture = Architecture(recipe, backbones, device)

    def load_finished(self, most: int) -> None:
        while len(self.networks) < most and (path := self._path(len(self.networks))).exists():
            network = self._architecture.member(len(self.networks))
            set_weights(network, self._member(path).weights)
            self.networks.append(network)

    def train_rest(
        self, total: int, pixels: Ints, y: Ints, on_step: Callable[[int, float], None]
    ) -> None:
        numbers = range(len(self.networks), total)
        shared = self._architecture.shared_features(pixels) if numbers else []
        for number in numbers:
            inputs = shared[number % len(shared)] if shared else pixels
            network = train_member(
                self._architecture,
                number,
                inputs,
                y,
                lambda share: on_step(len(self.networks), share),
            )
            save(Member(self.recipe, weights_of(network)), self._path(number))
            self.networks.append(network)

    def logits(self, pixels: Ints) -> Floats:
        return as_array(self._architecture.logits(self.networks, pixels))

    def read(
        self, images: ImageSet, on_step: Callable[[int], None], normal: NormalImages | None = None
    ) -> tuple[Floats, list[str]]:
        """Return the logits and each image's problem, holding few images at a time."""
        logits = []
        problems = []
        for start in range(0, len(images.names), _CHUNK_IMAGES):
            pixels, unreadable = images.read(self.recipe.side, slice(start, start + _CHUNK_IMAGES))
            logits.append(self.logits(pixels))
            problems += [a or b for a, b in zip(unreadable, oddities(pixels, normal), strict=True)]
            on_step(len(problems))
        return np.concatenate(logits, axis=1), problems

    def _path(self, number: int) -> Path:
        return self.folder / f"member-{number + 1}.demur"

    def _member(self, path: Path) -> Member:
        member: Member = _load(path, Member)
        changed = [
            key for key, value in vars(self.recipe).items() if vars(member.recipe)[key] != value
        ]
        if changed:
            raise ValueError(
                f"{path} comes from a run with other images or settings ({', '.join(changed)}). "
                "Choose another folder, or delete that one."
            )
        return member
