"""Look through categorical columns for values whose rows fare worse than the bound."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtrc

from demur._core.arrays import Ints, Labels, Mask, dense
from demur._core.frames import cells_of, column_names, is_frame, non_numeric_columns
from demur._core.spelling import distinct, texts_of
from demur._core.splits import one_per_group
from demur._data.categories import MAX_CATEGORIES
from demur._data.layout import Layout
from demur._data.rows import Rows
from demur._gate.guarantees.base import percent

_FALSE_LEAD = 0.05  # the chance of any, over all values that were tried


@dataclass(frozen=True)
class SubgroupErrors:
    bound: float
    n_values: int
    leads: list[dict[str, Any]]  # `column`, `value`, `accepted` and `errors`, the surest first

    @property
    def lines(self) -> list[str]:
        if not self.leads:
            return []
        return [
            f"A measurement, and no guarantee: of {self.n_values:,} values in categorical columns, "
            f"these have more than {percent(self.bound)} errors, beyond what chance and the search "
            "explain.",
            *(
                f"{lead['column']} = {lead['value']}: {lead['errors']:,} of {lead['accepted']:,} "
                f"accepted rows are wrong ({lead['errors'] / lead['accepted']:.1%})."
                for lead in self.leads[:6]
            ),
            "To bound each value of a column, certify with segment= (--segment).",
        ]


def text_columns_of(X: Any) -> dict[str, Labels]:
    """Return a frame's columns that hold no numbers."""
    names = column_names(X) if is_frame(X) else None
    if not names:
        return {}
    return {names[at]: texts_of(cells_of(X, at)) for at in non_numeric_columns(X)}


def categorical_columns(
    layout: Layout, rows: Rows, others: Mapping[str, Labels]
) -> dict[str, Labels]:
    """Return `others`, and the model's own categories."""
    columns = dict(others)
    coded = {at: (name, levels) for at, (name, levels) in enumerate(layout.table_columns) if levels}
    table = dense(layout.table(rows)[:, list(coded)]) if coded else np.empty((0, 0))
    for codes, (name, levels) in zip(table.T, coded.values(), strict=True):
        words = np.array([*levels, ""], dtype=object)[np.nan_to_num(codes, nan=-1).astype(int)]
        columns.setdefault(name, words)
    return columns


def subgroup_errors(
    columns: Mapping[str, Labels], accepted: Mask, wrong: Mask, bound: float, groups: Labels | None
) -> SubgroupErrors:
    """Search the columns for values whose accepted rows pass the bound beyond chance.

    `accepted` holds only for rows that have a label. Of a group, one random row counts.
    """
    rows: Ints = np.arange(len(accepted))
    if groups is not None:
        rows = one_per_group(distinct(groups)[1], np.random.default_rng(0))
    rows = rows[accepted[rows]]
    tried = []
    for name, column in columns.items():
        values, places = distinct(column[rows])
        if 1 < len(values) <= MAX_CATEGORIES:
            counts = (
                np.bincount(places).tolist(),
                np.bincount(places, wrong[rows]).astype(int).tolist(),
            )
            tried += [
                (bdtrc(errors - 1, size, bound), name, str(value) or "(empty)", size, errors)
                for value, size, errors in zip(values, *counts, strict=True)
            ]
    keys = ("column", "value", "accepted", "errors")
    leads = [
        dict(zip(keys, value[1:], strict=True))
        for value in sorted(tried)
        if value[0] <= _FALSE_LEAD / len(tried)
    ]
    return SubgroupErrors(bound, len(tried), leads)
