"""One batch's way through a stream: repeats, quarantine, the policy, and into the ledger."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._core.checks import RowError
from demur._data.rows import Rows, device_names
from demur._gate.assessment import Assessment
from demur._stream.auditor import Auditor
from demur._stream.decisions import store_decisions, withdraw_decisions
from demur._stream.entries import check_storable
from demur._stream.fleet import Fleet
from demur._stream.held_rows import decide_held_rows
from demur._stream.options import StreamOptions
from demur._stream.policies import apply_policy
from demur._stream.repeated_ids import (
    Arrivals,
    arrivals_of,
    as_first_decided,
    digests_of,
    ids_as_text,
)
from demur._stream.state import StreamState

_REFUTED = "bound refuted"


@dataclass
class Decider:
    """Decides one batch, within its caller's transaction. Afterwards `state` is the next state."""

    state: StreamState
    options: StreamOptions
    auditor: Auditor | None  # of the present model, with the ledger. None if no ledger is kept
    fleet: Fleet | None

    def decide(self, rows: Rows, may_reuse_ids: bool) -> Assessment:
        state = self.state
        if rows.segment_number is None:
            rows = state.deployment.given_predictor.with_segment_numbers(rows)
        if rows.device is not None:
            rows = replace(rows, device=device_names(rows.device))
        if self.auditor is None:
            return self._decide_new(rows, None)

        ledger = self.auditor.ledger
        check_storable(rows)
        if rows.device is not None and not state.progress.keeps_readings:
            ledger.devices.hold_rows_in_memory()
        if rows.id is None:
            return self._decide_new(rows, None)

        digests = digests_of(state.deployment.predictor.scorer.layout, rows)
        arrivals = arrivals_of(
            ledger,
            ids_as_text(rows.id),
            digests,
            state.last_row,
            state.progress.version,
            may_reuse_ids and not state.progress.policy,
        )
        progress = withdraw_decisions(state.progress, ledger, arrivals.replaced)
        progress = decide_held_rows(progress, self.auditor, arrivals.held)
        self.state = state.with_progress(progress)
        if len(arrivals.fresh) == len(rows):
            return self._decide_new(rows, digests)
        result = self._decide_with_repeats(rows, digests, arrivals)
        return as_first_decided(result, ledger.decisions(arrivals.numbers.tolist()))

    def _decide_new(self, rows: Rows, digests: list[bytes] | None) -> Assessment:
        state = self.state
        auditor = self.auditor
        numbers = state.last_row + 1 + np.arange(len(rows))
        ids = numbers if rows.id is None else rows.id
        names = ids_as_text(ids) if auditor else []
        is_adaptive = bool(state.progress.policy)
        with self._devices_transaction():
            limits_only = is_adaptive and not state.deployment.has_floors
            result, window, trace = state.deployment.follow(
                state.window, rows, limits_only, self.fleet
            )
        has_promises = bool(is_adaptive and auditor and auditor.promises)
        result, progress = apply_policy(
            state, self.options, result, rows.device, names or ids, has_promises
        )
        result = self._with_stream_columns(result, ids, numbers, rows)
        progress = progress.after_decisions(np.asarray(result.why_referred).tolist())
        ledger = auditor.ledger if auditor else None
        state = state.with_progress(progress).advance(window, trace, ledger)
        if auditor:
            progress = store_decisions(state, auditor, rows, result, names, digests)
        self.state = state.with_progress(progress)
        return result

    def _devices_transaction(self) -> AbstractContextManager[Any]:
        """Return what undoes a failure for the devices of a stream that has no ledger."""
        if self.auditor or not self.fleet:
            return nullcontext()
        return self.fleet.table.database.transaction(write=True)

    def _with_stream_columns(
        self, result: Assessment, ids: Labels, numbers: Ints, rows: Rows
    ) -> Assessment:
        progress = self.state.progress
        columns: dict[str, Any] = {"id": ids, "stream_row": numbers, "device": rows.device}
        if self.state.is_gated:
            columns["shows_audits"] = bool(progress.policy or self.options.marked_share)
            columns["warning"] = _REFUTED if progress.refuted else ""
        if progress.policy and self.auditor:
            columns["certificate"] = self.auditor.version.name
        return self.state.deployment.as_given(replace(result, **columns), rows)

    def _decide_with_repeats(
        self, rows: Rows, digests: list[bytes], arrivals: Arrivals
    ) -> Assessment:
        """Decide the new rows. Assess the others for what the ledger lacks, such as weights."""
        fresh = arrivals.fresh
        parts = []
        if len(fresh):
            try:
                parts.append(self._decide_new(rows.take(fresh), [digests[row] for row in fresh]))
            except RowError as error:
                raise RowError(error.place, int(fresh[error.row]), error.cause) from error
        drift = parts[0].drift if parts else []
        repeats = np.setdiff1d(np.arange(len(rows)), fresh)
        hidden = self.state.window.quarantine.hidden
        parts.append(self.state.deployment.assess(hidden, rows.take(repeats)))
        result = Assessment.concat(parts).take(np.argsort(np.r_[fresh, repeats]))
        nothing = np.zeros(len(rows), dtype=bool)
        accepted = nothing if self.state.is_gated else None
        result = replace(result, accepted=accepted, audited=nothing, drift=drift, index=rows.index)
        assert rows.id is not None
        return self._with_stream_columns(result, rows.id, arrivals.numbers, rows)
