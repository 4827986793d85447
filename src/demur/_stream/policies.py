"""A stream's policy, fixed or adaptive: which rows it accepts, and which it marks for audit."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._gate.assessment import Assessment
from demur._gate.risk import Cues
from demur._gate.scorer import REASONS, Referral
from demur._stream.adaptive import AdaptivePolicy
from demur._stream.options import StreamOptions
from demur._stream.progress import Progress
from demur._stream.sampling import public_draws
from demur._stream.state import StreamState


class _Choice(NamedTuple):
    """What a policy makes of each row."""

    referral: Ints
    audited: Mask  # accepted, and a person is asked for its label
    drawn: Mask | None  # in the sample that tests a certificate. None if no sample is drawn
    chance: Floats  # with which the adaptive gate asked for its label, or NaN


def apply_policy(
    state: StreamState,
    options: StreamOptions,
    result: Assessment,
    device: Labels | None,
    ids: Iterable[object],
    has_promises: bool,
) -> tuple[Assessment, Progress]:
    """Accept, refer, hold or mark the rows that the model itself does not refer.

    `has_promises` says whether the ledger audits a certificate beside the adaptive bound.
    """
    progress = state.progress
    referral = result.referral.copy()
    if not state.is_gated:
        referral[:] = Referral.NO_CERTIFICATE
    if progress.is_stopped:
        referral[referral == Referral.NONE] = Referral.REFUTED
    if progress.policy:
        referral[(referral == Referral.NONE) & _below_floor(state, result)] = Referral.UNSURE
        policy = progress.policy.draft()
        cues = Cues.of(result.score, result.label, result.segment, device)
        draws = public_draws(ids, options.seed) if has_promises else None
        choice = _adaptive_choice(policy, referral, cues, draws)
        progress = progress.with_policy(policy)
    else:
        is_marking = options.marked_share and state.is_gated
        drawn = public_draws(ids, options.seed) <= options.marked_share if is_marking else None
        choice = _fixed_choice(referral, drawn)
    decided = replace(
        result,
        referral=choice.referral,
        accepted=choice.referral == Referral.NONE if state.is_gated else None,
        why_referred=REASONS[choice.referral] if state.is_gated else result.why_referred,
        audited=choice.audited,
        drawn=choice.drawn,
        audit_chance=choice.chance,
    )
    return decided, progress


def _fixed_choice(referral: Ints, drawn: Mask | None) -> _Choice:
    audited = (referral == Referral.NONE) & (False if drawn is None else drawn)
    return _Choice(referral, audited, drawn, np.full(len(referral), np.nan))


def _adaptive_choice(
    policy: AdaptivePolicy, referral: Ints, cues: Cues, draws: Floats | None
) -> _Choice:
    """Have the policy, which this changes, decide the rows that nothing else refers.

    With `draws`, a certificate's promises are audited too. Those need a sample at one rate,
    whatever the balance. For an accepted row the gate's own coin draws it, so that it is an audit.
    """
    rows = np.flatnonzero(referral == Referral.NONE)
    admitted = policy.decide(cues.take(rows))
    referral[rows] = admitted.referral
    audited = np.zeros(len(referral), dtype=bool)
    audited[rows] = admitted.audited
    chance = np.full(len(referral), np.nan)
    chance[rows] = admitted.chance_if_asked
    if draws is None:
        return _Choice(referral, audited, audited, chance)
    draws[rows[admitted.accepted]] = admitted.coin[admitted.accepted]
    return _Choice(referral, audited, draws <= policy.balance.audit, chance)


def _below_floor(state: StreamState, result: Assessment) -> Mask | bool:
    """Return the rows under a `min_confidence` that was set by hand, which a refit lacks."""
    gate = state.deployment.given_predictor.gate
    if gate and state.deployment.refitted and not isinstance(gate.spec.min_confidence, str):
        return result.confidence < gate.spec.min_confidence
    return False
