"""The trouble that deployments meet, beside LightGBM and MAPIE."""

import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from mapie.risk_control import BinaryClassificationController, MultiClassificationLTTController
from mapie.risk_control.risks import build_precision_ovr

from benchmarks.tables import show
from demur import Assessment, Gate, ModelReference, Monitor, MultiViewClassifier, faults
from demur._core.arrays import Floats, Ints, Mask, log_odds

SEEDS = range(100, 103)  # nothing was developed on these
FAULTS = [
    ("dsads", "none", 0.02, "dead", "^$"),
    ("dsads", "one magnetometer axis dead", 0.02, "dead", "_magx"),
    ("dsads", "magnetometers times 100", 0.02, "units", "_mag._(?!ac1)"),
    ("dsads", "the magnetometers' means offset", 0.02, "offset", "_mag._mean"),
    ("gas", "one feature of each sensor times 100", 0.02, "units", "_dR"),
    ("tep", "none", 0.1, "dead", "^$"),
    ("tep", "one column dead", 0.1, "dead", "reactor_xmeas8"),
]


def outputs(data: Path, name: str) -> tuple[Floats, Ints]:
    stored = np.load(data / "outputs" / f"preds_{name}.npz")
    return stored["probs"].astype(float), stored["labels"].ravel()


def by_mapie(confidence: Floats, correct: Mask, bound: float, new: Floats) -> Mask:
    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x, x]), "precision", 1 - bound, confidence_level=0.95
    )
    controller.calibrate(confidence, correct.astype(int))
    if controller.best_predict_param is None:
        return np.zeros(len(new), dtype=bool)
    return controller.predict(new).astype(bool)


def few_labels(data: Path) -> None:
    rng, sizes, shares = np.random.default_rng(SEEDS[0]), (100, 300, 1000, 5000), defaultdict(list)
    for name in ("bloodmnist", "cifar10", "dermamnist", "fashion_mlp5"):
        probabilities, y = outputs(data, name)
        result = ModelReference().assess(probabilities)
        correct = result.label == y
        for bound, size, _ in product((0.02, 0.05, 0.1), sizes, range(20)):
            rows = rng.integers(len(y), size=size)
            gate = Gate(max_error=bound).fit(result.score[rows], correct[rows])
            theirs = by_mapie(result.confidence[rows], correct[rows], bound, result.confidence)
            shares["demur", size].append(100 * gate.accept(result.score).mean())
            shares["MAPIE", size].append(100 * theirs.mean())
    rows = [[name, *(np.mean(shares[name, n]) for n in sizes)] for name in ("demur", "MAPIE")]
    show("Accepted (%), by calibration rows", ["gate", *map("{:,}".format, sizes)], rows)


def missed_positives(data: Path) -> None:
    probabilities, labels = outputs(data, "dermamnist")
    melanoma, y, runs = probabilities[..., 4].clip(0, 1), 1 * (labels == 4), defaultdict(list)
    for seed in range(100, 130):
        held, new = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
        for name, max_miss in (("`max_error=0.05`", None), ("and `max_miss={1: 0.05}`", {1: 0.05})):
            model = ModelReference().certify(
                list(melanoma[:, held]), y[held], max_error=0.05, max_miss=max_miss
            )
            result = model.assess(list(melanoma[:, new]))
            runs[name].append(missed(result, result.accepted, y[new]))
        known = model.assess(list(melanoma[:, held]))
        accepted = by_mapie(known.confidence, known.label == y[held], 0.05, result.confidence)
        runs["MAPIE, 95% precision"].append(missed(result, accepted, y[new]))
    rows = [[name, *100 * np.mean(found, axis=0)] for name, found in runs.items()]
    show("Melanoma (%)", ["gate", "accepted", "melanomas accepted as benign"], rows)


def missed(result: Assessment, accepted: Mask, y: Ints) -> list[float]:
    return [accepted.mean(), (accepted & (result.label == 0))[y == 1].mean()]


def plant(data: Path, name: str, seed: int, bound: float) -> tuple:
    """Return a certified model, LightGBM with a gate of its own, and new rows with labels."""
    stored, rng = np.load(data / "sensors" / f"{name}.npz"), np.random.default_rng(seed)
    X, y = pd.DataFrame(stored["X"].astype(float), columns=stored["columns"]), stored["y"]
    train, held, new = np.split(rng.permutation(len(y))[:4500], 3)
    if name == "tep":  # trained on one run of the plant, certified and tested on another
        train = rng.permutation(np.flatnonzero(~stored["test"]))[:2000]
        held, new = np.split(rng.permutation(np.flatnonzero(stored["test"]))[:3000], 2)
    prefixes = X.columns.str.split("_").str[0]
    views = {view: list(X.columns[prefixes == view]) for view in prefixes.unique()}
    model = MultiViewClassifier(views, random_state=seed)
    model.fit(X.iloc[train], y[train], time=train if name == "tep" else None)
    model.certify(X.iloc[held], y[held], max_error=bound, time=held if name == "tep" else None)
    trees = LGBMClassifier(verbosity=-1, n_jobs=1, random_state=seed).fit(X.iloc[train], y[train])

    def boosted(rows: pd.DataFrame) -> tuple[Ints, Floats]:
        logits = trees.predict(rows, raw_score=True)
        return trees.classes_[logits.argmax(axis=1)], log_odds(logits, logits.argmax(axis=1))

    label, score = boosted(X.iloc[held])
    return model, boosted, Gate(max_error=bound).fit(score, label == y[held]), X.iloc[new], y[new]


