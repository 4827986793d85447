"""A view that loses a few columns is still there, and its rows must keep the bound."""

import numpy as np
import pytest

from demur import MultiViewClassifier, load, save
from demur._gate.estimator import predictor_of
from tests.gate.test_theorems import slow_threshold

pytestmark = pytest.mark.filterwarnings("ignore")


def table(kind, n_rows, rng):
    """The first columns tell the class. Others tell a little, so that some rows can be accepted."""
    y, x = rng.integers(2, size=n_rows), rng.normal(size=(n_rows, 30))
    x[:, 10:13] += 1.2 * y[:, None]
    if kind == "twins":
        x[:, :2] = (4 * y + x[:, 0])[:, None] + 0.1 * x[:, 1:3]
    elif kind == "several":
        x[:, :5] += 1.8 * y[:, None]
    else:
        x[:, 0] += 4 * y
    return x, y


def certified(kind, rng, gaps=0, **asked):
    model = MultiViewClassifier(head="kernel", random_state=0).fit(*table(kind, 600, rng))
    x, y = table(kind, 1500, rng)
    x[rng.random(1500) < gaps, 0] = np.nan
    return model.certify(x, y, **({"max_error": 0.05} | asked)), x, y


@pytest.mark.parametrize(
    ("kind", "empty"),
    [("one", [0]), ("one", [0, 10, 11]), ("twins", [0, 1]), ("several", range(5))],
)
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_bound_holds_without_the_columns_that_matter(rng, kind, empty, gaps):
    model, (x, y) = certified(kind, rng, gaps)[0], table(kind, 4000, rng)
    assert model.assess(x).accepted.mean() > 0.9
    x[:, empty] = np.nan
    result = model.assess(x)
    wrong = result.label != y
    assert wrong[result.accepted].sum() <= 0.05 * result.accepted.sum()
    assert wrong[result.score >= model.certificate_.threshold].mean() > 0.06


def test_the_threshold_is_that_of_calibration_rows_without_the_column(rng):
    model, x, y = certified("one", rng, min_confidence=0)
    x[:, 0] = np.nan
    hidden, judge = model.assess(x), predictor_of(model).judge
    correct = hidden.label == y
    eligible = np.isin(hidden.why_referred, ["", "unsure"])
    score = hidden.score + np.where(correct, -0.01, 0.01)  # rounded the way that harms
    expected = slow_threshold(score[eligible].tolist(), correct[eligible].tolist(), 0.05, 0.05)
    pattern = np.r_[True, judge.key_columns.positions == 0]
    assert judge.rule(pattern).thresholds[0] == pytest.approx(expected, abs=1e-6)
    assert 0 < hidden.accepted.sum() == (eligible & (hidden.score >= expected)).sum()


def test_scattered_gaps_make_few_patterns_and_no_row_depends_on_its_batch(rng, tmp_path):
    model, x = certified("one", rng)[0], table("one", 1000, rng)[0]
    x[rng.random(x.shape) < 0.05] = np.nan
    save(model, tmp_path / "m")
    result, loaded = model.assess(x), load(tmp_path / "m")
    assert result.accepted.mean() > 0.9
    assert len(predictor_of(model).judge.new_rules) < 30
    alone = [loaded.assess(x[row : row + 1]).accepted[0] for row in range(100)]
    assert alone == result.accepted[:100].tolist()


def test_the_certificate_names_the_columns_that_calibration_rows_lack(rng):
    patterns = certified("one", rng, gaps=0.2)[0].certificate_.patterns
    assert [pattern["missing"] for pattern in patterns] == [[], ["view0[0]"]]
