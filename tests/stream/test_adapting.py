"""What adapting and refitting win, and how they meet the other features."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from demur import AdaptiveGate, ModelReference, Monitor, MultiViewClassifier, load, report, save
from demur._stream import adaptive_gate, refit
from tests.command import readings
from tests.samples import Sensors, model_probabilities, take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")


def play(gate, score, correct):
    accepted = []
    for rows in np.array_split(np.arange(len(score)), len(score) // 50):
        decision = gate.decide(score[rows])
        asked = decision.audited | ~decision.accepted
        gate.update(decision.id[asked], correct[rows][asked])
        accepted.append(decision.accepted)
    return np.concatenate(accepted)


def test_the_threshold_follows_a_drift_and_comes_back(rng):
    score, worse = rng.normal(size=9000), np.arange(9000) // 3000 == 1
    correct = rng.random(9000) < expit(3 * score + np.where(worse, 1, 6))
    accepted = play(AdaptiveGate(random_state=0), score, correct)
    before, during, after = accepted.reshape(3, -1)[:, 1000:].mean(axis=1)
    assert min(before, after) > 0.85 > 0.6 > during > 0.2
    assert (~correct)[accepted].mean() < 0.05


def test_a_class_that_goes_bad_is_referred_and_the_others_are_not(rng):
    said = rng.choice(["a", "b", "c", "d"], 6000)
    score = rng.random(6000)
    correct = rng.random(6000) > np.where((said == "b") & (np.arange(6000) > 1000), 0.5, 0.01)
    gate = AdaptiveGate(random_state=0).fit(score[:1000], correct[:1000], label=said[:1000])
    accepted = np.zeros(6000, bool)
    for rows in np.split(np.arange(1000, 6000), 100):
        decision = gate.decide(score[rows], label=said[rows])
        asked = decision.audited | ~decision.accepted
        gate.update(decision.id[asked], correct[rows][asked])
        accepted[rows] = decision.accepted
    assert accepted[2000:][said[2000:] == "b"].mean() < 0.25
    assert accepted[2000:][said[2000:] != "b"].mean() > 0.9
    assert (~correct)[accepted].mean() < 0.05


def test_a_sound_model_is_accepted_again_after_one_bad_day(rng):
    risk = np.where(np.arange(15_000) // 500 == 5, 0.4, 0.03)
    accepted = play(AdaptiveGate(random_state=0), rng.random(15_000), rng.random(15_000) > risk)
    assert accepted[9000:].mean() > 0.6


def test_a_correction_is_counted_or_refused_however_late(monkeypatch):
    monkeypatch.setattr(adaptive_gate, "_REMEMBERED", 100)
    gate = AdaptiveGate(random_state=0).fit(np.arange(500), np.arange(500) > 100)
    decision = gate.decide(np.full(100, 400))
    audits = decision.id[decision.audited]
    most = gate.update(audits, np.ones(len(audits))).most_wrong_
    gate.decide(np.zeros(400))
    assert gate.update(audits[:1], [False]).most_wrong_ == most + 1
    play(gate, np.full(3000, 400), np.ones(3000, bool))
    with pytest.raises(ValueError, match="too long ago"):
        gate.update(audits[1:2], [False])


def test_a_saved_gate_goes_on_alike_in_bounded_memory(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptive_gate, "_REMEMBERED", 100)
    score = rng.normal(size=16_000)
    correct, gate = (
        score > rng.normal(size=16_000),
        AdaptiveGate().fit(score[:2000], score[:2000] > 0),
    )
    play(gate, score[:1000], correct[:1000])
    waiting = gate.decide(score[1000:1033])
    save(gate, tmp_path / "g")
    twin = load(tmp_path / "g")
    for own in (gate, twin):
        own.update(waiting.id[waiting.audited], [None] * waiting.audited.sum())
    np.testing.assert_array_equal(
        *(play(own, score[1033:5000], correct[1033:5000]) for own in (gate, twin))
    )
    assert twin.most_wrong_ == gate.most_wrong_
    size = len(pickle.dumps(gate))
    play(gate, score[5000:], correct[5000:])
    assert len(pickle.dumps(gate)) < size + 4000


def test_bad_input_and_unasked_labels_never_loosen_the_bound():
    gate = AdaptiveGate(random_state=0, max_waiting=300).fit(np.arange(500), np.ones(500))
    decision = gate.decide(np.full(1000, 400))
    marked, others = decision.id[decision.audited], decision.id[~decision.audited]
    gate.update(marked[5:], np.ones(len(marked) - 5))
    most = gate.most_wrong_
    waiting_charges = gate._policy.balance.waiting_charges
    for call, message in (
        (lambda: gate.decide([1.0, np.nan]), "NaN"),
        (lambda: gate.decide([[1.0]]), "one score per row"),
        (lambda: gate.update([marked[0], 1001], [True, True]), "1001 is unknown"),
        (lambda: gate.update(marked[:2], [True, "no"]), "True, False or None"),
        (lambda: gate.update(marked[:2], [True]), "2 ids"),
        (lambda: gate.decide([1.0, 2.0], label=["a"]), "2 scores"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    gate.update(others[:500], np.ones(500))
    assert (gate.most_wrong_, gate.accepted_) == (most, 1000)
    assert gate.update(marked[:5], [None] * 5).most_wrong_ == pytest.approx(most)
    for _ in range(2):
        assert gate.update(marked[:5], [True] * 5).most_wrong_ == pytest.approx(
            most - waiting_charges, abs=0.1
        )
    assert gate.update(others, np.ones(len(others))).most_wrong_ == 0


def test_the_other_promises_are_kept_or_said_not_to_be(tmp_path):
    model = ModelReference().certify(
        *model_probabilities(4000), max_error=0.3, by_class=True, max_miss={1: 0.02}
    )
    (outputs, y), monitor = (
        model_probabilities(3000, seed=1),
        Monitor(model, adapt=True, random_state=0, max_waiting=1000),
    )
    result = monitor.assess(outputs)
    assert result.accepted.any()
    assert not (result.accepted & ~model.assess(outputs).accepted).any()
    with pytest.warns(UserWarning, match="not marked for audit"):
        monitor.update(result.id, y)
    status = monitor.status()
    (audited,), (floors, by_class, others) = (
        status["audit"]["promises"],
        status["adaptive"]["other_promises"],
    )
    assert (status["certificate"], audited["tested"], audited["broken"]) == (None, True, False)
    assert "stay as floors" in floors
    assert "not within each class" in by_class
    assert "not under drift: at most 2% of the rows of class 1" in others
    assert "an allowance of 11,541 rows" in " ".join(status["summary"])
    with pytest.raises(ValueError, match="demur replay"):
        report(monitor, outputs, path=tmp_path / "r.html")


def test_a_state_keeps_its_balances_terms(tmp_path):
    model = ModelReference().fit(*model_probabilities(50))
    with pytest.raises(ValueError, match="needs max_error"):
        Monitor(model, adapt=True, state=tmp_path / "s")
    Monitor(model, adapt=True, max_error=0.1, state=tmp_path / "s").close()
    for changed in ({"max_error": 0.2}, {"audit": 0.05}):
        with pytest.raises(ValueError, match="Name a new state"):
            Monitor(model, adapt=True, state=tmp_path / "s", **changed)
    with pytest.warns(UserWarning, match="which goes on"):
        assert Monitor(model, state=tmp_path / "s").status()["adaptive"]["max_error"] == 0.1


@pytest.fixture(scope="module")
def with_a_new_class():
    source = Sensors(widths=(4, 4), n_classes=4, separation=3, prior=[0.4, 0.3, 0.3, 0])
    model = MultiViewClassifier(head="kernel", random_state=0).fit(*source.draw(200))
    model.certify(*source.draw(200), max_error=0.05)
    source.prior = [0.2, 0.2, 0.2, 0.4]
    return model, *source.draw(1200)


def run(monitor, X, y):
    frames = []
    for rows in np.array_split(np.arange(len(y)), len(y) // 50):
        result = monitor.assess(take(X, rows))
        asked = result.audited | ~result.accepted
        monitor.update(result.id[asked], y[rows][asked])
        frames.append(result.to_frame())
    return pd.concat(frames)


def test_a_refit_learns_a_new_class_and_outlives_a_restart(with_a_new_class, tmp_path):
    (model, X, y), options = (
        with_a_new_class,
        {"adapt": True, "refit_every": 300, "random_state": 0},
    )
    first = run(Monitor(model, state=tmp_path / "s", **options), take(X, slice(700)), y[:700])
    monitor = Monitor(model, state=tmp_path / "s", **options)
    assert (monitor.model.classes_.tolist(), model.classes_.tolist()) == ([0, 1, 2, 3], [0, 1, 2])
    later, facts = run(monitor, take(X, slice(700, None)), y[700:]), monitor.status()["adaptive"]
    assert (later["accepted"] & (later["label"] == y[700:])).mean() > 0.85
    assert facts["accepted"] == first["accepted"].sum() + later["accepted"].sum()
    assert "refit" in later["certificate"].iloc[-1]


@pytest.mark.parametrize("words", ["failed", "no better"])
def test_a_refit_that_fails_or_loses_leaves_the_old_model(with_a_new_class, monkeypatch, words):
    model, X, y = with_a_new_class

    def fitted(lesson):
        if words == "failed":
            raise MemoryError
        return MultiViewClassifier(head="kernel").fit(take(X, slice(100)), y[100:200])

    monkeypatch.setattr(refit, "_fitted", fitted)
    monitor = Monitor(model, adapt=True, audit=1, refit_every=300)
    known = np.flatnonzero(y < 3)[:350]
    run(monitor, take(X, known), y[known])
    assert monitor.model is model
    assert words in monitor.status()["last_refit"]


def test_a_refit_may_not_void_a_miss_bound_that_any_process_brings(with_a_new_class, tmp_path):
    (model, X, y), options = with_a_new_class, {"adapt": True, "state": tmp_path / "s"}
    known = np.flatnonzero(y < 3)
    bounded = copy.copy(model).certify(take(X, known), y[known], max_error=0.2, max_miss=0.2)
    with pytest.raises(ValueError, match="would void"):
        Monitor(bounded, refit_every=100, **options)
    refitting = Monitor(model, audit=1, refit_every=100, **options)
    with pytest.raises(ValueError, match="would void"):
        Monitor(model, **options).swap(bounded)
    Monitor(model, refit_every=0, **options).swap(bounded)
    run(refitting, take(X, known[:150]), y[known[:150]])
    assert "would void" in refitting.status()["last_refit"]


def test_replay_and_refits_on_the_command_line(demur, plant):
    header, *rows = readings(*Sensors(widths=(3, 4, 2)).draw(1000))
    rows = [
        [name, {"10": "NA", "NA": "10"}.get(state, state), *more] for name, state, *more in rows
    ]
    demur.write("d.csv", [header, *rows])
    runs = demur.ok("replay -o r.html --lag 40 --audit 0.3 --refit-every 400", plant[0], "d.csv")[
        "replay"
    ]
    assert runs["frozen"]["errors"] > 500 > 150 > runs["adaptive"]["errors"]
    assert runs["adaptive"]["labels"] > runs["frozen"]["labels"]
    assert runs["refitted"]["refits"] > 0
    demur.ok("predict -o out.csv --state s --adapt --audit 1 --refit-every 400", plant[0], "d.csv")
    demur.ok("label s d.csv")
    demur.write("e.csv", [header, *([f"n{row[0]}", *row[1:]] for row in rows[:50])])
    said = demur.run("predict -o out.csv --state s --adapt", plant[0], "e.csv").stdout
    assert ("allowance" in said, "independent draws" in said) == (True, False)
    assert "took over" in demur.ok("status s")["last_refit"]
