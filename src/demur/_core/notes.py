"""Notes: what demur tells its caller beside a result. They are warnings, unless gathered."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class DemurWarning(UserWarning):
    """The class of all of demur's warnings, by which they can be filtered or made errors."""


_gathered: ContextVar[list[str] | None] = ContextVar("gathered_notes", default=None)


def warn(message: str, category: type[DemurWarning] = DemurWarning, stacklevel: int = 1) -> None:
    """Warn, or add the message to the notes that the caller's thread is gathering."""
    notes = _gathered.get()
    if notes is None:
        warnings.warn(message, category, stacklevel=stacklevel + 1)
    elif message not in notes:
        notes.append(message)


@contextmanager
def gathered_notes() -> Iterator[list[str]]:
    """Yield a list that takes this thread's notes, each once. Other threads warn as before."""
    notes: list[str] = []
    token = _gathered.set(notes)
    try:
        yield notes
    finally:
        _gathered.reset(token)
