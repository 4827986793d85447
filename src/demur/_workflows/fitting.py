"""Fit a multi-view model on files, and certify it on rows that are kept back."""

from pathlib import Path

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.splits import hold_out_groups
from demur._gate.estimator import remember_source
from demur._gate.segments import check_segments
from demur._gate.spec import GateSpec
from demur._store.model_file import save
from demur._views.classifier import MultiViewClassifier, split_units
from demur._views.preparing import timeline_of, windows_of
from demur._views.training_rows import check_no_huge_cells
from demur._workflows.certifying import certify_quietly, for_classes
from demur._workflows.for_model import Stage, as_input, rows_counted_from, times_in
from demur._workflows.study import Study

_MOST_HELD_OUT = 20_000


def fit_views(
    study: Study,
    model: MultiViewClassifier,
    output: Path,
    spec: GateSpec,
    held_out: float,
    seed: int,
    stage: Stage,
) -> int:
    """Return how many rows it was trained on."""
    asked = (
        spec.max_error,
        spec.max_miss,
        spec.by_class,
        spec.tolerate,
        spec.max_referred,
        study.source.segment,
    )
    to_certify = any(asked) or spec.min_confidence != "auto"
    y, groups, held = study.y, study.groups, np.zeros(len(study.y), dtype=bool)
    (classes, codes), clear = np.unique(y, return_inverse=True), ~held
    if to_certify:
        spec = for_classes(spec, classes)
        if study.segment is not None:
            check_segments(study.segment, spec)  # before the long work
        held, clear = _held_out(study, codes, held_out, seed)
        with rows_counted_from(1):  # before the split, which would change the rows' numbers
            check_no_huge_cells(study.rows, codes)
    training, kept = np.flatnonzero(clear), np.flatnonzero(held)
    with rows_counted_from(1):
        stage(f"Training on {len(training):,} rows")
        rows = study.rows.take(training) if held.any() else study.rows
        model.fit(rows, y[training], groups=_of(groups, training), time=_of(study.time, training))
        if to_certify:
            stage(f"Certifying on {len(kept):,} {'other' if study.time is None else 'later'} rows")
            _certify(model, study, kept, spec, seed)
    remember_source(model, study.source)
    save(model, output)
    return len(training)


def _certify(
    model: MultiViewClassifier, study: Study, held: Ints, spec: GateSpec, seed: int
) -> None:
    """Unlabelled rows are held out at the same rate, to show whether the labels are fair."""
    X, y = study.rows.take(held), study.y[held]
    groups, segment, time = (
        _of(column, held) for column in (study.groups, study.segment, study.time)
    )
    n_unlabelled = len(study.unlabelled.texts["label"])
    if n_held := n_unlabelled * len(held) // len(study.y):
        times = times_in(study.unlabelled, study.source)
        order = (
            np.random.default_rng(seed).permutation(n_unlabelled)
            if times is None
            else np.argsort(times)
        )
        others = study.unlabelled.take(order[-n_held:])
        X = X.followed_by(as_input(model, others, study.source))
        y = np.r_[y.astype(object), [None] * n_held]
        groups = None if groups is None else np.r_[groups, others.texts["group"]]
        segment = None if segment is None else np.r_[segment, others.texts["segment"]]
        time = None if times is None else np.r_[time, times[order[-n_held:]]]
    certify_quietly(model, X, y, groups, spec, seed, segment, study.source.segment, time)


def _of(column: Labels | None, rows: Ints) -> Labels | None:
    return None if column is None else column[rows]


def _held_out(study: Study, codes: Ints, share: float, seed: int) -> tuple[Mask, Mask]:
    """Return the rows to certify on, and those to train on."""
    units, y = split_units(study.rows, codes, study.groups), study.y
    n_held = min(round(share * len(np.unique(units))), _MOST_HELD_OUT)
    clear = ~(held := hold_out_groups(units, n_held, np.random.default_rng(seed)))
    timeline = timeline_of(study.rows, codes, units, study.groups, study.time)
    if timeline and (held := timeline.positions > 1 - share).any():
        clear = timeline.clear_of(held, windows_of(study.rows))
    if lost := set(y.tolist()) - set(y[clear].tolist()):
        raise ValueError(
            f"Keeping rows back to certify on leaves none of the class {listed(sorted(lost))} to "
            "train on. Add rows of it, lower --held-out, or try another --seed."
        )
    if not held.any():
        raise ValueError("There are too few rows or groups to keep some back to certify on.")
    return held, clear
