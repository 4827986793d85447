from functools import partial
from itertools import permutations

import numpy as np
import pytest
from sklearn.exceptions import UndefinedMetricWarning

from demur import metrics

METRICS = [
    metrics.aurc,
    metrics.excess_aurc,
    metrics.augrc,
    metrics.auroc,
    metrics.aupr_error,
    metrics.fpr_at_95_tpr,
    metrics.ece,
    metrics.risk_coverage_curve,
    partial(metrics.coverage_at_risk, risk=0.2),
    partial(metrics.bootstrap_interval, metrics.aurc, n_resamples=20),
]


def outcomes(rng, n_rows, levels):
    score = rng.integers(levels + 1, size=n_rows) / levels
    return score, rng.random(n_rows) < 0.3 + 0.7 * score


def slow_aurc(score, correct):
    orders = (np.array(order) for order in permutations(range(len(score))))
    ranked = [order for order in orders if (np.diff(score[order]) <= 0).all()]
    return np.mean([np.cumsum(~correct[order]) / np.arange(1, len(score) + 1) for order in ranked])


@pytest.mark.parametrize("levels", [1, 2, 4, 1000])
def test_aurc_is_the_mean_over_all_orders_of_ties(rng, levels):
    for _ in range(8):
        score, correct = outcomes(rng, 6, levels)
        expected = slow_aurc(score, correct)
        assert metrics.aurc(score, correct) == pytest.approx(expected)
        excess = expected - slow_aurc(correct * 1.0, correct)
        assert metrics.excess_aurc(score, correct) == pytest.approx(excess, abs=1e-12)


def test_augrc_follows_from_auroc_and_accuracy(rng):
    score, correct = outcomes(rng, 300, 7)
    error = 1 - correct.mean()
    expected = (1 - metrics.auroc(score, correct)) * error * (1 - error) + error**2 / 2
    assert metrics.augrc(score, correct) == pytest.approx(expected)


def test_conventions_on_a_worked_example():
    score, correct = [1.0, 0.8, 0.8, 0.5, 0.0], [1, 1, 0, 1, 0]
    coverage, risk, threshold = metrics.risk_coverage_curve(score, correct)
    np.testing.assert_allclose(coverage, [0.2, 0.6, 0.8, 1])
    np.testing.assert_allclose(risk, [0, 1 / 3, 1 / 4, 2 / 5])
    np.testing.assert_allclose(threshold, [1, 0.8, 0.5, 0])
    assert metrics.auroc(score, correct) == pytest.approx(4.5 / 6)
    assert metrics.aupr_error(score, correct) == pytest.approx(0.5 * 1 + 0.5 * 0.5)
    assert metrics.fpr_at_95_tpr(score, correct) == 0.5
    assert metrics.coverage_at_risk(score, correct, risk=0.25) == 0.8
    assert metrics.ece(score, correct, n_bins=2) == pytest.approx((0.6 + 0.5) / 5)


@pytest.mark.parametrize("metric", METRICS)
def test_order_of_rows_does_not_matter(rng, metric):
    score, correct = outcomes(rng, 500, 10)
    order = rng.permutation(500)
    np.testing.assert_equal(metric(score[order], correct[order]), metric(score, correct))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("score", "correct", "message"),
    [
        ([0.5, np.nan], [1, 0], "score of row 1 is NaN"),
        ([0.5, 0.2], [1], "2 scores, but `correct` has shape"),
        ([0.5, 0.2], [1, 2], "row 1 is 2"),
        ([], [], "no rows"),
    ],
)
def test_bad_input(metric, score, correct, message):
    with pytest.raises(ValueError, match=message):
        metric(score, correct)


def test_all_correct_input():
    score, correct = [0.0, 1.0], [True, True]
    assert metrics.aurc(score, correct) == metrics.augrc(score, correct) == 0
    assert metrics.excess_aurc(score, correct) == 0
    assert metrics.ece(score, correct) == 0.5
    for undefined in (metrics.auroc, metrics.aupr_error, metrics.fpr_at_95_tpr):
        with pytest.warns(UndefinedMetricWarning, match="it is NaN"):
            assert np.isnan(undefined(score, correct))


def test_all_wrong_input_and_infinite_scores():
    assert metrics.aurc([0.3, 0.3, 0.1], [0, 0, 0]) == pytest.approx(1)
    assert metrics.auroc([np.inf, 0, -np.inf], [1, 1, 0]) == 1


def test_bootstrap_interval_covers_the_population_value(rng):
    truth = metrics.aurc(*outcomes(rng, 200_000, 50))
    intervals = [
        metrics.bootstrap_interval(metrics.aurc, *outcomes(rng, 300, 50), n_resamples=150)
        for _ in range(60)
    ]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.85
    assert np.mean(np.diff(intervals)) < 0.12
