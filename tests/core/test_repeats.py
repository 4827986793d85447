"""The one rule for equal rows."""

import warnings

import numpy as np
import pytest

from demur import ModelReference, MultiViewClassifier
from tests.samples import model_probabilities, take

pytestmark = pytest.mark.filterwarnings("ignore:Cannot certify", "ignore::demur.DriftWarning")


def idle_machine(n_rows, rng):
    y = rng.integers(2, size=n_rows)
    x = 4 + 0.8 * rng.normal(size=(n_rows, 4)) + 2.5 * y[:, None]
    idle = rng.random(n_rows) < 0.3
    x[idle], y[idle] = 0, rng.random(idle.sum()) < 0.2
    return [x[:, :2], x[:, 2:]], y


def switches(n_rows, rng):
    y = rng.integers(2, size=n_rows)
    return list(1.0 * (rng.random((2, n_rows, 5)) < 0.15 + 0.7 * y[:, None])), y


@pytest.mark.parametrize("draw", [idle_machine, switches])
def test_a_recurring_reading_keeps_its_weight(draw, rng):
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = MultiViewClassifier(random_state=0).fit(*draw(1000, rng))
        model.certify(*draw(1000, rng), max_error=0.03)
    X, y = draw(4000, rng)
    result = model.assess(X)
    assert model.certificate_.rows == 1000
    assert result.view_flagged.mean() < 0.08
    assert (result.label != y)[result.accepted].mean() <= 0.03


def test_copies_are_pointed_out_and_neither_refused_nor_merged():
    outputs, y = model_probabilities(40)
    copies = np.tile(np.arange(40), 10)
    with pytest.warns(UserWarning, match="360 of 400 rows look like copies.*groups="):
        assert ModelReference().certify(outputs[:, copies], y[copies]).certificate_.rows == 400


@pytest.mark.filterwarnings("ignore:.*look like copies")
@pytest.mark.parametrize("repeats", [0, 2, 150, 1200])
def test_fitted_rows_earn_no_certificate(sensors, repeats):
    (X, y), rows = sensors.draw(600), np.arange(300 + repeats) % 300
    outputs, labels = model_probabilities(600)
    views = MultiViewClassifier(random_state=0).fit(take(X, rows), y[rows])
    pool = ModelReference(method="pool").fit(outputs[:, rows], labels[rows])
    for offered in (rows, np.arange(10, 290)):
        with pytest.raises(ValueError, match="were given to fit"):
            views.certify(take(X, offered), y[offered])
        with pytest.raises(ValueError, match="were given to fit"):
            pool.certify(outputs[:, offered], labels[offered])
    assert views.certify(take(X, slice(300, None)), y[300:]).certificate_.rows == 300
