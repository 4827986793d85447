"""What the shared gate needs from a kind of model.

A model has *parts*, its views or reference models, and a row's *pattern* says which it has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import partial
from typing import Any, Protocol, Self

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, with_rows
from demur._gate.watch import Inspector


class Referral(IntEnum):
    """Why a row is referred. A name in lower case, with spaces, is the word that users see."""

    NONE = 0
    UNSURE = 1
    NO_CERTIFICATE = 2
    CONFLICT = 3
    NO_DATA = 4
    IMPLAUSIBLE = 5


class Rows(Protocol):
    """Checked input."""

    @property
    def index(self) -> Any: ...

    @property
    def matrices(self) -> Sequence[Matrix]: ...

    def __len__(self) -> int: ...

    def take(self, rows: Ints | slice) -> Self: ...


class Reading(Protocol):
    """The costly half of deciding rows. It can be decided again with parts hidden."""

    @property
    def watched(self) -> Floats:
        """(rows, quantities) for the drift check, NaN where one does not apply."""

    def take(self, rows: Ints) -> Self: ...

    def keeping(self, parts: Mask) -> Self: ...


@dataclass(frozen=True)
class Decision:
    predicted: Ints
    score: Floats
    confidence: Floats
    uncertainty: Floats
    obstacle: Ints  # a Referral that no threshold can lift
    present: Mask  # (rows, parts)
    surviving: Mask  # present, and not discounted
    lost: Floats  # the share of each part's cells that were guessed
    weights: Floats
    log_probabilities: Callable[[], Floats]  # on demand, since they can be large
    repaired: Any = None  # for each part, the rows and columns of its repaired cells

    def with_rows(self, rows: Ints, other: "Decision") -> "Decision":
        """Return a copy in which the given rows are decided as `other` has them."""
        changed: dict[str, Any] = {
            name: with_rows(getattr(self, name), rows, getattr(other, name))
            for name in (field.name for field in fields(self))
            if name not in ("log_probabilities", "repaired")
        }
        merged = partial(_merged, self.log_probabilities, rows, other.log_probabilities)
        return Decision(**changed, log_probabilities=merged, repaired=self.repaired)


def _merged(first: Callable[[], Floats], rows: Ints, second: Callable[[], Floats]) -> Floats:
    return with_rows(first(), rows, second())


@dataclass(frozen=True)
class Candidates:
    """Scorers that share the confidence level. The one that accepts most is kept."""

    scorers: list["Scorer"]
    shares: list[float]
    rows: Ints | None = None  # those left to certify on, if some were spent


class Scorer(Protocol):
    @property
    def classes(self) -> Labels: ...

    @property
    def parts(self) -> list[str]: ...

    @property
    def watched_names(self) -> list[str]: ...

    def marks(self, rows: Any) -> Ints:
        """Return a number for each row, the same for equal rows."""

    def candidates(self, rows: Any, truth: Ints) -> Candidates: ...

    def read(self, rows: Any, *, watch: bool = False) -> Reading: ...

    def decide(self, reading: Any) -> Decision: ...

    def without_each(self, reading: Any) -> list[Decision]:
        """Decide with each part hidden in turn, in a way that nothing it holds can reach."""

    def score_at(self, confidence: float) -> float: ...

    def details(self, reading: Any, decision: Decision) -> dict[str, Any]:
        """Return the fields of an Assessment that only this kind of model has."""

    def inspector(self) -> Inspector: ...
