"""Broken cells, gaps, dirty training rows, and an opponent who controls one view."""

import copy

import numpy as np
import pandas as pd
import pytest

from demur import MultiViewClassifier, faults
from demur._gate.estimator import predictor_of
from demur._views.classifier import view_scorer
from tests.gate.test_theorems import slow_exceedance, slow_threshold
from tests.samples import Sensors, assert_same_decisions, take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:Cannot certify")


@pytest.mark.parametrize("reading", [-9999, np.inf, 1e300, 60])
def test_a_gross_cell_is_named_filled_in_and_charged_for(certified, reading):
    model, X, y = copy.deepcopy(certified)
    clean = model.assess(X)
    X[1][:, 4] = reading
    result = model.assess(X)
    assert result.repaired["view1"][:, 4].all()
    assert sum(cells.sum() for cells in result.repaired.values()) < 510
    assert result.to_frame()["repaired"][0] == "view1[4]"
    assert (result.label == y).mean() > (clean.label == y).mean() - 0.01
    assert 0.8 < result.view_weight[:, 1].mean() < 11 / 12
    assert result.score.mean() < clean.score.mean()
    assert sum(cells.any(axis=1).mean() for cells in clean.repaired.values()) < 0.01
    few = model.assess(take(X, [7, 3])).to_frame()
    assert_same_decisions(few, result.to_frame().iloc[[7, 3]])


def test_a_cell_within_its_range_that_the_others_contradict(certified):
    model, X, _ = copy.deepcopy(certified)
    column = X[1][:, 0]
    low, high = np.quantile(column, [0.05, 0.95])
    column[rows := column < low] = high
    assert model.assess(X).repaired["view1"][rows, 0].mean() > 0.7


def test_a_view_that_lost_many_cells_is_certified_as_missing(certified):
    model, X, _ = copy.deepcopy(certified)
    missing = model.assess([None, *X[1:]])
    X[0][:, 3:] = np.nan
    result = model.assess(X)
    np.testing.assert_array_equal(result.accepted, missing.accepted)
    np.testing.assert_allclose(result.score[result.accepted], missing.score[result.accepted])
    np.testing.assert_array_equal(model.predict(X), result.label)
    for view in X:
        view[:, 3:] = np.nan
    assert set(model.assess(X).why_referred) == {"no data"}


def test_a_patterns_threshold_is_that_of_calibration_rows_without_the_view():
    source = Sensors(separation=0.9)
    model, (X, y) = MultiViewClassifier(random_state=0).fit(*source.draw(400)), source.draw(700)
    X[2][:40, 1] = -9999
    hidden = model.assess([None, *X[1:]])
    predictor = predictor_of(model.certify(X, y, max_error=0.1, min_confidence=0))
    correct, whole = hidden.label == y, (hidden.view_weight[:, 1:] >= 0.5 * 5 / 6).all(axis=1)
    counted = (hidden.why_referred == "no certificate") & (whole | ~correct)
    score = hidden.score + np.where(correct, -0.01, 0.01)  # rounded the way that harms
    expected = slow_threshold(score[counted].tolist(), correct[counted].tolist(), 0.1, 0.05)
    found = predictor.judge.rule(np.array([False, True, True])).thresholds[0]
    assert found == pytest.approx(expected, abs=1e-6)
    assert found > model.certificate_.threshold


def test_rows_that_really_lack_a_view_prevail(rng):
    def draw(n_rows):
        y, gone = rng.integers(2, size=n_rows), rng.random(n_rows) < 0.06
        shown = np.where(gone & (rng.random(n_rows) < 0.4), 1 - y, y)
        views = list(rng.normal(size=(4, n_rows, 2)) + 4 * shown[:, None])
        views[0][gone] = np.nan
        return views, y

    model = MultiViewClassifier(random_state=0).fit(*draw(600)).certify(*draw(1200), max_error=0.06)
    X, _ = draw(1000)
    result, gone = model.assess(X), np.isnan(X[0][:, 0])
    assert (result.accepted[gone].any(), result.accepted[~gone].mean() > 0.9) == (False, True)
    assert [pattern["missing"] for pattern in model.certificate_.patterns] == [[], ["view0"]]


