"""`demur serve` as a real process, on loopback."""

import http.client
import json
import multiprocessing
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, Monitor, load
from demur._service.guard import token_for
from demur._stream.stream import Stream
from tests.command import Server, readings, served
from tests.samples import Sensors, assert_same_decisions, model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")
HEADER, *TEXT = readings(*Sensors(widths=(3, 4, 2)).draw(600))
ROWS = [{"id": row[0]} | dict(zip(HEADER[2:], map(float, row[2:]), strict=True)) for row in TEXT]


@pytest.fixture
def start(plant, tmp_path):
    servers = []

    def started(token="", flags=()):
        servers.append(Server(plant[0], tmp_path / "state", token, flags))
        return servers[-1]

    yield started
    for server in servers:
        if server.process.returncode is None:
            server.kill()


def test_answers_quarantine_and_audit_survive_kill_9(start, plant):
    rows = [row | {"audio_1": 450.0} if number >= 100 else row for number, row in enumerate(ROWS)]
    server, answers = start(flags=["--audit", "0"]), []
    for part in (rows[:1], rows[1:230], rows[230:290]):
        answers += server.ok("/assess", {"rows": part})["decisions"]
    labels = [{"id": row["id"], "label": 10} for row in rows[:100]]
    assert server.ok("/labels", {"labels": labels})["audit"]["broken"]
    before = server.ok("/status")
    assert before["quarantined"] == {"audio": ["audio_1"]}
    server.kill()

    server = start()
    assert server.ok("/status") == before
    assert server.ok("/assess", {"rows": rows[:290]})["decisions"] == answers
    assert server.ok("/labels", {"labels": labels})["recorded"] == 0
    answers += server.ok("/assess", {"rows": rows[290:]})["decisions"]
    expected = Monitor(load(plant[0])).assess(pd.DataFrame(rows)).to_frame()
    expected.loc[290:, "warning"] = "bound refuted"
    expected.loc[expected["accepted"] & (expected.index >= 290), ["accepted", "why_referred"]] = (
        False,
        "refuted",
    )
    for_reviewers = ["likeliest", "who_said_what"]
    answered = pd.DataFrame(answers).drop(columns="id")
    assert_same_decisions(answered[:290], expected[:290])
    assert_same_decisions(
        answered.drop(columns=for_reviewers), expected.drop(columns=for_reviewers)
    )
    assert server.ok("/status")["rows"] == 600
    assert 'demur_quarantined{view="audio"} 1.0' in server.ok("/metrics")


def test_concurrent_clients_and_bad_requests(start):
    server = start()
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda row: server.ok("/assess", {"rows": [row]}), ROWS[:40] * 3))
    assert found[:40] == found[40:80] == found[80:]
    fresh, odd = ROWS[50], "'); DROP TABLE decisions;--"
    for route, body, status, named in (
        ("/assess", {"rows": [fresh, ROWS[0] | {"heat_0": 1}]}, 409, "'000'"),
        ("/assess", {"rows": [fresh, ROWS[51] | {"heat_0": "hot"}]}, 422, "heat_0"),
        ("/assess", {"rows": [fresh | {"haet_0": 1}]}, 422, "haet_0"),
        ("/assess", {"rows": [{"id": "x", "gyro_0": 1}]}, 422, "gyro_1"),
        ("/assess", {"rows": [fresh | {"id": None}]}, 422, "'id'"),
        ("/assess", b"[" * 100_000, 400, "not JSON"),
        (
            "/labels",
            {"labels": [{"id": "000", "label": 10}, {"id": odd, "label": 10}]},
            404,
            "DROP",
        ),
        ("/labels", {"labels": [{"id": "000"}]}, 422, "label"),
        ("/labels", {"labels": [{"id": "000", "label": k} for k in (10, "NA")]}, 409, "two labels"),
    ):
        found, content = server.call(route, body)
        assert (found, named in content["detail"]) == (status, True)
    assert server.call("/assess", b"", **{"Content-Length": "99000000"})[0] == 413
    assert server.call("/status", Origin="null")[0] == 403
    assert (server.ok("/status")["rows"], server.ok("/status")["labels"]) == (40, 0)
    (answer,) = server.ok("/assess", {"rows": [fresh | {"id": odd, "heat_0": None}]})["decisions"]
    assert answer["id"] == odd
    assert '"audio_3"' in json.dumps(server.ok("/openapi.json"))


def test_token(start, monkeypatch):
    monkeypatch.delenv("DEMUR_TOKEN", raising=False)
    assert token_for("::1") is None
    with pytest.raises(ValueError, match="DEMUR_TOKEN"):
        token_for("0.0.0.0")
    server = start("secret")
    sent = ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer secret"})
    assert [server.call("/status", **headers)[0] for headers in sent] == [401, 401, 200]
    assert server.ok("/health") == {"status": "ok"}


def test_model_reference_rows_and_the_state_files_guards(tmp_path, plant):
    outputs, y = model_probabilities(900, n_models=2)
    model = ModelReference(classes=list("wxyz"))
    model.certify({"old": outputs[0], "new": outputs[1]}, np.array(list("wxyz"))[y], max_error=0.1)
    with served(model, path := tmp_path / "state") as service:
        sure = [0.97, 0.01, 0.01, 0.01]
        rows = [
            {"id": 1, "old": sure, "new": dict(zip("zyxw", sure[::-1], strict=True))},
            {"id": 2, "old": {"answer": "w", "logprob": float(np.log(0.97))}, "new": None},
        ]
        with pytest.raises(ValueError, match="Row '3', model 'old': the output sums to 4"):
            service.assess({"rows": [*rows, {"id": 3, "old": [1, 1, 1, 1]}]})
        decisions = service.assess({"rows": rows})["decisions"]
        assert [(d["id"], d["label"], round(d["confidence"], 6)) for d in decisions] == [
            (1, "w", 0.97),
            (2, "w", 0.97),
        ]
        assert service.status()["rows"] == 2
    before = path.read_bytes()
    with pytest.raises(ValueError, match="belongs to another model"):
        Monitor(load(plant[0]), state=path)
    assert path.read_bytes() == before
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="state version 99"):
        Monitor(model, state=path)
    path.write_text("notes" * 100)
    with pytest.raises(ValueError, match="is damaged"):
        Monitor(model, state=path)
    assert path.read_text() == "notes" * 100


