"""Put a model in charge of a stream: at its start, by a swap or by a refit."""

from dataclasses import replace

import numpy as np

from demur._core.arrays import Floats, Mask
from demur._gate.estimator import GatedEstimator, predictor_of, refit_refusal
from demur._gate.predictor import Predictor
from demur._gate.scorer import Referral
from demur._store.model_file import are_same
from demur._stream.adaptive import AUDIT, MAX_WAITING, AdaptivePolicy
from demur._stream.following import Follower, Lately
from demur._stream.ledger import Decider
from demur._stream.options import Options, both_spellings
from demur._stream.stream import Memory, Models, Present, Stream
from demur._stream.verdict import promises_of

START, SWAP, REFIT, ADAPT = "start", "swap", "refit", "adapt"


def models_of(model: GatedEstimator, predictor: Predictor | None = None) -> Models:
    if not isinstance(model, GatedEstimator):
        raise TypeError("Monitor takes a MultiViewClassifier or a ModelReference.")
    predictor = predictor or predictor_of(model)
    return Models(model, model, predictor, Follower(predictor))


def is_same(first: GatedEstimator, second: GatedEstimator) -> bool:
    ours, theirs = (predictor_of(model).certificate for model in (first, second))
    return ours.id == theirs.id if ours and theirs else are_same(first, second)


def hand_over(stream: Stream, models: Models, cause: str, memory: Memory | None = None) -> None:
    """The ledger, the quarantine and the balance stay."""
    follower, predictor = models.follower, models.follower.predictor
    places = None
    if stream.has_begun:
        memory, places = (
            memory or stream.now.memory,
            follower.places_from(stream.now.models.follower),
        )
        quarantine = stream.now.lately.quarantine
        lately = Lately(
            quarantine if places is None else quarantine.carried(places, follower.inspector)
        )
    else:
        lately, memory = follower.start(), memory or Memory()
    rows, policy = lately.quarantine.rows_seen, memory.policy
    if cause != REFIT:
        check_refits(stream.options, models.given)
        memory = replace(memory, refit_tried_at=rows, learnt_up_to=rows, last_refit="")
        if policy:
            (policy := policy.draft()).head_start(*_calibration_outcomes(predictor), rows)
    if places is not None and stream.fleet:
        stream.fleet.carry(places, stream.now.models.follower.inspector, follower.inspector, rows)
    stream.now = Present(models, lately, replace(memory, policy=policy, changes=memory.changes + 1))
    if stream.ledger:
        name = decider_name(models, bool(policy)) + f"-refit-at-{rows}" * (cause == REFIT)
        scorer, certificate = predictor.scorer, predictor.certificate
        about = rows + 1, scorer.classes, scorer.schema.table_columns, certificate, bool(policy)
        stream.remember(
            decider=stream.ledger.hand_over(
                Decider(name, *about, scorer.schema.text_columns), cause
            )
        )
        (auditor := stream.auditor).after_decisions(rows)
        verdict = auditor.verdict()
        last_counted = stream.ledger.last_counted(auditor.number)
        stream.remember(refuted=bool(verdict and verdict.broken), last_counted=last_counted)


def decider_name(models: Models, adaptive: bool) -> str:
    certificate = models.given_predictor.certificate
    return (certificate.id if certificate else "uncertified") + "-adaptive" * adaptive


def swap(stream: Stream, model: GatedEstimator) -> None:
    models, new = models_of(model), predictor_of(model).certificate
    old = stream.now.models.given_predictor.certificate if stream.has_begun else None
    if not (new and old and new.id == old.id):
        hand_over(stream, models, SWAP)


def _calibration_outcomes(predictor: Predictor) -> tuple[Floats, Mask]:
    if not (gate := predictor.gate) or gate.cells is None:
        return np.empty(0), np.empty(0, dtype=bool)
    assessed = predictor.assessed(
        gate.cells, gate.segments.of_rows if gate.segments else None, watch=False, limits_only=True
    )
    eligible = assessed.referral == Referral.NONE
    return assessed.result.score[eligible], (assessed.predicted != gate.truth)[eligible]


def check_refits(options: Options, model: GatedEstimator) -> None:
    if not options.refit_every:
        return
    certificate, option = predictor_of(model).certificate, both_spellings("refit_every")
    if refusal := refit_refusal(model):
        raise ValueError(f"{option}: {refusal}")
    if certificate and promises_of(certificate, adaptive=True):
        raise ValueError(
            f"{option} would void this model's max_miss or tolerate, which hold only for the model "
            "that was certified. Certify it without them, or adapt without refitting."
        )
    if not options.keep_readings:
        raise ValueError(f"{option} learns from readings, and this stream keeps none.")


def policy_for(options: Options, predictor: Predictor) -> AdaptivePolicy:
    certificate = predictor.certificate
    if not (bound := options.max_error or (certificate and certificate.bound)):
        raise ValueError(
            f"The adaptive gate needs {both_spellings('max_error')}, since the model has no "
            "certified bound on errors to take over."
        )
    asked = options.audit or AUDIT, certificate.level if certificate else 0.95
    return AdaptivePolicy.start(
        bound, *asked, options.max_waiting or MAX_WAITING, options.random_state
    )
