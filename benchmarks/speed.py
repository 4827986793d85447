"""Speed and memory, each as a ratio to something measured beside it."""

import subprocess
import sys
import time
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from mapie.risk_control import BinaryClassificationController
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.tables import show
from demur import Gate, ModelReference, Monitor, MultiViewClassifier, load, metrics, save
from demur._core.arrays import Floats, Ints
from demur._data.rows import Hidden
from demur._demo.digits import load_digits
from demur._gate.estimator import predictor_of
from demur._views.heads.kinds import Training
from demur.torch import EvidentialHead

Rows = Iterator[list[str]]
VIEWS, DIGITS = load_digits()
TRAIN, TEST = np.split(np.random.default_rng(0).permutation(len(DIGITS)), [1600])
# A child's own peak: getrusage would also count the memory of the process that started it.
PEAK_OF_COMMAND = """
import atexit, re
from demur._cli.app import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def seconds(work: Callable[[], object], repeat: int = 3) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeat))


def side_by_side(*works: Callable[[], object]) -> list[float]:
    """Return each one's best time, taking turns so that a busy spell hits all alike."""
    return np.min([[seconds(work, 1) for work in works] for _ in range(3)], axis=0).tolist()


def beside(work: str, ours: float, rival: str, theirs: float) -> list[str]:
    return [
        work,
        f"{1e3 * ours:,.1f} ms",
        f"{rival}: {1e3 * theirs:,.1f} ms",
        f"{ours / theirs:.2f}x the time",
    ]


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def peak_of_command(*line: object, cwd: Path | None = None) -> float:
    command = [sys.executable, "-c", PEAK_OF_COMMAND, *map(str, line)]
    printed = subprocess.run(command, cwd=cwd, capture_output=True, check=True).stdout
    return int(printed.split()[-1]) / 1e3


def digits_like(pool: Ints, n_rows: int) -> tuple[dict[str, Floats], Ints]:
    """Real rows drawn again and again, each with a little noise of its own."""
    rng = np.random.default_rng(n_rows)
    rows = rng.choice(pool, n_rows)
    views = {
        name: x[rows] + 0.02 * x.std(axis=0) * rng.standard_normal((n_rows, x.shape[1]), np.float32)
        for name, x in VIEWS.items()
    }
    return views, DIGITS[rows]


def fit(X: object, y: Ints) -> MultiViewClassifier:
    return MultiViewClassifier(random_state=0).fit(X, y)


def as_frame(views: dict[str, Floats]) -> pd.DataFrame:
    columns = {f"{name}_{i}": own for name, x in views.items() for i, own in enumerate(x.T)}
    return pd.DataFrame(columns)


def real(rows: Ints) -> tuple[dict[str, Floats], Ints]:
    return {name: x[rows] for name, x in VIEWS.items()}, DIGITS[rows]


def fitting(work: Path) -> Rows:
    views, y, rows = [x[TRAIN] for x in VIEWS.values()], DIGITS[TRAIN], np.arange(len(TRAIN))
    training = Training(views, np.ones((len(y), 6), bool), y, np.full(10, 0.1), rows, rows, "bcf")
    ours = seconds(lambda: fit(views, y))
    # One training run. As a head, the recipe takes three times that, for its held-out evidence.
    recipe = seconds(lambda: EvidentialHead()._train(training, rows, np.random.default_rng(0)), 1)
    yield [
        "`fit` on HandWritten",
        f"{ours:.1f} s",
        f"one run of the 500-epoch recipe: {recipe:.0f} s",
        f"{recipe / ours:.1f}x faster",
    ]


