"""Each guarantee against a slow, obvious reference, and by enumerating every outcome."""

import itertools
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy.stats import binom

from demur import Gate, ModelReference
from demur._gate.guarantees import delta_of, spec_for_classes
from demur._gate.guarantees.base import Conditions
from demur._gate.guarantees.error_bound import ErrorBound
from demur._gate.risk_control import certified_threshold, exceedance_threshold
from demur._gate.rules import shortlist_cut, thresholds_for
from demur._gate.scoring import Sample
from demur._gate.spec import GateSpec
from demur._reference.methods import ROUNDING
from tests.samples import model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore:.*Cannot certify")


def slow_rival(rows, bound, delta):
    low, high = 0.0, bound
    for _ in range(60):
        q = (low + high) / 2
        divergence = q * math.log(q / bound) + (1 - q) * math.log((1 - q) / (1 - bound))
        low, high = (q, high) if rows * divergence >= math.log(1 / delta) else (low, q)
    return low


def slow_threshold(score, correct, bound, delta, lowest=-math.inf):
    rivals = [slow_rival(share * len(score), bound, delta) for share in (0.85, 0.45, 0.15)]
    for threshold in sorted({lowest, *(s for s in score if s >= lowest)}):
        right = sum(s >= threshold and c for s, c in zip(score, correct, strict=True))
        wrong = sum(s >= threshold and not c for s, c in zip(score, correct, strict=True))
        ratios = [(q / bound) ** wrong * ((1 - q) / (1 - bound)) ** right for q in rivals]
        if np.dot([0.6, 0.3, 0.1], ratios) >= 1 / delta:
            return threshold
    return math.inf


def slow_exceedance(harmful, n_rows, rate, delta):
    for threshold in [-math.inf, *np.nextafter(sorted(harmful), math.inf)]:
        if binom.cdf(sum(s >= threshold for s in harmful), n_rows, rate) <= delta:
            return threshold
    return math.inf


def outcomes(chances, n_rows):
    """Yield every multiset of n draws from the cells, with its probability."""
    for cells in itertools.combinations_with_replacement(range(len(chances)), n_rows):
        ways = math.factorial(n_rows) / math.prod(map(math.factorial, Counter(cells).values()))
        yield np.array(cells), ways * math.prod(chances[cell] for cell in cells)


@pytest.mark.parametrize("seed", range(25))
def test_gate_equals_the_slow_reference_in_any_order(seed):
    rng = np.random.default_rng(seed)
    score = rng.integers(rng.choice([4, 30, 1000]), size=rng.integers(20, 250)).astype(float)
    correct = rng.random(len(score)) > 0.3 * (1 - score / score.max()) ** 2
    expected = slow_threshold(score.tolist(), correct.tolist(), 0.1, 0.1, score.min())
    gate, groups = Gate(max_error=0.1, confidence_level=0.9), rng.integers(150, size=len(score))
    grouped = gate.fit(score, correct, groups=groups).threshold_
    for order in (np.arange(len(score)), rng.permutation(len(score))):
        assert gate.fit(score[order], correct[order]).threshold_ == expected
        assert gate.accept(score).tolist() == (score >= expected).tolist()
        assert gate.fit(score[order], correct[order], groups=groups[order]).threshold_ == grouped


