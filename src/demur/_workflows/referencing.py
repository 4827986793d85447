"""Certify a deployed model on files of its outputs and those of reference models."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur._core.atomic import check_output
from demur._core.splits import hold_out_groups
from demur._core.timeline import Timeline
from demur._gate.estimator import assess_quietly, remember_source
from demur._gate.spec import GateSpec
from demur._reference.estimator import ModelReference
from demur._reference.in_files import (
    answer_column_names,
    answers_or_outputs,
    choose_answers,
    choose_classes,
    choose_outputs,
    find_outputs,
    reading_answers,
    refuse_own_answers_as_truth,
)
from demur._reference.methods import METHODS
from demur._reference.schema import ABSENT
from demur._store.model_file import save
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes_or_none, has_label, labelled_mask
from demur._tables.roles import check_roles_found
from demur._tables.source import ROLES
from demur._workflows.certifying import certify_quietly, for_classes
from demur._workflows.for_model import rows_counted_from, times_in

_FITTING_SHARE = 0.3


def fit_reference(
    inputs: Inputs, model: ModelReference, output: Path, spec: GateSpec, seed: int
) -> Dataset:
    check_output(output, inputs.files)
    known = [] if model.classes is None else np.asarray(model.classes).tolist()
    sheets, source = inputs.sheets(["label", *known], logits=model.logits)
    check_roles_found(sheets, **source.by_role)
    if picks := choose_answers(sheets):
        refuse_own_answers_as_truth(sheets, picks)
        columns, source = None, replace(source, answers=answer_column_names(sheets, picks))
        labels = Dataset(sheets, {}, ["label"]).whole().texts["label"]
        known = known or sorted(set(labels[has_label(labels, ())].tolist()))
        sheets = reading_answers(sheets, picks, known)
    else:
        picks, columns = choose_outputs(sheets)
    dataset = Dataset(sheets, dict(picks), ROLES, ABSENT)
    rows = dataset.whole()
    is_labelled = labelled_mask(rows, [*known, *(columns or [])])
    classes = known
    if not source.answers:
        width = len(next(iter(picks.values())).columns)
        classes = choose_classes(known, columns, width, rows.texts["label"][is_labelled])
        find_outputs(sheets, list(picks), columns, classes)  # refuses another class's lone column
    if all(re.fullmatch(r"0|-?[1-9]\d{0,15}", name) for name in classes):
        classes = dataset.as_stored("label", np.array(classes)).tolist()
    model.classes, names = classes, np.array(classes)
    spec = for_classes(spec, names)
    hint = " Give each column's class, in order, with --classes."
    y = as_classes_or_none(rows.texts["label"], is_labelled, names, hint)
    groups = rows.texts.get("group")
    with rows_counted_from(1):
        if model.method in METHODS and METHODS[model.method].needs_fit:
            # Checked before the split, which would change the rows' numbers.
            plain = ModelReference(logits=model.logits, classes=classes)
            assess_quietly(plain, answers_or_outputs(rows.parts, names, source))
            units = np.arange(len(y)) if groups is None else groups
            n_units = max(1, int(_FITTING_SHARE * len(np.unique(units))))
            fitting = hold_out_groups(units, n_units, np.random.default_rng(seed))
            if (time := times_in(rows, source)) is not None:  # the earliest
                fitting = Timeline.of(time, 0 * fitting, units).positions < _FITTING_SHARE
            if not (learnt := fitting & is_labelled).any():
                raise ValueError(
                    f"--method {model.method} is fitted on some labelled rows, and there are none."
                )
            parts = rows.take(np.flatnonzero(learnt)).parts
            model.fit(answers_or_outputs(parts, names, source), y[learnt])
            rows, y = rows.take(np.flatnonzero(~fitting)), y[~fitting]
        X = answers_or_outputs(rows.parts, names, source)
        certify_quietly(
            model,
            X,
            y,
            rows.texts.get("group"),
            spec,
            seed,
            rows.texts.get("segment"),
            source.segment,
            times_in(rows, source),
        )
    remember_source(model, replace(source, class_columns=columns))
    save(model, output)
    return dataset
