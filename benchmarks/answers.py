"""One model's log: what `demur predict` costs beside pandas, by the number of classes."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import WITH_PANDAS
from benchmarks.speed import peak_of_command, side_by_side
from benchmarks.tables import show
from tests.command import Command

ROWS = 200_000
CALIBRATION_ROWS = 10_000


def logs(data: Path) -> dict[str, pd.DataFrame]:
    """ImageNet's log, drawn again, with its classes merged or split."""
    real = pd.read_csv(data / "logs" / "imagenet.csv.gz")
    rng = np.random.default_rng(0)
    log = real.sample(ROWS, replace=True, random_state=0)[["label", "confidence", "truth"]]
    log.insert(0, "id", [f"image-{row}" for row in range(ROWS)])
    codes = {label: code for code, label in enumerate({*log["label"], *log["truth"]})}
    said, truth = (log[column].map(codes).to_numpy() for column in ("label", "truth"))
    serial = 1000 * rng.integers(10**6, size=ROWS)
    return {
        "3": log.assign(label=(truth + (said != truth)) % 3, truth=truth % 3),
        "1,000": log,
        "never recur": log.assign(label=said + serial, truth=truth + serial),
    }


def run(data: Path, work: Path) -> None:
    def python(*words: str) -> None:
        subprocess.run([sys.executable, *words], cwd=work, check=True, capture_output=True)

    rows = []
    line = ["predict", work / "log.demur", work / "log.csv", "-o", work / "out.csv"]
    for classes, log in logs(data).items():
        log.to_csv(work / "log.csv", index=False)
        log[:CALIBRATION_ROWS].to_csv(work / "held.csv", index=False)
        Command(work).ok("reference held.csv --id id --max-error 0.05 -o log.demur")
        ours, theirs = side_by_side(
            partial(python, "-m", "demur", *map(str, line)), partial(python, "-c", WITH_PANDAS)
        )
        sizes = [(work / name).stat().st_size / 1e6 for name in ("log.demur", "out.csv")]
        rows.append([classes, ours, theirs, ours / theirs, peak_of_command(*line), *sizes])
    header = ["classes", "demur (s)", "pandas (s)", "ratio", "peak MB", "model MB", "decisions MB"]
    show(f"`demur predict` on {ROWS:,} rows, each side in a process of its own", header, rows)
