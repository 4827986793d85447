"""The commands of a review's round load none of the libraries that take long to import."""

import subprocess
import sys

import pandas as pd

from tests.review.test_review import lot

HEAVY = {
    "sklearn",
    "scipy.stats",
    "scipy.optimize",
    "lightgbm",
    "torch",
    "fastapi",
    "jinja2",
    "PIL",
}
LOADED = """
import sys
from demur._cli.app import app
app(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""


def test_a_round_of_a_review_loads_no_heavy_library(tmp_path):
    said, score, truth = lot(300)
    pd.DataFrame({"id": range(300), "label": said, "confidence": score}).to_csv(
        tmp_path / "log.csv", index=False
    )
    pd.DataFrame({"id": range(300), "truth": truth})[:200].to_csv(
        tmp_path / "truth.csv", index=False
    )
    # Arrow loads pandas as it reads a table.
    for line, more in (
        ("review log.csv --min-accuracy 0.9 --state s", set()),
        ("export s --waiting -o round.csv", {"pandas"}),
        ("label s truth.csv", set()),
        ("status s", {"pandas", "pyarrow"}),
    ):
        command = [sys.executable, "-c", LOADED, *line.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        loaded = set(done.stdout.splitlines()[-1].split())
        assert "demur._stream.ledger" in loaded
        assert not loaded & (HEAVY | more), line
