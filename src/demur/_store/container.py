"""The model file's envelope: safetensors, with one JSON metadata key, a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from demur._core.arrays import Floats
from demur._core.atomic import replacing

FORMAT_VERSION = 1
_KEY = "demur"


def write_container(path: Path, content: Any, arrays: dict[str, Floats]) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": FORMAT_VERSION, "sha256": _checksum(content, arrays), "content": content}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, {_KEY: json.dumps(header, allow_nan=False)}))


def read_container(path: Path) -> tuple[Any, dict[str, Floats]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            version = int(header["format"])
            names = file.keys() if version <= FORMAT_VERSION else []
            arrays = {name: file.get_tensor(name) for name in names}
        whole = version > FORMAT_VERSION or (
            version > 0 and header["sha256"] == _checksum(header["content"], arrays)
        )
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a demur model file.") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this demur reads up to {FORMAT_VERSION}. "
            "Upgrade demur to open it."
        )
    if not whole:
        raise ValueError(f"{path} is damaged: its checksum does not match. Restore it from a copy.")
    return header["content"], arrays


def _checksum(content: Any, arrays: dict[str, Floats]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
