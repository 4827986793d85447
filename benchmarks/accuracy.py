"""Accuracy under faults beside published figures and simple rivals; calibration; the gate."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import show
from demur import MultiViewClassifier, faults
from demur._core.arrays import Floats, Ints, Mask, dense
from demur._data.source import Source
from demur._files.formats.bundles import view_tables
from demur.torch import EvidentialHead

Views = list[Floats]
SEEDS = range(100, 110)  # nothing was developed on these
SETS = {
    "HandWritten": "handwritten",
    "Scene15": "scene15_mtv",
    "PIE": "PIE_face_10",
    "100Leaves": "100Leaves",
    "MSRC": "MSRC-v5",
    "MSRC, six views": "../layouts/MSRCV1_6views",
    "CUB": "CUB",
    "BBCSport": "BBCSport",
}
CONDITIONS = ("clean", "conflict", "heavy", "noise", "gain", "missing", "swap")
# Clean, conflict and heavy: Duan et al., ICML 2025, Tables 2, 3 and 9.
FUML = {
    "HandWritten": (99.20, 98.78, 91.72),
    "Scene15": (79.41, 72.71, 68.97),
    "PIE": (96.18, 88.01, 88.38),
    "100Leaves": (99.78, 94.44),
    "MSRC, six views": (99.76, 98.81),
}


@dataclass(frozen=True)
class Split:
    train: Views
    y: Ints
    test: Views
    truth: Ints
    seed: int

    def under(self, condition: str) -> tuple[Views, Mask]:
        shared = {"reference": self.train, "random_state": self.seed}
        half = len(self.test) // 2
        if condition == "conflict":
            return faults.conflict(self.test, self.truth, **shared)
        kind, options = {
            "clean": ("missing", {"views": 0}),
            "heavy": ("noise", {"views": half, "share": 0.5, "strength": 10}),
            "swap": ("swap", {"y": self.truth}),
        }.get(condition, (condition, {"views": half}))
        return faults.inject(self.test, kind, **options, **shared)


def splits(data: Path, name: str, seeds: range = SEEDS, test_size: float = 0.2) -> Iterator[Split]:
    *tables, labels = view_tables(
        data / "views" / f"{SETS[name]}.mat", None, ["train", "test"], Source()
    )
    views = [dense(table.values).astype(float) for table in tables]
    y = np.unique(labels.values.ravel(), return_inverse=True)[1]
    for seed in seeds:
        train, test = train_test_split(
            np.arange(len(y)), test_size=test_size, stratify=y, random_state=seed
        )
        yield Split([x[train] for x in views], y[train], [x[test] for x in views], y[test], seed)


def logistic_regression(x: Floats, y: Ints) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)


def soft_vote(split: Split) -> Callable[[Views], Ints]:
    """A missing view is left out of the vote."""
    models = [logistic_regression(x, split.y) for x in split.train]
    return lambda views: sum(
        model.predict_proba(np.nan_to_num(x)) * ~np.isnan(x[:, :1])
        for model, x in zip(models, views, strict=True)
    ).argmax(axis=1)


def accuracies(split: Split, methods: dict[str, Callable[[Views], Ints]]) -> dict[str, Floats]:
    found = defaultdict(list)
    for views, _ in map(split.under, CONDITIONS):
        for name, predict in methods.items():
            found[name].append(100 * (predict(views) == split.truth).mean())
    return {name: np.array(own) for name, own in found.items()}


def mean_rows(name: str, runs: list[dict[str, Floats]]) -> list[list[object]]:
    return [[name, method, *np.mean([run[method] for run in runs], axis=0)] for method in runs[0]]


def under_faults(data: Path, work: Path) -> None:
    rows = []
    for name in SETS:
        runs = []
        for split in splits(data, name):
            model = MultiViewClassifier(random_state=split.seed).fit(split.train, split.y)
            runs.append(accuracies(split, {"demur": model.predict, "soft vote": soft_vote(split)}))
        ours = np.array([run["demur"] for run in runs])
        spread = zip(ours.mean(axis=0), ours.std(axis=0, ddof=1), strict=True)
        rows.append([name, "demur", *(f"{mean:.1f} ± {sd:.1f}" for mean, sd in spread)])
        rows.append(["", *mean_rows(name, runs)[1][1:]])
        if name in FUML:
            rows.append(["", "FUML (published)", *map("{:.2f}".format, FUML[name])])
    show("Accuracy (%)", ["set", "method", *CONDITIONS], rows)


def published_recipe(data: Path, work: Path) -> None:
    runs = []
    for split in splits(data, "HandWritten", SEEDS[:2]):
        methods = {}
        for name, screen in (("paper's filter", "uncertainty"), ("auto", "auto")):
            model = MultiViewClassifier(
                head=EvidentialHead(), screen=screen, random_state=split.seed
            )
            methods[name] = model.fit(split.train, split.y).predict
        runs.append(accuracies(split, methods))
    show("The 500-epoch recipe", ["set", "screen", *CONDITIONS], mean_rows("HandWritten", runs))


def gate_under_faults(data: Path, work: Path) -> None:
    runs = []
    for split in splits(data, "Scene15", test_size=0.4):
        held, new = np.array_split(
            np.random.default_rng(split.seed).permutation(len(split.truth)), 2
        )
        model = MultiViewClassifier(random_state=split.seed).fit(split.train, split.y)
        model.certify([x[held] for x in split.test], split.truth[held], max_error=0.1)
        rest = Split(
            split.train, split.y, [x[new] for x in split.test], split.truth[new], split.seed
        )
        results = [model.assess(rest.under(condition)[0]) for condition in CONDITIONS]
        errors = [
            (r.accepted & (r.label != rest.truth)).sum() / max(r.accepted.sum(), 1) for r in results
        ]
        shares = [result.accepted.mean() for result in results]
        runs.append(
            {"accepted": 100 * np.array(shares), "wrong among them": 100 * np.array(errors)}
        )
    show("A 10% certificate (%)", ["set", "", *CONDITIONS], mean_rows("Scene15", runs))
