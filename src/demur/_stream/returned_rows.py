"""Which row of the ledger each label is for. What demur wrote, it checks when it comes back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property

from demur._core.arrays import Labels
from demur._core.spelling import answer_key, folded, is_number, other_spelling, plain_number
from demur._data.source import FROM_A_REVIEW
from demur._stream.entries import Entry
from demur._stream.ledger import Ledger
from demur._stream.repeated_ids import ConflictError

_NOTHING_STORED = "No label was recorded."
_TAG_START = "file-"
_WORD = re.compile("[A-Za-z]{3,}")
_SENTENCE_WORDS = 3  # more than a date has
_TELLING_ROWS = 3
_SPREADSHEET_DIGITS = 15  # of a number. It writes 0 for any further ones


class UnknownIdError(ValueError):
    pass


def entries_for_labels(
    ledger: Ledger,
    given_ids: Iterable[str] | None,
    stream_rows: Iterable[str] | None,
    columns: Mapping[str, Labels],
) -> list[Entry]:
    """Return the row that each label is for, by its `stream_row`, its id or both.

    Where both are given they must tell of the same row, and so must the other `columns` of the
    file that reviewers were shown. An id that a spreadsheet has mangled still tells of its row.
    """
    _refuse_round_of_other_file(ledger, columns.get(FROM_A_REVIEW, ()))
    ids, numbers = _ids_and_numbers(given_ids, stream_rows)
    by_number = ledger.entries([number for number in numbers if number])
    by_id = _entries_by_id(ledger, [name for name in ids if name])
    if unknown := [n for n, number in zip(ids, numbers, strict=True) if not (number or n in by_id)]:
        _refuse_unknown(list(dict.fromkeys(unknown)))

    entries = list[Entry]()
    unconfirmed = []
    for name, number in zip(ids, numbers, strict=True):
        entry = by_number.get(number) if number else _latest(by_id[name])
        if entry is None:
            raise UnknownIdError(
                f"The stream_row {number:,} is unknown: no such row was decided, or it was "
                f"pruned. {_NOTHING_STORED}"
            )
        if entry.accepted is None:  # it was withdrawn, and decided anew under its id
            entry = _latest(ledger.entries_with([entry.id or ""]))
        if name and not _is_id_of(entry, name):
            if name in by_id:
                _refuse_other_row(entry, f"the id {name!r}, where its own is {entry.id!r}")
            unconfirmed.append((len(entries), name))
        entries.append(entry)

    shown = list(_shown_columns(ledger, entries, columns))
    for column in shown:
        column.refuse_other_texts()
        column.refuse_swapped_cells(entries)
    for at, name in unconfirmed:
        if not any(column.confirms(at) for column in shown):
            _refuse_other_row(entries[at], f"the id {name!r}, where its own is {entries[at].id!r}")
    return entries


def answers_for(
    ledger: Ledger, given_ids: Iterable[str] | None, stream_rows: Iterable[str] | None
) -> list[str]:
    """Return what the model said of each row, or "" for an unknown one. Nothing is checked."""
    ids, numbers = _ids_and_numbers(given_ids, stream_rows)
    by_number = ledger.entries(numbers)
    by_id = _entries_by_id(ledger, [n for n, at in zip(ids, numbers, strict=True) if not at])
    entries = (
        by_id[name][-1] if name in by_id else by_number.get(number)
        for name, number in zip(ids, numbers, strict=True)
    )
    return [entry.answer if entry else "" for entry in entries]


def _ids_and_numbers(
    ids: Iterable[str] | None, stream_rows: Iterable[str] | None
) -> tuple[list[str], list[int]]:
    """Return both for each row, with "" or 0 for one that it lacks."""
    names = [] if ids is None else list(ids)
    numbers = [] if stream_rows is None else list(map(_number_in, stream_rows))
    return names or [""] * len(numbers), numbers or [0] * len(names)


def _number_in(cell: str) -> int:
    """Return a cell's stream_row, or 0 if it is empty."""
    text = answer_key(cell)  # 12 for 12.0, but not 2 for 2.000, which may be two thousand
    if text and not (text.isdecimal() and 0 < len(text) < 18 and int(text)):
        raise ValueError(f"The stream_row {cell[:40]!r} is no row's number. {_NOTHING_STORED}")
    return int(text or 0)


def _entries_by_id(ledger: Ledger, ids: list[str]) -> dict[str, list[Entry]]:
    by_id = defaultdict(list)
    for entry in ledger.entries_with(ids):
        by_id[entry.id or ""].append(entry)
    if others := {other_spelling(name) for name in ids if name not in by_id} - {*ids}:
        for entry in ledger.entries_with(list(others)):
            by_id[other_spelling(entry.id or "")].append(entry)
    return dict(by_id)


def _latest(namesakes: list[Entry]) -> Entry:
    """Return the newest of the rows that have one id, unless an older one waits too."""
    *earlier, latest = namesakes
    if waiting := [entry for entry in earlier if entry.is_waiting]:
        raise ConflictError(
            f"The id {latest.id!r} stands for row {waiting[0].number:,} of the stream, which waits "
            f"for a label, and for row {latest.number:,}. Give `demur label` a file with the "
            f"column stream_row, as `demur export` writes it. {_NOTHING_STORED}"
        )
    return latest


