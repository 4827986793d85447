"""Finite populations in which the gate's features cross, and the invariants that must hold there.

A crossing has one value of each factor. Its true error rates are known, since calibration rows
are drawn with replacement from the population that is then assessed. The tests run crossings
that cover all pairs of values, and `python -m benchmarks crossings` runs the full product.
"""

import copy
import itertools
import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from demur import ModelReference, Monitor, MultiViewClassifier
from demur._data.answers import Answers
from demur._gate.certificate import spec_of
from demur._gate.estimator import predictor_of
from demur._gate.guarantees import guarantees_of, spec_for_classes
from demur._gate.spec import GateSpec
from tests.samples import assess_quietly

LEVEL, POPULATION, CALIBRATION = 0.8, 1600, 500
# A new guarantee joins by being listed here. A test fails until it is.
ASKED = {
    "max_error": {"max_error": 0.1},
    "by_class": {"max_error": 0.15, "by_class": True},
    "max_miss": {"max_error": None, "max_miss": {1: 0.1}},
    "error and misses": {"max_error": 0.1, "max_miss": {0: 0.1, 1: 0.15}},
    "tolerate": {"max_error": 0.1, "tolerate": 1},
    "max_referred": {"max_error": None, "max_referred": 0.4},
}
CASCADES = ["cascade", "escalate", "escalated answers"]
OPTIONS = {
    "auto": {"method": "auto"},
    "cascade": {"consult": 0.4},
    "escalate": {"method": "escalate", "consult": 0.4},
    "escalated answers": {"method": "escalate", "consult": 0.4, "classes": [0, 1]},
}
FACTORS = {
    "model": ["views", "shared columns", "references", "auto", *CASCADES, "answers"],
    "asked": list(ASKED),
    "parts": ["whole", "go missing", "come back", "repaired", "quarantined", "empty column"],
    "sample": ["fair", "copies", "log", "selective labels"],
    "groups": [False, True],
    "segments": [False, True],
    "ties": [False, True],
    "dtypes": ["f8 f8", "f4 f8", "f8 f4"],
}
VIEWS = {
    "views": {"a": [0, 1, 2], "b": [3, 4, 5], "c": [6, 7, 8]},
    "shared columns": {"a": [0, 1, 2, 3], "b": [3, 4, 5], "c": [6, 7, 8]},
}


@dataclass(frozen=True)
class Crossing:
    model: str
    asked: str
    parts: str
    sample: str
    groups: bool
    segments: bool
    ties: bool
    dtypes: str
    n_classes: ClassVar[int] = 2

    def __str__(self):
        return "-".join(map(str, vars(self).values()))

    @property
    def exists(self):
        if self.sample in ("copies", "log") and (self.groups or self.ties):
            return False  # groups say which rows depend, and copies of ties cannot be told
        for_views = self.asked == "tolerate" or self.parts in ("repaired", "empty column")
        return self.model in VIEWS or not for_views

    @property
    def may_refer_all(self):
        """Without a key column, tolerate refers a row, and a budget's bound is out of reach."""
        return self.parts == "empty column" and self.asked in ("tolerate", "max_referred")

    @property
    def is_refused(self):
        return self.refused_for != ()

    @property
    def refused_for(self):
        if (self.model, self.asked) in {
            ("shared columns", "tolerate"),
            *((model, "max_referred") for model in CASCADES),
        }:
            return ("model", self.model), ("asked", self.asked)
        if (self.model, self.asked, self.groups) == ("answers", "by_class", True):
            return ("model", self.model), ("asked", self.asked), ("groups", True)
        return (("asked", self.asked), ("segments", True)) * (
            self.asked == "max_referred" and self.segments
        )

    @property
    def spec(self):
        asked = GateSpec(confidence_level=LEVEL, **ASKED[self.asked])
        return spec_for_classes(asked, np.arange(self.n_classes))


class CrossingOfThree(Crossing):
    """With three classes, misses are bounded by each class's own probability."""

    n_classes = 3

    def __str__(self):
        return f"three-{super().__str__()}"


def every_crossing_of_three():
    factors = FACTORS | {"asked": ["max_miss", "error and misses"]}
    every = itertools.starmap(CrossingOfThree, itertools.product(*factors.values()))
    return [crossing for crossing in every if crossing.exists]


def every_crossing():
    return [
        c for c in itertools.starmap(Crossing, itertools.product(*FACTORS.values())) if c.exists
    ]


def pairs_in(crossing):
    """A crossing that is refused tries nothing but what it is refused for."""
    if crossing.parts == "go missing" and (
        (crossing.asked, crossing.ties) == ("tolerate", True)
        or (crossing.asked, crossing.model) == ("max_referred", "auto")
    ):
        return set()  # it accepts no row of this population, which would try nothing
    if (crossing.asked, crossing.parts, crossing.ties) == (
        "tolerate",
        "come back",
        True,
    ) and crossing.groups:
        return set()  # likewise
    if crossing.may_refer_all:
        return {(("asked", crossing.asked), ("parts", crossing.parts))}
    return set(itertools.combinations(crossing.refused_for or vars(crossing).items(), 2))


