"""Refuse true labels that are spelt so unlike the answers that right rows would count as wrong."""

from collections import Counter

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.spelling import matched_answers, texts_of

_FEWEST_LABELS = 10  # of which none is any answer, before that is more than bad luck
_MOST_QUOTED = 4


def check_same_vocabulary(said: Labels, truth: Labels, class_list: ClassList) -> None:
    """Compare the main model's answers with the true labels, where no classes were listed."""
    answers = _commonest_first(said)
    labels = _commonest_first(truth)
    answer_keys = class_list.keys(answers)
    known = set(answer_keys)
    pairs = zip(labels, class_list.keys(labels), strict=True)
    strangers = [label for label, key in pairs if key not in known]
    if not class_list.is_free and (by_value := matched_answers(strangers, answers)):
        label = min(by_value)
        raise ValueError(
            f"The true label {label!r} may be the answer {answers[by_value[label]]!r} in another "
            "spelling, or a class of its own. List the classes, each as it should be spelt, "
            "with classes= (--classes A,B,...)."
        )
    if answers and len(truth) >= _FEWEST_LABELS and len(strangers) == len(labels):
        raise ValueError(
            "The answers and the true labels share no word, so every row would count as wrong. "
            f"The answers are {listed(answers, _MOST_QUOTED)}, and the labels "
            f"{listed(labels, _MOST_QUOTED)}. Spell them alike, or check which columns were taken."
        )


def _commonest_first(cells: Labels) -> list[str]:
    return [text for text, _ in Counter(texts_of(cells).tolist()).most_common() if text]
