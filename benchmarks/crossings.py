"""The gate's invariants on the full product of its features. The tests cover only all pairs."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.tables import show
from tests.gate import crossings

RUNS = 2  # of each crossing. There are thousands, so false certificates are counted by guarantee


def run(data: Path, work: Path) -> None:
    measured = defaultdict(list)
    every = [*crossings.every_crossing(), *crossings.every_crossing_of_three()]
    for seed, crossing in enumerate(c for c in every if not c.is_refused):
        n_false, accepted = crossings.false_certificates(crossing, RUNS, seed)
        untested = crossings.untested_rows(crossing, seed)
        measured[crossing.asked + ", of three classes" * (crossing.n_classes == 3)].append(
            [100 * accepted, 100 * n_false / RUNS, untested]
        )
    rows = [
        [asked, len(own), *np.mean(own, axis=0)[:2], sum(row[2] for row in own)]
        for asked, own in measured.items()
    ]
    header = ["asked", "crossings", "accepted", "false", "untested rows"]
    show(f"{RUNS} certificates each, of which {1 - crossings.LEVEL:.0%} may be false", header, rows)
