"""From what was typed to what the workflows take. It imports late, so that --help is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur._gate.spec import GateSpec
    from demur._tables.inputs import Inputs


def given_inputs(
    data: list[Path], labels: Path | None, header: bool | None, **columns: Any
) -> "Inputs":
    from demur._tables.inputs import Inputs
    from demur._tables.source import Source

    return Inputs(data, labels, Source(**{k: v for k, v in columns.items() if v}), header)


def gate_spec(
    max_error: float | None,
    level: float,
    by_class: bool,
    max_miss: list[str] | None,
    min_confidence: str,
    coverage: float,
    max_referred: float | None,
    tolerate: int = 0,
) -> "GateSpec":
    from demur._gate.spec import GateSpec

    pairs = (given.rpartition("=") for given in max_miss or [])
    misses = {name.strip(): _number(r, "--max-miss takes R or CLASS=R") for name, _, r in pairs}
    floor: float | str = min_confidence
    if floor != "auto":
        floor = _number(min_confidence, "--min-confidence takes auto or a number")
    return GateSpec(max_error, level, by_class, misses, floor, coverage, tolerate, max_referred)


def _number(text: str, usage: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{usage}, such as 0.05, not {text.strip()!r}.") from None
