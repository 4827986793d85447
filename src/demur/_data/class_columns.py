"""The columns beside a model's answers that hold a class's own probability, as prob_CLASS does."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, Mask
from demur._core.checks import RowError
from demur._core.frames import cells_of, column_names, is_frame
from demur._core.spelling import folded
from demur._data.answers import PAST_RANGE, Answers, number_in_cell

_LONGEST_NAME = 200
_SAYS_PROBABILITY = re.compile(r"prob|^p[\W_]*$")
_SAYS_OUTPUT = re.compile(r"score|conf|pred|softmax|^$")  # where several classes have a column

Readers = Mapping[str, Callable[[], Labels]]  # by column, what gives its cells


def columns_named_by_class(
    names: Iterable[str], classes: Collection[str]
) -> Iterator[dict[str, str]]:
    """Yield each family of columns that are named as classes' probabilities, the widest first.

    >>> list(columns_named_by_class(["prob_a", "prob_b", "prob_z", "true_a", "true_b"], ["a", "b"]))
    [{'prob_a': 'a', 'prob_b': 'b', 'prob_z': 'z'}]
    """
    names = [name for name in names if len(name) <= _LONGEST_NAME]
    class_of = {folded(name): name for name in classes if name}
    class_of |= {name: name for name in classes if name}  # so that a and A stay apart
    fitting = defaultdict[tuple[str, str], dict[str, str]](dict)
    for name in names:
        for before, middle, after in _pieces_of(name):
            if known := class_of.get(middle) or class_of.get(folded(middle)):
                fitting[before, after][name] = known
    # Of two that are as wide, prob_ with the class -1 goes before prob_- with the class 1.
    by_width = sorted(fitting.items(), key=lambda pair: (-len(pair[1]), len("".join(pair[0]))))
    for (before, after), found in by_width:
        # Under another name, such as true_ or votes_, they may hold the labels.
        is_named_so = _SAYS_PROBABILITY.search(folded(before + after))
        if not (is_named_so or (len(found) > 1 and _SAYS_OUTPUT.search(folded(before + after)))):
            continue
        pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
        rest = filter(None, map(pattern.fullmatch, names)) if before or after else ()
        yield {match[0]: match[1] for match in rest} | found


def _pieces_of(name: str) -> Iterator[tuple[str, str, str]]:
    """Yield each way to cut a name in three, other than within a word or a number."""
    ends = (piece.end() for piece in re.finditer(r"[^\W\d_]+|\d+|.", name))
    for start, end in combinations([0, *ends], 2):
        middle = name[start:end]
        if middle == middle.strip():
            yield name[:start], middle, name[end:]


def columns_beside(outputs: Any, main_part: Any) -> Readers:
    """Return the columns that came with the main model's answers: in one table, or in its own."""
    table = outputs if is_frame(outputs) else main_part
    if is_frame(table):
        return {n: partial(cells_of, table, at) for at, n in enumerate(column_names(table) or [])}
    beside = main_part.beside if isinstance(main_part, Answers) else {}
    return {name: partial(np.asarray, cells) for name, cells in beside.items()}


def probabilities_in(name: str, cells: Labels) -> Floats:
    """Return a column as numbers from 0 to 1, with NaN for an empty cell."""
    place = f"The column {name!r}"
    if cells.dtype.kind not in "fiub":
        cells = np.array([number_in_cell(cell, place, row) for row, cell in enumerate(cells)])
    values = cells.astype(float)
    if (outside := np.abs(values - 0.5) > 0.5 + PAST_RANGE).any():
        row = int(outside.argmax())
        raise RowError(place, row, f"the probability {values[row]:g} is not between 0 and 1.")
    return np.asarray(values.clip(0, 1))


def columns_of_sets(
    readers: Readers, sets: Sequence[Sequence[str]], classes: Collection[str], needed: Mask
) -> list[list[str]]:
    """Return the probability columns of each set of classes, or none unless all have theirs.

    They must be filled in the `needed` rows. A limit that was set on gaps would not hold for later
    rows that have none.
    """

    def is_usable(name: str) -> bool:
        try:
            values = probabilities_in(name, readers[name]())[needed]
        except RowError:
            return False
        is_one_hot = np.isin(values, (0, 1)).all()  # as true labels are, and no probabilities
        return not (is_one_hot or np.isnan(values).any())

    for family in columns_named_by_class(readers, classes):
        column_of = {label: name for name, label in family.items()}
        if all(label in column_of and is_usable(column_of[label]) for own in sets for label in own):
            return [[column_of[label] for label in own] for own in sets]
    return []
