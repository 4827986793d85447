"""People's votes on one row, and the label that they settle. Reviews and streams share this."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise
from typing import NamedTuple

from demur._core.options import OptionError, both_spellings
from demur._core.spelling import answer_key, folded, is_text

NOBODY = ""  # the name of a label that came with none
MAX_NAME = 100  # characters
_TO_END_A_DISPUTE = 2  # people who must agree, even where one is enough otherwise


class Vote(NamedTuple):
    by: str
    label: str  # spelt as its class. "" says that the row cannot be told
    weight: int = 1  # people that it counts as: with no name, the `agree` of its time


def checked_name(by: object) -> str:
    """Return a labeller's name, or NOBODY for None."""
    name = NOBODY if by is None else str(by).strip()
    if by is not None and not (0 < len(name) <= MAX_NAME and is_text(name)):
        raise OptionError(f"A name is text of 1 to {MAX_NAME} characters, not {by!r:.40}.", "by")
    return name


def person(name: str) -> str:
    """Return one spelling for Ann and "ann ", who must not count as two people."""
    return folded(name)


def standing_votes(history: Sequence[Vote]) -> list[Vote]:
    """Return each person's last vote, in order. One with no name replaces all before it."""
    latest: dict[str, Vote] = {}
    for vote in history:
        if vote.by == NOBODY:
            latest.clear()
        latest.pop(person(vote.by), None)
        latest[person(vote.by)] = vote
    return list(latest.values())


@dataclass(frozen=True)
class Quorum:
    """How votes settle a row: by the first label that `agree` different people give it.

    >>> votes = [Vote("ann", "cat"), Vote("bob", "dog"), Vote("eve", "dog")]
    >>> [Quorum(agree=1).settled_label(votes[:n]) for n in (1, 2, 3)]
    ['cat', None, 'dog']
    """

    agree: int = 1
    is_free: bool = False  # free answers are stored as typed, so they compare by their keys

    def key(self, label: str) -> str:
        return answer_key(label) if self.is_free else label

    def settled_label(self, history: Sequence[Vote]) -> str | None:
        """Return the row's label, or None while it needs a vote."""
        if len(history) == 1:
            return history[0].label if history[0].weight >= self.agree else None
        votes = self._counted(history)
        needed = max(self.agree, _TO_END_A_DISPUTE) if self._differ(votes) else self.agree
        tally = Counter[str]()
        for vote in votes:
            tally[self.key(vote.label)] += vote.weight
            if tally[self.key(vote.label)] >= needed:
                return vote.label
        return None

    def is_disputed(self, history: Sequence[Vote]) -> bool:
        if len(history) < 2:
            return False
        return self._differ(self._counted(history)) and self.settled_label(history) is None

    def makes_seen(self, history: Sequence[Vote]) -> bool:
        """Whether a row that nobody asked for counts as seen: once it is settled or disputed."""
        return self.settled_label(history) is not None or self.is_disputed(history)

    def _counted(self, history: Sequence[Vote]) -> list[Vote]:
        """Leave out labels with no name from before `agree` rose: any voter may have given them."""
        return standing_votes([v for v in history if v.by != NOBODY or v.weight >= self.agree])

    def _differ(self, votes: list[Vote]) -> bool:
        return len({self.key(vote.label) for vote in votes}) > 1

    def refuse_to_lose_labels(self, histories: Iterable[Sequence[Vote]], agree: int) -> None:
        """Refuse to ask for `agree` people, if that would undo some labels that have no name."""
        higher = replace(self, agree=agree)
        n_lost = sum(self._loses_label(history, higher) for history in histories)
        if n_lost:
            raise ValueError(
                f"The labels of {n_lost:,} rows came with no name, so under a higher "
                f"{both_spellings('agree')} they would count for nobody. First say whose they are: "
                f"give them again, with {both_spellings('by')}. `demur export` writes them. Where "
                "one overruled people's votes, have those people correct them. Nothing was changed."
            )

    def _loses_label(self, history: Sequence[Vote], higher: "Quorum") -> bool:
        """Whether no named person gave the row's label, or a higher quorum settles on another."""
        label = self.settled_label(history)
        if not label or all(vote.by != NOBODY for vote in history):
            return False
        named = standing_votes([vote for vote in history if vote.by != NOBODY])
        has_voter = any(self.key(vote.label) == self.key(label) for vote in named)
        later = higher.settled_label(history)
        return not has_voter or (later is not None and self.key(later) != self.key(label))

    def next_vote(self, history: Sequence[Vote], by: str, label: str) -> Vote | None:
        """Return the vote that a label adds to a row's history, or None if it says nothing new."""
        if by != NOBODY:
            # Also a vote that was overruled is known, so that an old file undoes no correction.
            own = [vote for vote in history if person(vote.by) == person(by)]
            return None if own and own[-1].label == label else Vote(by, label)
        settled = self.settled_label(history)
        if self.agree > 1 and settled is None and not self.is_disputed(history):
            raise ValueError(
                f"A row is settled here by {self.agree} people who agree, so say whose labels "
                f"these are, with {both_spellings('by')}. A label with no name can only correct a "
                "settled row, or end a dispute. No label was recorded."
            )
        return None if label == settled else Vote(NOBODY, label, weight=self.agree)


def has_voted(history: Sequence[Vote], by: str) -> bool:
    return any(person(vote.by) == person(by) for vote in history)


def is_correction(history: Sequence[Vote], by: str) -> bool:
    """Whether a vote under this name replaces an earlier one."""
    return bool(history) and (by == NOBODY or has_voted(history, by))


def blind_pair(history: Sequence[Vote]) -> tuple[Vote, Vote] | None:
    """Return the votes of a row's first two people, before either could know of the other's.

    A label with no name is in no pair, since whoever votes next may have given it.
    """
    for before, vote in pairwise(dropwhile(lambda vote: vote.by == NOBODY, history)):
        if person(vote.by) != person(before.by):
            return None if vote.by == NOBODY else (before, vote)
    return None
