"""Assess rows from files, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from demur._batch.for_model import Model, assess_rows
from demur._core.arrays import Labels
from demur._tables.dataset import Rows
from demur._tables.results import Columns
from demur._views.health import Tally


@dataclass(frozen=True)
class Scored:
    ids: Labels | None
    columns: Columns
    tally: Tally


def scored_batches(model: Model, batches: Iterable[Rows]) -> Iterator[Scored]:
    done = 0
    for rows in batches:
        result = assess_rows(model, rows, done)
        done += len(result)
        yield Scored(rows.texts.get("id"), result._columns(), Tally.of(result))
