"""A stream as it stands. It is replaced and never changed, so a failure leaves no trace."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from demur._core.class_list import ClassList
from demur._gate.certificate import Certificate
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.guarantees.base import percent
from demur._gate.predictor import Predictor
from demur._store.model_file import are_same
from demur._stream.adaptive import Balance
from demur._stream.auditor import Auditor
from demur._stream.database import Database
from demur._stream.deployment import Deployment, RecentWindow, Trace
from demur._stream.device_table import DeviceTable
from demur._stream.entries import ModelVersion
from demur._stream.fleet import Fleet
from demur._stream.ledger import Ledger
from demur._stream.progress import Progress
from demur._stream.quarantine import Event

# why a model took charge
START = "start"
SWAP = "swap"
REFIT = "refit"
ADAPT = "adapt"
ERASE = "erase"
REVIEW = "review"
_TRACED_ROWS = 200  # after which the recent window is stored whole again


def check_swap(balance: Balance, old: Certificate | None, new: Certificate | None) -> None:
    """Refuse a model that promises more than the adaptive gate, whose bound cannot change."""
    if not (new and new.bound):
        return
    is_tighter = new.bound < min(balance.max_error, (old and old.bound) or 1)
    if is_tighter or new.level > balance.level:
        raise ValueError(
            f"This model is certified for {percent(new.bound)} errors with {percent(new.level)} "
            f"confidence, and this stream's adaptive gate keeps {percent(balance.max_error)} with "
            f"{percent(balance.level)}, which cannot change. Start a new state for the stricter "
            "bound, or certify the model for the stream's."
        )


@dataclass(frozen=True)
class StreamState:
    """The model at work, the latest rows with their quarantine, and the running counts."""

    deployment: Deployment
    window: RecentWindow
    progress: Progress = field(default_factory=Progress)
    traced: int = _TRACED_ROWS  # rows since the window was stored whole

    @property
    def last_row(self) -> int:
        return self.window.quarantine.rows_seen

    @property
    def is_gated(self) -> bool:
        return bool(self.progress.policy or self.deployment.predictor.gate)

    def with_progress(self, progress: Progress) -> "StreamState":
        return replace(self, progress=progress)

    def without_recent_readings(self) -> "StreamState":
        window = replace(self.window, quarantine=self.window.quarantine.without_readings())
        return replace(self, window=window).with_window_unstored()

    def with_window_unstored(self) -> "StreamState":
        """Return a state whose window is next stored whole, in place of its traces."""
        return replace(self, traced=_TRACED_ROWS)

    def advance(self, window: RecentWindow, trace: Trace, ledger: Ledger | None) -> "StreamState":
        """Move on to the window after some rows. Their trace is stored, being cheaper than it."""
        traced = min(self.traced + len(trace.counts), _TRACED_ROWS)
        if not self.progress.keeps_readings:
            traced = _TRACED_ROWS  # a trace holds readings
        if ledger and ledger.database.path and traced < _TRACED_ROWS:
            ledger.add_trace(trace.packed())
        return replace(self, window=window, traced=traced)

    def hand_over(
        self, deployment: Deployment, cause: str, ledger: Ledger | None, fleet: Fleet | None
    ) -> "StreamState":
        """Put another model in charge. The ledger, the quarantine and the balance stay."""
        quarantine = self.window.quarantine
        last_row = self.last_row
        places = deployment.places_from(self.deployment)
        if places is not None:
            quarantine = quarantine.carried(places, deployment.inspector)
            if fleet:
                fleet.carry(places, self.deployment.inspector, deployment.inspector, last_row)
        progress = self.progress.after_new_model(last_row, is_refit=cause == REFIT)
        if cause != REFIT and progress.policy:
            policy = progress.policy.draft()
            policy.head_start(*deployment.calibration_outcomes(), last_row)
            progress = progress.with_policy(policy)
        state = StreamState(deployment, RecentWindow(quarantine), progress)
        return state.store_version(ledger, cause) if ledger else state

    def store_version(self, ledger: Ledger, cause: str) -> "StreamState":
        """Enter the model in the ledger. A certificate that comes back keeps its audit."""
        predictor = self.deployment.predictor
        certificate = self.deployment.certificate
        name = certificate.id if certificate else "uncertified"
        if self.progress.policy:
            name += "-adaptive"
        if cause == REFIT:
            name += f"-refit-at-{self.last_row}"
        is_review = cause == REVIEW  # which leaves nothing of a certificate to audit
        version = ModelVersion(
            name=REVIEW if is_review else name,
            first=self.last_row + 1,
            classes=predictor.scorer.classes,
            columns=predictor.scorer.layout.table_columns,
            certificate=None if is_review else predictor.certificate,
            adaptive=bool(self.progress.policy),
            class_list=predictor.class_list,
            texts=predictor.scorer.layout.text_columns,
        )
        ledger.keep("classes", _merged(ledger.kept("classes"), version.class_list, cause))
        auditor = Auditor(ledger, ledger.add_version(version, cause))
        auditor.seal_full_blocks(self.last_row)
        last_counted = ledger.last_counted(auditor.number)
        progress = self.progress.under_version(auditor.number, auditor.is_refuted(), last_counted)
        return self.with_progress(progress)

    def store(self, ledger: Ledger, before: "StreamState | None") -> "StreamState":
        """Write what has changed since `before` to the ledger, or else everything."""
        if before is None or before.progress.changes != self.progress.changes:
            ledger.keep("model", self.deployment.given)
            ledger.keep("refitted", self.deployment.refitted)
        is_whole = before is None or self.traced >= _TRACED_ROWS
        if is_whole:
            kept = self if self.progress.keeps_readings else self.without_recent_readings()
            ledger.keep("lately", kept.window)
            ledger.clear_traces()
        ledger.keep("memory", self.progress)
        return replace(self, traced=0) if is_whole else self

    @classmethod
    def load(cls, ledger: Ledger, before: "StreamState | None") -> "StreamState":
        """Read the stored state. The models of `before`, which are slow to load, may be reused."""
        progress = ledger.progress()
        if before and before.progress.changes == progress.changes:
            deployment = before.deployment
        else:
            deployment = Deployment(ledger.required("model"), ledger.kept("refitted"))
        window = ledger.required("lately")
        traced = 0
        for trace in map(Trace.unpacked, ledger.traces()):
            window = window.retraced(deployment.inspector, trace)
            traced += len(trace.counts)
        is_current = (
            before
            and before.deployment is deployment
            and before.last_row == window.quarantine.rows_seen
        )
        if before and is_current and not progress.keeps_readings:
            window = before.window  # whose rows are in memory alone
        return cls(deployment, window, progress, traced)

    def write_copy(self, ledger: Ledger, path: Path) -> None:
        """Write a new state file, with this state and a copy of the ledger."""
        with closing(ledger.database.copied(path)) as database:
            with database.transaction(write=True):
                self.store(Ledger(database), None)
            database.set_write_ahead(False)


def _merged(stored: ClassList | None, new: ClassList, cause: str) -> ClassList:
    """Return a state's classes under another model. A class keeps the spelling that it had."""
    if stored is None:
        return new
    if cause == SWAP:
        stored = replace(stored, is_free=new.is_free, is_closed=new.is_closed)
    return stored.extended(new.names)


@dataclass(frozen=True)
class SavedMonitor:
    """A monitor with no ledger, as a model file holds it."""

    model: GatedEstimator
    window: RecentWindow | None = None
    outcomes: dict[str, int] = field(default_factory=dict)
    fleet: NDArray[np.uint8] | None = None  # the bytes of its devices' database

    def resumed(self, predictor: Predictor | None = None) -> StreamState:
        deployment = Deployment(self.model, predictor=predictor)
        window = self.window or deployment.empty_window()
        return StreamState(deployment, window, Progress(outcomes=self.outcomes))

    def events(self) -> list[Event]:
        return self.window.events if self.window else []

    def copy_devices_to(self, table: DeviceTable) -> None:
        if self.fleet is not None:
            table.copy_from(Database.from_bytes(self.fleet.tobytes()))


def is_same_model(first: GatedEstimator, second: GatedEstimator) -> bool:
    ours = predictor_of(first).certificate
    theirs = predictor_of(second).certificate
    return ours.id == theirs.id if ours and theirs else are_same(first, second)


def refuse_other_model(path: Path | None) -> None:
    raise ValueError(
        f"The state {path} belongs to another model. To go on with it under this one, give "
        "--swap, or call Monitor.swap. Or name a new file."
    )
