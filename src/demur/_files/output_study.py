"""Read the models' outputs and the labels that `demur reference` starts from."""

import glob
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._core.splits import hold_out_groups
from demur._core.time_series import Timeline
from demur._data.answer_columns import is_plain_score
from demur._data.source import ROLES, Source
from demur._files.answer_logs import (
    answer_dataset,
    answers_of,
    choose_answers,
    column_names_of,
    is_taken_as_truth,
)
from demur._files.dataset import Batch, Dataset, Pick
from demur._files.id_columns import reading_id_columns
from demur._files.inputs import Inputs
from demur._files.labels import as_classes_or_none, labelled_mask
from demur._files.outputs import ABSENT_MODEL, choose_classes, choose_outputs, find_outputs
from demur._files.roles import Sheet, check_roles_found

_INTEGER = re.compile(r"0|-?[1-9]\d{0,15}")


@dataclass(frozen=True)
class OutputStudy:
    batch: Batch
    is_labelled: Mask
    classes: list[Any] | None  # answers need none
    source: Source
    dataset: Dataset
    other_columns: list[str]  # of a log of answers

    def outputs(self) -> Any:
        """Return the outputs as `ModelReference` takes them."""
        if self.source.answers:
            return answers_of(self.batch, self.dataset, self.source.answers)
        return dict(self.batch.parts)

    def labels(self) -> Labels:
        """Return each row's class, or None."""
        hint = "" if self.source.answers else " Give each column's class, in order, with --classes."
        classes = None if self.classes is None else np.array(self.classes)
        return as_classes_or_none(self.batch.texts["label"], self.is_labelled, classes, hint)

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


def read_output_study(
    inputs: Inputs,
    classes: list[Any],
    logits: bool,
    prediction: str | None,
    confidence: str | None,
    has_labels: bool = True,
) -> OutputStudy:
    """Read the models' outputs and labels. Without `classes`, the files name them or have none."""
    if not has_labels:  # so a column "label" is the model's
        inputs = inputs.for_model(Source(label="truth"))
    known = ["label", "truth", *classes, *filter(None, (prediction, confidence))]
    sheets, source = inputs.sheets(known, logits=logits)
    picks = choose_answers(sheets, prediction, confidence)
    own_labels = [pick for pick in picks.values() if is_taken_as_truth(sheets, pick)]
    lacks_truth = own_labels or not any("label" in sheet.roles for sheet in sheets)
    has_truth = any(sheet.table.find("truth") is not None for sheet in sheets)
    if lacks_truth and has_truth and not inputs.source.label:
        told = replace(inputs, source=replace(inputs.source, label="truth"))
        return read_output_study(told, classes, logits, prediction, confidence)
    check_roles_found(sheets, **(source if has_labels else inputs.given or source).by_role)
    for pick in own_labels:
        _refuse_own_labels(
            sheets[pick.sheet], pick, is_told=bool(inputs.source.label and not confidence)
        )

    columns = None
    others = []
    if picks and not own_labels:
        others = _other_columns(sheets, picks)
        source = replace(
            source,
            answers=column_names_of(sheets, picks),
            ignore=[*source.ignore, *map(glob.escape, others)],
        )
        dataset = answer_dataset(sheets, picks, ROLES)
    else:
        picks, columns = choose_outputs(sheets)
        dataset = Dataset(sheets, dict(picks), ROLES, ABSENT_MODEL)
    if inputs.is_sample:
        dataset = reading_id_columns(dataset, inputs.asked_to_ignore)
    batch = dataset.whole()
    is_labelled = np.zeros(0, dtype=bool)
    labels = np.empty(0, dtype=object)
    if has_labels:
        is_labelled = labelled_mask(batch, [*classes, *(columns or [])])
        labels = batch.texts["label"][is_labelled]
    if not source.answers:
        width = len(next(iter(picks.values())).columns)
        classes = choose_classes(classes, columns, width, labels)
        find_outputs(sheets, list(picks), columns, classes)  # refuses another class's lone column
    if classes and all(map(_INTEGER.fullmatch, classes)):
        classes = dataset.as_stored("label", np.array(classes)).tolist()
    source = replace(source, class_columns=columns)
    return OutputStudy(batch, is_labelled, classes or None, source, dataset, others)


def _refuse_own_labels(sheet: Sheet, pick: Pick, is_told: bool) -> None:
    """Refuse a column of labels that may be the model's own.

    It passes only if the user named it as true, and the score beside it may be a class's.
    """
    label, score = (sheet.table.columns[pick.columns[at]] for at in (0, -1))
    way_out = "Give the true ones with --labels FILE or --label COLUMN, or use `demur review`."
    if is_plain_score(score) or label == score:
        raise ValueError(
            f"{sheet.table.place}: the column {label!r} holds the model's own labels. {way_out}"
        )
    if not is_told:
        raise ValueError(
            f"{sheet.table.place}: the column {label!r} could hold the model's own labels, with "
            f"{score!r} as how sure it was. {way_out} Or it could hold the true ones, with "
            f"{score!r} as the probability of the second class: then give --label {label}."
        )


def _other_columns(sheets: list[Sheet], picks: dict[str, Pick]) -> list[str]:
    """Return the columns of a log that hold no answer, no score and no role."""
    used = {(pick.sheet, column) for pick in picks.values() for column in pick.columns}
    return [
        sheet.table.columns[column]
        for number, sheet in enumerate(sheets)
        for column in sheet.features
        if (number, column) not in used
    ]