def assessing(work: Path) -> Rows:
    X, y = real(TRAIN)
    model, table = fit(X, y).certify(*real(TEST)), as_frame(X).to_numpy()
    svc = make_pipeline(StandardScaler(), SVC()).fit(table, y)
    trees = ExtraTreesClassifier(300, n_jobs=2, random_state=0).fit(table, y)
    views = digits_like(TEST, 100_000)[0]
    many = np.hstack(list(views.values()))
    ours, forest, streamed = side_by_side(
        lambda: model.assess(views),
        lambda: trees.predict(many),
        lambda: Monitor(model).assess(views),
    )
    support = 5 * seconds(lambda: svc.predict(many[:20_000]), 1)
    for name, theirs in (("RBF SVC", support), ("ExtraTrees", forest)):
        rates = f"{1e5 / ours:,.0f} rows/s", f"{name}: {1e5 / theirs:,.0f} rows/s"
        yield ["`assess`, 100,000 rows", *rates, f"{theirs / ours:.2f}x the rate"]
    yield beside("`Monitor.assess`, 100,000 rows", streamed, "`assess`", ours)
    boosted, monitor = LGBMClassifier(verbosity=-1, n_jobs=1).fit(table, y), Monitor(model)
    stream = ({name: x[row : row + 1] for name, x in views.items()} for row in range(100_000))
    works = (
        lambda: model.assess(next(stream)),
        lambda: boosted.predict_proba(many[:1]),
        lambda: boosted.booster_.predict(many[:1]),
        lambda: monitor.assess(next(stream)),
    )
    # The mean of 80 calls, so that the monitor's reviews are in it.
    batches = (lambda work=work: [work() for _ in range(80)] for work in works)
    ours, wrapped, bare, streamed = (taken / 80 for taken in side_by_side(*batches))
    yield beside("`assess`, one row", ours, "LightGBM's `predict_proba`", wrapped)
    yield beside("`assess`, one row", ours, "its bare booster", bare)
    yield beside("`Monitor.assess`, one row", streamed, "`assess`", ours)
    yield from missing_data(model, {name: x[:5000] for name, x in views.items()}, work)


def missing_data(model: MultiViewClassifier, views: dict[str, Floats], work: Path) -> Rows:
    rng = np.random.default_rng(0)
    gappy = {name: np.where(rng.random((len(x), 1)) < 0.3, np.nan, x) for name, x in views.items()}
    save(model, work / "certified.demur")
    fresh = iter([load(work / "certified.demur") for _ in range(3)])
    first, later, whole = side_by_side(
        lambda: next(fresh).assess(gappy), lambda: model.assess(gappy), lambda: model.assess(views)
    )
    yield beside(
        "5,000 rows with 30% of views missing, 63 new patterns", first, "complete rows", whole
    )
    yield beside("the same, with the patterns known", later, "complete rows", whole)
    predictor, held = predictor_of(model), real(TEST)[0]
    hide = partial(
        predictor.scorer.inspector().without,
        hidden=Hidden(np.arange(649) == 100, np.zeros(649, dtype=int)),
    )
    certifying, plain = side_by_side(
        lambda: predictor.hiding(hide).judge.complete_rule,
        lambda: model.assess(held),
    )
    yield beside(
        "certifying a new quarantine", certifying, "`assess` of the calibration rows", plain
    )


def many_views(work: Path) -> Rows:
    rng = np.random.default_rng(0)
    centres, y = 0.25 * rng.normal(size=(30, 5, 6)), rng.integers(5, size=1800)
    views = centres[:, y] + rng.normal(size=(30, len(y), 6))
    model = fit(list(views[:, :600]), y[:600]).certify(list(views[:, 600:1600]), y[600:1600])
    gappy = list(np.where(rng.random((30, 200, 1)) < 0.1, np.nan, views[:, 1600:]))
    fresh = iter([deepcopy(model) for _ in range(3)])
    first, later, whole = side_by_side(
        lambda: next(fresh).assess(gappy),
        lambda: model.assess(gappy),
        lambda: model.assess(list(views[:, 1600:])),
    )
    yield beside("200 rows of 30 views, a tenth missing", first, "whole rows", whole)
    yield beside("the same, with the patterns known", later, "whole rows", whole)


def timed_with_peak(X: object, y: Ints, and_assess: bool = False) -> tuple[float, float]:
    start = time.perf_counter()
    peak = peak_megabytes(lambda: fit(X, y).assess(X) if and_assess else fit(X, y))
    return time.perf_counter() - start, peak


def scaling(work: Path) -> Rows:
    small, large = (timed_with_peak(*digits_like(TRAIN, n)) for n in (20_000, 200_000))
    yield [
        "`fit`, 200,000 rows",
        f"{large[0]:.0f} s, {large[1]:,.0f} MB beyond the data",
        f"20,000 rows: {small[0]:.0f} s",
        f"{large[0] / small[0]:.1f}x the time",
    ]


