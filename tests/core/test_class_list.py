"""When two answers are the same, and which class a label stands for."""

import numpy as np
import pytest

from demur._core.class_list import ClassList

FREE = ClassList([], is_free=True)


def are_same(class_list, first, second):
    return class_list.same(np.array([first], object), np.array([second], object))[0]


@pytest.mark.parametrize(
    "pair",
    [("b", " B."), ("(B)", "b"), ("B)", "b"), ('**"Yes."**', "yes"), ("18.0", "18"), ("5.", "5")],
)
def test_free_answers_may_differ_in_case_spaces_quotes_and_stops(pair):
    assert are_same(FREE, *pair)


@pytest.mark.parametrize(
    "pair",
    [
        *[("<30", ">30"), ("0.01", "<0.01"), ("(5)", "5"), ("-5", "5"), ("+5", "5"), ("5!", "5")],
        *[("[0, 1)", "(0, 1]"), ("A*", "A"), ("10²", "102"), ("5'", '5"'), ("1.000", "1")],
        *[("1e3", "1000"), ("true", "1"), ("007", "7"), ("_id", "id"), ("<b>", "b")],
    ],
)
def test_all_else_is_part_of_a_free_answer(pair):
    assert not are_same(FREE, *pair)


@pytest.mark.parametrize(
    ("names", "label", "stored"),
    [
        (["a", "A"], "A", "A"),
        (["ab", "AB"], "Ab", "Ab"),
        (["true", "false"], "TRUE", "true"),
        (["0", "1"], "True", "1"),
        (["0110", "0210"], "110", "0110"),
        (["0110", "00110"], "110", "110"),
        (["250.10", "250.20"], "250.1", "250.10"),
        (["1.1", "1.2"], "1.10", "1.10"),
        (["+1", "-1"], "1", "+1"),
        (["1", "2"], "1.0", "1"),
    ],
)
def test_a_looser_match_holds_only_where_it_fits_one_class(names, label, stored):
    assert ClassList(names).spelt([label]).tolist() == [stored]


def test_a_log_lists_what_recurs_in_its_commonest_spelling():
    answers = ["Cat"] * 9 + ["cat", "Cat."] + ["dog"] * 3 + ["my own words"]
    assert ClassList.of_log(answers) == ClassList(["Cat", "dog"])
    assert ClassList.of_log(answers, ["CAT"] * 3 + ["owl"] * 3).names == ["CAT", "dog", "owl"]
    assert ClassList.of_log([*answers, "cat", "cat"]).twins == ["Cat", "cat"]
    assert ClassList.of_log(map(str, range(100))).is_free


def test_a_word_for_a_gap_is_a_label_only_if_it_is_a_class():
    labels = ["NA", "n/a", "nan", "none"]
    assert ClassList(["NA", "yes"]).without_gaps(labels).tolist() == ["NA", "", "", "none"]


def test_a_label_that_is_said_to_be_new_adds_no_gap_and_no_other_spelling():
    classes = ClassList(["cat", "dog"])
    assert classes.new_classes_among(["DOG", "", "N/A", "Owl", "owl"]) == ["Owl"]
