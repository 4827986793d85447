"""Each claim of the two papers' proofs, on real data."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.preprocessing import MinMaxScaler
from torch import nn

from benchmarks.accuracy import Split, splits
from benchmarks.reference import SETS
from benchmarks.tables import show
from demur import EvidenceFilter, ModelReference, Opinion, fuse, metrics
from demur._core.arrays import Floats
from demur.torch import MultiViewNetwork, multi_view_loss

RULES = ("bcf", "acbf", "abf")
ALPHAS = (0.01, 0.05, 0.1)
FAULTS = ("clean", "heavy", "conflict")
SEEDS = range(100, 105)
EPOCHS = 150


class Trained:
    """An evidential network with one hidden layer for each view, and its held-out clean rows."""

    def __init__(self, split: Split, rule: str) -> None:
        torch.manual_seed(split.seed)
        self.scalers = [MinMaxScaler().fit(view) for view in split.train]
        y = torch.tensor(np.unique(split.y, return_inverse=True)[1])
        order = np.random.default_rng(split.seed).permutation(len(y))
        held, train = np.split(order, [len(y) // 4])
        self.network = MultiViewNetwork(
            [
                nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, int(y.max()) + 1))
                for x in split.train
            ]
        )
        views = self._scaled([view[train] for view in split.train])
        optimiser = torch.optim.Adam(self.network.parameters(), lr=0.01)
        for epoch in range(EPOCHS):
            optimiser.zero_grad()
            multi_view_loss(self.network(views), y[train], rule=rule, epoch=epoch).backward()
            optimiser.step()
        self.clean = self.read([view[held] for view in split.train])

    def _scaled(self, views: list[Floats]) -> list[torch.Tensor]:
        pairs = zip(self.scalers, views, strict=True)
        return [torch.tensor(scaler.transform(view), dtype=torch.float32) for scaler, view in pairs]

    def read(self, views: list[Floats]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        with torch.no_grad():
            return self.network(self._scaled(views), return_features=True)

    def filters(self, alpha: float) -> tuple[EvidenceFilter, EvidenceFilter]:
        evidence, features = self.clean
        return EvidenceFilter(alpha=alpha).fit(evidence), EvidenceFilter(alpha=alpha).fit(
            evidence, features=features
        )


def first_paper(data: Path, name: str) -> dict[tuple[object, ...], Floats]:
    found = defaultdict(list)
    for split, rule in ((split, rule) for split in splits(data, name, SEEDS) for rule in RULES):
        trained = Trained(split, rule)
        evidence, features = trained.read(split.test)
        for alpha in ALPHAS:
            published, ours = trained.filters(alpha)
            found["alarms", alpha].append(
                [published.flag(evidence).mean(), ours.flag(evidence, features).mean()]
            )
        published, ours = trained.filters(0.05)
        for fault in FAULTS:
            views, is_broken = split.under(fault)
            evidence, features = trained.read(views)
            ways = evidence, published.transform(evidence), ours.transform(evidence, features)
            fused = [fuse(own, rule) for own in ways]
            labels = np.unique(split.y)[np.argmax(fused, axis=2)]
            found["accuracy", rule, fault].append((labels == split.truth).mean(axis=1))
            rows = is_broken.any(axis=1) | (fault == "clean")
            found["uncertainty", rule, fault].append(
                [Opinion.from_evidence(own).uncertainty[rows].mean() for own in fused]
            )
    return {key: 100 * np.mean(runs, axis=0) for key, runs in found.items()}


def second_paper(data: Path) -> Iterator[list[str]]:
    for name, (file, _) in SETS.items():
        stored = np.load(data / "outputs" / f"preds_{file}.npz")
        outputs, y = stored["probs"], stored["labels"].ravel()
        cells = []
        for method in ("main", "ensemble", "dmr"):
            runs = []
            for main in range(len(outputs)):
                result = ModelReference(main=main, method=method).assess(outputs)
                outcome = result.score, result.label == y
                gap = np.abs(outcome[1] - result.confidence).mean()
                runs.append(
                    [
                        metrics.auroc(*outcome),
                        metrics.fpr_at_95_tpr(*outcome),
                        10 * metrics.aurc(*outcome),
                        gap,
                    ]
                )
            cells.append("{:.1f} / {:.1f} / {:.1f} / {:.1f}".format(*100 * np.mean(runs, axis=0)))
        holds = [
            ModelReference(main=main).diagnose(outputs, y).assumption_holds
            for main in range(len(outputs))
        ]
        yield [name, *cells, f"{sum(holds)} of {len(holds)}"]


def _joined(values: Floats) -> str:
    return " / ".join(f"{value:.1f}" for value in values)


def run(data: Path, work: Path) -> None:
    header = ["set", "main", "ensemble", "DMR", "N_b >= N_c"]
    show("AUROC / false positives at 95% true / AURC x 1000 / mean gap", header, second_paper(data))
    for name in ("HandWritten", "Scene15"):
        found = first_paper(data, name)
        alarms = [[name, *(_joined(found["alarms", alpha]) for alpha in ALPHAS)]]
        show("False alarms: published / on features", ["set", *map(str, ALPHAS)], alarms)
        for measure in ("accuracy", "uncertainty"):
            rows = [
                [rule, *(_joined(found[measure, rule, fault]) for fault in FAULTS)]
                for rule in RULES
            ]
            show(
                f"{name}, {measure}: unfiltered / published / on features", ["rule", *FAULTS], rows
            )
