"""What simpler models do on a study's folds: a logistic regression, and each column alone."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from demur._core.arrays import Floats, Ints, Matrix, dense, side_by_side
from demur._data.view_layout import ViewRows
from demur._reports.importance import promising_columns
from demur._views.model import clean_views
from demur._views.scorer import ViewScorer

_MOST_STEPS = 300
_JUDGED_ROWS = 3000
_GIVES_AWAY = 0.97  # of the errors of naming the majority, removed. An iris's petal removes 0.93
_FEWEST_ERRORS = 20  # of naming the majority, for that share to mean something
_LARGEST_SINGLE = 1e38


def logistic_probabilities(
    scorer: ViewScorer, training: ViewRows, y: Ints, test: ViewRows
) -> Floats:
    """Return the test rows' probabilities of the classes in `y`, from all that the heads read.

    Columns are standardised, gaps are filled as for the heads, and the penalty is the default.
    """
    known, new = (_cleaned(scorer, rows) for rows in (training, test))
    for view, x in enumerate(known):
        if not sparse.issparse(x):  # a sparse view is on one scale already
            scaler = StandardScaler().fit(x)
            known[view], new[view] = scaler.transform(x), scaler.transform(new[view])
    with warnings.catch_warnings(action="ignore"):  # that it has not quite converged
        model = LogisticRegression(max_iter=_MOST_STEPS).fit(side_by_side(known), y)
    return np.asarray(model.predict_proba(side_by_side(new)))


def _cleaned(scorer: ViewScorer, rows: ViewRows) -> list[Matrix]:
    views = scorer.encoded(rows).matrices
    return clean_views(scorer.model.cleaners, [views[view] for view in scorer.used])[0]


def giveaways(scorer: ViewScorer, rows: ViewRows, y: Ints, fold: Ints) -> list[dict[str, Any]]:
    """Return each `column` that alone tells nearly every label out of fold, with its `accuracy`."""
    sample = np.sort(np.random.default_rng(0).permutation(len(y))[:_JUDGED_ROWS])
    rows, y, fold = rows.take(sample), y[sample], fold[sample]
    majority_errors = len(y) - np.bincount(y).max()
    if majority_errors < _FEWEST_ERRORS or len(np.unique(fold)) < 2:
        return []
    found = []
    for name, ((view, column), *_) in promising_columns(scorer, rows, y).items():
        if column is None or scorer.model.cleaners[scorer.used.index(view)].is_whole:
            continue
        cells = dense(rows.matrices[scorer.encoding.plain[view]][:, [column]])
        errors = _errors_alone(cells.clip(-_LARGEST_SINGLE, _LARGEST_SINGLE), y, fold)
        if errors <= (1 - _GIVES_AWAY) * majority_errors:
            found.append({"column": name, "accuracy": 1 - errors / len(y)})
    return found


def _errors_alone(cells: Floats, y: Ints, fold: Ints) -> int:
    tree = DecisionTreeClassifier(max_leaf_nodes=8 * int(y.max() + 1), random_state=0)
    errors = 0
    for number in np.unique(fold):
        out = fold == number
        errors += int((tree.fit(cells[~out], y[~out]).predict(cells[out]) != y[out]).sum())
    return errors


def giveaway_warning(columns: list[dict[str, Any]]) -> str:
    named = ", ".join(f"{own['column']} ({own['accuracy']:.1%} right)" for own in columns[:5])
    more = f", and {len(columns) - 5} more" if len(columns) > 5 else ""
    return (
        f"One column alone gives the label away: {named}{more}. If it is another name for the "
        "label, or is known only afterwards, every figure here is too good. Then leave it out "
        "(--ignore)."
    )
