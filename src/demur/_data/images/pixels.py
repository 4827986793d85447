"""From one image file to pixels: for a network, or for a person."""

import base64
import io
import math
import os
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
# Of an image that is shown, or that a cell holds. A few kilobytes can unpack to any size.
MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535
_TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side"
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


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise ValueError(_TOO_LARGE)


def _upright(image: Any, longest: int | None = None) -> Image.Image:
    """Return a copy that is turned upright, and thinned out to `longest` pixels a side."""
    image.load()  # a TIFF turns itself as it loads
    # Not ImageOps.exif_transpose, which writes the tags back and fails on a mistyped one.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    if longest and (scale := longest / max(image.size)) < 1:
        size = tuple(math.ceil(scale * side) for side in image.size)
        image = image.resize(size, Image.Resampling.NEAREST)  # the others convert it first
    upright: Image.Image = image.copy() if turn is None else image.transpose(turn)
    return upright


def shorter_side(path: Path) -> int:
    with _opened(path) as image:
        return int(min(image.size))


def _raw_mode(tile: Any) -> str:
    *_, args = tile  # before Pillow 11, a tile is a plain tuple: codec, box, offset and arguments
    return str(args if isinstance(args, str) else (args or [""])[0])


def _with_raw_mode(tile: Any, mode: str) -> Any:
    *start, args = tile
    parts = (*start, mode if isinstance(args, str) else (mode, *args[1:]))
    return getattr(tile, "_make", tuple)(parts)


def _planes_of_file(path: Path | bytes) -> list[Floats]:
    with _opened(path) as image:
        if isinstance(path, bytes):
            _check_size(image)
        raw = _raw_mode(image.tile[0]) if image.tile else ""
        tags = getattr(image, "tag_v2", {})
        deep = (";16" in raw and image.format != "BMP") or max(tags.get(_BITS, [8])) > 8
        if image.format == "PPM" and image.mode != "1":
            codec, *_, args = image.tile[0]
            deep |= codec != "raw" and args[-1] > 255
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
        image.tile = [_with_raw_mode(tile, other) for tile in image.tile]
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


def preview(source: Path | bytes, longest: int | None = None) -> str:
    """Return an image as a data URL, encoded anew so that nothing but its pixels gets out.

    Whatever is wrong with the image, the error is a ValueError that gives the cause.
    """
    # Path.is_file would raise on a name that is too long, or a folder that is closed.
    if isinstance(source, Path) and not os.path.isfile(source):
        raise ValueError("there is no such file")
    longest = longest or _PREVIEW
    with _opened(source) as stored:
        _check_size(stored)
        stored.draft(None, (longest, longest))
        kind = "jpeg" if stored.format == "JPEG" else "png"
        white_is_zero = getattr(stored, "tag_v2", {}).get(_PHOTOMETRIC) == 0
        image = _in_eight_bits(_upright(stored, 2 * longest), white_is_zero)
        image = image.convert("RGB" if kind == "jpeg" else "RGBA")
        image.thumbnail((longest, longest))
        image.info.clear()
        buffer = io.BytesIO()
        image.save(buffer, kind, quality=92, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _in_eight_bits(image: Image.Image, white_is_zero: bool) -> Image.Image:
    """Return an image of more bits stretched to 8, where Pillow would clip it."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.array(image, dtype=float)
    if white_is_zero:  # Pillow turns only those of up to 8 bits
        values *= -1
    is_finite = np.isfinite(values)
    values -= values.min(where=is_finite, initial=np.inf) if is_finite.any() else 0
    values[~is_finite] = 0
    values *= 255 / (values.max() or 1)
    return Image.fromarray(values.round(out=values).astype(np.uint8))
