"""`demur serve` as a real process, on loopback."""

import http.client
import json
import os
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, Monitor, load
from demur._service.api import token_for
from tests.command import readings, served
from tests.samples import Sensors, assert_same_decisions, model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")
HEADER, *TEXT = readings(*Sensors(widths=(3, 4, 2)).draw(600))
ROWS = [{"id": row[0]} | dict(zip(HEADER[2:], map(float, row[2:]), strict=True)) for row in TEXT]


class Server:
    def __init__(self, model, state, token=""):
        command = [sys.executable, "-m", "demur", "serve", model, "--port", "0", "--state", state]
        environment = os.environ | {"DEMUR_TOKEN": token}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        self.port = int(re.search(r"127\.0\.0\.1:(\d+)", self.process.stderr.readline())[1])

    def call(self, route, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            sent = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request("GET" if body is None else "POST", route, sent, headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, text if route == "/metrics" else json.loads(text)

    def ok(self, route, body=None):
        status, content = self.call(route, body)
        assert status == 200, content
        return content

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def start(plant, tmp_path):
    servers = []

    def started(token=""):
        servers.append(Server(plant[0], tmp_path / "state", token))
        return servers[-1]

    yield started
    for server in servers:
        if server.process.returncode is None:
            server.kill()


def test_answers_quarantine_and_audit_survive_kill_9(start, plant):
    rows = [row | {"audio_1": 450.0} if number >= 100 else row for number, row in enumerate(ROWS)]
    server, answers = start(), []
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
    assert_same_decisions(pd.DataFrame(answers).drop(columns="id"), expected)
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
