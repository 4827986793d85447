"""The ways to get a stream: start or go on under a model, reopen a file, or resume from memory."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from demur._core.paths import check_output
from demur._gate.estimator import GatedEstimator
from demur._gate.predictor import Predictor
from demur._store.container import looks_like_container
from demur._stream.database import STATE_VERSION, Database, is_database
from demur._stream.deployment import Deployment
from demur._stream.fleet import Fleet
from demur._stream.ledger import Ledger
from demur._stream.migrations import convert_if_saved_monitor, from_saved_monitor
from demur._stream.options import NEW_STATES_AUDIT, StreamOptions
from demur._stream.refit import check_refits
from demur._stream.state import (
    ADAPT,
    START,
    SWAP,
    SavedMonitor,
    StreamState,
    is_same_model,
    refuse_other_model,
)
from demur._stream.stream import Stream


@contextmanager
def open_stream(
    path: Path | None, model: GatedEstimator, options: StreamOptions, may_swap: bool = False
) -> Iterator[Stream]:
    """Yield a stream under this model, within its first transaction, which a failure undoes.

    The state is made if it is not there. With no path it is a temporary file.
    """
    deployment = Deployment(model)
    if path:
        check_output(path)
        convert_if_saved_monitor(path, None if may_swap else model)
    ledger = Ledger(Database(path))
    stream = Stream(options, None, ledger)
    with stream.first_transaction(write=True) as stored:
        if stored is None:
            ledger.create()
            stream.state = StreamState(deployment, deployment.empty_window())
            options = replace(options, default_audit=NEW_STATES_AUDIT if path else 0.0)
        is_swap = stored is not None and not _is_its_own(stored.deployment, model)
        if is_swap and not may_swap:
            refuse_other_model(path)
        if stored and not is_swap and not stored.deployment.refitted:
            stream.state = replace(stored, deployment=deployment)  # the caller's own object

        was_adaptive = bool(stream.progress.policy)
        agree_before = stream.agree
        _store_options(stream, options.over(ledger.kept("options")), deployment)
        if stored is None or is_swap:
            stream.hand_over(deployment, SWAP if is_swap else START)
        elif stream.progress.policy and not was_adaptive:
            stream.hand_over(stream.state.deployment, ADAPT)
        else:
            check_refits(stream.options, stream.state.deployment.given)
        if stored and options.agree not in (None, agree_before):
            stream.set_agree(options.agree or 1)
        if not stream.progress.keeps_readings:
            stream.state = stream.state.with_window_unstored()
            ledger.devices.hold_rows_in_memory()
        yield stream


def _is_its_own(stored: Deployment, model: GatedEstimator) -> bool:
    """Whether the model is the one that a state was given, or its refit."""
    models = (stored.given, stored.refitted) if stored.refitted else (stored.given,)
    return any(is_same_model(model, own) for own in models)


def _store_options(stream: Stream, options: StreamOptions, deployment: Deployment) -> None:
    """Make these the options of the stream, and store them."""
    stream.progress = stream.progress.with_options(options, deployment.certificate)
    stream.options = replace(
        options, adapt=bool(stream.progress.policy), keep_readings=stream.progress.keeps_readings
    )
    stream.ledger.keep("options", stream.options)


@contextmanager
def reopen_stream(path: Path, write: bool) -> Iterator[Stream]:
    """Yield a state as its last run left it. To be only read, an older one is copied."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no state file {path}.")
    if not (is_database(path) or looks_like_container(path)):
        raise ValueError(
            f"{path} is no state file. Name the file that --state made. To label a log, first "
            "run `demur review LOG --min-accuracy 0.95 --state log.state`."
        )
    if write:
        convert_if_saved_monitor(path, None)
    if is_database(path):
        stream = _stream_in(path, write)
    else:
        stream = Stream(StreamOptions(), *from_saved_monitor(path, None))
    with closing(stream):
        yield stream


def _stream_in(path: Path, write: bool) -> Stream:
    database = Database(path)
    if not write and database.version() < STATE_VERSION:
        with closing(database):
            database = database.copied()
    stream = Stream(StreamOptions(), None, Ledger(database))
    with stream.first_transaction(write) as stored:
        if stored is None:
            raise ValueError(f"The state {path} is empty: no run on it has finished.")
        stream.options = stream.ledger.kept("options") or stream.options
    return stream


def resume_stream(
    saved: SavedMonitor, options: StreamOptions | None = None, predictor: Predictor | None = None
) -> Stream:
    """Return a stream with no ledger. `predictor` is for a ModelReference that needs no fit."""
    fleet = None
    if saved.fleet is not None:
        fleet = Fleet.temporary()
        saved.copy_devices_to(fleet.table)
    return Stream(options or StreamOptions(), saved.resumed(predictor), None, fleet)
