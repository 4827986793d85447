"""Write the page about a model's decisions on some files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._core.atomic import check_output
from demur._core.spelling import texts_of
from demur._gate.estimator import GatedEstimator, read_for
from demur._gate.logs import stretches
from demur._report.labelled import Truth
from demur._report.page import Found, write_report
from demur._stream.monitor import Monitor, stream_of
from demur._stream.sampling import class_codes
from demur._stream.stream import Stream
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.labels import has_label
from demur._workflows.for_model import as_input, load_fitted, open_for, rows_counted_from, times_in

_SPARE, _MOST_SPARE = "value of ", 100


def report_files(
    path: Path, inputs: Inputs, output: Path, in_order: bool
) -> tuple[GatedEstimator, Stream | None, Found]:
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    dataset, source = open_for(model, inputs, ["id", "label", "group", "segment", "time", "device"])
    dataset, spare = _with_spare_columns(dataset)
    stream = stream_of(Monitor(model)) if in_order else None
    with rows_counted_from(1):
        rows, truth, classes = dataset.whole(), None, model.classes_
        if (time := times_in(rows, source)) is not None:
            rows = rows.take(np.argsort(time, kind="stable"))
        X, groups = as_input(model, rows, source), rows.texts.get("group")
        if (labels := rows.texts.get("label")) is not None and (
            known := has_label(labels, classes.tolist())
        ).any():
            if time is not None and groups is None:
                groups = _stretch_of_each(model, X, labels, known)
            truth = Truth.of(np.where(known, labels, ""), classes, groups)
        columns = {role.removeprefix(_SPARE): rows.texts[role] for role in spare}
        named = rows.texts.get("id"), rows.texts.get("segment"), columns, rows.texts.get("device")
        return model, stream, write_report(model, stream, X, truth, output, *named)


def _stretch_of_each(model: GatedEstimator, X: Any, labels: Labels, known: Mask) -> Labels:
    """A burst of errors is one piece of evidence, so each stretch of a log counts as a group."""
    (predictor, cells), rows = read_for(model, X), np.flatnonzero(known)
    decision = predictor.scorer.decide(predictor.scorer.read(cells.take(rows)))
    wrong = decision.predicted != class_codes(labels[rows], model.classes_)
    edges = stretches(decision.score, wrong)
    return np.where(known, texts_of(np.searchsorted(edges, np.cumsum(known))), "")


def _with_spare_columns(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Read also the columns of text that the model does not, to look for uneven errors in."""
    sheets, spare = [], list[str]()
    for number, sheet in enumerate(dataset.sheets):
        table, picks = sheet.table, (p for p in dataset.picks.values() if p and p.sheet == number)
        used = {
            *sheet.roles.values(),
            *table.nameless,
            *(at for pick in picks for at in pick.columns),
        }
        others = [at for at in range(len(table.columns)) if at not in used][:_MOST_SPARE]
        wordy = (
            table.wordy(others)
            if others and table.named and (sheet.features or "label" in sheet.roles)
            else []
        )
        roles = {role: at for at in wordy if (role := _SPARE + table.columns[at]) not in spare}
        sheets.append(replace(sheet, roles=sheet.roles | roles))
        spare += roles
    return replace(dataset, sheets=sheets, roles=[*dataset.roles, *spare]), spare
