"""A stream's policy, fixed or adaptive: which rows it accepts, and which it marks for audit."""

from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Labels, Mask
from demur._gate.assessment import Assessment
from demur._gate.risk import Cues
from demur._gate.scorer import REASONS, Referral
from demur._stream.options import StreamOptions
from demur._stream.sampling import public_draws
from demur._stream.state import StreamState


def ruled(
    state: StreamState,
    options: StreamOptions,
    result: Assessment,
    device: Labels | None,
    names: Any,
    has_promises: bool,
) -> tuple[Assessment, StreamState]:
    """Apply the policy to the rows that the model itself does not refer.

    `has_promises` says whether the ledger audits a certificate beside the adaptive bound.
    """
    referral = result.referral.copy()
    if not state.is_gated:
        referral[:] = Referral.NO_CERTIFICATE
    if state.progress.is_stopped:
        referral[referral == Referral.NONE] = Referral.REFUTED
    audited = np.zeros(len(referral), dtype=bool)
    chance = np.full(len(referral), np.nan)
    drawn = None
    if state.progress.policy:
        referral[(referral == Referral.NONE) & _below_floor(state, result)] = Referral.UNSURE
        policy = state.progress.policy.draft()
        rows = np.flatnonzero(referral == Referral.NONE)
        cues = Cues.of(result.score, result.label, result.segment, device)
        admitted = policy.decide(cues.take(rows))
        state = state.having(policy=policy)
        referral[rows] = admitted.referral
        audited[rows] = admitted.audited
        chance[rows] = admitted.chance_if_asked
        drawn = audited
        if has_promises:  # which are audited on a sample at one rate, whatever the balance
            draws = public_draws(names, options.seed)
            draws[rows[admitted.accepted]] = admitted.coin[admitted.accepted]
            drawn = draws <= policy.balance.audit
    elif options.marked_share and state.is_gated:
        drawn = public_draws(names, options.seed) <= options.marked_share
        audited = drawn & (referral == Referral.NONE)
    decided = replace(
        result,
        referral=referral,
        accepted=referral == Referral.NONE if state.is_gated else None,
        why_referred=REASONS[referral] if state.is_gated else result.why_referred,
        audited=audited,
        drawn=drawn,
        audit_chance=chance,
    )
    return decided, state


def _below_floor(state: StreamState, result: Assessment) -> Mask | bool:
    """A refitted model has no gate, so a floor that was set by hand is applied here."""
    gate = state.deployment.given_predictor.gate
    if gate and state.deployment.refitted and not isinstance(gate.spec.min_confidence, str):
        return result.confidence < gate.spec.min_confidence
    return False
