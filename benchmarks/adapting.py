"""The adaptive gate beside its rivals on real streams, and what it costs."""

import time
import tracemalloc
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed import TEST, TRAIN, digits_like, real
from benchmarks.tables import show
from demur import AdaptiveGate, Gate, Monitor, MultiViewClassifier, metrics
from demur._core.arrays import Floats, Mask
from demur._core.spelling import texts_of
from demur._gate.estimator import read_for
from demur._stream.options import StreamOptions
from demur._stream.replay import History, replayed

BATCH, AUDIT, WINDOW, SEEDS = 20, 0.1, 1000, range(20, 25)
STREAMS = {"elec": 0.1, "gas": 0.05, "dsads": 0.05}


def adaptive(
    score: Floats, correct: Mask, start: int, bound: float, seed: int
) -> tuple[Mask, Mask]:
    gate, decisions = (
        AdaptiveGate(bound, AUDIT, random_state=seed).fit(score[:start], correct[:start]),
        [],
    )
    for first in range(start, len(score), BATCH):
        decision = gate.decide(score[first : first + BATCH])
        asked = decision.audited | ~decision.accepted
        gate.update(decision.id[asked], correct[first : first + BATCH][asked])
        decisions.append([decision.accepted, asked])
    return tuple(np.hstack(decisions))


