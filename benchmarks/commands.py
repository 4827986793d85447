"""The commands of a review: how soon they start, and what a large file costs, beside pandas."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.speed import peak_of_command
from benchmarks.tables import show

REPEATS = 3
SIZES = (100_000, 500_000)
WITH_PANDAS = "import pandas; pandas.read_csv('log.csv').to_csv('copy.csv', index=False)"
REVIEW = "review log.csv --id id --min-accuracy 0.95 --state log.state"


def seconds_of_python(work: Path, *words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], cwd=work, check=True, capture_output=True)
    return time.perf_counter() - start


def best_seconds(work: Path, rival: str, lines: list[str]) -> dict[str, float]:
    """Return the best time of the rival and of each command, which run in turns on a new state."""
    taken = defaultdict(list)
    for _ in range(REPEATS):
        (work / "log.state").unlink(missing_ok=True)
        taken[rival].append(seconds_of_python(work, "-c", rival))
        for line in lines:
            taken[line].append(seconds_of_python(work, "-m", "demur", *line.split()))
    return {line: min(seconds) for line, seconds in taken.items()}


def small_log(data: Path, work: Path) -> Iterator[list[object]]:
    log = pd.read_csv(data / "logs" / "stance.csv.gz")
    log.drop(columns="truth").to_csv(work / "log.csv", index=False)
    log[["id", "truth"]][:200].to_csv(work / "labels.csv", index=False)
    lines = [
        REVIEW,
        "export log.state --waiting -o round.csv",
        "label log.state labels.csv",
        "status log.state",
    ]
    taken = best_seconds(work, "import pandas", lines)
    for line in lines:
        yield [line.split()[0], taken[line], taken[line] / taken["import pandas"]]


def large_logs(data: Path, work: Path) -> Iterator[list[object]]:
    """The same log drawn again, with its sentences and without them."""
    real = pd.read_csv(data / "logs" / "stance.csv.gz").drop(columns="truth")
    lines = [REVIEW, "export log.state -o finished.csv"]
    for kind, columns in (("with text", list(real)), ("bare", ["id", "label", "confidence"])):
        peaks = defaultdict(list)
        for n_rows in SIZES:
            log = real[columns].sample(n_rows, replace=True, random_state=0)
            log.assign(id=[f"r{row}" for row in range(n_rows)]).to_csv(
                work / "log.csv", index=False
            )
            (work / "log.state").unlink(missing_ok=True)
            for line in lines:
                peaks[line].append(peak_of_command(*line.split(), cwd=work))
        taken = best_seconds(work, WITH_PANDAS, lines)
        for line in lines:
            ratio = taken[line] / taken[WITH_PANDAS]
            yield [kind, line.split()[0], taken[line], ratio, *peaks[line]]


def run(data: Path, work: Path) -> None:
    show("On 2,299 rows", ["command", "seconds", "times `import pandas`"], small_log(data, work))
    header = ["log", "command", "seconds", "times pandas", *(f"MB at {n:,}" for n in SIZES)]
    show(f"On {SIZES[-1]:,} rows", header, large_logs(data, work))
