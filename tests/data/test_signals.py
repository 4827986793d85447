"""Raw signals, from logs to windows to a served model."""

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, MultiViewClassifier, faults, load, report, save
from tests.command import served
from tests.samples import assert_same_assessment, take, vibrations

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def shaken():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    X = {"acc": vibrations(y, 32, rng), "heat": rng.normal(size=(900, 2))}
    model = MultiViewClassifier(random_state=0).fit(take(X, slice(300)), y[:300])
    model.certify(take(X, slice(300, 600)), y[300:600], max_error=0.1)
    return model, take(X, slice(600, None)), y[600:]


def test_a_signal_is_read_by_its_shape_in_time_and_stored(shaken, tmp_path):
    model, X, y = shaken
    assert model.view_names_ == ["heat", "acc, channel 0", "acc, channel 1", "acc, channel 2"]
    assert model.score(X, y) > 0.95
    save(model, tmp_path / "m")
    assert_same_assessment(load(tmp_path / "m").assess(X), model.assess(X))
    assert_same_assessment(model.assess(X | {"acc": X["acc"].tolist()}), model.assess(X))
    report(model, take(X, slice(60)), y[:60], path=tmp_path / "r.html")
    assert "acc, channel 2" in (tmp_path / "r.html").read_text()


def test_gaps_and_absurd_samples_concern_their_channel_alone(shaken):
    model, X, y = shaken
    X = take(X, np.arange(4))
    X["acc"][0, 1], X["acc"][1, 2, 5], X["acc"][2, 0, 5:7] = np.nan, np.inf, np.nan
    result = model.assess(X)
    assert (result.view_reason[0, 2], result.view_reason[1, 3]) == ("missing", "implausible")
    assert result.view_weight[2, 1] > 0.5
    np.testing.assert_array_equal(result.label, y[:4])
    assert (model.assess(X | {"acc": None}).view_reason[:, 1:] == "missing").all()


def test_a_dead_channel_is_named_and_hidden(shaken):
    model, X, y = shaken
    X, monitor = take(X, np.arange(300)), Monitor(model)
    X["acc"][50:, 2] = 0
    result = monitor.assess(X)
    assert monitor.quarantined_ == {"acc": ["channel 2"]}
    assert str(monitor.events_[0]).startswith(
        "acc, channel 2: stuck at one reading, from about row 51"
    )
    assert result.accepted[150:].mean() > 0.8
    assert (result.label != y)[result.accepted].mean() < 0.1


@pytest.mark.parametrize("shape", [(5, 3, 64), (5, 2, 32), (5, 32, 3), (5, 96)])
def test_another_shape_is_refused(shaken, shape):
    with pytest.raises(ValueError, match="at fit it was a signal with 3 channels of 32 samples"):
        shaken[0].assess({"acc": np.zeros(shape), "heat": np.zeros((5, 2))})


def test_the_service_takes_nested_lists_and_exports_what_fit_reads(shaken, demur):
    model, X, y = shaken
    rows = [
        {"id": n, "acc": acc.tolist(), "heat[0]": heat[0], "heat[1]": heat[1]}
        for n, (acc, heat) in enumerate(zip(X["acc"][:60], X["heat"].tolist(), strict=False))
    ]
    with served(model, demur.folder / "s", audit=1) as service:
        scores = [own["score"] for own in service.assess({"rows": rows})["decisions"]]
        service.record({"labels": [{"id": n, "label": int(y[n])} for n in range(60)]})
        for bad in ([[1.0] * 31] * 3, [[1.0] * 32] * 2, [1.0] * 96, [["x"] * 32] * 3):
            with pytest.raises(ValueError, match="'acc'"):
                service.assess({"rows": [rows[0] | {"id": 99, "acc": bad}]})
    np.testing.assert_allclose(scores, model.assess(X).score[:60], atol=0.01)
    demur.ok("export s --labelled -o rows.csv")
    assert len(demur.ok("fit rows.csv --head kernel -o m")["encoded"]["acc"]) == 3