def _is_id_of(entry: Entry, name: str) -> bool:
    """Whether it is the row's id, or what a spreadsheet makes of that: 7 of 007, or 1.3E+18."""
    own = entry.id or ""
    if folded(name) == folded(own):
        return True
    if not (is_number(name) and is_number(own)):
        return False
    try:
        ours, theirs = (Decimal(plain_number(text)) for text in (own, name))
        is_rounded = "e" in name.lower() or ours.adjusted() >= _SPREADSHEET_DIGITS
        last_digit = Decimal(1).scaleb(int(theirs.normalize().as_tuple().exponent))
        return ours == theirs or (is_rounded and abs(ours - theirs) < last_digit)
    except (InvalidOperation, ArithmeticError, ValueError):
        return False


def tag_of_rounds(ledger: Ledger) -> str:
    """Return what a review's rounds have in their column `demur_review`: which file they are of."""
    digest: str = ledger.required("reviewed")
    return _TAG_START + digest[:10]


def _refuse_round_of_other_file(ledger: Ledger, tags: Iterable[str]) -> None:
    given = {tag for tag in tags if tag.startswith(_TAG_START)}
    if given and not (ledger.kept("reviewed") and given == {tag_of_rounds(ledger)}):
        raise ConflictError(
            "These rows were exported from the review of another file. Give them to that review's "
            f"state. If they are the same rows, add --ignore {FROM_A_REVIEW}. {_NOTHING_STORED}"
        )


@dataclass(frozen=True)
class _ShownColumn:
    """A column that reviewers were shown, with each row's cell as it went out and as it came back.

    A cell that merely differs is passed over, since spreadsheets rewrite dates and numbers.
    """

    name: str
    numbers: list[int]  # of the rows, in the ledger
    sent: list[str | None]  # None where the ledger has no context of the row
    returned: list[str]

    @cached_property
    def _rows_showing(self) -> dict[str, set[int]]:
        rows = defaultdict(set)
        for number, cell in zip(self.numbers, self.sent, strict=True):
            if cell:
                rows[_cell_key(cell)].add(number)
        return dict(rows)

    def _owners(self, at: int) -> set[int]:
        """Return the rows that were sent with the cell that came back at this place."""
        return self._rows_showing.get(_cell_key(self.returned[at]), set())

    def confirms(self, at: int) -> bool:
        return self._owners(at) == {self.numbers[at]}

    def refuse_swapped_cells(self, entries: list[Entry]) -> None:
        confirmed = {number for at, number in enumerate(self.numbers) if self.confirms(at)}
        for at, entry in enumerate(entries):
            owners = self._owners(at)
            if len(owners) != 1 or entry.number in owners or self.sent[at] is None:
                continue
            # A number that was rounded may well become another row's, but that row keeps its own.
            if not (is_number(self.returned[at]) and owners <= confirmed):
                found = f"the {self.name} of stream_row {min(owners):,}"
                _refuse_other_row(entry, found, spoilt=self.name)

    def refuse_other_texts(self) -> None:
        """Refuse a file in which most sentences are none that these rows were sent with."""
        sentences = [
            (_first_words(sent), _first_words(returned))
            for sent, returned in zip(self.sent, self.returned, strict=True)
            if sent and returned and len(_WORD.findall(sent)) >= _SENTENCE_WORDS
        ]
        known = {sent for sent, _ in sentences}
        n_unknown = sum(returned not in known for _, returned in sentences)
        if n_unknown >= _TELLING_ROWS and n_unknown > len(sentences) / 2:
            raise ConflictError(
                f"In {n_unknown:,} rows, the column {self.name!r} is not what this state has for "
                "them, so the file may be of another state. If a tool rewrote that column, add "
                f"--ignore {self.name}. {_NOTHING_STORED}"
            )


def _shown_columns(
    ledger: Ledger, entries: list[Entry], columns: Mapping[str, Labels]
) -> Iterator[_ShownColumn]:
    numbers = [entry.number for entry in entries]
    contexts = ledger.contexts(numbers) if columns else {}
    for name in sorted({name for context in contexts.values() for name in context}):
        returned = columns.get(f"shown_{name}", columns.get(name))
        if returned is not None:
            sent = [contexts[at].get(name, "") if at in contexts else None for at in numbers]
            yield _ShownColumn(name, numbers, sent, returned.tolist())


def _cell_key(cell: str) -> str:
    """Return a cell without its spaces, and without the zeros that a spreadsheet drops."""
    text = re.sub(r"\s+", "", cell[:1000])
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _first_words(cell: str) -> str:
    """Return its first plain letters, which outlast a wrong encoding and a cut at the end."""
    return re.sub("[^a-z]", "", cell[:1000].lower())[:60]


def _refuse_other_row(entry: Entry, found: str, spoilt: str = "stream_row") -> None:
    raise ConflictError(
        f"The stream_row {entry.number:,} came back with {found}. Some columns may have been "
        "sorted without the others, or a tool numbered the rows anew, or the file is of another "
        f"state. Export the rows again and copy the labels over. Only if {spoilt!r} is the one "
        f"column that is out of place, add --ignore {spoilt}. {_NOTHING_STORED}"
    )


def _refuse_unknown(ids: list[str]) -> None:
    if not ids[0]:
        raise UnknownIdError(f"A row has a label, but no id and no stream_row. {_NOTHING_STORED}")
    more = f", like {len(ids) - 1:,} more" if ids[1:] else ""
    hint = " A spreadsheet may have changed it: keep the column stream_row beside it."
    raise UnknownIdError(
        f"The id {ids[0]!r} is unknown{more}: no such row was assessed, or it was pruned."
        f"{hint * is_number(ids[0])} {_NOTHING_STORED}"
    )
