"""Labelled images, split into those to train on and those to certify on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.splits import hold_out_groups
from demur._data.images.backbones import Backbone
from demur.torch._images.image_set import ImageSet, splits_of
from demur.torch._images.listings import patient_numbers
from demur.torch._images.recipe import Recipe, usual_size
from demur.torch._images.training import usual_epochs
from demur.torch._images.twins import twin_groups

_HELD_OUT_SHARE = 0.3
_MOST_HELD_OUT = 5000
_SMALL_CNN_SIZES = (16, 64)


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    pixels: Ints
    y: Ints
    held_pixels: Ints
    held_labels: Labels
    held_groups: Ints  # near-copies, and a patient's images, count once
    held_names: Labels
    names: list[str]


def prepare_study(
    data: Path,
    held_out: Path | None = None,
    *,
    backbones: Sequence[Backbone] = (),
    patients: Path | None = None,
    frozen: bool = False,
    size: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
) -> Study:
    images = ImageSet.open(data, "train")
    usual = images.usual_side()
    size = size or (usual_size(backbones) if backbones else int(np.clip(usual, *_SMALL_CNN_SIZES)))
    side = min(size, max(usual, _SMALL_CNN_SIZES[0])) if backbones else size
    parts = [_labelled(data, images, side)]
    if held_out or not data.is_dir() or "val" in splits_of(data):
        other = held_out or data
        parts.append(_labelled(other, ImageSet.open(other, "val"), side))
    pixels, labels, names, folders = (np.concatenate(part) for part in zip(*parts, strict=True))
    if not patients and (folders != "").any():
        warn(
            f"The folders within a class, such as {max(folders.tolist())!r}, are taken as "
            "patients: the images of each stay together, and count once. If they are "
            "something else, name each image's patient with --groups."
        )
    groups = twin_groups(pixels, patient_numbers(patients, names, folders))
    if len(parts) > 1:
        training = np.arange(len(labels)) < len(parts[0][1])
        held = ~np.isin(groups, groups[training])
        if copies := int((~held & ~training).sum()):
            warn(
                f"Left out {copies} held-out images that are copies or near-copies of training "
                "images, or of the same patients."
            )
    else:
        n_held = min(int(_HELD_OUT_SHARE * len(np.unique(groups))), _MOST_HELD_OUT)
        held = hold_out_groups(groups, n_held, np.random.default_rng(seed))
        training = ~held
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"{data} has one class, {classes[0]}. It takes a sub-folder for each.")
    if unseen := sorted(set(classes.tolist()) - set(labels[training].tolist())):
        raise ValueError(f"No image of the class {listed(unseen)} is left to train on.")
    if not held.any():
        raise ValueError("No image is left to certify on: add images that are not trained on.")
    x = pixels[training]
    y = codes[training]
    digest = hashlib.sha256(x.data)
    digest.update(y.astype("<i8").tobytes())
    frozen = frozen and bool(backbones)
    epochs = epochs or usual_epochs(len(y), bool(backbones) and not frozen)
    recipe = Recipe(
        classes=classes.tolist(),
        side=side,
        size=size,
        backbones=[backbone.name for backbone in backbones],
        frozen=frozen,
        epochs=epochs,
        seed=seed,
        data_digest=digest.hexdigest(),
    )
    return Study(
        recipe=recipe,
        pixels=x,
        y=y,
        held_pixels=pixels[held],
        held_labels=labels[held],
        held_groups=groups[held],
        held_names=names[held],
        names=[*names[held]] if held_out else names.tolist(),
    )


def _labelled(path: Path, images: ImageSet, side: int) -> tuple[Ints, Labels, Labels, Labels]:
    if images.labels is None:
        raise ValueError(f"{path} has images but no labels for them.")
    loose = images.labels == ""
    if loose.any():
        raise ValueError(
            f"{path / images.names[loose.argmax()]} is in no class's sub-folder. Move it into one."
        )
    pixels, problems = images.read(side)
    for name, problem in zip(images.names, problems, strict=True):
        if problem:
            warn(f"{name} is left out, {problem}.")
    readable = np.array(problems) == ""
    if not readable.any():
        raise ValueError(f"No image in {path} can be read.")
    return (
        pixels[readable],
        images.labels[readable],
        images.paths[readable],
        images.patients[readable],
    )
