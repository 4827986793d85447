"""A few hundred patients: conflicts, an assay too many, the split, and what a refusal says."""

import re

import numpy as np
import pytest

from demur import MultiViewClassifier, report
from demur._gate.spec import GateSpec
from demur._views.holdout import share_to_certify
from tests.samples import assess_quietly

pytestmark = pytest.mark.filterwarnings("ignore:.*Cannot certify")


def patients(n_rows, seed, **gaps):
    """Each view parts the classes by its gap, and is otherwise independent of the others."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    return {
        name: rng.normal(size=(n_rows, 2)) + np.c_[gap * y, 0 * y] for name, gap in gaps.items()
    }, y


def fitted(n_rows, alpha=0.05, **gaps):
    model = MultiViewClassifier(head="kernel", alpha=alpha, random_state=0)
    return model.fit(*patients(n_rows, 0, **gaps))


@pytest.mark.parametrize("alpha", [0.03, 0.12])
def test_two_weak_views_conflict_in_about_alpha_of_sound_rows(alpha):
    gaps = {"a": 1.2, "b": 1.8}
    model = fitted(800, alpha, **gaps).certify(*patients(200, 1, **gaps), max_error=0.3)
    columns = assess_quietly(model, patients(2000, 2, **gaps)[0]).to_frame()
    conflicts = columns[columns.why_referred == "conflict"]
    assert alpha / 3 < len(conflicts) / len(columns) < 1.7 * alpha
    assert conflicts.who_said_what.str.fullmatch("a: 0;b: 1|a: 1;b: 0").all()


def test_a_swap_between_two_strong_views_is_still_a_conflict():
    X, y = patients(300, 1, a=5, b=5)
    result = assess_quietly(fitted(200, a=5, b=5), {"a": X["a"], "b": X["b"][::-1]})
    assert (result.why_referred[y != y[::-1]] == "conflict").mean() > 0.9


@pytest.mark.parametrize("n_having", [0, 10])
def test_an_assay_that_too_few_calibration_rows_had_is_hidden(n_having):
    gaps = {"a": 2.5, "b": 2.5, "c": 2.5}
    (held, y), new = patients(120, 1, **gaps), patients(100, 2, **gaps)[0]
    held["c"][n_having:] = np.nan
    model = fitted(120, **gaps).certify(held, y, max_error=0.1)
    assert (model.certificate_.rows, model.certificate_.advice) == (120, "")
    assert "have 'c', so every row is decided without it" in str(model.certificate_)
    having, lacking = (assess_quietly(model, X) for X in (new, new | {"c": None}))
    assert having.accepted.mean() > 0.8
    assert (having.accepted == lacking.accepted).all()
    assert having.score == pytest.approx(lacking.score)
    assert (model.predict(new) == having.label).all()


def test_a_refusal_says_in_figures_what_would_do(tmp_path):
    gaps = {"a": 2, "b": 2}
    model, held = fitted(200, **gaps), patients(200, 1, **gaps)
    text = str(model.certify(*held, max_error=0.02).certificate_)
    assert re.findall(r"(?:from|Calibration:) (\d+) rows", text) == ["200", "200"]
    assert "second try, which leaves 90% confidence" in text
    report(model, patients(10, 2, **gaps)[0], path=tmp_path / "r.html")
    assert "Nothing could be certified from 200" in (tmp_path / "r.html").read_text("utf-8")
    earned = model.certify(*held, max_error=None, max_referred=0.2).certificate_.bound
    assert f"would promise about {100 * earned:.6g}% error" in text


@pytest.mark.parametrize(
    ("asked", "n_rows", "share"),
    [
        ({"max_error": 0.15}, 300, 0.45),
        ({"max_error": 0.15}, 3000, 0.3),
        ({"max_error": 0.02}, 300, 0.596),  # 149 rows are the fewest
        ({"max_error": 0.02}, 200, 0.3),  # no split would do
        ({"max_miss": {1: 0.15}}, 3000, 0.45),  # of a rare class
    ],
)
def test_fit_keeps_back_the_rows_that_the_bound_takes(asked, n_rows, share):
    codes = 1 * (np.arange(n_rows) < n_rows / 10)
    assert share_to_certify(GateSpec(**asked), n_rows, np.arange(2), codes) == pytest.approx(share)


def test_the_command_chooses_the_split_unless_it_is_told(demur):
    X, y = patients(200, 0, a=3)
    np.savetxt(demur.folder / "a.csv", X["a"], delimiter=",")
    np.savetxt(demur.folder / "y.csv", y)
    line = "fit a.csv --labels y.csv --head kernel --max-error 0.15 -o m.demur"
    chosen, told = demur.ok(line), demur.ok(f"{line} --held-out 0.25")
    assert [own["certificate"]["rows"] for own in (chosen, told)] == [90, 50]
    assert chosen["classes"] == ["0", "1"]  # NumPy wrote 0.000000000000000000e+00
    assert demur.ok("report m.demur a.csv --labels y.csv -o r.html")["accuracy"] > 0.8


def test_more_are_kept_back_where_some_lack_an_assay(demur):
    X, y = patients(150, 0, a=6, b=6)
    X["b"][::4] = np.nan
    for name, view in X.items():
        np.savetxt(demur.folder / f"{name}.csv", view, delimiter=",")
    np.savetxt(demur.folder / "y.csv", y)
    fitted = demur.ok("fit a.csv b.csv --labels y.csv --head kernel --max-error 0.05 -o m.demur")
    assert fitted["rows"] == 55  # so that the complete ones among the other 95 are 1.2 times 59
    assert not fitted["certificate"]["advice"]


def test_no_more_are_kept_back_for_complete_rows_that_are_too_few_anyway():
    asked = GateSpec(max_error=0.05), 120, np.arange(2), np.arange(120) % 2
    assert share_to_certify(*asked, complete=0.55) == share_to_certify(*asked)
