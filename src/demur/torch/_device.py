"""Choose the device, and seed without disturbing the user's random state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def choose_device(asked: str | torch.device | None) -> torch.device:
    if asked is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=asked).device
    except (AssertionError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The device {str(asked)!r} cannot be used: {cause}") from error


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
