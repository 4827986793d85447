"""`save` and `load`: a monitor with a ledger is a state file, and all else a model file."""

import os
from copy import copy
from pathlib import Path
from typing import Any

from demur._core.atomic import replacing
from demur._store import model_file
from demur._stream.database import is_database
from demur._stream.monitor import Monitor, monitor_of, saved_form, stream_of
from demur._stream.opening import SavedMonitor, reopened


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write one of demur's estimators or gates, a Monitor or an Audit, atomically.

    The file may hold training rows, calibration rows and a monitor's rows and labels: share it as
    you would share them.
    """
    if not isinstance(model, Monitor):
        return model_file.save(model, path)
    stream, path = stream_of(model), Path(path)
    if stream.ledger is None:
        return model_file.save(saved_form(model), path)
    if not ((own := stream.ledger.database.path) and path.exists() and path.samefile(own)):
        if path.with_name(f"{path.name}-wal").exists():
            raise ValueError(
                f"{path} is the state of a service that runs or was killed. Name another file."
            )
        with replacing(path) as scratch:
            stream.write_to(scratch)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this or any earlier version. It runs no stored code.

    A state file gives a Monitor that is a copy. To go on in the file, use `Monitor(state=path)`.
    """
    if (path := Path(path)).is_file() and path.stat().st_size and is_database(path):
        with reopened(path, write=False) as stream:
            return monitor_of(SavedMonitor(stream.now.models.given, None, {}), copy(stream))
    stored = model_file.load(path)
    return monitor_of(stored) if isinstance(stored, SavedMonitor) else stored
