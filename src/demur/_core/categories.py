"""Columns of text: which are categories, and their codes."""

import re
import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.checks import is_missing, listed

# Among words, "none" and "-" are answers. Among numbers they stand for a gap too.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")
MISSING_NUMBERS = (*MISSING_WORDS, "none", "-", "--", ".")
SPREADSHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
NUMBER = r"^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)$"
MINUS = "\N{MINUS SIGN}"
MAX_CATEGORIES = 100
_FEW_VALUES = 15
_LONGEST_CATEGORY = 200
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d"
    r"|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})"
)
_DRESSED_NUMBER = re.compile(r"[-+(<>$€£ ]*\d[\d.,' ]*[^\d]{0,6}")


def folded(name: str) -> str:
    """Return a name without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell.strip().lower().replace(MINUS, "-")))


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it."""
    return text.startswith(("=", "+", "-", "@", "\t", "\r", "\n")) and not is_number(text)


def as_typed(cell: str) -> str:
    """Return a file's cell without stray spaces, or the apostrophe that keeps a formula text."""
    cell = cell.strip()
    return cell[1:].strip() if cell[:1] == "'" and is_formula(cell[1:]) else cell


def as_text(value: object) -> str:
    """Spell a typed cell as a person would: 3.0 is 3, and NaN is empty."""
    if is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def texts_of(column: Labels) -> Labels:
    return np.fromiter(map(as_text, column.tolist()), object, len(column))


def meaning(label: str) -> str:
    """Return one spelling for 1, 1.0 and 1e0, and for Cat and cat. Codes like 007 keep theirs."""
    if is_number(label) and not label.isdecimal():
        value = float(label.replace(",", ".").replace(MINUS, "-"))
        return as_text(value) if value.is_integer() else label
    return folded(label)


@dataclass(frozen=True)
class Categories:
    levels: list[str]

    @cached_property
    def _code_of(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def codes(self, cells: Labels, place: str) -> Floats:
        """Return each cell's code, or NaN. A category that is new is named."""
        if not self.levels:  # the column is left out
            return np.zeros(len(cells))
        texts = [as_text(cell) for cell in cells]
        code_of = {text: self._code_of.get(meaning(text), np.nan) for text in set(texts)}
        unseen = [t for t, code in code_of.items() if code != code]
        if unseen := sorted(t[:40] for t in unseen if folded(t) not in MISSING_NUMBERS):
            warnings.warn(
                f"{place}: {listed(unseen)} is no category that fit saw, and is taken as empty.",
                stacklevel=2,
            )
        return np.array([code_of[text] for text in texts], dtype=float)


def kind_of_column(cells: Counter[str], declared: bool = False) -> Categories | str | None:
    """Return a column's categories; or why it is left out; or None if it is meant as numbers.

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
        return Categories(sorted(counts))
    if not words and not {"-", "none"} <= set(counts):
        return None
    if sum(counts[text] for text in words if _DATE.match(text)) > filled / 2:
        return "dates"
    numeric = numbers | {text for text in words if _DRESSED_NUMBER.fullmatch(text)}
    if len(counts) > _FEW_VALUES and sum(counts[text] for text in numeric) > filled / 2:
        return None
    if sum(counts[text] for text in numbers) > filled / 2:
        if any(counts[text] < 2 for text in words):
            return None
        return Categories(sorted({*numbers, *words}))
    if len(counts) > MAX_CATEGORIES or len(counts) > max(filled / 2, 5):
        return "ids or free text"
    return Categories(sorted(counts))


def note_left_out(column: str, why: str) -> None:
    warnings.warn(f"The column {column} holds {why}, and is left out.", stacklevel=2)
