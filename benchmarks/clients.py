"""The service under many clients, on one model's log: its rate, and what kills lose."""

import asyncio
import json
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.tables import show
from demur import ModelReference, load, save
from tests.command import Server
from tests.samples import answer_log

SECONDS = 6
KILLS = 20
CLIENTS = 32
LOG = answer_log(5000, 10)
ROWS = LOG[["label", "confidence"]].to_dict("records")


async def client(port: int, name: str, decisions: list, labels: dict | None) -> None:
    """Send one row at a time on one connection, until the service or the caller ends it."""
    with suppress(OSError, asyncio.IncompleteReadError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def post(route: str, body: dict) -> dict:
            text = json.dumps(body)
            head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}"
            writer.write(f"{head}\r\n\r\n{text}".encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            length = int(reply.split(b"content-length: ")[1].split()[0])
            return json.loads(await reader.readexactly(length))

        for number in count():
            at = hash((name, number)) % len(ROWS)
            answer = await post("/assess", {"rows": [ROWS[at] | {"id": f"{name} {number}"}]})
            decisions += answer["decisions"]
            if labels is not None and not number % 5:
                label = {"id": f"{name} {number}", "label": LOG["truth"][at]}
                await post("/labels", {"labels": [label]})
                labels[label["id"]] = label["label"]


def under_load(server: Server, n_clients: int, seconds: float, name: str, labels=None) -> list:
    """Return the decisions that were answered until the service was killed."""
    decisions = []

    async def run() -> None:
        talking = asyncio.gather(
            *(client(server.port, f"{name} {n}", decisions, labels) for n in range(n_clients))
        )
        await asyncio.sleep(seconds)
        server.kill()
        await talking

    asyncio.run(run())
    return decisions


def started(work: Path, state: str) -> Server:
    server = Server(work / "log.demur", work / state, flags=["--audit", "0.1"])
    server.ok("/assess", {"rows": [ROWS[0] | {"id": f"first {time.time()}"}]})
    return server


def run(data: Path, work: Path) -> None:
    save(ModelReference().certify(LOG, LOG["truth"], max_error=0.15), work / "log.demur")
    rates = [
        [n, len(under_load(started(work, f"{n}.state"), n, SECONDS, "c")) / SECONDS]
        for n in (1, CLIENTS)
    ]
    show("One-row requests", ["clients", "requests/s"], rates)

    decisions = []
    labels = {}
    for life, seconds in enumerate(np.random.default_rng(0).uniform(0.2, 1.5, KILLS)):
        decisions += under_load(started(work, "killed.state"), CLIENTS, seconds, str(life), labels)
    ledger = {row["id"]: row for row in load(work / "killed.state").decisions().to_dict("records")}
    lost = sum(not answer.items() <= ledger.get(answer["id"], {}).items() for answer in decisions)
    lost_labels = sum(ledger.get(name, {}).get("truth") != y for name, y in labels.items())
    show(
        f"kill -9 at random moments, under {CLIENTS} clients",
        ["kills", "decisions answered", "lost", "labels answered", "lost"],
        [[KILLS, len(decisions), lost, len(labels), lost_labels]],
    )
