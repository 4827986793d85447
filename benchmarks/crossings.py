"""The gate's invariants on the full product of its features. The tests cover only all pairs."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.tables import show
from tests.gate import crossings

RUNS = 20


def run(data: Path, work: Path) -> None:
    measured = defaultdict(list)
    for seed, crossing in enumerate(c for c in crossings.every_crossing() if not c.is_refused):
        n_false, accepted = crossings.false_certificates(crossing, RUNS, seed)
        untested = crossings.untested_rows(crossing, seed)
        measured[crossing.model].append([100 * accepted, 100 * n_false / RUNS, untested])
    rows = [
        [model, len(own), *np.mean(own, axis=0)[:2], np.max(own, axis=0)[1], sum(r[2] for r in own)]
        for model, own in measured.items()
    ]
    header = ["model", "crossings", "accepted", "false", "false, at worst", "untested rows"]
    show(f"{RUNS} certificates each, of which {1 - crossings.LEVEL:.0%} may be false", header, rows)
