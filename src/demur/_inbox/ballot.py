"""One row as it stands for one person: whether they may vote, and which votes they may see."""

from dataclasses import dataclass

from demur._review.votes import NOBODY, Vote, has_voted, person, standing_votes
from demur._stream.entries import Entry
from demur._stream.ledger import Ledger
from demur._stream.repeated_ids import ConflictError


@dataclass(frozen=True)
class Ballot:
    by: str
    entry: Entry
    history: list[Vote]
    is_wanted: bool  # for a dispute or a second opinion

    @classmethod
    def of(cls, ledger: Ledger, by: str, row: int) -> "Ballot | None":
        entry = ledger.entry(row)
        if entry is None or entry.accepted is None:  # it was pruned or withdrawn
            return None
        return cls(by, entry, ledger.votes.histories([row])[row], ledger.votes.is_wanted(row))

    @property
    def has_voted(self) -> bool:
        return has_voted(self.history, self.by)

    @property
    def needs_vote(self) -> bool:
        return (self.entry.is_waiting or self.is_wanted) and not self.has_voted

    @property
    def own_label(self) -> str | None:
        own = [vote.label for vote in self.history if self._is_own(vote)]
        return own[-1] if own else None

    @property
    def revision(self) -> int:
        """A count that grows with each correction of this person's vote, and tells of no other."""
        return sum(self._is_own(vote) or vote.by == NOBODY for vote in self.history)

    @property
    def disputing_votes(self) -> list[dict[str, str]]:
        """The others' votes, if the row is disputed. Only those who have voted on it see them."""
        if not (self.has_voted and self.is_wanted and self.entry.truth is None):
            return []
        others = [vote for vote in standing_votes(self.history) if not self._is_own(vote)]
        return [{"by": vote.by, "label": vote.label} for vote in others]

    def _is_own(self, vote: Vote) -> bool:
        return person(vote.by) == person(self.by)


def require_votable(ballot: Ballot | None) -> Ballot:
    """Return it if the row needs this person's vote or has it, or else refuse."""
    if ballot and (ballot.needs_vote or ballot.has_voted):
        return ballot
    if ballot and ballot.entry.asked:
        settler = ballot.entry.labelled_by or "Someone"
        raise ConflictError(f"{settler} has labelled this row meanwhile.")
    raise ConflictError("This row no longer waits for a label.")
