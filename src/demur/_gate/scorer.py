"""What a kind of model offers the gate. It knows no file, JSON or report.

A model has *parts*, its views or reference models, and a row's *pattern* says which it has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask, with_rows
from demur._data.layout import Layout
from demur._data.rows import Hidden, Rows
from demur._gate.key_columns import Columns

NO_LABEL = -1
# The quarantine is reviewed once per stride, counted from the start of the stream. So it depends
# on earlier rows only, and not on how they were cut into batches.
STRIDE = 40
WINDOW = 2 * STRIDE


class Referral:
    """Why a row is referred. A name in lower case, with spaces, is the word that users see.

    They are plain numbers, since NumPy takes several times as long to compare with an enum.
    """

    NONE = 0
    UNSURE = 1
    NO_CERTIFICATE = 2
    CONFLICT = 3
    NO_DATA = 4
    IMPLAUSIBLE = 5
    EXTREME_READING = 6
    NEEDS_REFERENCES = 7
    REFUTED = 8
    CLOSED = 9
    LABELS_OVERDUE = 10
    UNSEEN_SEGMENT = 11
    EMPTY_SEGMENT = 12
    LABELLED = 13  # while it was held, or in a review
    IN_REVIEW = 14


_NAMES = [name for name in vars(Referral) if name.isupper()]
REASONS = np.array(["", *(name.lower().replace("_", " ") for name in _NAMES[1:])], dtype=object)


class Reading(Protocol):
    """The costly half of deciding rows. It can be decided again with parts hidden."""

    @property
    def watched(self) -> Floats:
        """(rows, quantities) for the drift check, NaN where one does not apply."""

    def take(self, rows: Ints) -> Self: ...

    def keeping(self, parts: Mask) -> Self: ...


@dataclass(frozen=True)
class Decision:
    """A model's label and score for each row, before any gate.

    Arrays are (rows,), but for `present`, `surviving`, `gaps`, `lost` and `weights`, which are
    (rows, parts). `log_probabilities()` is (rows, classes).
    """

    predicted: Ints
    score: Floats
    confidence: Floats
    uncertainty: Floats
    obstacle: Ints  # a Referral that no threshold can lift
    present: Mask  # (rows, parts)
    surviving: Mask  # present, and not discounted
    gaps: Floats  # the share of each part's cells that came empty
    lost: Floats  # the share that came empty or were repaired
    weights: Floats | Mask  # of each view, or whether each model was read
    as_read: Ints  # the label if overruled readings were believed, or NO_LABEL
    # On demand, since they can be large. Answers have none, so there they have no columns.
    log_probabilities: Callable[[], Floats]
    repaired: list[tuple[Ints, Ints]] | None = None  # by part, its repaired rows and columns
    spared: Mask | None = None  # in a cascade, the rows that call for no other part
    leads: Floats | None = None  # (rows, bounded sets), of answers: see clearance.py

    @property
    def referral(self) -> Ints:
        overruled = (self.as_read != NO_LABEL) & (self.as_read != self.predicted)
        return np.where(self.obstacle, self.obstacle, overruled * Referral.EXTREME_READING)

    def take(self, rows: Ints) -> "Decision":
        arrays = {
            name: column[rows]
            for name, column in vars(self).items()
            if isinstance(column, np.ndarray)
        }
        changed: dict[str, Any] = arrays | {"repaired": None}
        return replace(self, **changed, log_probabilities=lambda: self.log_probabilities()[rows])

    def with_rows(self, rows: Ints, other: "Decision", theirs: Ints | slice) -> "Decision":
        """Return a copy in which `rows` are decided as `other` has its rows `theirs`."""
        changed: dict[str, Any] = {
            field.name: with_rows(ours, rows, getattr(other, field.name)[theirs])
            for field in fields(self)
            if isinstance(ours := getattr(self, field.name), np.ndarray)
        }
        merged = partial(_merged, self, rows, other, theirs)
        return replace(self, **changed, log_probabilities=merged)


def _merged(first: Decision, rows: Ints, second: Decision, theirs: Ints | slice) -> Floats:
    return with_rows(first.log_probabilities(), rows, second.log_probabilities()[theirs])


@dataclass(frozen=True)
class Candidates:
    """Scorers that share the confidence level. The one that accepts most is kept."""

    scorers: list["Scorer"]
    shares: list[float]
    rows: Ints | None = None  # those left to certify on, if some were spent


OwnRows = TypeVar("OwnRows", bound=Rows)
OwnReading = TypeVar("OwnReading", bound=Reading)


class ScorerOf(Protocol[OwnRows, OwnReading]):
    """A kind of model, with its own types of rows and readings.

    Rows go one way: `layout.read(X)` gives rows, `read(rows)` a reading, and `decide(reading)` a
    Decision. A model of views has ViewRows and ViewReading. Model reference has OutputRows or
    AnswerRows, and OutputReading.
    """

    @property
    def classes(self) -> Labels: ...

    @property
    def parts(self) -> list[str]: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def rounding(self) -> float:
        """How far a row's score may move with its batch, its dtype or the processor."""

    @property
    def shared_columns(self) -> list[Any]:
        """The columns that more than one part reads."""

    @property
    def columns(self) -> Columns | None:
        """None where a part has no gaps unless it is missing altogether."""

    @property
    def has_class_probabilities(self) -> bool:
        """Whether every row that can be accepted comes with those of the bounded classes."""

    @property
    def is_cascade(self) -> bool: ...

    @property
    def escalation_cut(self) -> float | None:
        """The main score below which a cascade takes another model's label, if it ever does."""

    @property
    def watched_names(self) -> list[str]: ...

    def digests(self, cells: OwnRows) -> Ints:
        """Return a number for each row, the same for equal rows."""

    def candidates(self, cells: OwnRows, truth: Ints) -> Candidates:
        """Return the variants of this scorer that `certify` chooses among."""

    def encoded(self, cells: OwnRows) -> OwnRows:
        """Return cells that are quicker to read again, and that an inspector takes."""

    def read(self, cells: OwnRows, *, watch: bool = False) -> OwnReading:
        """Do the costly work on rows. With `watch`, also measure what the drift check needs."""

    def decide(self, reading: OwnReading) -> Decision:
        """Return each row's label and score, from the parts that the reading has."""

    def without_each(self, reading: OwnReading) -> list[Decision]:
        """Decide with each part hidden in turn, in a way that nothing it holds can reach."""

    def score_at(self, confidence: float) -> float:
        """Return the score of a row with that confidence."""

    def details(self, reading: OwnReading, decision: Decision) -> dict[str, Any]:
        """Return the fields of an Assessment that are particular to this kind of model."""

    def inspector(self) -> "InspectorOf[OwnRows]": ...


