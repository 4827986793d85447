"""Measure demur beside its peers: python -m benchmarks DATA [PART...]

docs/results.md says where the files in DATA come from, and holds the current output.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    accuracy,
    adapting,
    crossings,
    deployment,
    images,
    logs,
    records,
    reference,
    service,
    speed,
)

PARTS = {
    "speed": speed.run,
    "faults": accuracy.under_faults,
    "certificate": accuracy.gate_under_faults,
    "crossings": crossings.run,
    "deployment": deployment.run,
    "segments": deployment.by_segment,
    "adapting": adapting.run,
    "refitting": adapting.with_refits,
    "signals": logs.accuracy,
    "logs": logs.run,
    "records": records.run,
    "texts": records.costs,
    "service": service.run,
    "reference": reference.run,
    "recipe": accuracy.published_recipe,
    "images": images.members_experiment,
    "backbones": images.backbone_experiment,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with views/, outputs/, sensors/ and more")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)!r}")
warnings.simplefilter("ignore", UserWarning)
warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
with TemporaryDirectory() as work:
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.data, Path(work))
