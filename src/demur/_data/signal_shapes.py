"""A signal is (rows, channels, samples). It is held as a table, one channel after another."""

from typing import Any

import numpy as np

from demur._core.arrays import Floats
from demur._core.checks import as_array
from demur._data.encoders.signals import FEWEST_SAMPLES

Shape = tuple[int, int]


def signal_shape(part: Any) -> Shape | None:
    if isinstance(part, list | tuple):
        shape = np.shape(part[0]) if len(part) else ()
    else:
        shape = tuple(getattr(part, "shape", ()))[1:]
    return (shape[0], shape[1]) if len(shape) == 2 else None


def sample_names(channels: int, samples: int) -> list[str]:
    return [f"[{channel}][{sample}]" for channel in range(channels) for sample in range(samples)]


def check_shape(place: str, shape: Shape | None, fitted: Shape) -> None:
    if shape != fitted:
        has = f"{shape[0]} channels of {shape[1]} samples" if shape else "no signal's shape"
        raise ValueError(
            f"{place} has {has}, but at fit it was a signal with {fitted[0]} channels of "
            f"{fitted[1]} samples: (rows, {fitted[0]}, {fitted[1]})."
        )
    if fitted[1] < FEWEST_SAMPLES or not fitted[0]:
        raise ValueError(
            f"{place} has windows of {fitted[1]} samples, and a signal takes {FEWEST_SAMPLES} or "
            "more. Its shape must be (rows, channels, samples)."
        )


def flat_signal(part: Any, view: str, fitted: Shape) -> Floats:
    check_shape(f"view {view!r}", signal_shape(part), fitted)
    try:
        windows = as_array(part)
        windows = windows if windows.dtype in (np.float32, np.float64) else windows.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"view {view!r}: its windows must be numbers, of one shape.") from error
    if not len(windows):
        raise ValueError(f"view {view!r} has no rows.")
    return windows.reshape(len(windows), -1)