# The gate hands each scorer only the rows of its own layout, and the readings that it made.
Scorer: TypeAlias = ScorerOf[Any, Any]


@dataclass(frozen=True)
class Recent:
    values: Floats  # of the last rows, oldest first
    run: Ints  # for how many rows each value has not changed
    quarantined: Mask
    looks: dict[int, str]  # of the quarantined channels


class InspectorOf(Protocol[OwnRows]):
    """Watches a stream's rows for lasting faults, channel by channel."""

    @property
    def channels(self) -> Sequence[tuple[str, str | int | None]]: ...

    @property
    def n_values(self) -> int:
        """The width of `values`, which is a multiple of the number of channels."""

    def columns_in(self, channel: int) -> list[Any]: ...

    def values(self, cells: OwnRows) -> tuple[Floats, Mask]:
        """Return (rows, n_values) readings, and which rows count."""

    def calm(self, values: Floats, strides: Ints) -> Mask:
        """Return which of these (strides, STRIDE) rows are plainly sound, at a glance.

        With nothing in quarantine, `faulty` finds nothing after two of those in a row.
        """

    def faulty(self, recent: Recent) -> Hidden: ...

    def describe(self, recent: Recent, faulty: Mask) -> tuple[list[str], Mask]:
        """Return for each faulty channel its look, and which of the recent rows show the fault."""

    def without(self, cells: OwnRows, hidden: Hidden) -> OwnRows: ...


Inspector: TypeAlias = InspectorOf[Any]
