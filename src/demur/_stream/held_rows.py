"""Held rows: those that came while labels were overdue. They are decided in place, later."""

from collections.abc import Sequence

from demur._core.arrays import row_blocks
from demur._gate.scorer import REASONS, Referral
from demur._stream.adaptive import HELD, Admitted
from demur._stream.auditor import Auditor
from demur._stream.entries import Entry, cues_of
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress

_BLOCK = 1000  # rows are read until the gate holds again, which may be soon


def decide_held_rows(progress: Progress, auditor: Auditor, held: Sequence[Entry]) -> Progress:
    """Decide held rows that have come again, as far as the labels allow, and store them."""
    if not (held and progress.policy) or progress.is_stopped:
        return progress
    policy = progress.policy.draft()
    # A certificate's promises are audited on a sample at one rate, whatever the balance.
    mark_rate = policy.balance.audit if auditor.promises else None
    decided = []
    for block in row_blocks(len(held), _BLOCK):
        if policy.is_holding:
            break
        decided += _as_admitted(held[block], policy.decide(cues_of(held[block])), mark_rate)
    progress = _store_decided_rows(progress.with_policy(policy), auditor.ledger, decided)
    auditor.ledger.drop_readings([entry.number for entry in decided if not entry.asked])
    auditor.reseal_blocks_of([entry.number for entry in decided])
    return progress


def _as_admitted(held: Sequence[Entry], admitted: Admitted, mark_rate: float | None) -> list[Entry]:
    """Return the entries as the gate has decided them, up to the first that it still holds."""
    drawn = admitted.audited if mark_rate is None else admitted.coin <= mark_rate
    columns = admitted.referral, admitted.audited, admitted.chance_if_asked, drawn
    decided = []
    for entry, why, audited, chance, is_drawn in zip(
        held, *(column.tolist() for column in columns), strict=True
    ):
        if why == HELD:
            break
        accepted = why == Referral.NONE
        entry = entry.with_columns(accepted=accepted, why_referred=REASONS[why], audit=audited)
        entry = entry._replace(
            accepted=accepted,
            asked=audited or not accepted,
            mark=int(accepted and is_drawn),
            chance=chance,
        )
        decided.append(entry)
    return decided


def refer_labelled_rows(progress: Progress, ledger: Ledger, held: Sequence[Entry]) -> Progress:
    """Store held rows as referred for good, since a person has labelled them."""
    why = REASONS[Referral.LABELLED]
    referred = [entry.with_columns(why_referred=why)._replace(asked=True) for entry in held]
    return _store_decided_rows(progress, ledger, referred)


def _store_decided_rows(progress: Progress, ledger: Ledger, decided: list[Entry]) -> Progress:
    ledger.decide_again(decided)
    reasons = [entry.columns["why_referred"] for entry in decided]
    return progress.after_release(reasons, n_asked=sum(entry.asked for entry in decided))
