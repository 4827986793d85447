"""Populations that are built to break one crossing each."""

import numpy as np
import pytest
from scipy.special import expit

from demur import Gate, ModelReference, MultiViewClassifier
from tests.samples import take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:.*Cannot certify")


def two_columns(second):
    return np.c_[1 - second, second]


def error_of(result, y):
    return (result.accepted & (result.label != y)).sum() / max(result.accepted.sum(), 1)


@pytest.mark.parametrize(("absent_before", "absent_after"), [(0, 0.9), (0.9, 0), (0.5, 0.5)])
@pytest.mark.parametrize("reference_knows", [False, True])
def test_a_cascade_keeps_its_bound_however_many_references_answer(
    rng, absent_before, absent_after, reference_knows
):
    def draw(n_rows, absent):
        label, sureness = rng.integers(2, size=n_rows), rng.uniform(0.6, 1, n_rows)
        risk = np.where(sureness < 0.8, 0.35, 0.14 if reference_knows else 0.02)
        y = label ^ (rng.random(n_rows) < risk)
        second = np.where(rng.random(n_rows) < absent, np.nan, y if reference_knows else label)
        main = np.where(label, sureness, 1 - sureness)
        return [two_columns(main), two_columns(second.clip(0.02, 0.98))], y

    model = ModelReference(consult=0.5).certify(*draw(6000, absent_before), max_error=0.1)
    outputs, y = draw(20_000, absent_after)
    result = model.assess(outputs)
    assert error_of(result, y) <= 0.1
    waiting = model.needs_references(outputs[0]) & np.isnan(outputs[1][:, 0])
    np.testing.assert_array_equal(result.why_referred == "needs references", waiting)


@pytest.mark.parametrize(("before", "after"), [("f4", "f8"), ("f8", "f4"), ("f2", "f8")])
@pytest.mark.parametrize("tie", [0.1, 0.3, 0.7])
def test_a_block_of_ties_stays_on_its_side_in_another_dtype(before, after, tie):
    score, correct = np.repeat([tie / 2, tie, 0.9], [200, 600, 30]), np.arange(830) >= 200
    gate = Gate(max_error=0.02).fit(score.astype(before), correct)
    np.testing.assert_array_equal(gate.accept(score.astype(after)), correct)


def test_groups_that_fit_saw_are_left_out_or_refused(sensors):
    names = np.array([f"patient {number}" for number in range(400)])
    model = MultiViewClassifier(random_state=0).fit(*sensors.draw(200), groups=names[:200])
    with pytest.raises(ValueError, match="200 of these groups were given to fit"):
        model.certify(*sensors.draw(200), groups=names[:200], max_error=0.1)
    with pytest.warns(UserWarning, match="50 of these groups.*left out"):
        model.certify(*sensors.draw(250), groups=names[150:], max_error=0.1)
    assert model.certificate_.rows == 200
    with pytest.raises(ValueError, match="fit was given groups, so certify needs that too"):
        model.certify(*sensors.draw(200), max_error=0.1)


def test_rows_of_patients_that_were_split_at_random_are_refused(sensors, rng):
    """The patients that are left would be those who seldom come."""
    patients = rng.permutation(np.repeat(np.arange(500), np.where(np.arange(500) < 50, 10, 1)))
    X, y = sensors.draw(len(patients))
    model = MultiViewClassifier(head="kernel").fit(
        take(X, slice(400)), y[:400], groups=patients[:400]
    )
    with pytest.raises(ValueError, match="split the groups in two, and not the rows"):
        model.certify(take(X, slice(400, None)), y[400:], groups=patients[400:])


@pytest.mark.filterwarnings("ignore")
def test_the_drift_check_allows_for_groups_and_still_sees_a_shift(rng):
    def slices(n_patients, shift=0):
        y = rng.integers(2, size=n_patients)
        logit = (2 * y - 1) * (2 + shift) + 1.6 * rng.normal(size=n_patients)
        return [expit(logit.repeat(20) + 0.3 * rng.normal(size=20 * n_patients))], y.repeat(20)

    model = ModelReference().certify(*slices(600), groups=np.arange(600).repeat(20), max_error=0.1)
    assert np.mean([bool(model.assess(slices(40)[0]).drift) for _ in range(100)]) <= 0.03
    assert model.assess(slices(40, shift=3)[0]).drift
