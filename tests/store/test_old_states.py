"""States that version 0.2 left behind open whole, through every door."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

from demur import Monitor, load
from tests.command import served
from tests.stored_models import FIXTURES

KILLED = FIXTURES / "format-2" / "killed"
EXPECTED = json.loads((KILLED / "expected.json").read_text())
# It dies where the old rows are copied and not yet committed, or the new file is not yet in place.
DYING = """
import os, pathlib, sys
from demur import Monitor, load
from demur._stream.ledger import Ledger
Ledger.count_rows = pathlib.Path.replace = lambda *_: os._exit(9)
Monitor(load("model.demur"), state=sys.argv[1])
"""


def assert_holds_the_old_stream(status):
    old = EXPECTED["status"]
    for name in ("quarantined", "events", "decisions", "rows", "labels"):
        assert status[name] == old[name], name
    (promise,), (before,) = status["audit"]["promises"], old["audit"]["promises"]
    assert (promise["labels"], promise["errors"]) == (before["labels"], before["errors"])
    assert status["audit"]["basis"] == old["audit"]["basis"]


def die_in_the_upgrade(folder, state):
    assert subprocess.run([sys.executable, "-c", DYING, state], cwd=folder).returncode == 9


def test_the_state_of_a_killed_service_outlives_a_killed_upgrade(demur):
    shutil.copytree(KILLED, demur.folder, dirs_exist_ok=True)
    die_in_the_upgrade(demur.folder, "serve.sqlite")
    assert_holds_the_old_stream(demur.ok("status serve.sqlite"))
    with served(load(KILLED / "model.demur"), demur.folder / "serve.sqlite", audit=0.5) as service:
        assert_holds_the_old_stream(service.status())
        answers = service.assess({"rows": EXPECTED["rows"]})["decisions"]
        assert service.record({"labels": [{"id": "r1", "label": "cat"}]})["recorded"] == 1
        assert service.status()["rows"] == 330
    expected = pd.DataFrame(EXPECTED["answers"])
    pd.testing.assert_frame_equal(pd.DataFrame(answers)[list(expected)], expected)
    assert load(demur.folder / "serve.sqlite").decisions()["truth"].count() == 146


def test_a_saved_monitor_outlives_a_killed_or_refused_upgrade(demur, plant):
    shutil.copytree(FIXTURES / "format-2" / "state", demur.folder, dirs_exist_ok=True)
    before = (state := demur.folder / "stream.demur").read_bytes()
    die_in_the_upgrade(demur.folder, state.name)
    with pytest.raises(ValueError, match="another model"):
        Monitor(load(plant[0]), state=state)
    assert (demur.ok("status stream.demur")["rows"], state.read_bytes()) == (230, before)
    with closing(Monitor(load(demur.folder / "model.demur"), adapt=True, state=state)) as monitor:
        assert monitor.quarantined_ == {"gyro": ["gyro_0"]}
        assert monitor.assess(pd.read_csv(demur.folder / "new.csv")).id[0] == 231
    assert load(state).status()["rows"] == 270