def test_gross_training_cells_are_named_and_widen_nothing(sensors, rng):
    (train, y), (X, truth) = sensors.draw(500), sensors.draw(300)
    train[0][rng.random(train[0].shape) < 0.01] = -9999
    train[1][7, 2] = np.inf
    with pytest.warns(UserWarning, match=r"taken as empty: 'view0\[0\] \(\d+, such as -9999\)"):
        model = MultiViewClassifier(random_state=0).fit(train, y)
    assert model.score(X, truth) > 0.9
    X[0][:, 0] = -9999
    assert model.assess(X).repaired["view0"][:, 0].all()


def test_far_values_that_mark_a_rare_class_are_kept(rng):
    y = 1 * (np.arange(600) % 40 == 0)
    X = rng.normal(size=(600, 3)) + 500 * np.c_[y, 0 * y, 0 * y]
    assert MultiViewClassifier(random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) == 1


def interacting(n_rows, rng):
    """Each view says a little about the class, and the first two together say more."""
    y, sign = rng.integers(2, size=n_rows), rng.choice([-1, 1], n_rows, p=[0.35, 0.65])
    views = list(rng.normal(size=(4, n_rows, 4)) + 0.8 * y[:, None])
    views[0][:, 0] = sign + 0.3 * rng.normal(size=n_rows)
    views[1][:, 0] = sign * (2 * y - 1) + 0.3 * rng.normal(size=n_rows)
    return views, y


@pytest.fixture(scope="module")
def joint():
    rng = np.random.default_rng(1)
    model = MultiViewClassifier(random_state=0).fit(*interacting(1500, rng))
    assert view_scorer(model).model.joint
    return model, interacting(1500, rng), interacting(500, rng)


def test_a_run_that_hides_a_view_reads_nothing_of_it(joint, rng):
    model, _, (X, _) = copy.deepcopy(joint)
    scorer = view_scorer(model)
    X[2][:100, 1] = -9999  # so that repair would read across views

    def runs(views):
        return scorer.without_each(scorer.read(scorer.layout.read(views)))

    expected = runs(X)
    for view in range(4):
        for content in (
            rng.normal(size=(500, 4)),
            X[view][::-1],
            X[view] * 1e5,
            X[view] * np.inf,
            None,
        ):
            found = runs([content if v == view else x for v, x in enumerate(X)])[view]
            np.testing.assert_allclose(found.score, expected[view].score, atol=1e-7)


def test_tolerance_equals_the_slow_reference_and_withstands_a_search(joint, rng):
    model, (held, labels), (X, y) = copy.deepcopy(joint)
    plain = copy.deepcopy(model).certify(held, labels, max_error=0.05)
    runs = [
        model.assess([None if v == gone else x for v, x in enumerate(held)]) for gone in range(4)
    ]
    misleading = np.max([np.where(run.label != labels, run.score, -np.inf) for run in runs], axis=0)
    model.certify(held, labels, max_error=0.05, tolerate=1)
    expected = slow_exceedance(misleading[misleading > -np.inf].tolist(), 1500, 0.05, 0.025)
    assert predictor_of(model).gate.rules[0].limits == pytest.approx(expected + 0.01)
    assert "at most 5% of all rows are accepted and wrong" in str(model.certificate_)
    assert model.assess(X).accepted.mean() > 0.4
    fooled = np.zeros((2, 500), dtype=bool)
    for view in range(4):
        for donor in (*held[view][:12], *(2 * held[view][:3]), [np.nan] * 4, [-9999, 1, 1, 1]):
            forged = [np.tile(donor, (500, 1)) if v == view else x for v, x in enumerate(X)]
            for row, result in enumerate((model.assess(forged), plain.assess(forged))):
                fooled[row] |= result.accepted & (result.label != y)
    assert fooled[0].mean() <= 0.05 < 0.2 < fooled[1].mean()


def test_tolerance_takes_two_views(sensors):
    (X, y), (held, labels) = sensors.draw(100), sensors.draw(100)
    with pytest.raises(ValueError, match="takes at least two views"):
        MultiViewClassifier().fit(X[0], y).certify(held[0], labels, tolerate=1)


def test_faults_in_chosen_columns_from_a_chosen_row():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [0.0, 2, 4]})
    assert faults.inject(frame, "units", columns=["a"], start=1)[0].to_numpy().T.tolist() == [
        [1, 200, 300],
        [0, 2, 4],
    ]
    broken, mask = faults.inject([frame[["a"]], frame[["b"]]], "drift", columns=["b"], start=1)
    assert (broken[1]["b"].tolist(), mask.sum(axis=0).tolist()) == ([0, 4, 8], [0, 2])
    with pytest.raises(ValueError, match="No view has the column 'c'"):
        faults.inject(frame, "dead", columns=["c"])
