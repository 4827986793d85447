"""When two labels, ids or categories are the same, in files, arrays, frames and JSON alike."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from functools import cache
from itertools import takewhile
from typing import Literal

import numpy as np

from demur._core.arrays import Ints, Labels

# Among words, "none" and "-" are answers. Among numbers they stand for a gap too.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")
MISSING_NUMBERS = (*MISSING_WORDS, "none", "-", "--", ".")
SPREADSHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
NUMBER = r"^[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)$"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
MAX_ID = 1000  # characters
MINUS = "\N{MINUS SIGN}"
_PROBABILITY_OF = re.compile(
    r"(?:p|prob|proba|probability)[_. (]+(.+?)\)?|(.+?)[_. ]+(?:prob|proba|probability)", re.I
)
_QUOTES = {mark: mark for mark in "\"'`*"} | {"\u201c": "\u201d", "\u2018": "\u2019", "«": "»"}
_BRACKETS = {"(": ")", "[": "]"}
_MOST_WRAPPINGS = 8  # as in **"B."**
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WHOLE_WITH_ZEROS = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_SAVETXT = re.compile(r"-?\d\.\d{18}e[+-]\d\d")  # NumPy's default format
_LONGEST_PIECE = 300
_PIECE = re.compile(rf"\s+|\S{{1,{_LONGEST_PIECE}}}")
_TRUTH_VALUES = {"true": "1", "false": "0"}


def is_missing(value: object) -> bool:
    same = value == value  # False for NaN, and NA for pandas' NA
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def is_no_answer(text: str) -> bool:
    """Whether it stands for a gap in a model's answers. A model may well say NA, N/A or ?."""
    word = text.strip().lower()
    return word in MISSING_WORDS and word not in ("na", "n/a", "?")


def is_whole_text(text: str) -> bool:
    """Whether it is free of half characters, which no file can hold."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def is_text(name: str) -> bool:
    """Whether it can be an id or a label. SQLite would end it at a NUL."""
    return is_whole_text(name) and "\0" not in name


def folded(name: str) -> str:
    """Return a name without its letter case and stray spaces."""
    return " ".join(_normalised("NFKC", name).casefold().split())


def _normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    # In pieces, since the time for one run of combining marks grows with its square.
    pieces = [text] if len(text) <= _LONGEST_PIECE or text.isascii() else _PIECE.findall(text)
    return "".join([unicodedata.normalize(form, piece) for piece in pieces])


@cache
def combining_marks() -> str:
    """Return them for a class of a pattern, whose \\w lacks the vowels of many scripts."""
    marks = (
        mark for mark in map(chr, range(0x300, 0xFE00)) if unicodedata.category(mark)[0] == "M"
    )
    return "".join(marks)


def is_number(cell: str) -> bool:
    return len(cell) <= MAX_ID and bool(re.match(NUMBER, cell.strip().lower().replace(MINUS, "-")))


def plain_number(text: str) -> str:
    """Return a number as `float` reads it: with a decimal point, and a hyphen for its minus."""
    return text.replace(",", ".").replace(MINUS, "-")


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it."""
    return text.startswith(FORMULA_STARTS) and not is_number(text)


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
    if isinstance(value, timedelta):  # Python writes less than a day as a time of day
        clock = datetime.min + timedelta(0, value.seconds, value.microseconds)
        return f"{value.days} days {'+' * (value.days < 0)}{clock.time()}"
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def texts_of(column: Labels) -> Labels:
    if column.dtype.kind in "iu":
        return np.fromiter(map(str, column.tolist()), object, len(column))
    column = column.astype(f"{column.dtype.kind}8[us]") if column.dtype.kind in "Mm" else column
    cells = column.tolist()
    spell = str.strip if set(map(type, cells)) == {str} else as_text  # the same, and far quicker
    return np.fromiter(map(spell, cells), object, len(cells))


def meaning(label: str) -> str:
    """Return one spelling for 1, 1.0 and 1e0, and for Cat and cat. Codes like 007 keep theirs."""
    if is_number(label) and not label.isdecimal():
        value = float(plain_number(label))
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


def loosely(text: str) -> str:
    """Like `meaning`, with True as 1."""
    word = meaning(text)
    return _TRUTH_VALUES.get(word, word)


def matched(texts: Iterable[str], known: Iterable[object]) -> dict[str, int]:
    """Return the place among `known` of each text that stands for exactly one of them.

    The closest reading wins: as it is spelt, then by its meaning, and then with True as 1.
    """
    return _matched(texts, known, (str, meaning, loosely))


def _matched(
    texts: Iterable[str], known: Iterable[object], readings: Sequence[Callable[[str], object]]
) -> dict[str, int]:
    """Match each text by the first reading under which it fits any name, if it fits only one."""
    names = {place: str(name) for place, name in enumerate(known) if name is not None}
    left = set(texts) if names else set()
    places = dict[str, int]()
    for reading in readings:
        readers = defaultdict(list)
        for place, name in names.items() if left else ():
            readers[reading(name)].append(place)
        fitting = {text: readers[reading(text)] for text in left}
        places |= {
            text: candidates[0] for text, candidates in fitting.items() if len(candidates) == 1
        }
        left = {text for text, candidates in fitting.items() if not candidates}
    return places


