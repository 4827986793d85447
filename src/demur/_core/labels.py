"""Labels as the codes of a model's classes.

A model that gives answers has an *open* list of classes. It names only the few that the gate treats
by themselves, and ends in some entries None. Their codes stand for the other answers of a row,
whatever these are, and the last one for a true label that is none of them. So a row is right if
its two codes are equal, and nothing grows with the number of answers that there are.
"""

from collections.abc import Collection
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Ints, Labels, Mask
from demur._core.checks import as_labels, check_column, listed
from demur._core.class_list import ClassList
from demur._core.notes import warn
from demur._core.spelling import (
    as_text,
    is_missing,
    matched_answers,
)

UNLABELLED = -1  # in place of a class's code
ANY_OTHER = "any other"  # what a certificate calls the answers that it does not name


def known_labels(y: ArrayLike) -> tuple[Labels, Mask]:
    """Return the labels that are not None or NaN, and which rows have them."""
    labels = as_labels(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels.ravel()
    if labels.ndim != 1 or labels.dtype.kind not in "fO":
        return labels, np.ones(len(np.atleast_1d(labels)), dtype=bool)
    known = np.array([not is_missing(label) for label in labels.tolist()], dtype=bool)
    if not known.any():
        raise ValueError("No row has a label: y is missing in every one.")
    return check_column("y", labels[known], int(known.sum())), known


def encode_labels(y: ArrayLike, classes: Labels, n_rows: int) -> Ints:
    labels = check_column("y", y, n_rows).tolist()
    position = {label: k for k, label in enumerate(classes.tolist())}
    texts = set(labels)
    # A class read from a file is text, where the same label in Python is a number.
    strangers = (as_text(label) for label in texts if label not in position)
    spelt = matched_answers(strangers, classes.tolist())
    position = {label: position.get(label, spelt.get(as_text(label), -1)) for label in texts}
    codes = np.array([position[label] for label in labels], dtype=int)
    if (codes < 0).any():
        row = int(codes.argmin())
        raise ValueError(
            f"The label {labels[row]!r} in row {row} is not one of the model's classes: "
            f"{listed(classes.tolist())}."
        )
    return codes


def encode_some_labels(y: ArrayLike, classes: Labels, n_rows: int) -> Ints:
    """Like `encode_labels`, with UNLABELLED for a row that has none."""
    labels, known = known_labels(y)
    if known.all():
        return encode_labels(labels, classes, n_rows)
    # Filled up, so that an error names a row by its own number.
    filled = labels[np.maximum(np.cumsum(known) - 1, 0)]
    return np.where(known, encode_labels(filled, classes, n_rows), UNLABELLED)


def is_open(classes: Labels) -> bool:
    return classes[-1] is None


def named_classes(classes: Labels) -> list[Any]:
    return [label for label in classes.tolist() if label is not None]


def named_codes(texts: Labels, named: list[object]) -> Ints:
    """Return each text's place among the named classes, or else their number."""
    if not named:
        return np.zeros(len(texts), dtype=int)
    cells = texts.tolist()
    code_of = matched_answers(cells, named)
    return np.fromiter(map(code_of.get, cells, repeat(len(named))), int, len(cells))


def outcome_codes(
    said: Labels, truth: Labels, classes: Labels, class_list: ClassList
) -> tuple[Ints, Ints]:
    """Return the codes of what a model said and of the true labels. Both come as text."""
    named = named_classes(classes)
    said_codes = listed_codes(said, named, class_list)
    truth_codes = listed_codes(truth, named, class_list)
    if is_open(classes):
        is_other = (truth_codes == len(named)) & ~class_list.same(said, truth)
        truth_codes[is_other] = len(classes) - 1
    else:
        said_codes[said == ""] = UNLABELLED
    truth_codes[truth == ""] = UNLABELLED
    return said_codes, truth_codes


def listed_codes(texts: Labels, named: list[object], class_list: ClassList) -> Ints:
    """Return each text's place among the named classes, by the class list, or else their number."""
    if not named:
        return np.zeros(len(texts), dtype=int)
    code_of = {key: code for code, key in enumerate(class_list.keys(map(str, named)))}
    keys = class_list.keys(texts.tolist())
    return np.fromiter(map(code_of.get, keys, repeat(len(named))), int, len(keys))


def labels_as_classes(labels: Labels, class_list: ClassList, classes: Labels) -> Labels:
    """Return labels that only measure a model, each spelt as its class, and "" for none."""
    texts = class_list.spelt(class_list.without_gaps(labels.tolist()))
    strange = sorted(text[:40] for text in set(texts.tolist()) - {"", *class_list.names})
    if strange and not is_open(classes):
        warn(
            f"The label {listed(strange)} is none of the model's classes, so its rows count as "
            "wrong. If it is misspelt, label them again."
        )
    return texts


def has_label(labels: Labels, classes: Collection[object]) -> Mask:
    """Return the rows whose label is not empty, nor a word for a gap that is no class."""
    return np.asarray(ClassList.of_classes(classes).without_gaps(labels.tolist()) != "")
