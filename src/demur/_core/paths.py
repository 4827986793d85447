"""Paths on disk: the files in a folder, and writes that leave the old file whole if they fail."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_BEGUN = "begun"  # marks a scratch folder once it is locked


def files_in(folder: Path, hidden: str = ".") -> list[Path]:
    """Return files in counting order, except where a name starts with a character of `hidden`."""
    by_target: dict[Path, Path] = {}
    visited = set[Path]()
    waiting = [folder]
    # Links wait until all real folders are done, so that a file goes by its real name.
    while waiting:
        for root, folders, names in os.walk(waiting.pop(0)):
            real = Path(root).resolve()
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if name[0] not in hidden)
            waiting += [Path(root, name) for name in folders if Path(root, name).is_symlink()]
            for path in (Path(root, name) for name in sorted(names) if name[0] not in hidden):
                target = Path(os.path.realpath(path))
                if target not in by_target or (
                    by_target[target].is_symlink() and not path.is_symlink()
                ):
                    by_target[target] = path
    return sorted(by_target.values(), key=_in_counting_order)


def _in_counting_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends without error."""
    check_output(path)
    target = path.resolve()
    with _scratch_folder(target.parent) as folder:
        scratch = folder / "output"
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a locked temporary folder, and remove those that killed processes left unlocked."""
    for left in parent.glob(f".demur-*.partial/{_BEGUN}"):
        with suppress(OSError), _locked(left.parent) as is_free:
            if is_free:
                shutil.rmtree(left.parent)
    with TemporaryDirectory(".partial", ".demur-", parent) as name, _locked(Path(name)) as is_ours:
        if is_ours:
            Path(name, _BEGUN).touch()
        yield Path(name)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Yield whether the lock was taken. Some systems have no such locks."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    with ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        is_taken = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_taken = True
        yield is_taken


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
    taken = list(inputs)
    given = [path for path in paths if path is not None]
    if len({path.resolve() for path in given}) < len(given):
        raise ValueError(f"The outputs {' and '.join(map(str, given))} need different names.")
    for path in given:
        check_output(path, taken)
