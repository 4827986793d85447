"""Assess a Parquet data set on a Dask cluster. Only this module imports Dask."""

import secrets
from collections import deque
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from demur._core.extras import require
from demur._core.notes import gathered_notes, warn

require("distributed", "dask")

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from demur import __version__
from demur._cli.batches import DecidedBatch, decided_alone
from demur._core.arrays import Ints
from demur._files.formats.parquet_table import ParquetTable
from demur._files.model_files import ModelFiles
from demur._gate.estimator import GatedEstimator

_TASKS_PER_THREAD = 3


class _ModelOnWorker(WorkerPlugin):  # type: ignore[misc]
    """A plugin reaches each worker once, also one that joins or restarts later."""

    def __init__(self, model: GatedEstimator) -> None:
        self.model = model


def _score_piece(
    plugin: str, piece: ModelFiles, probabilities: bool, version: str
) -> tuple[list[DecidedBatch], list[Ints], list[str]]:
    _check_versions({"a worker that joined later": __version__}, version)
    model = get_worker().plugins[plugin].model
    with gathered_notes() as notes:
        batches = list(
            decided_alone(model, piece, piece.dataset.unchecked_batches(), probabilities)
        )
    return batches, piece.dataset.id_hashes, notes


def _check_versions(versions: dict[str, str | None], ours: str) -> None:
    for worker, version in versions.items():
        if version != ours:
            has = f"demur {version}" if version else "no demur"
            raise ValueError(
                f"{worker} has {has}, and this is {ours}. Install the same version there."
            )


def _check_cluster(client: Any) -> None:
    def version() -> str | None:  # sent whole, so that it also runs where demur is not installed
        try:
            return str(__import__("demur").__version__)
        except ImportError:
            return None

    if not client.nthreads():
        setting = "distributed.comm.timeouts.connect"
        patience = parse_timedelta(dask.config.get(setting))
        warn(f"The cluster has no workers. Waiting {patience:g} s for one.")
        demand = client.submit(int, pure=False)  # an adaptive cluster starts workers for tasks
        try:
            demand.result(patience)
        except TimeoutError:
            raise OSError(
                f"The cluster has no workers. Start one, or raise Dask's setting {setting}."
            ) from None
    versions = {f"The worker {name}": theirs for name, theirs in client.run(version).items()}
    _check_versions(versions, __version__)


def decided_on_cluster(
    model: GatedEstimator, files: ModelFiles, address: str, probabilities: bool
) -> Generator[DecidedBatch, None, None]:
    """Yield what `decided_alone` would, in the same order, with few pieces in flight."""
    dataset = files.dataset
    sheet = dataset.sheets[0]
    if len(dataset.sheets) > 1 or not isinstance(table := sheet.table, ParquetTable):
        raise ValueError("--scheduler takes one Parquet file or folder that the workers can read.")
    pieces = (replace(dataset, sheets=[replace(sheet, table=table.only(p))]) for p in table.pieces)
    plugin = f"demur-{secrets.token_hex(8)}"
    hashes = []
    with Client(address, set_as_default=False) as client:
        _check_cluster(client)
        client.register_plugin(_ModelOnWorker(model), name=plugin)
        running: deque[Any] = deque()
        try:
            while True:
                room = _TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
                while len(running) < room and (piece := next(pieces, None)) is not None:
                    work = (plugin, replace(files, dataset=piece), probabilities, __version__)
                    running.append(client.submit(_score_piece, *work, pure=False))
                if not running:
                    break
                batches, ids, notes = running.popleft().result()
                hashes += ids
                for note in notes:
                    warn(note)
                yield from batches
        except KilledWorker as error:
            raise OSError(f"Workers died again and again on one partition: {error}") from error
        finally:
            client.cancel(list(running))
            client.unregister_worker_plugin(plugin)
    dataset.check_ids(hashes)
