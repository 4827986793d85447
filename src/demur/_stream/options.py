"""What is asked of a stream, through any door."""

from dataclasses import dataclass
from typing import Any

from sklearn.utils import check_random_state

from demur._core.checks import check_count, check_fraction, check_share, check_switch


@dataclass(frozen=True)
class Options:
    audit: float | None = None
    adapt: bool = False
    max_error: float | None = None
    refit_every: int | None = None
    random_state: Any = None  # of the adaptive gate's coins. None makes them a secret
    refer_if_refuted: bool | None = None  # None leaves it as the state has it
    keep_readings: bool = True
    max_waiting: int | None = None
    seed: int = 0  # of the marks that go by id
    device: str | None = None  # the field of a request that names it

    def __post_init__(self) -> None:
        checks: dict[str, Any] = {"audit": check_share, "max_error": check_fraction}
        for name, check in (
            checks | dict.fromkeys(("refit_every", "max_waiting"), check_count)
        ).items():
            if getattr(self, name) is not None:
                check(name, getattr(self, name))
        for name in ("adapt", "keep_readings"):
            check_switch(name, getattr(self, name))
        if self.refer_if_refuted is not None:
            check_switch("refer_if_refuted", self.refer_if_refuted)
        check_random_state(self.random_state)

    def refuse_unless_adaptive(self) -> None:
        for name in ("max_error", "refit_every", "max_waiting"):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"{both_spellings(name)} is for the adaptive gate: give adapt=True (--adapt)."
                )


def both_spellings(option: str) -> str:
    return f"{option} (--{option.replace('_', '-')})"
