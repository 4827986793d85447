"""A review of any model's labels and scores, in memory."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Ints, Labels, Mask
from demur._core.checks import as_labels, check_scores
from demur._core.class_list import ClassList
from demur._core.frames import index_of, paired
from demur._core.notes import warn
from demur._core.spelling import as_text, distinct, is_no_answer, texts_of
from demur._gate.risk import Cues
from demur._review.progress import ReviewProgress, Terms
from demur._review.rounds import Outcome, Rounds
from demur._review.strata import Strata


class Review:
    """Find the rows of one file that a person must label, so that the rest can be trusted.

    It draws its own sample, in a few rounds, and learns from the labels which scores and classes
    are risky. Nothing is assumed of the rows or the model, so groups, copies and drift need no
    care. Print it for its progress, and in the end for its certificate. `save` and `load` keep it
    between rounds. To start afresh because one dislikes a draw voids the promise.

    Parameters
    ----------
    label : (rows,) array
        What the model said. A row with None is always asked for.
    score : (rows,) array
        A higher score means more trust.
    max_error : float, optional
        At most this share of the rows that nobody saw is wrong. 0.02 if no promise is given.
    min_accuracy : float, optional
        Or at least this share of the finished file is right.
    confidence_level : float
    random_state : int or RandomState, optional
        Decides the draws. By default a secret.
    classes : sequence, optional
        All classes, each as it should be spelt. By default, the answers that recur. A row whose
        answer is none of them is always asked for.

    Attributes
    ----------
    label_ : (rows,) array
        The person's label, or else the model's if the row is accepted, or else None.
    accepted_ : (rows,) bool array
        The rows that nobody saw. None is accepted until the review is done.
    most_wrong_ : int
        At most this many accepted rows are wrong. Until it is done, all that lack a label.
    labels_left_ : int
        How many more labels it expects to need.
    done_ : bool

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> score = rng.random(5000)
    >>> truth = np.where(rng.random(5000) < score**0.1, "cat", "dog")
    >>> review = Review(np.full(5000, "cat"), score, min_accuracy=0.95, random_state=0)
    >>> while len(rows := review.ask()):
    ...     review = review.update(rows, truth[rows])
    >>> bool((review.label_ == truth).mean() >= 0.95), bool(review.accepted_.mean() > 0.4)
    (True, True)
    """

    def __init__(
        self,
        label: ArrayLike,
        score: ArrayLike,
        max_error: float | None = None,
        confidence_level: float = 0.95,
        random_state: Any = None,
        *,
        min_accuracy: float | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        terms = Terms.of(max_error, min_accuracy, confidence_level, random_state)
        said = np.array(as_labels(label))
        values = check_scores(paired(score, index_of(label), "score"))
        if said.shape != values.shape or not len(values):
            raise ValueError(
                f"A review takes a label and a score for each of some rows, and not "
                f"{said.shape} and {values.shape}."
            )
        self._said = said
        self._classes = None if classes is None else np.array(as_labels(classes)).ravel()
        self._given: dict[int, Any] = {}  # the labels of people, by row
        self._class_list.check_no_twins()
        strata = Strata.of(Cues.of(values, said))
        self._rounds = Rounds.unseen(ReviewProgress(terms, len(said)), strata)
        self._rounds.refer(self._lacks_an_answer())
        self._rounds.advance()

    @cached_property
    def _class_list(self) -> ClassList:
        if self._classes is not None:
            return ClassList.of_classes(texts_of(self._classes), is_closed=True)
        answers = texts_of(self._said).tolist()
        return ClassList.of_log(text for text in answers if not is_no_answer(text))

    def _lacks_an_answer(self) -> Mask:
        values, places = distinct(self._said)
        texts = list(map(as_text, values))
        if self._class_list.is_closed:
            classes = self._class_list.classes_of(texts)
            return np.array([text not in classes for text in texts])[places]
        return np.array(list(map(is_no_answer, texts)))[places]

    def ask(self) -> Ints:
        """Return the positions of the rows that wait for a label. There are none once it is done.

        The next round is drawn when all of these are labelled or given up.
        """
        return self._rounds.rows_with(Outcome.WAITING)

    def update(self, rows: ArrayLike, y: ArrayLike) -> Self:
        """Take in true labels, in any order and in parts. If any is refused, none is recorded.

        Parameters
        ----------
        rows : array of positions
            They need not have been asked for.
        y : array
            A label replaces an earlier one, which may open the review again. None gives a row up,
            and so does a word for a gap, such as N/A, that is no class.
        """
        positions, labels = self._checked(rows, y)
        texts = self._class_list.without_gaps(texts_of(labels))
        is_right = self._class_list.same(texts_of(self._said[positions]), texts)
        outcomes = np.select(
            [texts == "", is_right], [Outcome.GIVEN_UP, Outcome.RIGHT], Outcome.WRONG
        )
        had_obstacle = bool(self._rounds.progress.obstacle)
        self._rounds.record(positions, outcomes)
        given = labels.astype(object)
        given[texts == ""] = None
        self._given.update(zip(positions.tolist(), given.tolist(), strict=True))
        self._rounds.advance()
        if (obstacle := self._rounds.progress.obstacle) and not had_obstacle:
            warn(obstacle, stacklevel=2)
        return self

    def _checked(self, rows: ArrayLike, y: ArrayLike) -> tuple[Ints, Labels]:
        positions = np.atleast_1d(as_labels(rows))
        labels = np.atleast_1d(as_labels(y))
        if positions.ndim != 1 or labels.shape != positions.shape:
            raise ValueError(f"There are {positions.size} rows, but y has shape {labels.shape}.")
        if positions.size and positions.dtype.kind not in "iu":
            raise ValueError(
                f"rows takes positions, as `ask` gives them, and not {positions[0]!r}."
            )
        positions = positions.astype(int)
        if (unknown := positions[(positions < 0) | (positions >= len(self._said))]).size:
            raise ValueError(f"The row {unknown[0]} is unknown: there are {len(self._said):,}.")
        _, first, places = np.unique(positions, return_index=True, return_inverse=True)
        texts = texts_of(labels)
        if not (agree := self._class_list.same(texts[first[places]], texts)).all():
            raise ValueError(f"The row {positions[agree.argmin()]} comes with two labels.")
        return positions, labels

    @property
    def done_(self) -> bool:
        return self._rounds.progress.is_done

    @property
    def accepted_(self) -> Mask:
        return np.asarray((self._rounds.outcome == Outcome.UNSEEN) & self._rounds.progress.is_met)

    @property
    def label_(self) -> Labels:
        labels = self._said.astype(object)
        labels[~self.accepted_] = None
        labels[list(self._given)] = np.array(list(self._given.values()), dtype=object)
        is_one_type = len(set(map(type, labels.tolist()))) == 1
        return np.array(labels.tolist()) if is_one_type else labels

    @property
    def most_wrong_(self) -> int:
        progress = self._rounds.progress
        return (
            progress.rows - progress.labelled
            if progress.most_wrong is None
            else progress.most_wrong
        )

    @property
    def labels_left_(self) -> int:
        return self._rounds.progress.labels_left

    def __str__(self) -> str:
        return str(self._rounds.progress)
