"""Bring a file of labels into a stream's state, and take rows out of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.atomic import check_output
from demur._core.checks import UNLABELLED
from demur._core.spelling import as_text
from demur._stream import records
from demur._stream.labelling import label, labels_said
from demur._stream.opening import reopened
from demur._stream.refit import conclude, contest, due_lesson
from demur._stream.sampling import class_codes
from demur._stream.status import status_of
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.labels import has_label
from demur._tables.results import Columns, check_results_path, write_results
from demur._tables.roles import Sheet, assign_roles, check_roles_found
from demur._tables.source import ROLES, Source
from demur._workflows.for_model import Stage

_RIVAL = "column "  # the role of another column that could hold the labels
_NARROW_FILE = 20  # columns


def read_labels(
    inputs: Inputs, named: str | None, usual_ids: Sequence[str], needs_ids: bool
) -> tuple[str, dict[str, Labels]]:
    """Return the file's place, and its labels with their ids and groups where it has them."""
    source = replace(inputs.source, id=inputs.source.id or usual_ids[0])
    tables = replace(inputs, source=source).label_tables()
    has = tables[0].find
    if not (inputs.given and inputs.given.id):
        source = replace(
            source, id=next((n for n in (source.id, *usual_ids) if has(n) is not None), source.id)
        )
    if named is None and has(source.label) is None:
        source = replace(source, label=None)
    sheets, source = assign_roles([], tables, source, is_told=named is not None)
    if needs_ids:
        check_roles_found(sheets, id=source.id)
    roles = sheets[0].roles
    # The rows of a ledger's export are told apart by their numbers, also where ids repeat.
    has_numbers = has("stream_row") not in (None, roles.get("id"))
    if has_numbers:
        roles["stream_row"] = has("stream_row") or 0
    rivals = [] if named or len(sheets) > 1 else _rival_columns(sheets[0])
    roles |= {_RIVAL + tables[0].columns[column]: column for column in rivals}
    dataset = Dataset(
        sheets, {}, [*ROLES, *roles], never_empty=["id"], has_unique_ids=not has_numbers
    )
    return sheets[0].table.place, dataset.whole().texts


def _rival_columns(sheet: Sheet) -> list[int]:
    """Return the other columns of a narrow file whose labels are in a column `label`."""
    table = sheet.table
    if table.find("label") != sheet.roles.get("label") or len(table.columns) > _NARROW_FILE:
        return []
    taken = {*sheet.roles.values(), *table.nameless}
    return [column for column in range(len(table.columns)) if column not in taken]


def refuse_echoed_labels(
    place: str, texts: dict[str, Labels], said: Labels, classes: Labels
) -> None:
    """Refuse a column that only repeats what the model `said`, beside one that disputes it."""
    rows = (said != "") & (texts["label"] != "")
    model_codes = class_codes(said[rows], classes)
    if not rows.any() or (class_codes(texts["label"][rows], classes) != model_codes).any():
        return
    for role in (role for role in texts if role.startswith(_RIVAL)):
        codes = class_codes(texts[role][rows], classes)
        answered = codes != UNLABELLED
        names_classes = answered.any() and (codes[answered] < len(classes)).mean() > 0.5
        if names_classes and (codes != model_codes)[answered].any():
            raise ValueError(
                f"{place}: the column 'label' repeats what the model said, and "
                f"{role.removeprefix(_RIVAL)!r} holds other labels. Name the true ones with "
                "--label."
            )


def label_from_file(
    state: Path, inputs: Inputs, give_up: bool, stage: Stage
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what became of the labels, and the stream's status after them."""
    with reopened(state, write=True) as stream:
        predictor = stream.now.models.follower.predictor
        classes = predictor.scorer.classes
        named = inputs.source.label
        inputs = inputs.for_model(predictor.source)
        place, texts = read_labels(inputs, named, ["id", "stream_row"], True)
        if any(role.startswith(_RIVAL) for role in texts):
            refuse_echoed_labels(place, texts, labels_said(stream, texts["id"].tolist()), classes)
        known = has_label(texts["label"], classes.tolist())
        if not (rows := known | give_up).any():
            raise ValueError(f"{place} has no label: every one is empty or NA.")
        labels = np.where(known, texts["label"], "")[rows].tolist()
        numbers = texts["stream_row"][rows].tolist() if "stream_row" in texts else None
        counts = label(stream, texts["id"][rows].tolist(), labels, numbers)
        if lesson := due_lesson(stream):
            stage("The labels are stored. Refitting")
            conclude(stream, lesson, contest(lesson))
        return counts | {"empty": int((~rows).sum())}, status_of(stream)


def export(state: Path, output: Path, labelled: bool, waiting: bool) -> int:
    """Return how many rows were written."""
    if labelled and waiting:
        raise ValueError("Give --labelled or --waiting, not both.")
    check_results_path(output)
    check_output(output, [state])
    n_rows = 0
    with reopened(state, write=False) as stream, stream.turn(write=False):
        ledger, source = (
            stream.needed_ledger(),
            stream.now.models.given_predictor.source or Source(),
        )
        if labelled and not ledger.run("SELECT 1 FROM readings LIMIT 1"):
            raise ValueError(f"{state} holds no readings, so it has nothing to learn from.")
        batches = (
            records.labelled_rows(ledger, source)
            if labelled
            else records.decisions(ledger, source, records.WAITING if waiting else "1")
        )
        # Models may differ in the type of their ids and classes, and a column can have only one.
        mixed = {source.id or "id", source.group or "group", source.label, "label", "truth"}

        def results() -> Iterator[Columns]:
            nonlocal n_rows
            for batch in batches:
                n_rows += len(next(iter(batch.values())))
                yield batch | {
                    name: list(map(as_text, batch[name])) for name in batch.keys() & mixed
                }

        write_results(output, results())
    return n_rows
