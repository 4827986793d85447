"""Large batches under the adaptive gate: rows are held, come again, and count once."""

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, Monitor
from demur._service.metrics import Metrics
from demur._stream.monitor import stream_of

HELD = "labels overdue"


def log(n_rows, seed, bad=0.0):
    rng = np.random.default_rng(seed)
    confidence = 1 - 0.5 * rng.beta(0.35, 4, n_rows)
    label = rng.choice(["cat", "dog"], n_rows)
    is_right = (rng.random(n_rows) < confidence) & (rng.random(n_rows) >= bad)
    truth = np.where(is_right, label, "owl")
    return pd.DataFrame({"label": label, "confidence": confidence}), truth


def certified(seed=0, max_error=0.05, **more):
    X, y = log(3000, seed)
    return ModelReference().certify([X], y, max_error=max_error, **more)


def label_what_waits(monitor, y):
    ids = monitor.waiting().id.to_numpy()
    monitor.update(ids, y[ids.astype(int)])


def counter(monitor):
    return {
        s.labels["outcome"]: s.value for s in next(Metrics(monitor.status(), []).collect()).samples
    }


@pytest.mark.parametrize("swapped", [False, True])
def test_held_rows_are_decided_when_they_come_again_and_count_once(swapped, tmp_path):
    X, y = log(2500, 1)
    model = certified()
    counts = {}
    first = None
    for _ in range(20):
        monitor = Monitor(model, adapt=True, state=tmp_path / "s", random_state=0)
        result = monitor.assess([X], ids=np.arange(2500))
        is_held = result.why_referred == HELD
        assert monitor.status()["held"] == is_held.sum()
        assert all(counter(monitor).get(why, 0) >= count for why, count in counts.items())
        counts = counter(monitor)
        if first is None:
            first = result
            assert 100 < result.accepted.sum() < 650
            assert is_held[is_held.argmax() :].all()
            if swapped:
                monitor.swap(model := certified(seed=5))
        label_what_waits(monitor, y)
        if not is_held.any():
            break
    status = monitor.status()
    decisions = monitor.decisions()
    assert (status["rows"], status["held"], status["waiting"], len(decisions)) == (2500, 0, 0, 2500)
    assert (
        status["decisions"]["accepted"] == status["adaptive"]["accepted"] == result.accepted.sum()
    )
    assert decisions.accepted.sum() == result.accepted.sum() > 1700
    assert result.accepted[first.accepted].all()
    assert len(stream_of(monitor).ledger.learnable(5000)) == status["labels"]


def test_a_person_may_label_held_rows_instead():
    X, y = log(1500, 1)
    monitor = Monitor(certified(), adapt=True, random_state=0)
    result = monitor.assess([X])
    held = result.id[result.why_referred == HELD]
    assert not set(held) & set(monitor.waiting().id)
    monitor.update(result.id[result.audited], y[result.audited])
    monitor.update(held[:100], y[held[:100] - 1])
    again = monitor.assess([X], ids=result.id)
    assert set(again.why_referred[held[:100] - 1]) == {"labelled"}
    assert again.accepted[held[100:] - 1].any()
    assert monitor.status()["held"] == (again.why_referred == HELD).sum()
    assert monitor.status()["waiting"] == len(monitor.waiting())


def test_a_file_with_no_labels_to_go_by_is_not_all_referred():
    X, y = log(3000, 1)
    monitor = Monitor(ModelReference().fit([X[:50]], y[:50]), adapt=True, max_error=0.05)
    result = monitor.assess([X], ids=np.arange(3000))
    assert (result.why_referred == "unsure").sum() == 500
    assert "until it has labels" in " ".join(monitor.status()["summary"])
    label_what_waits(monitor, y)
    assert monitor.assess([X], ids=np.arange(3000)).accepted.any()


def test_status_says_why_little_is_accepted():
    monitor = Monitor(certified(), adapt=True, random_state=0)
    X, y = log(1500, 1, bad=0.15)
    for rows in np.split(np.arange(1500), 30):
        monitor.assess([X.iloc[rows]], ids=rows)
        label_what_waits(monitor, y)
    assert "It will accept more when the model errs less" in " ".join(monitor.status()["summary"])


def test_most_wrong_is_the_known_errors_once_every_row_has_a_label():
    X, y = log(150, 1)
    monitor = Monitor(certified(), adapt=True, random_state=0)
    result = monitor.assess([X])
    with pytest.warns(UserWarning, match="not marked"):
        monitor.update(result.id, y)
    wrong = (result.accepted & (result.label != y)).sum()
    assert monitor.status()["adaptive"]["most_wrong"] == wrong
    monitor.update(result.id[result.accepted & (result.label == y)][:3], ["owl"] * 3)
    assert monitor.status()["adaptive"]["most_wrong"] == wrong + 3


def test_the_promise_follows_max_waiting_and_does_not_shrink_before_it_is_true(tmp_path):
    X, y = log(1500, 1)
    model = certified()
    monitor = Monitor(model, adapt=True, max_waiting=100, state=tmp_path / "s")
    monitor.assess([X], ids=np.arange(1500))
    monitor = Monitor(model, adapt=True, max_waiting=10, state=tmp_path / "s")
    assert "allowance of 1,315 rows" in monitor.status()["adaptive"]["promise"]
    label_what_waits(monitor, y)
    monitor.assess([X], ids=np.arange(1500))
    assert "allowance of 292 rows" in monitor.status()["adaptive"]["promise"]


@pytest.mark.parametrize("stricter", [{"max_error": 0.02}, {"confidence_level": 0.99}])
def test_a_stricter_model_is_not_swapped_into_a_looser_stream(stricter):
    monitor = Monitor(certified(), adapt=True)
    with pytest.raises(ValueError, match="Start a new state"):
        monitor.swap(certified(**stricter))
    assert len(monitor.status()["models"]) == 1


def test_the_thresholds_of_segments_stay_as_floors():
    X, _ = log(2000, 1)
    model = certified(max_error=0.02, segment=np.arange(3000) % 2)
    monitor = Monitor(model, adapt=True, max_error=0.2, max_waiting=1000)
    accepted = monitor.assess([X], segment=np.arange(2000) % 2).accepted
    np.testing.assert_array_equal(accepted, model.assess([X], segment=np.arange(2000) % 2).accepted)
    assert 0 < accepted.mean() < 0.95


def test_the_command_line_holds_exports_and_replays(demur):
    for name, seed in (("before", 0), ("night", 1)):
        X, y = log(2000, seed)
        X.assign(truth=y, id=np.arange(2000) + 2000 * seed).to_csv(
            demur.folder / f"{name}.csv", index=False
        )
    demur.ok("reference before.csv --label truth --id id --max-error 0.05 -o m.demur")
    line = "predict m.demur night.csv --state s --adapt -o out.csv"
    n_held = demur.ok(line)["held"]
    assert demur.ok("export s --held -o held.csv")["rows"] == n_held > 1000
    demur.ok("export s --waiting -o waiting.csv")
    ids = pd.read_csv(demur.folder / "waiting.csv").id
    pd.DataFrame({"id": ids, "truth": y[ids - 2000]}).to_csv(demur.folder / "l.csv", index=False)
    demur.ok("label s l.csv")
    assert demur.ok(line).get("held", 0) < n_held
    for more in ("--batch 2000", "--batch 100 --lag 900"):
        run = demur.ok(f"replay m.demur night.csv {more} -o r.html")["replay"]["adaptive"]
        assert run["accepted"] > 1200
        assert run["labels"] > 2000 - run["accepted"]
