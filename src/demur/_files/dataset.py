"""Rows from one or several tables, side by side or joined on their ids."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, dense, stacked_rows
from demur._core.checks import RowError
from demur._core.notes import warn
from demur._core.repeats import text_digests
from demur._core.spelling import ids_as_in, loosely
from demur._data.source import ROLES, Source
from demur._data.times import times_of
from demur._files.limits import MAX_CELL, check_cells, check_size
from demur._files.roles import TRANSPOSE_HINT, Sheet
from demur._files.table import Block, batch_rows


@dataclass(frozen=True)
class Pick:
    """Where one view, or one model's output, lies."""

    sheet: int
    columns: list[int]


def column_names(sheets: Sequence[Sheet], pick: Pick) -> list[str] | None:
    table = sheets[pick.sheet].table
    return [table.columns[column] for column in pick.columns] if table.named else None


@dataclass(frozen=True)
class Batch:
    """The cells of some rows as the files hold them, before a layout has checked them."""

    parts: dict[str, Matrix | None]
    texts: dict[str, Labels]  # by role; "" where a row is absent from the files that have it

    def take(self, rows: Ints) -> "Batch":
        parts = {name: None if x is None else x[rows] for name, x in self.parts.items()}
        return Batch(parts, {role: column[rows] for role, column in self.texts.items()})

    def times(self, source: Source) -> Floats | None:
        if "time" not in self.texts:
            return None
        with rows_counted_from(1):
            return times_of(self.texts["time"], f"Column {source.time!r}")


