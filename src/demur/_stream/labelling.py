"""Take in labels: late, in any order, of any class, and in place of earlier ones."""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.spelling import MAX_ID, is_text, loosely, matched, meaning, other_spelling
from demur._stream.adaptive import Answer
from demur._stream.ledger import GIVEN_UP, Entry, Ledger
from demur._stream.recall import ConflictError
from demur._stream.sampling import note_strange_labels
from demur._stream.stream import Stream


class UnknownIdError(ValueError):
    pass


def label(
    stream: Stream, names: list[str], labels: list[str], numbers: list[str] | None = None
) -> dict[str, Any]:
    """Return counts and the audit. An empty label gives a row up. A refusal records nothing.

    `numbers` are the rows' numbers in the stream, which tell apart rows that share an id.
    """
    with stream.turn():
        entries = _entries(stream.needed_ledger(), names, numbers or [""] * len(names))
        stream.choose_rows_of_groups()
        ledger, memory = stream.needed_ledger(), stream.now.memory
        by_decider = defaultdict(list)
        for entry, text in _one_each(entries, labels).items():
            by_decider[entry.decider].append((entry, text))
        changed, answers = list[Entry](), list[Answer]()
        for number, pairs in by_decider.items():
            auditor = replace(stream.auditor, number=number)
            classes = list(map(str, auditor.decider.classes.tolist()))
            pairs = _as_classes(pairs, auditor.decider.classes)
            pairs = [(entry, text) for entry, text in pairs if text != entry.truth]
            sql = "UPDATE rows SET truth = ? WHERE number = ?"
            ledger.database.run_for(sql, ((text, entry.number) for entry, text in pairs))
            auditor.after_changes([entry.number for entry, _ in pairs])
            changed += [entry for entry, _ in pairs]
            answers += [_answer(e, text, classes[e.label]) for e, text in pairs if e.chance]
        new = [entry for entry in changed if entry.truth is None]
        audited = sum(bool(e.accepted and (e.asked or e.mark)) for e in new)
        if memory.policy and answers:
            (policy := memory.policy.draft()).learn(answers)
            stream.remember(policy=policy)
        if memory.policy and (unasked := sum(not entry.asked for entry in new)):
            warnings.warn(
                f"{unasked:,} labels are for accepted rows that were not marked for audit. They "
                "are kept, but are no random sample, and so move neither the bound nor the gate.",
                stacklevel=1,
            )
        verdict = stream.auditor.verdict()
        stream.remember(
            labels=memory.labels + len(new),
            waiting=memory.waiting - sum(entry.asked for entry in new),
            refuted=bool(verdict and verdict.broken),
        )
    counts = {"recorded": len(new), "repeated": len(names) - len(changed), "audited": audited}
    return counts | {"audit": verdict and verdict.facts, "corrected": len(changed) - len(new)}


def labels_said(stream: Stream, names: list[str]) -> Labels:
    """Return what the model said of the latest row with each id, or "" if there is none."""
    with stream.turn(write=False):
        ledger = stream.needed_ledger()
        said = {
            entry.id: str(ledger.decider(entry.decider).classes[entry.label])
            for entry in ledger.named(names)
        }
    return np.array([said.get(name, "") for name in names], dtype=object)


def _entries(ledger: Ledger, names: list[str], numbers: list[str]) -> list[Entry]:
    by_id: dict[str | None, list[Entry]] = {}
    for entry in ledger.named(names):
        by_id.setdefault(entry.id, []).append(entry)
    if others := {other_spelling(name) for name in names if name not in by_id} - {*names}:
        for entry in ledger.named(list(others)):
            by_id.setdefault(other_spelling(entry.id or ""), []).append(entry)
    if unknown := list(dict.fromkeys(name for name in names if name not in by_id)):
        more = f", like {len(unknown) - 1:,} more" if unknown[1:] else ""
        raise UnknownIdError(
            f"The id {unknown[0]!r} is unknown{more}: no such row was assessed, or it was pruned. "
            "No label was recorded."
        )
    return [_meant(by_id[name], number) for name, number in zip(names, numbers, strict=True)]


def _meant(namesakes: list[Entry], number: str) -> Entry:
    """Return the row that a label is for, among all that have its id."""
    *earlier, latest = namesakes
    if not earlier:
        return latest
    for entry in namesakes:
        if str(entry.number) == meaning(number) and entry.accepted is not None:
            return entry
    if waiting := [entry for entry in earlier if entry.asked and entry.truth is None]:
        raise ConflictError(
            f"The id {latest.id!r} stands for row {waiting[0].number:,} of the stream, which waits "
            f"for a label, and for row {latest.number:,}. Give `demur label` a file with the "
            "column stream_row, as `demur export` writes it. No label was recorded."
        )
    return latest


def _one_each(entries: list[Entry], labels: list[str]) -> dict[Entry, str]:
    wanted: dict[Entry, str] = {}
    for entry, text in zip(entries, labels, strict=True):
        if len(text) > MAX_ID or not is_text(text):
            raise ValueError(f"Id {entry.id!r}: a label is text of up to {MAX_ID} characters.")
        if wanted.setdefault(entry, text) != text and loosely(wanted[entry]) != loosely(text):
            raise ConflictError(
                f"The id {entry.id!r} comes with two labels, {wanted[entry]!r} and {text!r}."
            )
    return wanted


def _as_classes(pairs: list[tuple[Entry, str]], classes: Any) -> list[tuple[Entry, str]]:
    texts = [text for _, text in pairs if text != GIVEN_UP]
    spelt = {text: str(classes[code]) for text, code in matched(texts, classes).items()}
    note_strange_labels(texts, classes)
    return [(entry, spelt.get(text, text)) for entry, text in pairs]


def _answer(entry: Entry, truth: str, said: str) -> Answer:
    assert entry.chance is not None
    was_wrong = None if entry.truth is None else entry.truth != said
    row = entry.number, entry.score or 0.0, entry.chance, bool(entry.accepted)
    return Answer(*row, was_wrong, truth != said, truth == GIVEN_UP)
