"""Cut long logs into windows, holding no more than one window of each device."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, dense, members
from demur._core.atomic import check_output
from demur._core.checks import RowError, listed
from demur._core.spelling import distinct, folded, loosely, texts_of
from demur._data.rows import device_names
from demur._data.times import is_day_first, times_of
from demur._files.inputs import Inputs
from demur._files.limits import MAX_COLUMNS
from demur._files.naming import named_columns
from demur._files.roles import Sheet, check_roles_found
from demur._files.survey import with_categories
from demur._files.table import BATCH_CELLS, Block
from demur._files.views import choose_views
from demur._files.window_files import Windows, check_windows_path, write_windows

_GAP = 1.6  # times a device's usual step, so that one lost sample is a gap
_STEPS_SEEN = 200  # of each device, to know its usual one


@dataclass(frozen=True)
class Samples:
    """Of one device, in their order."""

    values: Floats
    times: Floats
    spelt: Labels  # the times, as the log has them
    labels: Labels

    def after(self, start: int) -> "Samples":
        return Samples(*(column[start:].copy() for column in vars(self).values()))

    def __add__(self, other: "Samples") -> "Samples":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Samples(*map(np.concatenate, pairs))


@dataclass
class Cut:
    channels: dict[str, list[str]]
    windows: int = 0
    devices: int = 0
    breaks: int = 0


def window_files(
    inputs: Inputs, patterns: Sequence[str], size: int, step: int, output: Path
) -> Cut:
    check_windows_path(output)
    check_output(output, inputs.files)
    sheets = [_sheet(replace(inputs, paths=[path])) for path in inputs.paths]
    cut = Cut(_channels(sheets[0], patterns))
    if size * sum(map(len, cut.channels.values())) > MAX_COLUMNS:
        raise ValueError(f"A window may hold up to {MAX_COLUMNS:,} numbers. Lower --size.")
    write_windows(output, _windows(sheets, cut, size, step, bool(inputs.source.label)))
    return cut


def _sheet(inputs: Inputs) -> Sheet:
    sheets = inputs.sheets()[0]
    if len(sheets) > 1 or not sheets[0].table.named:
        raise ValueError(
            f"{inputs.paths[0]} is no log: a table with a header and a row per sample."
        )
    check_roles_found(sheets, **inputs.source.by_role)
    return sheets[0]


def _channels(sheet: Sheet, patterns: Sequence[str]) -> dict[str, list[str]]:
    """They go by name, so that the order of a log's columns does not matter."""
    (sheet,), others = with_categories([sheet])
    names, wordy = sheet.table.columns, [*sheet.coders, *(at for _, at in others)]
    if wordy:
        told = listed([names[at] for at in wordy])
        warnings.warn(
            f"Left out, as they hold no samples: {told}. Is one the --time, --device or --label?",
            stacklevel=1,
        )
    numeric = replace(sheet, features=[at for at in sheet.features if at not in wordy], coders={})
    picks = choose_views([numeric], patterns)
    return {
        view: sorted((names[at] for at in pick.columns), key=folded) for view, pick in picks.items()
    }


def _by_device(
    sheet: Sheet, columns: list[int], day_first: bool | None, first: int
) -> Iterator[tuple[str, Samples, Labels]]:
    """Yield the samples of each device in each block, with their rows in the file."""
    table, roles = sheet.table, sheet.roles
    for block in table.read(columns, list(roles.values())):
        texts = dict(zip(roles, block.texts.T, strict=True))
        times, first = np.arange(first, first + len(block), dtype=float), first + len(block)
        if "time" in texts:
            times = _times(
                block,
                texts["time"],
                f"{table.place}, column {table.columns[roles['time']]}",
                day_first,
            )
        spelt = texts.get("time", texts_of(times))
        labels = texts.get("label", np.full(len(block), "", dtype=object))
        devices, places = distinct(
            device_names(texts.get("device", np.full(len(block), table.stem)))
        )
        for device, rows in zip(devices, members(places), strict=True):
            own = Samples(dense(block.numbers[rows]), times[rows], spelt[rows], labels[rows])
            yield str(device), own, block.rows[rows]


