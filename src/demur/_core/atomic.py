"""Writes that leave the old file whole if they fail."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from demur._core.folders import files_in


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends without error."""
    check_output(path)
    target = path.resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or would spoil an input."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file. Name a file to write.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    for given in inputs:
        if not given.exists():
            continue
        if path.exists() and path.samefile(given):
            raise ValueError(f"{path} is also an input. Choose another name for the output.")
        inside = files_in(given) if given.is_dir() else []
        if path.exists() and any(file.exists() and path.samefile(file) for file in inside):
            raise ValueError(f"{path} is also an input, in {given}. Choose another name.")
        folders = {file.parent.resolve() for file in inside}
        if given.resolve() in path.resolve().parents or path.resolve().parent in folders:
            raise ValueError(f"{path} is inside the input {given}. Write it somewhere else.")


def check_outputs(paths: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Like `check_output`, for a command that writes several files."""
    taken, given = list(inputs), [path for path in paths if path is not None]
    if len({path.resolve() for path in given}) < len(given):
        raise ValueError(f"The outputs {' and '.join(map(str, given))} need different names.")
    for path in given:
        check_output(path, taken)
