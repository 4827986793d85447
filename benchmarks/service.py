"""One-row requests to `demur serve` on loopback, beside a direct call."""

import http.client
import json
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.speed import TEST, TRAIN, VIEWS, as_frame, digits_like, real
from benchmarks.tables import show
from demur import MultiViewClassifier, save
from demur._service.state import State

REQUESTS = 400


def filled_state(path: Path, model: MultiViewClassifier, n_decisions: int) -> Path:
    State(path, model).close()
    rng, answer = np.random.default_rng(0), "x" * 400  # about the size of a real one
    rows = ((rng.bytes(8).hex(), rng.bytes(16), answer) for _ in range(n_decisions))
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO decisions (id, readings, answer) VALUES (?, ?, ?)", rows)
    return path


def run(data: Path, work: Path) -> None:
    training = as_frame(real(TRAIN)[0])
    columns = {name: [c for c in training if c.startswith(name)] for name in VIEWS}
    model = MultiViewClassifier(columns, random_state=0).fit(training, real(TRAIN)[1])
    save(model.certify(*real(TEST)), work / "served.demur")
    views, table = digits_like(TEST, REQUESTS)[0], []
    rows = as_frame(views).to_dict("records")
    for stored in (1000, 1_000_000):
        state = filled_state(work / f"{stored}.sqlite", model, stored)
        line = ["serve", work / "served.demur", "--port", "0", "--state", state]
        command, times = [sys.executable, "-m", "demur", *line], []
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r"1:(\d+)", server.stderr.readline())[1])
                connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
                for number, row in enumerate(rows):
                    body = json.dumps({"rows": [row | {"id": f"{hash(str(number)):x}"}]})
                    start = time.perf_counter()
                    connection.request("POST", "/assess", body)
                    json.load(connection.getresponse())["decisions"]
                    middle = time.perf_counter()
                    model.assess({name: x[number : number + 1] for name, x in views.items()})
                    times.append([middle - start, time.perf_counter() - middle])
            finally:
                server.kill()
        table.append([f"{stored:,}", *1e3 * np.mean(times[10:], axis=0)])
    show("One row (ms)", ["stored decisions", "request", "direct `assess`"], table)
