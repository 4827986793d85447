import re

import numpy as np
import pytest
from scipy.stats import binom

from demur import Gate, metrics, rows_needed

pytestmark = pytest.mark.filterwarnings("ignore:Cannot certify")

MAX_ERROR, LEVEL, TRIALS = 0.1, 0.9, 400
ALLOWED = binom.ppf(0.999, TRIALS, 1 - LEVEL)
GRID = (np.arange(8000) + 0.5) / 8000
# Each world maps a uniform draw to a score and to that row's chance of being wrong.
WORLDS = {
    "continuous": lambda u: (u, 0.4 * (1 - u)),
    "heavy ties": lambda u: (np.floor(8 * u), 0.27 * (1 - u)),
    "not monotone": lambda u: (u, 0.03 + 0.25 * (u > 0.9) + 0.3 * (u < 0.35)),
    "just out of reach": lambda u: (u, np.full_like(u, 0.1001)),
}


def simulate(world, n_rows, choose_threshold):
    """Return how often the true risk passed the bound, and the mean share accepted."""
    rng, (all_scores, all_risks) = np.random.default_rng(n_rows), WORLDS[world](GRID)
    failures, shares = 0, []
    for _ in range(TRIALS):
        score, risk = WORLDS[world](rng.random(n_rows))
        accepted = all_scores >= choose_threshold(score, rng.random(n_rows) >= risk)
        failures += accepted.any() and all_risks[accepted].mean() > MAX_ERROR
        shares.append(accepted.mean())
    return failures, np.mean(shares)


def certified(score, correct):
    return Gate(max_error=MAX_ERROR, confidence_level=LEVEL).fit(score, correct).threshold_


def empirical(score, correct):
    _, risk, thresholds = metrics.risk_coverage_curve(score, correct)
    return thresholds[risk <= MAX_ERROR].min(initial=np.inf)


@pytest.mark.parametrize("n_rows", [100, 3000])
@pytest.mark.parametrize("world", WORLDS)
def test_guarantee_holds_where_an_empirical_threshold_fails(world, n_rows):
    assert simulate(world, n_rows, certified)[0] <= ALLOWED
    assert simulate(world, n_rows, empirical)[0] > ALLOWED


@pytest.mark.parametrize(("world", "best"), [("continuous", 0.5), ("heavy ties", 0.625)])
def test_gate_accepts_nearly_all_that_can_be(world, best):
    assert simulate(world, 10_000, certified)[1] > 0.9 * best


def test_gate_gets_past_errors_among_the_highest_scores():
    assert simulate("not monotone", 10_000, certified)[1] > 0.3


def test_groups_restore_the_guarantee_for_repeated_patients(rng):
    patients, failures = rng.permutation(np.repeat(np.arange(300), 10)), np.zeros(2)
    noise = 1e-6 * np.random.default_rng(1).random(3000)  # or the visits would be known as copies
    for _ in range(200):
        score = rng.random(300)
        correct = rng.random(300) >= 0.4 * (1 - score)
        gate = Gate(max_error=MAX_ERROR, confidence_level=0.95)
        for position, groups in enumerate((patients, None)):
            gate.fit(score[patients] + noise, correct[patients], groups=groups)
            failures[position] += gate.threshold_ < 0.5
    assert failures[0] <= binom.ppf(0.999, 200, 0.05) < failures[1]


def test_certificate_counts_and_ties(rng):
    score = rng.integers(10, size=3000).astype(float)
    correct = rng.random(3000) > 0.03 * (9 - score)
    gate = Gate(max_error=0.08).fit(score, correct)
    accepted, certificate = gate.accept(score), gate.certificate_
    assert 0 < score[accepted].min() == score[~accepted].max() + 1
    assert (certificate.rows, certificate.accepted) == (3000, accepted.sum())
    assert certificate.errors == (accepted & ~correct).sum()
    assert "With 95% confidence, at most 8% of accepted rows are wrong" in str(certificate)
    assert "independent draws" in str(certificate)


@pytest.mark.parametrize(("max_error", "level"), [(0.01, 0.95), (0.05, 0.9), (0.2, 0.99)])
def test_rows_needed_is_the_gates_own_minimum(max_error, level):
    needed = rows_needed(max_error, confidence_level=level)
    gate = Gate(max_error=max_error, confidence_level=level)
    for n_rows in (needed, needed + 1, 2 * needed, 3 * needed):
        assert gate.fit(np.arange(n_rows), np.ones(n_rows)).accept([0]).all()
    with pytest.warns(UserWarning, match=f"it takes at least {needed} rows with no error"):
        gate.fit(np.arange(needed - 1), np.ones(needed - 1))
    assert not gate.accept([np.inf]).any()


def test_rows_needed_with_errors_is_enough_four_times_in_five(rng):
    needed, gate = rows_needed(0.1, expected_error=0.05), Gate(max_error=0.1)
    draws = ((rng.random(needed), rng.random(needed) > 0.05) for _ in range(300))
    assert np.mean([gate.fit(*draw).threshold_ < np.inf for draw in draws]) > 0.75


def test_hopeless_model_is_told_so(rng):
    with pytest.warns(UserWarning, match="a higher max_error or a better model"):
        gate = Gate().fit(rng.random(2000), rng.random(2000) > 0.3)
    assert re.search("Cannot certify 2% error .* from 2000 rows", str(gate.certificate_))


def test_bad_input():
    with pytest.raises(ValueError, match="max_error must be a number strictly between 0 and 1"):
        Gate(max_error=5).fit([1.0], [True])
    with pytest.raises(ValueError, match="score of row 1 is NaN"):
        Gate().fit([1.0], [True]).accept([0, np.nan])
