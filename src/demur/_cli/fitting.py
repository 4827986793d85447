"""What `demur fit` does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur._batch.for_model import rows_counted_from
from demur._cli.certifying import Goal, say_certificate
from demur._cli.console import Summary, progress
from demur._cli.picks import column_names, say_picks
from demur._core.arrays import Labels, Mask
from demur._core.atomic import check_output
from demur._core.checks import encode_groups, listed
from demur._core.splits import hold_out_groups, independent_groups
from demur._store.model_file import save
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.labels import check_training_labels, labelled
from demur._tables.roles import assign_roles, check_roles_found
from demur._tables.source import ROLES
from demur._tables.views_in_files import choose_views
from demur._views.classifier import MultiViewClassifier

_MOST_HELD_OUT = 20_000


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
    say_picks(summary, "view", sheets, picks)
    with progress() as stage:
        stage("Reading")
        rows = labelled((dataset := Dataset(sheets, dict(picks), ROLES)).whole())
        check_training_labels(rows.texts["label"])
        y = dataset.as_stored("label", rows.texts["label"])
        with rows_counted_from(1):
            views = MultiViewClassifier._training_views(rows.parts, None)[1]
        training, held = rows, np.zeros(len(y), dtype=bool)
        if goal:
            units = independent_groups(views, encode_groups(rows.texts.get("group"), len(y)))
            held = _held_out(units, y, held_out, seed)
            training = rows.take(np.flatnonzero(~held))
        stage(f"Training on {(~held).sum():,} rows")
        model = MultiViewClassifier(alpha=alpha, random_state=seed)
        model.fit(training.parts, y[~held], groups=training.texts.get("group"))
        if goal:
            stage(f"Certifying on {held.sum():,} other rows")
            goal.certify(model, rows.take(np.flatnonzero(held)).parts, y[held], units[held], seed)
    columns = [column_names(sheets, pick) for pick in picks.values()]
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
