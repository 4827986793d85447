"""Cross-validation that respects groups, with every choice made inside the folds."""

import html
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from demur._core.arrays import Floats, Ints, Labels
from demur._core.checks import listed
from demur._core.frames import paired
from demur._core.notes import warn
from demur._data.hidden_groups import id_columns_of, refuse_hidden_groups
from demur._data.identifiers import without_identifiers
from demur._data.view_layout import ViewLayout, ViewRows
from demur._gate.assessment import Assessment, Repaired
from demur._gate.estimator import predictor_of
from demur._gate.predictor import Predictor
from demur._gate.spec import GateSpec
from demur._reports.baselines import giveaway_warning, giveaways, logistic_probabilities
from demur._reports.evaluation_page import STUDY_TITLE, StudyFacts, study_page
from demur._reports.importance import column_importance, telling_words
from demur._reports.measures import Measures, measure
from demur._reports.trade_off import trade_off
from demur._views.classifier import (
    MultiViewClassifier,
    encode_training_labels,
    split_units,
    view_scorer,
)
from demur._views.heads.precomputed import PRECOMPUTED, PrecomputedHeads
from demur._views.preparing import timeline_of, windows_of
from demur._views.scorer import ViewScorer
from demur._views.training_rows import check_no_huge_cells

_STRETCHES = 20
_NO_SUSPICION = -50.0


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What cross-validation measured. Nothing here is a guarantee.

    A notebook shows it as the page of `demur evaluate`, which `report` writes to a file.

    Attributes
    ----------
    assessment : Assessment
        Each row's result, from a model that saw neither it nor its group.
    suspicion : (rows, views) array
        The log odds that a view is another row's reading, as when samples are mixed up.
    fold : (rows,) array
    measures
        `accuracy`, `balanced_accuracy`, `auc`, their 95% `intervals`, `confusion`, `by_class`,
        `logistic`, `giveaways`, `by_view`, `columns`, `words`, `left_out`, `majority`, `by_group`
        and `by_bound`.
    """

    assessment: Assessment
    suspicion: Floats
    fold: Ints
    measures: Measures
    facts: StudyFacts  # for demur itself

    def __repr__(self) -> str:
        found = self.measures
        return (
            f"Evaluation({len(self.fold):,} rows in {self.fold.max() + 1} folds: accuracy "
            f"{found.accuracy:.1%}, balanced {found.balanced_accuracy:.1%}, AUC {found.auc:.1%})"
        )

    def _repr_html_(self) -> str:
        # In a frame of its own, so that the page's styles leave the notebook's alone.
        page = html.escape(page_of(self))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def page_of(evaluation: Evaluation, title: str = STUDY_TITLE) -> str:
    return study_page(
        evaluation.assessment,
        evaluation.suspicion,
        n_folds=int(evaluation.fold.max()) + 1,
        measures=evaluation.measures,
        facts=evaluation.facts,
        title=title,
    )


def evaluate(
    model: MultiViewClassifier,
    X: Any,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    folds: int = 5,
    *,
    time: ArrayLike | str | None = None,
) -> Evaluation:
    """Cross-validate a MultiViewClassifier. The model itself is not changed.

    Parameters
    ----------
    model : MultiViewClassifier
        Its `random_state` seeds the folds too.
    X, y, groups
        As for `fit`. A group's rows, and copies of a row, stay in one fold.
    folds : int
    time : as for `fit`, optional
        Folds are then blocks of time, and the rows next to one are not trained on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> found = evaluate(MultiViewClassifier(random_state=0), *load_iris(return_X_y=True))
    >>> found.measures.accuracy > 0.9, found.suspicion.shape
    (True, (150, 1))
    """
    if not isinstance(model, MultiViewClassifier):
        raise TypeError("evaluate takes a MultiViewClassifier.")
    skipped = time if isinstance(time, str) else None
    layout = ViewLayout.infer(X, model.views, skipped, model.encoder or ())
    rows = replace(layout.read(X), layout=layout)
    rows = rows.with_roles(X, groups=groups, time=time)
    id_columns = id_columns_of(X, rows, model.believe)
    y = paired(y, rows.index, "y")
    return cross_validate(model, rows, y, folds, lambda *_: None, id_columns)


def cross_validate(
    model: MultiViewClassifier,
    rows: ViewRows,
    y: Any,
    n_folds: int,
    on_fold: Callable[[int, int], None],
    id_columns: Mapping[str, Labels] | None = None,
    compared_at: GateSpec | None = None,
) -> Evaluation:
    """Measure a model out of fold. Subgroups are compared at the bound or budget given."""
    if not isinstance(n_folds, int | np.integer) or n_folds < 2:
        raise ValueError(f"folds must be a whole number from 2 on, not {n_folds!r}.")
    assert rows.layout is not None
    classes, codes = encode_training_labels(y, len(rows))
    given = rows
    rows = without_identifiers(rows.layout, rows, classes[codes], model.believe)[1]
    if isinstance(model.head, str) and model.head == PRECOMPUTED:
        # The folds are fitted on codes, and so take the evidence in the order of those.
        in_order = PrecomputedHeads.of_classes(classes).columns
        classes, codes = classes[np.argsort(in_order)], in_order[codes]
    refuse_hidden_groups(id_columns or {}, codes, rows.matrices, may_be_features=True)
    check_no_huge_cells(rows, codes)
    groups = rows.group
    units = split_units(rows, codes)
    timeline = timeline_of(rows, codes, units)
    if timeline:
        fold = timeline.equal_blocks(n_folds)
    else:
        fold = _folds(codes, units, n_folds, classes, groups is not None, model.random_state)
    probabilities = np.zeros((len(rows), len(classes)))
    logistic = np.zeros_like(probabilities)
    tested = []
    notes = dict[str, str]()
    importance = defaultdict[str, float](float)
    left_out = dict[str, str]()
    for number in range(fold.max() + 1):
        on_fold(number, fold.max() + 1)
        clear = timeline.clear_of(fold == number, windows_of(rows)) if timeline else fold != number
        rest = np.flatnonzero(clear)
        out = np.flatnonzero(fold == number)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fitted = clone(model).fit(rows.take(rest), codes[rest])
        for text in (str(warning.message) for warning in caught):  # each kind once
            notes.setdefault("".join(filter(str.isalpha, text))[:30], text)
        scorer = view_scorer(fitted)
        test = scorer.encoded(rows.take(out))
        left_out = scorer.layout.left_out | left_out
        tested.append(
            _tested(predictor_of(fitted), scorer, test, np.bincount(codes[rest]).argmax())
        )
        probabilities[np.ix_(out, scorer.classes)] = tested[-1][0].probabilities
        logistic[np.ix_(out, scorer.classes)] = logistic_probabilities(
            scorer, rows.take(rest), codes[rest], test
        )
        for name, loss in column_importance(
            scorer, rows.take(rest), codes[rest], test, codes[out]
        ).items():
            importance[name] += loss * len(out) / len(rows)
    for note in notes.values():
        warn(f"In a fold: {note}", stacklevel=3)
    # A column may give a view in some folds only.
    names = [
        n
        for n in tested[0][0].view_names or []
        if all(n in (r.view_names or []) for r, _ in tested)
    ]
    results, by_view = zip(*(_of_views(*fold_result, names) for fold_result in tested), strict=True)
    order = np.argsort(np.argsort(fold, kind="stable"))
    result = Assessment.concat(results).take(order)
    suspicion, alone, without = np.concatenate(by_view, axis=1)[:, order]
    if timeline:  # intervals resample stretches of time
        units = timeline.equal_blocks(_STRETCHES)
    columns = {
        "columns": importance,
        "left_out": left_out,
        "words": telling_words(scorer, rows, codes, classes),
        "giveaways": giveaways(scorer, rows, codes, fold),
    }
    measures = measure(
        result,
        probabilities,
        logistic,
        truth=codes,
        classes=classes,
        units=units,
        groups=groups,
        alone=alone,
        without=without,
        of_columns=columns,
    )
    with np.errstate(divide="ignore"):
        logs = partial(np.asarray, np.log(probabilities))
    result = replace(
        result,
        label=classes[result.label],
        classes=classes,
        log_probabilities=logs,
        index=rows.index,
        votes=None,
    )
    if measures.giveaways:
        warn(giveaway_warning(measures.giveaways), stacklevel=3)
    facts = StudyFacts(
        truth=codes,
        names=_row_names(rows),
        trade_off=trade_off(result, given, classes[codes], compared_at or GateSpec()),
        is_log=timeline is not None,
    )
    return Evaluation(result, suspicion, fold, measures, facts)


def _row_names(rows: ViewRows) -> Labels:
    if rows.id is not None:
        return rows.id
    return np.arange(1, len(rows) + 1) if rows.index is None else np.asarray(rows.index)


def _tested(
    predictor: Predictor, scorer: ViewScorer, test: ViewRows, commonest: Any
) -> tuple[Assessment, Floats]:
    """Return the result, and for each view: the suspicion, and the labels alone and without it."""
    reading = scorer.read(test)
    result = predictor.assess_reading(reading)
    suspicion, alone, without = by_view = np.empty((3, len(test), len(scorer.encoded_layout.names)))
    suspicion[:] = _NO_SUSPICION
    alone[:] = commonest
    without[:] = result.label[:, None]
    odds = scorer.model.screen.suspicion(reading.evidence)
    suspicion[:, scorer.used] = np.maximum(odds, _NO_SUSPICION)
    for view, only in zip(scorer.used, np.eye(len(scorer.used), dtype=bool), strict=True):
        for labels, kept in ((alone, only), (without, ~only)):
            labels[:, view] = scorer.classes[scorer.decide(reading.keeping(kept)).predicted]
    return result, by_view


def _of_views(result: Assessment, by_view: Floats, names: list[str]) -> tuple[Assessment, Floats]:
    at = list(map((result.view_names or []).index, names))
    fields = ("pvalues", "flagged", "reason", "weight", "quarantined")
    changed = {f"view_{name}": getattr(result, f"view_{name}")[:, at] for name in fields}
    assert result.repaired is not None
    repaired = Repaired.of({name: result.repaired[name] for name in names}, result.repaired.names)
    return replace(result, view_names=names, repaired=repaired, **changed), by_view[..., at]


def _folds(
    codes: Ints, units: Ints, n_folds: int, classes: Labels, grouped: bool, seed: Any
) -> Ints:
    unit = "groups" if grouped else "rows"
    n_units = len(np.unique(units))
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
    most = min(n_units, np.bincount(codes).max())
    if n_folds > most:
        warn(f"There are too few {unit} for {n_folds} folds: using {most}.", stacklevel=4)
        n_folds = most
    few = counts < n_folds
    if few.any():
        warn(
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
    lacking = (in_folds <= fold.max()) & ~few
    if lacking.any():
        warn(f"A fold lacks the class {listed(classes[lacking].tolist())}.", stacklevel=4)
    return fold
