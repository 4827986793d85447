"""`save` and `load`: a monitor with a ledger is a state file, and all else a model file."""

import os
from copy import copy
from pathlib import Path
from typing import Any

from demur._core.paths import replacing
from demur._store import model_file
from demur._stream.database import is_database, undo_killed_run
from demur._stream.monitor import Monitor, contents_of, monitor_of
from demur._stream.opening import reopen_stream
from demur._stream.state import SavedMonitor
from demur._stream.stream import Stream


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write one of demur's estimators or gates, a Monitor or an Audit, atomically.

    The file may hold training rows, calibration rows and a monitor's rows and labels: share it as
    you would share them.
    """
    path = Path(path)
    if isinstance(model, Monitor):
        model = contents_of(model)
    if not isinstance(model, Stream):
        undo_killed_run(path)
        model_file.save(model, path)
        return
    its_file = model.ledger.database.path
    if its_file and path.exists() and path.samefile(its_file):
        return
    undo_killed_run(path)
    with replacing(path) as scratch, model.transaction(write=False):
        model.state.write_copy(model.ledger, scratch)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this or any earlier version. It runs no stored code.

    A state file gives a Monitor that is a copy. To go on in the file, use `Monitor(state=path)`.
    """
    path = Path(path)
    if path.is_file() and path.stat().st_size and is_database(path):
        with reopen_stream(path, write=False) as stream:
            return monitor_of(copy(stream))
    stored = model_file.load(path)
    return monitor_of(stored) if isinstance(stored, SavedMonitor) else stored
