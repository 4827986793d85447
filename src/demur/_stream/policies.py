"""A stream's policy, fixed or adaptive: which rows it accepts, and which it marks for audit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._gate.assessment import Assessment
from demur._gate.scorer import Referral
from demur._stream.sampling import public_draws
from demur._stream.stream import Stream


@dataclass(frozen=True)
class Ruled:
    referral: Ints
    audited: Mask
    drawn: Mask | None  # the rows of a random sample, whether accepted or not
    chance: Floats  # that the adaptive gate asked for a label; else NaN


def is_gated(stream: Stream) -> bool:
    return bool(stream.now.memory.policy or stream.now.models.follower.predictor.gate)


def ruled_on(stream: Stream, result: Assessment, referral: Ints, names: Any) -> Ruled:
    """Apply the stream's policy to the rows that the model itself does not refer."""
    memory, options, models = stream.now.memory, stream.options, stream.now.models
    if not is_gated(stream):
        referral = np.full(len(referral), Referral.NO_CERTIFICATE)
    if memory.is_stopped:
        referral = np.where(referral, referral, Referral.REFUTED)
    chance = np.full(len(referral), np.nan)
    if not memory.policy:
        drawn = public_draws(names, options.seed) <= options.audit if options.audit else None
        return Ruled(
            referral, (referral == Referral.NONE) & (drawn is not None and drawn), drawn, chance
        )
    gate = models.given_predictor.gate
    if gate and models.serving is not models.given and gate.spec.min_confidence != "auto":
        below = result.confidence < gate.spec.min_confidence
        referral = np.where(referral, referral, below * Referral.UNSURE)
    policy, rows = memory.policy.draft(), np.flatnonzero(referral == Referral.NONE)
    admitted, audited = policy.decide(result.score[rows]), np.zeros(len(referral), dtype=bool)
    stream.remember(policy=policy)
    referral[rows], audited[rows] = admitted.referral, admitted.audited
    is_accepted = admitted.referral == Referral.NONE
    chance[rows] = np.where(is_accepted & ~admitted.audited, np.nan, admitted.chance)
    if not stream.auditor.promises:
        return Ruled(referral, audited, audited, chance)
    # Other promises are audited on a sample at one rate, whatever the balance.
    draws = public_draws(names, options.seed)
    draws[rows[is_accepted]] = admitted.coin[is_accepted]
    return Ruled(referral, audited, draws <= policy.balance.audit, chance)
