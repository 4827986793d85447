"""Labels that are no class, but look like a slip for one. A file that holds them is refused."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from demur._core.class_list import ClassList
from demur._core.spelling import MISSING_NUMBERS, answer_key, folded, is_number, plain_number
from demur._core.verdicts import is_verdict

_ALIKE = 0.75  # difflib's ratio. One wrong letter in four is a typo
_SHORTEST_WORD = 3  # of which a typo can be told from another class
_LONGEST_WORD = 200  # past which the comparison would be slow
_JOINERS = re.compile(r"""\s+(?:and|or|-)\s+|[#,;/|+&()\[\]"'\n]""")
# As spreadsheets write dates: 4-Jan, Jan-04, 2025-01-04 00:00:00, 1/4/2025, or the serial 45661.
_DATE = re.compile(
    r"\d{1,2}[-. ]+[^\W\d]{3,9}\.?([-. ]+\d{2,4})?|[^\W\d]{3}-\d{2}"
    r"|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T][\d:]+)?|[2-5]\d{4}"
)
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d[ T]00:00:00")  # of a workbook, as it is read
_BECOMES_A_DATE = re.compile(r"\d{1,2} ?[-/.] ?\d{1,4}|[^\W\d]{3,5}-?\d{1,2}")  # 1-4, MARCH1
_DOUBT = re.compile(
    r"(i )?(can ?not|can.?t|do not|don.?t) (tell|say|know|decide)|unsure|not sure|no idea|idk|\?+"
)
_DOUBT_IS_NO_LABEL = "no label. To give up a row, leave its cell empty and add --give-up"


def slip_in(label: str, class_list: ClassList) -> str:
    """Say what slip a label that fits no class may be, or return "" if it looks like a new one.

    >>> slip_in("biling", ClassList(["billing", "login"]))
    "like 'billing'"
    """
    names = class_list.names
    if is_verdict(label):
        return "a verdict, and no class"
    if _is_doubt(label):
        return _DOUBT_IS_NO_LABEL
    if label in MISSING_NUMBERS and not label.isalpha():
        return "a mark for a gap. Leave such a cell empty"
    parts = [part.strip() for part in _JOINERS.split(label)]
    if joined := list(dict.fromkeys(class_list.classes_of(parts).values())):
        return f"{' and '.join(map(repr, sorted(joined)))} with more in one cell"
    ranges = [name for name in names if _BECOMES_A_DATE.fullmatch(name)]
    if ranges and _DATE.fullmatch(label):
        return f"a date, which a spreadsheet makes of a class such as {ranges[0]!r}"
    similar = _same_number(label, names) if is_number(label) else _similar_word(label, names)
    return f"like {similar!r}" if similar else ""


def slip_in_answer(label: str, answers: Iterable[str]) -> str:
    """Say what slip a free label may be, given the model's other answers on its rows."""
    if is_verdict(label):
        return "a verdict, and no answer"
    if _is_doubt(label):
        return _DOUBT_IS_NO_LABEL
    for answer in answers:
        if _DATE_CELL.fullmatch(label) and not _DATE_CELL.fullmatch(answer):
            return f"a spreadsheet's date, where answers are text like {answer[:40]!r}"
        if label.isdecimal() and answer.lstrip("0") == label:
            return f"the model's answer {answer[:40]!r} as a spreadsheet's number, without zeros"
    return ""


def _is_doubt(label: str) -> bool:
    return bool(_DOUBT.fullmatch(answer_key(label)))


def _same_number(label: str, names: Sequence[str]) -> str | None:
    """Return a class that is this number, as far as a spreadsheet shows it."""
    tolerance = 1e-2 if "e" in label.lower() else 0
    value = _value(label)
    numbers = (name for name in names if is_number(name))
    return next((n for n in numbers if abs(_value(n) - value) <= tolerance * abs(value)), None)


def _value(number: str) -> float:
    return float(plain_number(number))


def _similar_word(label: str, names: Sequence[str]) -> str | None:
    """Return a class of which the label is a typo or the start. Other digits are no typo."""
    word = folded(answer_key(label))[:_LONGEST_WORD]
    digits = re.findall(r"\d+", word)
    matcher = SequenceMatcher(b=word)
    for name in names:
        other = folded(answer_key(name))[:_LONGEST_WORD]
        # It fits two classes, such as ab and AB, or has a stray space or two letters swapped.
        if other == word or (len(word) >= _SHORTEST_WORD and _letters(other) == _letters(word)):
            return name
        if sum(map(str.isalpha, other)) < _SHORTEST_WORD or re.findall(r"\d+", other) != digits:
            continue
        matcher.set_seq1(other)
        is_alike = matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE
        is_start = len(word) >= _SHORTEST_WORD and other.startswith(word)
        is_one_off = len(word) == len(other) and sum(map(str.__ne__, word, other)) == 1
        if is_alike or is_start or is_one_off:
            return name
    return None


def _letters(word: str) -> tuple[list[str], list[str]]:
    """Return its numbers in order, and its other characters in none."""
    return re.findall(r"\d+", word), sorted(re.sub(r"[\d\s]", "", word))
