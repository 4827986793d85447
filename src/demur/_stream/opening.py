"""Start a stream, or open the one in a state file, whichever door or version made it."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from demur._core.arrays import Ints
from demur._core.atomic import check_output, replacing
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.predictor import Predictor
from demur._store.model_file import load
from demur._stream.database import STATE_VERSION, Database, alone_with, is_database
from demur._stream.fleet import Fleet
from demur._stream.following import Lately
from demur._stream.handover import (
    ADAPT,
    START,
    SWAP,
    check_refits,
    hand_over,
    is_same,
    models_of,
    policy_for,
)
from demur._stream.ledger import Ledger
from demur._stream.migration import from_version_1
from demur._stream.options import Options, both_spellings
from demur._stream.stream import Memory, Present, Stream


@dataclass(frozen=True)
class SavedMonitor:
    """A monitor with no ledger, as a model file holds it."""

    model: GatedEstimator
    lately: Lately | None
    outcomes: dict[str, int]
    fleet: Ints | None = None

    def resume(self, stream: Stream, predictor: Predictor | None = None) -> None:
        models = models_of(self.model, predictor)
        if self.fleet is not None:
            with stream.with_fleet() as fleet:
                fleet.take_from(Fleet.unpacked(self.fleet))
        stream.now = Present(
            models, self.lately or models.follower.start(), Memory(outcomes=self.outcomes)
        )


@contextmanager
def opened(
    path: Path | None, model: GatedEstimator, options: Options, may_swap: bool = False
) -> Iterator[Stream]:
    """Yield a stream with a ledger, in its first turn. If that fails, the state is as it was."""
    models = models_of(model)
    if path:
        check_output(path)
        _convert(path, None if may_swap else model)
    with _first_turn(Database(path), options) as stream:
        ledger, cause = stream.needed_ledger(), None
        if not stream.has_begun:
            ledger.create()
            cause = START
        elif is_same(model, (old := stream.now.models).given):
            if old.serving is old.given:
                stream.now = replace(stream.now, models=models)
        elif old.serving is old.given or not is_same(model, old.serving):
            _refuse_other_model(path, may_swap)
            cause = SWAP
        memory = _with_options(stream, model)
        if cause or memory.policy is not stream.now.memory.policy:
            hand_over(stream, models if cause else stream.now.models, cause or ADAPT, memory)
        else:
            check_refits(stream.options, stream.now.models.given)
            stream.now = replace(stream.now, memory=memory)
        ledger.database.keep("options", stream.options)
        yield stream


@contextmanager
def reopened(path: Path, write: bool) -> Iterator[Stream]:
    """Yield the stream as its last run left it. To be read only, an older one is copied."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no state file {path}.")
    if write:
        _convert(path, None)
    if not is_database(path):
        stream = _converted(path, None)
    else:
        database = Database(path)
        if not write and database.version() < STATE_VERSION:
            with closing(database):
                database = database.copied()
        with _first_turn(database, Options(), write) as stream:
            if not stream.has_begun:
                raise ValueError(f"The state {path} is empty: no run on it has finished.")
            stream.options = database.kept("options") or stream.options
    with closing(stream.needed_ledger().database):
        yield stream


@contextmanager
def _first_turn(database: Database, options: Options, write: bool = True) -> Iterator[Stream]:
    stream = Stream(options, Ledger(database))
    try:
        with stream.turn(write):
            if (version := database.version()) == 1:
                from_version_1(stream)
            elif version:
                stream.load()
            yield stream
    except BaseException:
        database.discard_if_empty()
        database.close()
        raise


def _with_options(stream: Stream, model: GatedEstimator) -> Memory:
    """The adaptive gate and the keeping of no readings last, whatever a later run asks."""
    options, memory = stream.options, stream.now.memory if stream.has_begun else Memory()
    if not (policy := memory.policy):
        policy = policy_for(options, predictor_of(model)) if options.adapt else None
    else:
        for name in ("max_error", "audit"):
            if getattr(options, name) not in (None, held := getattr(policy.balance, name)):
                raise ValueError(
                    f"This state's balance was opened with {both_spellings(name)} at {held:g}, and "
                    "its bound holds only while that stays. Name a new state to change it."
                )
        if not options.adapt:
            warnings.warn("This state has an adaptive gate, which goes on.", stacklevel=1)
        if options.max_waiting:
            policy.balance.max_waiting = options.max_waiting
    if not policy:
        options.refuse_unless_adaptive()
    keeps = memory.keeps_readings and options.keep_readings
    stream.options = replace(options, adapt=bool(policy), keep_readings=keeps)
    if options.refer_if_refuted is not None:
        memory = replace(memory, refers_if_refuted=options.refer_if_refuted)
    return replace(memory, policy=policy, keeps_readings=keeps)


def _refuse_other_model(path: Path | None, may_swap: bool) -> None:
    if not may_swap:
        raise ValueError(
            f"The state {path} belongs to another model. To go on with it under this one, give "
            "--swap, or call Monitor.swap. Or name a new file."
        )


def _converted(path: Path, model: GatedEstimator | None) -> Stream:
    """Give a ledger to a monitor that was saved without one."""
    if not isinstance(saved := load(path), SavedMonitor):
        raise ValueError(f"{path} is no state file of `demur predict` or `demur serve`.")
    _refuse_other_model(path, model is None or is_same(model, saved.model))
    (ledger := Ledger(Database(None))).create()
    saved.resume(stream := Stream(Options(), ledger))
    hand_over(stream, stream.now.models, START)
    return stream


def _convert(path: Path, model: GatedEstimator | None) -> None:
    if path.exists() and not is_database(path):
        with alone_with(path, "upgrading"):
            if not is_database(path):
                with replacing(path) as scratch:
                    _converted(path, model).write_to(scratch)
