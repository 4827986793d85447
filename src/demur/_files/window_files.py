"""Write windows as .npz, with an array for each signal, or as a table with a column per sample."""

import json
import shutil
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from demur._core.arrays import Floats
from demur._core.atomic import replacing
from demur._files.results import Columns, write_results


@dataclass(frozen=True)
class Windows:
    signals: dict[str, Floats]
    roles: Mapping[str, Sequence[str]]

    @property
    def columns(self) -> Columns:
        samples = {
            f"{view}_[{channel}][{sample}]": x[:, channel, sample]
            for view, x in self.signals.items()
            for channel, sample in np.ndindex(x.shape[1:])
        }
        return {role: list(own) for role, own in self.roles.items()} | samples


def check_windows_path(path: Path) -> None:
    if path.suffix.lower() not in (".npz", ".parquet", ".csv", ".tsv"):
        raise ValueError(f"{path}: the output must end in .npz, .parquet, .csv or .tsv.")


def write_windows(path: Path, batches: Iterable[Windows]) -> None:
    if path.suffix.lower() != ".npz":
        return write_results(path, (batch.columns for batch in batches))
    # An array's header has its length, which is known only at the end.
    with replacing(path) as scratch, ExitStack() as stack:
        spools, n_rows, widths = dict[str, IO[bytes]](), 0, dict[str, int]()
        for batch in batches:
            if taken := batch.signals.keys() & batch.roles.keys():
                raise ValueError(f"A signal cannot be called {min(taken)!r}. Name it with --view.")
            for name in () if spools else (*batch.signals, *batch.roles):
                spools[name] = stack.enter_context(TemporaryFile(dir=scratch.parent))
            for name, x in batch.signals.items():
                spools[name].write(x.astype("<f8").tobytes())
            for name, texts in batch.roles.items():
                spools[name].write(json.dumps(texts).encode() + b"\n")
                widths[name] = max(widths.get(name, 1), *map(len, texts))
            n_rows += len(batch.roles["id"])
        with zipfile.ZipFile(scratch, "w") as archive:
            for name, spool in spools.items():
                spool.seek(0)
                kind = f"<U{widths[name]}" if name in widths else "<f8"
                shape = (n_rows, *(() if name in widths else batch.signals[name].shape[1:]))
                header: dict[str, Any] = {"descr": kind, "fortran_order": False, "shape": shape}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    for line in spool if name in widths else ():
                        member.write(np.array(json.loads(line), kind).tobytes())
                    shutil.copyfileobj(spool, member)
