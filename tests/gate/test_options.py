"""The floor, misses, the shortlist and the reasons, through both estimators."""

import copy

import numpy as np
import pytest
from scipy.stats import binom

from demur import Gate, ModelReference
from tests.samples import model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:.*Cannot certify")
OUTPUTS, Y = model_probabilities(3000)
NEW, TRUTH = model_probabilities(20_000, seed=1)


def test_gate_trusts_no_score_below_all_that_it_saw():
    gate = Gate(max_error=0.05).fit(np.linspace(5, 9, 500), np.ones(500))
    assert gate.accept([4.9, 5]).tolist() == [False, True]


@pytest.mark.parametrize("method", ["dmr", "entropy", "margin"])
def test_floor_is_automatic_or_by_hand_or_off(method):
    def certified(floor):
        return ModelReference(method=method).certify(
            OUTPUTS, Y, max_error=0.3, min_confidence=floor
        )

    assert certified(0).assess(NEW).accepted.all()
    result = certified(0.8).assess(NEW)
    np.testing.assert_array_equal(result.accepted, result.confidence >= 0.8)
    model = certified("auto")
    assert 1 - model.assess(OUTPUTS).accepted.mean() == pytest.approx(0.02)
    assert model.certificate_.floor_share == pytest.approx(0.02)
    assert "as it is in 2.0% of calibration rows" in str(model.certificate_)


def test_floor_spares_rows_that_are_sure_enough():
    sure = 0.001 + 0.996 * np.eye(4)[Y] + 1e-4 * OUTPUTS[0]
    model = ModelReference().certify([sure], Y, max_error=0.05)
    assert (model.certificate_.accepted, model.certificate_.min_confidence) == (3000, 0.95)
    assert model.assess([[[0.96, 0.04, 0, 0], [0.94, 0.06, 0, 0]]]).accepted.tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("max_error", [None, 0.04])
def test_misses_and_errors_keep_their_bounds_in_simulation(max_error):
    failures, shares = 0, []
    for seed in range(40):
        held = model_probabilities(800, seed=seed + 2)
        options = {"max_error": max_error, "max_miss": {1: 0.03}, "confidence_level": 0.8}
        result = ModelReference().certify(*held, **options).assess(NEW)
        wrong = result.accepted & (result.label != TRUTH)
        too_many = wrong.sum() > (max_error or 1) * result.accepted.sum()
        failures += too_many or wrong[TRUTH == 1].mean() > 0.03
        shares.append(result.accepted.mean())
    assert failures <= binom.ppf(0.99, 40, 0.2)
    assert np.mean(shares) > 0.6


def test_too_few_rows_of_a_class_refer_every_row_and_say_how_many():
    rows = (Y != 2) | (np.cumsum(Y == 2) <= 30)
    with pytest.warns(
        UserWarning, match="from 30 rows of class 2.* at least 72 rows of that class"
    ):
        model = ModelReference().certify(
            OUTPUTS[:, rows], Y[rows], max_error=0.1, max_miss={2: 0.05}
        )
    assert set(model.assess(NEW).why_referred) == {"no certificate"}


def test_groups_are_counted_in_words():
    with pytest.warns(UserWarning, match="from 8 groups.* at least 59 groups"):
        model = ModelReference().certify(OUTPUTS, Y, max_error=0.05, groups=np.arange(3000) % 8)
    assert "Calibration: 8 groups" in str(model.certificate_)


def test_shortlist_holds_the_truth_and_the_label():
    assert ModelReference().assess(NEW).shortlist is None
    result = ModelReference().certify(OUTPUTS, Y, coverage=0.99).assess(NEW)
    assert result.shortlist[np.arange(20_000), TRUTH].mean() == pytest.approx(0.99, abs=0.005)
    assert result.shortlist[np.arange(20_000), result.label].all()
    assert result.shortlist.sum(axis=1).mean() < 2
    np.testing.assert_allclose(result.probabilities, NEW.mean(axis=0))


def test_each_referral_has_its_reason(certified):
    model, X, _ = copy.deepcopy(certified)
    for view in X:
        view[0], view[1] = np.nan, 40 * view[1]
    result = model.assess(X)
    assert result.why_referred[:2].tolist() == ["no data", "implausible"]
    assert "unsure" in result.why_referred
    np.testing.assert_array_equal(result.why_referred == "", result.accepted)
    np.testing.assert_allclose(result.probabilities, model.predict_proba(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_miss": {"cat": 0.1}}, "max_miss names 'cat'"),
        ({"max_miss": 5}, "max_miss must be"),
        ({"max_miss": {1: 0}}, r"max_miss\[1\] must be"),
        ({"max_error": None}, "give max_error, max_miss or max_referred"),
        ({"min_confidence": 1}, "min_confidence must be"),
        ({"coverage": 95}, "coverage must be"),
        ({"tolerate": 2}, "tolerate must be 0 or 1"),
    ],
)
def test_bad_options_are_named(certified, options, message):
    model, X, y = certified
    with pytest.raises(ValueError, match=message):
        model.certify(X, y, **options)
