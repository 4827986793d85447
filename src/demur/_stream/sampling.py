"""Which decided rows an audit may count: a random sample, with one row of each group."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import repeat

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.spelling import matched

UNLABELLED = -1
NO_MARKING = -1


def public_draws(names: Iterable[object], seed: int) -> Floats:
    """Return a uniform number for each row, which its name and the seed alone decide."""
    digests = (blake2b(f"{seed} {name}".encode(), digest_size=8).digest() for name in names)
    return np.asarray(np.frombuffer(b"".join(digests), dtype="<u8") / 2.0**64)


def class_codes(labels: Labels, classes: Labels) -> Ints:
    """Return the codes of labels in text. A class that the model lacks comes after all others."""
    code_of = matched(texts := labels.tolist(), classes) | {"": UNLABELLED}
    return np.fromiter(map(code_of.get, texts, repeat(len(classes))), int, len(texts))


def note_strange_labels(labels: Iterable[str], classes: Labels) -> None:
    given = list(set(labels) - {""})
    if strange := sorted(text[:40] for text in set(given) - set(matched(given, classes))):
        warnings.warn(
            f"The label {listed(strange)} is none of the model's classes, so its rows count as "
            "wrong. If it is misspelt, label them again.",
            stacklevel=1,
        )


@dataclass(frozen=True)
class DecidedRows:
    """Rows of one certificate, in an order that does not depend on how they turned out."""

    position: Ints  # from 1, rising
    label: Ints
    truth: Ints
    accepted: Mask
    mark: Ints  # 1 or 0 where accepted rows were marked at random, else NO_MARKING
    segment: Ints  # among the certificate's, and negative for none

    def take(self, rows: Ints | Mask) -> "DecidedRows":
        return DecidedRows(*(column[rows] for column in vars(self).values()))

    def sampled(self) -> Mask:
        """Return the marked rows, and referred rows at the same rate, those with labels first."""
        labelled, referred = self.truth != UNLABELLED, np.flatnonzero(~self.accepted)
        sample = self.accepted & np.where(self.mark == NO_MARKING, labelled, self.mark == 1)
        if not self.accepted.any():
            return np.asarray(labelled)
        luck = np.random.default_rng(0).random(len(referred)) + ~labelled[referred]
        n_referred = -(-len(referred) * sample.sum() // self.accepted.sum())
        sample[referred[np.argsort(luck)[:n_referred]]] = True
        return np.asarray(sample)

    def sample(self, groups: Labels | None, priority: Floats) -> "DecidedRows":
        """Keep the sampled rows, and of a group only the first by priority.

        A row with no group could be of any.
        """
        rows = (order := np.argsort(priority))[self.take(order).sampled()]
        if groups is not None:
            rows = rows[groups[rows] != ""]
            rows = rows[np.unique(groups[rows], return_index=True)[1]]
        kept = self.take(np.sort(rows))
        return replace(kept, mark=np.ones_like(kept.mark))
