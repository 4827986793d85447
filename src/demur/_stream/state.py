"""A stream as it stands. It is replaced and never changed, so a failure leaves no trace."""

import warnings
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur._core.options import both_spellings
from demur._gate.certificate import Certificate
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.guarantees.base import percent
from demur._gate.predictor import Predictor
from demur._review.standing import Standing
from demur._store.model_file import are_same
from demur._stream.adaptive import AUDIT, MAX_WAITING, AdaptivePolicy, Balance
from demur._stream.auditor import Auditor
from demur._stream.database import Database
from demur._stream.deployment import Deployment, RecentWindow, Trace
from demur._stream.entries import ModelVersion
from demur._stream.fleet import Fleet
from demur._stream.ledger import Ledger
from demur._stream.options import StreamOptions

# why a model took charge
START = "start"
SWAP = "swap"
REFIT = "refit"
ADAPT = "adapt"
ERASE = "erase"
REVIEW = "review"
_TRACED_ROWS = 200  # after which the recent window is stored whole again


@dataclass(frozen=True)
class Progress:
    """The small part of a stream, which is stored with each transaction."""

    version: int = 0  # of the model, in the ledger
    changes: int = 0  # of the model
    outcomes: dict[str, int] = field(default_factory=dict)
    decided_again: int = 0  # a cascade's rows whose references came
    held_again: int = 0  # held rows that came again under another model
    labels: int = 0
    waiting: int = 0
    held: int = 0
    refuted: bool = False
    refers_if_refuted: bool = True
    keeps_readings: bool = True
    policy: AdaptivePolicy | None = None
    review: Standing | None = None
    refit_tried_at: int = 0
    learnt_up_to: int = 0  # the newest row that the model was fitted on
    last_refit: str = ""
    last_counted: int = 0  # the newest row of a log that the audit may count
    groups_chosen_up_to: int = 0  # the groups that came by this row have their row in the audit

    @property
    def is_stopped(self) -> bool:
        return self.refuted and self.refers_if_refuted

    def with_options(self, options: StreamOptions, certificate: Certificate | None) -> "Progress":
        """The adaptive gate and the keeping of no readings last, whatever a later run asks."""
        policy = self.policy
        if policy:
            _check_same_balance(policy.balance, options)
            if not options.adapt:
                warnings.warn("This state has an adaptive gate, which goes on.", stacklevel=1)
            if options.max_waiting:
                policy = replace(
                    policy, balance=replace(policy.balance, max_waiting=options.max_waiting)
                )
        elif options.adapt:
            policy = _new_policy(options, certificate)
        else:
            options.refuse_unless_adaptive()
        refers = (
            self.refers_if_refuted if options.refer_if_refuted is None else options.refer_if_refuted
        )
        keeps = self.keeps_readings and options.keep_readings
        return replace(self, policy=policy, refers_if_refuted=refers, keeps_readings=keeps)


def _check_same_balance(balance: Balance, options: StreamOptions) -> None:
    for name in ("max_error", "audit"):
        opened_with = getattr(balance, name)
        if getattr(options, name) not in (None, opened_with):
            raise ValueError(
                f"This state's balance was opened with {both_spellings(name)} at {opened_with:g}, "
                "and its bound holds only while that stays. Name a new state to change it."
            )


def _new_policy(options: StreamOptions, certificate: Certificate | None) -> AdaptivePolicy:
    bound = options.max_error or (certificate.bound if certificate else None)
    if not bound:
        raise ValueError(
            f"The adaptive gate needs {both_spellings('max_error')}, since the model has no "
            "certified bound on errors to take over."
        )
    return AdaptivePolicy.start(
        max_error=bound,
        audit=options.audit or AUDIT,
        level=certificate.level if certificate else 0.95,
        max_waiting=options.max_waiting or MAX_WAITING,
        random_state=options.random_state,
    )


def check_swap(balance: Balance, old: Certificate | None, new: Certificate | None) -> None:
    """A stream's bound cannot change, so it cannot keep that of a stricter model."""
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

    def having(self, **progress: Any) -> "StreamState":
        return replace(self, progress=replace(self.progress, **progress))

    def without_recent_readings(self) -> "StreamState":
        window = replace(self.window, quarantine=self.window.quarantine.without_readings())
        return replace(self, window=window).with_window_unstored()

    def with_window_unstored(self) -> "StreamState":
        """Return it so that its window is next stored whole, in place of its traces."""
        return replace(self, traced=_TRACED_ROWS)

    def advanced(self, window: RecentWindow, trace: Trace, ledger: Ledger | None) -> "StreamState":
        traced = min(self.traced + len(trace.counts), _TRACED_ROWS)
        if not self.progress.keeps_readings:
            traced = _TRACED_ROWS  # a trace holds readings
        if ledger and ledger.database.path and traced < _TRACED_ROWS:
            ledger.add_trace(trace.packed())
        return replace(self, window=window, traced=traced)

    def handed_over(
        self, deployment: Deployment, cause: str, ledger: Ledger | None, fleet: Fleet | None
    ) -> "StreamState":
        """Return it under another model. The ledger, the quarantine and the balance stay."""
        quarantine = self.window.quarantine
        last_row = self.last_row
        places = deployment.places_from(self.deployment)
        if places is not None:
            quarantine = quarantine.carried(places, deployment.inspector)
            if fleet:
                fleet.carry(places, self.deployment.inspector, deployment.inspector, last_row)
        progress = replace(self.progress, changes=self.progress.changes + 1)
        if cause != REFIT:
            progress = replace(
                progress, refit_tried_at=last_row, learnt_up_to=last_row, last_refit=""
            )
        if cause != REFIT and progress.policy:
            policy = progress.policy.draft()
            policy.head_start(*deployment.calibration_outcomes(), last_row)
            progress = replace(progress, policy=policy)
        state = StreamState(deployment, RecentWindow(quarantine), progress)
        return state.entered_in(ledger, cause) if ledger else state

    def entered_in(self, ledger: Ledger, cause: str) -> "StreamState":
        """Make its model known to the ledger. A certificate that comes back keeps its audit."""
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
        auditor = Auditor(ledger, ledger.add_version(version, cause))
        auditor.after_decisions(self.last_row)
        last_counted = ledger.last_counted(auditor.number)
        return self.having(
            version=auditor.number, refuted=auditor.is_refuted(), last_counted=last_counted
        )

    def stored(self, ledger: Ledger, before: "StreamState | None") -> "StreamState":
        """Write what has changed since `before`, or all of it."""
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
    def loaded(cls, ledger: Ledger, before: "StreamState | None") -> "StreamState":
        """The models of `before` are kept if they still serve, since they are slow to load."""
        progress = ledger.required("memory")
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
        """Make a new state file that holds it, with all that its ledger holds."""
        with closing(ledger.database.copied(path)) as database:
            with database.transaction(write=True):
                self.stored(Ledger(database), None)
            database.set_write_ahead(False)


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

    def copy_devices_to(self, ledger: Ledger) -> None:
        if self.fleet is not None:
            ledger.copy_devices_from(Database.from_bytes(self.fleet.tobytes()))


def is_same_model(first: GatedEstimator, second: GatedEstimator) -> bool:
    ours = predictor_of(first).certificate
    theirs = predictor_of(second).certificate
    return ours.id == theirs.id if ours and theirs else are_same(first, second)


def refuse_other_model(path: Path | None) -> None:
    raise ValueError(
        f"The state {path} belongs to another model. To go on with it under this one, give "
        "--swap, or call Monitor.swap. Or name a new file."
    )
