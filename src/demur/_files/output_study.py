"""Read the models' outputs and the labels that `demur reference` starts from."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._core.labels import has_label
from demur._core.splits import hold_out_groups
from demur._core.time_series import Timeline
from demur._data.source import ROLES, Source
from demur._files.dataset import Batch, Dataset
from demur._files.inputs import Inputs
from demur._files.labels import as_classes_or_none, labelled_mask
from demur._files.outputs import (
    ABSENT_MODEL,
    answer_column_names,
    answers_or_outputs,
    choose_answers,
    choose_classes,
    choose_outputs,
    find_outputs,
    reading_answers,
    refuse_own_answers_as_truth,
)
from demur._files.roles import check_roles_found

_INTEGER = re.compile(r"0|-?[1-9]\d{0,15}")


@dataclass(frozen=True)
class OutputStudy:
    batch: Batch
    is_labelled: Mask
    classes: list[Any]
    source: Source
    dataset: Dataset

    def outputs(self) -> Any:
        """Return them as `ModelReference` takes them."""
        return answers_or_outputs(self.batch.parts, np.array(self.classes), self.source)

    def labels(self) -> Labels:
        """Return each row's class, or None."""
        hint = " Give each column's class, in order, with --classes."
        return as_classes_or_none(
            self.batch.texts["label"], self.is_labelled, np.array(self.classes), hint
        )

    def take(self, rows: Mask) -> "OutputStudy":
        return replace(
            self, batch=self.batch.take(np.flatnonzero(rows)), is_labelled=self.is_labelled[rows]
        )

    def rows_to_fit_on(self, share: float, seed: int) -> Mask:
        """Return the earliest rows of a log, or else random ones. A group stays together."""
        n_rows = len(self.is_labelled)
        units = self.batch.texts.get("group", np.arange(n_rows))
        times = self.batch.times(self.source)
        if times is not None:
            return Timeline.of(times, np.zeros(n_rows, dtype=int), units).positions < share
        n_units = max(1, int(share * len(np.unique(units))))
        return hold_out_groups(units, n_units, np.random.default_rng(seed))


def read_output_study(inputs: Inputs, classes: list[Any], logits: bool) -> OutputStudy:
    """`classes` may be empty: then the files name them."""
    sheets, source = inputs.sheets(["label", *classes], logits=logits)
    check_roles_found(sheets, **source.by_role)
    columns = None
    if picks := choose_answers(sheets):
        refuse_own_answers_as_truth(sheets, picks)
        source = replace(source, answers=answer_column_names(sheets, picks))
        labels = Dataset(sheets, {}, ["label"]).whole().texts["label"]
        classes = classes or sorted(set(labels[has_label(labels, ())].tolist()))
        sheets = reading_answers(sheets, picks, classes)
    else:
        picks, columns = choose_outputs(sheets)

    dataset = Dataset(sheets, dict(picks), ROLES, ABSENT_MODEL)
    batch = dataset.whole()
    is_labelled = labelled_mask(batch, [*classes, *(columns or [])])
    if not source.answers:
        width = len(next(iter(picks.values())).columns)
        classes = choose_classes(classes, columns, width, batch.texts["label"][is_labelled])
        find_outputs(sheets, list(picks), columns, classes)  # refuses another class's lone column
    if all(map(_INTEGER.fullmatch, classes)):
        classes = dataset.as_stored("label", np.array(classes)).tolist()
    return OutputStudy(batch, is_labelled, classes, replace(source, class_columns=columns), dataset)
