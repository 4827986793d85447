"""Fit the model again on a stream's newest labelled rows, and keep it only if it does better."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.base import clone

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, members, stacked_rows
from demur._core.spelling import loosely, matched
from demur._gate.estimator import GatedEstimator, predictor_of, remember_source
from demur._gate.predictor import Predictor
from demur._stream.following import Follower
from demur._stream.handover import REFIT, check_refits, hand_over
from demur._stream.ledger import Reading, table_of, texts_in
from demur._stream.stream import Models, Stream

_MOST_ROWS = 3000
_FEWEST_NEW_LABELS = 20
_TESTED_SHARE, _MOST_TESTED = 0.25, 300
_KEPT_OF_A_CLASS = 20  # so that a class which is out of season is not forgotten
_FEWEST_OF_A_NEW_CLASS = 5  # fewer may be a slip of the keyboard
_LEAST_CHANCE = 1e-4  # so that one row does not decide the contest


@dataclass(frozen=True)
class Lesson:
    """All that a refit needs, so that the stream can go on meanwhile."""

    models: Models
    changes: int  # of the model, so far
    numbers: Ints  # of the labelled rows, oldest first
    table: Matrix
    texts: Labels | None
    labels: Labels  # as text
    weights: Floats
    tested: Mask


@dataclass(frozen=True)
class Outcome:
    winner: GatedEstimator | None
    words: str


def due_lesson(stream: Stream) -> Lesson | None:
    """The try is noted first, so one that kills the process is not tried again at once."""
    with stream.turn():
        models, memory, every = stream.now.models, stream.now.memory, stream.options.refit_every
        if not every or stream.last_row - memory.refit_tried_at < every:
            return None
        try:  # another process may have swapped the model
            check_refits(stream.options, models.given)
        except ValueError as error:
            stream.remember(last_refit=f"No refit was tried. {error}")
            return None
        ledger, now = stream.needed_ledger(), stream.auditor.decider
        sql = "FROM readings CROSS JOIN rows USING (number) WHERE truth != ''"
        ((n_new,),) = ledger.run(
            f"SELECT count(*) {sql} AND readings.number > ?", memory.learnt_up_to
        )
        if n_new < _FEWEST_NEW_LABELS:
            return None
        rows = ledger.run(
            f"SELECT number, decider, truth, ifnull(chance, 1), cells, columns, texts {sql} "
            "ORDER BY readings.number DESC LIMIT ?",
            _MOST_ROWS,
        )[::-1]
        deciders = {number: ledger.decider(number) for number in {row[1] for row in rows}}
        alike = {
            n for n, own in deciders.items() if (own.columns, own.texts) == (now.columns, now.texts)
        }
        numbers, _, labels, chances, *readings = zip(
            *(r for r in rows if r[1] in alike), strict=True
        )
        stream.remember(refit_tried_at=stream.last_row)
    unseen = np.flatnonzero(np.array(numbers) > memory.learnt_up_to)[
        -int(_MOST_TESTED / _TESTED_SHARE) :
    ]
    tested = np.random.default_rng(numbers[-1]).permutation(unseen)[
        : int(_TESTED_SHARE * len(unseen))
    ]
    return Lesson(
        models,
        memory.changes,
        np.array(numbers),
        table_of(stored := list(map(Reading, *readings)), len(now.columns)),
        texts_in(stored, len(now.texts)),
        np.array(labels, dtype=object),
        1 / np.array(chances),
        np.isin(np.arange(len(numbers)), tested),
    )


def contest(lesson: Lesson) -> Outcome:
    rows = f"{lesson.tested.sum():,} labelled rows that neither had seen"
    try:
        with warnings.catch_warnings(action="ignore"):
            challenger = _fitted(lesson)
            if _loss(challenger, lesson) < _loss(lesson.models.serving, lesson):
                return Outcome(
                    challenger, f"did better than the old model on {rows}, and took over"
                )
    except Exception as error:  # whatever went wrong, the old model can go on
        return Outcome(None, f"failed, and the old model stays: {type(error).__name__}: {error}")
    return Outcome(None, f"did no better than the old model on {rows}, so that one stays")


def conclude(stream: Stream, lesson: Lesson, outcome: Outcome) -> None:
    with stream.turn():
        if stream.now.memory.changes != lesson.changes:
            return  # a swap has overtaken it
        if winner := outcome.winner:
            follower = Follower(predictor_of(winner))
            hand_over(stream, replace(stream.now.models, serving=winner, follower=follower), REFIT)
            stream.remember(learnt_up_to=int(lesson.numbers[-1]))
        stream.remember(last_refit=f"The refit at row {stream.last_row:,} {outcome.words}.")


def refit_if_due(stream: Stream) -> None:
    if lesson := due_lesson(stream):
        conclude(stream, lesson, contest(lesson))


def _fitted(lesson: Lesson) -> GatedEstimator:
    given, predictor = lesson.models.given, lesson.models.given_predictor
    learnt = np.flatnonzero(~lesson.tested)
    parts = [
        *_known_rows(predictor),
        (lesson.table[learnt], _of(lesson.texts, learnt), lesson.labels[learnt]),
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
    model: GatedEstimator = clone(given)
    if model.random_state is None:  # so that a restart changes nothing
        model.random_state = int(lesson.numbers[-1])
    written = None if lesson.texts is None else np.concatenate(texts)[usable[newest]]
    model.fit(
        predictor.scorer.schema.from_table(table[usable[newest]].astype(float), written), y[newest]
    )
    remember_source(model, predictor.source)
    return model


def _of(texts: Labels | None, rows: Ints) -> Labels | None:
    return None if texts is None else texts[rows]


def _known_rows(predictor: Predictor) -> list[tuple[Matrix, Labels | None, Labels]]:
    known, gate = [], predictor.gate
    if predictor.training:
        known.append((predictor.training.table, predictor.training.texts, predictor.training.truth))
    if gate and gate.cells is not None:
        cells = gate.cells.take(newest := slice(-_MOST_ROWS, None))
        known.append((predictor.scorer.schema.table(cells), cells.texts, gate.truth[newest]))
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


def _loss(model: GatedEstimator, lesson: Lesson) -> float:
    """Return the log loss on the tested rows, each standing for those that were not labelled."""
    predictor, rows = predictor_of(model), np.flatnonzero(lesson.tested)
    logs = predictor.decide(
        predictor.scorer.schema.from_table(lesson.table[rows], _of(lesson.texts, rows))
    ).log_probabilities()
    codes = matched(lesson.labels[rows], predictor.scorer.classes)
    of_truth = [
        own[codes[text]] if text in codes else -np.inf
        for own, text in zip(logs, lesson.labels[rows], strict=True)
    ]
    return float(-np.maximum(of_truth, np.log(_LEAST_CHANCE)) @ lesson.weights[rows])
