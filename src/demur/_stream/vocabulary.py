"""The classes that a ledger knows of, and which of them people put in place of which."""

from collections import Counter
from dataclasses import dataclass

from demur._core.labels import is_open, named_classes
from demur._core.spelling import answer_key, as_text
from demur._stream.ledger import Ledger

_MOST_CLASSES = 5000
_MOST_CONFUSIONS = 20_000
_FREE = 0.3  # of the rows, whose answer no other row has


@dataclass(frozen=True)
class Vocabulary:
    known: list[str]  # the commonest first
    answers: set[str]  # that a model has given, or has as classes
    confusions: list[tuple[str, str, int]]  # what was said, what is true, and how often
    is_free: bool  # answers seldom recur, so they are no classes

    @classmethod
    def of(cls, ledger: Ledger) -> "Vocabulary":
        """Read every row of the ledger, which takes seconds for a million."""
        models = [ledger.version(number).classes for number in ledger.version_numbers()]
        listed = [as_text(label) for classes in models for label in named_classes(classes)]
        closed = [as_text(label) for classes in models if not is_open(classes) for label in classes]
        said = {as_text(label): n for label, n in ledger.count_answers(_MOST_CLASSES)}
        n_lone = sum(count == 1 for count in said.values())
        is_free = is_open(models[-1]) and n_lone > _FREE * sum(said.values())
        recurring = [label for label, count in said.items() if count > is_free]
        confusions = [
            (as_text(answer), truth, count)
            for answer, truth, count in ledger.count_confusions(_MOST_CONFUSIONS)
        ]
        known = list(dict.fromkeys(filter(None, recurring + listed)))
        return cls(known, {*said, *closed}, confusions, is_free)

    @property
    def new_classes(self) -> Counter[str]:
        """The labels that no model has or said, with their counts."""
        known = set(map(answer_key, self.answers))
        counts = Counter[str]()
        for _, truth, count in self.confusions:
            if not self.is_free and answer_key(truth) not in known:
                counts[truth] += count
        return counts