def test_sigterm_leaves_one_file_though_one_client_stalls_and_one_hangs_up(start, demur, plant):
    server = start(flags=["--adapt"])
    server.ok("/assess", {"rows": ROWS[:60]})
    demur.write("y.csv", [["id", "truth"], *(row[:2] for row in TEXT[:9])])
    assert demur.ok("label state y.csv")["recorded"] == server.ok("/status")["labels"] == 9
    assert "in use" in demur.run("serve --port 0 --state state", plant[0]).stderr
    assert "demur_adaptive_balance" in server.ok("/metrics")
    gone, stalled = (http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(2))
    for client in (gone, stalled):
        client.request("POST", "/assess", '{"rows": [', {"Content-Length": "1000"})
    gone.close()
    server.ok("/status")
    server.process.terminate()
    log = server.process.communicate(timeout=60)[1]
    stalled.close()
    assert ("hung up" in log, "Traceback" in log) == (True, False)
    assert sorted(path.name for path in demur.folder.iterdir()) == ["state", "y.csv"]
    assert demur.ok("status state")["rows"] == 60


def test_status_answers_while_a_large_request_is_decided(tmp_path, plant, monkeypatch):
    begun, may_end, decide = threading.Event(), threading.Event(), Stream.decide

    def slow(*arguments, **options):
        begun.set()
        assert may_end.wait(60)
        return decide(*arguments, **options)

    with served(load(plant[0]), tmp_path / "s") as service, ThreadPoolExecutor() as pool:
        service.assess({"rows": ROWS[:5]})
        monkeypatch.setattr(Stream, "decide", slow)
        large = pool.submit(service.assess, {"rows": ROWS[5:]})
        assert begun.wait(60)
        assert service.status()["rows"] == 5
        may_end.set()
        large.result()
        assert service.status()["rows"] == 600


def test_a_full_disk_loses_nothing(tmp_path, plant):
    with served(model := load(plant[0]), tmp_path / "s", audit=0) as service:
        first = service.assess({"rows": ROWS[:30]})["decisions"]
        service.stream.ledger.database.run("PRAGMA max_page_count = 1")  # no more than it has
        with pytest.raises(OSError, match="disk is full"):
            service.assess({"rows": ROWS[30:]})
        assert service.status()["rows"] == 30
        service.stream.ledger.database.run("PRAGMA max_page_count = 1000000")
        answers = first + service.assess({"rows": ROWS[30:]})["decisions"]
    expected = Monitor(model).assess(pd.DataFrame(ROWS)).to_frame()
    assert_same_decisions(pd.DataFrame(answers).drop(columns="id"), expected)


def test_a_cascade_is_finished_under_one_id(tmp_path):
    model = ModelReference(consult=0.3).certify(*model_probabilities(3000), max_error=0.05)
    outputs = model_probabilities(300, seed=1)[0]
    whole = [
        {"id": i} | {f"model{m + 1}": outputs[m, i].tolist() for m in range(3)} for i in range(300)
    ]
    alone = [{"id": row["id"], "model1": row["model1"]} for row in whole]
    with served(model, tmp_path / "s", audit=0) as service:
        first = service.assess({"rows": alone})["decisions"]
        asked = [own["id"] for own in first if own["why_referred"] == "needs references"]
        assert asked == np.flatnonzero(model.needs_references(outputs[0])).tolist()
        second = service.assess({"rows": [whole[i] for i in asked]})["decisions"]
        expected = model.assess(outputs).accepted
        assert [own["accepted"] for own in second] == expected[asked].tolist()
        assert service.assess({"rows": alone})["decisions"] == first
        with pytest.raises(ValueError, match="other readings"):  # a second try
            service.assess({"rows": [whole[asked[0]] | {"model2": [1, 0, 0, 0]}]})
        status = service.status()
    assert (status["rows"], status["decisions"]["accepted"]) == (300, expected.sum())
    assert status["waiting"] == 300 - expected.sum()
    assert len(load(tmp_path / "s").decisions()) == 300


@pytest.mark.parametrize("killed", [False, True])
def test_a_refit_runs_beside_the_service_and_may_be_killed(tmp_path, plant, killed):
    labels = [{"id": row[0], "label": "new" if row[1] == "10" else row[1]} for row in TEXT[:300]]
    with served(load(plant[0]), tmp_path / "s", adapt=True, audit=1, refit_every=100) as service:
        service.assess({"rows": ROWS[:300]})
        service.record({"labels": labels})
        assert service.assess({"rows": ROWS[300:310]})["decisions"]
        while killed and service.refitter.thread.is_alive():
            for child in multiprocessing.active_children():
                child.kill()
            service.refitter.thread.join(0.05)
        service.refitter.thread.join()
        assert ("was killed" if killed else "took over") in service.status()["last_refit"]
        assert service.assess({"rows": ROWS[310:]})["decisions"]
    assert ("new" in load(tmp_path / "s").model.classes_) != killed
