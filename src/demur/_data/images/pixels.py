"""From one image file to pixels: for a network, or for a person."""

import base64
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from demur._core.arrays import Floats, Ints

WHITE = 65535
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_THUMBNAIL = 96
_PREVIEW = 1600
# TIFF tags
_BITS = 258
_PHOTOMETRIC = 262
_TURNS: dict[object, Image.Transpose] = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def _opened(path: Path | bytes) -> Iterator[Any]:
    try:
        # From a file object, since Pillow scrambles a rotated TIFF that it maps into memory.
        stream = io.BytesIO(path) if isinstance(path, bytes) else path.open("rb")
        with stream as file, Image.open(file, formats=_FORMATS) as image:
            yield image
    except UnidentifiedImageError as error:
        raise ValueError("not an image in a format that can be read") from error
    except Exception as error:  # Pillow passes on whatever its decoders raise
        raise ValueError(str(error) or type(error).__name__) from error


def _upright(image: Any) -> Image.Image:
    image.load()  # a TIFF turns itself as it loads
    # Not ImageOps.exif_transpose, which writes the tags back and fails on a mistyped one.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    upright: Image.Image = image.copy() if turn is None else image.transpose(turn)
    return upright


def shorter_side(path: Path) -> int:
    with _opened(path) as image:
        return int(min(image.size))


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else (tile.args or [""])[0])


def _planes_of_file(path: Path | bytes) -> list[Floats]:
    with _opened(path) as image:
        raw = _raw_mode(image.tile[0]) if image.tile else ""
        tags = getattr(image, "tag_v2", {})
        deep = (";16" in raw and image.format != "BMP") or max(tags.get(_BITS, [8])) > 8
        deep |= (
            image.format == "PPM"
            and image.tile[0].codec_name != "raw"
            and image.tile[0].args[-1] > 255
        )
        white_is_zero = tags.get(_PHOTOMETRIC) == 0
        upright = _upright(image)
    if upright.mode.startswith(("I", "F")) or not deep:
        planes = _planes(upright)
        inverted = white_is_zero and upright.mode.startswith(("I", "F"))
        return [WHITE - plane for plane in planes] if inverted else planes
    if not re.fullmatch(r"RGB[AX]?;16[BLN]", raw):
        raise ValueError("its kind of 16-bit colour cannot be read in full")
    # Pillow keeps the high bytes of 16-bit colour. Told the other byte order, it keeps the low.
    other = raw[:-1] + (
        "L" if raw[-1] == "B" or (raw[-1] == "N" and sys.byteorder == "big") else "B"
    )
    with _opened(path) as image:
        image.tile = [
            type(t)(*t[:3], other if isinstance(t.args, str) else (other, *t.args[1:]))
            for t in image.tile
        ]
        values = 256 * np.asarray(upright, np.float32) + np.asarray(_upright(image))
    opacity = values[..., 3:] / WHITE if upright.mode == "RGBA" else 1
    return list((values[..., :3] * opacity + WHITE * (1 - opacity)).transpose(2, 0, 1).copy())


def _planes(image: Image.Image) -> list[Floats]:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion of these modes clips at 255.
        values = np.asarray(image, dtype=np.float32) * (WHITE if image.mode == "F" else 1)
        if not ((values >= 0) & (values <= WHITE)).all():
            raise ValueError("its values fit neither 16 bits nor, as floats, the range 0 to 1")
        return [values]
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    bands = [image] if image.mode == "L" else image.convert("RGB").split()
    return [np.asarray(band, dtype=np.float32) * 257 for band in bands]


def read_pixels(source: Path | bytes | Ints, side: int) -> Ints:
    """Return (3, side, side) 16-bit pixels, upright and on white. ValueError gives the cause."""
    planes = (
        _planes_of_file(source)
        if isinstance(source, Path | bytes)
        else _planes(Image.fromarray(source))
    )
    size = (side, side)
    bilinear = Image.Resampling.BILINEAR
    resized = np.array([Image.fromarray(plane).resize(size, bilinear) for plane in planes])
    return np.broadcast_to(resized.round().astype(np.uint16), (3, side, side))


def thumbnail(source: Path | Ints) -> bytes:
    """Return a small PNG, stretched to its brightest pixel so that 12-bit scans show."""
    pixels = read_pixels(source, _THUMBNAIL).transpose(1, 2, 0)
    buffer = io.BytesIO()
    Image.fromarray((pixels * (255 / max(pixels.max(), 1))).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def preview(source: Path | bytes) -> str:
    """Return it as a data URL. It is encoded anew, so that nothing but its pixels gets out."""
    if isinstance(source, Path) and not source.is_file():
        raise ValueError("there is no such file")
    with _opened(source) as stored:
        stored.draft(None, (_PREVIEW, _PREVIEW))
        kind = "jpeg" if stored.format == "JPEG" else "png"
        image = _upright(stored)
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which would be clipped
        values = np.asarray(image, dtype=float)
        shades = 255 * (values - values.min()) / (np.ptp(values) or 1)
        image = Image.fromarray(shades.astype(np.uint8))
    image = image.convert("RGB" if kind == "jpeg" else "RGBA")
    image.thumbnail((_PREVIEW, _PREVIEW))
    image.info.clear()
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=92, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
