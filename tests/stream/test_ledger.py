"""Labels, repeats, swaps, exports and pruning."""

import copy
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from demur import ModelReference, Monitor, MultiViewClassifier, load, save
from tests.command import readings
from tests.samples import Sensors, assert_same_decisions, model_probabilities, take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")
OUTPUTS, Y = model_probabilities(6000, seed=1)
HEADER, *ROWS = readings(*Sensors(widths=(3, 4, 2)).draw(900))


def gate(**bounds):
    return ModelReference().certify(*model_probabilities(3000), **({"max_error": 0.05} | bounds))


def promise(monitor):
    return monitor.status()["audit"]["promises"][0]


def test_labels_come_late_in_any_order_of_any_class_and_are_corrected():
    monitor = Monitor(gate(), audit=1)
    result = monitor.assess(OUTPUTS[:, :3000])
    wrong = result.accepted & (result.label != Y[:3000])
    assert not monitor.update(result.id[wrong], Y[:3000][wrong])["audit"]["broken"]
    assert promise(monitor)["interval"][1] > 0.9  # the others might all be wrong
    monitor.update(result.id[::-1], Y[:3000][::-1])
    sound = promise(monitor)
    assert (sound["labels"], sound["errors"]) == (result.accepted.sum(), wrong.sum())
    with pytest.warns(UserWarning, match="Taken as new: 'bird'"):
        counts = monitor.update(result.id[1000:1100], ["bird"] * 100)
    assert (counts["corrected"], counts["recorded"], counts["audit"]["broken"]) == (100, 0, True)
    assert abs(int(promise(monitor)["since"]) - 1001) < 20
    assert promise(monitor)["errors_since"] < promise(monitor)["errors"]
    assert set(monitor.assess(OUTPUTS[:, 3000:3009]).to_frame()["warning"]) == {"bound refuted"}
    monitor.update(result.id[1000:1100], Y[1000:1100].astype(float))
    assert promise(monitor)["errors"] == sound["errors"]
    assert set(monitor.assess(OUTPUTS[:, 3009:3020]).to_frame()["warning"]) == {""}
    assert monitor.decisions()["truth"][:3000].tolist() == Y[:3000].tolist()


