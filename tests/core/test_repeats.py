"""The one rule for equal rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

from demur import Gate, ModelReference, MultiViewClassifier
from tests.samples import model_probabilities, take

pytestmark = pytest.mark.filterwarnings("ignore:Cannot certify", "ignore::demur.DriftWarning")
ENDINGS = ["and", "ell", "ing", "ock", "ump", "ast", "ode"]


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


def test_copies_count_once_and_give_the_certificate_of_the_records(rng):
    outputs, y = model_probabilities(400)
    copies = rng.permutation(np.repeat(np.arange(400), rng.integers(1, 6, size=400)))
    once, often = (
        ModelReference().certify(outputs[:, rows], y[rows], max_error=0.1).certificate_
        for rows in (slice(None), copies)
    )
    assert (often.rows, often.threshold) == (400, once.threshold)
    assert f"{len(copies) - 400} of {len(copies):,} rows are copies" in str(often)


@pytest.mark.parametrize(("n_records", "shuffled"), [(200, False), (200, True), (3000, True)])
def test_a_gate_counts_copies_once(rng, n_records, shuffled):
    score, correct = rng.random(n_records), rng.random(n_records) > 0.04
    copies = np.repeat(np.arange(n_records), 10)
    copies = rng.permutation(copies) if shuffled else copies
    gate = Gate(max_error=0.1).fit(score[copies], correct[copies])
    assert gate.certificate_.rows == n_records
    assert gate.threshold_ == Gate(max_error=0.1).fit(score, correct).threshold_
    assert f"{9 * n_records:,} of {10 * n_records:,} rows are copies" in str(gate.certificate_)


@pytest.mark.parametrize(
    "coarse", [lambda p: p.round(1), lambda p: p.round(3), lambda p: np.log(p.round(2)), np.float16]
)
def test_a_gate_counts_every_row_of_a_coarse_score(rng, coarse):
    chance = 1 - 0.5 * rng.random(2000) ** 3
    assert Gate().fit(coarse(chance), rng.random(2000) < chance).certificate_.rows == 2000


def test_one_error_that_comes_twice_is_no_reason_to_refuse(rng):
    rows = np.r_[np.arange(100), 0]
    assert Gate(max_error=0.1).fit(rng.random(100)[rows], rows > 0).certificate_.rows == 100


def test_counting_once_is_refused_where_it_would_hide_errors(rng):
    outputs, y = model_probabilities(1000, n_models=1)
    wrong = outputs[0].argmax(axis=1) != y
    rows = rng.permutation(np.repeat(np.arange(1000), 1 + 3 * wrong))
    with pytest.raises(ValueError, match="wrong rows do so most"):
        ModelReference().certify(outputs[:, rows], y[rows])
    each_its_own = ModelReference().certify(outputs[:, rows], y[rows], groups=np.arange(len(rows)))
    assert each_its_own.certificate_.rows == len(rows)


@pytest.mark.parametrize(
    "changed", [np.float32, np.float16, lambda x: x.round(2), lambda x: x.round(1)]
)
def test_fitted_rows_are_known_after_a_cast_or_a_rounding(sensors, changed):
    X, y = sensors.draw(600)
    model = MultiViewClassifier(random_state=0).fit(take(X, slice(300)), y[:300])
    X = list(map(changed, X))
    with pytest.raises(ValueError, match="were given to fit"):
        model.certify(take(X, slice(200, None)), y[200:])
    assert model.certify(take(X, slice(300, None)), y[300:]).certificate_.rows == 300


def test_a_fitted_method_knows_its_rows_after_a_cast():
    outputs, y = model_probabilities(600)
    pool = ModelReference(method="pool").fit(outputs[:, :300], y[:300])
    with pytest.raises(ValueError, match="were given to fit"):
        pool.certify(np.float32(outputs[:, :300]), y[:300])
    assert pool.certify(np.float32(outputs[:, 300:]), y[300:]).certificate_.rows == 300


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


def messages(n_rows, rng):
    words = np.array([first + second for first in "bcdfghklmnprst" for second in ENDINGS])
    y = rng.integers(2, size=n_rows)
    picks = np.c_[rng.integers(2, len(words), (n_rows, 6)), y]
    return pd.DataFrame({"message": [" ".join(row) for row in words[picks]]}), y


@pytest.mark.parametrize(
    "changed",
    [
        str.upper,
        lambda text: text.replace(" ", " ,  ") + ".",
        lambda text: " ".join(text.split()[::-1]),
        lambda text: f"Fwd: {text}",
    ],
    ids=["case", "punctuation", "order", "an unknown word"],
)
def test_fitted_texts_are_known_however_they_are_spelt(rng, changed):
    X, y = messages(400, rng)
    model = MultiViewClassifier(head="kernel", random_state=0).fit(X[:200], y[:200])
    X["message"] = X["message"].map(changed)
    with pytest.raises(ValueError, match="were given to fit"):
        model.certify(X[:200], y[:200])
    assert model.certify(X[200:], y[200:]).certificate_.rows == 200


def test_copies_of_a_text_count_once_and_stay_on_one_side(demur, rng):
    X, y = messages(300, rng)
    twice = pd.concat([X, X.map(str.title)]).assign(label=np.tile(y, 2))
    twice.sample(frac=1, random_state=0).to_csv(demur.folder / "twice.csv", index=False)
    fitted = demur.ok("fit twice.csv --head kernel --max-error 0.1 --held-out 0.3 -o m")
    assert (fitted["rows"], fitted["certificate"]["rows"]) == (420, 90)
