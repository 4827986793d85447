"""What the samples of some windows meant. Their files and their models both remember it."""

import json
from dataclasses import asdict, dataclass

from demur._core.checks import listed
from demur._core.spelling import folded

RECORDING = "demur_recording"  # the array or column that holds it
SAME_RATE = 1.15  # the ratio within which two steps are one


@dataclass(frozen=True)
class Recording:
    channels: dict[str, list[str]]  # by signal
    steps: list[float]  # from sample to sample, one for each rate. None is known without times
    in_seconds: bool  # or else in whatever the log counted

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str, place: str) -> "Recording":
        try:
            stored = json.loads(text)
            channels = {view: list(map(str, names)) for view, names in stored["channels"].items()}
            return cls(channels, list(map(float, stored["steps"])), bool(stored["in_seconds"]))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ValueError(
                f"{place}: its {RECORDING} is damaged. Cut the windows again."
            ) from None

    def places_of(self, signal: str, fitted: "Recording", place: str) -> list[int]:
        """Return where the channels that a model was fitted on lie among these."""
        names = list(map(folded, self.channels[signal]))
        if lacking := [name for name in fitted.channels[signal] if folded(name) not in names]:
            raise ValueError(
                f"{place}: the signal {signal!r} has the channels {listed(self.channels[signal])}, "
                f"and the model also needs {listed(lacking)}."
            )
        return [names.index(folded(name)) for name in fitted.channels[signal]]

    def check_rate(self, fitted: "Recording", place: str) -> None:
        if not fitted.steps or self.in_seconds != fitted.in_seconds:
            return
        unit = " s" if self.in_seconds else ""
        for step in self.steps:
            if not any(1 / SAME_RATE < step / known < SAME_RATE for known in fitted.steps):
                raise ValueError(
                    f"{place} has another sampling rate than the model's: its samples are "
                    f"{step:.4g}{unit} apart, and at fit they were {fitted.steps[0]:.4g}{unit}. "
                    "Resample the log, or give its times in the same unit, and cut it again."
                )
