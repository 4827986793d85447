"""Refuse rows that a column of ids shows to come in groups, where nobody named the groups.

Split or counted by rows, one patient's visits would earn a false certificate.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.special import chdtri

from demur._core.arrays import Floats, Ints, Labels, Matrix
from demur._core.frames import cells_of, column_names, non_numeric_columns, paired
from demur._core.repeats import FEW_READINGS
from demur._core.spelling import distinct, folded, texts_of
from demur._core.time_series import design_effect, within_classes
from demur._data.categories import MAX_CATEGORIES
from demur._data.encoders.text import is_empty
from demur._data.encoders.written import is_machine_made
from demur._data.matrices import separate_views
from demur._data.rows import Rows

_ID = re.compile(r"(.*[_. -])?(id|uuid|guid|hash|key|mrn)")
_CAMEL_CASE_ID = re.compile(r".*[a-z](Id|ID)")
_PERSON = re.compile(
    r"(patient|participant)|(patient|participant|subject|person)[_. -]?(id|no|nr|number|code|name)"
)
_FEWEST_IDS = 20  # fewer are taken as categories, such as sites
_FEWEST_PERSONS = 3
_JUDGED_CELLS = 200
_JUDGED_CLASSES = 20
_JUDGED_COLUMNS = 100
_BY_CHANCE = 1e-4  # that independent rows are refused for one column of ids
_LEAST_DESIGN_EFFECT = 1.1  # below which groups cost less than a tenth of the rows
_LEAST_CORRELATION = 0.1  # of one id's readings. Buyers' ages by product have 0.02, wearers 0.3


def is_named_as_id(name: str) -> bool:
    plain = folded(name)
    return bool(_ID.fullmatch(plain) or _PERSON.fullmatch(plain) or _CAMEL_CASE_ID.fullmatch(name))


def look_like_ids(cells: Labels) -> bool:
    """Whether the first cells are mostly hashes or addresses."""
    texts = [text for text in texts_of(cells[:_JUDGED_CELLS]) if text]
    return sum(map(is_machine_made, texts)) > len(texts) / 2


def id_columns_of(X: Any, rows: Rows, believe: Any = None) -> dict[str, Labels]:
    """Return the columns of X's frames that hold ids, in the order of the rows.

    There are none if the rows have groups. A column that is believed, or the segment, is not one.
    """
    if rows.group is not None:
        return {}
    believed = [believe] if np.isscalar(believe) else list(() if believe is None else believe)
    columns = {}
    for view, table in (separate_views(X) or {"": X}).items():
        header = column_names(table)
        if not header or view in believed:
            continue
        wordy = set(non_numeric_columns(table))
        for at, name in enumerate(header):
            if name in believed or name == rows.segment_column:
                continue
            if is_named_as_id(name) or (at in wordy and look_like_ids(cells_of(table, at))):
                columns[name] = cells_of(paired(table, rows.index, name), at)
    return columns


def refuse_hidden_groups(
    id_columns: Mapping[str, Labels],
    y: Ints,
    readings: Sequence[Matrix],
    outcomes: Iterable[Floats] = (),
    may_be_features: bool = False,
) -> None:
    """Refuse if the rows that share an id are more alike than other rows.

    Parameters
    ----------
    id_columns : dict of (rows,) arrays
    y : (rows,) class codes
    readings : list of (rows, columns) matrices
        They are compared within each class.
    outcomes : (rows,) arrays
        Such as whether a model is wrong.
    may_be_features : bool
        Whether `believe` would keep such a column as a category.
    """
    if not id_columns:
        return
    commonest = np.argsort(-np.bincount(y), kind="stable")[:_JUDGED_CLASSES]
    labels_and_outcomes = np.column_stack([y[:, None] == commonest, *outcomes]).astype(float)
    ranks = _ranks_of_measurements(readings, len(y))
    for name, cells in id_columns.items():
        ids, groups = distinct(texts_of(cells))
        rows = ~np.array([is_empty(str(one)) for one in ids])[groups]
        n_ids = len(np.unique(groups[rows]))
        fewest = _FEWEST_PERSONS if _PERSON.fullmatch(folded(name)) else _FEWEST_IDS
        if not fewest <= n_ids < rows.sum():
            continue
        groups = np.unique(groups[rows], return_inverse=True)[1]
        # Columns that are constant within each id matter only if its labels are alike too.
        varying = ranks[rows][:, _vary_within(ranks[rows], groups)]
        if _are_alike_within(labels_and_outcomes[rows], groups) or _are_alike_within(
            within_classes(varying, y[rows]), groups, _LEAST_CORRELATION
        ):
            raise ValueError(_refusal(name, n_ids, int(rows.sum()), may_be_features))


def _ranks_of_measurements(readings: Sequence[Matrix], n_rows: int) -> Floats:
    """Return the ranks of some columns, less those of few values, such as categories."""
    tables = [
        x[:, :: 1 + x.shape[1] // _JUDGED_COLUMNS] for x in readings if not sparse.issparse(x)
    ]
    table = np.hstack([np.empty((n_rows, 0)), *tables])
    table = table[:, :: 1 + table.shape[1] // _JUDGED_COLUMNS]
    table = table[:, [len(np.unique(column)) >= FEW_READINGS for column in table.T]]
    return (
        np.asarray(scipy.stats.rankdata(table, axis=0, nan_policy="omit")) if table.size else table
    )


def _vary_within(table: Floats, groups: Ints) -> Ints:
    """Return the columns that differ between some rows of one group."""
    order = np.argsort(groups, kind="stable")
    steps = np.diff(table[order], axis=0)[np.diff(groups[order]) == 0]
    return np.flatnonzero((np.abs(steps) > 0).any(axis=0))


def _are_alike_within(series: Floats, groups: Ints, least_correlation: float = 0) -> bool:
    """Whether some column's design effect matters, and is beyond chance.

    Among n independent rows, P pairs of which share a group, it has a mean of 1 and a variance of
    about 4P / n², like a chi-square over its n² / 2P degrees of freedom. In a column that is
    mostly one value, a few pairs that coincide can add that much, so two are allowed for.
    """
    sizes = np.bincount(groups)
    mates = sizes @ (sizes - 1) / len(groups)  # the other rows of a row's group, on average
    freedom = len(groups) / mates
    by_chance = chdtri(freedom, _BY_CHANCE / max(series.shape[1], 1)) / freedom
    limit = max(by_chance, _LEAST_DESIGN_EFFECT, 1 + least_correlation * mates)
    squares = np.nan_to_num(series - np.nan_to_num(series).mean(axis=0)) ** 2
    one_pair = 2 * squares.max(axis=0) / np.maximum(squares.sum(axis=0), 1e-300)
    return bool((design_effect(series, groups) > limit + 2 * one_pair).any())


def _refusal(name: str, n_ids: int, n_rows: int, may_be_features: bool) -> str:
    text = (
        f"The column {name!r} has {n_ids:,} ids in {n_rows:,} rows, and the rows of one id are "
        "alike. Taken as independent, they would earn a false certificate. If new rows will have "
        "other ids, as new patients do, give the column as groups= (--group). If the ids do not "
        "matter, drop it (--ignore)."
    )
    if may_be_features and n_ids <= MAX_CATEGORIES:
        text += " If it is an ordinary category, name it in believe= (--believe)."
    return text
