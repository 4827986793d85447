"""How long a reviewer waits in the inbox, with 1,000,000 decisions stored."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd

from benchmarks.tables import show
from demur import ModelReference, save
from tests.command import Command, Server

N_ROWS = 1_000_000
N_LABELS = 300


def made_up_log(n_rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    confidence = 1 - 0.6 * rng.beta(0.4, 2.5, n_rows)
    label = rng.integers(1000, size=n_rows)
    truth = np.where(rng.random(n_rows) < confidence, label, rng.integers(1000, size=n_rows))
    return pd.DataFrame(
        {"label": label, "confidence": confidence, "truth": truth, "text": "a text"}
    )


def waits(server: Server, truth: "pd.Series[int]") -> list[float]:
    """Return the median and the 99th percentile of the next row's wait, and then of a label's."""
    message = {"reviewer": "me", "state": server.ok("/inbox/classes")["state"]}
    spent = []
    for _ in range(N_LABELS):
        start = time.perf_counter()
        row = server.ok("/inbox/next", message)["rows"][0]["stream_row"]
        middle = time.perf_counter()
        server.ok("/inbox/label", message | {"row": row, "label": str(truth.get(row - 1, 0))})
        spent.append([middle - start, time.perf_counter() - middle])
    return list(1e3 * np.percentile(spent, [50, 99], axis=0).T.ravel())


def while_deciding(service: Server, inbox: Server, truth: "pd.Series[int]") -> list[float]:
    stop = threading.Event()

    def client() -> None:
        while not stop.is_set():
            row = {
                "id": f"n{time.time_ns()}",
                "main": {"answer": 1, "confidence": 0.9},
                "text": "b",
            }
            service.ok("/assess", {"rows": [row]})

    sender = threading.Thread(target=client)
    sender.start()
    try:
        return waits(inbox, truth)
    finally:
        stop.set()
        sender.join()


def status_waits(server: Server) -> list[float]:
    """Return the wait for Status when it is first opened, and again after one more label."""
    message = {"reviewer": "me", "state": server.ok("/inbox/classes")["state"]}
    spent = []
    for _ in range(2):
        row = server.ok("/inbox/next", message)["rows"][0]["stream_row"]
        server.ok("/inbox/label", message | {"row": row, "label": "0"})
        start = time.perf_counter()
        with urlopen(f"http://127.0.0.1:{server.port}/inbox/status") as page:
            page.read()
        spent.append(1e3 * (time.perf_counter() - start))
    return spent


def cases(work: Path, of_status: list[list[object]]) -> Iterator[list[object]]:
    log = made_up_log(N_ROWS, 0)
    log.drop(columns="truth").to_parquet(work / "log.parquet")
    held = made_up_log(5000, 1)
    save(
        ModelReference().certify([held[["label", "confidence"]]], held.truth, max_error=0.05),
        work / "m",
    )
    command = Command(work)
    command.ok("review log.parquet --state review.state --min-accuracy 0.98")
    command.ok("predict m log.parquet --state stream.state --audit 0.1 --show text -o out.parquet")
    review = Server(None, work / "review.state")
    service = Server(work / "m", work / "stream.state")
    beside = Server(None, work / "stream.state")
    try:
        yield ["a review", *waits(review, log.truth)]
        yield ["a stream", *waits(service, log.truth)]
        yield ["in a service that decides", *while_deciding(service, service, log.truth)]
        yield ["beside it", *while_deciding(service, beside, log.truth)]
        of_status += [["a review", *status_waits(review)], ["a stream", *status_waits(beside)]]
    finally:
        for server in (review, service, beside):
            server.kill()


def run(data: Path, work: Path) -> None:
    header = ["inbox", "next row, median", "99%", "label stored, median", "99%"]
    of_status: list[list[object]] = []
    show("Waits (ms)", header, cases(work, of_status))
    show("Waits for Status (ms)", ["inbox", "first", "after a label"], of_status)
