"""Which columns, words and values matter in a study."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from demur._core.arrays import Ints, Labels, Matrix, dense, stacked_rows
from demur._core.spelling import distinct
from demur._data.encoders.codes import CodeEncoder
from demur._data.encoders.text import TextEncoder
from demur._data.view_layout import ViewRows
from demur._reports.subgroup_errors import categorical_columns
from demur._views.heads.selection import class_separation
from demur._views.scorer import ViewScorer

_TRIED_COLUMNS = 25
_SHUFFLED_ROWS = 150
_SHUFFLED_CELLS = 20_000_000
_JUDGED_ROWS = 5000
_WORDS = 20


def column_importance(
    scorer: ViewScorer, training: ViewRows, y: Ints, test: ViewRows, truth: Ints
) -> dict[str, float]:
    """Return the rise in held-out log loss when each promising column is shuffled."""
    rng = np.random.default_rng(0)
    known = np.flatnonzero(np.isin(truth, scorer.classes))
    most = _SHUFFLED_CELLS // (_TRIED_COLUMNS * sum(x[:1].size for x in test.matrices) + 1)
    rows = np.sort(rng.permutation(known)[: int(np.clip(most, 10, _SHUFFLED_ROWS))])
    if len(rows) < 2:
        return {}
    test = test.take(rows)
    truth = np.searchsorted(scorer.classes, truth[rows])
    tried = promising_columns(scorer, training, y)
    copies = [[x] * (len(tried) + 1) for x in test.matrices]
    for turn, places in enumerate(tried.values(), 1):
        order = rng.permutation(len(rows))
        for view, column in places:
            x = test.matrices[view]
            if column is None:
                copies[view][turn] = x[order]
            else:
                x = copies[view][turn] = x.copy() if isinstance(x, np.ndarray) else x.tolil()
                x[:, [column]] = dense(test.matrices[view][:, [column]])[order]
    # Not repaired, since repair would put the column back.
    evidence = scorer.read(replace(test, matrices=list(map(stacked_rows, copies)))).evidence
    logs = scorer.model.fuse(evidence).log_probabilities.reshape(len(tried) + 1, len(rows), -1)
    losses = -logs[:, np.arange(len(rows)), truth].mean(axis=1)
    return dict(zip(tried, (losses[1:] - losses[0]).tolist(), strict=True))


def promising_columns(
    scorer: ViewScorer, training: ViewRows, y: Ints
) -> dict[str, list[tuple[int, int | None]]]:
    """Return where each column lies. The views that come from one are shuffled together."""
    layout = scorer.encoded_layout
    ranked = []
    places = defaultdict[str, list[Any]](list)
    for view, cleaner in zip(scorer.used, scorer.model.cleaners, strict=True):
        if origin := scorer.encoding.origin(view):
            is_column = len(origin.texts) == 1
            places[scorer.layout.written[origin.texts[0]].name if is_column else origin.name] += [
                (view, None)
            ]
            continue
        x, seen, absurd = cleaner.clean(training.matrices[scorer.encoding.plain[view]])
        usable = np.flatnonzero((seen > 0) & ~absurd)
        separation = class_separation(x[usable], y[usable]) if len(usable) else np.zeros(x.shape[1])
        if cleaner.levels is not None:
            widths = np.maximum(cleaner.levels, 1)
            separation = np.maximum.reduceat(separation, np.cumsum(widths) - widths)
        ranked += [
            (separation[c], view, c) for c in np.argsort(-separation)[:_TRIED_COLUMNS].tolist()
        ]
    for _, view, column in sorted(ranked, reverse=True)[:_TRIED_COLUMNS]:
        places[layout.cell_names[layout.names[view]][column]] = [(view, column)]
    return places


def telling_words(
    scorer: ViewScorer, rows: ViewRows, y: Ints, classes: Labels
) -> list[dict[str, Any]]:
    """Return the words and values whose rows lean furthest to one class, allowing for chance."""
    sample = np.sort(np.random.default_rng(0).permutation(len(y))[:_JUDGED_ROWS])
    rows = rows.take(sample)
    y = y[sample]
    columns = categorical_columns(scorer.layout, rows, {})
    tables = []
    for view in scorer.derived:
        name = scorer.layout.written[view.texts[0]].name if view.texts else ""
        cells = view.cells(rows, scorer.layout)
        if isinstance(view.encoder, CodeEncoder):
            columns[name] = cells[:, 0]
        elif isinstance(view.encoder, TextEncoder) and view.encoder.way == "words":
            x = view.encoder.encode(cells)
            x.data = 1.0 * np.isfinite(x.data)
            tables += _leaning(name, view.encoder.features, x, y, classes)
    for name, column in columns.items():
        values, places = distinct(column)
        x = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), places)))
        tables += _leaning(name, [value or "(empty)" for value in values], x, y, classes)
    return [facts for _, facts in sorted(tables, key=lambda pair: -pair[0])[:_WORDS]]


def _leaning(
    column: str, words: list[Any], x: Matrix, y: Ints, classes: Labels
) -> list[tuple[float, dict[str, Any]]]:
    counts = dense(x.T @ sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y))))
    sizes = counts.sum(axis=1)
    prior = np.bincount(y) / len(y)
    shares = counts / np.maximum(sizes, 1)[:, None]
    surprise = (
        sizes[:, None]
        * (rel_entr(shares, prior) + rel_entr(1 - shares, 1 - prior))
        * (shares > prior)
    )
    best = surprise.argmax(axis=1)
    return [
        (
            surprise[at, best[at]],
            {
                "column": column,
                "word": words[at],
                "rows": int(sizes[at]),
                "class": classes.tolist()[best[at]],
                "share": float(shares[at, best[at]]),
                "usual": float(prior[best[at]]),
            },
        )
        for at in np.argsort(-surprise.max(axis=1))[:_WORDS]
        if surprise[at, best[at]] > np.log(20 * counts.size)
    ]
