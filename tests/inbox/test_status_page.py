"""Status tells the truth, and what to do."""

import numpy as np
import pytest

from demur import Monitor
from demur._reports.rendering import rendered
from demur._reports.stream_pages import status_content
from demur._service import status_page
from demur._stream.next_steps import next_steps
from tests.inbox.test_inbox import inbox_of
from tests.inbox.test_votes import referrals
from tests.stream.test_holding import certified, log

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def page_of(path):
    with inbox_of(path) as inbox:
        return rendered("status.html", **status_content(inbox.stream))


def test_audits_get_one_interval_and_are_remembered_under_the_adaptive_gate(demur):
    X, y = log(1000, 1)
    monitor = Monitor(model := certified(), audit=0.5, state=demur.folder / "s")
    result = monitor.assess([X])
    monitor.update(result.id[result.audited], y[result.audited])
    audits = f"by {result.audited.sum()} audits"
    for text in (page_of(demur.folder / "s"), demur.run("status s").stdout):
        assert audits in " ".join(text.split())
        assert "went against it" in " ".join(text.split())
        assert "between" not in text

    Monitor(model, adapt=True, state=demur.folder / "s")
    overview = demur.ok("status s")["overview"]
    assert audits in overview["estimate"]
    assert overview["headline"].endswith("since the model or the gate changed.")


@pytest.mark.parametrize("verdict", ["at risk", "missed", "too early", "unmeasured"])
@pytest.mark.parametrize("adapts", [False, True])
def test_only_a_good_verdict_leaves_nothing_to_do(verdict, adapts):
    status = Monitor(certified(), audit=0.1, adapt=adapts).status()
    if adapts:
        status["adaptive"]["why_few"] = ""
    overview = {"new_classes": {}, "corrections": 0, "error": {"unknown": 0}}
    assert next_steps(status, overview | {"verdict": verdict})
    assert not next_steps(status, overview | {"verdict": "met"})


def test_given_up_rows_are_no_labels_and_every_new_class_is_listed(demur):
    path = referrals(demur.folder / "s", 20)
    names = [f"new {letter}" for letter in "abcdefghijkl"]
    Monitor(certified(), state=path).update(np.arange(1, 16), [*names, None, None, None])
    status = demur.ok("status s")
    assert (status["labels"], status["given_up"], status["waiting"]) == (12, 3, 5)
    assert [day["labels"] for day in status["overview"]["days"]] == [12]
    assert "3 were given up" in status["summary"][0]
    listed = page_of(path).partition('id="new-classes"')[2]
    assert all(f"<td>{name}</td>" in listed for name in names)


def test_labellers_who_differ_are_an_alert(tmp_path):
    monitor = Monitor(certified(), state=referrals(tmp_path / "s", 40))
    monitor.update(np.arange(1, 41), ["cat"] * 40, by="ann")
    monitor.update(np.arange(1, 41), ["cat", "dog"] * 20, by="bob")
    alert = '"alert"><strong class="headline">The target cannot be met by one label each.'
    assert alert in page_of(tmp_path / "s")


def test_the_state_is_read_again_only_if_it_changed_and_a_large_one_seldom(tmp_path, monkeypatch):
    readings = []

    def counted(stream):
        readings.append(stream.last_row)
        return status_content(stream)

    monkeypatch.setattr(status_page, "status_content", counted)
    with inbox_of(referrals(tmp_path / "s", 20)) as inbox:
        page = status_page.StatusPage(inbox)
        page.html(is_a_file=False)
        assert "<b>20</b> rows wait" in page.html(is_a_file=False)
        assert len(readings) == 1
        monkeypatch.setattr(status_page, "_MANY_ROWS", 20)
        monkeypatch.setattr(status_page, "_KEPT", 1e9)
        inbox.label("me", 1, "cat")
        assert "<b>19</b> rows wait" in page.html(is_a_file=False)
        inbox.label("me", 2, "cat")
        assert "As of" in page.html(is_a_file=False)
        assert len(readings) == 2
