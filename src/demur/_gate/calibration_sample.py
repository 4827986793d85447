"""Of the rows that `certify` is given, those that are a fair and independent sample."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from demur._core.arrays import Floats, Ints, Labels, Mask, members
from demur._core.checks import as_labels, encode_groups, listed
from demur._core.fitted_rows import FittedGroups, FittedRows, FittedTimes
from demur._core.frames import paired
from demur._core.labels import UNLABELLED, named_classes
from demur._core.notes import warn
from demur._core.repeats import Repeats, note_on_copies
from demur._core.spelling import distinct, folded, texts_of
from demur._core.splits import independent_rows, shuffled_by_content
from demur._core.time_series import FEWEST_LOG_ROWS, are_only_sorted, likeness_of_columns
from demur._data.answer_layout import AnswerLayout
from demur._data.layout import Layout
from demur._data.rows import Rows
from demur._data.times import as_times
from demur._gate.clearance import classes_in
from demur._gate.logs import (
    ORDER_AS_TIME,
    come_in_bursts,
    in_time_order,
    one_per_stretch,
    rows_of_commonest_classes,
    stretches,
)
from demur._gate.predictor import Predictor
from demur._gate.scorer import Decision, Referral
from demur._gate.spec import GateSpec

_AMID_BY_CHANCE = 0.02  # of the rows, that may lie amid the training rows of a rare class
_LARGER_GROUPS = 1.2
_MOST_SORTED_PARTS = 4  # such as a training and a test set, one after the other
_FEWEST_RUNS = 8  # for each part, so that they are not in order by chance
_SHORTEST_MEAN_RUN = 5  # rows. Within shorter runs, a log's memory could not show
_LEAST_GAIN = 10  # in log likelihood, for a cut in the rate of labels to be beyond chance
# of a stratum
_SMALLEST_SHARE = 0.01
_FEWEST_ROWS = 20
_NAMED_CLASSES = 10


@dataclass(frozen=True)
class CalibrationSample:
    rows: Rows
    truth: Ints
    digests: Ints
    decision: Decision
    n_named: int  # classes. The codes of other answers only say whether they are right
    answers: Labels | None  # (rows, 2): the true and the main model's, as text, if it gives answers
    dependent: Rows | None = None  # a log's or the groups' rows, before they were thinned
    log_rows: int = 0
    notes: list[str] = field(default_factory=list)  # for the certificate

    def take(self, rows: Ints) -> "CalibrationSample":
        if np.array_equal(rows, np.arange(len(self.truth))):
            return self
        return replace(
            self,
            rows=self.rows.take(rows),
            truth=self.truth[rows],
            digests=self.digests[rows],
            decision=self.decision.take(rows),
            answers=None if self.answers is None else self.answers[rows],
        )

    def without(self, rows: Mask) -> "CalibrationSample":
        return self.take(np.flatnonzero(~rows))

    def noting(self, note: str) -> "CalibrationSample":
        return replace(self, notes=[*self.notes, note])

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.decision.predicted != self.truth)


def calibration_sample(
    predictor: Predictor, rows: Rows, y: Any, truth: Ints, spec: GateSpec, seed: int
) -> CalibrationSample:
    """Thin the rows where that is enough to keep the proofs' assumptions, and else refuse them."""
    scorer = predictor.scorer
    fitted = predictor.fitted_rows
    sample = CalibrationSample(
        rows=rows,
        truth=truth,
        digests=scorer.digests(rows.plainly_spelt()),
        decision=scorer.decide(scorer.read(rows)),
        n_named=len(named_classes(scorer.classes)),
        answers=_true_and_given_answers(scorer.layout, rows, y),
    )
    sample = _fairly_labelled(sample, seed)
    if fitted:
        sample = _new_to_fit(sample, predictor, fitted)
    is_log = rows.time is not None
    if sample.rows.time is not None:
        times = as_times(sample.rows.time)
        sample = sample.take(in_time_order(times, sample.digests, sample.truth))
    whole = sample.rows
    if rows.group is not None:
        sample = _one_per_group(sample, seed)
    else:
        sample = _without_copies(sample)
        is_log = is_log or _order_is_time(sample, fitted)
    if not is_log:
        return sample
    bounded = [classes_in(label, scorer.classes)[sample.truth] for label in spec.max_miss]
    classes = [*bounded, *rows_of_commonest_classes(np.minimum(sample.truth, sample.n_named))]
    sorted_by = _sorted_by(sample) if rows.time is None else []
    edges = stretches(sample.decision.score, sample.wrong, [] if sorted_by else classes, sorted_by)
    sample = sample.take(one_per_stretch(edges, seed))
    return replace(sample, dependent=whole, log_rows=len(whole))


