"""Columns of text: which are categories, and their codes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.spelling import (
    MISSING_NUMBERS,
    MISSING_WORDS,
    SPREADSHEET_ERRORS,
    as_text,
    folded,
    is_number,
    matched,
    meaning,
)
from demur._data.redaction import FEWEST_ROWS, RARE, stand_in
from demur._data.times import is_date, is_duration, is_serial

MAX_CATEGORIES = 100
_FEW_VALUES = 15
_LONGEST_CATEGORY = 200
_DRESSED_NUMBER = re.compile(r"[-+(<>$€£ ]*\d[\d.,' ]*[^\d]{0,6}")


@dataclass(frozen=True)
class Categories:
    levels: list[str]

    @classmethod
    def of(cls, values: Iterable[str], counts: Counter[str]) -> "Categories":
        return cls([v if counts[v] >= FEWEST_ROWS else stand_in(v) for v in sorted(values)])

    @property
    def rare(self) -> list[int]:
        """The codes whose names are stand-ins."""
        return [code for code, level in enumerate(self.levels) if level.startswith(f"{RARE} ")]

    def codes(self, cells: Labels, place: str) -> Floats:
        """Return each cell's code, or NaN. A category that is new is named."""
        if not self.levels:  # the column is left out
            return np.zeros(len(cells))
        texts = [as_text(cell) for cell in cells]
        code_of = dict.fromkeys(texts, np.nan) | matched(texts, self.levels)
        rare: dict[str, float] = {self.levels[code]: code for code in self.rare}
        code_of |= {
            t: rare.get(stand_in(t), code) for t, code in code_of.items() if rare and code != code
        }
        unseen = [t for t, code in code_of.items() if code != code]
        if unseen := sorted(t[:40] for t in unseen if folded(t) not in MISSING_NUMBERS):
            warn(
                f"{place}: {listed(unseen)} is no category that fit saw, and is taken as empty.",
                stacklevel=2,
            )
        return np.array([code_of[text] for text in texts], dtype=float)


@dataclass(frozen=True)
class EmptyColumn(Categories):
    """A column that is always read as empty, since `fit` learnt nothing from it."""

    def codes(self, cells: Labels, place: str) -> Floats:
        return np.full(len(cells), np.nan)


def are_dates(counts: Counter[str]) -> bool:
    """Whether most cells are dates, also where a spreadsheet turned some into counts of days."""
    n_dates = sum(count for text, count in counts.items() if is_date(text))
    n_serials = sum(count for text, count in counts.items() if is_serial(text))
    return n_dates > n_serials / 20 and n_dates + n_serials > counts.total() / 2


def kind_of_column(cells: Counter[str], declared: bool = False) -> Categories | str | None:
    """Return a column's categories; or a word if it has other text; or None for numbers.

    `declared` says that its type calls it categorical, whatever its values look like.
    """
    counts = Counter[str]()
    for text, count in cells.items():
        if len(text) > _LONGEST_CATEGORY:
            return "ids or free text"
        if folded(text) not in (*MISSING_WORDS, *SPREADSHEET_ERRORS):
            counts[meaning(text)] += count
    numbers = {text for text in counts if is_number(text) or text in ("true", "false")}
    words = [text for text in counts if text not in numbers and text not in MISSING_NUMBERS]
    filled = counts.total()
    if declared and 0 < len(counts) <= MAX_CATEGORIES:
        return Categories.of(counts, counts)
    if declared and len(counts) > MAX_CATEGORIES:
        return "many values"
    if (
        sum(counts[text] for text in words if is_duration(text) or is_duration(text.upper()))
        > filled / 2
        and len(counts) > _FEW_VALUES
    ):
        return "durations"
    # Where a column has another way to be empty, and no 0, None is a count.
    has_gaps = "-" in counts or (filled < cells.total() and "0" not in counts)
    if not words and not ("none" in counts and has_gaps and len(counts) <= _FEW_VALUES):
        return None
    if not words:
        return Categories.of({*numbers, "none"}, counts)
    if are_dates(counts):
        return "dates"
    numeric = numbers | {text for text in words if _DRESSED_NUMBER.fullmatch(text)}
    if len(counts) > _FEW_VALUES and sum(counts[text] for text in numeric) > filled / 2:
        return None
    if sum(counts[text] for text in numbers) > filled / 2:
        if any(counts[text] < 2 for text in words):
            return None
        return Categories.of({*numbers, *words, *({"none"} & set(counts))}, counts)
    if len(counts) > MAX_CATEGORIES or len(counts) > max(filled / 2, 5):
        return "ids or free text"
    return Categories.of(counts, counts)


def note_left_out(column: str, why: str, way_out: str = "") -> None:
    note = f"The column {column} holds {why}, and is left out. {way_out}"
    warn(note.rstrip(), stacklevel=2)


def note_none_as_gap(counts: Counter[str], column: object) -> None:
    if "none" in map(folded, counts):
        warn(
            f"In the column {column!r} of numbers, the word None is taken as empty. If it means "
            "zero, write 0.",
            stacklevel=3,
        )