def _times(block: Block, texts: Labels, place: str, day_first: bool | None) -> Floats:
    try:
        return times_of(texts, place, day_first)
    except RowError as error:
        raise ValueError(f"{place}, row {block.rows[error.row]}: {error.cause}") from None


def _usual_steps(sheets: list[Sheet], day_first: bool | None) -> dict[str, float]:
    steps = defaultdict[str, list[float]](list)
    for sheet in (sheet for sheet in sheets if "time" in sheet.roles):
        last: dict[str, float] = {}
        for device, own, rows in _by_device(sheet, [], day_first, 0):
            moves, last[device] = (
                np.diff(own.times, prepend=last.get(device, own.times[0])),
                own.times[-1],
            )
            if (moves < 0).any():
                raise ValueError(
                    f"{sheet.table.place}, row {rows[moves.argmin()]}: time goes backwards. Sort "
                    "the log by time, and name the column of devices, if it has one, with --device."
                )
            steps[device] += moves[moves > 0][: _STEPS_SEEN - len(steps[device])].tolist()
    return {device: float(np.median(own)) for device, own in steps.items() if own}


def _windows(
    sheets: list[Sheet], cut: Cut, size: int, step: int, labelled: bool
) -> Iterator[Windows]:
    day_first = is_day_first(
        text
        for sheet in sheets
        for block in (sheet.table.read([], [sheet.roles["time"]]) if "time" in sheet.roles else [])
        for text in block.texts[:, 0]
    )
    usual, names = (
        _usual_steps(sheets, day_first),
        [n for own in cut.channels.values() for n in own],
    )
    waiting, ready, n_samples = dict[str, tuple[Samples, int]](), list[tuple[Any, ...]](), 0
    for sheet in sheets:
        # Without times, nothing says that one file goes on where another ends.
        waiting = (
            {device: (own.after(len(own.times)), 0) for device, (own, _) in waiting.items()}
            if not usual
            else waiting
        )
        for device, own, _ in _by_device(sheet, named_columns(sheet, names), day_first, n_samples):
            old, start = waiting.get(device) or (own.after(len(own.times)), 0)
            own, n_samples = old + own, n_samples + len(own.times)
            moves = np.diff(own.times)
            is_break = (moves < 0) | (moves > _GAP * usual.get(device, np.inf))
            for at in np.flatnonzero(own.labels[1:] != own.labels[:-1]):
                is_break[at] |= loosely(own.labels[at]) != loosely(own.labels[at + 1])
            ends, cut.breaks = (
                [*(1 + np.flatnonzero(is_break)), len(own.times)],
                cut.breaks + int(is_break.sum()),
            )
            for end in ends:
                while start + size <= end:
                    cut.windows += 1
                    who = f"{device}/{own.spelt[start]}/{cut.windows}", device, own.spelt[start]
                    ready.append(
                        (own.values[start : start + size].T.copy(), *who, own.labels[start])
                    )
                    if len(ready) * size * len(names) >= BATCH_CELLS:
                        yield _stacked(ready, cut, labelled)
                    start += step
                start = start if end == len(own.times) else end
            kept = min(start, len(own.times) - 1)  # the last sample shows whether a gap follows
            waiting[device] = own.after(kept), start - kept
    if not cut.windows:
        raise ValueError(
            f"No stretch without a gap or a change of label has {size:,} samples: there are "
            f"{cut.breaks:,} such breaks in {n_samples:,} samples. Lower --size, or check --time."
        )
    cut.devices = len(waiting)
    if ready:
        yield _stacked(ready, cut, labelled)


def _stacked(ready: list[tuple[Any, ...]], cut: Cut, labelled: bool) -> Windows:
    """It empties the list."""
    windows, *texts = zip(*ready, strict=True)
    ready.clear()
    views = np.split(
        np.array(windows), np.cumsum(list(map(len, cut.channels.values())))[:-1], axis=1
    )
    roles = dict(zip(("id", "device", "time", "label")[: 3 + labelled], texts, strict=False))
    return Windows(dict(zip(cut.channels, views, strict=True)), roles)
