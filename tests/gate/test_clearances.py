"""`max_miss` by a class's own probability, at each door."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from demur import ModelReference, Monitor, load
from demur._gate.estimator import predictor_of
from demur._gate.risk_control import certified_threshold
from demur._service.bodies import BodyReader

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")
CLASSES = np.array(["ham", "news", "spam"])
ASKED = {"max_error": None, "max_miss": {"spam": 0.05}, "min_confidence": 0}


def mail(n_rows, seed):
    """Ham and news are hard to tell apart, which says nothing of spam."""
    rng = np.random.default_rng(seed)
    chances = softmax(rng.normal(size=(n_rows, 3)) * [1, 1, 3] - [0, 0, 1], axis=1)
    truth = (chances.cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1)
    log = pd.DataFrame({"label": CLASSES[chances.argmax(axis=1)], "confidence": chances.max(1)})
    log[[f"prob_{name}" for name in CLASSES]] = chances
    return log, chances, CLASSES[truth]


LOG, CHANCES, TRUTH = mail(1500, 0)
NEW, NEW_CHANCES, _ = mail(400, 1)


def test_a_row_is_accepted_by_the_probability_of_the_bounded_class():
    accepted = ModelReference().certify(LOG, TRUTH, **ASKED).assess(NEW).accepted
    others = (NEW.label != "spam").to_numpy()
    assert NEW.prob_spam[others & accepted].max() < NEW.prob_spam[others & ~accepted].min()
    by_score = ModelReference().certify(LOG[["label", "confidence"]], TRUTH, **ASKED)
    assert accepted.mean() > by_score.assess(NEW).accepted.mean() + 0.1
    of_outputs = ModelReference(classes=CLASSES).certify([CHANCES], TRUTH, **ASKED)
    assert (of_outputs.assess([NEW_CHANCES]).accepted == accepted).all()


def test_the_command_line_and_the_service_decide_as_python_does(demur):
    expected = ModelReference().certify(LOG, TRUTH, **ASKED).assess(NEW).accepted.tolist()
    LOG.assign(truth=TRUTH).to_csv(demur.folder / "log.csv", index=False)
    NEW.to_csv(demur.folder / "new.csv", index=False)
    flags = "--max-miss spam=0.05 --min-confidence 0"
    demur.ok(f"reference log.csv {flags} -o first.demur")
    demur.ok("reference log.csv --max-error 0.1 -o plain.demur")
    demur.ok(f"certify plain.demur log.csv {flags} -o again.demur")
    for name in ("first", "again"):
        demur.ok(f"predict {name}.demur new.csv -o {name}.csv")
        assert pd.read_csv(demur.folder / f"{name}.csv").accepted.tolist() == expected

    predictor = predictor_of(load(demur.folder / "first.demur"))
    reader, items = BodyReader(predictor, None), NEW.to_dict("records")
    assert predictor.assess(reader.rows(items, range(400))).accepted.tolist() == expected
    with pytest.raises(ValueError, match="'prob_spam' is lacking"):
        reader.rows([{"label": "ham", "confidence": 0.5}], [1])
    NEW[["label", "confidence"]].to_csv(demur.folder / "short.csv", index=False)
    assert "'prob_spam' is lacking" in demur.refused("predict first.demur short.csv -o out.csv")
    demur.ok(f"certify first.demur log.csv {flags} --ignore prob_* -o by_score.demur")
    demur.ok("predict by_score.demur short.csv -o out.csv")


def test_no_probability_is_made_up():
    model = ModelReference().certify(LOG, TRUTH, **ASKED)
    assert set(model.assess(NEW.assign(prob_spam=np.nan)).why_referred) == {"no data"}
    with pytest.raises(ValueError, match="not between 0 and 1"):
        model.assess(NEW.assign(prob_spam=-0.5))

    model = ModelReference(classes=CLASSES).certify([CHANCES], TRUTH, **ASKED)
    with pytest.raises(ValueError, match="a probability for every class"):
        model.assess([(NEW.label, NEW.confidence)])
    reader = BodyReader(predictor_of(model), None)
    for output in ("ham", {"ham": 0.6}, {"ham": 0.5, "news": 0.1, "spam": 0.2}):
        with pytest.raises(ValueError, match="a probability for every class"):
            reader.rows([{"model1": output}], [1])


def test_calibration_rows_with_gaps_set_no_limit_for_rows_without():
    gappy = LOG.assign(prob_spam=LOG.prob_spam.where(LOG.index > 700))
    logs = gappy, LOG[["label", "confidence"]]
    first, second = (ModelReference().certify(log, TRUTH, **ASKED).assess(NEW) for log in logs)
    assert (first.accepted == second.accepted).all()


def test_the_limit_stays_beneath_an_adaptive_gate():
    model = ModelReference().certify(LOG, TRUTH, **ASKED)
    within = model.assess(NEW).accepted
    monitor = Monitor(model, adapt=True, max_error=0.6, audit=0.02)
    accepted = monitor.assess(NEW, ids=range(400)).accepted
    assert accepted[NEW.label != "spam"].any()
    assert not (accepted & ~within).any()


@pytest.mark.parametrize("max_miss", [{"spam": 0.05}, {"spam": 0.05, ("ham", "news"): 0.1}])
def test_beside_max_error_a_tested_set_is_accepted_and_the_level_is_shared(max_miss, monkeypatch):
    tested = []

    def recorded(samples, *limits):
        score, _, delta = samples[0]
        tested.append((delta, score >= certified_threshold(samples, *limits)))
        return certified_threshold(samples, *limits)

    monkeypatch.setattr("demur._gate.guarantees.error_bound.certified_threshold", recorded)
    model = ModelReference().certify(LOG, TRUTH, max_error=0.3, max_miss=max_miss)
    plain, *leads = (delta for delta, _ in tested)
    assert plain + len(max_miss) * sum(leads) == pytest.approx(0.05 / (1 + len(max_miss)))
    accepted = model.assess(LOG).accepted
    assert accepted.mean() > 0.3
    assert min((accepted != rows).sum() for _, rows in tested) <= 1  # at the threshold's rounding
