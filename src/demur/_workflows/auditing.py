"""Join a decisions file with later labels, and choose the rows that may be audited."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._gate.certificate import Certificate
from demur._stream.verdict import RANDOM_SAMPLE, Verdict, sampled_alike
from demur._tables.dataset import Dataset, refuse_repeats
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes, has_label
from demur._tables.results import as_written
from demur._tables.roles import Sheet, assign_roles, check_roles_found
from demur._tables.source import Source
from demur._tables.table import Block

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Decisions:
    names: Labels  # ids, or else row numbers
    has_ids: bool
    label: Labels
    accepted: Mask
    marked: Mask | None


def read_decisions(path: Path, id_column: str | None) -> Decisions:
    (table,) = Inputs([path], None, Source(), None).tables(["label", "accepted", "confidence"])
    columns = {name: table.find(name) for name in ("label", "accepted", "audit")}
    columns["id"] = table.find(id_column or "id")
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
        refuse_repeats(Sheet(table, {}, []), names := as_written(texts["id"]), block.rows)
    marked = truths("audit") if "audit" in texts else None
    return Decisions(names, "id" in texts, as_written(texts["label"]), truths("accepted"), marked)


def labels_for(decisions: Decisions, inputs: Inputs, named: str | None) -> Labels:
    """Return each decision's later label as text, and "" where there is none."""
    source = replace(inputs.source, id=inputs.source.id or "id")
    tables = replace(inputs, source=source).label_tables()
    if named is None and tables[0].find(source.label) is None:
        source = replace(source, label=None)
    sheets, source = assign_roles([], tables, source)
    if decisions.has_ids:
        check_roles_found(sheets, id=source.id)
    texts = Dataset(sheets, {}, ["id", "label"]).whole().texts
    place, labels = sheets[0].table.place, as_written(texts["label"])
    if not decisions.has_ids:
        if len(labels) != len(decisions.names):
            raise ValueError(
                f"The decisions have no id column, so {place} needs a row for each of their "
                f"{len(decisions.names):,} rows, not {len(labels):,}. Or name it with --id."
            )
        return labels
    label_of = dict(zip(as_written(texts["id"]), labels, strict=True))
    strays = label_of.keys() - set(decisions.names)
    if len(strays) == len(label_of):
        raise ValueError(f"{place} has none of the decisions' ids, such as {decisions.names[0]!r}.")
    if strays:
        warnings.warn(
            f"{place} has {len(strays):,} ids that were not decided, such as {min(strays)!r}: "
            "passed over.",
            stacklevel=1,
        )
    return np.array([label_of.get(name, "") for name in decisions.names], dtype=object)


def audited(
    certificate: Certificate, classes: Labels, decisions: Decisions, labels: Labels
) -> tuple[Verdict, str]:
    """Return the verdict, and what it rests on."""
    known, accepted, marked = (
        has_label(labels, classes.tolist()),
        decisions.accepted,
        decisions.marked,
    )
    if known[accepted].all():
        rows, with_referred, basis = known, bool(known.all()), "Every accepted row has a label."
    elif marked is not None:
        rows, with_referred = known & marked, False
        basis = f"It rests on the {rows.sum():,} labelled rows that were marked for audit."
        if others := int((known & accepted & ~marked).sum()):
            basis += f" {others:,} other labels are passed over, as they are no random sample."
        if lacking := int((marked & ~known).sum()):
            basis += (
                f" {lacking:,} marked rows have no label: it assumes that they are like the rest."
            )
    else:
        rows, basis = known, f"No row is marked for audit (predict --audit). {RANDOM_SAMPLE}"
        with_referred = sampled_alike(known, accepted)
    verdict = Verdict.start(certificate, classes, with_referred)
    label = as_classes(decisions.label[rows], classes, " Is this the model that decided?")
    return verdict.update(
        label, as_classes(labels[rows], classes), accepted[rows], decisions.names[rows]
    ), basis
