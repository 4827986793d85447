"""What the inbox gives out, and to whom."""

import http.client
import json
import random
import socket
from contextlib import closing, contextmanager

import numpy as np
import pytest
from PIL import Image

from demur import Monitor, MultiViewClassifier, save
from demur._inbox import leases
from demur._inbox.inbox import Inbox
from demur._stream.opening import reopen_stream
from demur._stream.repeated_ids import ConflictError
from tests.command import Server
from tests.samples import vibrations
from tests.stream.test_holding import certified, log


@contextmanager
def inbox_of(path, suggests=False):
    with (
        reopen_stream(path, write=True) as stream,
        closing(Inbox(stream, path, suggests)) as inbox,
    ):
        yield inbox


@pytest.fixture
def stream(tmp_path):
    """An adaptive stream whose audits wait behind many referrals."""
    X, y = log(1500, 1)
    X.loc[:299, "confidence"] = 0.4
    with closing(Monitor(certified(), adapt=True, state=tmp_path / "s", random_state=0)) as monitor:
        return tmp_path / "s", monitor.assess([X], context={"text": ["hello"] * 1500}), y


def test_audits_come_soon_and_look_like_referrals(stream):
    path, result, y = stream
    cards = []
    with inbox_of(path) as inbox:
        for _ in range(170):
            cards.append(card := inbox.next_rows("me", "a", [], [])["rows"][0])
            inbox.label("me", card["stream_row"], y[card["stream_row"] - 1])
        listed = inbox.waiting(0, 5)
    is_audit = result.audited[[card["stream_row"] - 1 for card in cards]]
    assert is_audit.sum() == result.audited.sum() == 50
    assert 0 < is_audit[:30].sum() < 30
    for card in (*cards, *listed["rows"]):
        assert card.keys() <= {
            "id",
            "stream_row",
            "context",
            "readings",
            "signals",
            "choices",
            "own_label",
            "others",
            "revision",
        }
        assert (card["context"], card["readings"]) == ([{"name": "text", "text": "hello"}], [])


@pytest.mark.parametrize("suggests", [False, True])
def test_the_models_answer_is_marked_only_if_that_is_asked_for(stream, suggests):
    with inbox_of(stream[0], suggests) as inbox:
        cards = [inbox.own_row("me", row) for row in range(1, 20)]
    marked = [[one["label"] for one in card["choices"] if one["suggested"]] for card in cards]
    assert marked == [[label] * suggests for label in stream[1].label[:19]]
    assert all(card["choices"] == cards[0]["choices"] for card in cards) != suggests


def test_no_two_get_one_row_and_one_left_open_goes_back(stream, monkeypatch):
    def numbers(reply):
        return [card["stream_row"] for card in reply["rows"]]

    with inbox_of(stream[0]) as inbox, inbox_of(stream[0]) as other:
        waiting = [card["stream_row"] for card in inbox.waiting(0, 1000)["rows"]]
        mine = numbers(inbox.next_rows("me", "a", [], waiting[3:]))
        assert numbers(other.next_rows("he", "b", [], waiting[3:])) == list(
            set(waiting[:3]) - set(mine)
        )
        monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
        assert inbox.next_rows("me", "a", mine, waiting)["kept"] == mine
        monkeypatch.undo()
        assert set(numbers(other.next_rows("you", "c", [], waiting[3:]))) == set(mine)
        assert inbox.next_rows("me", "a", mine, waiting)["kept"] == []
        other.label("you", mine[0], "cat")
        with pytest.raises(ConflictError, match="you has labelled"):
            inbox.label("me", mine[0], "dog")
        with pytest.raises(ConflictError, match="no longer waits"):
            inbox.own_row("me", 1500)
        for session in "abc":
            inbox.leave(session)
    assert [file.name for file in stream[0].parent.iterdir()] == ["s"]


def test_an_undone_audit_leaves_the_balance_as_it_was(stream):
    path, result, _ = stream
    with inbox_of(path) as inbox:
        before = inbox.stream.status()
        row = int(result.id[result.audited][0])
        for label in ("owl", ""):
            inbox.label("me", row, label)
            assert inbox.stream.status()["adaptive"]["balance"] < before["adaptive"]["balance"]
            inbox.undo("me", row)
            after = inbox.stream.status()
            for name in ("balance", "waiting_audits", "most_wrong"):
                assert after["adaptive"][name] == pytest.approx(before["adaptive"][name])
            assert (after["labels"], after["waiting"]) == (0, before["waiting"])
        assert inbox.history("me", 0) == []


@pytest.mark.filterwarnings("ignore")
def test_signals_are_plotted_and_distrusted_readings_marked(tmp_path, rng):
    y = rng.integers(2, size=400)
    X = {"acc": vibrations(y, 64, rng), "heat": rng.normal(size=(400, 3)) + y[:, None]}
    model = MultiViewClassifier(head="kernel", random_state=0).fit(
        {k: x[:200] for k, x in X.items()}, y[:200]
    )
    X["heat"][200] = 500
    Monitor(model, state=tmp_path / "s").assess({k: x[200:202] for k, x in X.items()})
    with inbox_of(tmp_path / "s") as inbox:
        broken = inbox.next_rows("me", "a", [], [])["rows"][0]
    (signal,) = broken["signals"]
    np.testing.assert_allclose(signal["channels"], X["acc"][200])
    assert [(cell["value"], cell["distrusted"]) for cell in broken["readings"]] == [
        ("500", True)
    ] * 3


