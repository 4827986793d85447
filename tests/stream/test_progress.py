"""A stream's running counts equal those of its ledger, whatever happens in whatever order."""

from collections import Counter

import numpy as np
import pytest

from demur import Monitor
from demur._stream.monitor import stream_of
from tests.stream.test_holding import certified, log

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def counted_from(ledger):
    """Count the rows one by one. A pruned row has no id, and keeps its other codes."""
    rows = ledger.database.run("SELECT id, accepted, asked, truth, chance FROM rows")
    counts = Counter()
    for name, accepted, asked, truth, chance in rows:
        counts["labels"] += bool(truth)
        counts["given_up"] += truth == ""
        counts["accepted"] += bool(accepted)
        counts["waiting"] += bool(name and asked and truth is None)
        counts["held"] += bool(name and accepted == 0 and not asked)
        counts["audits"] += bool(accepted and chance and truth is None)
    return counts, len(rows)


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_counts_equal_the_ledgers_under_random_events(tmp_path, seed, adapt):
    rng = np.random.default_rng(seed)
    X, y = log(1500, seed + 1)
    options = {"adapt": True, "max_waiting": 4} if adapt else {"audit": 0.3}
    agree = 1 + seed % 2
    names = ["ann", "bob", "eve", *[None] * (agree == 1)]
    monitor = Monitor(certified(), agree=agree, state=tmp_path / "s", random_state=seed, **options)
    stream = stream_of(monitor)

    def some(where):
        ids = stream.ledger.database.run(f"SELECT id FROM rows WHERE id IS NOT NULL AND {where}")
        return rng.permutation([int(name) for (name,) in ids])[: rng.integers(1, 30)].astype(int)

    def decide(rows):
        if len(rows):
            monitor.assess([X.iloc[rows]], ids=rows)

    def label(rows, wrongly=0.0):
        labels = [rng.choice([None, "x"]) if rng.random() < wrongly else y[row] for row in rows]
        monitor.update(rows, labels, by=rng.choice(names))

    def take_back():
        for entry in stream.ledger.entries_with(list(map(str, some("asked AND truth NOT NULL")))):
            stream.take_back_vote(entry, rng.choice(names) or "")

    events = [
        lambda: decide(stream.last_row + np.arange(rng.integers(1, 40))),
        lambda: decide(stream.last_row + np.arange(rng.integers(1, 40))),
        lambda: decide(some("1")),
        lambda: decide(some("NOT accepted AND NOT asked")),
        lambda: label(some("asked AND truth IS NULL"), wrongly=0.1),
        lambda: label(some("1")),
        lambda: label(some("truth NOT NULL"), wrongly=0.5),
        take_back,
        lambda: monitor.prune(keep=int(rng.integers(20, 200))),
        lambda: monitor.prune(ids=some("1")[:3]),
    ]
    was_held = False
    for event in rng.integers(len(events), size=60):
        events[event]()
        counts, n_rows = counted_from(stream.ledger)
        status = monitor.status()
        assert status["rows"] == sum(status["decisions"].values()) == n_rows
        assert status["decisions"].get("accepted", 0) == counts["accepted"]
        for name in ("labels", "given_up", "waiting", "held"):
            assert status[name] == counts[name], name
        if adapt:
            assert status["adaptive"]["waiting_audits"] == counts["audits"]
        was_held |= status["held"] > 0
    assert was_held == adapt
