"""Logs, signals and fleets: accuracy beside the peers, false alarms of drift, and costs."""

import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.speed import peak_of_command, side_by_side
from benchmarks.tables import show
from demur import DriftWarning, Monitor, MultiViewClassifier
from demur._core.arrays import Floats, Ints

SEEDS, BATCH = range(100, 103), 100
Rows = Iterator[list[object]]


def table_of(data: Path, name: str) -> tuple[pd.DataFrame, dict[str, Floats], dict[str, list[str]]]:
    stored = dict(np.load(data / "sensors" / f"{name}.npz"))
    X = pd.DataFrame(stored["X"].astype(float), columns=stored["columns"])
    views = X.columns.groupby(X.columns.str.split("_").str[0])
    return X, stored, {view: list(columns) for view, columns in views.items()}


def plant_accuracy(data: Path) -> list[object]:
    (X, stored, views), runs = table_of(data, "tep"), []
    for seed in SEEDS:
        rng, y = np.random.default_rng(seed), stored["y"]
        train, new = (rng.permutation(np.flatnonzero(stored["test"] == k))[:2000] for k in (0, 1))
        models = [
            MultiViewClassifier(views, random_state=seed).fit(X.iloc[train], y[train], time=order)
            for order in (train, None)
        ]
        trees = LGBMClassifier(verbosity=-1, n_jobs=1, random_state=seed)
        models.append(trees.fit(X.iloc[train], y[train]))
        runs.append([100 * model.score(X.iloc[new], y[new]) for model in models])
    ours, unordered, theirs = np.mean(runs, axis=0)
    return [
        "tep, another run",
        f"{ours:.1f}; without `time`, {unordered:.1f}",
        f"LightGBM: {theirs:.1f}",
    ]


def window_accuracy(data: Path) -> list[object]:
    from aeon.transformations.collection.convolution_based import MiniRocket

    stored, runs = dict(np.load(data / "sensors" / "hapt.npz")), []
    y, train, new = stored["y"], stored["wearer"] <= 14, stored["wearer"] > 20
    X, later = (
        {v: stored[v][rows].astype(np.float32) for v in ("acc", "gyro")} for rows in (train, new)
    )
    for seed in SEEDS:
        ours = MultiViewClassifier(random_state=seed).fit(
            X, y[train], groups=stored["wearer"][train]
        )
        ridge = RidgeClassifierCV(np.logspace(-3, 3, 10))
        rocket = make_pipeline(MiniRocket(random_state=seed), StandardScaler(), ridge)
        rocket.fit(np.hstack(list(X.values())), y[train])
        runs.append(
            [ours.score(later, y[new]), rocket.score(np.hstack(list(later.values())), y[new])]
        )
    ours, theirs = 100 * np.mean(runs, axis=0)
    return ["raw windows, new wearers", ours, f"MiniRocket with ridge: {theirs:.1f}"]


def logs(data: Path) -> Iterator[tuple[str, pd.DataFrame, Ints, Ints, Ints, Ints]]:
    """Yield each log, its rows to fit and to certify on, and later rows with no sensor fault."""
    room = pd.read_csv(data / "sensors" / "occupancy.csv").sort_values("date")
    rows = np.split(np.arange(len(room)), [6000, 13_000])
    yield "room", room.iloc[:, 1:6], room["Occupancy"].to_numpy(), rows[0][::2], *rows[1:]
    pump = pd.read_csv(data / "sensors" / "skab_valves.csv.gz")
    rows = np.split(np.arange(len(pump)), [5700, 9100])
    yield "pump", pump.iloc[:, 1:9], pump["anomaly"].to_numpy(), rows[0][::2], *rows[1:]
    X, stored, _ = table_of(data, "tep")
    later = np.flatnonzero(stored["test"])
    is_early = pd.Series(later).groupby(stored["y"][later]).rank(pct=True).to_numpy() <= 0.5
    yield (
        "plant",
        X,
        stored["y"],
        np.flatnonzero(~stored["test"])[::3],
        later[is_early],
        later[~is_early],
    )


