"""No cell keeps a row from being shown."""

import base64
import io
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from demur import Monitor
from demur._data.images import pixels
from tests.inbox.test_inbox import inbox_of
from tests.stream.test_holding import certified, log


def file_of(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def url_of(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def image_in(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def test_each_odd_cell_is_shown_or_has_its_cause(tmp_path):
    cells = {
        "prose": "My payment failed again. " * 20 + "See screenshot.png",
        "deep": "folder/" * 1000 + "a.png",
        "nul": "a\0.png",
        "long": "word " * 30_000 + "end",
        "cut": url_of(file_of(Image.effect_noise((99, 99), 50))[:500]),
        "large": url_of(file_of(Image.new("1", (8001, 8000)))),
        "thin": url_of(file_of(Image.new("1", (1, 70_000)))),
        "nan": url_of(file_of(Image.fromarray(np.float32([[np.nan, np.inf, 1]])), "TIFF")),
    }
    with closing(Monitor(certified(), audit=1, state=tmp_path / "s")) as monitor:
        monitor.assess([log(1, 1)[0]], context={name: [cell] for name, cell in cells.items()})
    with inbox_of(tmp_path / "s") as inbox:
        shown = {part.pop("name"): part for part in inbox.own_row("me", 1)["context"]}
    assert shown["prose"] == {"text": cells["prose"]}
    assert shown["long"]["text"] == cells["long"][:100_000]
    assert image_in(shown["nan"]["image"]).size == (3, 1)
    causes = {
        "deep": "no such file",
        "nul": "no such file",
        "long": "first 100,000 of 150,003 characters",
        "cut": "truncated",
        "large": "limit of 64,000,000 pixels",
        "thin": "65,535 a side",
    }
    for name, cause in causes.items():
        assert cause in shown[name]["problem"], name


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA", "I;16"])
def test_a_large_image_is_shrunk_before_it_is_converted(monkeypatch, mode):
    image = Image.new(mode, (400, 200))
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    content = file_of(image, exif=exif)
    monkeypatch.setattr(pixels, "_PREVIEW", 50)
    converted = []
    for name in ("convert", "tobytes"):  # NumPy gets the pixels through the second
        method = getattr(Image.Image, name)

        def noting(image, *args, method=method, **options):
            converted.append(max(image.size))
            return method(image, *args, **options)

        monkeypatch.setattr(Image.Image, name, noting)
    assert image_in(pixels.preview(content)).size == (25, 50)
    assert max(converted) <= 100


def test_a_model_reads_no_image_past_the_limit_from_a_cell():
    with pytest.raises(ValueError, match="limit of 64,000,000 pixels"):
        pixels.read_pixels(file_of(Image.new("1", (8001, 8000))), 8)


def deep_colour_tiff():
    """Return one pixel of 16-bit RGB, which Pillow cannot write."""
    tags = {256: 1, 257: 1, 258: 16, 262: 2, 273: 8, 277: 3, 279: 6}
    entries = np.array([[tag, 3, 1, 0, value, 0] for tag, value in tags.items()], "<u2")
    return (
        b"II*\0\x0e\0\0\0"
        + np.array([300, 301, 302, len(tags), *entries.flat, 0, 0], "<u2").tobytes()
    )


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (file_of(Image.new("RGB", (2, 2), (1, 2, 3))), [257, 514, 771]),
        (file_of(Image.new("I;16", (2, 2), 300)), [300] * 3),
        (b"P3 1 1 255 1 2 3 ", [257, 514, 771]),
        (b"P1 1 1 0 ", [65535] * 3),
        (deep_colour_tiff(), [300, 301, 302]),
    ],
    ids=["png", "16-bit", "ppm", "pbm", "16-bit colour"],
)
def test_pixels_are_read_in_full(content, colour):
    assert pixels.read_pixels(content, 1).ravel().tolist() == colour