def _true_and_given_answers(layout: Layout, rows: Rows, y: Any) -> Labels | None:
    if not isinstance(layout, AnswerLayout) or rows.texts is None:
        return None
    labels = as_labels(paired(y, rows.index, "y")).ravel()
    return np.column_stack([texts_of(labels), rows.texts[:, layout.main]])


def _fairly_labelled(sample: CalibrationSample, seed: int) -> CalibrationSample:
    labelled = sample.truth != UNLABELLED
    if labelled.all():
        return sample
    segments = np.zeros(len(labelled), dtype=int)
    if sample.rows.segment is not None:
        segments = distinct(sample.rows.segment)[1]
    chances = chances_to_keep(sample.decision, labelled, segments)[labelled]
    sample = sample.without(~labelled)
    if (chances == 1).all():
        return sample
    order = shuffled_by_content(sample.digests, sample.truth, seed=seed)
    # Every row whose chance takes the running total past a whole number.
    order = order[np.argsort(chances[order], kind="stable")]
    kept = order[np.diff(np.floor(0.5 + np.cumsum(chances[order])), prepend=0) > 0]
    return sample.take(np.sort(kept)).noting(
        f"The {labelled.sum():,} labelled rows were no fair sample of all {len(labelled):,}, and "
        f"were thinned to {len(kept):,}. That assumes that only the score and the predicted class "
        "decided which rows were labelled. A review (`demur review`) needs no such assumption."
    )


def _new_to_fit(
    sample: CalibrationSample, predictor: Predictor, fitted: FittedRows
) -> CalibrationSample:
    rows = sample.rows
    if n_shared := predictor.fitted_among(sample.rows):
        raise ValueError(
            f"About {n_shared:,} of these rows were given to fit, or are nearly the same as rows "
            "that were. A certificate holds only on rows that nothing was fitted on: split the "
            "labelled rows in two, and a log into an earlier and a later part."
        )
    columns = (
        ("groups", "group", fitted.groups, rows.group),
        ("time", "time", fitted.times, rows.time),
    )
    for name, flag, told, given in columns:
        if told and given is None:
            raise ValueError(
                f"fit was given {name}, so certify needs that too: give {name}= (--{flag}). Rows "
                "that depend on each other would earn a false certificate."
            )
    if fitted.groups and rows.group is not None:
        return _of_new_groups(sample, rows.group, fitted.groups)
    if fitted.times and rows.time is not None:
        return _of_other_times(sample, as_times(rows.time), fitted.times)
    return sample


def _of_new_groups(
    sample: CalibrationSample, groups: Labels, fitted: FittedGroups
) -> CalibrationSample:
    seen = fitted.among(groups)
    if not seen.any():
        return sample
    known, new = (list(dict.fromkeys(groups[rows].tolist())) for rows in (seen, ~seen))
    told = f"{len(known):,} of these groups were given to fit: {listed(known, 3)}"
    # Rows that were split at random leave only the small groups new, and those are no fair sample.
    if len(known) > len(new) or seen.sum() / len(known) > _LARGER_GROUPS * (~seen).sum() / len(new):
        raise ValueError(
            f"{told}. A certificate holds only on new groups: split the groups in two, and not "
            "the rows. If they are other groups, give them other names."
        )
    warn(f"{told}. They are left out of the certificate.", stacklevel=6)
    return sample.without(seen)


def _of_other_times(
    sample: CalibrationSample, times: Floats, fitted: FittedTimes
) -> CalibrationSample:
    if (
        fitted.starts_again(times)
        or fitted.amid_own_class(times, sample.truth).mean() <= _AMID_BY_CHANCE
    ):
        return sample
    amid = fitted.spanned(times)
    told = (
        f"{amid.sum():,} of these {len(amid):,} rows lie in the stretch of time that fit was given"
    )
    if amid.mean() > 0.5:
        raise ValueError(
            f"{told}. A log that is split at random earns a false certificate: fit on its earlier "
            "rows, and certify on its later ones. If these are of another run, give them later "
            "times."
        )
    warn(f"{told}. They are left out of the certificate.", stacklevel=6)
    return sample.without(amid)


def _one_per_group(sample: CalibrationSample, seed: int) -> CalibrationSample:
    groups = np.asarray(encode_groups(sample.rows.group, len(sample.truth)))
    rows = independent_rows(groups, sample.digests, sample.truth, seed)
    if len(rows) == len(groups):
        return sample
    return replace(sample.take(rows), dependent=sample.rows)


