import os
import pickle

import dask
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin


class Watcher(WorkerPlugin):
    """Logs where pieces run. Given a fuse, it kills the first worker to start a second piece."""

    def __init__(self, log, fuse):
        self.log, self.fuse, self.started = log, fuse, 0

    def transition(self, key, start, finish, **_):
        if finish == "executing":
            self.started += 1
            with self.log.open("a") as log:
                print(os.getpid(), file=log)
            if self.started == 2 and self.fuse.exists():
                self.fuse.unlink()
                os._exit(1)


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.fixture
def parts(demur, plant):
    header, *rows = plant[1]
    frame = pd.DataFrame(rows, columns=header).astype(dict.fromkeys(header[2:], float))
    (demur.folder / "parts").mkdir()
    for part in range(12):
        own = frame.assign(id=frame["id"] + f"-{part}", gyro_0=frame["gyro_0"] + 99 * (part > 7))
        own.to_parquet(demur.folder / "parts" / f"part.{part}.parquet")
    return demur.folder / "parts"


@pytest.mark.parametrize("kill", [False, True])
def test_cluster_gives_the_single_process_result(demur, plant, parts, cluster, kill):
    log, fuse = demur.folder / "log", demur.folder / "fuse"
    if kill:
        fuse.touch()
    with Client(cluster, set_as_default=False) as client:
        client.register_plugin(Watcher(log, fuse), name="watcher")
        alone = demur.ok("predict -o alone.csv", plant[0], parts)
        spread = demur.ok(
            "predict -o spread.csv --scheduler", cluster.scheduler_address, plant[0], parts
        )
        client.unregister_worker_plugin("watcher")
    assert (demur.folder / "spread.csv").read_bytes() == (demur.folder / "alone.csv").read_bytes()
    assert spread | {"output": ""} == alone | {"output": ""}
    assert (spread["rows"], spread["drift"][0]) == (2400, "view gyro")
    assert spread["views"][0]["verdict"] == "suspect"
    pids = log.read_text().split()
    assert (len(pids) > 12, fuse.exists()) == (kill, False)
    assert len(set(pids) - {str(os.getpid())}) >= 2


def test_tasks_do_not_carry_the_model(demur, plant, parts, cluster, monkeypatch):
    submit, payloads = Client.submit, []

    def recorded(client, *arguments, **options):
        payloads.append(pickle.dumps(arguments))
        return submit(client, *arguments, **options)

    monkeypatch.setattr(Client, "submit", recorded)
    demur.ok("predict -o out.csv --scheduler", cluster.scheduler_address, plant[0], parts)
    assert len(payloads) == 12
    assert max(map(len, payloads)) < plant[0].stat().st_size / 20


def test_bad_partition_is_named_and_nothing_is_written(demur, plant, parts, cluster):
    line = ["predict -o out.csv --scheduler", cluster.scheduler_address, plant[0]]
    frame = pd.read_parquet(parts / "part.3.parquet")
    frame.to_parquet(parts / "part.9.parquet")
    assert "the id '000-3' is in rows" in demur.refused(*line, parts)
    frame.assign(heat_0="hot").to_parquet(parts / "part.9.parquet")
    assert 'part.9.parquet, row 1, column heat_0: "hot"' in demur.refused(*line, parts)
    demur.write("rows.csv", plant[1])
    assert "one Parquet file or folder" in demur.refused(*line, "rows.csv")


def test_another_version_or_no_worker_is_named(demur, plant, parts, cluster, monkeypatch):
    line = "predict -o out.csv --scheduler"
    monkeypatch.setattr("demur._cli.cluster.__version__", "9.9")
    assert "and this is 9.9" in demur.refused(line, cluster.scheduler_address, plant[0], parts)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=0, **options) as empty,
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
    ):
        assert "has no workers" in demur.refused(line, empty.scheduler_address, plant[0], parts)
