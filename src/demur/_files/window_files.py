"""Write windows as an archive of arrays, or as a table."""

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
from demur._core.paths import replacing
from demur._data.recording import RECORDING, Recording
from demur._files.results import TABLE_SUFFIXES, Columns, write_results


@dataclass(frozen=True)
class Windows:
    signals: dict[str, Floats]
    roles: Mapping[str, Sequence[str]]
    recording: Recording  # as far as the log has shown it

    @property
    def columns(self) -> Columns:
        samples = {
            f"{view}_[{channel}][{sample}]": x[:, channel, sample]
            for view, x in self.signals.items()
            for channel, sample in np.ndindex(x.shape[1:])
        }
        recording = {RECORDING: [self.recording.to_json()] * len(self.roles["id"])}
        return {role: list(cells) for role, cells in self.roles.items()} | samples | recording


def check_windows_path(path: Path) -> None:
    if path.suffix.lower() not in (".npz", *TABLE_SUFFIXES):
        raise ValueError(f"{path}: the output must end in .npz, .parquet, .csv, .tsv or .jsonl.")


def write_windows(path: Path, batches: Iterable[Windows]) -> None:
    if path.suffix.lower() != ".npz":
        return write_results(path, (batch.columns for batch in batches))
    # An array's header has its length, which is known only at the end.
    with replacing(path) as scratch, ExitStack() as stack:
        spools = dict[str, IO[bytes]]()
        n_rows = 0
        widths = dict[str, int]()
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
            with archive.open(f"{RECORDING}.npy", "w") as member:
                npy.write_array(member, np.array(batch.recording.to_json()))
