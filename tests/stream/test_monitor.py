import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from demur import ModelReference, Monitor, MultiViewClassifier, faults, load, save
from tests.samples import Sensors, assert_same_decisions, model_probabilities, take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")


def with_fault(X, change, rows=slice(100, None)):
    X = [view.copy() for view in X]
    X[1][rows, 3] = change(X[1][rows, 3])
    return X


@pytest.mark.parametrize(
    ("change", "looks"),
    [
        (lambda x: 0, "dead, at 0"),
        (lambda x: 4.5, "stuck at 4.5"),
        (lambda x: np.nan, "empty"),
        (lambda x: 100 * x, "about 100 times too large"),
        (lambda x: x / 1000, "about 1,000 times too small"),
        (lambda x: -x, "of the wrong sign"),
        (lambda x: x + 20, "about 20 too high"),
    ],
)
def test_a_lasting_fault_is_named_quarantined_and_released(certified, change, looks):
    model, X, y = certified
    monitor, X = Monitor(model), with_fault(X, change, slice(100, 330))
    result = monitor.assess(take(X, slice(300)))
    assert monitor.quarantined_ == {"view1": [3]}
    assert result.accepted[200:].mean() > 0.8
    assert (result.label != y[:300])[result.accepted].mean() < 0.05
    monitor.assess(take(X, slice(300, None)))
    (event,) = monitor.events_
    assert (monitor.quarantined_, event.looks) == ({}, looks)
    assert (event.first_row, event.last_row) == pytest.approx((101, 330), abs=6)


def test_results_depend_on_neither_batches_nor_a_restart(certified, tmp_path, rng):
    model, X, _ = certified
    X = with_fault(X, lambda x: 100 * x, slice(90, 300))
    whole, monitor, parts = Monitor(model), Monitor(model), []
    expected = whole.assess(X).to_frame()
    for rows in np.split(np.arange(500), [1, 2, 39, 40, 41, 130, 160, 161, 333]):
        parts.append(monitor.assess(take(X, rows)).to_frame())
        save(monitor, tmp_path / "state")
        monitor = load(tmp_path / "state")
    assert_same_decisions(pd.concat(parts), expected)
    assert monitor.events_ == whole.events_ != []


@pytest.mark.parametrize("tolerate", [0, 1])
def test_a_quarantined_column_is_never_read(sensors, rng, tolerate):
    model = MultiViewClassifier(random_state=0).fit(*sensors.draw(400))
    model.certify(*sensors.draw(400), max_error=0.1, tolerate=tolerate)
    X, monitor = with_fault(sensors.draw(240)[0], lambda x: 0), Monitor(model)
    monitor.assess(take(X, slice(200)))
    X[0][200:210] = np.nan
    first, second = (
        copy.deepcopy(monitor).assess(take(with_fault(X, change), slice(200, None))).to_frame()
        for change in (lambda x: 0, lambda x: rng.normal(0, 1e4, len(x)))
    )
    pd.testing.assert_frame_equal(first, second)
    assert first["accepted"].any()


def test_quarantine_has_its_own_certificate(rng):
    def draw(n_rows):
        y = rng.integers(2, size=n_rows)
        return rng.normal(size=(n_rows, 8)) + y[:, None] * np.r_[8, [0.3] * 7], y

    model = MultiViewClassifier(random_state=0).fit(*draw(500)).certify(*draw(800), max_error=0.05)
    (X, y), monitor = draw(3000), Monitor(model)
    assert model.assess(X).accepted.mean() > 0.9
    X[:, 0] = 8
    result = monitor.assess(X)
    assert (result.label != y)[:40].mean() > 0.3
    assert (result.accepted & (result.label != y))[80:].sum() <= 0.05 * result.accepted[80:].sum()


def test_a_healthy_stream_of_one_class_at_a_time_is_left_alone_in_bounded_memory(certified):
    model, (X, y) = certified[0], Sensors().draw(6000)
    monitor, order = Monitor(model), np.argsort(y, kind="stable")
    monitor.assess(take(X, order[:200]))
    size = len(pickle.dumps(monitor))
    monitor.assess(take(X, order[200:]))
    assert monitor.events_ == []
    assert len(pickle.dumps(monitor)) < size + 100


def test_a_whole_view_and_a_sparse_one(sensors, rng):
    def draw(n_rows):
        X, y = sensors.draw(n_rows)
        return [*X, sparse.random_array((n_rows, 400), density=0.05, rng=rng).tocsr()], y

    monitor = Monitor(MultiViewClassifier(random_state=0).fit(*draw(300)))
    X = faults.inject(draw(200)[0], "gain", views=[0, 3], strength=50)[0]
    result = monitor.assess(X)
    assert monitor.quarantined_ == {"view0": list(range(8)), "view3": list(range(400))}
    assert (result.view_reason[120:, [0, 3]] == "missing").all()


@pytest.mark.parametrize("reading", [np.nan, [0.7, 0.1, 0.1, 0.1], [1, 0, 0, 0]])
def test_a_stuck_or_absent_reference_is_quarantined(reading):
    model = ModelReference().certify(*model_probabilities(2000), max_error=0.05)
    outputs, monitor = model_probabilities(600, seed=1)[0], Monitor(model)
    outputs[2, 100:400] = reading
    result = monitor.assess(outputs[:, :400])
    assert list(monitor.quarantined_) == ["model 2"]
    without = model.assess([*outputs[:2, 200:400], None])
    np.testing.assert_array_equal(result.accepted[200:], without.accepted)
    monitor.assess(outputs[:, 400:])
    assert [(e.first_row, e.last_row) for e in monitor.events_] == [(101, 400)]
