"""Read back the file that `demur predict` wrote, and join it with later labels."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.class_list import ClassList
from demur._core.notes import warn
from demur._core.spelling import ids_as_in, texts_of
from demur._data.source import Source
from demur._files.dataset import one_label_each, refuse_repeats
from demur._files.inputs import Inputs
from demur._files.later_labels import LabelFile, read_labels
from demur._files.roles import Sheet
from demur._files.table import Block, Table

_READ = ("label", "accepted", "audit", "certificate", "stream_row", "segment", "score")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Decisions:
    table: Table
    names: Labels  # ids, or else row numbers
    has_ids: bool
    label: Labels
    accepted: Mask
    marked: Mask | None
    groups: Labels | None
    segment: Labels | None
    order: Ints | None  # in which a stream decided them, if that can be trusted
    score: Floats | None


def _check_certificate(path: Path, names: Labels | None, certificate: str) -> None:
    if names is None:
        warn(f"{path} has no column 'certificate', so it is taken on trust to be this gate's.")
    elif others := sorted(set(names.tolist()) - {certificate, ""}):
        raise ValueError(
            f"{path} holds decisions of another gate, {listed(others, 3)}, and this model's "
            f"certificate is {certificate!r}. Give the model that decided. For a stream that "
            "adapts or has changed its model, use `demur label` and `demur status`."
        )


def read_decisions(path: Path, source: Source, certificate: str) -> Decisions:
    """Read a file of decisions, which the gate with the id `certificate` should have made."""
    import pandas

    (table,) = Inputs([path], None, Source(), None).tables(["label", "accepted", "confidence"])
    columns = {name: table.find(name) for name in _READ}
    columns |= {"id": table.find(source.id or "id"), "group": table.find(source.group)}
    columns |= {name: None for name in _READ[3:] if columns[name] == columns["id"]}
    for needed in ("label", "accepted"):
        if columns[needed] is None:
            raise ValueError(
                f"{path} has no column {needed!r}. Give the file that `demur predict` wrote with "
                "a certified model."
            )
    present = {name: at for name, at in columns.items() if at is not None}
    block = Block.joined(list(table.read([], list(present.values()))))
    texts = dict(zip(present, block.texts.T, strict=True))

    def truths(name: str) -> Mask:
        for row, text in zip(block.rows, texts[name], strict=True):
            if text.lower() not in _TRUTH:
                raise ValueError(
                    f"{path}, row {row}, column {name}: {text!r} is not True or False."
                )
        return np.array([_TRUTH[text.lower()] for text in texts[name]])

    names = np.arange(1, len(block) + 1).astype(str)
    if "id" in texts:
        names = texts["id"]
        refuse_repeats(Sheet(table, {}, []), names, block.rows)
    _check_certificate(path, texts.get("certificate"), certificate)
    return Decisions(
        table=table,
        names=names,
        has_ids="id" in texts,
        marked=truths("audit") if "audit" in texts else None,
        label=texts["label"],
        accepted=truths("accepted"),
        groups=texts.get("group"),
        segment=texts.get("segment"),
        order=_order(texts["stream_row"]) if "stream_row" in texts else None,
        score=pandas.to_numeric(texts["score"], errors="coerce") if "score" in texts else None,
    )


def _order(stream_rows: Labels) -> Ints | None:
    numbers = {text for text in stream_rows if text.isdecimal() and len(text) < 16}
    return stream_rows.astype(int) if len(numbers) == len(stream_rows) else None


def labels_for(
    decisions: Decisions, inputs: Inputs, named: str | None, class_list: ClassList
) -> tuple[Labels, Labels | None]:
    """Return each decision's later label and its group as text, or "" where there is none."""
    file = read_labels(inputs, named).out_of_lists([*class_list.names, *decisions.label])
    keys = decisions.names if decisions.has_ids else None
    lacks_ids = keys is None or file.ids is None
    if lacks_ids and decisions.order is not None and file.stream_rows is not None:
        keys = texts_of(decisions.order)
        file = replace(file, ids=file.stream_rows, stream_rows=None)
    if keys is not None:
        file = _one_row_for_each_id(file)
        rows = _rows_by_id(file, keys)
    elif len(file.labels) == len(decisions.names):
        _refuse_other_order(file, decisions.table)
        rows = list(range(len(file.labels)))
    else:
        raise ValueError(
            f"The decisions have no id column, so {file.place} needs a row for each of their "
            f"{len(decisions.names):,} rows, not {len(file.labels):,}. Or name it with --id."
        )
    answers = np.full(len(file.labels) + 1, "", dtype=object)
    answers[rows] = decisions.label
    file.check_nothing_passed_over(answers[:-1], class_list, known=(), is_named=bool(named))
    groups = None if file.groups is None else np.append(file.groups, "")[rows]
    return np.append(file.labels, "")[rows], groups


def _refuse_other_order(file: LabelFile, decided: Table) -> None:
    """Refuse to pair rows by position, if a column of both files has its cells in two orders."""
    for name, theirs in file.others.items():
        if (column := decided.find(name)) is None or name in _READ:
            continue
        ours = Block.joined(list(decided.read([], [column]))).texts[:, 0].tolist()
        if ours != theirs.tolist() and sorted(ours) == sorted(theirs):
            raise ValueError(
                f"{decided.place} and {file.place} have the same values of {name!r} in different "
                f"rows, so their rows cannot be paired by position. Join them with --id {name}."
            )


def _one_row_for_each_id(file: LabelFile) -> LabelFile:
    if file.ids is None:
        raise ValueError(f"{file.place} has no column of ids. Name it with --id.")
    if file.stream_rows is not None and len(set(file.ids)) < len(file.ids):
        raise ValueError(
            f"{file.place} has an id more than once. For a state's rows, use `demur label`."
        )
    return file.take(one_label_each(file.place, file.ids, file.labels, file.rows))


def _rows_by_id(file: LabelFile, ids: Labels) -> list[int]:
    """Return the file's row for each of these ids, or -1."""
    assert file.ids is not None
    row_of = {name: row for row, name in enumerate(ids_as_in(file.ids, set(ids)))}
    unknown = row_of.keys() - set(ids)
    if len(unknown) == len(row_of):
        raise ValueError(f"{file.place} has none of the decisions' ids, such as {ids[0]!r}.")
    if unknown:
        warn(
            f"{file.place} has {len(unknown):,} ids that were not decided, such as "
            f"{min(unknown)!r}: passed over."
        )
    return [row_of.get(name, -1) for name in ids]
