"""The files in a folder, through links, each once."""

import os
import re
from pathlib import Path


def files_in(folder: Path, hidden: str = ".") -> list[Path]:
    """Return files in counting order, except where a name starts with a character of `hidden`."""
    found: dict[Path, Path] = {}
    visited, waiting = set[Path](), [folder]
    # Links wait until all real folders are done, so that a file goes by its real name.
    while waiting:
        for root, folders, names in os.walk(waiting.pop(0)):
            if (real := Path(root).resolve()) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if name[0] not in hidden)
            waiting += [Path(root, name) for name in folders if Path(root, name).is_symlink()]
            for path in (Path(root, name) for name in sorted(names) if name[0] not in hidden):
                target = Path(os.path.realpath(path))
                if target not in found or (found[target].is_symlink() and not path.is_symlink()):
                    found[target] = path
    return sorted(found.values(), key=_in_counting_order)


def _in_counting_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())
