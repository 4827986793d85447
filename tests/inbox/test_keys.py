"""A digit never saves another number, and a class keeps its key."""

import pytest

from demur._core.class_list import ClassList
from demur._inbox.choices import Choices


def keys(listed, added=()):
    choices = Choices(ClassList([*listed, *added]), list(added), [])
    return [(one["label"], one["key"]) for one in choices.offered([listed[0]], suggests=False)]


@pytest.mark.parametrize(
    "expected",
    [
        [("1", None), *((str(n), str(n)) for n in range(2, 10)), ("10", None)],
        [("-1", None), ("0", "0"), ("1", "1")],
        [("0", None), ("0.5", None), ("1", "1"), ("other", "2")],
        [("grade 2", "2"), ("grade 3", "3"), ("none", "1")],
        [("1 star", None), ("2 stars", "2"), ("10 stars", None)],
        [("15", None), ("low", None), ("mid", "2")],
    ],
)
def test_a_digit_gives_its_own_number_or_none(expected):
    assert keys(sorted(label for label, _ in expected)) == expected


def test_added_classes_move_no_key():
    listed = list("bcdefghij")
    assert keys(listed, ["a", "aa"]) == [*keys(listed), ("a", "0"), ("aa", None)]