@pytest.mark.parametrize(
    ("ids", "y", "message"),
    [([1, 99], [0, 0], "'99' is unknown"), ([1, 1], [0, 1], "two labels"), ([1, 2], [0], "2 ids")],
)
def test_refused_labels_record_nothing(ids, y, message):
    (monitor := Monitor(gate(), audit=0.5)).assess(OUTPUTS[:, :9])
    with pytest.raises(ValueError, match=message):
        monitor.update(ids, y)
    assert monitor.status()["labels"] == monitor.decisions()["truth"].count() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"audit": 5}, "audit must be"),
        ({"adapt": "yes"}, "True or False"),
        ({"refit_every": 100}, "give adapt=True"),
        ({"audit": 0.1, "max_error": 0.1}, "give adapt=True"),
        ({"adapt": True, "refit_every": 0.5}, "whole number"),
        ({"adapt": True, "refit_every": 100}, "cannot be refitted"),
    ],
)
def test_refused_options_leave_no_state(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        Monitor(gate(), state=tmp_path / "s", **options)
    assert not list(tmp_path.iterdir())


def test_a_plain_monitor_has_no_ledger(tmp_path):
    result = (monitor := Monitor(ModelReference())).assess(OUTPUTS[:, :5])
    assert (result.id.tolist(), result.audited.any(), monitor.status()["rows"]) == (
        [1, 2, 3, 4, 5],
        False,
        5,
    )
    with pytest.raises(ValueError, match="keeps no ledger"):
        monitor.update([1], [0])
    save(monitor, tmp_path / "m")
    assert load(tmp_path / "m").assess(OUTPUTS[:, :5]).id[0] == 6


def test_times_may_be_ids():
    monitor, times = Monitor(gate(), audit=1), pd.date_range("2026", periods=3, unit="ns")
    monitor.assess(OUTPUTS[:, :3], times)
    assert monitor.update(list(times), [0, 1, 2])["recorded"] == 3
    assert monitor.decisions()["id"][0] == "2026-01-01 00:00:00"


def test_a_row_that_comes_again_keeps_its_answer_and_counts_once(certified):
    (model, X, _), ids = certified, np.arange(500) + 1000
    monitor = Monitor(model, adapt=True, audit=0.5)
    first = monitor.assess(take(X, slice(200)), ids[:200]).to_frame()
    order = np.r_[200:230, 199:100:-1, 200:210]
    again = monitor.assess(take(X, order), ids[order])
    pd.testing.assert_frame_equal(
        again.to_frame()[30:129].reset_index(drop=True),
        first.iloc[199:100:-1].reset_index(drop=True),
    )
    np.testing.assert_array_equal(again.audited[-10:], again.audited[:10])
    np.testing.assert_array_equal(again.probabilities.argmax(axis=1), again.label)
    assert monitor.status()["rows"] == 230
    with pytest.raises(ValueError, match="'1000' has come before with other readings"):
        monitor.assess(take(X, [300, 301]), [7, 1000])
    assert len(monitor.decisions()) == 230


@pytest.mark.parametrize("flag", ["--id id", "--ignore id"])
def test_a_run_that_is_repeated_counts_once(demur, plant, flag):
    kept = slice(flag != "--id id", None)
    for name, rows in (("a", ROWS[:90]), ("b", ROWS[90:200])):
        demur.write(f"{name}.csv", [row[kept] for row in (HEADER, *rows)])
    for name, output in (("a", "first"), ("b", "other"), ("a", "again")):
        notes = demur.ok(f"predict -o {output}.csv --state s --adapt", plant[0], f"{name}.csv")[
            "notes"
        ]
    assert "90 of these rows came before" in notes[0]
    assert (demur.read("again.csv"), demur.ok("status s")["rows"]) == (demur.read("first.csv"), 200)
    demur.write(
        "y.csv",
        [[*row.values()] if n else [*row] for row in demur.read("other.csv")[:1] for n in (0, 1)],
    )
    assert "the model's own" in demur.refused("label s y.csv")
    assert demur.ok("label s y.csv --label label")["recorded"] == 1


def test_ids_that_every_file_uses_are_new_rows_unless_the_gate_adapts(demur, plant):
    for name, rows in (("a", ROWS[:30]), ("b", ROWS[30:60])):
        demur.write(f"{name}.csv", [HEADER, *([i, *row[1:]] for i, row in enumerate(rows))])
    for state, flag in (("fixed", ""), ("adaptive", "--adapt")):
        demur.ok(f"predict -o out.csv --state {state} {flag}", plant[0], "a.csv")
    assert "new rows" in demur.ok("predict -o out.csv --state fixed", plant[0], "b.csv")["notes"][0]
    assert "other readings" in demur.refused("predict -o x.csv --state adaptive", plant[0], "b.csv")
    assert "needs --state" in demur.refused("predict -o x.csv --adapt", plant[0], "b.csv")


def test_a_swap_keeps_the_ledger_and_audits_each_certificate_on_its_own_rows(tmp_path):
    loose, strict = gate(max_error=0.1), gate(max_error=0.02)
    monitor = Monitor(loose, audit=1, state=tmp_path / "s")
    first = monitor.assess(OUTPUTS[:, :1500])
    with pytest.raises(ValueError, match="not fitted"):
        monitor.swap(MultiViewClassifier())
    second = monitor.swap(strict).assess(OUTPUTS[:, 1500:3000])
    monitor.update(np.r_[first.id, second.id], np.r_[(Y[:1500] + 1) % 4, Y[1500:3000]])
    status = load(tmp_path / "s").status()
    assert [model["certificate"] for model in status["models"]] == [
        loose.certificate_.id,
        strict.certificate_.id,
    ]
    assert (status["models"][0]["audit"]["broken"], status["audit"]["broken"]) == (True, False)
    assert promise(monitor)["labels"] == second.accepted.sum()
    assert monitor.swap(loose).assess(OUTPUTS[:, :1]).to_frame()["warning"][0] == "bound refuted"
    with pytest.raises(ValueError, match="belongs to another model"):
        Monitor(strict, state=tmp_path / "s")
    loose.certify(*model_probabilities(2000), max_error=0.2)
    with pytest.raises(ValueError, match=r"certified again.*swap"):
        monitor.assess(OUTPUTS[:, :1])
    assert (
        monitor.swap(loose).assess(OUTPUTS[:, :1]).to_frame()["certificate"][0]
        == loose.certificate_.id
    )
    assert not monitor.status()["audit"]["broken"]


def test_a_quarantine_follows_its_column_into_another_model(demur, plant):
    rows = [[*row[:6], "450", *row[7:]] for row in ROWS]
    for name, part in (("train", ROWS[400:]), ("a", rows[:200]), ("b", rows[200:400])):
        demur.write(f"{name}.csv", [HEADER, *part])
    views = "--view rest=[ah]* --ignore gyro*"
    demur.ok(f"fit train.csv --label state --id id {views} --max-error 0.2 -o new")
    demur.ok("predict -o out.csv --state s", plant[0], "a.csv")
    before = (demur.folder / "s").read_bytes()
    demur.write("bad.csv", [HEADER, *rows[200:400], rows[200]])
    assert "must be unique" in demur.refused("predict new bad.csv -o x.csv --state s --swap")
    assert (demur.folder / "s").read_bytes() == before
    for _ in range(2):
        summary = demur.ok("predict new b.csv -o out.csv --state s --swap")
    assert (summary["quarantined"], len(summary["events"])) == ({"rest": ["audio_1"]}, 1)
    assert not any(demur.column("out.csv", "repaired")[:80])
    assert [model["from_row"] for model in demur.ok("status s")["models"]] == [1, 201]
    demur.ok("export s --waiting -o w.parquet")
    assert "gyro_0" in pd.read_parquet(demur.folder / "w.parquet")
    demur.ok("export s -o all.parquet")
    assert {"pvalue_rest", "pvalue_gyro"} < set(pd.read_parquet(demur.folder / "all.parquet"))


def test_exports_go_round(demur, plant):
    demur.write("d.csv", [HEADER, *([f"={row[0]}", *row[1:]] for row in ROWS)])
    demur.ok("predict -o out.csv --state s --audit 0.5", plant[0], "d.csv")
    assert demur.ok("export s --labelled -o none.csv")["rows"] == 0
    n_waiting = demur.ok("export s --waiting -o w.csv")["rows"]
    assert n_waiting == demur.ok("status s")["waiting"] > 400
    waiting, truth = demur.read("w.csv"), {f"'={row[0]}": row for row in ROWS}
    filled = [own | {"truth": truth[own["id"]][1]} for own in waiting[:-5]] + waiting[-5:]
    demur.write("w.csv", [list(waiting[0]), *(own.values() for own in filled)])
    assert (
        demur.ok("label s w.csv")["empty"]
        == demur.ok("export s --waiting -o left.csv")["rows"]
        == 5
    )
    assert demur.ok("label s w.csv --give-up")["recorded"] == 5
    assert demur.ok("export s --labelled -o rows.csv")["rows"] == n_waiting - 5
    for row in demur.read("rows.csv"):
        assert row.pop("demur_stream") == "True"
        assert list(map(float, list(row.values())[2:])) == list(map(float, truth[row["id"]][2:]))
    fitted = demur.ok("fit rows.csv --label state --id id --na-is-class -o m")
    assert (list(fitted["views"]), fitted["classes"]) == (
        ["gyro", "audio", "heat"],
        ["10", "=worn", "NA"],
    )


def test_readings_of_categories_and_sparse_views_come_back(demur, rng):
    y = rng.integers(2, size=200)
    X = {"a": pd.DataFrame({"x": rng.normal(y), "kind": np.array(["p", "q"])[y]})}
    X["words"] = sparse.random_array((200, 300), density=0.02, rng=rng).tocsr()
    monitor = Monitor(MultiViewClassifier(random_state=0).fit(X, y), state=demur.folder / "s")
    monitor.update(monitor.assess(X).id, y)
    demur.ok("export s --labelled -o rows.parquet")
    rows = pd.read_parquet(demur.folder / "rows.parquet")
    pd.testing.assert_frame_equal(rows[["x", "kind"]], X["a"])
    np.testing.assert_array_equal(rows.filter(like="words_"), X["words"].toarray())


def test_no_readings_are_kept_once_that_was_asked(tmp_path):
    Monitor(gate(), audit=1, state=tmp_path / "s", keep_readings=False).close()
    Monitor(gate(), audit=1, state=tmp_path / "s").assess(OUTPUTS)
    with closing(sqlite3.connect(tmp_path / "s")) as database:
        assert database.execute("SELECT count(*) FROM readings").fetchone() == (0,)


def test_pruning_changes_no_verdict_and_forgets_the_rows(tmp_path):
    monitor = Monitor(gate(max_miss={1: 0.1}), audit=0.3, state=tmp_path / "s")
    result = monitor.assess(OUTPUTS, ids := np.array([f"patient {row}." for row in range(6000)]))
    late = np.flatnonzero(result.audited)[:3]
    told = np.setdiff1d(np.flatnonzero(result.audited | ~result.accepted), late)
    monitor.update(ids[told], np.where(np.arange(6000) // 500 == 3, 0, Y)[told])
    twin, before = copy.deepcopy(monitor), monitor.status()
    assert before["audit"]["broken"]
    assert 5890 < monitor.prune(100) < 5900
    assert monitor.status() == before
    assert b"patient 3000." not in (tmp_path / "s").read_bytes()
    assert monitor.update(ids[late], [3, 3, 3]) == twin.update(ids[late], [3, 3, 3])
    with pytest.raises(ValueError, match="pruned"):
        monitor.update(ids[3000:3001], [0])


@pytest.mark.parametrize("way", ["save", "pickle"])
def test_a_monitor_with_a_ledger_is_copied_whole(tmp_path, way):
    monitor = Monitor(gate(), adapt=True)
    first = monitor.assess(OUTPUTS[:, :310])
    save(monitor, tmp_path / "m")
    before = (tmp_path / "m").read_bytes()
    twin = load(tmp_path / "m") if way == "save" else pickle.loads(pickle.dumps(monitor))
    for own in (monitor, twin):
        own.update(first.id[first.audited], Y[:310][first.audited])
        own.assess(OUTPUTS[:, 310:900])
    assert_same_decisions(twin.decisions(), monitor.decisions())
    assert (tmp_path / "m").read_bytes() == before


def test_threads_and_other_monitors_on_one_state_lose_no_row(tmp_path):
    model = gate()
    monitors = [Monitor(model, adapt=True, audit=1, state=tmp_path / "s") for _ in range(2)]

    def work(start):
        result = monitors[start // 10 % 2].assess(
            OUTPUTS[:, start : start + 10], range(start, start + 10)
        )
        monitors[start // 20 % 2].update(result.id, Y[start : start + 10])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 400, 10)))
    status, ledger = monitors[0].status(), monitors[1].decisions()
    assert (status["rows"], status["labels"], status["waiting"]) == (400, 400, 0)
    assert status["adaptive"]["accepted"] == ledger["accepted"].sum()
    assert ledger["stream_row"].tolist() == list(range(1, 401))
