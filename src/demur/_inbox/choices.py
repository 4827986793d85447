"""The classes that a reviewer can pick, and those that are on the number keys."""

from collections import defaultdict
from typing import Any

from demur._core.spelling import answer_key
from demur._stream.vocabulary import Vocabulary

_KEYS = "1234567890"


class Choices:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.is_free = vocabulary.class_list.is_free
        self._classes: dict[str, str] = {}
        for label in vocabulary.class_list.names:  # the commonest spelling stays
            self._classes.setdefault(answer_key(label), label)
        self._fixed = sorted(self._classes.values(), key=str.casefold)
        self._instead: dict[str, list[str]] = defaultdict(list)
        for said, truth, _ in vocabulary.confusions:
            self.learn(said, truth)

    @property
    def classes(self) -> list[str]:
        return list(self._classes.values())

    def learn(self, said: str, truth: str) -> None:
        if truth and not self.is_free:
            truth = self._classes.setdefault(answer_key(truth), truth)
            if truth not in (said, *self._instead[said]):
                self._instead[said].append(truth)

    def on_keys(self, likeliest: list[str]) -> list[dict[str, Any]]:
        """Return as many for one row as for any other. `likeliest` is empty if they are hidden.

        A few classes keep their keys from row to row, so that the fingers learn them.
        """
        likeliest = [self._classes.get(answer_key(label), label) for label in likeliest]
        said = likeliest[0] if likeliest else ""
        keys = _KEYS
        if len(self._fixed) > len(_KEYS) or self.is_free:
            ranked = [*likeliest, *self._instead.get(said, []), *self.classes] if likeliest else []
            labels = list(dict.fromkeys(filter(None, ranked)))[: len(_KEYS) - 1]
        else:
            labels = list(dict.fromkeys(filter(None, [*self._fixed, *self.classes, said])))
            if set(self._fixed) <= set(_KEYS):  # a digit is its own key
                keys = "".join(dict.fromkeys([*self._fixed, *_KEYS]))
        return [
            {"key": key, "label": label, "suggested": label == said}
            for key, label in zip(keys, labels, strict=False)
        ]
