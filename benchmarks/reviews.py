"""A review beside its peers on real files, and what it costs on a large one."""

import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.tables import show
from demur import ModelReference, Review
from demur._core.arrays import Floats, Labels, Mask

FILES = {
    "stance": 0.95,
    "imagenet": 0.95,
    "cifar10": 0.99,
    "tickets": 0.97,
    "gas": 0.95,
    "dsads": 0.95,
}
ERROR_BOUNDS = (
    ("imagenet", 10_000, 0.03),
    ("imagenet", 50_000, 0.05),
    ("tickets", None, 0.03),
    ("dsads", None, 0.05),
)
SEEDS = range(400, 420)
DELTA = 0.05
PAC_SAMPLES = (0.05, 0.1, 0.2)  # of the rows. The best is reported


def read(data: Path, name: str) -> tuple[Labels, Floats, Labels]:
    if name == "cifar10":
        saved = np.load(data / "outputs" / "preds_cifar10.npz")
        result = ModelReference().assess(saved["probs"])
        return result.label, result.score, saved["labels"]
    log = pd.read_csv(data / "logs" / f"{name}.csv.gz")
    log = log[log.part == "live"] if "part" in log else log
    return log.label.to_numpy(), log.confidence.to_numpy(), log.truth.to_numpy()


def finished(review: Review, truth: Labels) -> Review:
    while len(rows := review.ask()):
        review.update(rows, truth[rows])
    return review


def by_review(said: Labels, score: Floats, truth: Labels, accuracy: float, seed: int) -> Mask:
    return finished(Review(said, score, min_accuracy=accuracy, random_state=seed), truth).accepted_


def by_pac_labels(score: Floats, wrong: Mask, accuracy: float, share: float, seed: int) -> Mask:
    """Algorithm 1 of arXiv 2506.10908, with uniform draws and its normal bound."""
    drawn = np.random.default_rng(seed).integers(len(score), size=int(share * len(score)))
    errors = np.sort(score[drawn][wrong[drawn]])[::-1]
    loss = np.arange(1, len(errors) + 1) / len(drawn)
    upper = loss + norm.ppf(1 - DELTA) * np.sqrt(loss * (1 - loss) / len(drawn))
    too_high = errors[upper > 1 - accuracy]
    unseen = score > (too_high[0] if len(too_high) else -np.inf)
    unseen[drawn] = False
    return np.asarray(unseen)


def by_bargain(score: Floats, wrong: Mask, accuracy: float, seed: int) -> Mask:
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    unseen = np.ones(len(score), dtype=bool)

    class Model(Proxy):
        def proxy_func(self, row: int) -> tuple[Any, float]:
            return 0, float(score[row])

    class Person(Oracle):
        def oracle_func(self, row: int, proxy_output: Any) -> tuple[bool, Any]:
            unseen[row] = False
            return not wrong[row], int(wrong[row])

    models = Model(verbose=False, max_workers=1), Person(verbose=False, max_workers=1)
    BARGAIN_A(*models, accuracy, DELTA, verbose=False, seed=seed).process(list(range(len(score))))
    return unseen


def savings(data: Path) -> Iterator[list[object]]:
    for name, accuracy in FILES.items():
        said, score, truth = read(data, name)
        wrong = said != truth
        budget = (1 - accuracy) * len(wrong) + 1e-9
        runs = [
            [by_review(said, score, truth, accuracy, seed) for seed in SEEDS],
            max(
                (
                    [by_pac_labels(score, wrong, accuracy, share, seed) for seed in SEEDS]
                    for share in PAC_SAMPLES
                ),
                key=np.mean,
            ),
            [by_bargain(score, wrong, accuracy, seed) for seed in SEEDS[:5]],
        ]
        cells = []
        for unseen in map(np.array, runs):
            n_false = ((unseen & wrong).sum(axis=1) > budget).sum()
            cells.append(f"{100 * unseen.mean():.1f} ({n_false} of {len(unseen)})")
        order = np.lexsort((np.random.default_rng(0).random(len(score)), -score))
        yield [name, f"{accuracy:.0%}", *cells, 100 * (wrong[order].cumsum() <= budget).mean()]


def under_max_error(data: Path) -> Iterator[list[object]]:
    for name, n_rows, bound in ERROR_BOUNDS:
        said, score, truth = read(data, name)
        rows = np.random.default_rng(SEEDS[0]).permutation(len(said))[:n_rows]
        said, score, truth = said[rows], score[rows], truth[rows]
        wrong = said != truth
        unseen = []
        n_held = 0
        for seed in SEEDS:
            review = Review(said, score, max_error=bound, random_state=seed)
            fewest, most = review.labels_range_
            unseen.append(finished(review, truth).accepted_)
            n_held += fewest <= (~unseen[-1]).sum() <= most
        n_false = sum((own & wrong).sum() > bound * own.sum() for own in unseen)
        errors = wrong[np.argsort(-score)].cumsum() / np.arange(1, len(score) + 1)
        hindsight = 100 * (np.flatnonzero(errors <= bound).max(initial=-1) + 1) / len(score)
        saved = f"{100 * np.mean(unseen):.1f} ({n_false})"
        yield [
            f"{name}, {len(rows):,} rows",
            f"{bound:.0%}",
            saved,
            hindsight,
            f"{n_held} of {len(SEEDS)}",
        ]


def costs() -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    score = 1 - 0.6 * rng.beta(0.4, 2.5, 1_000_000)
    said = rng.integers(1000, size=len(score))
    truth = np.where(rng.random(len(score)) < score, said, -1)
    start = time.perf_counter()
    np.argsort(score)
    sort = time.perf_counter() - start
    review = Review(said, score, min_accuracy=0.98, random_state=0)
    rounds = []
    while len(rows := review.ask()):
        review.update(rows[1:], truth[rows[1:]])
        start = time.perf_counter()
        review.update(rows[:1], truth[rows[:1]]).ask()
        rounds.append(time.perf_counter() - start)
    tracemalloc.start()
    by_review(said, score, truth, 0.98, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield [len(rounds), 1e3 * max(rounds), max(rounds) / sort, peak / 1e6]


def run(data: Path, work: Path) -> None:
    show("1,000,000 rows", ["rounds", "the slowest choice (ms)", "in sorts", "MB"], costs())
    header = ["file", "accuracy", "`Review`", "PAC labels", "BARGAIN", "hindsight"]
    show("Rows that nobody labels (%), and false certificates", header, savings(data))
    header = ["file", "`max_error`", "`Review`", "hindsight", "the first range held"]
    show("The same, under max_error", header, under_max_error(data))
