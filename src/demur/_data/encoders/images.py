"""A column of images as a pretrained backbone reads them."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from demur._core.arrays import Floats, Ints, Labels
from demur._core.extras import require
from demur._core.threads import threaded_map
from demur._data.encoders.pretrained import Loaded, PretrainedEncoder, digest_of
from demur._data.images.cells import ImageCell, note_unreadable

_BATCH = 16
_LONG_WORK = 200  # images
_REMEMBERED = 10_000  # images, or as many as one call has had


class _Reader:
    """A backbone on its device, with the features of the latest images by their digest."""

    def __init__(self, name: str) -> None:
        require("torch", "pretrained")
        import torch

        from demur._data.images.backbones import BackboneFeatures, check_usable, fetch_backbone

        backbone = fetch_backbone(name)
        self.size = backbone.own_size
        check_usable(backbone, self.size)
        self.digest = digest_of(backbone.weights.values(), self.size)
        self._device = "cpu"  # for the probe: a GPU's TF32 could move it past its tolerance
        self._network = BackboneFeatures(backbone, self.size).eval()
        stripes = np.arange(3 * 32 * 32).reshape(1, 3, 32, 32) * 7919 % 65536
        self.probe = self.run(stripes)[0]
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._network.to(self._device)
        self._known: dict[str, Floats] = {}
        self._room = _REMEMBERED

    def run(self, pixels: Ints) -> Floats:
        import torch

        from demur._data.images.pixels import WHITE

        with torch.inference_mode():
            images = torch.from_numpy(pixels.astype(np.float32) / WHITE).to(self._device)
            return np.asarray(self._network(images).cpu().numpy())

    def features(self, images: list[ImageCell]) -> dict[str, Floats]:
        """Return the features of each image that can be read."""
        from tqdm import tqdm

        found: dict[str, Floats] = {
            image: x for image in images if (x := self._known.get(image)) is not None
        }
        new = [image for image in images if image not in found]
        is_long = len(new) >= _LONG_WORK
        if is_long:
            print(f"Encoding {len(new):,} images...", file=sys.stderr)
        with tqdm(
            total=len(new), unit="image", leave=False, disable=None if is_long else True
        ) as bar:
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                read = zip(batch, threaded_map(self._pixels, batch), strict=True)
                if pixels := {image: own for image, own in read if own is not None}:
                    found |= zip(pixels, self.run(np.stack(list(pixels.values()))), strict=True)
                bar.update(len(batch))
        # A plain str does not keep the image alive.
        self._remember({str(image): found[image] for image in new if image in found}, len(images))
        return found

    def _pixels(self, image: ImageCell) -> Ints | None:
        from demur._data.images.pixels import read_pixels

        with suppress(ValueError):
            return read_pixels(image.source, self.size)
        return None

    def _remember(self, new: dict[str, Floats], n_asked: int) -> None:
        self._room = max(self._room, 2 * n_asked)
        self._known |= new
        if len(self._known) > 1.2 * self._room:
            self._known = dict(list(self._known.items())[-self._room :])


@dataclass(frozen=True)
class ImageEncoder(PretrainedEncoder):
    kind: ClassVar[str] = "image"

    @staticmethod
    def load(name: str) -> Loaded:
        reader = _Reader(name)
        return Loaded(reader, reader.digest, reader.probe / np.linalg.norm(reader.probe))

    def encode(self, cells: Labels) -> Floats:
        images = list(dict.fromkeys(filter(None, cells[:, 0])))
        found = self.model.features(images)
        if lost := [image.name for image in images if image not in found]:
            note_unreadable(lost, "They are damaged, or in a format that is not read.")
        features = np.full((len(cells), len(self.probe)), np.nan)
        for row, cell in enumerate(cells[:, 0]):
            features[row] = found.get(cell, np.nan)
        return features
