"""Settled labels: how they are stored, and passed on to the audit, the policy or the review."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Labels
from demur._core.class_list import ClassList
from demur._core.labels import UNLABELLED, outcome_codes
from demur._stream.adaptive import Feedback
from demur._stream.auditor import Auditor
from demur._stream.entries import Entry, cues_of
from demur._stream.held_rows import refer_labelled_rows
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.reviewing import count_labels_in_review


class Settled(NamedTuple):
    truth: str | None  # None if the row needs another vote
    by: str | None = None  # whose vote settled it


def store_labels(progress: Progress, ledger: Ledger, changes: Mapping[Entry, Settled]) -> Progress:
    """Store each row's new truth, and count it. The entries are as they were before."""
    truths = {entry: settled.truth for entry, settled in changes.items()}
    feedback = _store_truths(ledger, truths)
    now = time.time()
    ledger.store_labellers(
        (by, None if truth is None else now, entry.number) for entry, (truth, by) in changes.items()
    )
    if progress.review:
        return count_labels_in_review(progress, ledger, truths)

    if feedback and progress.policy:
        policy = progress.policy.draft()
        policy.learn(feedback)
        progress = progress.with_policy(policy)
    progress = refer_labelled_rows(progress, ledger, [entry for entry in truths if entry.is_held])
    # A row's change is 1 if it got its label, -1 if it lost it, and 0 for a correction.
    change = {e: (truth is not None) - (e.truth is not None) for e, truth in truths.items()}
    n_more_labelled = sum(change.values())
    n_fewer_waiting = sum(change[entry] for entry in change if entry.asked or entry.is_held)
    return progress.after_labels(n_more_labelled, n_fewer_waiting)


def _store_truths(ledger: Ledger, truths: Mapping[Entry, str | None]) -> list[Feedback]:
    """Store truths with their codes, bring the audit up to them, and return the policy's part."""
    class_list = ledger.class_list()
    by_version: dict[int, dict[Entry, str | None]] = defaultdict(dict)
    for entry, truth in truths.items():
        by_version[entry.version][entry] = truth
    feedback = []
    for version, given in by_version.items():
        model = ledger.version(version)
        told = {entry: truth for entry, truth in given.items() if truth is not None}
        codes = dict.fromkeys(given) | _truth_codes(told, model.classes, class_list)
        ledger.set_truths((given[entry], code, entry.number) for entry, code in codes.items())
        Auditor(ledger, version).reseal_blocks_of([entry.number for entry in given])
        if model.adaptive:
            feedback += _feedback(codes)
    return feedback


def _truth_codes(
    truths: dict[Entry, str], classes: Labels, class_list: ClassList
) -> dict[Entry, int]:
    """Return the code of each label. That of a right row is the code of its answer."""
    texts = np.array(list(truths.values()), dtype=object)
    answers = np.array([entry.answer for entry in truths], dtype=object)
    said, codes = outcome_codes(answers, texts, classes, class_list)
    is_right = (said == codes) & (texts != "")
    codes = np.where(is_right, [entry.label for entry in truths], codes)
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
