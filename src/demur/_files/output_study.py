"""Read the models' outputs and the labels that `demur review` and `demur reference` start from."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, Mask, dense
from demur._core.spelling import folded
from demur._core.splits import hold_out_groups
from demur._core.time_series import Timeline
from demur._data.answer_columns import is_plain_score
from demur._data.source import ROLES, Source
from demur._files.answer_logs import (
    answer_dataset,
    answer_role,
    answers_of,
    choose_answers,
    column_names_of,
    is_taken_as_truth,
    lone_column_of_scored_answers,
    reading_probabilities,
    with_lists_of_one_unwrapped,
)
from demur._files.dataset import Batch, Dataset, Pick
from demur._files.id_columns import reading_id_columns
from demur._files.inputs import Inputs
from demur._files.labels import as_classes_or_none, labelled_mask
from demur._files.log_columns import (
    holds_verdicts,
    probability_columns,
    refuse_verdicts,
    rivals_error,
    rivals_of,
    sample_of,
    with_probabilities_alone,
)
from demur._files.log_errors import NAME_THE_ANSWER, unreadable_log_error
from demur._files.outputs import ABSENT_MODEL, choose_classes, choose_outputs, find_outputs
from demur._files.roles import Sheet, check_roles_found, named_columns
from demur._files.table import Block

_INTEGER = re.compile(r"0|-?[1-9]\d{0,15}")


@dataclass(frozen=True)
class LogFlags:
    """What the user said of a log's columns, beside the `Source`."""

    classes: list[Any] = field(default_factory=list)
    logits: bool = False
    prediction: str | None = None
    confidence: str | None = None
    shown: Sequence[str] = ()


@dataclass(frozen=True)
class OutputStudy:
    batch: Batch
    is_labelled: Mask
    classes: list[Any] | None  # answers need none
    source: Source
    dataset: Dataset
    flags: LogFlags  # with the column that was found for the answers, if a model must be told it
    context_columns: list[str]  # the others, which reviewers may see
    probability_columns: dict[str, str]  # by class, those beside the first model's answers

    def outputs(self) -> Any:
        """Return the outputs as `ModelReference` takes them."""
        if self.source.answers:
            return answers_of(self.batch, self.dataset, self.source.answers)
        return dict(self.batch.parts)

    def probabilities(self) -> dict[str, Floats]:
        """Read the probability columns beside a lone file's answers, by class."""
        sheets = self.dataset.sheets
        if len(sheets) > 1 or not self.probability_columns:
            return {}
        columns = named_columns(sheets[0], list(self.probability_columns.values()))
        numbers = Block.joined(list(sheets[0].table.read(columns, []))).numbers
        return dict(zip(self.probability_columns, dense(numbers).T, strict=True))

    def with_probabilities(self) -> "OutputStudy":
        """Return the study with the probability columns among its answers' `outputs`."""
        if not self.probability_columns:
            return self
        first = next(iter(self.dataset.picks))
        dataset = reading_probabilities(self.dataset, first, self.probability_columns.values())
        return replace(self, batch=replace(self.batch, parts=dataset.whole().parts))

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


def read_output_study(inputs: Inputs, flags: LogFlags, has_labels: bool = True) -> OutputStudy:
    """Read the models' outputs and labels. Without classes, the files name them or have none."""
    sheets, source, flags, picks = _open_log(inputs, flags, has_labels)
    classes = flags.classes
    columns = None
    if picks:
        others = _other_columns(sheets, picks)
        _refuse_doubtful_columns(sheets, picks, inputs.source, flags, has_labels)
        source = replace(source, answers=column_names_of(sheets, picks))
        dataset = answer_dataset(sheets, picks, ROLES)
    else:
        narrowed = [with_probabilities_alone(s, flags.shown, flags.logits) for s in sheets]
        picks, columns = choose_outputs(narrowed)
        if columns and len(columns) == 1 and not (classes or has_labels):
            _refuse_lone_confidence(sheets[0], columns[0])
        others = _other_columns(sheets, picks)
        _refuse_verdicts(sheets, picks, flags.shown)
        sheets = narrowed
        dataset = Dataset(sheets, dict(picks), ROLES, ABSENT_MODEL)
    if inputs.is_sample:
        dataset = reading_id_columns(dataset, inputs.asked_to_ignore)
    batch = dataset.whole()
    is_labelled = np.zeros(0, dtype=bool)
    labels = np.empty(0, dtype=object)
    if has_labels:
        batch = with_lists_of_one_unwrapped(batch)
        is_labelled = labelled_mask(batch, [*classes, *(columns or [])])
        labels = batch.texts["label"][is_labelled]
    if not source.answers:
        width = len(next(iter(picks.values())).columns)
        classes = choose_classes(classes, columns, width, labels)
        find_outputs(sheets, list(picks), columns, classes)  # refuses another class's lone column
    probabilities = {}
    if source.answers:
        name, pick = next(iter(picks.items()))
        said = classes or set(batch.texts[answer_role(name)].tolist())
        probabilities = probability_columns(sheets[pick.sheet].table, others[pick.sheet], said)
    if classes and all(map(_INTEGER.fullmatch, classes)):
        classes = dataset.as_stored("label", np.array(classes)).tolist()
    names = [sheets[number].table.columns[at] for number in others for at in others[number]]
    return OutputStudy(
        batch=batch,
        is_labelled=is_labelled,
        classes=classes or None,
        source=replace(
            source, class_columns=columns, ignore=[*source.ignore, *map(glob.escape, names)]
        ),
        dataset=dataset,
        flags=flags,
        context_columns=_context_columns(sheets, others, picks, probabilities),
        probability_columns=probabilities,
    )