@dataclass
class Dataset:
    sheets: Sequence[Sheet]
    picks: dict[str, Pick | None]  # None for a view that no file has
    roles: Sequence[str]  # those to read
    absent: str = "the view is missing there"  # what it means that a file lacks an id
    never_empty: Sequence[str] = ("id", "group", "time")  # of the roles
    has_unique_ids: bool = True
    short_texts: Sequence[str] = ()  # roles beside the usual ones, whose cells are held to MAX_CELL
    id_hashes: list[Ints] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._with_data = {pick.sheet for pick in self.picks.values() if pick}
        self._numbers: dict[int, list[int]] = {}
        for number, sheet in enumerate(self.sheets):
            picks = [pick for pick in self.picks.values() if pick and pick.sheet == number]
            needed = set(self.roles) & set(sheet.roles)
            # The id column of a file of labels that are not wanted is no reason to read it.
            if picks or needed - {"id"} or (needed and len(sheet.table.columns) == 1):
                self._numbers[number] = list(
                    dict.fromkeys(c for pick in picks for c in pick.columns)
                )
        slots = {
            n: {c: slot for slot, c in enumerate(columns)} for n, columns in self._numbers.items()
        }
        self._slots = {
            name: [slots[pick.sheet][column] for column in pick.columns]
            for name, pick in self.picks.items()
            if pick and pick.columns != self._numbers[pick.sheet]
        }

    def batches(self) -> Iterator[Batch]:
        """Yield all rows in order. Only a join on differing ids holds whole files in memory."""
        yield from self.unchecked_batches()
        self.check_ids(self.id_hashes)

    def unchecked_batches(self) -> Iterator[Batch]:
        self.id_hashes = []
        for blocks in self._joined() if self._needs_join() else self._side_by_side():
            rows = self._rows(blocks)
            if "id" in rows.texts and self.has_unique_ids and not self._ids_are_indexes:
                self.id_hashes.append(text_digests(rows.texts["id"]))
            yield rows

    @property
    def _ids_are_indexes(self) -> bool:
        """Whether the ids are the files' own indexes, which may repeat if all files agree."""
        return all(s.roles["id"] == s.table.index for s in self.sheets if "id" in s.roles)

    def whole(self) -> Batch:
        tables = {number: self.sheets[number].table for number in self._numbers}
        for number, table in tables.items():
            check_size(table, len(self._numbers[number]))
        batches = []
        cells = 0
        for rows in self.batches():
            batches.append(rows)
            cells += sum(x.size for x in rows.parts.values() if x is not None)
            check_cells(self.sheets[0].table.place, cells)
        parts = {
            name: pick and stacked_rows([rows.parts[name] for rows in batches])
            for name, pick in self.picks.items()
        }
        texts = {r: np.concatenate([rows.texts[r] for rows in batches]) for r in batches[0].texts}
        return Batch(parts, texts)

    def as_stored(self, role: str, words: Labels) -> Labels:
        """Return ids or labels as integers if their files type them so, and else as text."""
        typed = (s.roles[role] in s.table.integers for s in self.sheets if role in s.roles)
        return words.astype(np.int64) if all(typed) else words

    def check_ids(self, hashes: list[Ints]) -> None:
        ordered = np.sort(np.concatenate(hashes)) if hashes else np.empty(0)
        suspects = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(suspects):
            sheet = next(sheet for sheet in self.sheets if "id" in sheet.roles)
            blocks = sheet.table.read([], [sheet.roles["id"]])
            candidates = [
                (b.texts[:, 0], b.rows, np.isin(text_digests(b.texts[:, 0]), suspects))
                for b in blocks
            ]
            ids = np.concatenate([names[keep] for names, _, keep in candidates])
            refuse_repeats(sheet, ids, np.concatenate([rows[keep] for _, rows, keep in candidates]))

    def _texts(self, number: int) -> dict[str, int]:
        return {role: at for role, at in self.sheets[number].roles.items() if role in self.roles}

    def _blocks(self, number: int) -> Iterator[Block]:
        table = self.sheets[number].table
        texts = self._texts(number)
        for block in _coded(self.sheets[number], self._numbers[number], list(texts.values())):
            for (role, column), words in zip(texts.items(), block.texts.T, strict=True):
                if role in (*ROLES, *self.short_texts) and len(max(words, key=len)) > MAX_CELL:
                    raise ValueError(
                        f"{table.place}, column {table.columns[column]}: the {role} is longer than "
                        f"the limit, which is {MAX_CELL:,} characters."
                    )
                if role in self.never_empty and (empty := words == "").any():
                    raise ValueError(
                        f"{table.place}, row {block.rows[empty.argmax()]}, column "
                        f"{table.columns[column]}: the {role} is empty. Fill it in."
                    )
            yield block

    def _needs_join(self) -> bool:
        sheets = [self.sheets[number] for number in self._numbers]
        keyed = [sheet for sheet in sheets if "id" in sheet.roles and "id" in self.roles]
        differ = len(keyed) > 1 and len({_id_digest(sheet) for sheet in keyed}) > 1
        for sheet in sheets if keyed else []:
            # Bare arrays and lone columns go by position. A table with a header has lost its id.
            has_header = sheet.table.named and len(sheet.table.columns) > 1
            if "id" not in sheet.roles and (differ or (has_header and not self._ids_are_indexes)):
                name = keyed[0].table.columns[keyed[0].roles["id"]]
                raise ValueError(
                    f"{sheet.table.place} has no id column {name!r} to be joined on. "
                    f"{TRANSPOSE_HINT}."
                )
        return differ

    def _side_by_side(self) -> Iterator[dict[int, Block]]:
        streams = {number: self._blocks(number) for number in self._numbers}
        waiting: dict[int, Block | None] = dict.fromkeys(streams)
        done = 0
        while True:
            waiting = {n: block or next(streams[n], None) for n, block in waiting.items()}
            ready = {number: block for number, block in waiting.items() if block}
            if len(ready) < len(streams):
                break
            size = min(map(len, ready.values()))
            yield {number: block.take(slice(size)) for number, block in ready.items()}
            waiting = {number: block.take(slice(size, None)) for number, block in ready.items()}
            done += size
        tables = {number: self.sheets[number].table for number in streams}
        if ready:
            left = {n: len(block) + sum(map(len, streams[n])) for n, block in ready.items()}
            counts = ", ".join(f"{t.place} has {done + left.get(n, 0)}" for n, t in tables.items())
            raise ValueError(
                f"The files differ in their number of rows: {counts}. Join them with --id COLUMN. "
                "If a header was taken for data or the reverse, pass --header or --no-header. "
                f"{TRANSPOSE_HINT}."
            )
        unkeyed = any("id" not in self._texts(number) for number in tables)
        gaps = {tuple(table.gaps) for table in tables.values()} - {()}
        # An empty row at one file's end may balance one further up in another.
        balanced = gaps and any(table.ends_empty and not table.gaps for table in tables.values())
        if unkeyed and (len(gaps) > 1 or balanced):
            raise ValueError(
                "The files have empty rows in different places, which may be missing views or "
                "spacing. Write NA in a row that is missing, or join the files with --id COLUMN."
            )

    def _joined(self) -> Iterator[dict[int, Block]]:
        blocks = {}
        positions = dict[int, dict[str, int]]()
        cells = 0
        for number in self._numbers:
            parts = []
            for part in self._blocks(number):
                parts.append(part)
                cells = cells + part.numbers.size
                check_cells(self.sheets[number].table.place, cells)
            block = Block.joined(parts)
            roles = list(self._texts(number))
            if number not in self._with_data and "label" in roles:
                ids, labels = (block.texts[:, roles.index(role)] for role in ("id", "label"))
                place = self.sheets[number].table.place
                block = block.take(one_label_each(place, ids, labels, block.rows))
            blocks[number] = block
            ids = block.texts[:, roles.index("id")]
            refuse_repeats(self.sheets[number], ids, block.rows)
            ids[:] = ids_as_in(
                ids, {name for known_ids in positions.values() for name in known_ids}
            )
            positions[number] = {name: row for row, name in enumerate(ids)}
        every = list(dict.fromkeys(i for n in blocks if n in self._with_data for i in positions[n]))
        rows_by_sheet = {
            n: np.array([row_of.get(name, -1) for name in every]) for n, row_of in positions.items()
        }
        for number, known in positions.items():
            others = [n for n in positions if n != number]
            if not any(known.keys() & positions[other].keys() for other in others):
                ours = next(iter(known))
                theirs = next(iter(positions[others[0]]))
                raise ValueError(
                    f"{self.sheets[number].table.place} has none of the other files' ids. Its ids "
                    f"are like {ours!r}, and theirs like {theirs!r}."
                )
        for number, rows in rows_by_sheet.items():
            self._report_absent(number, every, rows < 0, len(blocks[number]))
        step = batch_rows(sum(map(len, self._numbers.values())))
        for start in range(0, len(every), step):
            yield {
                n: _placed(blocks[n], rows[start : start + step])
                for n, rows in rows_by_sheet.items()
            }

    def _report_absent(self, number: int, ids: list[str], absent: Mask, n_rows: int) -> None:
        place = self.sheets[number].table.place
        is_data = number in self._with_data
        if absent.all():
            raise ValueError(f"{place} has none of the other files' ids, such as {ids[0]!r}.")
        if absent.any():
            lacks = (
                f"{place} lacks {absent.sum()} of {len(ids)} ids, such as {ids[absent.argmax()]!r}"
            )
            only_labels = not is_data and "label" in self.sheets[number].roles
            outcome = "those rows have no label" if only_labels else self.absent
            warn(f"{lacks}: {outcome}.")
        if not is_data and n_rows > (~absent).sum():
            warn(f"{place} has ids that no other file has: passed over.")

    def _rows(self, blocks: dict[int, Block]) -> Batch:
        parts: dict[str, Matrix | None] = dict.fromkeys(self.picks)
        for name, pick in self.picks.items():
            if pick is not None:
                values = blocks[pick.sheet].numbers
                slots = self._slots.get(name)
                parts[name] = values if slots is None else values.take(slots, axis=1)
        texts: dict[str, Labels] = {}
        for number, block in blocks.items():
            for role, words in zip(self._texts(number), block.texts.T, strict=True):
                if role not in texts:
                    texts[role] = words
                    continue
                before = texts[role]
                differing = np.flatnonzero((before != words) & (before != "") & (words != ""))
                for row in (
                    row for row in differing if loosely(before[row]) != loosely(words[row])
                ):
                    raise ValueError(
                        f"{self.sheets[number].table.place}, row {block.rows[row]}: the {role} is "
                        f"{words[row]!r}, but another file says {before[row]!r}."
                    )
                texts[role] = np.where(before == "", words, before)
        return Batch(parts, texts)


