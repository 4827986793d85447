"""The model file's envelope: safetensors, with one JSON metadata key, a version and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from demur._core.arrays import Floats
from demur._core.paths import replacing

FORMAT_VERSION = 5
_KEY = "demur"
_CONTENT = "content"
_LONGEST_HEADER = 1_000_000  # past which the content is an array, since safetensors limits headers


def packed(content: Any, arrays: dict[str, Floats]) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": FORMAT_VERSION, "sha256": _checksum(content, arrays), "content": content}
    text = json.dumps(content, allow_nan=False)
    if len(text) > _LONGEST_HEADER:
        arrays[_CONTENT] = np.frombuffer(text.encode(), np.uint8)
        del header[_CONTENT]
    return bytes(save(arrays, {_KEY: json.dumps(header, allow_nan=False)}))


def write_container(path: Path, content: Any, arrays: dict[str, Floats]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(packed(content, arrays))


def is_container(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return _KEY in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def read_container(path: Path) -> tuple[int, Any, dict[str, Floats]]:
    """Return the format version, the content and its arrays."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    with _reading(path), safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {})[_KEY])
        names = file.keys() if int(header["format"]) <= FORMAT_VERSION else []
        arrays = {name: file.get_tensor(name) for name in names}
    return _verified(header, arrays, path)


def looks_like_container(path: Path) -> bool:
    """Whether a file begins as one does: with its header's length in 8 bytes, and then JSON."""
    with path.open("rb") as file:
        return file.read(9)[7:] == b"\0{"


def unpacked(blob: bytes, place: object) -> tuple[int, Any, dict[str, Floats]]:
    """Like `read_container`, from memory."""
    with _reading(place):
        arrays, size = load(blob), int.from_bytes(blob[:8], "little")
        header = json.loads(json.loads(blob[8 : 8 + size])["__metadata__"][_KEY])
    return _verified(header, arrays, place)


@contextmanager
def _reading(place: object) -> Iterator[None]:
    try:
        yield
    except (
        SafetensorError,
        KeyError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{place} is damaged, or is not a demur model file.") from error


def _verified(
    header: Any, arrays: dict[str, Floats], place: object
) -> tuple[int, Any, dict[str, Floats]]:
    with _reading(place):
        version = int(header["format"])
        if _CONTENT in arrays:
            header[_CONTENT] = json.loads(arrays.pop(_CONTENT).tobytes())
        whole = version > FORMAT_VERSION or (
            version > 0 and header["sha256"] == _checksum(header["content"], arrays)
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{place} has format version {version}, and this demur reads up to {FORMAT_VERSION}. "
            "Upgrade demur to open it."
        )
    if not whole:
        raise ValueError(
            f"{place} is damaged: its checksum does not match. Restore it from a copy."
        )
    return version, header["content"], arrays


def _checksum(content: Any, arrays: dict[str, Floats]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