@pytest.mark.parametrize(
    ("mass", "risk"),
    [
        ([0.3, 0.3, 0.4], [0.2501, 0.2501, 0.2501]),
        ([0.2, 0.3, 0.5], [0.5, 0.25, 0.2501]),
        ([0.3, 0.3, 0.4], [0.6, 0.0, 0.26]),  # only the middle threshold keeps the bound
    ],
)
def test_chance_of_a_false_certificate_by_enumeration(mass, risk):
    bound, delta, mass, risk = 0.25, 0.2, np.array(mass), np.array(risk)
    is_false = [mass[t:] @ risk[t:] / mass[t:].sum() > bound for t in range(3)]
    chance, total = np.zeros(2), 0

    @cache
    def passes_at(threshold, level, above):  # the rows below it count only by their number
        cells = np.array([*above, *[0] * (12 - len(above))])
        return (
            certified_threshold([(1.0 * (cells % 3), cells < 3, level)], bound, threshold)
            == threshold
        )

    for cells, probability in outcomes(np.r_[mass * (1 - risk), mass * risk], 12):
        above, total = (
            [tuple(cells[cells % 3 >= t].tolist()) for t in range(3)],
            total + probability,
        )
        # Any threshold that passes may be chosen, so the worst choice must be safe too.
        for column, level in enumerate((delta, 0.75)):
            passing = (is_false[t] and passes_at(t, level, above[t]) for t in (2, 1, 0))
            chance[column] += probability * any(passing)
    assert total == pytest.approx(1)
    assert 0.01 < chance[0] <= delta < chance[1]


@pytest.mark.parametrize("harm", [[0.0, 0.0, 0.2001], [0.05, 0.1, 0.0501], [0.2, 0.2, 0.0001]])
def test_chance_that_misses_pass_their_bound_by_enumeration(harm):
    chance = 0
    for cells, probability in outcomes([*harm, 1 - sum(harm)], 16):
        harmful = 1.0 * cells[cells < 3]
        threshold = exceedance_threshold(harmful, 16, 0.2, 0.15)
        assert threshold == slow_exceedance(harmful.tolist(), 16, 0.2, 0.15)
        chance += probability * (sum(p for s, p in enumerate(harm) if s >= threshold) > 0.2)
    assert 0.02 < chance <= 0.15


def test_error_and_misses_hold_together_by_enumeration():
    """Cells are (score, predicted, truth). Both true rates are just too high at some thresholds."""
    cells = np.array([(1, 0, 0), (1, 0, 1), (0, 0, 1), (0, 1, 1), (0, 1, 0)])
    mass, classes = np.array([0.33, 0.1, 0.08, 0.39, 0.1]), np.arange(2)
    spec = spec_for_classes(GateSpec(0.275, 0.4, max_miss={1: 0.31}, min_confidence=0), classes)
    conditions, chance, accepting = Conditions(classes, delta_of(spec), 0.4), 0, 0
    for drawn, probability in outcomes(mass, 13):
        score, predicted, truth = cells[drawn].T
        sample = Sample(1.0 * score, predicted, truth, score >= 0, score < 0)
        accepted = cells[:, 0] >= thresholds_for(spec, [sample], conditions)[0][cells[:, 1]]
        wrong = accepted & (cells[:, 1] != cells[:, 2])
        missed = mass[wrong & (cells[:, 2] == 1)].sum() / mass[cells[:, 2] == 1].sum()
        chance += probability * (mass[wrong].sum() > 0.275 * mass[accepted].sum() or missed > 0.31)
        accepting += probability * accepted.any()
    assert 0 < chance <= 0.6
    assert accepting > chance


@pytest.mark.parametrize(("max_error", "level"), [(None, 0.7), (0.275, 0.4)])
def test_misses_by_clearance_hold_by_enumeration(max_error, level):
    """Cells are (score, clearance of class 1, predicted, truth). The two rank misses unlike."""
    cells = np.array([(2, 2, 0, 1), (0, 4, 0, 1), (0, 4, 0, 0), (0, 0, 0, 2), (1, np.inf, 1, 1)])
    score, clearance, (predicted, truth) = cells[:, 0], cells[:, 1:2], cells[:, 2:].T.astype(int)
    mass, classes = np.array([0.1, 0.085, 0.3, 0.115, 0.4]), np.arange(3)
    asked = GateSpec(max_error, level, max_miss={1: 0.31}, min_confidence=0, uses_clearances=True)
    spec = spec_for_classes(asked, classes)
    conditions, chance, accepting = Conditions(classes, delta_of(spec), level), 0, 0
    for drawn, probability in outcomes(mass, 11):
        columns = score[drawn], predicted[drawn], truth[drawn], drawn >= 0, drawn < 0
        sample = Sample(*columns, clearances=clearance[drawn])
        *by_label, limit = thresholds_for(spec, [sample], conditions)[0]
        if max_error is None:
            missed = clearance[drawn[drawn < 2], 0].tolist()
            assert limit == slow_exceedance(missed, (truth[drawn] == 1).sum(), 0.31, 1 - level)
        accepted = (score >= np.array(by_label)[predicted]) & (clearance[:, 0] >= limit)
        wrong = accepted & (predicted != truth)
        is_false = mass[wrong & (truth == 1)].sum() > 0.31 * mass[truth == 1].sum()
        is_false |= mass[wrong].sum() > (max_error or 1) * mass[accepted].sum()
        chance += probability * is_false
        accepting += probability * accepted.any()
    assert 0 < chance <= 1 - level
    assert accepting > chance


