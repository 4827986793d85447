"""Join a decisions file with later labels, and audit the bound on them."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.spelling import ids_as_in
from demur._gate.certificate import Certificate
from demur._gate.estimator import predictor_of
from demur._stream.sampling import NO_MARKING, DecidedRows, class_codes, note_strange_labels
from demur._stream.verdict import Verdict, segment_numbers, verdict_on
from demur._tables.dataset import refuse_repeats
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes, has_label
from demur._tables.roles import Sheet
from demur._tables.source import Source
from demur._tables.table import Block
from demur._workflows.for_model import load_fitted
from demur._workflows.labelling import read_labels, refuse_echoed_labels

_READ = ("label", "accepted", "audit", "certificate", "stream_row", "segment", "score")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Decisions:
    names: Labels  # ids, or else row numbers
    has_ids: bool
    label: Labels
    accepted: Mask
    marked: Mask | None
    groups: Labels | None
    segment: Ints
    order: Ints | None  # in which a stream decided them, if that can be trusted
    score: Floats | None


def audit_file(path: Path, decisions: Path, inputs: Inputs) -> Verdict:
    predictor = predictor_of(load_fitted(path))
    if (certificate := predictor.certificate) is None:
        raise ValueError(f"{path} is not certified, so there is no bound to audit.")
    asked, inputs, classes = (
        inputs.source,
        inputs.for_model(predictor.source),
        predictor.scorer.classes,
    )
    is_one_file = inputs.labels and inputs.labels.resolve() == decisions.resolve()
    if is_one_file and asked.label in (None, "label"):
        raise ValueError("The labels are in the decisions file: name their column with --label.")
    decided = _read_decisions(decisions, inputs.source, certificate)
    if asked.id and not decided.has_ids:
        raise ValueError(f"{decisions} has no id column {asked.id!r}.")
    labels, groups = _labels_for(decided, inputs, asked.label, classes)
    groups = groups if decided.groups is None else decided.groups
    if asked.group and groups is None:
        raise ValueError(f"Neither the decisions nor the labels have the column {asked.group!r}.")
    labels = np.where(has_label(labels, classes.tolist()), labels, "")
    note_strange_labels(labels, classes)
    order = np.arange(len(labels)) if decided.order is None else decided.order
    rows = DecidedRows(
        order - order.min() + 1,
        class_codes(decided.label, classes),
        class_codes(labels, classes),
        decided.accepted,
        np.full(len(labels), NO_MARKING) if decided.marked is None else 1 * decided.marked,
        decided.segment,
    )
    said = np.where(
        decided.accepted, decided.label, str(classes[0])
    )  # a referred row may have none
    as_classes(said, classes, " Is this the model that decided?")
    by = np.argsort(order)
    named = decided.names[by], None if groups is None else groups[by]
    score = None if decided.order is None or decided.score is None else decided.score[by]
    return verdict_on(certificate, classes, rows.take(by), *named, score)


def _check_certificate(path: Path, names: Labels | None, certificate: Certificate) -> None:
    if names is None:
        warnings.warn(
            f"{path} has no column 'certificate', so it is taken on trust to be this gate's.",
            stacklevel=1,
        )
    elif others := sorted(set(names.tolist()) - {certificate.id, ""}):
        raise ValueError(
            f"{path} holds decisions of another gate, {listed(others, 3)}, and this model's "
            f"certificate is {certificate.id!r}. Give the model that decided. For a stream that "
            "adapts or has changed its model, use `demur label` and `demur status`."
        )


def _read_decisions(path: Path, source: Source, certificate: Certificate) -> Decisions:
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
        refuse_repeats(Sheet(table, {}, []), names := texts["id"], block.rows)
    _check_certificate(path, texts.get("certificate"), certificate)
    marked, order = truths("audit") if "audit" in texts else None, texts.get("stream_row")
    is_ordered = order is not None and len(
        {n for n in order if n.isdecimal() and len(n) < 16}
    ) == len(order)
    if certificate.segments and "segment" not in texts:
        raise ValueError(f"{path} has no column 'segment', by which this model's bounds go.")
    segment = segment_numbers(certificate, texts.get("segment"), len(block))
    decided = texts["label"], truths("accepted"), marked, texts.get("group"), segment
    numbers = texts["stream_row"].astype(int) if is_ordered else None
    score = pandas.to_numeric(texts["score"], errors="coerce") if "score" in texts else None
    return Decisions(names, "id" in texts, *decided, numbers, score)


def _labels_for(
    decisions: Decisions, inputs: Inputs, named: str | None, classes: Labels
) -> tuple[Labels, Labels | None]:
    """Return each decision's later label and its group as text, or "" where there is none."""
    place, texts = read_labels(inputs, named, ["id"], decisions.has_ids)
    labels, groups = texts["label"], texts.get("group")
    if "stream_row" in texts and "id" in texts and len(set(texts["id"])) < len(labels):
        raise ValueError(
            f"{place} has an id more than once. For a state's rows, use `demur label`."
        )
    if not decisions.has_ids:
        if len(labels) != len(decisions.names):
            raise ValueError(
                f"The decisions have no id column, so {place} needs a row for each of their "
                f"{len(decisions.names):,} rows, not {len(labels):,}. Or name it with --id."
            )
        refuse_echoed_labels(place, texts, decisions.label, classes)
        return labels, groups
    row_of = {name: row for row, name in enumerate(ids_as_in(texts["id"], set(decisions.names)))}
    strays = row_of.keys() - set(decisions.names)
    if len(strays) == len(row_of):
        raise ValueError(f"{place} has none of the decisions' ids, such as {decisions.names[0]!r}.")
    if strays:
        warnings.warn(
            f"{place} has {len(strays):,} ids that were not decided, such as {min(strays)!r}: "
            "passed over.",
            stacklevel=1,
        )
    rows = [row_of.get(name, -1) for name in decisions.names]
    said = np.full(len(labels) + 1, "", dtype=object)
    said[rows] = decisions.label
    refuse_echoed_labels(place, texts, said[:-1], classes)
    return np.append(labels, "")[rows], None if groups is None else np.append(groups, "")[rows]
