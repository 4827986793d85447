"""What a state costs: requests, labels, restarts and runs of `predict`."""

import json
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.speed import TEST, TRAIN, VIEWS, as_frame, digits_like, real, seconds
from benchmarks.tables import show
from demur import Monitor, MultiViewClassifier, save
from demur._stream.entries import Entry
from demur._stream.monitor import stream_of
from tests.command import Command, Server

REQUESTS, REAL_ROWS = 200, 10_000


def filled_state(path: Path, model: MultiViewClassifier, n_decisions: int) -> list[str]:
    """Real decisions, entered again and again under other ids. Return the oldest audits' ids."""
    with closing(Monitor(model, audit=0.1, state=path)) as monitor:
        result = monitor.assess(
            digits_like(TEST, REAL_ROWS)[0], [f"0-{i}" for i in range(REAL_ROWS)]
        )
        stream = stream_of(monitor)
        with stream.transaction():
            ledger, state = stream.ledger, stream.state
            entries = list(map(Entry._make, ledger.database.run("SELECT * FROM rows")))
            for start in range(REAL_ROWS, n_decisions, REAL_ROWS):
                copies = (
                    e._replace(number=start + e.number, id=f"{start}-{e.number}") for e in entries
                )
                ledger.add_rows(dict(zip(Entry._fields, zip(*copies, strict=True), strict=True)))
            state.window.quarantine.rows_seen = n_decisions
            stream.state = replace(state, traced=n_decisions)
            stream._transactions.auditor.seal_full_blocks(n_decisions)
    return result.id[result.audited].tolist()


def costs(work: Path, model: MultiViewClassifier, stored: int) -> list[float]:
    old = filled_state(state := work / f"{stored}.sqlite", model, stored)
    views, times = digits_like(TEST, REQUESTS)[0], []
    restart = seconds(lambda: Monitor(model, audit=0.1, state=state).close())
    server = Server(work / "served.demur", state, flags=["--audit", "1"])
    try:
        for number, row in enumerate(as_frame(views).to_dict("records")):
            name, one = f"new {number}", {view: x[number : number + 1] for view, x in views.items()}
            body, clock = json.dumps({"rows": [row | {"id": name}]}).encode(), [time.perf_counter()]
            for route, sent in (
                ("/assess", body),
                (None, None),
                ("/labels", {"labels": [{"id": name, "label": 1}]}),
                ("/labels", {"labels": [{"id": old[number], "label": 1}]}),
                ("/status", None),
            ):
                server.ok(route, sent) if route else model.assess(one)
                clock.append(time.perf_counter())
            times.append(np.diff(clock))
    finally:
        server.kill()
    return [*1e3 * np.median(times, axis=0), 1e3 * restart, state.stat().st_size / 1e6]


def run(data: Path, work: Path) -> None:
    training = as_frame(real(TRAIN)[0])
    columns = {name: [c for c in training if c.startswith(name)] for name in VIEWS}
    model = MultiViewClassifier(columns, random_state=0).fit(training, real(TRAIN)[1])
    save(model.certify(*real(TEST)), work / "served.demur")
    header = [
        "stored decisions",
        "one-row request",
        "direct `assess`",
        "label",
        "old label",
        "status",
        "opening",
        "MB",
    ]
    show(
        "Median times (ms)",
        header,
        [[f"{n:,}", *costs(work, model, n)] for n in (REAL_ROWS, 1_000_000)],
    )
    as_frame(digits_like(TEST, 30_000)[0]).rename_axis("id").reset_index().to_parquet(
        work / "d.parquet"
    )
    line, rates = "predict served.demur d.parquet --id id --audit 0.1 -o out.parquet", []
    for flag in ("--stream", "--state run.sqlite"):
        rates.append(
            [
                f"`{flag.split()[0]}`",
                round(30_000 / seconds(lambda f=flag: Command(work).ok(f"{line} {f}"), 1)),
            ]
        )
    show("`demur predict` on Parquet", ["with", "rows/s"], rates)
