"""What a multi-view model read of a row, as plots and a table, with what it distrusted marked."""

import math
from typing import Any

import numpy as np

from demur._core.arrays import Floats
from demur._data.recording import Recording, channel_view
from demur._data.view_layout import ViewLayout

_FIRST_READINGS = 200  # the others come when a reviewer asks for them
_MOST_POINTS = 600  # of a signal's channel
LONGEST_TEXT = 100_000  # characters; a browser stalls on many more


def shown_readings(
    cells: dict[str, Any],
    decision: dict[str, Any],
    layout: ViewLayout,
    recording: Recording | None,
    is_whole: bool,
) -> dict[str, Any]:
    """Return a card's `signals`, its `readings`, and how many `more_readings` there are."""
    flagged = str(decision.get("flagged_views") or "").split(";")
    repaired = set(str(decision.get("repaired") or "").split(";"))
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
            signals.append(_signal(view, samples, flagged, recording))
    names = list(cells)
    if len(names) > _FIRST_READINGS:
        names.sort(key=lambda name: (name not in distrusted, cells[name] == 0))
    readings = [
        {"name": name, "value": _as_written(cells[name]), "distrusted": name in distrusted}
        for name in (names if is_whole else names[:_FIRST_READINGS])
    ]
    return {"readings": readings, "more_readings": len(names) - len(readings), "signals": signals}


def _signal(
    view: str, samples: Floats, flagged: list[str], recording: Recording | None
) -> dict[str, Any]:
    """Return one signal's plots. `samples` is (channels, samples)."""
    n_channels, n_samples = samples.shape
    views = [channel_view(view, channel) for channel in range(n_channels)]
    own_names = recording.channel_names if recording else {}
    distrusted = [view in flagged or name in flagged for name in views]
    axis: dict[str, Any] = {"length": n_samples, "unit": "samples"}
    if recording and recording.in_seconds and len(recording.steps) == 1:
        axis = {"length": (n_samples - 1) * recording.steps[0], "unit": "s"}
    return {
        "name": view,
        "channels": list(map(_outline, samples)),
        "channel_names": [own_names.get(name, name) for name in views],
        "distrusted": any(distrusted),
        "distrusted_channels": distrusted,
        "axis": axis,
    }


def _outline(samples: Floats) -> list[float]:
    """Return a channel's points to draw: of a long one, the extremes of each stretch."""
    if len(samples) <= _MOST_POINTS:
        return list(samples.tolist())
    stretches = np.array_split(samples, _MOST_POINTS // 2)
    return [float(extreme.reduce(part)) for part in stretches for extreme in (np.fmin, np.fmax)]


def _as_written(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell if len(cell) <= LONGEST_TEXT else f"{cell[:LONGEST_TEXT]}..."
    return "" if math.isnan(cell) else f"{cell:.10g}"
