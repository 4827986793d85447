"""Which digit gives which class. A class that begins with a number gets no digit but its own."""

import re
from collections import Counter
from collections.abc import Sequence

DIGITS = "1234567890"
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d+(?:[.,]\d+)*")


def in_counting_order(labels: Sequence[str]) -> list[str]:
    """Return labels by the alphabet, with -1 before 0, and "grade 2" before "grade 10"."""

    def place(label: str) -> tuple[list[str | float], str]:
        parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", label.casefold())
        return [float(part) if at % 2 else part for at, part in enumerate(parts)], label

    return sorted(labels, key=place)


def hotkeys_of(labels: Sequence[str], later: Sequence[str] = ()) -> dict[str, str]:
    """Return the key of each label that gets one. Those that came `later` move no other's key.

    >>> hotkeys_of(["-1", "0", "1", "other"], ["spam"])
    {'0': '0', '1': '1', 'other': '2', 'spam': '3'}
    """
    keys: dict[str, str] = {}
    for batch in (labels, *([label] for label in later)):
        own_digits = {label: _own_digit(label) for label in batch}
        n_claims = Counter(own_digits.values())
        for label, digit in own_digits.items():
            if digit and n_claims[digit] == 1 and digit not in keys.values():
                keys[label] = digit
        words = [label for label in batch if label not in keys and not _NUMBER.match(label)]
        free = [digit for digit in DIGITS if digit not in keys.values()]
        keys.update(zip(words, free, strict=False))
    return keys


def _own_digit(label: str) -> str | None:
    """Return the digit of a label such as "3", "3.0" or "grade 3", whose one number it is."""
    numbers = _NUMBER.findall(label)
    digit = len(numbers) == 1 and re.fullmatch(r"([0-9])(\.0+)?", numbers[0])
    return digit[1] if digit else None
