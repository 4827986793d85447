"""Which row of the ledger each label is for. What demur wrote, it checks when it comes back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation

from demur._core.arrays import Labels
from demur._core.spelling import folded, is_number, meaning, other_spelling
from demur._stream.entries import Entry
from demur._stream.ledger import Ledger
from demur._stream.repeated_ids import ConflictError

_NOTHING_STORED = "No label was recorded."
_SPREADSHEET_DIGITS = 15  # of a number. It writes 0 for any further ones


class UnknownIdError(ValueError):
    pass


def entries_meant(
    ledger: Ledger,
    given_ids: Iterable[str] | None,
    stream_rows: Iterable[str] | None,
    columns: Mapping[str, Labels],
) -> list[Entry]:
    """Return the row that each label is for, by its `stream_row`, its id or both.

    Where both are given they must tell of the same row, and so must the other `columns` of the
    file that reviewers were shown. An id that a spreadsheet has mangled still tells of its row.
    """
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
                _refuse_other_row(entry, f"the id {name!r}, which is another row's")
            unconfirmed.append((len(entries), name))
        entries.append(entry)

    is_confirmed = _check_shown_columns(ledger, entries, columns)
    for at, name in unconfirmed:
        if not is_confirmed[at]:
            _refuse_other_row(entries[at], f"the id {name!r}")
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
    text = meaning(cell)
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
        ours, theirs = (Decimal(text.replace(",", ".")) for text in (own, name))
        is_rounded = "e" in name.lower() or ours.adjusted() >= _SPREADSHEET_DIGITS
        last_digit = Decimal(1).scaleb(int(theirs.normalize().as_tuple().exponent))
        return ours == theirs or (is_rounded and abs(ours - theirs) < last_digit)
    except (InvalidOperation, ArithmeticError, ValueError):
        return False


def _check_shown_columns(
    ledger: Ledger, entries: list[Entry], columns: Mapping[str, Labels]
) -> list[bool]:
    """Refuse a row that shows what only another row has. Return which show what only they have.

    Any other difference is passed over, since spreadsheets rewrite dates, numbers and long texts.
    """
    is_confirmed = [False] * len(entries)
    contexts = ledger.contexts([entry.number for entry in entries]) if columns else {}
    shown = {name for context in contexts.values() for name in context}
    for name in shown:
        cells = columns.get(f"shown_{name}", columns.get(name))
        if cells is None:
            continue
        rows_showing = defaultdict(list)
        for number, context in contexts.items():
            rows_showing[_letters(context.get(name, ""))].append(number)
        for at, (entry, cell) in enumerate(zip(entries, cells, strict=True)):
            rows = rows_showing.get(_letters(cell), []) if cell else []
            if rows == [entry.number]:
                is_confirmed[at] = True
            elif len(rows) == 1 and entry.number in contexts and not is_number(cell):
                _refuse_other_row(entry, f"the {name} of stream_row {rows[0]:,}")
    return is_confirmed


def _letters(cell: str) -> str:
    return re.sub(r"\s+", "", cell[:1000])


def _refuse_other_row(entry: Entry, found: str) -> None:
    raise ConflictError(
        f"The row with the id {entry.id!r} and the stream_row {entry.number:,} came back with "
        f"{found}. A tool may have numbered the rows anew, or one column was sorted alone, or the "
        "file is of another state. Mend the file, or pass over the spoilt column with --ignore. "
        f"{_NOTHING_STORED}"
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