def test_only_an_image_that_a_local_row_names_is_shown(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "real.png")
    (tmp_path / "notes.png").write_text("private")
    X = log(1, 0)[0].assign(confidence=0.1)
    paths = {name: [str(tmp_path / name)] for name in ("real.png", "notes.png", "gone.png", "s")}
    Monitor(model := certified(), state=tmp_path / "s", show=list(paths)).assess([X], context=paths)
    save(model, tmp_path / "m")
    server = Server(tmp_path / "m", tmp_path / "s")
    try:
        sent = {"id": "sent", "main": {"answer": "cat", "confidence": 0.1}}
        server.ok("/assess", {"rows": [sent | {name: path for name, (path,) in paths.items()}]})
        local, remote = server.ok("/inbox/next", {"reviewer": "me"})["rows"]
        assert [row["id"] for row in server.ok("/waiting?after=1")["rows"]] == ["sent"]
    finally:
        server.kill()
    assert ["image" in part for part in local["context"]] == [True, False, False, False]
    assert not any("image" in part for part in remote["context"])


def test_other_sites_can_neither_read_nor_post(stream):
    server = Server(None, stream[0])
    try:
        own = f"http://127.0.0.1:{server.port}"
        body = {"reviewer": "me"}
        assert server.call("/inbox/next", body, Origin=own)[0] == 200
        for headers in (
            {"Origin": "http://example.org"},
            {"Origin": "null"},
            {"Host": "example.org"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Forwarded": "for=192.0.2.1"},
            {"X-Forwarded-For": "127.0.0.1"},
            {"X-Forwarded-Proto": "https"},
            {"X-Real-IP": "192.0.2.1"},
            {"Via": "1.1 proxy"},
        ):
            assert server.call("/inbox/next", body, **headers)[0] == 403
            assert server.call("/waiting", **headers)[0] == 403
        assert server.call("/inbox/finished.csv")[0] == 404
        assert (
            server.call("/inbox/label", body | {"row": 1, "label": "x", "state": "other"})[0] == 409
        )
        assert server.call("/inbox/next", json.dumps({"reviewer": " "}).encode())[0] == 422
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", "/inbox")
            policy = connection.getresponse().getheader("Content-Security-Policy")
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    finally:
        server.kill()


def test_a_proxy_gets_through_with_the_token(stream):
    server = Server(None, stream[0], token="secret")
    proxied = {"X-Forwarded-For": "192.0.2.1"}
    try:
        assert server.call("/waiting", **proxied)[0] == 401
        assert server.call("/waiting", **proxied, Authorization="Bearer secret")[0] == 200
    finally:
        server.kill()


def test_status_leads_with_the_estimate_and_names_the_new_classes(demur):
    X, y = log(6000, 1)
    y = np.where(y == "owl", "emu", y)
    monitor = Monitor(certified(), adapt=True, state=demur.folder / "s", random_state=0)
    wrong = []
    for rows in np.split(np.arange(6000), 30):
        result = monitor.assess([X.iloc[rows]], ids=rows)
        asked = result.audited | ~result.accepted
        monitor.update(rows[asked], y[rows][asked])
        wrong += list((result.label != y[rows])[result.accepted])
    overview = demur.ok("status s")["overview"]
    assert overview["error"]["low"] < np.mean(wrong) < overview["error"]["high"] < 0.07
    assert demur.run("status s").stdout.startswith("It is too early to tell")
    assert list(overview["new_classes"]) == ["emu"]
    assert "100% of all corrections: 'emu'" in overview["next_steps"][0]
    assert sum(day["labels"] for day in overview["days"]) == monitor.status()["labels"]
    assert overview["labels_saved"] == 6000 - monitor.status()["labels"]


@pytest.mark.filterwarnings("ignore")
def test_a_step_back_in_the_ids_does_not_tell_an_audit(tmp_path):
    X, y = log(6000, 1)
    X.loc[::5, "confidence"] = 0.4
    y[::5] = "dog"
    monitor = Monitor(certified(), adapt=True, state=tmp_path / "s", random_state=0)
    random.seed(0)
    is_audit = np.zeros(6001, dtype=bool)
    served = []
    with inbox_of(tmp_path / "s") as inbox:
        for rows in np.split(np.arange(6000), 15):
            is_audit[rows + 1] = monitor.assess([X.iloc[rows]]).audited
            for _ in range(30):
                for card in inbox.next_rows("me", "a", [], [])["rows"][:1]:
                    served.append(row := card["stream_row"])
                    inbox.label("me", row, y[row - 1])
    steps_back = np.diff(served) < 0
    audits = is_audit[served[1:]]
    assert steps_back.sum() > 50
    assert abs(audits[steps_back].mean() - audits[~steps_back].mean()) < 0.15


def test_open_rows_outlast_a_restart_but_a_dead_page_keeps_none_from_its_owner(stream):
    with inbox_of(stream[0]) as inbox:
        last, *skipped = (card["stream_row"] for card in inbox.waiting(0, 1000)["rows"])
        assert inbox.next_rows("ann", "dead", [], skipped)["rows"]
    with inbox_of(stream[0]) as inbox:
        assert not inbox.next_rows("bob", "b", [], skipped)["rows"]
        assert inbox.next_rows("ann", "reloaded", [], skipped)["rows"][0]["stream_row"] == last


def test_a_port_in_use_and_a_table_for_a_state_get_the_way_out(demur, stream):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in demur.refused(f"inbox s --port {taken.getsockname()[1]}")
    demur.write("log.csv", [["label", "confidence"], ["cat", 0.5]])
    assert "log.csv is no state file" in demur.refused("inbox log.csv --port 0")
