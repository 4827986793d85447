"""One channel's windows as statistics, a spectrum, and the shares of random convolutions.

The convolutions are those of MiniRocket (Dempster, Schmidt and Webb, 2021), kept within a channel.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from demur._core.arrays import Floats, Ints
from demur._core.caches import WithoutCaches

FEWEST_SAMPLES = 4
_QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)
_BANDS = 14
_LAGS = (1, 2, 4, 8, 16, 32)
_TAPS = 9
_KERNELS = np.array(
    [np.where(np.isin(range(_TAPS), high), 2, -1) for high in combinations(range(_TAPS), 3)], "f4"
)
# per dilation: of a channel, and of all
_DILATIONS = 6
_MOST_KERNELS = 28
_ALL_KERNELS = 400
_MOST_GAPS = 0.2  # of the samples that a window usually has, that are bridged
_LARGEST = 1e9  # times the usual size of the channel
_BLOCK_CELLS = 20_000


@dataclass(frozen=True)
class SignalEncoder(WithoutCaches):
    samples: int
    centre: float
    scale: float
    dilations: Ints
    kernels: Ints  # (dilations, kernels), among all
    levels: Floats  # likewise: a feature is the share of a convolution's outputs above its level
    most_gaps: float  # of a window's samples

    kind: ClassVar[str] = "signal"
    is_whole: ClassVar[bool] = True

    @classmethod
    def fit(cls, windows: Floats, n_channels: int, rng: np.random.Generator) -> "SignalEncoder":
        samples = windows.shape[1]
        # A channel that is sampled at a lower rate than its neighbours always has gaps.
        gaps = np.isnan(windows).mean(axis=1)
        gaps = gaps[gaps <= 1 - 2 / samples]
        usual_gaps = float(np.median(gaps)) if len(gaps) else 0.0
        most_gaps = usual_gaps + _MOST_GAPS * (1 - usual_gaps)
        sound = _bridged(windows[rng.permutation(len(windows))[:500]], most_gaps)
        sound = sound[np.isfinite(sound).all(axis=1)]
        sound = sound if len(sound) else np.zeros((1, samples))
        centre = float(np.median(sound))
        scale = float(np.quantile(np.abs(sound - centre), 0.9)) or float(sound.std()) or 1.0
        widest = max((samples - 1) // (_TAPS + 1), 1)
        dilations = np.unique(np.geomspace(1, widest, _DILATIONS).round().astype(int))
        n_kernels = int(np.clip(_ALL_KERNELS // n_channels, 4, _MOST_KERNELS))
        kernels = np.array([rng.permutation(len(_KERNELS))[:n_kernels] for _ in dilations])
        levels = np.empty(kernels.shape, np.float32)
        for thresholds, dilation, chosen in zip(levels, dilations, kernels, strict=True):
            examples = (sound[rng.integers(len(sound), size=n_kernels)] - centre) / scale
            outputs = _convolved(examples, dilation, chosen)
            thresholds[:] = [np.quantile(outputs[k, k], rng.random()) for k in range(n_kernels)]
        # Clear of the outputs of a flat window, which are zero but for rounding.
        return cls(
            samples=samples,
            centre=centre,
            scale=scale,
            dilations=dilations,
            kernels=kernels,
            levels=levels + np.float32(1e-3),
            most_gaps=most_gaps,
        )

    @cached_property
    def _band_starts(self) -> Ints:
        return np.unique(np.geomspace(1, self.samples // 2, _BANDS + 1).astype(int))[:-1]

    @cached_property
    def features(self) -> list[str]:
        return [
            *("mean", "spread", "skew", "kurtosis"),
            *(f"quantile {level:g}" for level in _QUANTILES),
            *(f"power from {start} cycles" for start in self._band_starts),
            *(f"autocorrelation at {lag}" for lag in _LAGS if lag <= self.samples / 2),
            *(f"convolution {number}" for number in range(self.levels.size)),
        ]

    def encode(self, cells: Floats) -> Floats:
        features = np.empty((len(cells), len(self.features)))
        step = 1 + _BLOCK_CELLS // self.samples
        for start in range(0, len(cells), step):
            windows = (
                _bridged(cells[start : start + step], self.most_gaps) - self.centre
            ) / self.scale
            size = np.abs(windows).max(axis=1, keepdims=True)
            described = self._described(np.where(size < _LARGEST, windows, 0))
            features[start : start + step] = np.where(size < _LARGEST, described, size + np.inf)
        return features

    def _described(self, windows: Floats) -> Floats:
        mean = windows.mean(axis=1, keepdims=True)
        spread = windows.std(axis=1, keepdims=True) + 1e-3
        z = (windows - mean) / spread
        squares = z * z
        taper = np.hanning(self.samples + 2)[1:-1]
        power = np.abs(np.fft.rfft((windows - mean) * taper)) ** 2
        ranks = np.round(np.multiply(_QUANTILES, self.samples - 1)).astype(int)
        lags = (lag for lag in _LAGS if lag <= self.samples / 2)
        pairs = zip(self.dilations, self.kernels, self.levels, strict=True)
        return np.column_stack(
            [
                *(mean, np.log(spread), (squares * z).mean(1), np.log((squares**2).mean(1) + 0.1)),
                np.sort(windows, axis=1)[:, ranks],
                np.log(np.add.reduceat(power, self._band_starts, axis=1) + 1e-5),
                *((z[:, lag:] * z[:, :-lag]).mean(axis=1) for lag in lags),
                *(
                    (_convolved(windows, dilation, kernels) > levels[:, None]).sum(2, dtype="i4")
                    / self.samples
                    for dilation, kernels, levels in pairs
                ),
            ]
        )


def _convolved(windows: Floats, dilation: int, kernels: Ints) -> Floats:
    """Return (rows, kernels, samples) outputs."""
    reach = _TAPS // 2 * dilation
    last = windows.shape[1] - 1
    mirrored = last - np.abs(np.arange(-reach, last + 1 + reach) % (2 * last) - last)
    # Kernels sum to zero, so the mean can go, which keeps float32 exact enough.
    padded = (windows - windows.mean(axis=1, keepdims=True)).astype(np.float32)[:, mirrored]
    taps = sliding_window_view(padded, last + 1, axis=1)[:, ::dilation]
    return np.asarray(_KERNELS[kernels] @ np.ascontiguousarray(taps))


def _bridged(windows: Floats, most_gaps: float) -> Floats:
    windows = windows.astype(float)
    at = np.arange(windows.shape[1])
    gaps = np.isnan(windows).mean(axis=1)
    for row in np.flatnonzero((gaps > 0) & (gaps <= most_gaps)):
        seen = windows[row] == windows[row]
        windows[row] = np.interp(at, at[seen], windows[row, seen])
    return windows
