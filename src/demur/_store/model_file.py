"""Save and load fitted estimators, without pickle."""

import os
from pathlib import Path
from typing import Any

from demur._store.codec import Codec
from demur._store.container import read_container, write_container


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a MultiViewClassifier, ModelReference, EvidenceFilter or Gate, atomically.

    With the kernel head, the file holds training rows: share it as you would share them.
    """
    codec = Codec()
    if not type(model).__module__.startswith("demur."):
        raise ValueError(f"save takes one of demur's estimators, not a {type(model).__name__}.")
    try:
        content = codec.encode(model)
    except TypeError as error:
        raise ValueError(
            f"This model holds a {error}, which a model file cannot store. The heads that can be "
            'stored are "kernel" and demur.torch.EvidentialHead.'
        ) from error
    write_container(Path(path), content, codec.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model written by `save`, by this or any earlier version. It runs no stored code."""
    content, arrays = read_container(Path(path))
    try:
        return Codec(arrays).decode(content)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds something that is no demur model: {error!r}") from error
