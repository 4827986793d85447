"""Save and load models and their state, without pickle."""

import os
from pathlib import Path
from typing import Any

from demur._core.arrays import Floats
from demur._store.codec import Codec, build, part_of, rebuilt
from demur._store.container import FORMAT_VERSION, packed, read_container, unpacked, write_container
from demur._store.upgrades import UPGRADES

_MALFORMED = (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    if part_of(model) is None:
        raise ValueError(f"save takes one of demur's estimators, not a {type(model).__name__}.")
    write_container(Path(path), *_encoded(model))


def load(path: str | os.PathLike[str]) -> Any:
    return _decoded(*read_container(Path(path)), path)


def to_bytes(value: Any) -> bytes:
    return packed(*_encoded(value))


def from_bytes(blob: bytes, place: object) -> Any:
    return _decoded(*unpacked(blob, place), place)


def are_same(first: Any, second: Any) -> bool:
    return to_bytes(first) == to_bytes(second)


def _encoded(value: Any) -> tuple[Any, dict[str, Floats]]:
    codec = Codec()
    try:
        return codec.encode(value), codec.arrays
    except TypeError as error:
        raise ValueError(
            f"This model holds a {error}, which a model file cannot store. The heads that can be "
            'stored are "auto", "kernel" and demur.torch.EvidentialHead.'
        ) from error


def _decoded(version: int, content: Any, arrays: dict[str, Floats], place: object) -> Any:
    try:
        parts = Codec(arrays).decode(content)
        for older in range(version, FORMAT_VERSION):
            parts = rebuilt(parts, UPGRADES[older])
        return rebuilt(parts, build)
    except _MALFORMED as error:
        raise ValueError(f"{place} holds something that is no demur model: {error}") from error
