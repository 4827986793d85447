"""When two labels, ids or categories are the same, in files, arrays, frames and JSON alike."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from demur._core.arrays import Ints, Labels

# Among words, "none" and "-" are answers. Among numbers they stand for a gap too.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")
MISSING_NUMBERS = (*MISSING_WORDS, "none", "-", "--", ".")
SPREADSHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
NUMBER = r"^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)$"
MINUS = "\N{MINUS SIGN}"
_TRUTH_VALUES = {"true": "1", "false": "0"}


def is_missing(value: object) -> bool:
    same = value == value  # False for NaN, and NA for pandas' NA
    return value is None or not (isinstance(same, bool | np.bool_) and same)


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


def distinct(column: Labels) -> tuple[list[object], Ints]:
    """Return a column's values, and each row's place among them."""
    if column.dtype != object:
        values, places = np.unique(column, return_inverse=True)
        return values.tolist(), places
    place: dict[object, int] = {}
    cells = column.tolist()
    places = np.fromiter((place.setdefault(cell, len(place)) for cell in cells), int, len(cells))
    return list(place), places


def _loosely(text: str) -> str:
    return _TRUTH_VALUES.get(word := meaning(text), word)


def matched(texts: Iterable[str], known: Iterable[object]) -> dict[str, int]:
    """Return the place among `known` of each text that stands for exactly one of them.

    The closest reading wins: as it is spelt, then by its meaning, and then with True as 1.
    """
    names, left, places = [str(name) for name in known], set(texts), dict[str, int]()
    for reading in (str, meaning, _loosely):
        readers = defaultdict(list)
        for place, name in enumerate(names if left else []):
            readers[reading(name)].append(place)
        fitting = {text: readers[reading(text)] for text in left}
        places |= {text: own[0] for text, own in fitting.items() if len(own) == 1}
        left = {text for text, own in fitting.items() if not own}
    return places
