"""A reading past all training rows may be the worst case of a class, and no broken sensor."""

import warnings

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, MultiViewClassifier

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")


def pump(n_rows, rng, pull=0.3):
    """Only the flow tells a closed valve. All gauges follow the load, the flow by `pull`."""
    closed, load = rng.random(n_rows) < 0.3, rng.normal(size=n_rows)
    gauges = {f"gauge{i}": load + 0.5 * rng.normal(size=n_rows) for i in range(7)}
    flow = 32 + pull * load + 0.2 * rng.normal(size=n_rows) - 3 * closed
    return pd.DataFrame(gauges | {"flow": flow}), np.where(closed, "closed", "open")


def certified(rng, pull=0.3, **options):
    model = MultiViewClassifier(random_state=0, **options).fit(*pump(800, rng, pull))
    return model.certify(*pump(600, rng, pull), max_error=0.05)


@pytest.mark.parametrize("flow", [15, 0.3, 0])
@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.parametrize("pull", [0, 0.3, 2])
def test_a_worse_fault_is_never_an_accepted_all_clear(rng, flow, lasting, pull):
    model, X = certified(rng, pull), pump(400, rng, pull)[0]
    X["flow"] = flow + 0.1 * bool(flow) * rng.normal(size=400)
    result = (Monitor(model) if lasting else model).assess(X)
    cleared = result.label == "open"
    assert not (result.accepted & cleared).any()
    assert "extreme reading" in result.why_referred[cleared] or not cleared.any()


def test_a_broken_gauge_that_decides_nothing_is_still_repaired(rng):
    model, (X, y) = certified(rng), pump(400, rng)
    result = model.assess(X.assign(gauge3=-9999.0))
    assert result.repaired["view0"][:, 3].all()
    assert (result.accepted & (result.label == y)).mean() > 0.85


def test_a_column_in_other_units_is_no_extreme_case(rng):
    monitor, X = Monitor(certified(rng, pull=2)), pump(400, rng, pull=2)[0]
    result = monitor.assess(X.assign(flow=X["flow"] / 1000))
    assert monitor.quarantined_ == {"view0": ["flow"]}
    assert "extreme reading" not in result.why_referred[120:]


def test_a_believed_column_is_neither_repaired_nor_quarantined(rng):
    monitor = Monitor(certified(rng, believe=["flow"]))
    result = monitor.assess(pump(400, rng)[0].assign(flow=0.0))
    assert (monitor.quarantined_, result.repaired["view0"][:, 7].any()) == ({}, False)
    assert (result.label == "closed").all()
    with pytest.raises(ValueError, match="believe names 'flwo'"):
        certified(rng, believe=["flwo"])


@pytest.mark.parametrize("seed", [1, 2])
def test_a_hotter_bearing_is_never_likelier_to_be_cleared(seed):
    rng = np.random.default_rng(seed)

    def machines(heat):
        y = rng.random(1000) < 0.3
        x = rng.normal(size=(1000, 1)) + 0.3 * rng.normal(size=(1000, 8))
        x[:, 3] += heat * y
        return x, y

    model = MultiViewClassifier(random_state=0).fit(*machines(1.5)).certify(*machines(1.5))
    for heat in (3, 4, 5, 6, 8, 20):
        x, y = machines(heat)
        with warnings.catch_warnings(action="ignore"):
            result = model.assess(x)
        assert (result.accepted & ~result.label)[y].mean() <= 0.015, heat
