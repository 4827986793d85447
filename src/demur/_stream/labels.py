"""Labels as people give them: late, in any order, of any class, and in place of earlier ones."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from demur._core.arrays import Labels
from demur._core.labels import UNLABELLED, labels_as_classes, outcome_codes
from demur._core.spelling import MAX_ID, is_text, loosely, meaning, other_spelling
from demur._stream.adaptive import Feedback
from demur._stream.auditor import Auditor
from demur._stream.entries import Entry, ModelVersion, cues_of
from demur._stream.holding import refer_labelled_rows
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.repeated_ids import ConflictError
from demur._stream.reviewing import count_labels_in_review

T = TypeVar("T")


class UnknownIdError(ValueError):
    pass


def _entries(ledger: Ledger, names: list[str], numbers: list[str]) -> list[Entry]:
    by_id: dict[str | None, list[Entry]] = {}
    for entry in ledger.entries_with(names):
        by_id.setdefault(entry.id, []).append(entry)
    if others := {other_spelling(name) for name in names if name not in by_id} - {*names}:
        for entry in ledger.entries_with(list(others)):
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
) -> dict[Entry, str]:
    """Return the rows whose label is new, spelt as their model would."""
    entries = _entries(ledger, ids, numbers or [""] * len(ids))
    changed: dict[Entry, str] = {}
    for version, given in _by_version(_one_each(entries, labels)).items():
        model = ledger.version(version)
        texts = np.array(list(given.values()), dtype=object)
        truths = dict(
            zip(given, labels_as_classes(texts, model.class_list, model.classes), strict=True)
        )
        changed |= {entry: truth for entry, truth in truths.items() if truth != entry.truth}
    return changed


def _by_version(truths: Mapping[Entry, T]) -> dict[int, dict[Entry, T]]:
    by_version: dict[int, dict[Entry, T]] = defaultdict(dict)
    for entry, truth in truths.items():
        by_version[entry.version][entry] = truth
    return by_version


def store_labels(
    progress: Progress, ledger: Ledger, truths: Mapping[Entry, str | None], by: str | None
) -> Progress:
    """Store labels, and pass them on to the audit and the policy. None takes a label back."""
    feedback = []
    for version, given in _by_version(truths).items():
        model = ledger.version(version)
        told = {entry: truth for entry, truth in given.items() if truth is not None}
        codes = dict.fromkeys(given) | _truth_classes(told, model)
        ledger.set_truths((given[entry], code, entry.number) for entry, code in codes.items())
        Auditor(ledger, version).reseal_blocks_of([entry.number for entry in given])
        if model.adaptive:
            feedback += _feedback(codes)
    ledger.sign_labels([e.number for e in truths if truths[e] is not None], by, time.time())
    ledger.sign_labels([e.number for e in truths if truths[e] is None], None, None)
    if progress.review:
        return count_labels_in_review(progress, ledger, dict(truths))

    if feedback and progress.policy:
        policy = progress.policy.draft()
        policy.learn(feedback)
        progress = progress.with_policy(policy)
    progress = refer_labelled_rows(progress, ledger, [entry for entry in truths if entry.is_held])
    new = [entry for entry in truths if entry.truth is None]
    n_taken_back = list(truths.values()).count(None)
    n_awaited = sum(entry.asked or entry.is_held for entry in new)
    return progress.after_labels(len(new) - n_taken_back, n_awaited - n_taken_back)


def _truth_classes(truths: dict[Entry, str], model: ModelVersion) -> dict[Entry, int]:
    """Return the code of each label. That of a right row is the code of its answer."""
    texts = np.array(list(truths.values()), dtype=object)
    answers = np.array([entry.answer for entry in truths], dtype=object)
    said, codes = outcome_codes(answers, texts, model.classes, model.class_list)
    codes = np.where(said == codes, [entry.label for entry in truths], codes)
    return dict(zip(truths, codes.tolist(), strict=True))


def _feedback(codes: dict[Entry, int | None]) -> list[Feedback]:
    """Return the labels that an adaptive gate can use: of rows that it asked for or accepted."""
    entries = [entry for entry in codes if entry.chance or entry.accepted]
    return [
        Feedback(
            number=entry.number,
            score=entry.score or 0.0,
            keys=keys,
            chance=entry.chance,
            accepted=bool(entry.accepted),
            was_wrong=None if entry.truth is None else entry.truth_class != entry.label,
            is_wrong=None if codes[entry] is None else codes[entry] != entry.label,
            given_up=codes[entry] == UNLABELLED,
        )
        for entry, keys in zip(entries, cues_of(entries).keys.tolist(), strict=True)
    ]


def labels_said(ledger: Ledger, ids: list[str]) -> Labels:
    """Return what the model said of the latest row with each id, or "" if there is none."""
    said = {entry.id: entry.answer for entry in ledger.entries_with(ids)}
    return np.array([said.get(name, "") for name in ids], dtype=object)
