"""The certificate of MultiViewClassifier when views go missing, break or drift."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from scipy.stats import binom

from demur import DriftWarning, MultiViewClassifier, faults
from tests.samples import Sensors, assert_same_assessment, assert_same_decisions, take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:Cannot certify")


def error_among(accepted, result, y):
    return (result.label != y)[accepted].sum() / max(accepted.sum(), 1)


@pytest.fixture(scope="module")
def hard():
    source = Sensors(separation=0.9)
    return source, MultiViewClassifier(random_state=0).fit(*source.draw(400))


def test_guarantee_holds_for_each_pattern_of_missing_views(hard):
    source, model = hard
    X, y = source.draw(3000)
    patterns = [X, [None, X[1], X[2]], [X[0], None, None]]
    failures, shares = np.zeros(3), np.zeros(3)
    for _ in range(25):
        model.certify(*source.draw(500), max_error=0.1, confidence_level=0.8)
        for position, result in enumerate(map(model.assess, patterns)):
            failures[position] += error_among(result.accepted, result, y) > 0.1
            shares[position] += result.accepted.mean() / 25
    assert (failures <= binom.ppf(0.99, 25, 0.2)).all()
    assert shares[0] > shares[2] > 0.1


def test_threshold_for_all_views_is_too_bold_once_some_are_gone(digits):
    model, X, y = copy.deepcopy(digits)
    gone = dict.fromkeys(["pixel", "profile", "karhunen"])  # views 0, 2 and 4 in the literature
    measured = []
    for seed in range(8):
        held, new = np.split(np.random.default_rng(seed).permutation(len(y)), [700])
        result = model.certify(take(X, held), y[held], max_error=0.02).assess(take(X, new) | gone)
        bold = result.score >= model.certificate_.threshold
        errors = [error_among(rows, result, y[new]) for rows in (bold, result.accepted)]
        measured.append([*errors, result.accepted.mean()])
    one_threshold, own_threshold, share = np.mean(measured, axis=0)
    assert one_threshold > 0.03
    assert own_threshold <= 0.02
    assert share > 0.5


def test_discounted_row_must_pass_the_threshold_of_its_surviving_views(hard):
    source, model = hard
    model.certify(*source.draw(1500), max_error=0.1)
    X, y = source.draw(1000)
    broken, missing = model.assess([X[0] * 40, X[1] * 40, X[2]]), model.assess([None, None, X[2]])
    assert not (broken.accepted & ~missing.accepted).any()
    assert (broken.score[~broken.accepted] > model.certificate_.threshold).any()
    assert error_among(broken.accepted, broken, y) <= 0.1
    assert not model.assess([view * 40 for view in X]).accepted.any()
    assert not model.assess([view * np.nan for view in X]).accepted.any()


def test_two_views_that_contradict_each_other_are_referred():
    source = Sensors(widths=(8, 8), separation=3)
    model = MultiViewClassifier(random_state=0).fit(*source.draw(400))
    model.certify(*source.draw(400), max_error=0.05)
    X, y = source.draw(400)
    assert model.assess(X).accepted.mean() > 0.95
    assert model.assess(faults.inject(X, "swap", y=y, random_state=0)[0]).accepted.mean() < 0.03


def test_thirty_views_certify_patterns_on_demand_and_store_none(rng):
    source = Sensors(widths=(3,) * 30)
    model = MultiViewClassifier(random_state=0).fit(*source.draw(200))
    model.certify(*source.draw(200), max_error=0.1)
    size = len(pickle.dumps(model))
    X, y = source.draw(60)
    result = model.assess(faults.inject(X, "missing", views=10, random_state=0)[0])
    assert result.accepted.mean() > 0.8
    assert error_among(result.accepted, result, y) <= 0.1
    assert len(pickle.dumps(model)) == size


def test_certificate_shows_a_rare_class_and_by_class_bounds_each_prediction():
    source = Sensors(separation=1.1, prior=[0.02, 0.38, 0.6])
    model = MultiViewClassifier(random_state=0).fit(*source.draw(600))
    X, y = source.draw(3000)
    certificate = model.certify(X, y, max_error=0.1).certificate_
    result = model.assess(X)
    accepted, errors = certificate.by_true_class[0]
    assert accepted == result.accepted[y == 0].sum()
    assert errors == (result.accepted & (result.label != y))[y == 0].sum()
    assert errors / accepted > 0.3 > 0.1 > certificate.errors / certificate.accepted

    with pytest.warns(UserWarning, match="Predicted class 0: Cannot certify"):
        model.certify(X, y, max_error=0.1, by_class=True)
    X, y = source.draw(3000)
    result = model.assess(X)
    assert set(result.label[result.accepted]) == {1, 2}
    for label in (1, 2):
        assert error_among(result.accepted & (result.label == label), result, y) <= 0.1


def test_groups_count_once_and_refitting_drops_the_certificate(certified):
    model, X, y = copy.deepcopy(certified)
    assert model.certify(X, y, groups=np.arange(500) // 5, max_error=0.2).certificate_.rows == 100
    model.fit(X, y)
    assert not hasattr(model, "certificate_")
    assert model.assess(X).accepted is None


def test_unknown_label_is_refused_and_the_old_certificate_stays(certified):
    model, X, y = certified
    before = model.assess(X)
    with pytest.raises(ValueError, match="label 7 in row 3 is not one of the model's classes"):
        model.certify(X, np.where(np.arange(500) == 3, 7, y))
    assert_same_assessment(model.assess(X), before)


def test_drift_warns_without_changing_any_row(certified):
    model, X, _ = certified
    with warnings.catch_warnings(action="error"):
        assert model.assess(X).drift == model.assess([None, *X[1:]]).drift == []
    drifted = [view + 0.5 * view.std(axis=0) for view in X]
    with pytest.warns(DriftWarning, match="the certificate does not cover them"):
        result = model.assess(drifted)
    few = model.assess(take(drifted, slice(3)))
    assert result.drift
    assert not few.drift
    assert_same_decisions(few.to_frame(), result.to_frame().head(3))


def test_drift_check_seldom_warns_by_chance(hard):
    source, model = hard
    warned = [
        bool(model.certify(*source.draw(200), max_error=0.3).assess(source.draw(200)[0]).drift)
        for _ in range(100)
    ]
    assert sum(warned) <= binom.ppf(0.999, 100, 0.01)