def bare_answer(text: str) -> str:
    """Return an answer without the quotes and stops around it."""
    bare = text
    for _ in range(_MOST_WRAPPINGS):
        wrapped = bare
        bare = _unwrapped(wrapped).strip()
        if bare == wrapped:
            break
    return bare or text


def _unwrapped(text: str) -> str:
    """Take off one stop, or one pair of quotes. 5! and (5) keep theirs, as numbers of their own."""
    if len(text) < 2:
        return text
    first, last = text[0], text[-1]
    if last in ".,;\u3002" or (last in ":!?" and not text[-2].isdigit()):
        return text[:-1]
    if _QUOTES.get(first) == last:
        return text[1:-1]
    if _BRACKETS.get(first) == last and not any(map(str.isdigit, text)):
        return text[1:-1]
    is_choice = len(text) == 2 and first.isalpha() and last == ")"
    return first if is_choice else text


def without_numpy_padding(text: str) -> str:
    """Return 1 for 1.000000000000000000e+00, and any other text as it is."""
    return as_text(float(text)) if _SAVETXT.fullmatch(text) else text


def answer_key(text: str) -> str:
    """Return one spelling for "b", " B." and "(B)", and for 18 and 18.0.

    All else is part of an answer: <30 is not >30, 10² is not 102, and 1.000 may be a thousand.
    """
    key = " ".join(_normalised("NFC", bare_answer(text)).lower().split())
    key = without_numpy_padding(key)
    whole = _WHOLE_WITH_ZEROS.fullmatch(key)
    return whole[1] if whole and not _THOUSANDS.fullmatch(key) else key


def _value_of(text: str) -> Decimal | str:
    """Return the number that an answer is, with True as 1, or else its key."""
    key = answer_key(text)
    key = _TRUTH_VALUES.get(key, key)
    if not is_number(key) or _THOUSANDS.fullmatch(key):
        return key
    try:
        return Decimal(plain_number(key))
    except InvalidOperation:  # its exponent is too large
        return key


def matched_answers(
    texts: Iterable[str], known: Sequence[object], by_value: bool = True
) -> dict[str, int]:
    """Return the place among `known` of each answer that stands for exactly one of them.

    The closest reading wins: as it is spelt, then by `answer_key`, and then `by_value`, as after a
    spreadsheet. That drops zeros and never adds one, so 110 may be 0110, and 1.10 is not 1.1.
    """
    given = set(texts)
    places = _matched(given, known, (str, answer_key))
    if not by_value:
        return places
    for text, place in _matched(given - places.keys(), known, [_value_of]).items():
        if answer_key(text).count("0") <= str(known[place]).count("0") or _is_truth(known[place]):
            places[text] = place
    return places


def _is_truth(name: object) -> bool:
    return answer_key(str(name)) in _TRUTH_VALUES


def other_spelling(name: str) -> str:
    """Return a whole id as pandas writes it beside a gap, 12.0, or the reverse."""
    whole = re.fullmatch(r"(0|-?[1-9]\d{0,14})(\.0)?", name)
    return name if not whole else whole[1] if whole[2] else f"{name}.0"


def ids_as_in(ids: Labels, known: Collection[str]) -> Labels:
    """Respell the ids that `known` has only in their other spelling. Letter case counts."""
    given = set(ids.tolist())
    others = {name: other_spelling(name) for name in given if name not in known}
    new = {name: other for name, other in others.items() if other in known and other not in given}
    return np.array([new.get(name, name) for name in ids], dtype=object) if new else ids


def _shared_start(names: Sequence[str]) -> str:
    alike = takewhile(lambda letters_at: len(set(letters_at)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in alike)


def bare_names(columns: Sequence[str]) -> list[str]:
    """Return names without the words that they all share, such as cat for prob_cat."""
    if max(map(len, columns), default=0) > _LONGEST_PIECE:  # the patterns below backtrack
        return list(columns)
    if len(columns) < 2:
        parts = (_PROBABILITY_OF.fullmatch(name) for name in columns)
        return [
            match[1] or match[2] if match else name
            for match, name in zip(parts, columns, strict=True)
        ]
    start = _shared_start(columns)
    end = _shared_start([name[::-1] for name in columns])
    numbered = all(re.fullmatch(r"\D+\d+", name) for name in columns)  # such as class1
    start = re.sub(r"(?<=[\W_])-?\d*$|\d+$" if numbered else r"[^\W_]+$", "", start)
    end = re.sub(r"[^\W_]+$", "", end)
    return [name[len(start) : len(name) - len(end)] for name in columns]


def classes_named_by(columns: Sequence[str], classes: Iterable[object]) -> list[int | None]:
    """Return the place of the class that each column is named after, whole or as in prob_cat."""
    known = list(classes)
    readings = [
        list(map(matched(names, known).get, names)) for names in (columns, bare_names(columns))
    ]
    return max(readings, key=lambda places: len(set(places) - {None}))
