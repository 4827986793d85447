"""Labels as people give them: late, in any order, of any class, and in place of earlier ones."""

from collections import defaultdict

import numpy as np

from demur._core.arrays import Labels
from demur._core.labels import UNLABELLED, class_codes, is_open, note_strange_labels, outcome_codes
from demur._core.spelling import MAX_ID, as_text, is_text, loosely, matched, meaning, other_spelling
from demur._stream.adaptive import Answer
from demur._stream.entries import GIVEN_UP, Entry, answer_from_json, cues_of
from demur._stream.ledger import Ledger
from demur._stream.recall import ConflictError


class UnknownIdError(ValueError):
    pass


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
            raise ValueError(
                f"Id {entry.id!r}: a label is text of up to {MAX_ID} characters, and no NUL."
            )
        if wanted.setdefault(entry, text) != text and loosely(wanted[entry]) != loosely(text):
            raise ConflictError(
                f"The id {entry.id!r} comes with two labels, {wanted[entry]!r} and {text!r}."
            )
    return wanted


def changed_labels(
    ledger: Ledger, ids: list[str], labels: list[str], numbers: list[str] | None
) -> dict[int, dict[Entry, str]]:
    """Return, by version of the model, the rows whose label is new, spelt as that model would."""
    entries = _entries(ledger, ids, numbers or [""] * len(ids))
    by_version: dict[int, dict[Entry, str]] = defaultdict(dict)
    for entry, text in _one_each(entries, labels).items():
        by_version[entry.version][entry] = text
    for version, given in by_version.items():
        classes = ledger.version(version).classes
        texts = [text for text in given.values() if text != GIVEN_UP]
        note_strange_labels(texts, classes)
        spelt = {text: str(classes[code]) for text, code in matched(texts, classes).items()}
        truths = {entry: spelt.get(text, text) for entry, text in given.items()}
        by_version[version] = {
            entry: truth for entry, truth in truths.items() if truth != entry.truth
        }
    return by_version


def truth_classes(truths: dict[Entry, str], classes: Labels) -> dict[Entry, int]:
    """Return the code of each label. That of a right row is the code of its answer."""
    texts = np.array(list(truths.values()), dtype=object)
    if not is_open(classes):
        return dict(zip(truths, class_codes(texts, classes).tolist(), strict=True))
    said, codes = outcome_codes(np.array(list(map(_said, truths)), dtype=object), texts, classes)
    codes = np.where(said == codes, [entry.label for entry in truths], codes)
    return dict(zip(truths, codes.tolist(), strict=True))


def _said(entry: Entry) -> str:
    return as_text(answer_from_json(entry.answer or "", None)["label"])


def answers_to_learn(codes: dict[Entry, int]) -> list[Answer]:
    """Return the labels that an adaptive gate can use: of rows that it asked for or accepted."""
    entries = [entry for entry in codes if entry.chance or entry.accepted]
    return [
        Answer(
            number=entry.number,
            score=entry.score or 0.0,
            keys=keys,
            chance=entry.chance,
            accepted=bool(entry.accepted),
            was_wrong=None if entry.truth is None else entry.truth_class != entry.label,
            is_wrong=codes[entry] != entry.label,
            given_up=codes[entry] == UNLABELLED,
        )
        for entry, keys in zip(entries, cues_of(entries).keys.tolist(), strict=True)
    ]


def labels_said(ledger: Ledger, ids: list[str]) -> Labels:
    """Return what the model said of the latest row with each id, or "" if there is none."""
    said = {entry.id: _said(entry) for entry in ledger.named(ids)}
    return np.array([said.get(name, "") for name in ids], dtype=object)
