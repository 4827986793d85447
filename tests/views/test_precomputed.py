"""`head="precomputed"`: from the evidence of a user's own networks to a certificate."""

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, MultiViewClassifier, evaluate, fuse, report
from demur._views.heads.precomputed import PrecomputedHeads
from tests.samples import assess_quietly


def outputs(n_rows, seed, n_classes=3):
    """Return three views, each with its evidence and then six features, and the labels."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    shown = np.eye(n_classes)[y]
    logits = 2.5 * shown + rng.normal(size=(3, n_rows, n_classes))
    features = shown[:, :1] + rng.normal(size=(3, n_rows, 6))
    return list(np.concatenate([np.exp(logits), features], axis=2)), y


@pytest.fixture(scope="module")
def model():
    model = MultiViewClassifier(head="precomputed", random_state=0).fit(*outputs(300, 0))
    return model.certify(*outputs(300, 1), max_error=0.05)


def test_the_evidence_is_fused_as_it_is_given():
    X, y = outputs(200, 0)
    model = MultiViewClassifier(head="precomputed", screen=None, fusion="abf").fit(X, y)
    fused = fuse([x[:, :3] for x in X], "abf")
    assert model.assess(X).uncertainty == pytest.approx(3 / (fused.sum(axis=1) + 3))


def test_the_screen_reads_the_features_and_repairs_no_cell(model):
    X, y = outputs(200, 2)
    X[0][:100, :3] = 1e4 * np.eye(3)[(y[:100] + 1) % 3]  # noise has made it sure, and wrong
    X[0][:100, 4] = 60
    X[1][150:] = np.nan
    X[2][199, 0] = -1
    result = assess_quietly(model, X)
    assert set(result.view_reason[:100, 0]) == {"implausible"} == {result.view_reason[199, 2]}
    assert set(result.view_reason[150:, 1]) == {"missing"}
    assert not result.repaired.touched
    assert result.accepted.mean() > 0.8
    assert (result.label != y)[result.accepted].mean() < 0.05


def test_a_monitor_quarantines_a_whole_view_and_the_report_says_so(model, tmp_path):
    X, y = outputs(200, 3)
    X[1][:] = X[1][0]
    monitor = Monitor(model)
    report(monitor, X, y, path=tmp_path / "r.html")
    assert "view1: stuck at one reading" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:, :2], "has only 2"),
        (lambda x: np.log(x[:, :3]), "apply softplus"),
        (lambda x: x[:, [1, 2, 0, 3]], "in another order"),
    ],
)
def test_columns_that_are_no_evidence_for_the_classes_are_refused(change, message):
    X, y = outputs(100, 0)
    with pytest.raises(ValueError, match=message):
        MultiViewClassifier(head="precomputed").fit(list(map(change, X)), y)


def test_classes_that_are_numbers_in_a_file_go_by_value(demur):
    X, y = outputs(220, 0, n_classes=11)
    views = [pd.DataFrame(x).add_prefix(f"{name}_") for name, x in zip("abc", X, strict=True)]
    pd.concat(views, axis=1).assign(label=y).to_csv(demur.folder / "d.csv", index=False)
    demur.ok("fit d.csv --head precomputed -o m.demur")
    demur.ok("predict m.demur d.csv -o out.csv")
    assert (np.array(demur.column("out.csv", "label"), int) == y).mean() > 0.9
    found = evaluate(MultiViewClassifier(head="precomputed"), X, y.astype(str), folds=2)
    assert (found.assessment.label == y.astype(str)).mean() > 0.9


def test_classes_with_a_decimal_comma_go_by_value():
    classes = np.array(["0,5", "10", "2", "\N{MINUS SIGN}1"])
    assert PrecomputedHeads.of_classes(classes).columns.tolist() == [1, 3, 2, 0]
