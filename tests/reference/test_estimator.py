import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

from demur import DriftWarning, ModelReference, metrics
from tests.samples import assert_same_assessment, model_logits, model_probabilities

FITTED = ["temperature", "pnorm", "pool"]
METHODS = ["dmr", "ensemble", "main", "entropy", "margin", *FITTED]


def assess(outputs, **options):
    return ModelReference(**options).assess(outputs)


@pytest.mark.parametrize(
    ("method", "label", "confidence"),
    [
        ("dmr", 0, 0.3),
        ("ensemble", 1, 0.6),
        ("main", 0, 0.5),
        ("margin", 0, 0.1),
        ("entropy", 0, 1 + (0.5 * np.log(0.5) + 0.4 * np.log(0.4) + 0.1 * np.log(0.1)) / np.log(3)),
    ],
)
def test_worked_example(method, label, confidence):
    result = assess([[[0.1, 0.8, 0.1]], [[0.5, 0.4, 0.1]]], main=1, method=method)
    assert (result.label[0], result.confidence[0]) == (label, pytest.approx(confidence))


@pytest.mark.parametrize("last_label", range(4))
def test_dmr_is_the_mean_probability_of_the_main_label(rng, last_label):
    outputs = rng.dirichlet(np.ones(4), size=(3, 50))
    outputs[0, -1] = 0.1 + 0.6 * np.eye(4)[last_label]
    expected = outputs[:, np.arange(50), outputs[0].argmax(axis=1)].mean(axis=0)
    result = assess(outputs)
    np.testing.assert_allclose(result.confidence, expected)
    np.testing.assert_allclose(result.score, np.log(expected / (1 - expected)))


def test_dmr_inequalities_and_ranges(rng):
    outputs = rng.dirichlet(np.ones(4), size=(5, 3000))
    dmr, ensemble = assess(outputs), assess(outputs, method="ensemble")
    same = dmr.label == ensemble.label
    np.testing.assert_array_equal(dmr.label, outputs[0].argmax(axis=1))
    np.testing.assert_allclose(dmr.confidence[same], ensemble.confidence[same])
    assert (~same).sum() > 500
    assert (ensemble.confidence[~same] >= dmr.confidence[~same]).all()
    assert (dmr.confidence[~same] + ensemble.confidence[~same] <= 1).all()
    assert (dmr.confidence[~same] >= 1 / (4 * 5)).all()
    assert (dmr.confidence[~same] <= 1 / 2).all()
    assert (ensemble.confidence[~same] >= 1 / 4).all()
    assert (ensemble.confidence[~same] <= 1 - 1 / (4 * 5)).all()


def test_counterexample_to_the_printed_theorem():
    outputs = [[[0.6, 0.4, 0], [0.4, 0.3, 0.3]], [[0, 1, 0], [0, 0.55, 0.45]]]
    found = ModelReference().diagnose(outputs, [1, 0])
    assert (found.n_same, found.n_a, found.n_b, found.n_c) == (0, 0, 1, 1)
    assert found.assumption_holds
    assert (found.gap_dmr, found.gap_ensemble) == pytest.approx((0.55, 0.3625))


@pytest.mark.parametrize("method", METHODS)
def test_logits_and_probabilities_agree_and_detect_errors(method):
    (train, y), (logits, truth) = model_logits(500), model_logits(1000, seed=1)
    first = ModelReference(method=method, logits=True).fit(train, y).assess(logits)
    second = ModelReference(method=method).fit(softmax(train, -1), y).assess(softmax(logits, -1))
    assert_same_assessment(first, second, atol=1e-3)
    assert metrics.auroc(first.score, first.label == truth) > 0.8
    assert (np.diff(first.confidence[np.argsort(first.score)]) >= -1e-12).all()
    if method != "ensemble":
        np.testing.assert_array_equal(first.label, logits[0].argmax(axis=1))


def test_pool_beats_dmr_which_beats_the_main_model_and_temperature_calibrates():
    train, (outputs, y) = model_probabilities(1000), model_probabilities(10_000, seed=1)
    results = {m: ModelReference(method=m).fit(*train).assess(outputs) for m in METHODS}
    aurc = {m: metrics.aurc(r.score, r.label == y) for m, r in results.items()}
    ece = {m: metrics.ece(r.confidence, r.label == y) for m, r in results.items()}
    assert aurc["pool"] < aurc["dmr"] < aurc["main"]
    assert ece["temperature"] < 0.02 < ece["main"]


@pytest.mark.parametrize("method", ["dmr", "ensemble", "main", "entropy", "margin"])
def test_confidences_that_round_to_one_keep_their_order(method):
    outputs = np.array([[[1, rest] for rest in (1e-20, 1e-25, 1e-30, 0)]] * 2, dtype=np.float32)
    for result in (
        assess(outputs, method=method),
        assess([[[gap, 0] for gap in (50, 800, 2000)]] * 2, method=method, logits=True),
    ):
        assert (result.confidence == 1).all()
        assert np.isfinite(result.score).all()
        assert (np.diff(result.score) > 0).all()


