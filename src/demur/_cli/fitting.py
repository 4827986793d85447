"""What `demur fit` does."""

from pathlib import Path

import numpy as np

from demur._batch.for_model import rows_counted_from
from demur._cli.certifying import Goal, say_certificate
from demur._cli.console import Summary, progress
from demur._cli.study import Study
from demur._core.arrays import Labels, Mask
from demur._core.checks import listed
from demur._core.splits import hold_out_groups
from demur._gate.estimator import remember_source
from demur._store.model_file import save
from demur._views.classifier import MultiViewClassifier, split_units, view_scorer
from demur._views.training_rows import check_no_huge_cells

_MOST_HELD_OUT = 20_000


def fit_views(
    summary: Summary,
    study: Study,
    model: MultiViewClassifier,
    output: Path,
    goal: Goal,
    held_out: float,
    seed: int,
) -> None:
    y, groups, held = study.y, study.groups, np.zeros(len(study.y), dtype=bool)
    classes, codes = np.unique(y, return_inverse=True)
    if goal.is_set:
        goal.options(classes)
        held = _held_out(split_units(study.rows.matrices, codes, groups), y, held_out, seed)
        with rows_counted_from(1):  # before the split, which would change the rows' numbers
            check_no_huge_cells(study.rows, codes)
    training, kept = np.flatnonzero(~held), np.flatnonzero(held)
    with progress() as stage, rows_counted_from(1):
        stage(f"Training on {len(training):,} rows")
        rows = study.rows.take(training) if held.any() else study.rows
        model.fit(rows, y[training], groups=None if groups is None else groups[training])
        if goal.is_set:
            stage(f"Certifying on {len(kept):,} other rows")
            others = None if groups is None else groups[kept]
            goal.certify(model, study.rows.take(kept), y[kept], others, model.classes_, seed)
    remember_source(model, study.source)
    save(model, output)
    summary.say(
        f"Trained on {len(training):,} rows of {len(classes)} classes: {listed(classes.tolist())}.",
        rows=len(training),
        classes=classes.tolist(),
    )
    _say_heads(summary, model)
    say_certificate(summary, model, output)


def _say_heads(summary: Summary, model: MultiViewClassifier) -> None:
    scorer = view_scorer(model)
    pairs = zip(scorer.parts, scorer.model.heads.kept_columns, strict=True)
    kept = {name: len(columns) for name, columns in pairs if columns is not None}
    text = "Heads: a kernel head per view"
    if kept:
        reads = ", ".join(f"{count} in {name}" for name, count in kept.items())
        text += f", reading only the most useful columns ({reads})"
    if has_trees := scorer.model.trees is not None:
        text += ", and boosted trees across the views"
    elif model.head == "auto":
        text += ". Boosted trees did not earn a place"
    summary.say(f"{text}.", head={"kept_columns": kept, "trees": has_trees})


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
