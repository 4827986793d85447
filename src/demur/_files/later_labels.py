"""Read the true labels that come for rows which were decided before."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.spelling import folded
from demur._core.verdicts import verdict_of
from demur._data.source import ROLES
from demur._files.dataset import Dataset
from demur._files.inputs import Inputs
from demur._files.roles import Sheet, assign_roles

_OTHER = "column "  # begins the role of a column that has none
_MOST_OTHERS = 60  # of a wide file, the first and the last half as many are read
_NAME_COLUMNS = ("by", "labeller", "labeler", "annotator", "reviewer", "labelled_by")
# Wider than for a log's columns, since a name only matters where its cells contradict a label.
_ASKS_FOR_A_VERDICT = re.compile(r"correct|verdict|agree|approv|valid|right|\bok\b|accept\b")
_LIST_OF_ONE = re.compile(r"""\[\s*(?:"([^"\\]*)"|'([^'\\]*)')?\s*\]""")
_FREE_AGREEMENT = 0.1  # of a column's cells with the model's answers, for it to hold answers too


@dataclass(frozen=True)
class LabelFile:
    """A file of later labels, with each column as text."""

    place: str
    rows: Ints  # as the user counts them
    label_column: str
    labels: Labels
    id_column: str | None
    ids: Labels | None
    stream_rows: Labels | None
    groups: Labels | None
    others: dict[str, Labels]  # the columns that have no role, and are not ignored

    def take(self, rows: Mask | Ints) -> "LabelFile":
        columns: dict[str, Any] = {
            name: cells[rows] for name, cells in vars(self).items() if isinstance(cells, np.ndarray)
        }
        others = {name: cells[rows] for name, cells in self.others.items()}
        return replace(self, **columns, others=others)

    def out_of_lists(self, answers: Iterable[str]) -> "LabelFile":
        """Read ["cat"] as cat and [] as empty, as tools write them, unless answers are lists."""
        if any(answer.startswith("[") for answer in answers):
            return self
        cells = self.labels.tolist()
        matches = filter(None, map(_LIST_OF_ONE.fullmatch, set(cells)))
        bare = {match[0]: match[1] or match[2] or "" for match in matches}
        return replace(self, labels=np.array([bare.get(c, c) for c in cells], dtype=object))

    def name_column(self, by: str | None, known: Collection[str]) -> str | None:
        """Return the column of labellers' names: the one that `by` names, or else a usual one.

        `known` has the columns that demur itself wrote, which hold no names.
        """
        columns = {folded(name): name for name in self.others if name not in known}
        if "final_label" in columns:  # a whole export, whose labelled_by is not who changed it
            columns.pop("labelled_by", None)
        wanted = (folded(by or ""), *_NAME_COLUMNS)
        return next((columns[name] for name in wanted if name in columns), None)

    def check_nothing_passed_over(
        self, answers: Labels, class_list: ClassList, known: Collection[str], is_named: bool
    ) -> None:
        """Refuse if another column may hold verdicts, or the labels that people really gave.

        `answers` has what the model said of each row, or "". `known` has the columns that demur
        itself wrote, and `is_named` says that the user named the column of labels.
        """
        has_both = (answers != "") & (self.labels != "")
        confirms = has_both & class_list.same(self.labels, answers)
        only_confirms = bool(confirms.any() and confirms[has_both].all())
        # Such a column may be the model's own answers, which a tool has carried along.
        is_echo = only_confirms and folded(self.label_column) != "truth"
        is_own = "why_referred" in self.others  # then `accepted` and `audit` are the gate's
        for name, cells in self.others.items():
            if name in known or (is_own and name in ("accepted", "audit", "label")):
                continue
            if is_echo and not is_named and _disputes_answers(cells, answers, class_list):
                raise ValueError(
                    f"{self.place}: the column {self.label_column!r} repeats what the model said, "
                    f"and {name!r} holds other labels. Name the true ones with --label."
                )
            may_be_yes_or_no = is_echo or bool(_ASKS_FOR_A_VERDICT.search(folded(name)))
            verdicts = _verdicts_in(cells, class_list, may_be_yes_or_no)
            is_lost = np.array([v is False for v in verdicts], dtype=bool) & confirms
            is_lost |= np.array([v is not None for v in verdicts], dtype=bool) & (self.labels == "")
            if is_lost.any():
                at = int(is_lost.argmax())
                raise ValueError(
                    f"{self.place}: the column {name!r} holds verdicts, such as {cells[at]!r} in "
                    f"row {self.rows[at]}, which the labels in {self.label_column!r} do not show. "
                    "A verdict does not say what is true. Put each row's true label in a column "
                    f"'truth', and leave it empty where that is unknown. Or give --ignore {name}."
                )


