"""Held rows: those that came while labels were overdue. They are decided in place, later."""

from collections import Counter
from collections.abc import Sequence

from demur._core.arrays import row_blocks
from demur._gate.scorer import REASONS, Referral
from demur._stream.adaptive import HELD, Admitted
from demur._stream.auditor import Auditor
from demur._stream.entries import Entry, answered, cues_of
from demur._stream.ledger import Ledger
from demur._stream.state import StreamState

_BLOCK = 1000  # rows are read until the gate holds again, which may be soon


def released(state: StreamState, auditor: Auditor, held: Sequence[Entry]) -> StreamState:
    """Decide held rows that have come again, as far as the labels allow."""
    if not (held and state.progress.policy) or state.progress.is_stopped:
        return state
    policy = state.progress.policy.draft()
    # Other promises are audited on a sample at one rate, whatever the balance.
    mark_rate = policy.balance.audit if auditor.promises else None
    decided = []
    for block in row_blocks(len(held), _BLOCK):
        if policy.is_holding:
            break
        decided += _decided(held[block], policy.decide(cues_of(held[block])), mark_rate)
    state = _no_longer_held(state.having(policy=policy), auditor.ledger, decided)
    auditor.ledger.drop_readings([entry.number for entry, _ in decided if not entry.asked])
    auditor.after_changes([entry.number for entry, _ in decided])
    return state


def _decided(
    held: Sequence[Entry], admitted: Admitted, mark_rate: float | None
) -> list[tuple[Entry, int]]:
    drawn = admitted.audited if mark_rate is None else admitted.coin <= mark_rate
    columns = admitted.referral, admitted.audited, admitted.chance_if_asked, drawn
    decided = []
    for entry, why, audited, chance, is_drawn in zip(
        held, *(column.tolist() for column in columns), strict=True
    ):
        if why == HELD:
            break
        accepted = why == Referral.NONE
        entry = answered(entry, accepted=accepted, why_referred=REASONS[why], audit=audited)
        entry = entry._replace(
            accepted=accepted,
            asked=audited or not accepted,
            mark=int(accepted and is_drawn),
            chance=chance,
        )
        decided.append((entry, why))
    return decided


def labelled_instead(state: StreamState, ledger: Ledger, held: Sequence[Entry]) -> StreamState:
    """A held row that a person labels is referred for good."""
    why = Referral.LABELLED
    referred = [answered(entry, why_referred=REASONS[why])._replace(asked=True) for entry in held]
    return _no_longer_held(state, ledger, [(entry, why) for entry in referred])


def _no_longer_held(
    state: StreamState, ledger: Ledger, decided: list[tuple[Entry, int]]
) -> StreamState:
    ledger.decide_again([entry for entry, _ in decided])
    progress = state.progress
    outcomes = Counter(progress.outcomes) - Counter({REASONS[HELD]: len(decided)})
    outcomes.update(REASONS[why] or "accepted" for _, why in decided)
    return state.having(
        outcomes=dict(outcomes),
        held=progress.held - len(decided),
        waiting=progress.waiting + sum(entry.asked for entry, _ in decided),
    )
