"""What `demur reference` does."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur._batch.for_model import rows_counted_from
from demur._cli.certifying import Goal, say_certificate
from demur._cli.console import Summary, progress
from demur._cli.picks import say_picks
from demur._core.atomic import check_output
from demur._core.splits import hold_out_groups
from demur._reference.estimator import ModelReference
from demur._reference.methods import FITTED_METHODS
from demur._store.model_file import save
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes, labelled
from demur._tables.outputs_in_files import choose_classes, choose_outputs, find_outputs
from demur._tables.roles import assign_roles, check_roles_found
from demur._tables.source import ROLES

_FITTING_SHARE = 0.3


def fit_reference(
    summary: Summary, inputs: Inputs, model: ModelReference, output: Path, goal: Goal, seed: int
) -> None:
    check_output(output, inputs.files)
    known = [] if model.classes is None else np.asarray(model.classes).tolist()
    tables = inputs.tables(["label", *known], logits=model.logits)
    sheets, source = assign_roles(tables, inputs.label_tables(), inputs.source)
    check_roles_found(sheets, id=source.id, label=source.label, group=source.group)
    picks, columns = choose_outputs(sheets)
    say_picks(summary, "model", sheets, picks)
    dataset = Dataset(sheets, dict(picks), ROLES, absent_is_missing=False)
    with progress() as stage:
        stage("Reading")
        rows = labelled(dataset.whole())
    width = len(next(iter(picks.values())).columns)
    classes = choose_classes(known, columns, width, rows.texts["label"])
    find_outputs(sheets, list(picks), columns, classes)  # refuses another class's lone column
    if all(re.fullmatch(r"0|-?[1-9]\d{0,15}", name) for name in classes):
        classes = dataset.as_stored("label", np.array(classes)).tolist()
    model.classes = classes
    hint = " Give each column's class, in order, with --classes."
    y, groups = as_classes(rows.texts["label"], np.array(classes), hint), rows.texts.get("group")
    with rows_counted_from(1):
        ModelReference(logits=model.logits, classes=classes).assess(rows.parts)
    if model.method in FITTED_METHODS:
        units = np.arange(len(y)) if groups is None else groups
        n_units = max(1, int(_FITTING_SHARE * len(np.unique(units))))
        fitting = hold_out_groups(units, n_units, np.random.default_rng(seed))
        model.fit(rows.take(np.flatnonzero(fitting)).parts, y[fitting])
        rows, y = rows.take(np.flatnonzero(~fitting)), y[~fitting]
    goal.certify(model, rows.parts, y, rows.texts.get("group"), seed)
    model._source = replace(source, class_columns=columns)
    save(model, output)
    main = model.main or next(iter(picks))
    summary.say(f"The main model is {main}.", main=main, classes=classes)
    say_certificate(summary, model, output)
