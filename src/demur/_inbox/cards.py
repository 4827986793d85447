"""A row as a reviewer sees it. Nothing here may tell an audit from a referral."""

import json
import math
from typing import Any

import numpy as np

from demur._core.arrays import Floats
from demur._data.images.cells import is_data_url, names_an_image, source_of
from demur._data.images.pixels import preview
from demur._data.layout import Layout
from demur._data.view_layout import ViewLayout
from demur._stream.entries import Entry, StoredReading
from demur._stream.export import reading_columns
from demur._stream.ledger import Ledger

_MOST_READINGS = 200
_MOST_POINTS = 600  # of a signal's channel
_MOST_CHANNELS = 12
_LONGEST_TEXT = 100_000  # characters; a browser stalls on many more

Card = dict[str, Any]


def card_of(entry: Entry, ledger: Ledger, layout: Layout, with_images: bool = True) -> Card:
    reading = ledger.reading(entry.number)
    answer = entry.columns
    context = json.loads((reading and reading.context) or "{}")
    card: Card = {"id": answer["id"], "stream_row": entry.number, "readings": [], "signals": []}
    version = ledger.version(entry.version)
    # The readings of a model's outputs are its scores.
    if reading and isinstance(layout, ViewLayout):
        cells = {name: column[0] for name, column in reading_columns(version, [reading]).items()}
        context = {name: cells.pop(name) for name in version.texts} | context
        card |= _readings(cells, answer, layout)
    context |= {role: str(answer[role]) for role in ("device", "segment") if answer.get(role)}
    folder = reading.folder if reading else None
    card["context"] = [
        _shown(name, cell, folder) if with_images else {"name": name, "text": cell}
        for name, cell in context.items()
        if cell
    ]
    return card


def _shown(name: str, cell: str, folder: str | None) -> dict[str, str]:
    if not (is_data_url(cell) or (folder and names_an_image(cell))):
        return {"name": name, **_shortened(cell)}
    text = "" if is_data_url(cell) else cell[:_LONGEST_TEXT]
    try:
        return {"name": name, "text": text, "image": preview(source_of(cell, folder))}
    except ValueError as error:
        cause = str(error)[:200].rstrip(".")
        return {"name": name, "text": text, "problem": f"This image cannot be shown: {cause}."}


def _shortened(cell: str) -> dict[str, str]:
    if len(cell) <= _LONGEST_TEXT:
        return {"text": cell}
    note = f"These are the first {_LONGEST_TEXT:,} of {len(cell):,} characters. An export has all."
    return {"text": cell[:_LONGEST_TEXT], "problem": note}


def _readings(cells: dict[str, Any], answer: dict[str, Any], layout: ViewLayout) -> Card:
    flagged = str(answer.get("flagged_views") or "").split(";")
    repaired = set(str(answer.get("repaired") or "").split(";"))
    every_name = (name for name, _ in layout.table_columns)
    distrusted = set()
    signals = []
    for view, width in zip(layout.names, layout.widths, strict=True):
        names = [next(every_name) for _ in range(width)]
        spellings = zip(names, layout.cell_names[view], strict=True)
        mended = {name for name, spelling in spellings if spelling in repaired}
        distrusted |= mended or set(names if view in flagged else [])
        if view in layout.signals and cells.keys() >= set(names):
            samples = np.reshape([cells.pop(name) for name in names], layout.signals[view])
            channels = [_outline(channel) for channel in samples[:_MOST_CHANNELS]]
            is_flagged = any(name.startswith(view) for name in flagged)  # or a view made of it
            signals.append({"name": view, "channels": channels, "distrusted": is_flagged})
    names = list(cells)
    if len(names) > _MOST_READINGS:
        names.sort(key=lambda name: (name not in distrusted, cells[name] == 0))
    readings = [
        {"name": name, "value": _as_written(cells[name]), "distrusted": name in distrusted}
        for name in names[:_MOST_READINGS]
    ]
    return {"readings": readings, "more_readings": len(names) - len(readings), "signals": signals}


def _outline(samples: Floats) -> list[float]:
    """Return a signal's points to draw: of a long one, the extremes of each stretch."""
    if len(samples) <= _MOST_POINTS:
        return list(samples.tolist())
    stretches = np.array_split(samples, _MOST_POINTS // 2)
    return [float(extreme.reduce(part)) for part in stretches for extreme in (np.fmin, np.fmax)]


def _as_written(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell if len(cell) <= _LONGEST_TEXT else f"{cell[:_LONGEST_TEXT]}..."
    return "" if math.isnan(cell) else f"{cell:.10g}"


def likeliest_of(entry: Entry, reading: StoredReading | None) -> list[str]:
    said = entry.answer
    return [said, *json.loads((reading and reading.likeliest) or "[]")]
