"""Row numbers and paths give the label away, and are no features."""

import numpy as np
import pandas as pd
import pytest

from demur import MultiViewClassifier, evaluate

pytestmark = pytest.mark.filterwarnings("ignore")
Y = np.repeat(["benign", "malignant"], 200)
AT = np.arange(400)


def table(rng, **columns):
    return pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc")).assign(**columns)


def paths(pattern):
    return [pattern.format(label=label, row=row, patient=row // 3) for row, label in enumerate(Y)]


@pytest.mark.parametrize(
    "column",
    [
        {"n": AT},
        {"n": 5000 - 10 * AT},
        {"at": 1.7e9 + AT**2},
        {"patient_id": AT // 3},
        {"file": paths("/My Drive/skin lesion data/{label}/IMG {row}.jpg")},
        {"file": paths(r"C:\My scans\{label} cases\scan {row}")},
        {"file": paths("a {label} lesion {row}.png")},
        {"folder": paths("train/{label}")},
        {"folder": paths("train/{label}/p{patient}")},
    ],
    ids=lambda column: str(next(iter(column.values()))[1]),
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_it_is_left_out(rng, column, shuffled):
    rows = rng.permutation(400) if shuffled and "at" not in column else AT
    X, model = table(rng, **column).iloc[rows], MultiViewClassifier(head="kernel", random_state=0)
    with pytest.warns(UserWarning, match=f"column '{next(iter(column))}'.*left out"):
        model.fit(X, Y[rows], groups=X.get("patient_id"))
    assert model.score(table(rng, **column), Y) < 0.6


def test_whole_numbers_that_are_measurements_stay(rng):
    price = np.sort(rng.integers(10**6, size=400))
    for column in (price, np.sort(rng.integers(18, 90, size=400))):
        X = table(rng, size=column)
        assert MultiViewClassifier(head="kernel").fit(X, Y).score(table(rng, size=column), Y) > 0.9
    believed = MultiViewClassifier(head="kernel", believe=["n"]).fit(table(rng, n=AT), Y)
    assert believed.score(table(rng, n=AT), Y) > 0.9


@pytest.mark.parametrize("scale", [1e9, 1e10, 1e12])
def test_a_large_sorted_measurement_stays(rng, scale):
    revenue = np.sort(scale * (1 + rng.lognormal(size=400))).round()
    model = MultiViewClassifier(head="kernel").fit(table(rng, revenue=revenue), Y)
    assert model.score(table(rng, revenue=revenue), Y) > 0.8


@pytest.mark.parametrize("start", [1.7e9, 1.7e12, 1.7e18, 4e11])
def test_a_clock_or_a_counter_is_left_out_with_the_way_to_keep_it(rng, start):
    at = start + np.cumsum(rng.integers(1, start / 1e5, size=400))
    with pytest.warns(UserWarning, match="column 'at'.*left out.*believe"):
        MultiViewClassifier(head="kernel").fit(table(rng, at=at), Y)


def test_a_study_does_not_learn_it_and_a_lone_one_is_refused(rng):
    model = MultiViewClassifier(head="kernel", random_state=0)
    assert evaluate(model, table(rng, n=AT), Y, folds=2).measures.accuracy < 0.6
    with pytest.raises(ValueError, match=r"no other to learn from.*believe"):
        model.fit(AT[:, None], Y)


def test_later_files_need_not_have_it(demur, rng):
    table(rng, row=AT, label=Y).to_csv(demur.folder / "train.csv", index=False)
    table(rng).to_csv(demur.folder / "new.csv", index=False)
    fitted = demur.ok("fit train.csv --max-error 0.05 -o m")
    assert (fitted["left_out"], fitted["certificate"]["accepted"]) == (
        {"row": "row numbers or ids"},
        0,
    )
    assert demur.ok("predict m new.csv -o out.csv")["rows"] == 400
