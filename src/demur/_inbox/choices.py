"""The classes that a row's card offers. Unless asked to, they do not tell what the model said."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from demur._core.class_list import ClassList
from demur._inbox.keys import DIGITS, hotkeys_of, in_counting_order
from demur._stream.entries import N_LIKELIEST

Confusions = Sequence[tuple[str, str, int]]  # what was said, what is true, and how often


class Choices:
    """A few classes are all offered, each on a key of its own. Of many, some likely ones are."""

    def __init__(self, class_list: ClassList, added: list[str], confusions: Confusions) -> None:
        self.class_list = class_list
        self._added = added
        self._listed = in_counting_order(list(set(class_list.names) - set(added)))
        self._instead: dict[str, list[str]] = defaultdict(list)
        for said, truth, _ in confusions:
            self._instead[said].append(truth)
        self._beginning_with: dict[str, set[str]] = defaultdict(set)
        for name in class_list.names:
            self._beginning_with[name[:1]].add(name)
        self.are_many = len(self._listed) > len(DIGITS) and not class_list.is_free
        self._family_of = _families(self._listed, confusions) if self.are_many else {}

    def offered(self, likeliest: list[str], suggests: bool) -> list[dict[str, Any]]:
        """Return a row's buttons. `likeliest` begins with the model's answer."""
        said = likeliest[0]
        if self.class_list.is_free:  # no digit, since one may begin the right answer
            return [{"key": "Enter", "label": said, "suggested": True}] if said else []
        later = []
        if not self.are_many:
            labels = self._listed
            later = self._added[: len(DIGITS)]
            if suggests and said and said not in (*labels, *later):
                later.append(said)
        elif suggests:
            ranked = [*likeliest, *self._instead.get(said, []), *self._listed[: len(DIGITS)]]
            labels = list(dict.fromkeys(filter(None, ranked)))[: len(DIGITS) - 1]
        else:
            labels = self._hiding_the_answer(likeliest)
        keys = hotkeys_of(labels, later)
        return [
            {
                "key": self._unless_it_begins_another(keys.get(label), label),
                "label": label,
                "suggested": suggests and label == said,
            }
            for label in (*labels, *later)
        ]

    def _hiding_the_answer(self, likeliest: list[str]) -> list[str]:
        """Return classes that would be the same if the model had said any other of them."""
        ranked = [label for label in dict.fromkeys(likeliest) if label in self._family_of]
        if len(ranked) == N_LIKELIEST:
            return in_counting_order(ranked)
        if ranked:
            return self._family_of[ranked[0]]
        near = bisect_left(self._listed, likeliest[0].casefold(), key=str.casefold)
        return self._family_of[self._listed[near - 1]]

    def _unless_it_begins_another(self, key: str | None, label: str) -> str | None:
        """Whoever types 10 must not save 1. Such a digit begins a search."""
        return None if key is None or self._beginning_with[key] - {label} else key


def _families(names: list[str], confusions: Confusions) -> dict[str, list[str]]:
    """Part the classes into fixed groups, of those that are confused or else are near by name."""
    confused: dict[str, Counter[str]] = defaultdict(Counter)
    for said, truth, count in confusions:
        confused[said][truth] += count
        confused[truth][said] += count
    left = set(names)
    by_name = (name for name in names if name in left)
    family_of = {}
    for n_families_left in range(len(names) // N_LIKELIEST, 0, -1):
        family = []
        ties = Counter[str]()
        for _ in range(len(left) // n_families_left):
            closest = (name for name, _ in ties.most_common() if name in left)
            name = next(closest, None) or next(by_name)
            left.remove(name)
            family.append(name)
            ties.update(confused[name])
        family_of.update(dict.fromkeys(family, in_counting_order(family)))
    return family_of
