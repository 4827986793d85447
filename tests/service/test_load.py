"""The service under many clients, slow ones and hostile text."""

import asyncio
import multiprocessing
import signal
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, Monitor, load
from demur._core.spelling import folded, is_number
from demur._gate.predictor import Predictor
from demur._service import intake
from demur._service.bodies import RefusalError
from demur._service.handling import Request
from demur._service.metrics import Metrics
from demur._stream.monitor import stream_of
from tests.command import Server, served
from tests.samples import answer_log
from tests.service.test_serve import ROWS

pytestmark = pytest.mark.filterwarnings("ignore")
LOG = answer_log(900, 30).assign(site=["north", "south"] * 450)


@pytest.mark.parametrize("options", [{"audit": 0.5}, {"adapt": True, "random_state": 0}])
def test_requests_that_wait_are_answered_as_one_by_one_and_a_bad_one_fails_alone(tmp_path, options):
    model = ModelReference().certify(LOG, LOG["truth"], max_error=0.2, segment="site")
    rows = LOG.drop(columns="truth").to_dict("records")
    requests = [Request("rows", rows[start : start + 3]) for start in range(0, 90, 3)]
    requests[4] = Request("rows", [rows[200], rows[201] | {"confidence": 7}])
    requests[9] = Request("rows", [rows[0] | {"confidence": 0.5}])
    requests[12] = Request("labels", [{"id": rows[1]["id"], "label": "x"}])
    requests[13] = Request("labels", [{"id": rows[80]["id"], "label": "x"}])
    requests[17] = Request("rows", [rows[202] | {"site": "east"}])
    requests[20] = Request("rows", [rows[203] | {"group": "g"}])
    requests[22] = requests[21]
    requests[25] = Request("rows", [])
    with (
        served(model, tmp_path / "a", **options) as a,
        served(model, tmp_path / "b", **options) as b,
    ):
        together = a.replies(requests)
        alone = [b.replies([request])[0] for request in requests]
        assert list(map(repr, together)) == list(map(repr, alone))
        assert a.status() == b.status()
        statements = []
        a.stream.ledger.database._db.set_trace_callback(statements.append)
        a.replies([Request("rows", [row]) for row in rows[300:332]])
        assert statements.count("BEGIN IMMEDIATE") == 1
    assert [at for at, answer in enumerate(alone) if isinstance(answer, Exception)] == [4, 9, 13]
    assert [at for at, answer in enumerate(alone) if "notes" in repr(answer)][-1] == 17


def test_stalled_uploads_are_capped_and_timed_out(monkeypatch):
    monkeypatch.setattr(intake, "UPLOAD_SECONDS", 0.05)
    monkeypatch.setattr(intake, "MAX_HELD", 250_000)
    door = intake.Intake(SimpleNamespace(replies=lambda requests: [{}] * len(requests)))

    def upload(content, stalls):
        async def stream():
            yield content
            if stalls:
                await asyncio.Event().wait()

        return door.answer("rows", SimpleNamespace(headers={}, stream=stream))

    async def run():
        uploads = [
            *(upload(b" " * 100_000, True) for _ in range(3)),
            upload(b'{"rows": []}', False),
        ]
        return await asyncio.gather(*uploads, return_exceptions=True)

    *refused, answered = asyncio.run(run())
    door.close()
    assert all(isinstance(error, RefusalError) for error in refused)
    assert ([error.status for error in refused], answered, door._held) == ([408, 408, 503], "{}", 0)


def test_only_local_names_are_answered_and_sigterm_is_no_failure(plant, tmp_path):
    server = Server(plant[0], tmp_path / "s")
    hosts = {
        "localhost:1": 200,
        "[::1]:80": 200,
        "page.example": 403,
        "127.0.0.1.example": 403,
        "[": 403,
    }
    statuses = {host: server.call("/status", Host=host)[0] for host in hosts}
    server.process.send_signal(signal.SIGTERM)
    server.process.communicate()
    assert (statuses, server.process.returncode) == (hosts, 0)


def test_patterns_take_long_text_in_their_stride():
    """Each would take hours if its time grew with the square of the length."""
    assert not is_number("1" * 10**6 + "x")
    assert len(folded("a" + "\u0301\u0316" * 10**6)) == 2 * 10**6


def test_a_refit_that_is_killed_as_it_starts_is_told_and_tried_again(plant, tmp_path):
    with served(load(plant[0]), tmp_path / "s", adapt=True, audit=1, refit_every=50) as service:
        for rows in (ROWS[:60], ROWS[60:120]):
            service.assess({"rows": rows})
            service.record({"labels": [{"id": row["id"], "label": 10} for row in rows]})
            while not (children := multiprocessing.active_children()):
                time.sleep(0.001)
            children[0].kill()
            children[0].join()
            service.refitter.thread.join()
            assert f"at row {int(rows[-1]['id']) + 1} was killed" in service.status()["last_refit"]


def test_no_counter_falls_when_a_referral_is_taken_back_or_a_label_corrected():
    log = answer_log(1500, 30, models=("a", "b"))
    model = ModelReference(consult=0.5).certify(log, log["truth"], max_error=0.2)
    monitor = Monitor(model, audit=1)
    history = []
    for step in (
        lambda: monitor.assess({"a": log[["a_answer", "a_confidence"]], "b": None}, log["id"]),
        lambda: monitor.assess(log[needs := model.needs_references(log)], log["id"][needs]),
        lambda: monitor.update(log["id"], ["x"] * 1500),
        lambda: monitor.update(log["id"], log["truth"]),
    ):
        step()
        counters = [f for f in Metrics(monitor.status(), []).collect() if f.type == "counter"]
        history.append({(s.name, *s.labels.values()): s.value for f in counters for s in f.samples})
    assert history[-1]["demur_decisions_total", "needs references"] > 500
    assert (pd.DataFrame(history).fillna(0).diff()[1:] >= 0).all(axis=None)


def test_a_fleet_keeps_the_rules_of_more_quarantines_than_it_keeps_rows_for(plant, monkeypatch):
    monkeypatch.setattr("demur._stream.deployment._WITH_ROWS", 1)
    table = pd.DataFrame(ROWS[:200]).drop(columns="id")
    monitor = Monitor(load(plant[0]))
    faulty = {name: table.assign(**{name: 450.0}) for name in ("gyro_0", "audio_1", "audio_2")}
    for name, rows in faulty.items():
        monitor.assess(rows, device=[name] * 200)
    monkeypatch.setattr(Predictor, "hiding", None)
    for name, rows in faulty.items():
        known = stream_of(monitor).state.deployment._by_quarantine.values()
        assert sum(predictor.judge._calibration is not None for predictor in known) == 1
        lacking = rows[:30].assign(heat_0=np.nan, heat_1=np.nan)
        assert monitor.assess(lacking, device=[name] * 30).accepted.any()
