"""Which row a person gets next. The order must tell neither an audit nor a second opinion."""

import random

from demur._stream.ledger import Ledger
from demur._stream.progress import Progress

_WANTED_FIRST = 0.25  # of the turns go to a dispute or a second opinion, while there is one
_OLDEST_AUDITS = 20  # that are shuffled. More would leave many passed over in the estimate
_NEAR = 50  # rows, within which a referral is as old as an audit


def next_row(ledger: Ledger, progress: Progress, by: str, excluded: list[int]) -> int | None:
    """Return a row that needs this person's vote and is not among `excluded`, if there is one."""
    sources = [_next_waiting, _next_wanted]
    if random.random() < _WANTED_FIRST:
        sources.reverse()
    return next((row for source in sources for row in source(ledger, progress, by, excluded)), None)


def is_finished(progress: Progress) -> bool:
    return bool(progress.review and progress.review.is_done)


def _next_wanted(ledger: Ledger, progress: Progress, by: str, excluded: list[int]) -> list[int]:
    if is_finished(progress):
        return []
    dispute = ledger.votes.next_wanted(by, is_disputed=True, excluded=excluded)
    return dispute or ledger.votes.next_wanted(by, is_disputed=False, excluded=excluded)


def _next_waiting(ledger: Ledger, progress: Progress, by: str, excluded: list[int]) -> list[int]:
    def referrals(after: int, most: int = 1) -> list[int]:
        return ledger.next_waiting(False, after, excluded, most, by)

    if progress.review:  # at random, since a file may be sorted by its score
        return referrals(random.randrange(progress.review.rows)) or referrals(0)
    audits = ledger.next_waiting(True, 0, excluded, _OLDEST_AUDITS, by)
    if not (audits and progress.policy):
        return sorted(audits[:1] + referrals(0))[:1]

    # Audits hold the gate up, so they come soon: shuffled, with as many referrals of their age.
    last = max(audits[-1], audits[0] + _NEAR)
    as_old = [row for row in referrals(audits[0] - _NEAR, len(audits)) if row <= last]
    if len(as_old) == len(audits):  # there may be far more, so take one from beside any audit
        beside = referrals(random.choice(audits) - random.randint(1, _NEAR))
        if beside and beside[0] <= last:
            as_old = beside * len(audits)  # so that it is as likely as all the audits together
    return [random.choice(audits + as_old)]