def wide_views(work: Path) -> Rows:
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=5000)
    words = rng.zipf(1.3, (5000, 200)) % 100_000
    words[:, :10] += 50 * y[:, None]
    cells = (np.repeat(np.arange(5000), 200), words.ravel() % 100_000)
    counts = sparse.csr_array((np.ones(words.size), cells), shape=(5000, 100_000))
    assay = rng.normal(size=(500, 20_000)) + 0.3 * rng.normal(size=(5, 20_000))[y[:500]]
    for name, view, avoided, size in (
        ("sparse 5,000 x 100,000", counts, "a dense copy", 5000 * 100_000),
        ("dense 500 x 20,000", assay, "columns x columns", 20_000**2),
    ):
        taken, peak = timed_with_peak([view], y[: view.shape[0]], and_assess=True)
        yield [
            f"`fit` and `assess`, {name}",
            f"{taken:.0f} s, {peak:,.0f} MB",
            f"{avoided}: {size * 8e-6:,.0f} MB",
            "",
        ]


def ranking(work: Path) -> Rows:
    rng = np.random.default_rng(0)
    score = rng.random(1_000_000)
    correct, gate = rng.random(len(score)) > 0.2 * (1 - score), Gate(max_error=0.05)
    mapie = BinaryClassificationController(
        lambda x: np.column_stack([1 - x, x]), "precision", 0.95, confidence_level=0.95
    )
    sort, ours = seconds(lambda: np.argsort(score), 7), seconds(lambda: gate.fit(score, correct), 7)
    aurc = seconds(lambda: metrics.aurc(score, correct), 7)
    for name, taken in (("metrics.aurc", aurc), ("Gate.fit", ours)):
        cells = [
            f"{1e3 * taken:.0f} ms",
            f"`np.argsort`: {1e3 * sort:.0f} ms",
            f"{taken / sort:.2f}x the time",
        ]
        yield [f"`{name}`, 1,000,000 rows", *cells]
    theirs = seconds(lambda: mapie.calibrate(score, correct.astype(int)), 2)
    yield [
        "`Gate.fit`, the same",
        f"accepts {gate.accept(score).mean():.1%}",
        f"MAPIE: {1e3 * theirs:,.0f} ms, accepts {mapie.predict(score).mean():.1%}",
        f"{theirs / ours:.0f}x faster",
    ]


def model_reference(work: Path) -> Rows:
    rng, shape = np.random.default_rng(0), (5, 50_000, 1000)
    stored = np.lib.format.open_memmap(work / "outputs.npy", "w+", np.float32, shape)
    truth = rng.integers(1000, size=50_000)
    for output in stored:
        logits = rng.standard_normal(shape[1:], np.float32)
        logits[np.arange(50_000), truth] += rng.normal(10, 3, 50_000)
        output[:] = np.exp(logits, out=logits) / logits.sum(axis=1, keepdims=True)
    stored.flush()
    outputs = np.load(work / "outputs.npy", mmap_mode="r")
    ours, total = seconds(lambda: ModelReference().assess(outputs), 5), seconds(outputs.sum, 5)
    yield [
        "DMR, 5 x 50,000 x 1,000, memory-mapped",
        f"{ours:.2f} s, {peak_megabytes(lambda: ModelReference().assess(outputs)):.0f} MB",
        f"one sum: {total:.2f} s",
        f"{ours / total:.1f}x the time",
    ]


def streaming(work: Path) -> Rows:
    training = as_frame(real(TRAIN)[0])
    columns = {name: [c for c in training if c.startswith(name)] for name in VIEWS}
    save(MultiViewClassifier(columns).fit(training, DIGITS[TRAIN]), work / "model.demur")
    for suffix in ("csv", "parquet"):
        peaks = []
        for n_rows in (10_000, 100_000):
            table = as_frame(digits_like(TEST, n_rows)[0]).round(3)
            getattr(table, f"to_{suffix}")(rows := work / f"rows.{suffix}", index=False)
            output = work / f"out.{suffix}"
            peaks.append(peak_of_command("predict", work / "model.demur", rows, "-o", output))
        yield [
            f"`demur predict`, 100,000 rows of .{suffix}",
            f"{peaks[1]:.0f} MB",
            f"10,000 rows: {peaks[0]:.0f} MB",
            f"{peaks[1] / peaks[0] - 1:+.0%}",
        ]


def run(data: Path, work: Path) -> None:
    parts = (
        fitting,
        assessing,
        many_views,
        scaling,
        wide_views,
        ranking,
        model_reference,
        streaming,
    )
    show(
        "Speed", ["work", "demur", "beside", "ratio"], (row for part in parts for row in part(work))
    )
