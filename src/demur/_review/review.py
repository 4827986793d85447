"""A review of any model's labels and scores, in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import as_array, as_labels, check_scores
from demur._core.class_list import ClassList
from demur._core.frames import index_of, paired
from demur._core.labels import listed_codes
from demur._core.notes import warn
from demur._core.spelling import as_text, distinct, is_no_answer, texts_of
from demur._gate.risk import Cues
from demur._review.agreement import agreement_of
from demur._review.lot import Lot, misses_of
from demur._review.progress import ReviewProgress
from demur._review.rounds import Outcome, Rounds, outcomes_where
from demur._review.shares import shares_of
from demur._review.statements import obstacle_of, statement_of
from demur._review.terms import Terms
from demur._review.votes import Quorum, Vote, checked_name, has_voted, is_correction, standing_votes

if TYPE_CHECKING:
    import pandas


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
    max_miss : dict, optional
        For a class or a tuple of classes, the most of its rows that the finished file may have
        under another label. It may stand alone, or beside one of the two above.
    probabilities : data frame, optional
        The model's probability of each class, in a column with its name. `max_miss` then takes
        fewer labels.
    segment : (rows,) array, optional
        Each promise holds in each of its values, such as a field or a site.
    confidence_level : float
    random_state : int or RandomState, optional
        Decides the draws. By default a secret.
    classes : sequence, optional
        All classes, each as it should be spelt. By default, the answers that recur. A row whose
        answer is none of them is always asked for.
    agree : int
        A row is settled by the first label that so many different people give it.

    Attributes
    ----------
    label_ : (rows,) array
        The label that people settled, or else the model's if the row is accepted, or else None.
    accepted_ : (rows,) bool array
        The rows that nobody saw. None is accepted until the review is done.
    most_wrong_ : int
        At most this many accepted rows are wrong. Until it is done, all that lack a label.
    labels_left_ : int
        How many more labels it expects to need.
    labels_range_ : (int, int)
        The fewest and the most, in most runs.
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
        max_miss: Mapping[Any, float] | float | None = None,
        probabilities: Any = None,
        segment: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        agree: int = 1,
    ) -> None:
        said = np.array(as_labels(label))
        values = check_scores(paired(score, index_of(label), "score"))
        if said.shape != values.shape or not len(values):
            raise ValueError(
                f"A review takes a label and a score for each of some rows, and not "
                f"{said.shape} and {values.shape}."
            )
        self._said = said
        self._classes = None if classes is None else np.array(as_labels(classes)).ravel()
        self._votes: dict[int, list[list[Any]]] = {}  # each row's history, as the fields of Votes
        self._typed: dict[str, Any] = {}  # each label as it was given, by its text
        by_column = _columns_of(paired(probabilities, index_of(label), "probabilities"), len(said))
        self._columns = list(by_column) or None
        class_list = self._listed
        class_list.check_no_twins()
        if segment is not None:
            segment = as_labels(paired(segment, index_of(label), "segment"))
            if segment.shape != said.shape:
                raise ValueError(f"segment needs one value for each of {len(said)} rows.")
        terms = Terms.of(
            max_error,
            min_accuracy,
            confidence_level,
            random_state,
            agree=agree,
            max_miss=misses_of(max_miss, class_list),
            by_segment=segment is not None,
        )
        by_class = dict(zip(class_list.spelt(by_column), by_column.values(), strict=True))
        cues = Cues.of(values, said, segment)
        lot = Lot.of(terms, cues, texts_of(said), class_list, segment, by_class)
        self._rounds = Rounds.unseen(ReviewProgress(terms, len(said)), lot)
        self._rounds.refer(self._lacks_an_answer())
        self._rounds.advance()

    @cached_property
    def _listed(self) -> ClassList:
        """The classes that were given, or that the answers and the probabilities show."""
        if self._classes is not None:
            return ClassList.of_classes(texts_of(self._classes), is_closed=True)
        answers = texts_of(self._said).tolist()
        listed = ClassList.of_log(text for text in answers if not is_no_answer(text))
        return listed.extended(self._columns or [])

    def _lacks_an_answer(self) -> Mask:
        values, places = distinct(self._said)
        texts = list(map(as_text, values))
        if self._listed.is_closed:
            classes = self._listed.classes_of(texts)
            return np.array([text not in classes for text in texts])[places]
        return np.array(list(map(is_no_answer, texts)))[places]

    @property
    def _class_list(self) -> ClassList:
        """The classes with those that people's labels have added."""
        if self._listed.is_free:
            return self._listed
        return self._listed.with_exactly(self._typed)

    @property
    def _quorum(self) -> Quorum:
        return Quorum(self._rounds.progress.terms.agree, self._listed.is_free)

    def _history(self, row: int) -> list[Vote]:
        return list(map(Vote._make, self._votes.get(row, ())))

    def ask(self, by: str | None = None) -> Ints:
        """Return the positions of the rows that need a vote. There are none once it is done.

        The next round is drawn when all of these are settled or given up.

        Parameters
        ----------
        by : str, optional
            Leave out the rows on which this person has voted.
        """
        rows = self._rounds.rows_with(Outcome.WAITING)
        if by is None:
            return rows
        name = checked_name(by)
        is_open = [not has_voted(self._history(row), name) for row in rows.tolist()]
        return np.compress(np.array(is_open, dtype=bool), rows)

    def update(
        self, rows: ArrayLike, y: ArrayLike, by: str | None = None, *, new_classes: ArrayLike = ()
    ) -> Self:
        """Take in labels, in any order and in parts. If any is refused, none is recorded.

        Parameters
        ----------
        rows : array of positions
            They need not have been asked for.
        y : array
            None says that the row cannot be told, and so does a word for a gap that is no class,
            such as N/A. A row that is settled so is given up.
        by : str, optional
            Whose votes these are. A person's second label corrects their own. If two people
            differ, the row waits until two agree. A label with no name corrects the row.
        new_classes : sequence, optional
            Add these to the `classes` that were given.
        """
        name = checked_name(by)
        positions, labels = self._checked(rows, y)
        announced = texts_of(np.atleast_1d(as_labels(new_classes))).tolist()
        class_list = self._class_list.with_exactly(announced)
        matched = class_list.match(texts_of(labels).tolist(), texts_of(self._said[positions]))
        votes = self._next_votes(positions.tolist(), matched.labels.tolist(), name)
        for text, label in zip(matched.labels.tolist(), labels.tolist(), strict=True):
            self._typed.setdefault(text, label if as_text(label) == text else text)
        corrects = any(is_correction(self._history(row), name) for row in votes)
        for row, vote in votes.items():
            self._votes.setdefault(row, []).append(list(vote))
        if corrects:
            self._drop_unused_classes()
        self._settle(list(votes))
        return self

    def _drop_unused_classes(self) -> None:
        """Drop those that only corrected votes have, so that a slip does not stay a class."""
        used = {vote.label for row in self._votes for vote in standing_votes(self._history(row))}
        self._typed = {text: label for text, label in self._typed.items() if text in used}

    def set_agree(self, agree: int) -> Self:
        """Ask more people for each row, also for those that fewer have settled.

        It is refused while some labels have no name: give those again, with `by`.
        """
        progress = self._rounds.progress
        terms = progress.terms.with_agree(agree)
        if terms != progress.terms:
            self._quorum.refuse_to_lose_labels(map(self._history, self._votes), agree)
        self._rounds.progress = replace(progress, terms=terms)
        self._settle(list(self._votes))
        return self

    def shares(self, *, details: bool = False) -> "pandas.DataFrame":
        """Estimate each class's share of the file, from the labels so far. It is a measurement.

        To count the finished file would be off, since its unseen rows keep the model's errors.

        Parameters
        ----------
        details : bool
            Add the columns `counted`, which is that plain count, and the model's own `precision`
            and `recall`.

        Returns
        -------
        data frame
            By class, with the `share` and its 95% interval from `low` to `high`.
        """
        import pandas

        class_list = self._class_list
        if class_list.is_free:
            raise ValueError("These answers are free, and so no classes. Give classes=.")
        answers = class_list.spelt(texts_of(self._said).tolist())
        rows = np.flatnonzero(self._rounds.outcome != Outcome.UNSEEN)
        n_said = Counter(dict.fromkeys(class_list.names, 0))
        n_said.update(text for text in answers.tolist() if not is_no_answer(text))
        truths = self._settled_labels(rows.tolist())
        shares = shares_of(self._rounds, n_said, rows, answers[rows].tolist(), truths)
        typed = self._typed_classes()
        index = pandas.Index([typed.get(name, name) for name in shares], name="class")
        frame = pandas.DataFrame(list(shares.values()), index, dtype=float)
        return frame if details else frame[["share", "low", "high"]]

    def _typed_classes(self) -> dict[str, Any]:
        """Return each class in the type that `classes`, the answers or the labels gave it."""
        given = [
            *distinct(self._said)[0],
            *([] if self._classes is None else self._classes.tolist()),
        ]
        return self._typed | {as_text(value): value for value in given} | {"": None}

    def agreement(self) -> dict[str, Any] | None:
        """Return how often two people agree, as `demur status` does, or None if no row has two."""
        histories = map(self._history, self._votes)
        return agreement_of(histories, self._quorum, self._rounds.progress.terms.allowed_error)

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
        return positions, labels

    def _next_votes(self, rows: list[int], labels: list[str], by: str) -> dict[int, Vote]:
        quorum = self._quorum
        label_of: dict[int, str] = {}
        for row, label in zip(rows, labels, strict=True):
            if quorum.key(label_of.setdefault(row, label)) != quorum.key(label):
                raise ValueError(f"The row {row} comes with two labels.")
        votes = {
            row: quorum.next_vote(self._history(row), by, label) for row, label in label_of.items()
        }
        return {row: vote for row, vote in votes.items() if vote}

    def _settled_labels(self, rows: Iterable[int]) -> list[str | None]:
        quorum = self._quorum
        return [quorum.settled_label(self._history(row)) for row in rows]

    def _settle(self, rows: list[int]) -> None:
        """Bring the outcomes of these rows up to their votes, and go on as far as those allow."""
        rounds = self._rounds
        had_obstacle = bool(obstacle_of(rounds.progress))
        quorum = self._quorum
        was_seen = (rounds.outcome[rows] != Outcome.UNSEEN).tolist()
        seen = [
            row
            for row, is_seen in zip(rows, was_seen, strict=True)
            if is_seen or quorum.makes_seen(self._history(row))
        ]
        labels = self._settled_labels(seen)
        is_waiting = np.array([label is None for label in labels], dtype=bool)
        texts = np.array([label or "" for label in labels], dtype=object)
        is_right = self._class_list.same(texts_of(self._said[seen]), texts)
        outcomes = outcomes_where(is_waiting, texts == "", is_right)
        truths = listed_codes(texts, list(rounds.lot.classes), self._class_list)
        rounds.record(np.array(seen, dtype=int), outcomes, truths)
        for row in rounds.advance().tolist():
            del self._votes[row]
        if (obstacle := obstacle_of(rounds.progress)) and not had_obstacle:
            warn(obstacle, stacklevel=3)

    @property
    def done_(self) -> bool:
        return self._rounds.progress.is_done

    @property
    def accepted_(self) -> Mask:
        return np.asarray((self._rounds.outcome == Outcome.UNSEEN) & self._rounds.progress.is_met)

    @property
    def label_(self) -> Labels:
        class_list = self._class_list
        values, places = distinct(self._said)
        answers = list(map(as_text, values))
        typed = self._typed_classes()
        spelt = answers if class_list.is_free else class_list.spelt(answers).tolist()
        labels = np.array([typed.get(text, text) for text in spelt], dtype=object)[places]
        labels[~self.accepted_] = None
        for row, text in zip(self._votes, self._settled_labels(self._votes), strict=True):
            if text is not None:
                labels[row] = typed.get(text, text)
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

    @property
    def labels_range_(self) -> tuple[int, int]:
        return self._rounds.progress.labels_range

    def __str__(self) -> str:
        return statement_of(self._rounds.progress)


def _columns_of(probabilities: Any, n_rows: int) -> dict[str, Floats]:
    """Return each class's probabilities, by the name of its column."""
    if probabilities is None:
        return {}
    values = as_array(probabilities).astype(float)
    if values.ndim != 2 or len(values) != n_rows:
        raise ValueError(
            f"probabilities needs a row for each of {n_rows} rows and a column for each class, "
            f"not {values.shape}."
        )
    labels = getattr(probabilities, "columns", range(values.shape[1]))
    return dict(zip(map(as_text, labels), values.T, strict=True))
