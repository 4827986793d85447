import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from demur import faults


@pytest.mark.parametrize("kind", faults.KINDS)
def test_fault_is_seeded_and_touches_only_what_it_reports(sensors, kind):
    X, _ = sensors.draw(100)
    originals = [view.copy() for view in X]
    broken, mask = faults.inject(X, kind, views=2, share=0.4, random_state=1)
    assert np.bincount(mask.sum(axis=1)).tolist() == [60, 0, 40]
    changed = np.column_stack(
        [(new != old).any(axis=1) for new, old in zip(broken, X, strict=True)]
    )
    assert not (changed & ~mask).any()
    assert (mask & ~changed).sum() == (3 if kind == "stuck" else 0)
    np.testing.assert_equal(X, originals)
    np.testing.assert_equal(broken, faults.inject(X, kind, views=2, share=0.4, random_state=1)[0])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("dead", [[0, 0], [0, 0]]),
        ("stuck", [[1, 2], [1, 2]]),
        ("gain", [[3, 6], [9, 18]]),
        ("offset", [[3, 6], [5, 10]]),
        ("swap", [[3, 6], [1, 2]]),
        ("missing", np.full((2, 2), np.nan)),
    ],
)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_values(kind, expected, container):
    np.testing.assert_array_equal(
        faults.inject([container([[1, 2], [3, 6]])], kind)[0][0], expected
    )


def test_noise_is_in_units_of_the_references_range():
    broken, _ = faults.inject(
        [np.zeros((4000, 2))], "noise", strength=0.5, reference=[[[0, 0], [2, 20]]], random_state=0
    )
    np.testing.assert_allclose(broken[0].std(axis=0), [1, 10], rtol=0.05)


def test_swap_takes_from_another_class_and_keeps_a_frames_names():
    y = np.arange(60) % 3
    frame = pd.DataFrame({"class": y}, index=np.arange(60) + 100)
    swapped = faults.inject({"a": frame}, "swap", y=y, random_state=0)[0]["a"]
    assert (swapped["class"] != frame["class"]).all()


def test_conflict_protocol():
    y = np.arange(1000) % 4
    broken, mask = faults.conflict([y[:, None] * 1.0] * 3, y, random_state=0)
    values = np.hstack(broken)
    assert (values == ((y + 1) % 4)[:, None]).sum() == 400
    assert 40 < (values % 1 != 0).any(axis=1).sum() <= 100
    np.testing.assert_array_equal(mask, values != y[:, None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "rust"}, "kind must be one of"),
        ({"kind": "dead", "strength": 2}, "has no strength"),
        ({"kind": "dead", "views": 3}, "Cannot break 3 views of 1"),
        ({"kind": "dead", "views": ["gyro"]}, "There is no view 'gyro'"),
        ({"kind": "dead", "share": 40}, "share must be between 0 and 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        faults.inject([np.eye(3)], **options)
