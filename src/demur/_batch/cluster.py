"""Assess a Parquet data set on a Dask cluster. Only this module imports Dask."""

import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from demur._core.extras import require

require("distributed", "dask")

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from demur._batch.for_model import Model
from demur._batch.scoring import Scored, scored_batches
from demur._core.arrays import Ints
from demur._tables.dataset import Dataset
from demur._tables.formats.parquet_table import ParquetTable

_TASKS_PER_THREAD = 3


class _ModelOnWorker(WorkerPlugin):  # type: ignore[misc]
    """A plugin reaches each worker once, also one that joins or restarts later."""

    def __init__(self, model: Model) -> None:
        self.model = model


def _score_piece(plugin: str, piece: Dataset) -> tuple[list[Scored], list[Ints]]:
    model = get_worker().plugins[plugin].model
    return list(scored_batches(model, piece.unchecked_batches())), piece.id_hashes


def scored_on_cluster(model: Model, dataset: Dataset, address: str) -> Iterator[Scored]:
    """Yield what `scored_batches` would, in the same order, with few pieces in flight."""
    sheet = dataset.sheets[0]
    if len(dataset.sheets) > 1 or not isinstance(table := sheet.table, ParquetTable):
        raise ValueError("--scheduler takes one Parquet file or folder that the workers can read.")
    pieces = (replace(dataset, sheets=[replace(sheet, table=table.only(p))]) for p in table.pieces)
    plugin, hashes = f"demur-{secrets.token_hex(8)}", []
    with Client(address, set_as_default=False) as client:
        client.register_plugin(_ModelOnWorker(model), name=plugin)
        running: deque[Any] = deque()
        try:
            while True:
                room = _TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
                while len(running) < room and (piece := next(pieces, None)) is not None:
                    running.append(client.submit(_score_piece, plugin, piece, pure=False))
                if not running:
                    break
                batches, own = running.popleft().result()
                hashes += own
                yield from batches
        except KilledWorker as error:
            raise OSError(f"Workers died again and again on one partition: {error}") from error
        finally:
            client.cancel(list(running))
            client.unregister_worker_plugin(plugin)
    dataset.check_ids(hashes)