def covering_all_pairs():
    pairs = {crossing: pairs_in(crossing) for crossing in every_crossing()}
    left, chosen = set().union(*pairs.values()), []
    while left:
        chosen.append(max(pairs, key=lambda crossing: len(pairs[crossing] & left)))
        left -= pairs[chosen[-1]]
    return chosen


def readings(n_rows, rng, spikes, n_classes):
    """Shaken rows say nothing of their class, and are the ones with cells to repair."""
    y, shaken = rng.integers(n_classes, size=n_rows), rng.random(n_rows) < 0.35
    shown = np.where(shaken, 0.5, y)
    x = rng.normal(size=(n_rows, 9)) + 1.8 * shown[:, None]
    if n_classes == 3:  # each class has a column of each view
        x += 2.2 * np.tile(np.eye(3)[y], 3) * ~shaken[:, None] - 1.8 * shown[:, None]
    if spikes:
        shaken &= rng.random(n_rows) < 0.4
        x[shaken, rng.choice([0, 4, 7], shaken.sum())] = 500
    return x, y


def with_key_column(x, y, rng):
    """The first view gets more columns, so it stays when it loses the one that tells most."""
    return np.c_[x, rng.normal(size=len(y)) + 2 * y, rng.normal(size=(len(y), 3))]


@cache
def fitted(model, has_key_column, n_classes):
    (x, y), views = readings(400, rng := np.random.default_rng(0), False, n_classes), VIEWS[model]
    if has_key_column:
        x, views = with_key_column(x, y, rng), views | {"a": [*views["a"], 9, 10, 11, 12]}
    return MultiViewClassifier(views, head="kernel", random_state=0).fit(x, y)


def population(crossing, rng):
    """Return a table or several models' outputs, with rows first, and the labels."""
    k = crossing.n_classes
    if crossing.model in VIEWS:
        x, y = readings(POPULATION, rng, crossing.parts == "repaired", k)
        x = with_key_column(x, y, rng) if crossing.parts == "empty column" else x
    else:
        y = rng.integers(k, size=POPULATION)
        shared = 1.6 * np.eye(k)[y] + 0.6 * rng.normal(size=(POPULATION, k))
        x = softmax(2 * (shared[:, None] + 0.8 * rng.normal(size=(POPULATION, 3, k))), axis=2)
    if crossing.ties:  # few readings, each of them with both labels
        kinds = rng.integers(40, size=POPULATION)
        is_other = rng.random(POPULATION) < np.linspace(0, 0.12, 40)[kinds]
        x, y = x[kinds], (y[kinds] + is_other) % k
    return x, y


def segments_of(crossing, x):
    """They follow the content, and so differ in their errors."""
    reading = x[:, 1] if crossing.model in VIEWS else x[:, 0, 0]
    return reading > np.median(reading) if crossing.segments else None


def as_input(crossing, x, dtype, without=None):
    x = x.astype(dtype)
    if without is not None:
        x[without, slice(6, 9) if crossing.model in VIEWS else slice(1, 3)] = np.nan
    if "answers" in crossing.model:
        said = np.where(np.isnan(x[..., 0]), None, x.argmax(axis=2))
        beside = {f"prob_{label}": column for label, column in enumerate(x[:, 0].T)}
        pairs = zip(said.T, x.max(axis=2).T, strict=True)
        return [Answers(*pair, beside=beside) for pair in pairs]
    return x if crossing.model in VIEWS else list(x.swapaxes(0, 1))


def certified(crossing, x, y, rng):
    """Return a certified model, and the rows that it was given."""
    times = (6 if crossing.model in CASCADES else 2) if crossing.segments else 1
    times *= 3 if crossing.sample in ("log", "selective labels") else 1
    rows = rng.integers(len(y), size=times * CALIBRATION)
    if crossing.sample in ("copies", "log"):
        rows = rows.repeat(4) if crossing.sample == "log" else rng.permutation(rows.repeat(4))
    groups = np.arange(len(rows)).repeat(2) if crossing.groups else None
    rows = rows if groups is None else rows[groups]
    without = (rng.random(len(y)) < 0.4)[rows] if crossing.parts == "come back" else None
    held = x[rows]
    if crossing.sample == "log":  # neighbours are nearly equal
        held = held * (1 + 1e-4 * rng.normal(size=held.shape))
    held = as_input(crossing, held, crossing.dtypes.split()[0], without)
    model = ModelReference(**OPTIONS.get(crossing.model, {}))
    if model.classes:
        model.classes = list(range(crossing.n_classes))
    if crossing.model in VIEWS:
        has_key_column = crossing.parts == "empty column"
        model = copy.copy(fitted(crossing.model, has_key_column, crossing.n_classes))
    labels = y[rows]
    if crossing.sample == "selective labels":
        score = assess_quietly(model, held).score
        labelled = (score > np.median(score)) | (rng.random(len(rows)) < 0.4)
        labels = np.where(labelled, labels, None)
    asked = ASKED[crossing.asked] | {"confidence_level": LEVEL, "min_confidence": 0}
    segment = segments_of(crossing, x)[rows] if crossing.segments else None
    return model.certify(held, labels, groups=groups, segment=segment, **asked)


