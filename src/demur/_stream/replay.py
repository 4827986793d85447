"""Run a labelled history as if live, with only the labels that would have been asked for."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.labels import outcome_codes
from demur._core.notes import gathered_notes, warn
from demur._core.spelling import texts_of
from demur._data.rows import Rows
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.predictor import Predictor
from demur._gate.scorer import REASONS
from demur._stream.adaptive import AUDIT, HELD
from demur._stream.opening import open_stream
from demur._stream.options import StreamOptions
from demur._stream.refit import check_refits
from demur._stream.state import REFIT

_SMALLEST_BATCH = 20
_LARGEST_BATCH = 200
_MOST_BATCHES = 1000
_FROZEN_BATCH = 4000  # labels change nothing there
_SENT_AGAIN = 2000  # held rows at a time
_REFIT_EVERY = 500  # by default
_MOST_REFITS = 20


@dataclass(frozen=True)
class History:
    rows: Rows
    labels: Labels  # as text
    lag: int = 0  # labels come this many rows late
    batch_size: int | None = None

    @property
    def batch(self) -> int:
        return self.batch_size or int(
            np.clip(len(self.rows) // _MOST_BATCHES, _SMALLEST_BATCH, _LARGEST_BATCH)
        )

    def without_training_rows(self, predictor: Predictor) -> "History":
        if not (predictor.fitted_rows and predictor.fitted_among(self.rows)):
            return self
        new = np.flatnonzero(~predictor.equal_to_fitted(self.rows))
        cause = (
            f"{len(self.rows) - len(new):,} of these rows are training rows, which flatter "
            "the model"
        )
        if not len(new):
            raise ValueError(f"{cause}. Give rows that fit never saw.")
        warn(f"{cause}. They are left out.")
        return replace(self, rows=self.rows.take(new), labels=self.labels[new])


@dataclass(frozen=True)
class Replayed:
    accepted: Mask
    wrong: Mask
    asked: Mask
    status: dict[str, Any]
    refits: list[int]  # the rows from which a refit served
    refit_every: int | None

    @property
    def bound(self) -> float | None:
        """The error rate that this run's gate was set to: its own, or else its certificate's."""
        adaptive = self.status["adaptive"]
        bound: float | None = (
            adaptive["max_error"] if adaptive else self.status["certificate"]["bound"]
        )
        return bound

    @property
    def share_audited(self) -> float | None:
        """The share of the accepted rows whose label was asked for."""
        return float(self.asked[self.accepted].mean()) if self.accepted.any() else None

    @property
    def facts(self) -> dict[str, Any]:
        accepted = int(self.accepted.sum())
        errors = int((self.accepted & self.wrong).sum())
        return {
            "rows": len(self.accepted),
            "accepted": accepted,
            "share_accepted": accepted / len(self.accepted),
            "errors": errors,
            "risk": errors / accepted if accepted else None,
            "labels": int(self.asked.sum()),
            "most_wrong": (self.status["adaptive"] or {}).get("most_wrong"),
            "refits": len(self.refits),
        }


def replayed(
    model: GatedEstimator,
    history: History,
    options: StreamOptions,
    on_progress: Callable[[str, float], None],
) -> dict[str, Replayed]:
    """Return a frozen, an adaptive and a refitted run, as far as the model allows them."""
    ways = {}
    if predictor_of(model).gate:
        # It goes on once it is refuted, to show what its errors would come to.
        ways["frozen"] = StreamOptions(
            audit=options.audit or AUDIT, seed=options.seed, refer_if_refuted=False
        )
    ways["adaptive"] = replace(options, adapt=True, refit_every=None)
    every = options.refit_every or max(_REFIT_EVERY, len(history.rows) // _MOST_REFITS)
    refitted = replace(options, adapt=True, refit_every=every)
    try:
        check_refits(refitted, model)
        ways["refitted"] = refitted
    except ValueError as error:
        if options.refit_every:
            raise
        warn(f"No refitted run is shown. {error}")

    with gathered_notes():
        return {
            name: _played(model, history, way, partial(on_progress, f"Replaying, {name}"))
            for name, way in ways.items()
        }


def _played(
    model: GatedEstimator,
    history: History,
    options: StreamOptions,
    on_progress: Callable[[float], None],
) -> Replayed:
    n_rows = len(history.rows)
    rows = replace(history.rows, id=np.arange(1, n_rows + 1))
    accepted, wrong, asked = np.zeros((3, n_rows), dtype=bool)
    pending: deque[int] = deque()
    size = history.batch if options.adapt else _FROZEN_BATCH
    held = np.empty(0, dtype=int)

    class_list = predictor_of(model).class_list
    labels = set(history.labels.tolist())
    strangers = (
        sorted(labels - class_list.classes_of(labels).keys()) if class_list.is_closed else []
    )

    def decide(batch: Ints) -> Ints:
        """Return the rows that are held."""
        result = stream.decide(stream.read(rows.take(batch)))
        predictor = stream.predictor
        is_held = np.asarray(result.why_referred) == REASONS[HELD]
        accepted[batch] = result.accepted
        wrong[batch] = np.not_equal(
            *outcome_codes(
                texts_of(result.label),
                history.labels[batch],
                predictor.scorer.classes,
                predictor.class_list,
            )
        )
        asked[batch] = (~accepted[batch] | result.audited) & ~is_held
        pending.extend(batch[asked[batch]].tolist())
        return np.asarray(batch[is_held])

    def label(before: float) -> bool:
        due = []
        while pending and pending[0] + history.lag < before:
            due.append(pending.popleft())
        given = history.labels[due].tolist()
        stream.record_by_id([str(row + 1) for row in due], given, new_classes=strangers)
        return bool(due)

    with open_stream(None, model, options) as stream:
        for start in range(0, n_rows, size):
            end = min(start + size, n_rows)
            held = np.r_[held, decide(np.arange(start, end))]
            while label(before=end) and len(held):
                held = np.r_[decide(held[:_SENT_AGAIN]), held[_SENT_AGAIN:]]
            while end == n_rows and len(held):  # the last labels come in the end
                label(before=math.inf)
                held = np.r_[decide(held[:_SENT_AGAIN]), held[_SENT_AGAIN:]]
            if end < n_rows:
                stream.refit_if_due()
            on_progress(end / n_rows)
        refits = [change.first for change in stream.ledger.changes() if change.cause == REFIT]
        return Replayed(accepted, wrong, asked, stream.status(), refits, options.refit_every)
