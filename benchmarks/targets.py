"""Reviews with real labellers, for rare classes and for shares, beside their peers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.reviews import DELTA, SEEDS, finished, read
from benchmarks.tables import show
from demur import Review
from demur._core.arrays import Floats, Ints, Labels, Mask

TWEETS = ["hate", "offensive", "neither"]
LABELLERS = 11  # of ten classes, two of so many must agree
BARGAIN_SAMPLES = (0.05, 0.1, 0.2)  # of the rows. The best is reported


def tweets(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "logs" / "tweets.csv.gz")


def with_votes(said: Ints, score: Floats, counts: Ints, agree: int, seed: int) -> list[float]:
    """Return the share right and the labels given. Each is a real person's, from `counts`."""
    rng = np.random.default_rng(seed)
    classes = np.arange(counts.shape[1])
    votes = np.array([np.resize(rng.permutation(classes.repeat(n)), LABELLERS) for n in counts])
    n_given = np.zeros(len(said), dtype=int)
    review = Review(said, score, min_accuracy=0.97, agree=agree, random_state=seed)
    while len(review.ask()):
        for name in map(str, range(LABELLERS)):
            rows = review.ask(by=name)
            review.update(rows, votes[rows, n_given[rows]], by=name)
            n_given[rows] += 1
    return [100 * (review.label_ == counts.argmax(axis=1)).mean(), 100 * n_given.mean()]


def votes(data: Path) -> Iterator[list[object]]:
    chances = np.load(data / "outputs" / "preds_cifar10.npz")["probs"][0]
    counts = np.load(data / "outputs" / "cifar10h_counts.npz")["counts"]
    log = tweets(data)
    files = {
        "CIFAR-10H": (chances.argmax(axis=1), chances.max(axis=1), counts),
        "tweets": (
            log.label.map(TWEETS.index).to_numpy(),
            log.confidence.to_numpy(),
            log[[f"votes_{name}" for name in TWEETS]].to_numpy(),
        ),
    }
    for name, rows in files.items():
        runs = ([with_votes(*rows, agree, seed) for seed in SEEDS[:4]] for agree in (1, 2))
        yield [name, *("{:.1f} / {:.0f}".format(*np.mean(own, axis=0)) for own in runs)]


def by_bargain(chance: Floats, is_wanted: Mask, most: float, share: float, seed: int) -> Mask:
    """Return the rows that are neither in its sample nor in the set that it returns."""
    from BARGAIN import BARGAIN_R, Oracle, Proxy

    unseen = np.ones(len(chance), dtype=bool)

    class Model(Proxy):
        def get_preds_and_scores(self, rows: Any, records: Any) -> tuple[Floats, Floats]:
            return np.ones(len(rows)), chance[rows]

    class Person(Oracle):
        def get_pred(self, records: Any, rows: Any = None) -> Ints:
            unseen[rows] = False
            return 1 * is_wanted[rows]

    models = Model(verbose=False), Person(verbose=False)
    method = BARGAIN_R(*models, DELTA, 1 - most, int(share * len(chance)), seed=seed)
    unseen[method.process(list(range(len(chance))))] = False
    return unseen


def by_buscarpy(chance: Floats, is_wanted: Mask, most: float) -> Mask:
    """Read from the likeliest down, and test after each hundredth of the rows."""
    from buscarpy import calculate_h0

    order = np.argsort(-chance)
    unseen = np.ones(len(chance), dtype=bool)
    for end in np.linspace(0, len(chance), 101, dtype=int)[1:]:
        unseen[order[:end]] = False
        if calculate_h0(1 * is_wanted[order[:end]], len(chance), 1 - most) < DELTA:
            break
    return unseen