def lasting_faults(data: Path) -> None:
    plants, rows = {}, []
    for name, words, bound, kind, pattern in FAULTS:
        runs = []
        for seed in SEEDS:
            if (name, seed) not in plants:
                plants[name, seed] = plant(data, name, seed, bound)
            model, boosted, gate, X, y = plants[name, seed]
            if columns := list(X.columns[X.columns.str.contains(pattern)]):
                X = faults.inject(X, kind, columns=columns, start=200)[0]
            ours, (label, score) = Monitor(model).assess(X), boosted(X)
            runs.append([])
            for found, accepted in ((ours.label, ours.accepted), (label, gate.accept(score))):
                right, accepted = (found == y)[300:], accepted[300:]
                wrong = (~right & accepted).sum() / max(accepted.sum(), 1)
                runs[-1].append([right.mean(), accepted.mean(), wrong])
        cells = (" / ".join(f"{100 * x:.1f}" for x in side) for side in np.mean(runs, axis=0))
        rows.append([name, f"{bound:.0%}", words, *cells])
    show("Accuracy / accepted / wrong (%)", ["set", "bound", "fault", "demur", "LightGBM"], rows)


def shares(wrong: Mask, *accepted: Mask) -> list[float]:
    return [100 * v for own in accepted for v in (own.mean(), wrong[own].sum() / max(own.sum(), 1))]


def by_segment(data: Path, work: Path) -> None:
    """MAPIE is run in each segment, on the same confidence and with the same promise."""
    table = pd.read_csv(data / "records" / "adult.csv.gz").sample(frac=1, random_state=20)
    y = table.pop("income").to_numpy(str)
    model = MultiViewClassifier(random_state=20).fit(table[:3000], y[:3000])
    held, new, rows = slice(3000, 9000), slice(9000, None), []
    known = model.assess(table[held])
    for column in ("sex", "marital"):
        model.certify(table[held], y[held], max_error=0.05, segment=column)
        result, theirs = model.assess(table[new], segment=column), np.zeros(len(y[new]), dtype=bool)
        for value in table[column].unique():
            ours, later = (table[column][own].to_numpy() == value for own in (held, new))
            right = (known.label == y[held])[ours]
            theirs[later] = by_mapie(known.confidence[ours], right, 0.05, result.confidence[later])
        wrong = result.label != y[new]
        rows.append([column, *shares(wrong, result.accepted, theirs)])
    model.certify(table[held], y[held], max_error=0.05, by_class=True)
    result, risks = model.assess(table[new]), build_precision_ovr([0, 1])
    controller = MultiClassificationLTTController(lambda x: x, risks, [0.95, 0.95], 0.95)
    controller.calibrate(known.probabilities, np.searchsorted(model.classes_, y[held]))
    theirs = np.zeros(len(wrong), dtype=bool)
    if controller.best_predict_param is not None:
        theirs = ~np.isnan(controller.predict(result.probabilities).astype(float))
    rows.append(["predicted class", *shares(wrong, result.accepted, theirs)])
    model.certify(table[held], y[held], max_error=None, max_referred=0.2)
    bound, result = model.certificate_.bound, model.assess(table[new])
    theirs = by_mapie(known.confidence, known.label == y[held], bound, result.confidence)
    rows.append(
        [f"none; the {bound:.1%} that 20% referred earns", *shares(wrong, result.accepted, theirs)]
    )
    show(
        "A 5% bound for each value (%)",
        ["segment", "accepted", "wrong", "MAPIE: accepted", "wrong"],
        rows,
    )
    chances, truth = outputs(data, "cifar10")
    drawn, times = np.random.default_rng(0).integers(len(truth), size=1_000_000), []
    for n_segments in (1, 1000):
        start, segment = time.perf_counter(), np.arange(len(drawn)) % n_segments
        ModelReference().certify(chances[:, drawn], truth[drawn], max_error=0.05, segment=segment)
        times.append([f"{n_segments:,}", time.perf_counter() - start])
    show("Certifying 1,000,000 rows", ["segments", "seconds"], times)


def run(data: Path, work: Path) -> None:
    few_labels(data)
    missed_positives(data)
    lasting_faults(data)