@pytest.mark.parametrize("seed", range(4))
def test_classes_and_guarantees_share_the_level(seed):
    outputs, y = model_probabilities(900, n_classes=3, seed=seed)
    result = ModelReference().assess(outputs)
    label, wrong = result.label, result.label != y
    score = result.score + np.where(wrong, ROUNDING, -ROUNDING)
    options = {"max_miss": {0: 0.06, 2: 0.04}, "by_class": True, "min_confidence": 0}
    found = ModelReference().certify(outputs, y, max_error=0.05, confidence_level=0.7, **options)
    limits = {
        k: slow_exceedance(score[wrong & (y == k)].tolist(), (y == k).sum(), rate, 0.3 / 3)
        for k, rate in options["max_miss"].items()
    }
    for k in range(3):
        lowest = max(limit for missed, limit in limits.items() if missed != k)
        rows = score[label == k].tolist(), (~wrong)[label == k].tolist()
        assert found.certificate_.threshold[k] == slow_threshold(*rows, 0.05, 0.3 / 3 / 3, lowest)


@pytest.mark.parametrize("max_miss", [{0: 0.3}, {0: 0.06, 2: 0.04}])
def test_the_orders_tried_beside_a_miss_bound_share_the_level(max_miss, monkeypatch):
    spent = []

    def recorded(samples, *limits):
        spent.append(samples[0][2])
        return certified_threshold(samples, *limits)

    monkeypatch.setattr("demur._gate.guarantees.error_bound.certified_threshold", recorded)
    outputs, y = model_probabilities(900, n_classes=3)
    ModelReference(method="main").certify(outputs, y, max_error=0.05, max_miss=max_miss)
    # Which class gets the leads depends on the rows, so each bounded class pays for its own.
    plain, *leads = spent
    assert plain + len(max_miss) * sum(leads) == pytest.approx(0.05 / (1 + len(max_miss)))


def test_a_discounted_row_counts_only_when_it_is_wrong():
    truth = np.r_[np.zeros(200, dtype=int), np.ones(4, dtype=int)]
    discounted, conditions = np.arange(204) >= 20, Conditions(np.arange(2), 0.05, 0.95)
    limits, everyone = np.full(2, -np.inf), np.ones(204, dtype=bool)
    for marked, expected in ((~everyone, -np.inf), (discounted, np.inf)):
        sample = Sample(np.ones(204), 0 * truth, truth, everyone, marked)
        assert ErrorBound(0.1).thresholds([sample], conditions, limits)[0][0] == expected


@pytest.mark.parametrize(("n_rows", "coverage"), [(18, 0.95), (19, 0.95), (9, 0.8), (30, 0.9)])
def test_shortlist_coverage_over_every_choice_of_the_new_row(n_rows, coverage):
    values = -np.arange(n_rows + 1.0)
    held = [
        values[new] >= shortlist_cut(np.delete(values, new), coverage) for new in range(n_rows + 1)
    ]
    assert coverage - 1e-9 <= np.mean(held) < coverage + 1 / (n_rows + 1)
