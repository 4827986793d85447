"""What a stream's status, its default audit, its exports and its pruning say must be true."""

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, Monitor, save
from demur._stream.database import Database, StateError

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")


def answers(score):
    return {"m": (["a"] * len(score), score)}


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    score = rng.random(3000)
    truth = np.where(rng.random(3000) < np.where(score < 0.2, 0.5, 0.005), "b", "a")
    return ModelReference().certify(answers(score), truth, max_error=0.03)


@pytest.fixture
def audits(demur, model, rng):
    """A monitor, and the ids of its 600 or so audits."""
    monitor = Monitor(model, audit=0.25, state=demur.folder / "s")
    result = monitor.assess(answers(rng.random(3000)))
    return monitor, result.id[result.audited]


def test_met_is_said_only_once_the_interval_shows_it(demur, audits):
    monitor, ids = audits
    monitor.update(ids[:1], ["a"])
    overview = demur.ok("status s")["overview"]
    assert overview["verdict"] == "too early"
    needed = overview["error"]["audits_needed"]
    assert f"takes about {needed} more audits" in overview["estimate"]
    monitor.update(ids[: needed - 5], ["a"] * (needed - 5))
    assert demur.ok("status s")["overview"]["verdict"] == "too early"
    monitor.update(ids[: needed + 1], ["a"] * (needed + 1))
    assert demur.run("status s").stdout.startswith("The target is met.")


@pytest.mark.parametrize("how", [None, "N/A", "passed over"])
def test_audits_without_a_label_count_against_the_target(demur, audits, how):
    monitor, ids = audits
    monitor.update(ids[30:], ["a"] * len(ids[30:]))
    if how != "passed over":
        monitor.update(ids[:30], [how] * 30)
    overview = demur.ok("status s")["overview"]
    assert (overview["verdict"], overview["error"]["unknown"]) == ("too early", 30)
    assert overview["error"]["high"] > 30 / len(ids)
    assert "label those" in overview["estimate"]


def test_a_new_state_audits_a_twentieth_unless_it_is_told_otherwise(demur, model, rng):
    rows = answers(rng.random(4000))
    for name, audit, share in (("a", None, 0.05), ("a", None, 0.05), ("b", 0, 0), ("b", None, 0)):
        result = Monitor(model, audit=audit, state=demur.folder / name).assess(rows)
        assert result.audited[result.accepted].mean() == pytest.approx(share, rel=0.25)
    adapting = Monitor(model, adapt=True, state=demur.folder / "a")
    assert adapting.status()["adaptive"]["audit"] == 0.1


def test_drifted_rows_are_not_quoted_the_promise(demur, model, rng):
    save(model, demur.folder / "m")
    log = pd.DataFrame({"label": "a", "confidence": rng.uniform(0.9, 1, 1500)})
    log.to_csv(demur.folder / "log.csv", index=False)
    for line in ("predict m log.csv -o o.csv", "predict m log.csv -o o.csv --state s", "status s"):
        said = demur.run(line).output
        assert "confidence, at most 3%" not in said
        assert all(words in said for words in ("does not cover", "demur review", "--adapt"))


@pytest.mark.parametrize("flag", ["--labelled", "--waiting"])
def test_the_rows_that_a_stream_asked_for_certify_nothing(demur, model, audits, flag):
    monitor, ids = audits
    monitor.update(ids, ["a"] * len(ids))
    save(model, demur.folder / "m")
    demur.ok(f"export s {flag} -o x.csv")
    assert "no fair sample" in demur.refused("certify m x.csv --max-error 0.03 -o new")
    with pytest.raises(ValueError, match="no fair sample"):
        ModelReference().certify(monitor.waiting(), ["a"] * len(monitor.waiting()))


def test_pruning_says_what_it_took_and_leaves_no_gate_waiting(model, rng):
    monitor = Monitor(model, adapt=True, max_waiting=5, random_state=0)
    monitor.assess(answers(rng.uniform(0, 0.1, 300)))
    status = monitor.status()
    assert (status["waiting"], status["held"]) == (50, 250)
    with pytest.warns(UserWarning, match="50 still waited for a label and 250 were held"):
        monitor.prune(keep=0)
    assert monitor.assess(answers(rng.uniform(0.9, 1, 5))).accepted.all()


def test_a_prune_that_cannot_scrub_says_that_the_rows_are_gone(audits, monkeypatch):
    def full_disk(database):
        raise StateError("Nothing is lost.") from OSError("disk is full")

    monkeypatch.setattr(Database, "scrub", full_disk)
    with pytest.raises(StateError, match=r"2 rows were erased .* \(disk is full\)") as raised:
        audits[0].prune(ids=[1, 2])
    assert "Nothing is lost" not in str(raised.value)