def _open_log(
    inputs: Inputs, flags: LogFlags, has_labels: bool
) -> tuple[list[Sheet], Source, LogFlags, dict[str, Pick]]:
    """Return the sheets, what their columns are for, and each model's answers if they have any."""
    named = inputs.source
    inputs = replace(inputs, takes_own_ids=True)
    if not has_labels:  # so a column "label" is the model's
        inputs = inputs.for_model(Source(label="truth"))
    known = ["label", "truth", *flags.classes, *filter(None, (flags.prediction, flags.confidence))]
    sheets, source = inputs.sheets(known, logits=flags.logits)
    if not flags.prediction and (lists := lone_column_of_scored_answers(sheets, flags.confidence)):
        flags = replace(flags, prediction=lists, confidence=None)
    picks = choose_answers(sheets, flags.prediction, flags.confidence)
    own_labels = [pick for pick in picks.values() if is_taken_as_truth(sheets, pick)]
    lacks_truth = own_labels or not any("label" in sheet.roles for sheet in sheets)
    has_truth = any(sheet.table.find("truth") is not None for sheet in sheets)
    if lacks_truth and has_truth and not inputs.source.label:
        told = replace(named, label="truth", id=source.id)  # so the ids are not checked again
        return _open_log(replace(inputs, source=told), flags, has_labels)
    check_roles_found(sheets, **(source if has_labels else named).by_role)
    for pick in own_labels:
        is_told = bool(inputs.source.label and not flags.confidence)
        _refuse_own_labels(sheets[pick.sheet], pick, is_told)
    return sheets, source, flags, {} if own_labels else picks


def _refuse_doubtful_columns(
    sheets: list[Sheet], picks: dict[str, Pick], named: Source, flags: LogFlags, has_labels: bool
) -> None:
    """Refuse a log of answers in which another column may be the answer, the truth or a verdict."""
    _refuse_verdicts(sheets, picks, flags.shown)
    pick = next(iter(picks.values()))
    sheet = sheets[pick.sheet]
    table = sheet.table
    answer = table.columns[pick.columns[0]]
    shown = set(map(table.find, flags.shown))
    others = [at for at in _other_columns(sheets, picks)[pick.sheet] if at not in shown]
    passes_over_label = not flags.prediction and table.find("label") not in (None, pick.columns[0])
    if passes_over_label and holds_verdicts(sample_of(table, pick.columns[:1])[pick.columns[0]]):
        raise unreadable_log_error(
            table,
            f"the column {answer!r} may hold the model's answers, or verdicts on 'label'",
            f"{NAME_THE_ANSWER}.",
        )
    may_be_truth = not flags.prediction and folded(answer) == "label"
    lacks_truth = not has_labels and "label" not in sheet.roles
    if (may_be_truth or lacks_truth) and (rivals := rivals_of(table, pick.columns[0], others)):
        raise rivals_error(table, answer, "the model's answers", rivals)
    truth = sheet.roles.get("label")
    is_assumed = has_labels and not named.label and truth == table.find("label")
    if is_assumed and truth is not None and (rivals := rivals_of(table, truth, others)):
        raise rivals_error(table, table.columns[truth], "the true labels", rivals)


def _refuse_verdicts(sheets: list[Sheet], picks: dict[str, Pick], shown: Sequence[str]) -> None:
    has_truth = any("label" in sheet.roles for sheet in sheets)
    for number, others in _other_columns(sheets, picks).items():
        table = sheets[number].table
        columns = [*others, *sheets[number].spare]
        if columns := [at for at in columns if at not in map(table.find, shown)]:
            refuse_verdicts(table, columns, has_truth)


def _refuse_lone_confidence(sheet: Sheet, name: str) -> None:
    """Refuse to take a column such as `confidence` for the probability of a nameless class."""
    if is_plain_score(name):
        raise unreadable_log_error(
            sheet.table,
            f"no column is known to hold the answers that {name!r} belongs to",
            f"{NAME_THE_ANSWER}. If it is the second class's probability, name both classes with "
            "--classes.",
        )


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


def _other_columns(sheets: list[Sheet], picks: dict[str, Pick]) -> dict[int, list[int]]:
    """Return each sheet's columns that hold no answer, no score and no role."""
    used = {(pick.sheet, column) for pick in picks.values() for column in pick.columns}
    return {
        number: [column for column in sheet.features if (number, column) not in used]
        for number, sheet in enumerate(sheets)
    }


def _context_columns(
    sheets: list[Sheet],
    others: dict[int, list[int]],
    picks: dict[str, Pick],
    probabilities: dict[str, str],
) -> list[str]:
    """Return the other columns, but for those that would give the model's answer away."""
    nesting = {
        (pick.sheet, sheets[pick.sheet].table.starts.get(column))
        for pick in picks.values()
        for column in pick.columns
    }
    names = (
        sheets[number].table.columns[at]
        for number, columns in others.items()
        for at in columns
        if (number, at) not in nesting
    )
    return [name for name in dict.fromkeys(names) if name not in probabilities.values()]