def _without_copies(sample: CalibrationSample) -> CalibrationSample:
    repeats = Repeats.among(sample.digests, sample.rows.plainly_spelt().to_compare(), sample.truth)
    rows = repeats.counted_once(sample.wrong)
    note = note_on_copies(len(sample.truth), len(rows))
    return sample.take(rows).noting(note) if note else sample.take(rows)


def _order_is_time(sample: CalibrationSample, fitted: FittedRows | None) -> bool:
    """Whether rows that came without times are a log."""
    rows = sample.rows
    is_sorted_table = rows.texts is None and are_only_sorted(rows.matrices, sample.truth)
    if come_in_bursts(
        sample.decision.score, sample.wrong, _sorted_by(sample), scores_count=not is_sorted_table
    ):
        warn(ORDER_AS_TIME, stacklevel=5)
        return True
    if not (fitted and fitted.order_is_time):
        return False
    if (
        len(sample.truth) >= FEWEST_LOG_ROWS
        and not likeness_of_columns(sample.rows.matrices, sample.truth).any()
    ):
        raise ValueError(
            "fit took its rows as a log, but these show no order of time, as if they were "
            "shuffled. Give them in their order. Or give time= (--time). Or give groups= "
            "(--group)."
        )
    return True


def _sorted_by(sample: CalibrationSample) -> list[Ints]:
    """Return the true or the predicted classes, if the rows are sorted by them."""
    sorted_by = []
    for at, codes in enumerate((sample.truth, sample.decision.predicted)):
        if codes.max(initial=0) < sample.n_named:
            if 0 < np.count_nonzero(np.diff(codes)) < _MOST_SORTED_PARTS * len(np.unique(codes)):
                sorted_by.append(codes)
        elif sample.answers is not None and _are_in_order(sample.answers[:, at]):
            sorted_by.append(distinct(sample.answers[:, at])[1])
    return sorted_by


def _are_in_order(answers: Labels) -> bool:
    """Whether answers come in runs that rise or fall, as numbers or by the alphabet.

    Runs alone are not enough: in a log of episodes, each of many classes may come in one run too.
    """
    runs = answers[np.r_[True, answers[1:] != answers[:-1]]].tolist()
    if not _FEWEST_RUNS <= len(runs) <= len(answers) / _SHORTEST_MEAN_RUN:
        return False
    keys: list[Callable[[str], Any]] = [str, folded, _natural_key]
    for key in keys:
        n_falls = sum(key(later) < key(earlier) for earlier, later in pairwise(runs))
        if min(n_falls, len(runs) - 1 - n_falls) < min(
            _MOST_SORTED_PARTS, len(runs) / _FEWEST_RUNS
        ):
            return True
    return False


def _natural_key(text: str) -> list[Any]:
    """Return a key by which "class 2" comes before "class 10"."""
    pieces = re.split(r"(\d{1,30})", text)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def chances_to_keep(decision: Decision, labelled: Mask, segments: Ints) -> Floats:
    """Return the chance with which each labelled row is kept. Each segment keeps its own mix."""
    chances = np.ones(len(labelled))
    decidable = decision.referral == Referral.NONE  # the others are referred at any threshold
    for segment in members(segments):
        rows = segment[decidable[segment]]
        if labelled[rows].all() or not labelled[rows].any():
            continue
        strata = _strata(decision.score[rows], decision.predicted[rows], labelled[rows])
        rates = np.bincount(strata, labelled[rows]) / np.bincount(strata)
        if not rates.all():
            _refuse(decision.confidence[rows[strata == rates.argmin()]])
        chances[segment] = rates.min() / labelled[rows].mean()
        chances[rows] = rates.min() / rates[strata]
    return chances


def _strata(score: Floats, predicted: Ints, labelled: Mask) -> Ints:
    """Cut the rows where their rate of labels changes, with the score or the predicted class."""
    from sklearn.tree import DecisionTreeClassifier

    commonest = np.argsort(-np.bincount(predicted), kind="stable")[:_NAMED_CLASSES]
    features = np.column_stack([scipy.stats.rankdata(score), predicted[:, None] == commonest])
    tree = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=max(int(_SMALLEST_SHARE * len(score)), _FEWEST_ROWS),
        min_impurity_decrease=_LEAST_GAIN / np.log(2) / len(score),
        random_state=0,
    )
    return np.unique(tree.fit(features, labelled).apply(features), return_inverse=True)[1]


def _refuse(confidence: Floats) -> None:
    raise ValueError(
        f"The labelled rows are no fair sample: a set of {len(confidence):,} rows, with "
        f"confidences from {confidence.min():.3g} to {confidence.max():.3g}, has no label at all. "
        "Label a random sample of all the rows, and certify on that. Or review them "
        "(`demur review`, or Review), which draws its own sample."
    )
