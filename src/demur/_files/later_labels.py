"""Read the true labels that come for rows which were decided before."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.labels import UNLABELLED, is_open, outcome_codes
from demur._data.source import ROLES
from demur._files.dataset import Dataset, one_label_each
from demur._files.inputs import Inputs
from demur._files.roles import Sheet, assign_roles, check_roles_found

_RIVAL = "column "  # the role of another column that could hold the labels
_NARROW_FILE = 20  # columns


def read_labels(
    inputs: Inputs, named: str | None, usual_ids: Sequence[str], needs_ids: bool
) -> tuple[str, dict[str, Labels]]:
    """Return the file's place, and its labels with their ids and groups where it has them."""
    source = replace(inputs.source, id=inputs.source.id or usual_ids[0])
    tables = replace(inputs, source=source).label_tables()
    has = tables[0].find
    if not (inputs.given and inputs.given.id):
        source = replace(
            source, id=next((n for n in (source.id, *usual_ids) if has(n) is not None), source.id)
        )
    if named is None and has(source.label) is None:
        source = replace(source, label=None)
    sheets, source = assign_roles([], tables, source, is_told=named is not None)
    if needs_ids:
        check_roles_found(sheets, id=source.id)
    roles = sheets[0].roles
    # The rows of a ledger's export are told apart by their numbers, also where ids repeat.
    has_numbers = has("stream_row") not in (None, roles.get("id"))
    if has_numbers:
        roles["stream_row"] = has("stream_row") or 0
    rivals = [] if named or len(sheets) > 1 else _rival_columns(sheets[0])
    roles |= {_RIVAL + tables[0].columns[column]: column for column in rivals}
    dataset = Dataset(sheets, {}, [*ROLES, *roles], never_empty=["id"], has_unique_ids=False)
    batch = dataset.whole()
    if len(sheets) == 1 and "id" in batch.texts:
        rows = np.concatenate([block.rows for block in sheets[0].table.read([], [roles["id"]])])
        batch = batch.take(one_label_each(sheets[0], batch.texts, rows))
    return sheets[0].table.place, batch.texts


def read_ids(inputs: Inputs) -> Labels:
    """Return the ids in a table, or in a bare list of them."""
    names = list(filter(None, (inputs.source.id, "id")))
    (table, *_) = inputs.tables(names)
    column = next((at for name in names if (at := table.find(name)) is not None), None)
    if column is None and len(table.columns) > 1:
        raise ValueError(
            f"{table.place} has the columns {listed(table.columns)}. Name the ids with --id."
        )
    ids = [block.texts[:, 0] for block in table.read([], [column or 0])]
    if column is None and table.named:  # what seemed a header may be the first id
        ids.insert(0, np.array(table.columns, dtype=object))
    every = np.concatenate(ids)
    return np.asarray(every[every != ""])


def _rival_columns(sheet: Sheet) -> list[int]:
    """Return the other columns of a narrow file whose labels are in a column `label`."""
    table = sheet.table
    if table.find("label") != sheet.roles.get("label") or len(table.columns) > _NARROW_FILE:
        return []
    taken = {*sheet.roles.values(), *table.nameless}
    return [column for column in range(len(table.columns)) if column not in taken]


def has_rival_columns(texts: dict[str, Labels]) -> bool:
    return any(role.startswith(_RIVAL) for role in texts)


def refuse_echoed_labels(
    place: str, texts: dict[str, Labels], said: Labels, classes: Labels
) -> None:
    """Refuse a column that only repeats what the model `said`, beside one that disputes it."""
    rows = (said != "") & (texts["label"] != "")
    if (
        not rows.any()
        or np.not_equal(
            *outcome_codes(said[rows], texts["label"][rows], classes, ClassList.of_classes(classes))
        ).any()
    ):
        return
    for role in (role for role in texts if role.startswith(_RIVAL)):
        model_codes, codes = outcome_codes(
            said[rows], texts[role][rows], classes, ClassList.of_classes(classes)
        )
        answered = codes != UNLABELLED
        # Where any answer may come, a column of labels is one that often agrees with the model.
        is_class = codes < len(classes) - is_open(classes)
        names_classes = answered.any() and is_class[answered].mean() > (
            0.1 if is_open(classes) else 0.5
        )
        if names_classes and (codes != model_codes)[answered].any():
            raise ValueError(
                f"{place}: the column 'label' repeats what the model said, and "
                f"{role.removeprefix(_RIVAL)!r} holds other labels. Name the true ones with "
                "--label."
            )
