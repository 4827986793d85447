"""Weak, absent and costly references, cutoffs, and models that only answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from demur import ModelReference, load, save
from demur._gate.estimator import predictor_of
from demur._reference.methods import ROUNDING
from tests.gate.test_theorems import slow_threshold
from tests.reference.test_estimator import METHODS
from tests.samples import assert_same_assessment, model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:Cannot certify")
OUTPUTS, Y = model_probabilities(3000)
NEW, TRUTH = model_probabilities(10_000, seed=1)


def error(result):
    return (result.label != TRUTH)[result.accepted].sum() / max(result.accepted.sum(), 1)


def test_auto_drops_references_that_harm_and_dmr_warns_of_them():
    held, new = ([x[2], x[1][::-1], x[0][::-1]] for x in (OUTPUTS, NEW))
    with pytest.warns(UserWarning, match="reference models make this gate worse"):
        plain = ModelReference().certify(held, Y, max_error=0.01)
    auto = ModelReference(method="auto").certify(held, Y, max_error=0.01)
    result = auto.assess(new)
    assert result.accepted.mean() > plain.assess(new).accepted.mean() + 0.1
    assert "Kept: the main model alone" in str(auto.certificate_)
    assert_same_assessment(auto.assess([new[0], None, None]), result)
    assert "the main model with" in str(auto.certify(OUTPUTS, Y, max_error=0.01).certificate_)


def test_autos_candidates_share_the_level():
    scorer = predictor_of(ModelReference(method="auto").fit(OUTPUTS, Y)).scorer
    assert sum(scorer.candidates(scorer.layout.read(OUTPUTS), Y).shares) == pytest.approx(1)
    held = [OUTPUTS[2, :600], OUTPUTS[1, 600:1200]]
    model = ModelReference(method="auto").certify(held, Y[:600], max_error=0.02, min_confidence=0)
    alone = ModelReference().assess(held[:1])
    score = alone.score + np.where(correct := alone.label == Y[:600], -ROUNDING, ROUNDING)
    expected = slow_threshold(score.tolist(), correct.tolist(), 0.02, 0.025)
    assert model.certificate_.threshold == expected


def test_an_absent_reference_has_its_own_certificate(tmp_path):
    save(ModelReference().certify(OUTPUTS, Y, max_error=0.02), tmp_path / "m")
    model, lost = load(tmp_path / "m"), NEW.copy()
    lost[1:, ::2], lost[0, 1] = np.nan, np.nan
    result = model.assess(lost)
    alone = ModelReference().certify(OUTPUTS[:1], Y, max_error=0.02).assess(NEW[:1])
    np.testing.assert_array_equal(result.accepted[::2], alone.accepted[::2])
    np.testing.assert_array_equal(result.accepted[3::2], model.assess(NEW).accepted[3::2])
    assert_same_assessment(model.assess([NEW[0], None, None]), alone)
    assert (result.why_referred[1], result.confidence[1]) == ("no data", 0)


def test_cascade_reads_only_what_it_needs_and_keeps_the_bound():
    failures = 0
    for seed in range(25):
        held = model_probabilities(1500, seed=seed + 2)
        model = ModelReference(consult=0.25).certify(*held, max_error=0.05, confidence_level=0.8)
        needs, partial = model.needs_references(NEW[0]), NEW.copy()
        partial[1:, ~needs] = np.nan
        assert_same_assessment(result := model.assess(partial), model.assess(NEW))
        assert needs.mean() == pytest.approx(0.25, abs=0.08)
        failures += error(result) > 0.05
    assert model.certificate_.rows == 1200
    assert failures <= binom.ppf(0.99, 25, 0.2)
    assert result.accepted[needs].any()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_follows_the_cutoff(method):
    outputs, y = model_probabilities(1000, n_classes=2)
    model = ModelReference(method=method, cutoff=0.2).fit(outputs, y)
    result = model.assess([[0.01, 0.19, 0.2, 0.45, 0.6, 0.99]] * 3)
    assert result.label.tolist() == [0, 0, 1, 1, 1, 1]
    assert result.score[0] > result.score[1] > result.score[2]
    assert (np.diff(result.score[2:]) > 0).all()


def test_cutoff_is_for_two_classes():
    with pytest.raises(ValueError, match="cutoff is for a binary model, but model 0 has 4 classes"):
        ModelReference(cutoff=0.2).assess(OUTPUTS)


def test_class_and_model_names_survive_certifying_again():
    names = np.array(list("wxyz"))
    frames = {"old": pd.DataFrame(OUTPUTS[0], columns=names), "new": OUTPUTS[1]}
    model = ModelReference(main="new").certify(frames, names[Y]).certify(OUTPUTS[:2], names[Y])
    np.testing.assert_array_equal(model.assess(frames).label, names[OUTPUTS[1].argmax(axis=1)])