def rival(
    way: str, score: Floats, correct: Mask, start: int, bound: float, seed: int
) -> tuple[Mask, Mask]:
    """Each sees the labels of its referred rows, and of a tenth of the others."""
    drawn = (np.random.default_rng(seed).random(len(score)) < AUDIT) | (
        np.arange(len(score)) < start
    )
    accepted, threshold = (
        np.zeros(len(score), dtype=bool),
        Gate(max_error=bound).fit(score[:start], correct[:start]).threshold_,
    )
    threshold, step = min(threshold, score[:start].max()), 0.02 * score[:start].std()
    for first in range(start, len(score), BATCH):
        rows = slice(first, first + BATCH)
        accepted[rows] = score[rows] >= threshold
        if way == "fixed step":  # a closed gate earns as ours does, or it would never open
            audited = accepted[rows] & drawn[rows]
            earned = bound * (accepted[rows].sum() or BATCH)
            threshold += step * ((audited & ~correct[rows]).sum() / AUDIT - earned)
        elif way == "sliding window":  # on a random sample, since other labels would bias it
            known = np.flatnonzero(drawn[: first + BATCH])[-WINDOW // 3 :]
            threshold = Gate(max_error=bound).fit(score[known], correct[known]).threshold_
    return accepted[start:], (drawn | ~accepted)[start:]


def scored_streams(data: Path) -> Iterator[list[str]]:
    saved = np.load(data / "outputs" / "stream_scores.npz")
    for name, bound in STREAMS.items():
        score, correct, start = stream = [
            saved[f"{name}_{part}"] for part in ("score", "correct", "start")
        ]
        runs = [
            [rival(way, *stream, bound, seed) for seed in SEEDS]
            for way in ("frozen", "sliding window", "fixed step")
        ]
        runs.append([adaptive(*stream, bound, seed) for seed in SEEDS])
        shares = (
            np.mean([[a.mean(), (~correct[start:])[a].mean(), k.mean()] for a, k in own], axis=0)
            for own in runs
        )
        windows = np.array_split(np.arange(start, len(score)), (len(score) - start) // 500)
        best = np.mean(
            [metrics.coverage_at_risk(score[own], correct[own], risk=bound) for own in windows]
        )
        yield [
            name,
            f"{bound:.0%}",
            *(" / ".join(f"{100 * v:.1f}" for v in own) for own in shares),
            100 * best,
        ]


def in_batches(log: pd.DataFrame, bound: float, batch: int, seed: int) -> list[float]:
    """Return the shares accepted, wrong and labelled. Held rows come again after the labels."""
    before, live = (log[log.part == part] for part in ("before", "live"))
    gate = AdaptiveGate(bound, random_state=seed)
    gate.fit(before.confidence, before.label == before.truth, label=before.label)
    score, said = live.confidence.to_numpy(), live.label.to_numpy()
    correct = said == live.truth.to_numpy()
    accepted, labelled = np.zeros((2, len(live)), dtype=bool)
    for rows in np.split(np.arange(len(live)), range(batch, len(live), batch)):
        while len(rows):
            decision = gate.decide(score[rows], label=said[rows])
            is_held = decision.why_referred == "labels overdue"
            asked = (decision.audited | ~decision.accepted) & ~is_held
            gate.update(decision.id[asked], correct[rows[asked]])
            accepted[rows] = decision.accepted
            labelled[rows] = asked
            rows = rows[is_held]
    return [accepted.mean(), (~correct)[accepted].mean(), labelled.mean()]


def logged_streams(data: Path) -> Iterator[list[str]]:
    for name, bound in {"tickets": 0.03, **STREAMS}.items():
        log = pd.read_csv(data / "logs" / f"{name}.csv.gz")
        cells = []
        for batch in (40, 3000):
            runs = np.array([in_batches(log, bound, batch, seed) for seed in range(200, 220)])
            cells.append(" / ".join(f"{100 * share:.1f}" for share in runs.mean(axis=0)))
            cells.append(f"{(runs[:, 1] > bound).sum()} of {len(runs)}")
        yield [name, f"{bound:.0%}", *cells]


def refitted_streams(data: Path) -> Iterator[list[str]]:
    rng = np.random.default_rng(SEEDS[0])
    for name, (n_train, n_held) in {
        "elec": (3000, 1000),
        "gas": (1000, 689),
        "dsads": (1400, 880),
    }.items():
        if name == "elec":
            X = pd.read_csv(data / "sensors" / "electricity.csv.gz")
            y, views = X.pop("up").to_numpy(), None
        else:
            stored = np.load(data / "sensors" / f"{name}.npz")
            X, y = pd.DataFrame(stored["X"], columns=stored["columns"]), stored["y"]
            views = X.columns.groupby(X.columns.str.split("_").str[0])
            period = stored["batch" if name == "gas" else "subject"]
            X, y = X.iloc[order := np.lexsort((rng.random(len(y)), period))], y[order]
        train, held = np.split(rng.permutation(n_train + n_held), [n_train])
        model = MultiViewClassifier(views, random_state=0).fit(X.iloc[train], y[train])
        model.certify(X.iloc[held], y[held], max_error=STREAMS[name])
        later = slice(n_train + n_held, n_train + n_held + 5000)
        history = History(read_for(model, X.iloc[later])[1], texts_of(y[later]))
        runs = replayed(
            model,
            history,
            StreamOptions(adapt=True, refit_every=500, random_state=SEEDS[0]),
            lambda *_: None,
        )
        shares = (
            [own["share_accepted"], own["risk"], own["labels"] / own["rows"]]
            for own in (run.facts for run in runs.values())
        )
        yield [
            name,
            f"{STREAMS[name]:.0%}",
            *(" / ".join(f"{100 * v:.1f}" for v in own) for own in shares),
        ]


def monitors() -> Iterator[list[object]]:
    model = MultiViewClassifier(random_state=0).fit(*real(TRAIN)).certify(*real(TEST))
    for batch, n_rows in ((1, 400), (20, 6000), (1000, 30_000)):
        (views, y), spent = digits_like(TEST, n_rows), np.zeros(2)
        both = Monitor(model), Monitor(model, adapt=True, random_state=0)
        for first in range(0, n_rows, batch):
            X = {name: x[first : first + batch] for name, x in views.items()}
            for adapts, monitor in enumerate(both):
                start, result = time.perf_counter(), monitor.assess(X)
                if adapts and (asked := result.audited | ~result.accepted).any():
                    monitor.update(result.id[asked], y[first : first + batch][asked])
                spent[adapts] += time.perf_counter() - start
        yield [f"{batch:,}", *1e3 * spent * batch / n_rows, f"{spent[1] / spent[0]:.2f}x"]


def gate_costs() -> Iterator[list[object]]:
    rng, gate, n_rows = np.random.default_rng(0), AdaptiveGate(random_state=0), 0

    def feed(more: int) -> float:
        start = time.perf_counter()
        for _ in range(more // 100):
            score = rng.normal(size=100)
            decision = gate.decide(score, label=rng.integers(1000, size=100))
            asked = decision.audited | ~decision.accepted
            gate.update(decision.id[asked], (score > rng.normal(size=100))[asked])
        return 1e6 * (time.perf_counter() - start) / max(more, 1)

    for size in (10_000, 100_000, 1_000_000):
        feed(size - n_rows)
        n_rows, took = size + 10_000, feed(10_000)
        tracemalloc.start()
        kept = deepcopy(gate)
        yield [f"{size:,}", took, tracemalloc.get_traced_memory()[0] / 1e6]
        tracemalloc.stop()
        del kept


def run(data: Path, work: Path) -> None:
    header = [
        "stream",
        "bound",
        "frozen `Gate`",
        "sliding window",
        "fixed step",
        "`AdaptiveGate`",
        "oracle",
    ]
    show("Accepted / wrong / labelled (%)", header, scored_streams(data))
    header = ["log", "bound", "batches of 40", "above", "batches of 3,000", "above"]
    show("With the predicted class", header, logged_streams(data))
    show("A batch (ms)", ["rows", "`Monitor`", "`adapt=True`, with updates", "ratio"], monitors())
    show("`AdaptiveGate`", ["after rows", "microseconds per row", "MB"], gate_costs())


def with_refits(data: Path, work: Path) -> None:
    show(
        "Accepted / wrong / labelled (%)",
        ["stream", "bound", "frozen", "adaptive", "refitted"],
        refitted_streams(data),
    )