def _verdicts_in(cells: Labels, class_list: ClassList, may_be_yes_or_no: bool) -> list[bool | None]:
    """Return whether each cell approves, or only None if the column is none of verdicts."""
    words = set(cells.tolist()) - {""}
    verdicts = {word: verdict_of(word, may_be_yes_or_no) for word in words if len(word) < 20}
    n_verdicts = sum(verdicts.get(cell) is not None for cell in cells.tolist())
    are_classes = not class_list.is_free and len(class_list.classes_of(words)) == len(words)
    if are_classes or 2 * n_verdicts <= (cells != "").sum():
        return [None] * len(cells)
    return [verdicts.get(cell) for cell in cells.tolist()]


def _disputes_answers(cells: Labels, answers: Labels, class_list: ClassList) -> bool:
    """Whether a column holds classes, of which some are not what the model said."""
    rows = (cells != "") & (answers != "")
    if not rows.any():
        return False
    agrees = class_list.same(cells[rows], answers[rows])
    if class_list.is_free:
        return bool(_FREE_AGREEMENT < agrees.mean() < 1)
    is_class = np.isin(cells[rows], list(class_list.classes_of(cells[rows].tolist())))
    return bool(is_class.mean() > 0.5 and not agrees.all())


def read_labels(inputs: Inputs, named: str | None) -> LabelFile:
    """Read `inputs.labels`. `named` is the column of labels, if the user named it."""
    source = replace(inputs.source, id=inputs.source.id or "id")
    tables = replace(inputs, source=source).label_tables()
    place_of = tables[0].find
    is_id_named = bool(inputs.given and inputs.given.id)
    if place_of(source.id) is None and not is_id_named:
        source = replace(source, id="id")
    if named is None and place_of("truth") is not None:
        source = replace(source, label="truth")
    elif named is None and place_of(source.label) is None:
        source = replace(source, label=None)
    # Not what the model ignored: that may be what reviewers saw.
    ignored = {at for pattern in inputs.asked_to_ignore for at in tables[0].matching(pattern)}
    sheets, source = assign_roles([], tables, source, is_told=named is not None)
    sheet = sheets[0]
    if (at := place_of("stream_row")) is not None:
        sheet.roles["stream_row"] = at
    for role in ("id", "stream_row"):
        is_twice = role == "id" and sheet.roles.get("id") == sheet.roles.get("stream_row")
        if sheet.roles.get(role) in ignored or (is_twice and role in sheet.roles):
            del sheet.roles[role]
    if is_id_named and place_of(source.id) is None:
        raise ValueError(
            f"There is no id column {source.id!r}: {sheet.table.place} has the columns "
            f"{listed(sheet.table.columns)}."
        )
    others = [] if len(sheets) > 1 else _other_columns(sheet, ignored)
    sheet.roles.update({_OTHER + sheet.table.columns[column]: column for column in others})
    dataset = Dataset(sheets, {}, [*ROLES, *sheet.roles], never_empty=[], has_unique_ids=False)
    texts = dataset.whole().texts
    rows = np.arange(1, len(texts["label"]) + 1)
    if len(sheets) == 1:
        blocks = sheet.table.read([], [sheet.roles["label"]])
        rows = np.concatenate([block.rows for block in blocks])
    labelled = next(sheet for sheet in sheets if "label" in sheet.roles)
    return LabelFile(
        place=sheet.table.place,
        rows=rows,
        label_column=labelled.table.columns[labelled.roles["label"]],
        labels=texts["label"],
        id_column=sheet.table.columns[sheet.roles["id"]] if "id" in sheet.roles else None,
        ids=texts.get("id"),
        stream_rows=texts.get("stream_row"),
        groups=texts.get("group"),
        others={r.removeprefix(_OTHER): x for r, x in texts.items() if r.startswith(_OTHER)},
    )


def _other_columns(sheet: Sheet, ignored: set[int]) -> list[int]:
    roles = {at for role, at in sheet.roles.items() if role in ("id", "label", "stream_row")}
    taken = {*roles, *ignored, *sheet.table.nameless}
    others = [column for column in range(len(sheet.table.columns)) if column not in taken]
    half = _MOST_OTHERS // 2
    return others if len(others) <= _MOST_OTHERS else others[:half] + others[-half:]
