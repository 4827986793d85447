"""What is asked of the gate, from Python and from the command line alike."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from demur._core.notes import DemurWarning
from demur._core.options import OptionError, check_fraction, check_options, option

EVERY_CLASS = ""  # as a key of max_miss, on the command line


def _check_by_class(name: str, value: object) -> bool:
    if value not in (True, False, None):
        raise OptionError(f"{name} must be True or False, not {value!r}.", name)
    return bool(value)


def _check_floor(name: str, value: object) -> float | str:
    if isinstance(value, Real) and 0 <= float(value) < 1:
        return float(value)
    if isinstance(value, str) and value == "auto":
        return value
    raise OptionError(f'{name} must be "auto", or a number from 0 to below 1, not {value!r}.', name)


def _check_tolerate(name: str, value: object) -> int:
    if not isinstance(value, Integral) or int(value) not in (0, 1):
        raise OptionError(
            f"{name} must be 0 or 1, not {value!r}: one corrupt view per row is the most that can "
            "be certified.",
            name,
        )
    return int(value)


def _number(text: str, usage: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{usage}, such as 0.05, not {text.strip()!r}.") from None


def parse_misses(typed: list[str] | None) -> dict[str, float]:
    misses = {}
    for text in typed or []:
        classes, _, rate = text.rpartition("=")
        misses[classes.strip()] = _number(rate, "--max-miss takes R or CLASS=R")
    return misses


def _parse_floor(text: str) -> float | str:
    return text if text == "auto" else _number(text, "--min-confidence takes auto or a number")


@dataclass(frozen=True)
class GateSpec:
    max_error: float | None = option(
        None,
        "The highest error rate allowed among accepted rows, such as 0.02.",
        check_fraction,
        metavar="R",
    )
    confidence_level: float = option(0.95, "The chance that the bound holds.", check_fraction)
    by_class: bool = option(False, "Bound the error within each predicted class.", _check_by_class)
    # Once the classes are known, it has a rate for each class or tuple of classes that is bounded.
    max_miss: Any = option(
        {},
        "The highest share of a class that may be accepted under another label. Repeatable.",
        metavar="[CLASS,...=]R",
        typed_as=list[str] | None,
        parse=parse_misses,
    )
    min_confidence: float | str = option(
        "auto",
        "Refer rows below this confidence. auto refers the least sure 2%; 0 none.",
        _check_floor,
        metavar="C",
        typed_as=str,
        parse=_parse_floor,
    )
    coverage: float = option(0.95, "How often the shortlist holds the truth.", check_fraction)
    tolerate: int = option(0, "With 1, keep a bound whatever any one view holds.", _check_tolerate)
    max_referred: float | None = option(
        None,
        "In place of --max-error: refer about this share, and find the bound.",
        check_fraction,
        metavar="R",
    )
    earned: float | None = None  # the bound on errors that `max_referred` was found to earn
    uses_clearances: bool = False  # `max_miss` is kept by each bounded class's own probability

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def asks_for_a_gate(self) -> bool:
        """Whether any bound or budget is set. A confidence level alone is none."""
        return (
            replace(self, confidence_level=GateSpec.confidence_level, coverage=GateSpec.coverage)
            != GateSpec()
        )

    def check_combination(self) -> None:
        others = self.max_error or self.max_miss or self.by_class or self.tolerate
        if self.max_referred and others:
            raise OptionError(
                "max_referred stands alone, and the bound on errors is its answer. Give no "
                "max_error (in Python, max_error=None), max_miss, by_class or tolerate.",
                "max_referred",
            )
        if not (self.max_error or self.max_miss or self.max_referred):
            raise OptionError(
                "There is no bound to certify: give max_error, max_miss or max_referred."
            )
        if not self.max_error and (self.by_class or self.tolerate):
            name = "by_class" if self.by_class else "tolerate"
            raise OptionError(f"{name} needs max_error.", "max_error", name)


class CannotCertifyWarning(DemurWarning):
    """Some rows, or all, are referred for want of a certificate. Its advice says the same."""
