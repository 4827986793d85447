"""Segments: kinds of rows that each have a bound of their own. docs/proofs.md has the pool."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.caches import WithoutCaches
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.spelling import as_text, distinct, is_missing, loosely, matched
from demur._core.splits import shuffled_by_content
from demur._gate.spec import GateSpec

# in place of a segment's number
UNSEEN = -1
EMPTY = -2
UNKNOWN_SEGMENT = ""  # a key of `Rows.as_sent`: a segment that the certificate does not know
NO_RULE = -1
_NAMING_SHARE = 1 / 3
_ALWAYS_FEW = 20  # segments
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Segments(WithoutCaches):
    column: str | None
    names: list[str]
    rules: Ints  # the number of each one's rule. Those in the pool share the last
    pooled: Mask
    of_rows: Ints  # the calibration rows' segments
    spent: Mask  # the rows that only said which segments are in the pool

    @classmethod
    def among(
        cls, column: Labels, name: str | None, digests: Ints, truth: Ints, fewest: int
    ) -> "Segments":
        """Return the segments of calibration rows, pooling those that seem to have under `fewest`.

        Their errors play no part in that.
        """
        names, of_rows = _named(column)
        # The pool is picked on some rows and tested on the others. Picked on all of them, it
        # would be full of rare segments that are seen once and will hardly come again.
        naming = np.zeros(len(of_rows), dtype=bool)
        naming[shuffled_by_content(digests, of_rows, truth)[: int(_NAMING_SHARE * len(naming))]] = (
            True
        )
        counts = np.bincount(of_rows[naming & (of_rows >= 0)], minlength=len(names))
        small = counts < _NAMING_SHARE * fewest
        small &= small.sum() > 1  # one alone loses nothing by being tested alone
        pooled = small & (counts > 0)
        rules = np.cumsum(~small) - 1
        rules = np.where(small, np.where(pooled, (~small).sum(), NO_RULE), rules)
        return cls(
            name, names, rules, pooled, of_rows, naming & np.r_[small, False, False][of_rows]
        )

    def take(self, rows: Ints) -> "Segments":
        return replace(self, of_rows=self.of_rows[rows], spent=self.spent[rows])

    @property
    def n_rules(self) -> int:
        return int(self.rules.max()) + 1

    def rules_of(self, numbers: Ints) -> Ints:
        return np.asarray(np.r_[self.rules, NO_RULE, NO_RULE][numbers])

    @cached_property
    def tested_under(self) -> Ints:
        return np.where(self.spent, NO_RULE, self.rules_of(self.of_rows))

    @cached_property
    def _words(self) -> Labels:
        return np.array([*self.names, "", ""], dtype=object)

    def names_of(self, numbers: Ints) -> Labels:
        return np.asarray(self._words[numbers])

    def numbers(self, column: Labels) -> Ints:
        values, places = distinct(column)
        texts = list(map(as_text, values))
        number_of = matched(texts, self.names) | {"": EMPTY}
        for value, text in zip(values, texts, strict=True):
            if (
                text
                and text in number_of
                and isinstance(value, str)
                and value != (name := self.names[number_of[text]])
            ):
                warn(f"The segment {value!r} is taken as {name!r}.", stacklevel=5)
        if unseen := sorted({text[:40] for text in texts if text not in number_of}):
            warn(
                f"The segment {listed(unseen)} was not among the calibration rows, so its rows are "
                f"referred. They had {listed(self.names)}.",
                stacklevel=5,
            )
        return np.array([number_of.get(text, UNSEEN) for text in texts], dtype=int)[places]


def check_segments(column: Labels, spec: GateSpec) -> None:
    if spec.max_referred:
        raise ValueError("max_referred earns one bound for all rows, so it takes no segment.")
    names = {value for value in distinct(column)[0] if not is_missing(value) and value != ""}
    if len(names) > max(len(column) / 2, _ALWAYS_FEW):
        raise ValueError(
            f"The segment takes {len(names):,} values in {len(column):,} rows, like an id or a "
            "measurement. Each segment needs dozens of rows for a bound of its own: name a column "
            "with few values, such as a site, or cut this one into ranges."
        )
    if not names or max(len(str(name)) for name in names) > _LONGEST_NAME:
        raise ValueError(f"Segments need names, of 1 to {_LONGEST_NAME} characters.")


def _named(column: Labels) -> tuple[list[str], Ints]:
    values, places = distinct(column)
    texts = list(map(as_text, values))
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(places).tolist(), strict=True):
        counts[text] += count
    if n_empty := counts.pop("", 0):
        warn(f"{n_empty:,} rows have no segment, and certify nothing.", stacklevel=6)
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        name = usual.setdefault(loosely(text), text)
        if name != text:
            warn(f"The segment {text!r} is taken as {name!r}.", stacklevel=6)
    number = {word: at for at, word in enumerate(sorted(usual))}
    names = [usual[word] for word in number]
    return names, np.array([number.get(loosely(text), EMPTY) for text in texts])[places]
