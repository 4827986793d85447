"""What `demur fit`, `demur reference` and `demur certify` do."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._cli.console import Summary, progress
from demur._estimators.checks import encode_groups, listed
from demur._estimators.classifier import MultiViewClassifier
from demur._estimators.reference import ModelReference
from demur._estimators.reference_methods import FITTED_METHODS
from demur._files.atomic import check_output
from demur._files.dataset import Dataset, Pick, Rows
from demur._files.for_model import Model, load_fitted, open_for, rows_counted_from
from demur._files.inputs import Inputs
from demur._files.labels import as_classes, check_training_labels, labelled
from demur._files.model_file import save
from demur._files.outputs_in_files import choose_classes, choose_outputs, find_outputs
from demur._files.roles import Sheet, assign_roles, check_roles_found
from demur._files.views_in_files import choose_views
from demur._maths.arrays import Labels, Mask
from demur._maths.splits import hold_out_groups, independent_groups, one_per_group

_ROLES = ("id", "label", "group")
_MOST_HELD_OUT = 20_000
_FITTING_SHARE = 0.3


@dataclass(frozen=True)
class Goal:
    max_error: float
    confidence_level: float
    by_class: bool

    def certify(self, model: Model, X: Any, y: Labels, groups: Labels | None, seed: int) -> None:
        codes = encode_groups(groups, len(y))
        if codes is not None and codes.max() + 1 < len(y):
            rows = one_per_group(codes, np.random.default_rng(seed))
            X = Rows(X, {}).take(rows).parts if isinstance(X, dict) else X[:, rows]
            y = y[rows]
        # The certificate, which is printed next, carries this advice.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Cannot certify")
            model.certify(X, y, **asdict(self))


def say_certificate(summary: Summary, model: Model, output: Path) -> None:
    if certificate := getattr(model, "certificate_", None):
        summary.say(str(certificate), certificate=asdict(certificate))
    else:
        summary.say("Not certified: give --max-error, or run `demur certify`.", certificate=None)
    summary.say(f"Wrote {output}.", output=str(output))


def fit_views(
    summary: Summary,
    inputs: Inputs,
    patterns: Sequence[str],
    output: Path,
    goal: Goal | None,
    held_out: float,
    alpha: float,
    seed: int,
) -> None:
    check_output(output, inputs.files)
    inputs = replace(inputs, splits=("train", "val", "test"))
    sheets, source = assign_roles(inputs.tables(["label"]), inputs.label_tables(), inputs.source)
    check_roles_found(sheets, id=source.id, label=source.label, group=source.group)
    picks = choose_views(sheets, patterns)
    _say_picks(summary, "view", sheets, picks)
    with progress() as stage:
        stage("Reading")
        rows = labelled((dataset := Dataset(sheets, dict(picks), _ROLES)).whole())
        check_training_labels(rows.texts["label"])
        y = dataset.as_stored("label", rows.texts["label"])
        with rows_counted_from(1):
            views = MultiViewClassifier._training_views(rows.parts, None)[1]
        units = independent_groups(views, encode_groups(rows.texts.get("group"), len(y)))
        held = _held_out(units, y, held_out, seed) if goal else np.zeros(len(y), dtype=bool)
        training = rows.take(np.flatnonzero(~held)) if goal else rows
        stage(f"Training on {(~held).sum():,} rows")
        model = MultiViewClassifier(alpha=alpha, random_state=seed)
        model.fit(training.parts, y[~held], groups=training.texts.get("group"))
        if goal:
            stage(f"Certifying on {held.sum():,} other rows")
            goal.certify(model, rows.take(np.flatnonzero(held)).parts, y[held], units[held], seed)
    columns = [_names(sheets, pick) for pick in picks.values()]
    model._layout = replace(model._layout, columns=columns)
    n_files = len({pick.sheet for pick in picks.values()})
    model._source = replace(source, file_per_view=n_files > 1 or not any(columns))
    if patterns and n_files == 1 and not any(columns):
        features = sheets[next(iter(picks.values())).sheet].features
        positions = [np.searchsorted(features, pick.columns) for pick in picks.values()]
        model._layout = replace(model._layout, positions=positions, table_width=len(features))
    save(model, output)
    classes = model.classes_.tolist()
    summary.say(
        f"Trained on {(~held).sum():,} rows of {len(classes)} classes: {listed(classes)}.",
        rows=int((~held).sum()),
        classes=classes,
    )
    say_certificate(summary, model, output)


def _held_out(units: Labels, y: Labels, share: float, seed: int) -> Mask:
    n_held = min(round(share * len(np.unique(units))), _MOST_HELD_OUT)
    held = hold_out_groups(units, n_held, np.random.default_rng(seed))
    if lost := set(y.tolist()) - set(y[~held].tolist()):
        raise ValueError(
            f"Keeping rows back to certify on leaves none of the class {listed(sorted(lost))} to "
            "train on. Add rows of it, lower --held-out, or try another --seed."
        )
    if not held.any():
        raise ValueError("There are too few rows or groups to keep some back to certify on.")
    return held


def _names(sheets: Sequence[Sheet], pick: Pick) -> list[str] | None:
    table = sheets[pick.sheet].table
    return [table.columns[column] for column in pick.columns] if table.named else None


def _say_picks(
    summary: Summary, kind: str, sheets: Sequence[Sheet], picks: dict[str, Pick]
) -> None:
    found = {
        name: {
            "file": sheets[pick.sheet].table.place,
            "width": len(pick.columns),
            "columns": _names(sheets, pick),
        }
        for name, pick in picks.items()
    }
    rows = [
        [name, len(pick.columns), listed(_names(sheets, pick) or [], 2), found[name]["file"]]
        for name, pick in picks.items()
    ]
    summary.table([kind, "columns", "names", "from"], rows, **{f"{kind}s": found})


def fit_reference(
    summary: Summary, inputs: Inputs, model: ModelReference, output: Path, goal: Goal, seed: int
) -> None:
    check_output(output, inputs.files)
    known = [] if model.classes is None else np.asarray(model.classes).tolist()
    tables = inputs.tables(["label", *known], logits=model.logits)
    sheets, source = assign_roles(tables, inputs.label_tables(), inputs.source)
    check_roles_found(sheets, id=source.id, label=source.label, group=source.group)
    picks, columns = choose_outputs(sheets)
    _say_picks(summary, "model", sheets, picks)
    dataset = Dataset(sheets, dict(picks), _ROLES, absent_is_missing=False)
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


def certify_again(
    summary: Summary, path: Path, inputs: Inputs, output: Path, goal: Goal, seed: int
) -> None:
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    dataset, source = open_for(model, replace(inputs, splits=("val", "test", "train")), _ROLES)
    # Without its group column, a grouped model's certificate would claim too much.
    check_roles_found(dataset.sheets, label=source.label, group=source.group)
    with progress() as stage, rows_counted_from(1):
        stage("Certifying")
        rows = labelled(dataset.whole())
        y = as_classes(rows.texts["label"], model.classes_)
        goal.certify(model, rows.parts, y, rows.texts.get("group"), seed)
    model._source = source
    save(model, output)
    say_certificate(summary, model, output)
