"""Image files that a row names."""

import base64
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

UNREADABLE = (Image.DecompressionBombError, OSError, SyntaxError, ValueError)
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_SHOWN_SIDE = 1600  # pixels
_INLINE = ("data:image/png;base64,", "data:image/jpeg;base64,", "data:image/webp;base64,")


def names_an_image(cell: str) -> bool:
    return cell[-5:].lower().endswith(_SUFFIXES) and "://" not in cell


def is_inline_image(cell: str) -> bool:
    return cell.startswith(_INLINE)


def as_data_url(path: Path) -> str:
    """Return its pixels, encoded anew, so that no other file and no metadata gets out."""
    if not path.is_file():
        raise FileNotFoundError(path)
    with Image.open(path, formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")) as stored:
        stored.draft(None, (_SHOWN_SIDE, _SHOWN_SIDE))
        kind = "jpeg" if stored.format == "JPEG" else "png"
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which would be clipped
        pixels = np.asarray(image, dtype=float)
        image = Image.fromarray(np.uint8(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)))
    image = image.convert("RGB" if kind == "jpeg" else "RGBA")
    image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    content = BytesIO()
    image.save(content, kind, quality=92, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
