"""Take in labels: late, in any order, of any class, and in place of earlier ones."""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

from demur._core.spelling import MAX_ID, is_text, loosely, matched, other_spelling
from demur._stream.adaptive import Answer
from demur._stream.ledger import GIVEN_UP, Entry, Ledger
from demur._stream.recall import ConflictError
from demur._stream.sampling import note_strange_labels
from demur._stream.stream import Stream


class UnknownIdError(ValueError):
    pass


def label(stream: Stream, names: list[str], labels: list[str]) -> dict[str, Any]:
    """Return counts and the audit. An empty label gives a row up. A refusal records nothing."""
    wanted = _one_each(names, labels)
    with stream.turn():
        ledger, memory = stream.needed_ledger(), stream.now.memory
        latest = _latest(ledger, list(wanted))
        by_decider = defaultdict(list)
        for name, text in wanted.items():
            by_decider[latest[name].decider].append((latest[name], text))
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


def _latest(ledger: Ledger, names: list[str]) -> dict[str | None, Entry]:
    latest = {entry.id: entry for entry in ledger.named(names)}
    if others := {other_spelling(name) for name in names if name not in latest}:
        latest |= {other_spelling(own.id or ""): own for own in ledger.named([*others - {*names}])}
    if unknown := [name for name in names if name not in latest]:
        more = f", like {len(unknown) - 1:,} more" if unknown[1:] else ""
        raise UnknownIdError(
            f"The id {unknown[0]!r} is unknown{more}: no such row was assessed, or it was pruned. "
            "No label was recorded."
        )
    return latest


def _one_each(names: list[str], labels: list[str]) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for name, text in zip(names, labels, strict=True):
        if len(text) > MAX_ID or not is_text(text):
            raise ValueError(f"Id {name!r}: a label is text of up to {MAX_ID} characters.")
        if wanted.setdefault(name, text) != text and loosely(wanted[name]) != loosely(text):
            raise ConflictError(
                f"The id {name!r} comes with two labels, {wanted[name]!r} and {text!r}."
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
