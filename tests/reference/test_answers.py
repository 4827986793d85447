"""Models that give an answer with a score, and no list of classes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import binom

from demur import ModelReference, Monitor, load, save
from demur._gate.estimator import predictor_of
from demur._reference.methods import ROUNDING
from tests.gate.test_theorems import slow_threshold
from tests.samples import answer_log

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:Cannot certify")


def error(result, truth):
    return (result.label != truth)[result.accepted].sum() / max(result.accepted.sum(), 1)


def test_the_threshold_is_that_of_the_scores_and_of_which_answers_are_right():
    log = answer_log(600, 10**6)
    model = ModelReference().certify(log, log["truth"], max_error=0.1, min_confidence=0)
    correct = (log["label"] == log["truth"]).to_numpy()
    score = logit(log["confidence"]) + np.where(correct, -ROUNDING, ROUNDING)
    expected = slow_threshold(score.tolist(), correct.tolist(), 0.1, 0.05)
    assert model.certificate_.threshold == pytest.approx(expected)
    new = answer_log(500, 10**6, seed=1)
    result = model.assess(new)
    assert result.label.tolist() == new["label"].tolist()
    assert result.confidence.tolist() == new["confidence"].tolist()
    assert result.accepted.mean() > 0.3
    assert (result.probabilities, result.shortlist, result.classes) == (None, None, None)
    assert "shortlist" not in str(model.certificate_) + str(result.to_frame().columns)


def test_a_wrong_answer_counts_although_it_is_nobodys_truth():
    new = answer_log(8000, 1000, seed=99, least_error=0.06)
    n_false = 0
    for seed in range(30):
        log = answer_log(300, 1000, seed=seed, least_error=0.06)
        model = ModelReference().certify(log, log["truth"], max_error=0.05)
        n_false += error(model.assess(new), new["truth"].to_numpy()) > 0.05
    assert n_false <= binom.ppf(0.99, 30, 0.05)


def test_a_model_file_holds_no_answer_and_does_not_grow_with_the_classes(tmp_path):
    for n_classes in (3, 10**6):
        log = answer_log(2000, n_classes)
        save(ModelReference().certify(log, log["truth"], max_error=0.1), tmp_path / str(n_classes))
    few, many = ((tmp_path / name).read_bytes() for name in ("3", "1000000"))
    assert len(many) <= len(few)
    assert b"class " not in many
    assert load(tmp_path / "1000000").assess(log).accepted.any()


@pytest.mark.parametrize(
    "rescale", [lambda p: 100 * p, lambda p: -1 / p, lambda p: 1e6 * p - 7e5], ids="abc"
)
def test_any_score_will_do(rescale):
    log = answer_log(1500, 20)
    asked = {"max_error": 0.1, "min_confidence": 0}
    expected = ModelReference().certify(log, log["truth"], **asked).assess(log)
    other = pd.DataFrame({"label": log["label"], "score": rescale(log["confidence"])})
    model = ModelReference().certify(other, log["truth"], max_error=0.1)
    result = model.assess(other)
    assert (result.accepted != expected.accepted).mean() < 0.005
    assert result.confidence.tolist() == other["score"].tolist()
    with pytest.raises(ValueError, match="these scores are none"):
        model.certify(other, log["truth"], max_error=0.1, min_confidence=0.9)


def test_a_score_on_another_scale_than_at_certify_is_refused_by_its_row():
    log = answer_log(300, 3)
    model = ModelReference().certify(log, log["truth"], max_error=0.2)
    with pytest.raises(ValueError, match="row 1: the confidence 87 is not between 0 and 1"):
        model.assess([(["a", "b"], [1.0004, 87])])
    with pytest.raises(ValueError, match="certified with scores"):
        model.assess([["a", "b"]])
    logs = pd.DataFrame({"label": log["label"], "logprob": np.log(log["confidence"])})
    np.testing.assert_allclose(model.assess(logs).score, model.assess(log).score)


@pytest.mark.parametrize(
    ("said", "truth", "is_right"),
    [
        (" paris.", "Paris", True),
        ("(B)", "b", True),
        ("3.0", 3, True),
        ("007", "7", False),
        (".5", "5", False),
        ("1,000", "1", False),
        ("None", "none", True),
    ],
)
def test_a_row_is_right_by_the_usual_rules_of_spelling(said, truth, is_right):
    for n_others in (0, 40):  # the class is named, and it is one of many
        others = [f"x{i}" for i in range(n_others)]
        answers = [*[said] * 12, *others], np.linspace(0.9, 0.99, 12 + n_others)
        y = np.array([*[truth] * 12, *others], dtype=object)
        found = ModelReference().diagnose([answers], y)
        assert (found.gap_dmr < 0.1) == is_right


def test_labels_that_differ_only_in_case_are_two_classes():
    y = np.array(["a", "A", *(f"x{i}" for i in range(10))])
    assert ModelReference().diagnose([["A", "a", *y[2:]]], y).gap_dmr == pytest.approx(2 / 12)


def test_labels_keep_their_type_and_a_stray_its_text():
    pairs = np.array([3, 7, 7]), np.array([0.9, 0.8, 0.7])
    assert ModelReference().assess([pairs]).label.tolist() == [3, 7, 7]
    table = pd.DataFrame(
        {
            "big_answer": ["A", " b.", "I think", "C", None],
            "big_logprob": np.log([0.7, 0.9, 0.5, 0.1, 0.5]),
            "small_answer": ["A", "(C)", "A", None, "A"],
        }
    )
    model = ModelReference(classes=list("ABC"))
    result = model.assess(table)
    assert result.label.tolist() == ["A", "B", "I think", "C", ""]
    np.testing.assert_allclose(result.confidence, [0.85, 0.45, 0, 0.1, 0])
    assert result.why_referred[[2, 4]].tolist() == ["no data"] * 2
    beside_probabilities = model.assess([["spam", "B"], np.eye(3)[:2]])
    assert beside_probabilities.label.tolist() == ["spam", "B"]
    with pytest.raises(ValueError, match="'small', row 0: its answer is not one of the classes"):
        model.certify(table.assign(small_answer="yes"), list("ABACA"))
    with pytest.raises(ValueError, match=r"'big', row 0: the log probability 0.7 is above 0"):
        model.assess(table.assign(big_logprob=0.7))


def test_top_log_probabilities_in_the_forms_that_providers_give():
    chances = {"The": 0.35, " B": 0.2, "A": 0.25, "b": 0.1}
    mapping = {token: np.log(p) for token, p in chances.items()}
    listed = [{"token": token, "logprob": log, "bytes": None} for token, log in mapping.items()]
    objects = SimpleNamespace(top_logprobs=[SimpleNamespace(**item) for item in listed])
    rows = [mapping, listed, list(mapping.items()), objects, {"top_logprobs": listed}, None]
    result = ModelReference(classes=["A", "B"]).assess([rows])
    assert result.label.tolist() == [*"BBBBB", ""]
    np.testing.assert_allclose(result.confidence, [0.3] * 5 + [0])
    assert ModelReference().assess([[mapping]]).label.tolist() == ["The"]
    table = pd.DataFrame({"answer": ["A", "C"], "top_logprobs": [listed, listed]})
    np.testing.assert_allclose(ModelReference().assess(table).confidence, [0.25, 0], atol=1e-9)
    pipeline = [{"label": "spam", "score": 0.8}, {"label": "ok", "score": 0.6}]
    assert ModelReference().assess([pipeline]).confidence.tolist() == [0.8, 0.6]
    with pytest.raises(ValueError, match=r"row 1: .* is no answer with a number"):
        ModelReference().assess([[mapping, {"A": "likely"}]])


def test_a_column_with_two_readings_is_refused_with_both(rng):
    p = rng.random(300)
    table = pd.DataFrame({"label": 1 * (p > 0.5), "score": p})
    with pytest.raises(
        ValueError, match=r"how sure the model is .* probability of the second class"
    ):
        ModelReference().certify(table, table["label"])
    ModelReference(confidence="score").certify(table, table["label"])
    with pytest.raises(ValueError, match="'score', 'prob' could be how sure it was"):
        ModelReference().assess(table.assign(prob=p))


def test_references_that_agree_raise_the_score_and_say_what_they_said():
    log = answer_log(3000, 10**6, models=("big", "small"))
    alone = ModelReference(method="main").certify(log, log["truth"], max_error=0.03)
    both = ModelReference().certify(log, log["truth"], max_error=0.03)
    result = both.assess(log)
    assert result.accepted.mean() > alone.assess(log).accepted.mean() + 0.2
    row = np.flatnonzero((log["big_answer"] != log["small_answer"]) & ~result.accepted)[0]
    told = f"big: {log['big_answer'][row]};small: {log['small_answer'][row]}"
    assert result.to_frame()["who_said_what"][row] == told
    voted = ModelReference(method="ensemble").assess([["a", "a"], ["b", "a"], ["B.", "c"]])
    assert voted.label.tolist() == ["b", "a"]


def test_bounds_for_classes_need_no_list_of_them():
    log = answer_log(4000, 4)
    model = ModelReference().certify(log, log["truth"], max_error=0.15, by_class=True)
    result = model.assess([(["class 1", "spam"], [0.999, 0.999])])
    assert result.why_referred.tolist() == ["", "no certificate"]
    with pytest.raises(ValueError, match="takes the list of classes"):
        model.certify(log, log["truth"], by_class=True, groups=np.arange(4000) // 2)
    model.certify(log, log["truth"], max_error=None, max_miss={"class 1": 0.03})
    result = model.assess([(["class 1", "spam"], [0.8, 0.8])])
    assert result.accepted.tolist() == [True, False]


def test_a_burst_of_errors_is_not_taken_for_rows_sorted_by_class():
    log = answer_log(2000, 10**6)
    truth = np.where((np.arange(2000) // 60) == 9, "other", log["label"])
    with pytest.warns(UserWarning, match="taken as a log"):
        ModelReference().certify(log, truth, max_error=0.05)


def test_a_stream_audits_answers_that_never_recur_and_shows_their_context():
    log = answer_log(1500, 10**6)
    model = ModelReference().certify(log, log["truth"], max_error=0.1)
    new = answer_log(900, 10**6, seed=1).assign(text=[f"ticket {i}" for i in range(900)])
    monitor = Monitor(model, audit=1, show="text")
    result = monitor.assess(new, context={"link": np.arange(900)})
    waiting = monitor.waiting()
    assert waiting.columns[:5].tolist() == ["id", "text", "link", "truth", "label"]
    assert waiting["text"].tolist() == new["text"].tolist()
    (promise,) = monitor.update(result.id, new["truth"].str.upper())["audit"]["promises"]
    assert promise["errors"] == (result.accepted & (new["label"] != new["truth"])).sum() > 0
    assert not promise["broken"]
    assert monitor.update(result.id, new["truth"] + "x")["audit"]["broken"]


@pytest.mark.parametrize("max_error", [0.03, 0.1])
def test_escalation_has_the_thresholds_of_the_slow_reference(max_error):
    log = answer_log(2500, 50, models=("cheap", "costly"))
    model = ModelReference(method="escalate", consult=0.5)
    model.certify(log, log["truth"], max_error=max_error, min_confidence=0)
    predictor = predictor_of(model)
    tested = predictor.assess(predictor.gate.cells)
    correct = tested.predicted == predictor.gate.truth
    score = tested.score + np.where(correct, -ROUNDING, ROUNDING)
    spared = ~predictor.scorer.needs(predictor.gate.cells)

    def threshold(scores, rows, delta):
        return slow_threshold(scores[rows].tolist(), correct[rows].tolist(), max_error, delta)

    expected = [threshold(score, rows, 0.05 / 4) for rows in (~spared, spared)]
    passes_first = binom.cdf((~correct[spared]).sum(), spared.sum(), max_error) <= 0.05 / 2
    assert passes_first == (max_error == 0.1)
    if passes_first:
        second = threshold(np.where(spared, 1e9, score), slice(None), 0.05 / 2)
        expected = [second, predictor.scorer.cut - ROUNDING]
    rule = predictor.judge.complete_rule
    assert [rule.thresholds[0], rule.spared.thresholds[0]] == expected


def test_escalation_takes_the_costly_answer_and_keeps_the_bound_however_many_come():
    """The cheap model's surest rows are just past the bound, and the costly model hides that."""

    def draw(n_rows, seed):
        log = answer_log(n_rows, 50, seed, least_error=0.062, models=("cheap",))
        return log.assign(costly_answer=log["truth"], costly_confidence=log["cheap_confidence"])

    new = draw(40_000, 999)
    n_false = 0
    for seed in range(40):
        model = ModelReference(method="escalate", consult=0.5)
        model.certify(log := draw(1000, seed), log["truth"], max_error=0.1, confidence_level=0.8)
        alone = model.assess({"cheap": new[["cheap_answer", "cheap_confidence"]], "costly": None})
        n_false += error(alone, new["truth"].to_numpy()) > 0.1
    assert n_false <= binom.ppf(0.99, 40, 0.2)
    needs = model.needs_references(new)
    assert error(replace(alone, accepted=~needs), new["truth"].to_numpy()) > 0.1
    assert set(alone.why_referred[needs]) == {"needs references"}
    assert (model.assess(new).label == np.where(needs, new["truth"], new["cheap_answer"])).all()
    with pytest.raises(ValueError, match="needs consult"):
        ModelReference(method="escalate").assess(new)
