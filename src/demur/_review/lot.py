"""The file under review, as far as its draws need it. It is fixed before any label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.labels import listed_codes
from demur._core.options import OptionError
from demur._core.spelling import as_text, distinct, folded
from demur._gate.guarantees.miss_bound import misses_by_class
from demur._gate.risk import Cues
from demur._review.strata import Strata
from demur._review.terms import Misses, Promise, Terms

MOST_SEGMENTS = 1000
MOST_PROMISES = 100
_EMPTY = "(empty)"  # the segment of rows that have none
_LEAST_MISS_RISK = 1e-3  # that is expected before any label, however sure the model is


@dataclass(frozen=True)
class Lot:
    strata: list[Strata]  # for each promise, since each ranks the rows in its own way
    classes: list[str]  # those that `max_miss` names
    said: Ints  # each row's answer, as its place among `classes` or else len(classes)
    segments: list[str]
    segment: Ints  # each row's place among them

    @classmethod
    def of(
        cls,
        terms: Terms,
        cues: Cues,
        answers: Labels,
        class_list: ClassList,
        segment: Labels | None,
        probabilities: Mapping[str, Floats],
    ) -> "Lot":
        """`answers` is text. `probabilities` has each row's, for the classes that have any."""
        classes = terms.missed_classes
        said = listed_codes(answers, list(classes), class_list).astype(np.int32)
        strata = [
            _miss_strata(promise, cues, _among(said, classes, promise), probabilities)
            if promise.classes
            else Strata.of(cues)
            for promise in terms.promises
        ]
        names, places = _segments(segment, len(answers))
        return cls(strata, classes, said, names, places.astype(np.int32))

    def is_of(self, promise: Promise, codes: Ints) -> Mask:
        """Return which of these answers or labels are among a promise's classes."""
        return _among(codes, self.classes, promise)


def _among(codes: Ints, classes: list[str], promise: Promise) -> Mask:
    return np.isin(codes, [classes.index(name) for name in promise.classes])


def _miss_strata(
    promise: Promise, cues: Cues, is_said: Mask, probabilities: Mapping[str, Floats]
) -> Strata:
    """Rank rows by the probability of the missed classes, or without one by the model's doubt."""
    expected = is_said.mean() / 2
    if all(name in probabilities for name in promise.classes):
        chance = np.nan_to_num(sum(probabilities[name] for name in promise.classes), nan=1.0)
        cues = Cues(-chance, cues.keys)
        expected = max(expected, (chance * ~is_said).mean())
    return Strata.of(cues).expecting(max(float(expected), _LEAST_MISS_RISK))


def _segments(segment: Labels | None, n_rows: int) -> tuple[list[str], Ints]:
    """Return the names, and each row's place among them. North and "north " are one segment."""
    if segment is None:
        return [""], np.zeros(n_rows, dtype=int)
    values, places = distinct(segment)
    texts = [as_text(value) or _EMPTY for value in values]
    spelling: dict[str, str] = {}
    for text in sorted(texts):
        spelling.setdefault(folded(text), text)
    if len(spelling) > MOST_SEGMENTS:
        raise OptionError(
            f"The segment takes {len(spelling):,} values, such as {listed(texts, 3)}, and the "
            f"limit is {MOST_SEGMENTS:,}. Name a column of a few fields or sites, and not of ids.",
            "segment",
        )
    place_of = {key: place for place, key in enumerate(spelling)}
    return list(spelling.values()), np.array([place_of[folded(text)] for text in texts])[places]


def misses_of(max_miss: Any, class_list: ClassList) -> Misses:
    """Return `max_miss` with each class spelt as in the list, and each key as a tuple of them."""
    if isinstance(max_miss, Mapping):
        max_miss = {_spelt(key, class_list): rate for key, rate in max_miss.items()}
    # One more entry, since people may give a class that the list lacks.
    misses = misses_by_class(max_miss, np.array([*class_list.names, None], dtype=object))
    if len(misses) > MOST_PROMISES:
        raise OptionError(
            f"max_miss would bound {len(misses):,} classes, and the limit is {MOST_PROMISES}. Name "
            "those that matter.",
            "max_miss",
        )
    return {key if isinstance(key, tuple) else (key,): rate for key, rate in misses.items()}


def _spelt(key: Any, class_list: ClassList) -> tuple[str, ...]:
    texts: Sequence[str] = list(map(as_text, key if isinstance(key, tuple | frozenset) else [key]))
    if unknown := [text for text in texts if text not in class_list.classes_of(texts)]:
        raise OptionError(
            f"max_miss names {unknown[0]!r}, which is not among the classes: "
            f"{listed(class_list.names)}. If the model never gives it, list all classes with "
            "classes= (--classes).",
            "max_miss",
        )
    return tuple(class_list.spelt(texts))
