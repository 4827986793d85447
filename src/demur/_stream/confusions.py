"""The classes that a ledger knows of, and which of them people put in place of which."""

from collections import Counter
from dataclasses import dataclass

from demur._core.class_list import ClassList
from demur._core.spelling import as_text
from demur._stream.ledger import Ledger

_MOST_CONFUSIONS = 20_000


@dataclass(frozen=True)
class ClassConfusions:
    class_list: ClassList
    added: list[str]  # the classes of the list that only labels have brought
    pairs: list[tuple[str, str, int]]  # what was said, what is true, and how often

    @classmethod
    def of(cls, ledger: Ledger) -> "ClassConfusions":
        pairs = [
            (as_text(answer), truth, count)
            for answer, truth, count in ledger.count_confusions(_MOST_CONFUSIONS)
        ]
        return cls(ledger.class_list(), ledger.votes.added_classes(), pairs)

    @property
    def new_classes(self) -> Counter[str]:
        """The added classes with which people have corrected the model, and how often."""
        added = set(self.added)
        counts = Counter[str]()
        for _, truth, count in self.pairs:
            if truth in added:
                counts[truth] += count
        return counts
