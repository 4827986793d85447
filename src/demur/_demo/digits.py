"""The embedded data set: UCI Multiple Features. CREDIT.md says whose it is."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from demur._core.arrays import Floats, Ints

CREDIT = "UCI Multiple Features (R. Duin, doi:10.24432/C5HC70, CC BY 4.0)"


def load_digits() -> tuple[dict[str, Floats], Ints]:
    """Return six views of 2,000 handwritten digits, and the digits."""
    with (files(__package__) / "multiple_features.npz").open("rb") as file, np.load(file) as data:
        views = {name: data[name].astype(float) for name in data.files if name != "digit"}
        return views, data["digit"].astype(int)


def write_picture(pixels: Floats, path: Path) -> None:
    """Write a row of the view "pixel" as a picture of its 16 by 15 cells."""
    shades = 255 - 255 * np.pad(pixels.reshape(16, 15), 4) / pixels.max()
    Image.fromarray(shades.astype(np.uint8)).resize((138, 144), Image.Resampling.BICUBIC).save(path)
