"""Check labels that were read as text, and match them with a model's classes."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._tables.dataset import Rows
from demur._tables.formats.cells import is_number
from demur._tables.limits import MAX_CLASSES
from demur._tables.table import as_text, folded


def labelled(rows: Rows) -> Rows:
    """Leave out the rows that a join found no label for."""
    known = rows.texts["label"] != ""
    return rows if known.all() else rows.take(np.flatnonzero(known))


def _meaning(label: str) -> str:
    """Return one spelling for 1, 1.0 and 1e0, and for Cat and cat. Codes like 007 keep theirs."""
    if is_number(label) and not label.isdecimal():
        value = float(label.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        return as_text(value) if value.is_integer() else label
    return folded(label)


def check_training_labels(labels: Labels) -> None:
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels.tolist()):
        spellings[_meaning(label)].append(label)
    if len(spellings) > MAX_CLASSES or len(spellings) > max(20, 0.8 * len(labels)):
        raise ValueError(
            f"The {len(labels)} labels take {len(spellings)} different values. Check --label: it "
            f"must name classes, at most {MAX_CLASSES:,}, not ids or measurements."
        )
    if rare := [label for label, count in Counter(labels.tolist()).items() if count == 1]:
        warnings.warn(f"Only one row has the label {listed(rare)}. Is it misspelt?", stacklevel=1)
    for own in spellings.values():
        if len(own) > 1 and is_number(own[0]):
            raise ValueError(f"The labels {listed(own)} are one number. Spell it one way.")
        if len(own) > 1:
            warnings.warn(f"The labels {listed(own)} are taken as different classes.", stacklevel=1)


def matched(labels: Sequence[str] | Labels, classes: Labels) -> dict[str, int]:
    """Return the position among the classes of each label that stands for exactly one."""
    exact = {str(label): k for k, label in enumerate(classes.tolist())}
    meanings = defaultdict(list)
    for name, k in exact.items():
        meanings[_meaning(name)].append(k)
    found = {own: [exact[own]] if own in exact else meanings[_meaning(own)] for own in set(labels)}
    return {label: own[0] for label, own in found.items() if len(own) == 1}


def as_classes(labels: Labels, classes: Labels, hint: str = "") -> Labels:
    position = matched(labels, classes)
    for row, label in enumerate(labels, 1):
        if label not in position:
            raise ValueError(
                f"The label {label!r} of data row {row} is not one of the classes: "
                f"{listed(classes.tolist())}.{hint}"
            )
    return np.asarray(classes[[position[label] for label in labels]])
