"""Fit the model again on a stream's newest labelled rows, and keep it only if it does better."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, members, stacked_rows
from demur._core.options import both_spellings
from demur._core.spelling import loosely, matched
from demur._gate.estimator import (
    GatedEstimator,
    forget_training_rows,
    predictor_of,
    refit_refusal,
    remember_source,
)
from demur._gate.predictor import Predictor
from demur._stream.deployment import Deployment, has_floors
from demur._stream.entries import table_of, texts_in
from demur._stream.ledger import Ledger
from demur._stream.options import StreamOptions
from demur._stream.state import StreamState
from demur._stream.verdict import promises_of

_MOST_ROWS = 3000
_FEWEST_NEW_LABELS = 20
_TESTED_SHARE = 0.25
_MOST_TESTED = 300
_KEPT_OF_A_CLASS = 20  # so that a class which is out of season is not forgotten
_FEWEST_OF_A_NEW_CLASS = 5  # fewer may be a slip of the keyboard
_LEAST_CHANCE = 1e-4  # so that one row does not decide the contest


@dataclass(frozen=True)
class RefitJob:
    """All that a refit needs, so that the stream can go on meanwhile."""

    deployment: Deployment
    changes: int  # of the model, so far
    numbers: Ints  # of the labelled rows, oldest first
    table: Matrix
    texts: Labels | None
    labels: Labels  # as text
    weights: Floats
    tested: Mask


@dataclass(frozen=True)
class RefitOutcome:
    winner: GatedEstimator | None
    words: str


def check_refits(options: StreamOptions, model: GatedEstimator) -> None:
    if not options.refit_every:
        return
    name = both_spellings("refit_every")
    if refusal := refit_refusal(model):
        raise ValueError(f"{name}: {refusal}")
    certificate = predictor_of(model).certificate
    if certificate and promises_of(certificate, adaptive=True):
        raise ValueError(
            f"{name} would void this model's max_miss or tolerate, which hold only for the model "
            "that was certified. Certify it without them, or end the refits with a value of 0."
        )
    if has_floors(certificate):
        raise ValueError(
            f"{name} would void this model's thresholds by class or by segment, which are set for "
            "the model that was certified. Certify it with one bound for all rows, or end the "
            "refits with a value of 0."
        )
    if not options.keep_readings:
        raise ValueError(
            f"{name} learns from readings, and this stream keeps none. A value of 0 ends refits."
        )


def refit_job(ledger: Ledger, state: StreamState) -> RefitJob | None:
    """Return the rows for a refit, if enough new labels have come."""
    learnt_up_to = state.progress.learnt_up_to
    if ledger.count_learnable(after=learnt_up_to) < _FEWEST_NEW_LABELS:
        return None
    rows = ledger.learnable(_MOST_ROWS)
    current = ledger.version(state.progress.version)
    versions = {number: ledger.version(number) for number in {row.version for row in rows}}
    alike = {
        number
        for number, version in versions.items()
        if (version.columns, version.texts) == (current.columns, current.texts)
    }
    rows = [row for row in rows if row.version in alike]
    numbers = np.array([row.number for row in rows])
    readings = [row.reading for row in rows]
    unseen = np.flatnonzero(numbers > learnt_up_to)[-int(_MOST_TESTED / _TESTED_SHARE) :]
    shuffled = np.random.default_rng(numbers[-1]).permutation(unseen)
    return RefitJob(
        deployment=state.deployment,
        changes=state.progress.changes,
        numbers=numbers,
        table=table_of(readings, len(current.columns)),
        texts=texts_in(readings, len(current.texts)),
        labels=np.array([row.truth for row in rows], dtype=object),
        weights=1 / np.array([row.chance for row in rows]),
        tested=np.isin(np.arange(len(rows)), shuffled[: int(_TESTED_SHARE * len(unseen))]),
    )


def contest(job: RefitJob) -> RefitOutcome:
    rows = f"{job.tested.sum():,} labelled rows that neither had seen"
    try:
        with warnings.catch_warnings(action="ignore"):
            challenger = _fitted(job)
            if _loss(challenger, job) < _loss(job.deployment.serving, job):
                return RefitOutcome(
                    challenger, f"did better than the old model on {rows}, and took over"
                )
    except Exception as error:  # whatever went wrong, the old model can go on
        return RefitOutcome(
            None, f"failed, and the old model stays: {type(error).__name__}: {error}"
        )
    return RefitOutcome(None, f"did no better than the old model on {rows}, so that one stays")


def _fitted(job: RefitJob) -> GatedEstimator:
    from sklearn.base import clone

    given = job.deployment.given
    predictor = job.deployment.given_predictor
    learnt = np.flatnonzero(~job.tested)
    parts = [
        *_known_rows(predictor),
        (job.table[learnt], _of(job.texts, learnt), job.labels[learnt]),
    ]
    tables, texts, labels = zip(*parts, strict=True)
    table = stacked_rows(
        list(map(sparse.csr_array, tables)) if any(map(sparse.issparse, tables)) else tables
    )
    usable, y = _as_classes(np.concatenate(labels), predictor.scorer.classes)
    newest = np.zeros(len(y), dtype=bool)
    for rows in members(np.unique(y, return_inverse=True)[1]):
        newest[rows[-_KEPT_OF_A_CLASS:]] = True
    newest[-_MOST_ROWS:] = True
    model = clone(given)
    if model.random_state is None:  # so that a restart changes nothing
        model.random_state = int(job.numbers[-1])
    written = None if job.texts is None else np.concatenate(texts)[usable[newest]]
    model.fit(
        predictor.scorer.layout.from_table(table[usable[newest]].astype(float), written), y[newest]
    )
    remember_source(model, predictor.source)
    forget_training_rows(model)  # the next refit starts from the ledger again
    return cast("GatedEstimator", model)


def _of(texts: Labels | None, rows: Ints) -> Labels | None:
    return None if texts is None else texts[rows]


def _known_rows(predictor: Predictor) -> list[tuple[Matrix, Labels | None, Labels]]:
    known = []
    gate = predictor.gate
    for rows in filter(None, (predictor.training, predictor.held_out)):
        known.append((rows.table, rows.texts, rows.truth))
    if gate and gate.cells is not None and not predictor.held_out:
        newest = slice(-_MOST_ROWS, None)
        cells = gate.cells.take(newest)
        known.append((predictor.scorer.layout.table(cells), cells.texts, gate.truth[newest]))
    names = np.array(list(map(str, predictor.scorer.classes.tolist())), dtype=object)
    return [(table, texts, names[truth]) for table, texts, truth in known]


def _as_classes(labels: Labels, classes: Labels) -> tuple[Ints, Labels]:
    """Return the rows to learn from, and their classes, of the model's type if new ones allow."""
    codes = matched(labels, classes)
    counts = Counter(loosely(text) for text in labels if text not in codes)
    first_spelling = {loosely(text): text for text in labels[::-1]}
    new = [
        first_spelling[word] for word, count in counts.items() if count >= _FEWEST_OF_A_NEW_CLASS
    ]
    codes |= {
        text: len(classes) + at
        for text, at in matched([t for t in set(labels) if t not in codes], np.array(new)).items()
    }
    if (
        new
        and classes.dtype.kind in "iuf"
        and all(text.removeprefix("-").isdecimal() for text in new)
    ):
        classes = np.r_[classes, list(map(int, new))]
    elif new:
        classes = np.array([*map(str, classes.tolist()), *new])
    rows = np.flatnonzero([text in codes for text in labels])
    return rows, classes[[codes[text] for text in labels[rows]]]


def _loss(model: GatedEstimator, job: RefitJob) -> float:
    """Return the log loss on the tested rows, each standing for those that were not labelled."""
    predictor = predictor_of(model)
    rows = np.flatnonzero(job.tested)
    logs = predictor.decide(
        predictor.scorer.layout.from_table(job.table[rows], _of(job.texts, rows))
    ).log_probabilities()
    codes = matched(job.labels[rows], predictor.scorer.classes)
    of_truth = [
        row_logs[codes[text]] if text in codes else -np.inf
        for row_logs, text in zip(logs, job.labels[rows], strict=True)
    ]
    return float(-np.maximum(of_truth, np.log(_LEAST_CHANCE)) @ job.weights[rows])
