"""Each device has its own quarantine, through every door."""

import pickle
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from prometheus_client import generate_latest

from demur import Monitor, MultiViewClassifier, load, save
from demur._service.metrics import Metrics
from demur._stream import fleet
from demur._stream.monitor import stream_of
from tests.command import readings, served
from tests.samples import Sensors, assert_same_decisions

pytestmark = pytest.mark.filterwarnings("ignore")
HEADER, *ROWS = readings(*Sensors(widths=(3, 4, 2)).draw(1000))
SOUND = pd.DataFrame(ROWS, columns=HEADER).astype(dict.fromkeys(HEADER[2:], float))
SOUND["unit"] = np.random.default_rng(0).choice(["a", "b", "=c", ""], 1000)
TABLE = SOUND.copy()
TABLE.loc[TABLE["unit"].isin(["a", "=c"]) & (TABLE.index > 150), "audio_1"] = 0
TABLE.loc[(TABLE["unit"] == "a") & (TABLE.index > 650), "audio_1"] = SOUND["audio_1"]
OWN_COLUMNS = ["stream_row", "device"]


@pytest.fixture(scope="module")
def whole(plant):
    monitor = Monitor(load(plant[0]))
    return monitor, monitor.assess(TABLE, device="unit").to_frame()


def test_a_device_is_decided_as_by_a_monitor_of_its_own(plant, whole):
    monitor, decisions = whole
    for _, rows in TABLE.groupby("unit"):
        alone = Monitor(monitor.model).assess(rows).to_frame().drop(columns="stream_row")
        assert_same_decisions(decisions.loc[rows.index].drop(columns=OWN_COLUMNS), alone)
    assert monitor.status()["quarantined_by_device"] == {"=c": {"audio": ["audio_1"]}}
    events = {event.device: event for event in monitor.events_}
    assert (set(events), events["=c"].last_row) == ({"a", "=c"}, None)
    assert abs(events["a"].last_row - 650) < 15
    assert str(events["a"]).startswith("Device a: audio_1 (view audio): dead, at 0")
    assert len(stream_of(monitor).state.deployment._by_quarantine) == 1
    mixed = Monitor(monitor.model)
    mixed.assess(TABLE[:600])
    assert not mixed.quarantined_


def test_the_doors_agree_however_the_stream_is_cut(demur, plant, whole):
    state, parts = demur.folder / "s", []
    for turn, rows in enumerate(np.split(np.arange(1000), [1, 170, 400, 401, 777])):
        rows = TABLE.iloc[rows]
        if turn % 3 == 0:
            with closing(Monitor(load(plant[0]), state=state)) as monitor:
                parts.append(monitor.assess(rows, rows["id"], rows["unit"]).to_frame())
        elif turn % 3 == 1:
            rows.to_csv(demur.folder / "d.csv", index=False)
            demur.ok("predict -o out.parquet --device unit --state s", plant[0], "d.csv")
            parts.append(pd.read_parquet(demur.folder / "out.parquet").drop(columns="id"))
        else:
            with served(load(plant[0]), state, device="unit") as service:
                answer = service.assess({"rows": rows.to_dict("records")})
                with pytest.raises(ValueError, match="needs its device"):
                    service.assess({"rows": rows[:1].drop(columns="unit").to_dict("records")})
            parts.append(pd.DataFrame(answer["decisions"]).drop(columns="id"))
    assert_same_decisions(pd.concat(parts).drop(columns="audit"), whole[1])
    status, expected = demur.ok("status s -o s.html"), whole[0].status()
    assert all(status[key] == expected[key] for key in ("events", "quarantined_by_device", "drift"))
    assert "Device =c" in (demur.folder / "s.html").read_text()


def test_devices_outlive_saving_copying_and_a_swap(demur, plant, whole):
    monitor = Monitor(load(plant[0]))
    monitor.assess(TABLE[:600], device="unit")
    save(monitor, demur.folder / "m")
    twins = load(demur.folder / "m"), pickle.loads(pickle.dumps(monitor))
    for twin in (*twins, Monitor(monitor.model, state=demur.folder / "m")):
        assert_same_decisions(twin.assess(TABLE[600:], device="unit").to_frame(), whole[1][600:])
    other = MultiViewClassifier({"all": HEADER[:2:-1]}, head="kernel").fit(
        SOUND[:200], SOUND["state"][:200]
    )
    faulty = monitor.swap(other).status()["quarantined_by_device"]
    assert faulty == {device: {"all": ["audio_1"]} for device in ("=c", "a")}
    assert len(monitor.assess(TABLE[600:], device="unit")) == 400


def test_the_devices_that_were_idle_longest_are_forgotten(plant, monkeypatch):
    monkeypatch.setattr(fleet, "MOST_DEVICES", 5)
    monitor = Monitor(load(plant[0]))
    monitor.assess(TABLE[:30], device=np.arange(30) / 1)
    kept = stream_of(monitor)._fleet.table.database.run(
        "SELECT DISTINCT name FROM device_rows ORDER BY name"
    )
    assert (monitor.status()["devices"], kept) == (5, [(str(n),) for n in range(25, 30)])


def test_metrics_name_only_a_few_devices(whole):
    faulty = {f"unit {n}": {"audio": ["audio_1"] * (1 + (n == 700))} for n in range(3000)}
    status = whole[0].status() | {"quarantined_by_device": faulty}
    text = generate_latest(Metrics(status, ["audio"])).decode()
    assert text.count("device=") == 20
    assert 'device="unit 700"} 2.0' in text
    assert "demur_devices_quarantined 3000.0" in text


def test_like_gauges_that_share_an_offset_are_quarantined_together(rng):
    y = rng.integers(3, size=1500)
    state = 1.5 * np.eye(3)[y] + rng.normal(size=(1500, 3))
    heat = state[:, :1] + 0.4 * rng.normal(size=(1500, 1))
    others = state @ rng.normal(size=(3, 12)) + 0.7 * rng.normal(size=(1500, 12))
    x = np.c_[heat + 0.05 * rng.normal(size=(1500, 5)), others]
    monitor = Monitor(MultiViewClassifier(head="kernel", random_state=0).fit(x[:700], y[:700]))
    monitor.assess(x[700:1100])
    assert not monitor.events_
    monitor.assess(x[1100:1300] + 1.6 * (np.arange(17) < 5))
    assert monitor.quarantined_ == {"view0": [0, 1, 2, 3, 4]}
    monitor.assess(x[1300:])
    assert not monitor.quarantined_


def test_a_category_that_comes_in_runs_is_not_stuck(rng):
    y = rng.integers(2, size=900)
    table = pd.DataFrame(rng.normal(size=(900, 3)) + y[:, None], columns=list("abc"))
    table["recipe"] = np.array(list("pqrstuqqq")).repeat(100)
    monitor = Monitor(MultiViewClassifier(head="kernel").fit(table[:600], y[:600]))
    monitor.assess(table[600:])
    assert not monitor.events_