def _coded(sheet: Sheet, numbers: list[int], texts: list[int]) -> Iterator[Block]:
    """Read a sheet, with the codes of its categories among the numbers."""
    coded = [slot for slot, column in enumerate(numbers) if column in sheet.coders]
    if not coded:
        yield from sheet.table.read(numbers, texts)
        return
    table = sheet.table
    plain = np.setdiff1d(np.arange(len(numbers)), coded)
    for block in table.read([numbers[s] for s in plain], [*texts, *(numbers[s] for s in coded)]):
        values = np.empty((len(block), len(numbers)))
        values[:, plain] = block.numbers
        for slot, cells in zip(coded, block.texts.T[len(texts) :], strict=True):
            place = f"{table.place}, column {table.columns[numbers[slot]]}"
            values[:, slot] = sheet.coders[numbers[slot]].codes(cells, place)
        yield Block(values, block.texts[:, : len(texts)], block.rows)


def _placed(block: Block, rows: Ints) -> Block:
    """Return the given rows of a block; -1 stands for an empty row."""
    absent = rows[:, None] < 0
    numbers = np.where(absent, np.nan, dense(block.numbers[rows]))
    texts = block.texts[rows]
    return Block(numbers, np.where(absent, "", texts), block.rows[rows])


def _id_digest(sheet: Sheet) -> bytes:
    digest = hashlib.blake2b()
    for block in sheet.table.read([], [sheet.roles["id"]]):
        digest.update(text_digests(block.texts[:, 0]).data)
    return digest.digest()


def refuse_repeats(sheet: Sheet, ids: Labels, rows: Ints) -> None:
    for name, count in Counter(ids.tolist()).most_common(1):
        if count > 1:
            first, second = rows[ids == name][:2]
            raise ValueError(
                f"{sheet.table.place}: the id {name!r} is in rows {first} and {second}. Ids must "
                "be unique; for several rows of one patient or device, use --group."
            )


def one_label_each(place: str, ids: Labels, labels: Labels, rows: Ints) -> Ints:
    """Return one row for each id. Several people may label a row, if they agree."""
    chosen: dict[str, int] = {}
    for row, key in enumerate(ids):
        first = chosen.setdefault(key, row)
        if not labels[first]:
            chosen[key] = row
        elif labels[row] not in ("", labels[first]) and loosely(labels[row]) != loosely(
            labels[first]
        ):
            raise ValueError(
                f"{place}: the id {key!r} has the label {labels[first]!r} in row "
                f"{rows[first]}, and {labels[row]!r} in row {rows[row]}. Keep the right one."
            )
    return np.array(sorted(chosen.values()), dtype=int)


@contextmanager
def rows_counted_from(first: int) -> Iterator[None]:
    """Restate an estimator's error for people who count a file's rows from 1."""
    try:
        yield
    except RowError as error:
        raise ValueError(f"{error.place}, data row {error.row + first}: {error.cause}") from error