def deployed(crossing, model, x):
    """Return the result for the whole population, as it comes later."""
    dtype, segment = crossing.dtypes.split()[1], segments_of(crossing, x)
    if crossing.parts == "empty column":
        x = np.where(np.arange(x.shape[1]) == 9, np.nan, x)
    if crossing.parts != "quarantined":
        without = slice(None) if crossing.parts == "go missing" else None
        return assess_quietly(model, as_input(crossing, x, dtype, without), segment)
    x, monitor = x.copy(), Monitor(model)
    x[:, 2] = 0.25 if crossing.model in VIEWS else [0.7, 0.3, 0][: crossing.n_classes]
    monitor.assess(
        as_input(crossing, x[:600], dtype), segment=segment[:600] if crossing.segments else None
    )
    return monitor.assess(as_input(crossing, x, dtype), segment=segment)


def is_false(certificate, result, y, rows):
    trials = (
        (guarantee.rate, trial)
        for guarantee in guarantees_of(spec_of(certificate))
        for trial in guarantee.trials(
            result.label[rows].astype(int), y[rows], result.accepted[rows], np.unique(y)
        )
    )
    return any((t.rows & t.failed).sum() > rate * t.rows.sum() + 1e-9 for rate, t in trials)


def false_certificates(crossing, n_runs, seed=0):
    """Return how many certificates are false, in the worst segment, and the share accepted."""
    x, y = population(crossing, rng := np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):
        models = [certified(crossing, x, y, rng) for _ in range(n_runs)]
        runs = [(model.certificate_, deployed(crossing, model, x)) for model in models]
    scopes = [upper := segments_of(crossing, x), ~upper] if crossing.segments else [slice(None)]
    n_false = max(sum(is_false(*run, y, rows) for run in runs) for rows in scopes)
    return n_false, np.mean([result.accepted.mean() for _, result in runs])


def untested_rows(crossing, seed=0):
    """Count the calibration rows that `assess` decides otherwise than the tests took them.

    A wrong row that is accepted must have counted against the bound, and a right row that counted
    for it must be accepted. Any other difference is a discounted row's, or one of rounding.
    """
    x, y = population(crossing, rng := np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):
        predictor = predictor_of(certified(crossing, x, y, rng))
        gate, scorer, whole = predictor.gate, predictor.scorer, np.ones(3, dtype=bool)
        kept = np.flatnonzero(scorer.decide(scorer.read(gate.cells)).present.all(axis=1))
        segment = gate.segments.of_rows[kept] if crossing.segments else None
        result, rows = (
            predictor.assess(replace(gate.cells.take(kept), segment_number=segment)),
            predictor.judge.rows_with(whole),
        )
    rule, spared = predictor.judge.rule(whole), rows.scored.guess.spared
    sample = rows.scored.sample(rows.truth, scorer.rounding, rows.having)
    table = np.array(
        [[own.thresholds, (own.spared or own).thresholds] for own in rule.by_segment or [rule]]
    )
    stage = 0 if spared is None else 1 * spared
    own = table[rows.segment if crossing.segments else 0, stage, :]
    own = np.broadcast_to(own, (len(sample.score), table.shape[2]))
    thresholds = own[np.arange(len(own)), sample.predicted]
    passed = sample.eligible & (sample.score >= thresholds) & (thresholds < np.inf)
    is_close = np.abs(sample.score - thresholds) <= 2 * scorer.rounding
    assert (sample.clearances is not None) == (crossing.n_classes == 3)
    if sample.clearances is not None:
        limits = own[:, len(scorer.classes) :]
        passed &= (sample.clearances >= limits).all(axis=1)
        is_close |= np.isclose(sample.clearances, limits, 0, 6 * scorer.rounding).any(axis=1)
    wrong = result.predicted != rows.truth
    unsafe = np.where(
        wrong, result.accepted & ~passed, passed & ~result.accepted & ~sample.discounted
    )
    excused = sample.discounted | is_close
    relabelled = result.accepted & (result.predicted != sample.predicted)
    return int((unsafe | relabelled | ((passed != result.accepted) & ~excused)).sum())
