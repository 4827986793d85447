"""MultiViewClassifier as a scikit-learn estimator: inputs, heads, missing data and bad input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from demur import MultiViewClassifier, faults
from demur._views.heads import kernel
from tests.samples import Sensors, assert_same_assessment, assert_same_decisions, take

SLICES = {"a": slice(0, 8), "b": slice(8, 20), "c": slice(20, 26)}
HEADER = [f"{name}_{i}" for name, own in SLICES.items() for i in range(own.stop - own.start)]
NAMED = {name: HEADER[own] for name, own in SLICES.items()}


def fit(X, y, **options):
    return MultiViewClassifier(random_state=0, **options).fit(X, y)


@pytest.mark.filterwarnings("ignore:Too few rows")
@parametrize_with_checks([MultiViewClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fusion", ["bcf", "acbf", "abf"])
@pytest.mark.parametrize("screen", ["auto", "uncertainty", None])
def test_every_rule_and_screen_classifies(sensors, fusion, screen):
    model = fit(*sensors.draw(300), fusion=fusion, screen=screen)
    X, y = sensors.draw(300)
    result, probabilities = model.assess(X), model.predict_proba(X)
    assert (result.label == y).mean() > 0.9
    assert result.accepted is None
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities.max(axis=1), result.confidence)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), result.label)


def test_papers_filter_scales_flagged_evidence_by_alpha(sensors):
    model = fit(*sensors.draw(400), screen="uncertainty", alpha=0.1)
    X, _ = sensors.draw(200)
    result = model.assess(faults.inject(X, "noise", views=[0], strength=5, random_state=0)[0])
    assert result.view_flagged[:, 0].mean() > 0.9
    np.testing.assert_array_equal(result.view_flagged, result.view_pvalues <= 0.1)
    np.testing.assert_array_equal(result.view_weight, np.where(result.view_flagged, 0.1, 1))


@pytest.mark.parametrize(
    "head",
    [
        LogisticRegression(solver="newton-cholesky"),
        RandomForestClassifier(20),
        ["kernel", GaussianNB(), make_pipeline(StandardScaler(), LogisticRegression())],
        {"view2": "kernel", "view0": GaussianNB(), "view1": GaussianNB()},
    ],
)
def test_scikit_learn_heads(sensors, head):
    training, (X, y) = sensors.draw(300), sensors.draw(300)
    model = fit(*training, head=head)
    assert model.score([X[0] * 50, X[1], X[2]], y) > 0.88
    assert_same_assessment(model.assess(X), clone(model).fit(*training).assess(X))


@pytest.mark.parametrize(
    ("pack", "views"),
    [
        (np.hstack, SLICES),
        (lambda X: np.hstack(X).tolist(), SLICES),
        (lambda X: sparse.csr_matrix(np.hstack(X)), SLICES),
        (lambda X: pd.DataFrame(np.hstack(X), columns=HEADER), NAMED),
        (lambda X: pl.DataFrame(np.hstack(X), schema=HEADER), NAMED),
        (lambda X: dict(zip("abc", X, strict=True)), None),
        (lambda X: [pd.DataFrame(X[0]), sparse.csc_array(X[1]), X[2].tolist()], None),
    ],
)
def test_every_container_gives_the_same_model(sensors, pack, views):
    (train, y), (X, _) = sensors.draw(150), sensors.draw(50)
    result = fit(pack(train), y, views=views).assess(pack(X))
    assert_same_assessment(result, fit(train, y).assess(X), atol=1e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(sensors, frame):
    X, y = sensors.draw(150)
    columns = dict(zip(HEADER, np.hstack(X).T, strict=True))
    model = fit(frame(columns), y, views=NAMED)
    shuffled = frame({"note": ["x"] * 150} | dict(reversed(columns.items())))
    assert_same_assessment(model.assess(shuffled), model.assess(frame(columns)))
    del columns["b_3"]
    with pytest.raises(ValueError, match="view 'b': X has no column 'b_3'"):
        model.predict(frame(columns))


def test_pipeline_grid_search_and_pickle_with_text_labels(sensors):
    X, codes = sensors.draw(240)
    table, y = np.hstack(X), np.array(["ok", "worn", "NA"])[codes]
    pipeline = make_pipeline(StandardScaler(), MultiViewClassifier(SLICES, random_state=0))
    grid = {"multiviewclassifier__fusion": ["bcf", "abf"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(table, y)
    assert search.best_score_ > 0.9
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(table), search.predict_proba(table)
    )


def test_one_view_alone(sensors):
    (train, y), (X, truth) = sensors.draw(300), sensors.draw(200)
    model = fit(train[1], y)
    assert model.score(X[1], truth) > 0.85
    assert model.assess([X[1] * 20]).view_flagged.all()


@pytest.mark.filterwarnings("ignore::demur.DriftWarning")
def test_row_does_not_depend_on_its_batch_or_position(certified, rng):
    model, X, _ = certified
    X = [view[:200].copy() for view in X]
    X[0][::3] = np.nan
    X[1][::4] *= 3
    X[2][::5, 1] = np.nan
    whole = model.assess(X).to_frame()
    for rows in (rng.permutation(200), [7], [0], [4, 4, 199]):
        assert_same_decisions(model.assess(take(X, rows)).to_frame(), whole.iloc[rows])


def test_missing_view_adds_no_evidence_and_no_view_gives_the_prior():
    source = Sensors(prior=[0.6, 0.3, 0.1])
    train, y = source.draw(400)
    model, (X, _) = fit(train, y), source.draw(20)
    blank = [np.full_like(view, np.nan) for view in X]
    result = model.assess([None, X[1], X[2]])
    assert_same_assessment(result, model.assess([blank[0], X[1], X[2]]))
    assert (result.view_reason[:, 0] == "missing").all()
    assert result.view_flagged[:, 0].all()
    assert np.isnan(result.view_pvalues[:, 0]).all()
    assert not result.view_weight[:, 0].any()
    np.testing.assert_allclose(model.predict_proba(blank), [np.bincount(y) / 400] * 20)
    np.testing.assert_allclose(model.assess(blank).uncertainty, 1)


def test_gaps_at_fit_and_at_predict_cost_little(sensors, rng):
    def with_gaps(views):
        return [np.where(rng.random(view.shape) < 0.1, np.nan, view) for view in views]

    (train, y), (X, truth) = sensors.draw(500), sensors.draw(500)
    gappy = [np.where(rng.random((500, 1)) < 0.3, np.nan, view) for view in with_gaps(train)]
    model = fit(gappy, y)
    result = model.assess(with_gaps(X))
    assert (result.label == truth).mean() > fit(train, y).score(X, truth) - 0.03
    assert result.view_weight.mean() > 0.9
    assert result.view_flagged.mean() < 0.1


def test_constant_view_adds_no_evidence(sensors):
    (train, y), (X, _) = sensors.draw(200), sensors.draw(50)
    model = fit([*train, np.full((200, 3), 7.0)], y)
    np.testing.assert_array_equal(
        model.predict_proba([*X, np.full((50, 3), 7.0)]), fit(train, y).predict_proba(X)
    )


@pytest.mark.parametrize(
    ("screen", "cells"), [("auto", slice(None)), ("uncertainty", 2), (None, 2)]
)
@pytest.mark.parametrize("reading", [np.inf, -np.inf, 1e300, 1e38])
def test_absurd_reading_is_a_broken_view(sensors, screen, cells, reading):
    model, (X, _) = fit(*sensors.draw(150), screen=screen), sensors.draw(20)
    X[0][:, cells] = reading
    result = model.assess(X)
    assert (result.view_reason[:, 0] == "implausible").all()
    np.testing.assert_allclose(result.confidence, model.assess([None, *X[1:]]).confidence)


def test_landmarks_match_the_exact_head(sensors, monkeypatch):
    (train, y), (X, _) = sensors.draw(700), sensors.draw(400)
    exact = fit(train, y).predict_proba(X)
    monkeypatch.setattr(kernel, "MAX_EXACT_ROWS", 300)
    monkeypatch.setattr(kernel, "LANDMARKS", 200)
    for groups in (None, np.arange(700) // 7, np.arange(700) // 240):
        model = MultiViewClassifier(random_state=0, screen=None).fit(train, y, groups=groups)
        assert np.abs(model.predict_proba(X) - exact).mean() < 0.02


def test_wide_sparse_view_is_never_made_dense(rng, monkeypatch):
    y = rng.integers(2, size=300)
    words = np.hstack([rng.integers(100_000, size=(300, 20)), rng.integers(15, size=(300, 10))])
    words[:, 20:] += 15 * y[:, None]
    view = sparse.csr_array((np.ones(9000), (np.repeat(np.arange(300), 30), words.ravel())))
    to_array = sparse.csr_array.toarray

    def guarded(self, *args, **kwargs):
        assert np.prod(self.shape) < 1_000_000
        return to_array(self, *args, **kwargs)

    monkeypatch.setattr(sparse.csr_array, "toarray", guarded)
    model = fit([view[:200]], y[:200])
    assert model.score([view[200:]], y[200:]) > 0.95
    assert model.assess([view[200:] * 10]).view_flagged.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 1.5}, "alpha must be a number strictly between 0 and 1"),
        ({"screen_confidence_level": 95}, "screen_confidence_level must be"),
        ({"fusion": "sum"}, "fusion must be one of"),
        ({"screen": True}, "screen must be one of"),
        ({"head": LinearSVC()}, "view 'view0': its head must be .* with predict_proba"),
        ({"head": GaussianNB}, r"takes an instance: write GaussianNB\(\)"),
        ({"head": ["kernel"]}, "lists 1 heads for 2 views"),
        ({"y": np.zeros(6)}, "y has one class"),
        ({"y": [0, 1, 0, 1, 0, np.nan]}, "y is missing in row 5"),
        ({"X": {"a": np.eye(6), "b": np.eye(5)}}, "view 'b' has 5 rows, but view 'a' has 6"),
        ({"X": {"a": np.full((6, 2), np.inf)}}, "view 'a', row 0: a value is infinite"),
        ({"X": np.eye(6), "views": {"a": [9]}}, "view 'a': unknown column"),
        ({"X": pd.DataFrame({"u": range(6)}), "views": {"a": ["w"]}}, "view 'a': .* column 'w'"),
        ({"X": {"a": pd.DataFrame({"u": range(6), "w": [*"12345", "6x"]})}}, "column 'w', row 5"),
    ],
)
def test_bad_input_names_the_view_and_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"X": [np.eye(6), np.eye(6)], "y": [0, 1] * 3} | change)
