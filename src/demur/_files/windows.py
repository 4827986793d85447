"""Cut long logs into windows, holding no more than one window of each device, and write them."""

import json
import shutil
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from demur._core.arrays import Floats, Labels, dense, members
from demur._core.checks import RowError, listed
from demur._core.paths import check_output, replacing
from demur._core.spelling import distinct, folded, loosely, texts_of
from demur._data.rows import device_names
from demur._data.times import is_day_first, times_of
from demur._files.inputs import Inputs
from demur._files.limits import MAX_COLUMNS
from demur._files.results import TABLE_SUFFIXES, Columns, write_results
from demur._files.roles import Sheet, check_roles_found, named_columns
from demur._files.survey import with_categories
from demur._files.table import BATCH_CELLS, Block
from demur._files.views import choose_views

_GAP = 1.6  # times a device's usual step, so that one lost sample is a gap
_STEPS_SEEN = 200  # of each device, to know its usual one


@dataclass(frozen=True)
class Windows:
    signals: dict[str, Floats]
    roles: Mapping[str, Sequence[str]]

    @property
    def columns(self) -> Columns:
        samples = {
            f"{view}_[{channel}][{sample}]": x[:, channel, sample]
            for view, x in self.signals.items()
            for channel, sample in np.ndindex(x.shape[1:])
        }
        return {role: list(cells) for role, cells in self.roles.items()} | samples


def check_windows_path(path: Path) -> None:
    if path.suffix.lower() not in (".npz", *TABLE_SUFFIXES):
        raise ValueError(f"{path}: the output must end in .npz, .parquet, .csv, .tsv or .jsonl.")


def write_windows(path: Path, batches: Iterable[Windows]) -> None:
    if path.suffix.lower() != ".npz":
        return write_results(path, (batch.columns for batch in batches))
    # An array's header has its length, which is known only at the end.
    with replacing(path) as scratch, ExitStack() as stack:
        spools = dict[str, IO[bytes]]()
        n_rows = 0
        widths = dict[str, int]()
        for batch in batches:
            if taken := batch.signals.keys() & batch.roles.keys():
                raise ValueError(f"A signal cannot be called {min(taken)!r}. Name it with --view.")
            for name in () if spools else (*batch.signals, *batch.roles):
                spools[name] = stack.enter_context(TemporaryFile(dir=scratch.parent))
            for name, x in batch.signals.items():
                spools[name].write(x.astype("<f8").tobytes())
            for name, texts in batch.roles.items():
                spools[name].write(json.dumps(texts).encode() + b"\n")
                widths[name] = max(widths.get(name, 1), *map(len, texts))
            n_rows += len(batch.roles["id"])
        with zipfile.ZipFile(scratch, "w") as archive:
            for name, spool in spools.items():
                spool.seek(0)
                kind = f"<U{widths[name]}" if name in widths else "<f8"
                shape = (n_rows, *(() if name in widths else batch.signals[name].shape[1:]))
                header: dict[str, Any] = {"descr": kind, "fortran_order": False, "shape": shape}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    for line in spool if name in widths else ():
                        member.write(np.array(json.loads(line), kind).tobytes())
                    shutil.copyfileobj(spool, member)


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
    (sheet,), others = with_categories([sheet], encoded=())
    names = sheet.table.columns
    wordy = [*sheet.coders, *(at for _, at in others)]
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
    table = sheet.table
    roles = sheet.roles
    for block in table.read(columns, list(roles.values())):
        texts = dict(zip(roles, block.texts.T, strict=True))
        times = np.arange(first, first + len(block), dtype=float)
        first = first + len(block)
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
            samples = Samples(dense(block.numbers[rows]), times[rows], spelt[rows], labels[rows])
            yield str(device), samples, block.rows[rows]


def _times(block: Block, texts: Labels, place: str, day_first: bool | None) -> Floats:
    try:
        return times_of(texts, place, day_first)
    except RowError as error:
        raise ValueError(f"{place}, row {block.rows[error.row]}: {error.cause}") from None


def _usual_steps(sheets: list[Sheet], day_first: bool | None) -> dict[str, float]:
    steps = defaultdict[str, list[float]](list)
    for sheet in (sheet for sheet in sheets if "time" in sheet.roles):
        last: dict[str, float] = {}
        for device, samples, rows in _by_device(sheet, [], day_first, 0):
            moves = np.diff(samples.times, prepend=last.get(device, samples.times[0]))
            last[device] = samples.times[-1]
            if (moves < 0).any():
                raise ValueError(
                    f"{sheet.table.place}, row {rows[moves.argmin()]}: time goes backwards. Sort "
                    "the log by time, and name the column of devices, if it has one, with --device."
                )
            steps[device] += moves[moves > 0][: _STEPS_SEEN - len(steps[device])].tolist()
    return {device: float(np.median(moves)) for device, moves in steps.items() if moves}


def _windows(
    sheets: list[Sheet], cut: Cut, size: int, step: int, labelled: bool
) -> Iterator[Windows]:
    day_first = is_day_first(
        text
        for sheet in sheets
        for block in (sheet.table.read([], [sheet.roles["time"]]) if "time" in sheet.roles else [])
        for text in block.texts[:, 0]
    )
    usual = _usual_steps(sheets, day_first)
    names = [n for channels in cut.channels.values() for n in channels]
    waiting = dict[str, tuple[Samples, int]]()
    ready = list[tuple[Any, ...]]()
    n_samples = 0
    for sheet in sheets:
        # Without times, nothing says that one file goes on where another ends.
        waiting = (
            {
                device: (samples.after(len(samples.times)), 0)
                for device, (samples, _) in waiting.items()
            }
            if not usual
            else waiting
        )
        for device, samples, _ in _by_device(
            sheet, named_columns(sheet, names), day_first, n_samples
        ):
            old, start = waiting.get(device) or (samples.after(len(samples.times)), 0)
            samples, n_samples = old + samples, n_samples + len(samples.times)
            moves = np.diff(samples.times)
            is_break = (moves < 0) | (moves > _GAP * usual.get(device, np.inf))
            for at in np.flatnonzero(samples.labels[1:] != samples.labels[:-1]):
                is_break[at] |= loosely(samples.labels[at]) != loosely(samples.labels[at + 1])
            ends = [*(1 + np.flatnonzero(is_break)), len(samples.times)]
            cut.breaks = cut.breaks + int(is_break.sum())
            for end in ends:
                while start + size <= end:
                    cut.windows += 1
                    who = (
                        f"{device}/{samples.spelt[start]}/{cut.windows}",
                        device,
                        samples.spelt[start],
                    )
                    ready.append(
                        (samples.values[start : start + size].T.copy(), *who, samples.labels[start])
                    )
                    if len(ready) * size * len(names) >= BATCH_CELLS:
                        yield _stacked(ready, cut, labelled)
                    start += step
                start = start if end == len(samples.times) else end
            kept = min(start, len(samples.times) - 1)  # the last sample shows whether a gap follows
            waiting[device] = samples.after(kept), start - kept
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
