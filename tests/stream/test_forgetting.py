"""What demur says that it forgot, or never keeps, is gone from the bytes."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, MultiViewClassifier, load, save
from demur._stream.database import StateError
from demur._stream.monitor import stream_of
from tests.command import served

pytestmark = pytest.mark.filterwarnings("ignore")
WORDS = ["chair desk sofa lamp", "street park dog tree", "track race sweat 跑步训练"]
NUMBERS = ["a_1", "a_2", "a_3", "a_4"]


def records(n_rows, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    table = pd.DataFrame(rng.normal(size=(n_rows, 4)) + 1.5 * y[:, None] + shift, columns=NUMBERS)
    words = (rng.choice(f"{WORDS[k]} the very today".split(), 8) for k in y)
    table["note"] = [f"{' '.join(w)} phone tel{seed}{row:04}" for row, w in enumerate(words)]
    table["doctor"] = ["Zyxwv", *rng.choice(["Ann", "Bob"], n_rows - 1)]
    table["code"] = [f"q{seed}x{row}" if row % 4 == 0 else f"k{row % 110}" for row in range(n_rows)]
    return table, y


@pytest.fixture(scope="module")
def model():
    fitted = MultiViewClassifier(head="kernel", random_state=0).fit(*records(500, 1))
    return fitted.certify(*records(400, 2), max_error=0.1)


def bytes_of(state):
    return b"".join(file.read_bytes() for file in state.parent.glob(f"{state.name}*"))


def readings_left(table, state):
    content = bytes_of(state)
    return sum(np.float64(cell).tobytes() in content for cell in table["a_1"])


def test_a_model_file_holds_no_text_and_no_rare_word_and_certifies_new_patterns(model, tmp_path):
    save(model, tmp_path / "m")
    content = (tmp_path / "m").read_bytes().lower()
    assert not re.search(rb"tel[12]\d{4}|zyxwv|q[12]x\d", content)
    assert b"chair" in content
    assert b"k107" in content
    starts = {" ".join(note.split()[:5]) for note in records(500, 1)[0]["note"]}
    assert not any(start.encode() in content for start in starts)
    new, y = records(300, 3)
    for column in ("note", NUMBERS):
        lacking = new.copy()
        lacking[column] = None
        result = load(tmp_path / "m").assess(lacking)
        assert result.accepted.mean() > 0.2
        assert (result.label != y)[result.accepted].mean() < 0.1
    with pytest.raises(ValueError, match="were given to fit"):
        load(tmp_path / "m").certify(records(500, 1)[0].round(3), records(500, 1)[1])


def test_pruning_beside_a_service_takes_ids_texts_and_readings_off_the_disk(model, tmp_path):
    new, y = records(200, 3)
    ids = [f"person-{row}" for row in range(200)]
    with closing(Monitor(model, audit=1, state=(state := tmp_path / "s"))) as service:
        stream_of(service).set_write_ahead(True)
        for rows in np.array_split(np.arange(200), 7):
            device = np.where(rows % 2, "", "unit-x")
            service.assess(
                new.iloc[rows],
                np.array(ids)[rows],
                device,
                context={"url": [f"https://{row}" for row in rows]},
            )
        verdict = service.update(ids, np.where(np.arange(200) == 5, "mystery", y))["audit"]
        assert readings_left(new, state) == 200
        with closing(Monitor(model, state=state)) as other:
            assert other.prune(0) == 200
        assert not re.search(rb"person-|tel3\d{4}|unit-x|mystery|https", bytes_of(state))
        assert readings_left(new, state) == 0
        assert service.status()["audit"] == verdict
        assert service.assess(records(100, 4)[0]).accepted.any()
        assert not service.events_


def test_without_readings_none_reaches_the_disk_and_faults_are_still_found(model, tmp_path):
    new, _ = records(600, 3)
    new.loc[100:, "a_2"] = 450
    device = np.where(np.arange(600) % 2, "", "unit")
    for rows in (slice(50), slice(50, None)):
        with closing(Monitor(model, state=tmp_path / "s", keep_readings=False)) as monitor:
            for part in np.array_split(np.arange(600)[rows], 20):
                monitor.assess(new.iloc[part], device=device[part])
                assert readings_left(new.iloc[part], tmp_path / "s") == 0
            events = monitor.events_
    assert [(event.column, event.device) for event in events] in (
        [("a_2", None), ("a_2", "unit")],
        [("a_2", "unit"), ("a_2", None)],
    )


def test_someone_is_erased_from_the_ledger_and_from_a_refit(model, demur):
    new, y = records(400, 3, shift=1.5)
    new.loc[:9, "note"] += " quixotic"
    ids = [f"patient-x{row}" if row < 10 else f"r{row}" for row in range(400)]
    state = demur.folder / "s"
    options = {"adapt": True, "audit": 1, "max_waiting": 1000, "refit_every": 100}
    with closing(Monitor(model, state=state, random_state=0, **options)) as monitor:
        before = monitor.assess(new, ids).to_frame()
        monitor.update(ids[1:], [*y[1:-20], *["fly"] * 20])
        assert "took over" in (status := monitor.status())["last_refit"]
        after = monitor.assess(records(50, 4)[0]).to_frame()
    assert after.columns.tolist() == before.columns.tolist()
    assert {type(label) for label in after["label"] if label != "fly"} == {int}
    save(monitor.model, demur.folder / "refit")
    assert not re.search(rb"tel3\d{4}", (demur.folder / "refit").read_bytes())

    demur.write("gone.csv", [[name] for name in [*ids[:10], "nobody"]])
    summary = demur.ok("prune s --ids gone.csv")
    assert (summary["pruned"], "'nobody'" in summary["notes"][0]) == (10, True)
    assert not re.search(rb"patient-x|quixotic", bytes_of(state))
    with closing(Monitor(model, state=state)) as monitor:
        assert monitor.status()["rows"] == 450
        assert monitor.status()["adaptive"]["most_wrong"] >= status["adaptive"]["most_wrong"]
        monitor.update(ids[-1:], y[-1:])
        assert "took over" in monitor.status()["last_refit"]
    assert b"quixotic" not in bytes_of(state)


def test_what_was_sent_comes_out_again_or_is_refused(model, demur):
    new = records(3, 3)[0].assign(doctor=["Zyxwv", "Dr New", "ann"], id=["a", "b", "c"])
    rows = new.assign(note=["x " * 6000 + "end", "nul \0 here", "y"]).to_dict("records")
    with served(model, demur.folder / "s", audit=1) as service:
        service.assess({"rows": rows})
        service.record({"labels": [{"id": name, "label": 0} for name in "abc"]})
        for bad in (
            {"note": "\ud83d"},
            {"doctor": "\ud83d"},
            {"id": "a\0b"},
            {"doctor": "1" * 10**6},
        ):
            with pytest.raises(ValueError, match=r"half a character|text of up to|past the limit"):
                service.assess({"rows": [rows[2] | {"id": "d"} | bad]})
        service.monitor.update(service.monitor.assess(new, ["x", "y", "z"]).id, [0, 0, 0])
    demur.ok("export s --labelled -o out.parquet")
    out = pd.read_parquet(demur.folder / "out.parquet")
    assert out["doctor"].tolist() == 2 * new["doctor"].tolist()
    assert out["note"][:3].tolist() == [row["note"] for row in rows]


def test_two_people_may_give_a_row_one_label(model, demur):
    with closing(Monitor(model, state=demur.folder / "s")) as monitor:
        monitor.assess(records(3, 3)[0], ["a", "b", "c"])
    rows = [["id", "truth", "by"], ["a", 1, "x"], ["b", "", "x"], ["a", 1.0, "y"], ["b", 2, "y"]]
    demur.write("y.csv", rows)
    assert demur.ok("label s y.csv --ignore by")["recorded"] == 2
    demur.write("y.csv", [*rows, ["a", 0, "z"]])
    assert "'1' in row 2, and '0' in row 6" in demur.refused("label s y.csv --ignore by")
    assert demur.ok("label s y.csv")["recorded"] == 4  # with their names, these are votes


def test_a_state_is_its_owners_alone_and_keeps_its_options(model, tmp_path):
    Monitor(model, adapt=True, refit_every=100, show="note", state=tmp_path / "s").close()
    with closing(Monitor(model, state=tmp_path / "s")) as monitor:
        assert (stream_of(monitor).options.refit_every, stream_of(monitor).options.show) == (
            100,
            ["note"],
        )
        save(monitor, tmp_path / "copy")
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("s", "copy")} == {0o600}
    with closing(Monitor(model, refit_every=0, show=[], state=tmp_path / "s")) as monitor:
        assert not stream_of(monitor).options.refit_every
        assert not stream_of(monitor).options.show


def test_what_killed_runs_leave_behind_does_no_harm(model, tmp_path):
    with closing(Monitor(model, state=(state := tmp_path / "s"))) as monitor:
        monitor.assess(records(20, 3)[0])
        save(monitor, tmp_path / "backup")
        monitor.assess(records(300, 4)[0])
    killed = (
        "import os, sqlite3, sys, pathlib; from demur._core.paths import replacing\n"
        "db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA cache_size = 1')\n"
        "db.execute('UPDATE rows SET answer = zeroblob(5000)')\n"
        "with replacing(pathlib.Path(sys.argv[1] + '.csv')) as out: out.touch(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, state], check=False)
    assert len(list(tmp_path.iterdir())) == 4
    save(load(tmp_path / "backup"), state)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["backup", "s"]
    assert len(load(state).decisions()) == 20


def test_an_old_sqlite_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StateError, match=r"needs SQLite 3\.35"):
        Monitor(model, state=tmp_path / "s")
    assert not list(tmp_path.iterdir())


def test_content_past_the_limit_of_a_header_is_saved(tmp_path, model, monkeypatch):
    monkeypatch.setattr("demur._store.container._LONGEST_HEADER", 1000)
    save(model, tmp_path / "m")
    assert int.from_bytes((tmp_path / "m").read_bytes()[:8], "little") < 50_000
    assert load(tmp_path / "m").certificate_ == model.certificate_


@pytest.mark.parametrize(
    ("sound", "spoilt"),
    [
        (b'{"id":"p', b'{"ix":"p'),
        (b'{"id":"p', b'{"id":"\xff'),
        (b'{"id":', b'["id":'),
        (b"model", b"modem"),
    ],
)
def test_a_spoilt_state_is_called_damaged(model, demur, sound, spoilt):
    with closing(Monitor(model, state=(state := demur.folder / "s"))) as monitor:
        monitor.assess(records(3, 3)[0], ["p1", "p2", "p3"])
    state.write_bytes(state.read_bytes().replace(sound, spoilt))
    assert "is damaged" in demur.refused("export s -o out.csv")


@pytest.mark.parametrize(
    "flag", ["--audit 1e-320", "--max-error 1e-320", f"--max-waiting {10**30}"]
)
def test_an_absurd_number_is_refused(model, demur, flag):
    save(model, demur.folder / "m")
    records(3, 3)[0].to_csv(demur.folder / "d.csv", index=False)
    assert "must be at" in demur.refused(f"predict m d.csv --state s --adapt {flag} -o out.csv")
