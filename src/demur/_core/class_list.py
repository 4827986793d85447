"""The one spelling of each class, and the class that a label or a model's answer stands for."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._core.checks import listed
from demur._core.spelling import (
    MISSING_WORDS,
    SPREADSHEET_ERRORS,
    answer_key,
    bare_answer,
    folded,
    matched_answers,
)

_FEWEST_ROWS = 3  # of a listed answer. A rarer one may be a slip, or someone's own words
_LONE_SHARE = 0.3  # answers are free if more rows than this have one that no other row has
_GAP_WORDS = frozenset((*MISSING_WORDS, *SPREADSHEET_ERRORS))
_NO_CLASS = "\0"  # begins the key of a text that fits no class. No label holds it


class MatchedLabels(NamedTuple):
    labels: Labels  # each spelt as its class, and "" for none
    added: list[str]  # the classes among them that the list lacks
    new: list[str]  # those of `added` that the model did not give for these rows either


@dataclass(frozen=True)
class ClassList:
    """The classes of a model or of a state. It is decided once, from `classes` or a whole log.

    An exact match comes first. A looser one holds only where it fits one class alone.

    >>> ClassList(["a", "A", "0110", "Cat"]).spelt(["A", "110", " cat.", "dog"]).tolist()
    ['A', '0110', 'Cat', 'dog']
    """

    names: list[str]
    is_free: bool = False  # answers seldom recur, and `names` has only those that do
    is_closed: bool = False  # the user listed the classes, so another one has to be announced

    @classmethod
    def of_classes(cls, classes: Iterable[object], is_closed: bool = False) -> "ClassList":
        return cls([str(name) for name in classes if name is not None], is_closed=is_closed)

    @classmethod
    def of_log(
        cls, answers: Iterable[str], labels: Iterable[str] = (), named: Iterable[str] = ()
    ) -> "ClassList":
        """List the true labels and the answers that recur, and those `named`, however rare."""
        said = Counter(filter(None, answers))
        n_lone = sum(count == 1 for count in said.values())
        is_free = n_lone > _LONE_SHARE * said.total()
        true = Counter(filter(None, labels))
        by_labels = cls(list(dict.fromkeys(named)), is_free).extended(_recurring(true, is_free))
        return cls(sorted(by_labels.extended(_recurring(said, is_free)).names), is_free)

    def classes_of(self, texts: Iterable[str]) -> dict[str, str]:
        """Return the class of each text that fits one."""
        places = matched_answers(texts, self.names, by_value=not self.is_free)
        return {text: self.names[place] for text, place in places.items()}

    def spelt(self, texts: Iterable[str]) -> Labels:
        """Return each text as its class, or as it is if it fits none."""
        cells = list(texts)
        classes = self.classes_of(cells)
        return np.array([classes.get(text, text) for text in cells], dtype=object)

    def keys(self, texts: Iterable[str]) -> Labels:
        """Return a key for each text. Two texts are the same answer if their keys are equal."""
        cells = list(texts)
        key_of = self.classes_of(cells)
        key_of |= {text: _NO_CLASS + answer_key(text) for text in set(cells) - key_of.keys()}
        return np.array([key_of[text] for text in cells], dtype=object)

    def same(self, first: Labels, second: Labels) -> Mask:
        """Return the rows in which two columns of texts hold the same answer."""
        same = np.asarray(first == second, dtype=bool)
        rows = np.flatnonzero(~same)
        same[rows] = self.keys(first[rows]) == self.keys(second[rows])
        return same

    def without_gaps(self, labels: Iterable[str]) -> Labels:
        """Return labels with "" for each word for a gap, such as N/A, that is no class."""
        cells = list(labels)
        words = {text for text in set(cells) if folded(text) in _GAP_WORDS}
        gaps = words - self.classes_of(words).keys()
        return np.array(["" if text in gaps else text for text in cells], dtype=object)

    def rows_of_unknown_labels(
        self, labels: Iterable[str], answers: Labels
    ) -> dict[str, list[int]]:
        """Return the rows of each label that is no class, and not the model's answer either."""
        texts = self.without_gaps(labels)
        classes = self.classes_of(texts.tolist())
        is_confirmation = self.same(texts, answers) & (not self.is_closed)
        rows_of = defaultdict(list)
        for row, text in enumerate(texts.tolist()):
            if text and text not in classes and not is_confirmation[row]:
                rows_of[text].append(row)
        confirmed = set(map(answer_key, texts[is_confirmation]))
        return {text: rows for text, rows in rows_of.items() if answer_key(text) not in confirmed}

    def match(self, labels: Iterable[str], answers: Labels) -> MatchedLabels:
        """Return people's labels as they are stored. `answers` has what the model said of each row.

        Free answers stay as they were typed. A closed list refuses a label that is none of it.
        """
        texts = self.without_gaps(labels)
        if self.is_free:
            return MatchedLabels(texts, [], [])
        classes = self.classes_of(texts.tolist())
        rows = np.flatnonzero([bool(text) and text not in classes for text in texts.tolist()])
        if len(rows) and self.is_closed:
            raise ValueError(
                f"The label {listed(dict.fromkeys(texts[rows]))} is none of the classes that were "
                f"listed: {listed(self.names)}. Correct it, or add it with new_classes= "
                "(--new-class). No label was recorded."
            )
        confirmed = answers[rows][self.same(texts[rows], answers[rows])].tolist()
        spelling_of: dict[str, str] = {}
        for text in (*confirmed, *texts[rows].tolist()):
            spelling_of.setdefault(answer_key(text), text)
        classes |= {text: spelling_of[answer_key(text)] for text in texts[rows].tolist()}
        added = list(spelling_of.values())
        said = set(confirmed)
        return MatchedLabels(
            np.array([classes.get(text, text) for text in texts.tolist()], dtype=object),
            added,
            [name for name in added if name not in said],
        )

    def extended(self, names: Iterable[str]) -> "ClassList":
        """Return it with each of `names` that is not just another spelling of its classes."""
        given = list(dict.fromkeys(names))
        classes = self.classes_of(given)
        n_fitting = Counter(classes.values())
        # A name is new if it fits no class here, or shares its class with another of that list.
        new = [name for name in given if n_fitting[classes.get(name, "")] != 1]
        return self.with_exactly(new)

    def new_classes_among(self, labels: Iterable[str]) -> list[str]:
        """Return the labels that would be new classes: no gap, and no other spelling of a class."""
        if self.is_free:
            return []
        texts = self.without_gaps(labels).tolist()
        classes = self.classes_of(texts)
        first_spelling: dict[str, str] = {}
        for text in texts:
            if text and text not in classes:
                first_spelling.setdefault(answer_key(text), text)
        return list(first_spelling.values())

    def with_exactly(self, names: Iterable[str]) -> "ClassList":
        """Return it with these classes as they are spelt, however like another one they are."""
        return replace(self, names=list(dict.fromkeys([*self.names, *filter(None, names)])))

    @property
    def twins(self) -> list[str]:
        """The first classes that differ only in letter case, or none."""
        alike = defaultdict(list)
        for name in self.names:
            alike[answer_key(name)].append(name)
        return next((names for names in alike.values() if len(names) > 1), [])

    def check_no_twins(self) -> None:
        """Refuse a list from a log, if only the user can say whether two answers are one class."""
        if not self.is_closed and (twins := self.twins):
            raise ValueError(
                f"The model's answers {twins[0]!r} and {twins[1]!r} may be one class or two. List "
                "the classes, each as it should be spelt, with classes= (--classes A,B,...)."
            )


def _recurring(counts: Counter[str], is_free: bool) -> list[str]:
    """Return the commonest spelling of each text that recurs, with twins such as a and A apart."""
    alike = defaultdict(list)
    for text, _ in counts.most_common():
        alike[answer_key(text)].append(text)
    names = list[str]()
    for spellings in alike.values():
        if sum(counts[text] for text in spellings) < _FEWEST_ROWS:
            continue
        by_case = {_case_pattern(spellings[0]): spellings[0]}
        for text in () if is_free else spellings:
            if counts[text] >= _FEWEST_ROWS:
                by_case.setdefault(_case_pattern(text), text)
        names += by_case.values()
    return names


def _case_pattern(text: str) -> str:
    """Return the case of an answer's letters, which its key ignores: "Aaa" for "Cat"."""
    return "".join(
        "A" if letter.isupper() else "a" for letter in bare_answer(text) if letter.isalpha()
    )
