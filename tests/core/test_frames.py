"""Rows are paired by who they are, and columns by their names."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn

from demur import Gate, ModelReference, MultiViewClassifier, load, metrics, save
from tests.samples import Sensors, assert_same_assessment, model_probabilities

VIEWS, Y = Sensors().draw(200)
IDS = pd.Index([f"r{row}" for row in range(200)])
FRAMES = [pd.DataFrame(view, IDS) for view in VIEWS]


def fit(X, y, **options):
    return MultiViewClassifier(random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def expected():
    return fit(VIEWS, Y).assess(VIEWS)


def test_frames_and_labels_are_aligned_by_index(expected):
    mixed, y = [FRAMES[0], FRAMES[1][::-1], FRAMES[2].sample(frac=1)], pd.Series(Y, IDS)[::-1]
    model = fit(mixed, y)
    assert_same_assessment(result := model.assess(mixed), expected, atol=1e-6)
    assert result.to_frame().index.equals(IDS)
    assert model.score(mixed, y) == (expected.label == Y).mean()
    with pytest.raises(ValueError, match=r"index of view 'view1' lacks 1 rows.*'r0'"):
        model.assess([FRAMES[0], FRAMES[1][1:], FRAMES[2]])
    with pytest.warns(UserWarning, match="paired by position"):
        model.assess([FRAMES[0], FRAMES[1].reset_index(drop=True), FRAMES[2]])


def test_outputs_and_scores_are_aligned_by_index():
    outputs, y = model_probabilities(200, n_models=2)
    main, other = (pd.DataFrame(output, IDS) for output in outputs)
    found = ModelReference().assess([main, other[:0:-1]])
    outputs[1, 0] = np.nan
    assert_same_assessment(found, ModelReference().assess(outputs))
    score, correct = pd.Series(found.score, IDS), pd.Series(found.label == y, IDS)
    assert metrics.aurc(score, correct[::-1]) == metrics.aurc(found.score, found.label == y)
    gate = Gate(max_error=0.1)
    assert gate.fit(score, correct[::-1]).threshold_ == gate.fit(score, correct).threshold_


@pytest.mark.parametrize("names", [list("abcdefgh"), range(400, 408), np.arange(8) / 2, range(8)])
def test_columns_are_read_by_name_whatever_the_names(names):
    frame = pd.DataFrame(VIEWS[0], columns=names)
    model, turned = fit(frame, Y), frame.iloc[:, ::-1]
    others = [pa.Table.from_pandas(turned), pl.from_pandas(turned)] if names[0] == "a" else []
    for table in (turned, *others):
        np.testing.assert_allclose(
            model.predict_proba(table), model.predict_proba(frame), atol=1e-6
        )


@pytest.mark.parametrize(
    "pack",
    [
        pl.Series,
        pa.array,
        pd.Categorical,
        lambda y: pd.array(y, "Int64"),
        lambda y: y.astype(object),
    ],
)
def test_a_labels_container_makes_no_difference(expected, pack):
    assert_same_assessment(fit(VIEWS, pack(Y)).assess(VIEWS), expected)


@pytest.mark.parametrize(
    "pack", [list, pd.Series, pl.Series, pa.array, lambda y: pd.array(y, "string")]
)
def test_a_missing_label_is_no_class(pack):
    labels = [None if pack is not list else np.nan, *np.array(list("abc"))[Y[1:]].tolist()]
    with pytest.raises(ValueError, match="y is missing in row 0"):
        fit(VIEWS, pack(labels))


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_rounding_noise_is_no_signal(dtype):
    noise = np.where(Y == 0, np.nextafter(dtype(0.3), 1), dtype(0.3))
    model = fit(np.c_[np.random.default_rng(0).normal(size=(200, 2)), noise], Y)
    new = np.random.default_rng(1).normal(size=(200, 2))
    assert model.score(np.c_[new, noise], Y) < 0.5
    assert model.assess(np.c_[new, noise + 1e-13]).view_weight.mean() > 0.9


def test_rounding_noise_is_no_error_and_two_readings_are():
    result = ModelReference().assess([[1 + 1e-7, -1e-8, 0.4], [[-1e-9, 1], [1, 0], [0.5, 0.5]]])
    assert result.label.tolist() == [1, 0, 0]
    assert max(result.confidence.max(), result.probabilities.max()) <= 1
    assert ModelReference().assess([[0.2, 0.9], [0.3, 0.7]]).label.tolist() == [0, 1]
    with pytest.raises(ValueError, match="one row or several"):
        ModelReference().assess([[0.2, 0.8], [0.3, 0.7]])


def test_metadata_routing_does_not_stop_saving(tmp_path, expected):
    with sklearn.config_context(enable_metadata_routing=True):
        model = MultiViewClassifier(random_state=0).set_fit_request(groups=True).fit(VIEWS, Y)
    save(model, tmp_path / "m")
    assert_same_assessment(load(tmp_path / "m").assess(VIEWS), expected)