def rare_classes(data: Path) -> Iterator[list[object]]:
    log = tweets(data)
    files = [
        (
            "hateful tweets",
            log[[f"prob_{name}" for name in TWEETS]].to_numpy(),
            log.truth.map(TWEETS.index).to_numpy(),
            0,
            0.2,
        )
    ]
    for title, name, wanted, most in (
        ("melanomas", "dermamnist", 4, 0.1),
        ("shirts", "fashion_mlp5", 6, 0.05),
    ):
        saved = np.load(data / "outputs" / f"preds_{name}.npz")
        files.append(
            (title, saved["probs"][0].astype(float), saved["labels"].ravel(), wanted, most)
        )
    for title, chances, truth, wanted, most in files:
        yield [title, f"{most:.0%}", *_one_rare_class(chances, truth, wanted, most)]


def _one_rare_class(chances: Floats, truth: Ints, wanted: int, most: float) -> list[object]:
    said = chances.argmax(axis=1)
    chance = chances[:, wanted]
    is_wanted = truth == wanted
    is_miss = is_wanted & (said != wanted)

    def ours(probabilities: Floats | None, seed: int) -> Mask:
        options = {"max_miss": {wanted: most}, "probabilities": probabilities, "random_state": seed}
        return finished(Review(said, chances.max(axis=1), **options), truth).accepted_

    samples = (
        [by_bargain(chance, is_wanted, most, s, seed) for seed in SEEDS] for s in BARGAIN_SAMPLES
    )
    runs = [
        [ours(chances, seed) for seed in SEEDS],
        [ours(None, seed) for seed in SEEDS],
        max(samples, key=np.mean),
        [by_buscarpy(chance, is_wanted, most)],
    ]
    cells: list[object] = []
    for unseen in map(np.array, runs):
        n_false = ((unseen & is_miss).sum(axis=1) > most * is_wanted.sum()).sum()
        cells.append(f"{100 * unseen.mean():.1f} ({n_false} of {len(unseen)})")
    allowed = is_wanted[np.argsort(chance)].cumsum() <= most * is_wanted.sum()
    return [*cells, 100 * allowed.mean()]


def by_ppi(is_said: Mask, is_true: Mask, n_labels: int, seed: int) -> list[float]:
    """Return its interval, from as many labels drawn at random."""
    from ppi_py import ppi_mean_ci

    is_drawn = np.random.default_rng(seed).permutation(len(is_true)) < n_labels
    columns = 1.0 * is_true[is_drawn], 1.0 * is_said[is_drawn], 1.0 * is_said[~is_drawn]
    return np.ravel(ppi_mean_ci(*columns, alpha=DELTA)).tolist()


def shares(data: Path) -> Iterator[list[object]]:
    for name, wanted in (("tweets", "hate"), ("stance", "agrees")):
        yield [f"{name}: {wanted}", *_one_share(*read(data, name), wanted)]


def _one_share(said: Labels, score: Floats, truth: Labels, wanted: str) -> list[object]:
    real = (truth == wanted).mean()
    ours, theirs = [], []
    for seed in SEEDS:
        review = finished(Review(said, score, min_accuracy=0.95, random_state=seed), truth)
        ours.append(review.shares(details=True).loc[wanted])
        theirs.append(by_ppi(said == wanted, truth == wanted, (~review.accepted_).sum(), seed))
    found = pd.DataFrame(ours)
    cells = [100 * real, 100 * found.counted.mean(), 100 * found.share.mean()]
    for low, high in (found[["low", "high"]].to_numpy().T, np.transpose(theirs)):
        n_held = ((low <= real) & (real <= high)).sum()
        cells.append(f"{100 * (high - low).mean():.1f} ({n_held} of {len(low)})")
    return cells


def run(data: Path, work: Path) -> None:
    show("Right (%) / labels for 100 rows", ["file", "one person", "two who agree"], votes(data))
    peers = ["`Review`", "without probabilities", "BARGAIN", "buscarpy", "hindsight"]
    title = "Rows that nobody labels (%), and false certificates"
    show(title, ["class", "`max_miss`", *peers], rare_classes(data))
    header = ["class", "true", "plain count", "`shares`", "its interval", "ppi_py's"]
    show("Shares (%), the width of intervals, and how many held", header, shares(data))
