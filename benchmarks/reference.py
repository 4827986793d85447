"""DMR beside its rivals, and the share that the gate accepts, on real networks' outputs."""

from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.tables import show
from demur import ModelReference, metrics
from demur._reference.methods import METHODS

SETS = {
    "CIFAR-10": ("cifar10", 0.01),
    "DermaMNIST": ("dermamnist", 0.05),
    "BloodMNIST": ("bloodmnist", 0.005),
    "Fashion": ("fashion_mlp5", 0.02),
}
HALVINGS = 10


def run(data: Path, work: Path) -> None:
    ranking, gate = {method: [method] for method in METHODS}, []
    for name, (file, max_error) in SETS.items():
        stored = np.load(data / "outputs" / f"preds_{file}.npz")
        outputs, y = stored["probs"], stored["labels"].ravel()
        ranked, gated = {method: [] for method in METHODS}, {"dmr": [], "main": []}
        for main, seed in product(range(len(outputs)), range(HALVINGS)):
            first, second = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
            for method in METHODS:
                model = ModelReference(main=main, method=method).fit(outputs[:, first], y[first])
                if method in gated:
                    model.certify(outputs[:, first], y[first], max_error=max_error)
                result = model.assess(outputs[:, second])
                outcome = (result.score, result.label == y[second])
                ranked[method].append(
                    [outcome[1].mean(), 10 * metrics.aurc(*outcome), metrics.auroc(*outcome)]
                )
                if method in gated:
                    wrong = (result.accepted & ~outcome[1]).sum() / max(result.accepted.sum(), 1)
                    gated[method].append([result.accepted.mean(), wrong])
        for method, runs in ranked.items():
            ranking[method].append("{:.1f} / {:.2f} / {:.1f}".format(*100 * np.mean(runs, axis=0)))
        cells = ("{:.1%} ({:.2%})".format(*np.mean(runs, axis=0)) for runs in gated.values())
        gate.append([name, f"{max_error:.1%}", *cells])
    show("Accuracy / AURC x 1000 / AUROC", ["method", *SETS], list(ranking.values()))
    show("Accepted (wrong among them)", ["set", "max error", "DMR", "own confidence"], gate)
