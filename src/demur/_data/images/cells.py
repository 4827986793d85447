"""Cells that name an image file, or hold an image as a data URL."""

import base64
import binascii
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import RowError, listed
from demur._core.notes import warn

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".webp",
    ".pgm",
    ".ppm",
)
_LONGEST_FILE_NAME = 255  # characters; anything longer is text that happens to end in .png
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")


class ImageCell(str):
    """An image's digest, by which rows are compared and stored. It knows where the image is."""

    source: Path | bytes
    name: str


def names_an_image(cell: str) -> bool:
    if not cell[-5:].lower().endswith(SUFFIXES) or "://" in cell:
        return False
    return max(map(len, re.split(r"[/\\]", cell))) <= _LONGEST_FILE_NAME


def is_data_url(cell: str) -> bool:
    return bool(_DATA_URL.match(cell))


def source_of(cell: str, folder: str | None) -> Path | bytes:
    """Rows from the network have no `folder`, and may name no file."""
    if is_data_url(cell):
        try:
            return base64.b64decode(cell.partition(",")[2])
        except binascii.Error as error:
            raise ValueError(f"its base64 is damaged ({error}).") from error
    if folder is None:
        raise ValueError('send the image itself, as "data:image/png;base64,...", and no path.')
    return Path(folder, cell.replace("\\", "/"))


def image_cells(cells: Iterable[str], column: str, folder: str | None) -> Labels:
    """A file that cannot be opened is named, and is then an empty cell."""
    images = list[str]()
    lost = []
    for row, cell in enumerate(cells):
        try:
            images.append(_digested(source_of(cell, folder), cell) if cell else "")
        except OSError:
            images.append("")
            lost.append(cell)
        except ValueError as error:
            raise RowError(f"column {column!r}", row, str(error)) from error
    if lost:
        note_unreadable(lost, f"There is no such file in {folder}, or it cannot be opened.")
    return np.fromiter(images, object, len(images))


def _digested(source: Path | bytes, cell: str) -> ImageCell:
    if isinstance(source, bytes):
        digest = hashlib.sha256(source)
    elif source.is_file():
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    else:
        raise FileNotFoundError(source)
    image = ImageCell(digest.hexdigest()[:32])
    image.source = source
    image.name = f"{cell[:40]}..." if isinstance(source, bytes) else cell
    return image


def note_unreadable(names: list[str], cause: str) -> None:
    warn(f"{len(names):,} images cannot be read, and are missing views: {listed(names)}. {cause}")