def counting_log():
    """Each sample holds its own time. Unit b loses the sample at 21, and a changes at 30."""
    at = np.arange(50)
    units = (pd.DataFrame({"t": at, "unit": unit, "v_y": -at, "v_x": at}) for unit in "ab")
    log = pd.concat(units).sort_values("t", kind="stable").query("unit != 'b' or t != 21")
    return log.assign(state=np.where((log["unit"] == "a") & (log["t"] >= 30), "worn", "ok"))


@pytest.mark.parametrize("rows_at_once", [7, 8192])
def test_no_window_spans_a_gap_a_device_or_a_label(demur, monkeypatch, rows_at_once):
    monkeypatch.setattr("demur._files.formats.text_table.batch_rows", lambda _: rows_at_once)
    log = counting_log()
    log[:45].to_csv(demur.folder / "1.csv", index=False)
    log[45:][log.columns[::-1]].to_csv(demur.folder / "2.csv", index=False)
    demur.ok("windows 1.csv 2.csv --size 8 --step 6 --time t --device unit --label state -o w.npz")
    cut = np.load(demur.folder / "w.npz")
    starts = {unit: sorted(map(int, cut["time"][cut["device"] == unit])) for unit in "ab"}
    assert starts == {"a": [0, 6, 12, 18, 30, 36, 42], "b": [0, 6, 12, 22, 28, 34, 40]}
    times = cut["time"].astype(int)[:, None] + np.arange(8)
    np.testing.assert_array_equal(cut["v"], np.stack([times, -times], axis=1))
    np.testing.assert_array_equal(
        cut["label"] == "worn", (cut["device"] == "a") & (times[:, 0] >= 30)
    )
    assert len(set(cut["id"])) == 14
    demur.ok("windows 1.csv 2.csv --size 4 --step 20 --time t --device unit -o w.csv")
    assert sorted(map(float, demur.column("w.csv", "v_[0][0]"))) == [0, 0, 20, 22, 40, 42]


def test_a_fault_is_injected_into_a_channel(rng):
    X = {"acc": rng.normal(size=(5, 3, 8))}
    broken = faults.inject(X, "dead", columns=[1])[0]["acc"]
    np.testing.assert_array_equal(broken, X["acc"] * [[1], [0], [1]])


def test_another_spelling_is_no_change_of_label(demur):
    rows = [[at, label] for at, label in enumerate(["1", "1.0", "True", "1", "0", "0", "0", "1"])]
    demur.write("log.csv", [["v", "state"], *rows])
    demur.ok("windows log.csv --size 4 --step 1 --label state -o w.csv")
    assert demur.column("w.csv", "label") == ["1"]


def test_a_log_that_cannot_be_cut_is_refused(demur):
    counting_log()[::-1].to_csv(demur.folder / "back.csv", index=False)
    counting_log().to_csv(demur.folder / "log.csv", index=False)
    assert "backwards" in demur.refused("windows back.csv --size 8 --time t -o w.npz")
    assert "Lower --size" in demur.refused("windows log.csv --size 60 --device unit -o w.npz")
    assert "no device column" in demur.refused("windows log.csv --size 8 --device x -o w.npz")


def test_arrays_and_tables_of_windows_give_one_result(demur, rng):
    y = rng.integers(3, size=90)
    np.save(demur.folder / "acc.npy", acc := vibrations(y, 16, rng))
    np.save(demur.folder / "y.npy", y)
    np.save(demur.folder / "two.npy", acc[:2])
    np.savez(demur.folder / "two.npz", acc=acc[:2], id=["p", "q"])
    np.save(demur.folder / "long.npy", np.tile(acc, 2))
    names = [f"acc_[{c}][{s}]" for c in range(3) for s in range(16)]
    pd.DataFrame(acc[:2].reshape(2, -1), columns=names).iloc[:, ::-1].to_parquet(
        demur.folder / "two.parquet"
    )
    demur.ok("fit acc.npy --labels y.npy -o m")
    expected = load(demur.folder / "m").assess({"acc": acc[:2]}).score
    for name in ("two.npy", "two.npz", "two.parquet"):
        demur.ok("predict m -o d.csv", name)
        np.testing.assert_allclose(np.array(demur.column("d.csv", "score"), float), expected)
    assert "3 channels of 32 samples" in demur.refused("predict m long.npy -o e.csv")
