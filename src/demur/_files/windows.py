"""Cut long logs into windows in one pass, holding only the latest samples of each device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Floats, Mask
from demur._core.paths import check_output
from demur._data.recording import SAME_RATE, Recording
from demur._data.times import HOUR
from demur._files.inputs import Inputs
from demur._files.limits import MAX_COLUMNS
from demur._files.samples import Log, Samples
from demur._files.table import BATCH_CELLS
from demur._files.window_files import Windows, check_windows_path, write_windows

_GAP = 1.6  # times a device's usual step, so that one lost sample is a gap
_STEPS_SEEN = 200  # of each device, to know its usual one
_MOST_SEEN = 20_000  # samples, where most of them share a time
_WITHIN_PACKET = 0.25  # of the time from one packet to the next
_FEWEST_PACKETS = 3


@dataclass
class Cut:
    channels: dict[str, list[str]]
    windows: int = 0
    devices: int = 0
    breaks: int = 0


class _Window(NamedTuple):
    values: Floats
    id: str
    device: str
    time: str
    label: str


def window_files(
    inputs: Inputs, patterns: Sequence[str], size: int, step: int, output: Path
) -> Cut:
    check_windows_path(output)
    check_output(output, inputs.files)
    log = Log(inputs, patterns)
    if size * sum(map(len, log.channels.values())) > MAX_COLUMNS:
        raise ValueError(f"A window may hold up to {MAX_COLUMNS:,} numbers. Lower --size.")
    cutter = _Cutter(log, size, step, bool(inputs.source.label))
    write_windows(output, cutter.batches())
    return cutter.cut


@dataclass
class _Device:
    name: str
    samples: Samples  # those that a window may still need
    start: int = 0  # of the next window among them
    usual_step: float | None = None
    n_windows: int = 0


class _Cutter:
    def __init__(self, log: Log, size: int, step: int, is_labelled: bool) -> None:
        self.cut = Cut(log.channels)
        self._log = log
        self._size = size
        self._step = step
        self._roles = ("id", "device", "time", "label") if is_labelled else ("id", "device", "time")
        self._devices: dict[str, _Device] = {}
        self._steps: list[float] = []

    def batches(self) -> Iterator[Windows]:
        ready = list[_Window]()
        for window in self._windows():
            if len(ready) * window.values.size >= BATCH_CELLS:
                yield self._stacked(ready)
                ready = []
            ready.append(window)
        if not ready:
            raise ValueError(
                f"No stretch without a gap or a change of label has {self._size:,} samples: there "
                f"are {self.cut.breaks:,} such breaks in {self._log.n_samples:,} samples. Lower "
                "--size, or check --time."
            )
        self.cut.devices = len(self._devices)
        yield self._stacked(ready)

    def _windows(self) -> Iterator[_Window]:
        for sheet in self._log.sheets:
            met = set[str]()
            for name, samples in self._log.by_device(sheet):
                device = self._devices.setdefault(name, _Device(name, samples.after(len(samples))))
                before = device.samples.times[-1] if name in met else samples.times[0]
                self._check_order(np.r_[before, samples.times], samples, sheet.table.place)
                if name not in met and not self._log.has_times:  # nothing says that it goes on
                    device.samples = samples.after(len(samples))
                    device.start = 0
                met.add(name)
                device.samples += samples
                if self._shows_its_step(device):
                    yield from self._cut_from(device)
        for device in self._devices.values():
            if device.usual_step is None:
                yield from self._cut_from(device)

    def _check_order(self, times: Floats, samples: Samples, place: str) -> None:
        """The hour that comes twice in autumn is no disorder. Windows only end there."""
        moves = np.diff(times)
        if moves.min() >= 0:
            return
        step = np.median(moves[moves > 0]) if (moves > 0).any() else 0
        is_autumn = (np.abs(moves + HOUR - step) <= max(_GAP * step, 1)) & self._log.has_dates
        if (is_backwards := (moves < 0) & ~is_autumn).any():
            raise ValueError(
                f"{place}, row {samples.rows[is_backwards.argmax()]}: time goes backwards. If the "
                "clock was set back, give the times their offset from UTC. Otherwise sort the log "
                "by time, and name the column of devices, if it has one, with --device."
            )

    def _shows_its_step(self, device: _Device) -> bool:
        if device.usual_step is not None or not self._log.has_times:
            return True
        n_steps = int((np.diff(device.samples.times) > 0).sum())
        return n_steps >= _STEPS_SEEN or len(device.samples) >= _MOST_SEEN

    def _learn_step(self, device: _Device) -> None:
        moves = np.diff(device.samples.times)
        forward = np.flatnonzero(moves > 0)[:_STEPS_SEEN]
        device.usual_step = np.inf
        if not (self._log.has_times and len(forward)):
            return
        device.usual_step = _usual_step(moves[forward], self._size)
        seen = moves[forward[0] + 1 : forward[-1] + 1]
        seen = seen[(seen >= 0) & (seen <= _GAP * device.usual_step)]
        if len(device.samples) >= self._size and (step := float(seen.sum() / max(len(seen), 1))):
            is_known = any(1 / SAME_RATE < step / known < SAME_RATE for known in self._steps)
            self._steps += [] if is_known else [step]

    def _breaks(self, device: _Device) -> Mask:
        """Return whether no window may span each sample and the next."""
        if device.usual_step is None:
            self._learn_step(device)
        moves = np.diff(device.samples.times)
        labels = device.samples.labels
        return np.asarray(
            (moves < 0) | (moves > _GAP * (device.usual_step or 0)) | (labels[1:] != labels[:-1])
        )

    def _cut_from(self, device: _Device) -> Iterator[_Window]:
        samples = device.samples
        ends = (1 + np.flatnonzero(self._breaks(device))).tolist()
        self.cut.breaks += len(ends)
        start = device.start
        for end in (*ends, len(samples)):
            while start + self._size <= end:
                self.cut.windows += 1
                # Each device counts its own, so a window keeps its id when the log grows.
                device.n_windows += 1
                time = samples.spelt[start]
                values = samples.values[start : start + self._size].T.copy()
                name = f"{device.name}/{time}/{device.n_windows}"
                yield _Window(values, name, device.name, time, samples.labels[start])
                start += self._step
            start = start if end == len(samples) else end
        kept = min(start, len(samples) - 1)  # the last sample shows whether a gap follows
        device.samples = samples.after(kept)
        device.start = start - kept

    def _stacked(self, windows: list[_Window]) -> Windows:
        channels = self._log.channels
        ends = np.cumsum(list(map(len, channels.values())))
        signals = np.split(np.array([window.values for window in windows]), ends[:-1], axis=1)
        roles = {role: [getattr(window, role) for window in windows] for role in self._roles}
        recording = Recording(channels, list(self._steps), self._log.has_dates)
        return Windows(dict(zip(channels, signals, strict=True)), roles, recording)


def _usual_step(moves: Floats, size: int) -> float:
    """Return the usual time between samples, or between packets that are stamped on arrival."""
    usual = float(np.median(moves))
    is_long = moves > 4 * usual
    if is_long.sum() < max(_FEWEST_PACKETS, len(moves) / size):
        return usual
    between = float(np.median(moves[is_long]))
    within = moves[~is_long].sum() / is_long.sum()
    return between if within < _WITHIN_PACKET * between else usual