def drift_alarms(data: Path) -> Rows:
    for name, X, y, train, held, new in logs(data):
        batches = new[: len(new) // BATCH * BATCH].reshape(-1, BATCH)
        for fitted, order in ((None, None), (train, held)):
            model = MultiViewClassifier(random_state=0).fit(X.iloc[train], y[train], time=fitted)
            model.certify(X.iloc[held], y[held], max_error=0.1, time=order)
            with warnings.catch_warnings(action="ignore", category=DriftWarning):
                warned = 100 * np.mean([bool(model.assess(X.iloc[b]).drift) for b in batches])
            told = "no" if order is None else "yes"
            yield [name, told, f"{len(held):,}", model.certificate_.rows, warned]


def fleet_costs(data: Path) -> Rows:
    (X, stored, views), rng = table_of(data, "gas"), np.random.default_rng(0)
    train, held, new = np.split(rng.permutation(len(X)), [1500, 2500])
    model = MultiViewClassifier(views, random_state=0).fit(X.iloc[train], stored["y"][train])
    model.certify(X.iloc[held], stored["y"][held])
    rows = rng.choice(new, (120, 1000))

    def follow(n_devices: int) -> float:
        monitor, start = Monitor(model), time.perf_counter()
        for batch in rows:
            monitor.assess(X.iloc[batch], device=np.arange(len(batch)) % n_devices)
        return rows.size / (time.perf_counter() - start)

    for n_devices in (1, 1000):
        rate = follow(n_devices)
        tracemalloc.start()
        follow(n_devices)
        yield [f"{n_devices:,}", f"{rate:,.0f}", tracemalloc.get_traced_memory()[1] / 1e6]
        tracemalloc.stop()


def cutting_costs(work: Path) -> Rows:
    for n_rows in (500_000, 5_000_000):
        at, rng = np.arange(n_rows), np.random.default_rng(0)
        log = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(3), columns=["a_x", "a_y", "a_z"])
        log.assign(at=at // 10, unit=at % 10).to_csv(work / "log.csv", index=False)
        flags = ["--size", "128", "--step", "64", "--time", "at", "--device", "unit", "-o"]
        yield [f"{n_rows:,}", peak_of_command("windows", work / "log.csv", *flags, work / "w.npz")]


def cutting_times(work: Path) -> Rows:
    def python(*words: object) -> None:
        subprocess.run(
            [sys.executable, *map(str, words)], cwd=work, check=True, capture_output=True
        )

    at = np.arange(1_000_000)
    samples = np.random.default_rng(0).normal(size=(len(at), 3)).round(3)
    log = pd.DataFrame(samples, columns=["a_x", "a_y", "a_z"])
    log = log.assign(
        unit=np.char.add("pump-", (at % 10).astype(str)),
        state=np.where(at // 50_000 % 2, "worn", "sound"),
    )
    flags = [
        "--size",
        "128",
        "--step",
        "64",
        "--time",
        "at",
        "--device",
        "unit",
        "--label",
        "state",
        "-o",
        "w.npz",
    ]
    seconds = at // 10 / 50
    for kind, times in (
        ("numbers", seconds),
        ("ISO 8601", pd.to_datetime(seconds + 1.7e9, unit="s").round("ms")),
    ):
        log.assign(at=times).to_csv(work / "log.csv", index=False)
        ours, theirs = side_by_side(
            partial(python, "-m", "demur", "windows", "log.csv", *flags),
            partial(python, "-c", "import pandas; pandas.read_csv('log.csv')"),
        )
        yield [kind, ours, theirs, ours / theirs]


def accuracy(data: Path, work: Path) -> None:
    show(
        "Accuracy (%)",
        ["set", "demur", "beside"],
        (f(data) for f in (plant_accuracy, window_accuracy)),
    )


def run(data: Path, work: Path) -> None:
    header = ["log", "given `time`", "calibration rows", "worth", "drift warnings (%)"]
    show("Logs", header, drift_alarms(data))
    show("A fleet", ["devices", "rows/s", "MB"], fleet_costs(data))


def cutting(data: Path, work: Path) -> None:
    header = ["times", "demur (s)", "pandas.read_csv (s)", "ratio"]
    show("1,000,000 samples, each side in a process of its own", header, cutting_times(work))
    show("`demur windows`", ["samples", "MB"], cutting_costs(work))