def test_lists_tensors_half_precision_and_rounded_values():
    outputs, _ = model_probabilities(200, n_classes=10)
    expected = assess(outputs).confidence
    for given in (
        outputs.tolist(),
        torch.tensor(outputs, requires_grad=True),
        list(torch.tensor(outputs).bfloat16()),
        outputs.astype(np.float16),
        outputs.round(3),
    ):
        close = np.abs(assess(given).confidence - expected) < 0.01
        assert close.mean() > 0.99  # rounding may tie a row's two best classes


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_named_columns_align_by_class(frame):
    outputs = {
        "old": frame({"dog": [0.4], "cat": [0.6]}),
        "new": frame({"cat": [0.2], "dog": [0.8]}),
    }
    result = assess(outputs, main="new")
    assert (result.label[0], result.confidence[0]) == ("dog", pytest.approx(0.6))
    with pytest.raises(ValueError, match="model 'odd' has the columns 'cat', 'cow'"):
        assess(outputs | {"odd": frame({"cat": [0.5], "cow": [0.5]})})


def test_single_column_is_the_second_class():
    result = assess([[0.9, 0.2], [[0.7], [0.4]]], classes=["well", "ill"])
    assert result.label.tolist() == ["ill", "well"]
    np.testing.assert_allclose(result.confidence, [0.8, 0.7])
    assert assess([[-np.log(3)]], logits=True).confidence[0] == pytest.approx(0.75)


def test_certify_with_text_labels_groups_and_drift():
    names = np.array(list("wxyz"))
    (outputs, y), (new, truth) = model_probabilities(3000), model_probabilities(5000, seed=1)
    reference = ModelReference(classes=names).certify(outputs, names[y], max_error=0.02)
    result = reference.assess(new)
    assert result.accepted.mean() > 0.7
    assert (result.label != names[truth])[result.accepted].mean() <= 0.02
    assert list(result.to_frame()) == [
        "label",
        "confidence",
        "score",
        "accepted",
        "why_referred",
        "shortlist",
        *["certificate", "likeliest", "who_said_what"],
    ]
    assert list(reference.certificate_.by_true_class) == list("wxyz")
    with pytest.warns(DriftWarning, match="confidence"):
        reference.assess([new[0], new[1][::-1], new[2]])
    reference.certify(outputs, names[y], max_error=0.1, groups=np.arange(3000) // 3, by_class=True)
    assert reference.certificate_.rows == 1000
    assert list(reference.certificate_.threshold) == list("wxyz")
    assert reference.fit(outputs, names[y]).assess(new).accepted is None


@pytest.mark.parametrize("method", FITTED)
def test_fitting_and_certifying_never_share_rows(method):
    outputs, y = model_probabilities(2000)
    reference = ModelReference(method=method)
    with pytest.raises(NotFittedError, match="needs fit"):
        reference.certify(outputs, y)
    reference.fit(outputs[:, :500], y[:500])
    with pytest.raises(ValueError, match="500 of these rows were given to fit"):
        reference.certify(outputs, y)
    assert reference.certify(outputs[:, 500:], y[500:], max_error=0.1).certificate_.accepted > 0


def test_certificate_does_not_outlive_its_settings():
    outputs, y = model_probabilities(1000)
    reference = ModelReference().certify(outputs, y, max_error=0.1)
    with pytest.raises(ValueError, match="2 models, but there were 3"):
        reference.assess(outputs[:2])
    with pytest.raises(NotFittedError, match="parameters have changed"):
        reference.set_params(main=1).assess(outputs)


@pytest.mark.parametrize("method", ["dmr", "main"])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([[0.5, 0.5], [2.0, 1.0]], "model 1, row 1: the output sums to 3, not 1.*logits=True"),
        ([[1.5, -0.5], [0.5, 0.5]], "model 1, row 0: .*negative value.*logits=True"),
        ([[0.5, 0.5], [np.nan, 1]], "model 1, row 1: the output is NaN"),
        ([0.5, 1.5], "model 1, row 1: the output lies outside 0 to 1"),
        ([[0.5, 0.5]], "model 1 has 1 rows, but model 0 has 2"),
        ([[0.5, 0.3, 0.2]] * 2, "model 1 has 3 columns, but there are 2 classes"),
    ],
)
def test_bad_outputs_name_the_model_and_the_row(method, second, message):
    with pytest.raises(ValueError, match=message):
        assess([np.eye(2), second], method=method)


def test_bad_labels_and_options():
    with pytest.raises(ValueError, match="label 2 in row 1 is not one of the model's classes"):
        ModelReference().certify([np.eye(2)], [0, 2])
    with pytest.raises(ValueError, match="main=3 is not one of the models"):
        assess([np.eye(2)], main=3)
    with pytest.raises(ValueError, match=r"For one model alone, write \[output\]"):
        assess(np.eye(2))
