"""Measure demur beside its peers: python -m benchmarks DATA [PART...]

docs/results.md says where the files in DATA come from, and holds the current figures.

Outputs are packed as `probs` (models, rows, classes) and `labels`. Sensors are `X`, `y` and
`columns`, whose prefixes name the views; in tep.npz, `test` marks the second run. hapt.npz has
`acc` and `gyro` as (rows, 3, 128), `y` and `wearer`. stream_scores.npz has NAME_score,
NAME_correct, and NAME_start for the head start. The six views of MSRC-v1 have 1,302, 48, 512, 100,
256 and 210 columns.

The parts `images` and `backbones` take hours. They read Debian's dataset-fashion-mnist, and in
images/, MedMNIST's (CC BY 4.0) breastmnist.npz and pneumoniamnist_unofficial.npz. The last is from
aksufatih/snn-medmnist, and is not the official split.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    accuracy,
    adapting,
    answers,
    clients,
    commands,
    crossings,
    deployment,
    images,
    inbox,
    logs,
    papers,
    records,
    reference,
    reviews,
    service,
    speed,
    targets,
)

PARTS = {
    "speed": speed.run,
    "faults": accuracy.under_faults,
    "certificate": accuracy.gate_under_faults,
    "crossings": crossings.run,
    "deployment": deployment.run,
    "segments": deployment.by_segment,
    "review": reviews.run,
    "targets": targets.run,
    "commands": commands.run,
    "adapting": adapting.run,
    "refitting": adapting.with_refits,
    "signals": logs.accuracy,
    "logs": logs.run,
    "windows": logs.cutting,
    "records": records.run,
    "texts": records.costs,
    "service": service.run,
    "inbox": inbox.run,
    "clients": clients.run,
    "reference": reference.run,
    "answers": answers.run,
    "papers": papers.run,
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
