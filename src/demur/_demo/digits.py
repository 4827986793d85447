"""The embedded data set: UCI Multiple Features. CREDIT.md says whose it is."""

from importlib.resources import files

import numpy as np

from demur._core.arrays import Floats, Ints

CREDIT = "UCI Multiple Features (R. Duin, doi:10.24432/C5HC70, CC BY 4.0)"


def load_digits() -> tuple[dict[str, Floats], Ints]:
    """Return six views of 2,000 handwritten digits, and the digits."""
    with (files(__package__) / "multiple_features.npz").open("rb") as file, np.load(file) as data:
        views = {name: data[name].astype(float) for name in data.files if name != "digit"}
        return views, data["digit"].astype(int)
