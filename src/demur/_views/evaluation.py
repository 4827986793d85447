"""Cross-validation that respects groups, with every choice made inside the folds."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from demur._core.arrays import Floats, Ints, Labels, dense, stacked_rows
from demur._core.checks import check_column, listed
from demur._core.frames import paired
from demur._gate.assessment import Assessment, joined, reordered
from demur._gate.estimator import predictor_of
from demur._views.classifier import (
    MultiViewClassifier,
    encode_training_labels,
    split_units,
    view_scorer,
)
from demur._views.heads.selection import class_separation
from demur._views.layout import Layout, ViewRows
from demur._views.measures import Measures, measure
from demur._views.scorer import ViewScorer
from demur._views.training_rows import check_no_huge_cells

_TRIED_COLUMNS, _SHUFFLED_ROWS, _SHUFFLED_CELLS = 25, 150, 20_000_000
_NO_SUSPICION = -50.0


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What cross-validation measured. Nothing here is a guarantee.

    Attributes
    ----------
    assessment : Assessment
        Each row's result, from a model that saw neither it nor its group.
    suspicion : (rows, views) array
        The log odds that a view is another row's reading, as when samples are mixed up.
    fold : (rows,) array
    measures
        `accuracy`, `balanced_accuracy`, `auc`, their 95% `intervals`, `confusion`, `by_view`,
        `columns`, `by_group` and `by_bound`.
    """

    assessment: Assessment
    suspicion: Floats
    fold: Ints
    measures: Measures


def evaluate(
    model: MultiViewClassifier,
    X: Any,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    folds: int = 5,
) -> Evaluation:
    """Cross-validate a MultiViewClassifier. The model itself is not changed.

    Parameters
    ----------
    model : MultiViewClassifier
        Its `random_state` seeds the folds too.
    X, y, groups
        As for `fit`. A group's rows, and copies of a row, stay in one fold.
    folds : int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> found = evaluate(MultiViewClassifier(random_state=0), *load_iris(return_X_y=True))
    >>> found.measures.accuracy > 0.9, found.suspicion.shape
    (True, (150, 1))
    """
    if not isinstance(model, MultiViewClassifier):
        raise TypeError("evaluate takes a MultiViewClassifier.")
    layout = Layout.infer(X, model.views)
    rows = replace(layout.extract(X), layout=layout)
    y, groups = paired(y, rows.index, "y"), paired(groups, rows.index, "groups")
    return cross_validate(model, rows, y, groups, folds, lambda *_: None)


def cross_validate(
    model: MultiViewClassifier,
    rows: ViewRows,
    y: Any,
    groups: Any,
    n_folds: int,
    on_fold: Callable[[int, int], None],
) -> Evaluation:
    if not isinstance(n_folds, int | np.integer) or n_folds < 2:
        raise ValueError(f"folds must be a whole number from 2 on, not {n_folds!r}.")
    assert rows.layout is not None
    classes, codes = encode_training_labels(y, len(rows))
    check_no_huge_cells(rows, codes)
    groups = None if groups is None else check_column("groups", groups, len(rows))
    units = split_units(rows.matrices, codes, groups)
    fold = _folds(codes, units, n_folds, classes, groups is not None, model.random_state)
    shape = len(rows), len(rows.layout.names)
    probabilities, suspicion = np.zeros((len(rows), len(classes))), np.full(shape, _NO_SUSPICION)
    alone, without = np.full((2, *shape), -1)
    results, merits, notes = [], dict[str, float](), dict[str, str]()
    for number in range(fold.max() + 1):
        on_fold(number, fold.max() + 1)
        rest, out = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fitted = clone(model).fit(
                rows.take(rest), codes[rest], groups=None if groups is None else groups[rest]
            )
        for text in (str(warning.message) for warning in caught):  # each kind once
            notes.setdefault("".join(filter(str.isalpha, text))[:30], text)
        scorer, test = view_scorer(fitted), rows.take(out)
        reading = scorer.read(test)
        results.append(result := predictor_of(fitted).assessed_from(reading).result)
        probabilities[np.ix_(out, scorer.classes)] = result.probabilities
        odds = scorer.model.screen.suspicion(reading.evidence)
        suspicion[out[:, None], scorer.used] = np.maximum(odds, _NO_SUSPICION)
        alone[out], without[out] = np.bincount(codes[rest]).argmax(), result.label[:, None]
        for view, only in zip(scorer.used, np.eye(len(scorer.used), dtype=bool), strict=True):
            for found, kept in ((alone, only), (without, ~only)):
                found[out, view] = scorer.classes[scorer.decide(reading.keeping(kept)).predicted]
        for name, merit in _merits(scorer, rows.take(rest), codes[rest], test, codes[out]).items():
            merits[name] = merits.get(name, 0) + merit * len(out) / len(rows)
    for note in notes.values():
        warnings.warn(f"In a fold: {note}", stacklevel=3)
    unset = dict.fromkeys(("classes", "_log_probabilities", "_index", "_votes"))
    order = np.argsort(np.argsort(fold, kind="stable"))
    result = reordered(joined(results, drift=[], **unset), order)
    measures = measure(result, probabilities, codes, classes, units, groups, alone, without, merits)
    with np.errstate(divide="ignore"):
        logs = partial(np.asarray, np.log(probabilities))
    result = replace(
        result,
        label=classes[result.label],
        classes=classes,
        _log_probabilities=logs,
        _index=rows.index,
    )
    return Evaluation(result, suspicion, fold, measures)


