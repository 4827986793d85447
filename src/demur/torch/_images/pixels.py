"""From one image file to pixels of a fixed size."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from demur._core.arrays import Ints

WHITE = 65535
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_THUMBNAIL = 96


def _opened(path: Path) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return ImageOps.exif_transpose(image) or image.copy()
    except UnidentifiedImageError as error:
        raise ValueError("not an image in a format that can be read") from error
    except (Image.DecompressionBombError, OSError, SyntaxError) as error:
        raise ValueError(str(error)) from error


def shorter_side(path: Path) -> int:
    return min(_opened(path).size)


def read_pixels(source: Path | Ints, side: int) -> Ints:
    """Return (3, side, side) 16-bit pixels, upright and on white. ValueError gives the cause."""
    image = _opened(source) if isinstance(source, Path) else Image.fromarray(source)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion of these modes clips at 255.
        values = np.asarray(image, dtype=np.float32) * (WHITE if image.mode == "F" else 1)
        if not ((values >= 0) & (values <= WHITE)).all():
            raise ValueError("its values fit neither 16 bits nor, as floats, the range 0 to 1")
        planes = [values]
    else:
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        bands = [image] if image.mode == "L" else image.convert("RGB").split()
        planes = [np.asarray(band, dtype=np.float32) * 257 for band in bands]
    size, bilinear = (side, side), Image.Resampling.BILINEAR
    resized = np.array([Image.fromarray(plane).resize(size, bilinear) for plane in planes])
    return np.broadcast_to(resized.round().astype(np.uint16), (3, side, side))


def thumbnail(source: Path | Ints) -> bytes:
    """Return a small PNG, stretched to its brightest pixel so that 12-bit scans show."""
    pixels = read_pixels(source, _THUMBNAIL).transpose(1, 2, 0)
    buffer = io.BytesIO()
    Image.fromarray((pixels * (255 / max(pixels.max(), 1))).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()
