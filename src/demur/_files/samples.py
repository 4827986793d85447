"""Read a log of samples, a block at a time and by device."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from demur._core.arrays import Floats, Ints, Labels, dense, members
from demur._core.checks import RowError, listed
from demur._core.notes import warn
from demur._core.spelling import answer_key, distinct, folded, is_number, loosely, meaning, texts_of
from demur._data.categories import kind_of_column
from demur._data.rows import device_names
from demur._data.times import AmbiguousDateError, date_order, is_date, times_of
from demur._files.formats.cells import are_words
from demur._files.inputs import Inputs
from demur._files.roles import Sheet, check_roles_found, named_columns
from demur._files.table import Block
from demur._files.views import choose_views

_SURVEYED_BLOCKS = 2


@dataclass(frozen=True)
class Samples:
    """The samples of one device, in their order."""

    values: Floats
    times: Floats
    spelt: Labels  # the times, as the log has them
    labels: Labels
    rows: Ints  # in the file

    def __len__(self) -> int:
        return len(self.times)

    def after(self, start: int) -> "Samples":
        return Samples(*(column[start:].copy() for column in vars(self).values()))

    def __add__(self, other: "Samples") -> "Samples":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Samples(*map(np.concatenate, pairs))


class _Spellings:
    """One spelling for each value: the commonest in the block where it first comes."""

    def __init__(self, what: str, key: Callable[[str], str]) -> None:
        self._what = what
        self._key = key
        self._chosen: dict[str, str] = {}
        self._merged = set[str]()

    def unify(self, cells: Labels) -> tuple[Labels, Ints]:
        """Return the values, and each row's place among them."""
        texts, places = distinct(cells)
        names = np.array(texts, dtype=object)
        for at in np.argsort(-np.bincount(places), kind="stable").tolist():
            text = names[at]
            names[at] = self._chosen.setdefault(self._key(text), text)
            if names[at] != text and text not in self._merged:
                self._merged.add(text)
                warn(f"The {self._what} {text!r} is taken as {names[at]!r}.")
        values, merged = distinct(names)
        return np.array(values, dtype=object), merged[places]


class Log:
    """Some files with a row for each sample."""

    def __init__(self, inputs: Inputs, patterns: Sequence[str]) -> None:
        self.sheets = [_sheet(replace(inputs, paths=[path])) for path in inputs.paths]
        self.channels = _channels(self.sheets[0], patterns)
        self.has_times = "time" in self.sheets[0].roles
        self.has_dates = False
        self.n_samples = 0
        self._order: str | None = None
        self._labels = _Spellings("label", lambda text: loosely(answer_key(text)))
        self._devices = _Spellings("device", meaning)
        if self.has_times:
            first = next(self._time_cells())
            self.has_dates = not is_number(first)
            if is_date(first) and not first[:4].isdecimal():
                self._order = self._date_order()

    def _time_cells(self) -> Iterator[str]:
        blocks = chain.from_iterable(
            sheet.table.read([], [sheet.roles["time"]]) for sheet in self.sheets
        )
        return chain.from_iterable(block.texts[:, 0] for block in blocks)

    def _date_order(self) -> str | None:
        """Return the order of day and month, which a log's first days may not show."""
        try:
            return date_order({cell[:11] for cell in self._time_cells()})
        except AmbiguousDateError as error:
            raise ValueError(f"{self.sheets[0].table.place}: {error}") from None

    def by_device(self, sheet: Sheet) -> Iterator[tuple[str, Samples]]:
        names = [name for channels in self.channels.values() for name in channels]
        for block in sheet.table.read(named_columns(sheet, names), list(sheet.roles.values())):
            texts = dict(zip(sheet.roles, block.texts.T, strict=True))
            numbers = self.n_samples + np.arange(len(block))
            self.n_samples += len(block)
            times = self._times(sheet, block, texts["time"]) if self.has_times else 1.0 * numbers
            spelt = texts["time"] if self.has_times else texts_of(numbers)
            labels = np.full(len(block), "", dtype=object)
            if "label" in texts:
                values, places = self._labels.unify(texts["label"])
                labels = values[places]
            sources = texts.get("device", np.full(len(block), sheet.table.stem, dtype=object))
            devices, places = self._devices.unify(sources)
            columns: tuple[Any, ...] = dense(block.numbers), times, spelt, labels, block.rows
            for device, rows in zip(device_names(devices), members(places), strict=True):
                yield device, Samples(*(column[rows] for column in columns))

    def _times(self, sheet: Sheet, block: Block, texts: Labels) -> Floats:
        place = f"{sheet.table.place}, column {sheet.table.columns[sheet.roles['time']]}"
        try:
            return times_of(texts, place, self._order)
        except RowError as error:
            raise ValueError(f"{place}, row {block.rows[error.row]}: {error.cause}") from None


def _sheet(inputs: Inputs) -> Sheet:
    sheets = inputs.sheets()[0]
    if len(sheets) > 1 or not sheets[0].table.named:
        raise ValueError(
            f"{inputs.paths[0]} is no log: a table with a header and a row per sample."
        )
    check_roles_found(sheets, **inputs.source.by_role)
    return sheets[0]


def _channels(sheet: Sheet, patterns: Sequence[str]) -> dict[str, list[str]]:
    """Return each signal's columns, sorted by name so that their order in a log is no matter."""
    names = sheet.table.columns
    # A word that comes only later is named as a cell that is no number.
    start = Block.joined(list(islice(sheet.table.read([], sheet.features), _SURVEYED_BLOCKS)))
    columns = zip(sheet.features, start.texts.T, strict=True)
    wordy = [at for at, cells in columns if _has_words(cells, at in sheet.table.categorical)]
    if wordy:
        told = listed([names[at] for at in wordy])
        warn(f"Left out, as they hold no samples: {told}. Is one the --time, --device or --label?")
    numeric = replace(sheet, features=[at for at in sheet.features if at not in wordy], coders={})
    picks = choose_views([numeric], patterns)
    return {
        view: sorted((names[at] for at in pick.columns), key=folded) for view, pick in picks.items()
    }


def _has_words(cells: Labels, is_categorical: bool) -> bool:
    if not is_categorical and not are_words(pa.array(cells, pa.string())).any():
        return False
    return kind_of_column(Counter(cells), is_categorical) is not None
