"""What the samples of some windows meant. Their files and their models both remember it."""

import json
import re
from dataclasses import asdict, dataclass

RECORDING = "demur_recording"  # the array or column that holds it
SAME_RATE = 1.15  # the ratio within which two steps are one


def channel_view(signal: str, channel: int) -> str:
    """Return the name of the view that one channel of a signal is."""
    return f"{signal}, channel {channel}"


@dataclass(frozen=True)
class Recording:
    channels: dict[str, list[str]]  # by signal
    steps: list[float]  # from sample to sample, one for each rate. None is known without times
    in_seconds: bool  # or else in whatever the log counted

    @property
    def channel_names(self) -> dict[str, str]:
        """The log's own column for each channel, by the name of the channel's view."""
        return {
            channel_view(signal, at): name
            for signal, names in self.channels.items()
            for at, name in enumerate(names)
        }

    def with_own_names(self, text: str) -> str:
        """Return a text for people, with the log's own name in place of each channel's number."""
        names = self.channel_names
        channel = rf"(?<!\w)(?:{'|'.join(map(re.escape, self.channels))}), channel \d+"
        return re.sub(channel, lambda found: names.get(found[0], found[0]), text)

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
