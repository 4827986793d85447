"""Bring a file of labels into a stream's state, and take rows out of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.atomic import check_output
from demur._core.spelling import as_text
from demur._stream import records
from demur._stream.labelling import label
from demur._stream.opening import reopened
from demur._stream.refit import conclude, contest, due_lesson
from demur._stream.status import status_of
from demur._tables.dataset import Dataset
from demur._tables.inputs import Inputs
from demur._tables.labels import has_label
from demur._tables.results import Columns, check_results_path, write_results
from demur._tables.roles import assign_roles, check_roles_found
from demur._tables.source import ROLES, Source
from demur._workflows.for_model import Stage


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
    if named is None and has("accepted") is not None and has("confidence") is not None:
        # In a file of decisions, "label" is what the model said.
        others = (source.label if source.label != "label" else None, "truth")
        source = replace(source, label=next((n for n in others if has(n) is not None), None))
        if source.label is None:
            raise ValueError(
                f"{tables[0].place} holds decisions, whose column 'label' is the model's own. Put "
                "the true labels in a column 'truth', or name theirs with --label."
            )
    elif named is None and has(source.label) is None:
        source = replace(source, label=None)
    sheets, source = assign_roles([], tables, source)
    if needs_ids:
        check_roles_found(sheets, id=source.id)
    texts = Dataset(sheets, {}, ROLES, never_empty=["id"]).whole().texts
    return sheets[0].table.place, texts


def label_from_file(
    state: Path, inputs: Inputs, give_up: bool, stage: Stage
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what became of the labels, and the stream's status after them."""
    with reopened(state, write=True) as stream:
        predictor, named = stream.now.models.follower.predictor, inputs.source.label
        place, texts = read_labels(
            inputs.for_model(predictor.source), named, ["id", "stream_row"], True
        )
        known = has_label(texts["label"], predictor.scorer.classes.tolist())
        if not (rows := known | give_up).any():
            raise ValueError(f"{place} has no label: every one is empty or NA.")
        counts = label(
            stream, texts["id"][rows].tolist(), np.where(known, texts["label"], "")[rows].tolist()
        )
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