def _folds(
    codes: Ints, units: Ints, n_folds: int, classes: Labels, grouped: bool, seed: Any
) -> Ints:
    unit, n_units = "groups" if grouped else "rows", len(np.unique(units))
    counts = np.bincount(np.unique(np.c_[codes, units], axis=0)[:, 0])
    if n_units < 3:
        raise ValueError(
            f"Cross-validation needs at least three {unit}, and these rows have only {n_units}: "
            "one to test on, and two to train on."
        )
    if (counts > 1).sum() < 2:
        raise ValueError(
            f"Cross-validation needs two classes that each come in at least two {unit}. These "
            f"come in only one: {listed(classes[counts == 1].tolist())}."
        )
    if n_folds > (most := min(n_units, np.bincount(codes).max())):
        warnings.warn(f"There are too few {unit} for {n_folds} folds: using {most}.", stacklevel=4)
        n_folds = most
    if (few := counts < n_folds).any():
        warnings.warn(
            f"The class {listed(classes[few].tolist())} has fewer {unit} than the {n_folds} "
            "folds, so some folds lack it. Its figures, and the balanced accuracy, say little.",
            stacklevel=4,
        )
    splitter = StratifiedKFold if n_units == len(units) else StratifiedGroupKFold
    fold = np.zeros(len(codes), dtype=int)
    with warnings.catch_warnings(action="ignore"):
        splits = splitter(n_folds, shuffle=True, random_state=seed).split(codes, codes, units)
        for number, (_, out) in enumerate(splits):
            fold[out] = number
    fold = np.unique(fold, return_inverse=True)[1]
    in_folds = np.bincount(np.unique(np.c_[codes, fold], axis=0)[:, 0])
    if (lacking := (in_folds <= fold.max()) & ~few).any():
        warnings.warn(f"A fold lacks the class {listed(classes[lacking].tolist())}.", stacklevel=4)
    return fold


def _merits(
    scorer: ViewScorer, training: ViewRows, y: Ints, test: ViewRows, truth: Ints
) -> dict[str, float]:
    """Return the rise in held-out log loss when each promising column is shuffled."""
    layout, rng = scorer.layout, np.random.default_rng(0)
    known = np.flatnonzero(np.isin(truth, scorer.classes))
    most = _SHUFFLED_CELLS // (_TRIED_COLUMNS * sum(x[:1].size for x in test.matrices) + 1)
    rows = np.sort(rng.permutation(known)[: int(np.clip(most, 10, _SHUFFLED_ROWS))])
    if len(rows) < 2:
        return {}
    test, truth = test.take(rows), np.searchsorted(scorer.classes, truth[rows])
    promising = []
    for view, cleaner in zip(scorer.used, scorer.model.cleaners, strict=True):
        x, seen, absurd = cleaner.clean(training.matrices[view])
        usable = np.flatnonzero((seen > 0) & ~absurd)
        merit = class_separation(x[usable], y[usable]) if len(usable) else np.zeros(x.shape[1])
        if cleaner.levels is not None:
            widths = np.maximum(cleaner.levels, 1)
            merit = np.maximum.reduceat(merit, np.cumsum(widths) - widths)
        promising += [(merit[c], view, c) for c in np.argsort(-merit)[:_TRIED_COLUMNS].tolist()]
    tried = sorted(promising, reverse=True)[:_TRIED_COLUMNS]
    copies = [[x] * (len(tried) + 1) for x in test.matrices]
    for turn, (_, view, column) in enumerate(tried, 1):
        x = test.matrices[view]
        x = copies[view][turn] = x.copy() if isinstance(x, np.ndarray) else x.tolil()
        x[:, [column]] = rng.permutation(dense(test.matrices[view][:, [column]]))
    # Not repaired, since repair would put the column back.
    evidence = scorer.read(ViewRows([stacked_rows(parts) for parts in copies])).evidence
    logs = scorer.model.fuse(evidence).log_probabilities.reshape(len(tried) + 1, len(rows), -1)
    losses = -logs[:, np.arange(len(rows)), truth].mean(axis=1)
    names = [layout.cell_names[layout.names[view]][column] for _, view, column in tried]
    return dict(zip(names, (losses[1:] - losses[0]).tolist(), strict=True))
