"""Tables with text and codes, beside TF-IDF and skrub under the same gate."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from skrub import tabular_pipeline

from benchmarks.speed import peak_of_command, seconds
from benchmarks.tables import show
from demur import Gate, MultiViewClassifier
from demur._core.arrays import log_odds

SEEDS, BOUND, ENCODER = range(100, 103), 0.05, "sentence-transformers/all-MiniLM-L6-v2"
WAYS = {"ngram_range": (1, 2)}, {"ngram_range": (2, 4), "analyzer": "char_wb"}
# The label, and the columns of text.
TABLES = {
    "banking77.csv.gz": ("category", ["text"]),
    "clothing_reviews.csv": ("Recommended IND", ["Title", "Review Text"]),
    "adult.csv.gz": ("income", []),
}


def by_hand(X: pd.DataFrame, texts: list[str]) -> Pipeline:
    numbers = list(X.select_dtypes("number"))
    columns = make_column_transformer(
        *(
            (TfidfVectorizer(min_df=2, sublinear_tf=True, **w), text)
            for text in texts
            for w in WAYS
        ),
        (StandardScaler(), numbers),
        (OneHotEncoder(handle_unknown="ignore"), [c for c in X if c not in numbers + texts]),
    )
    tuned = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, scoring="neg_log_loss", max_iter=200)
    return make_pipeline(columns, tuned)


def compared(data: Path, name: str, rivals: bool) -> list[object]:
    (label, texts), runs = TABLES[name], defaultdict(list)
    table = pd.read_csv(data / "records" / name).drop(
        columns=["Unnamed: 0", "Rating"], errors="ignore"
    )
    table = table.fillna(dict.fromkeys(table.select_dtypes(exclude="number"), ""))
    y = np.unique(table.pop(label), return_inverse=True)[1]
    for seed in SEEDS:
        rows = np.random.default_rng(seed).permutation(len(y))[:9000]
        train, held, new = np.split(rows, [len(rows) * 4 // 9, len(rows) * 6 // 9])
        model = MultiViewClassifier(
            random_state=seed, encoder=None if rivals else {texts[-1]: ENCODER}
        )
        model.fit(table.iloc[train], y[train]).certify(table.iloc[held], y[held], max_error=BOUND)
        result = model.assess(table.iloc[new])
        runs["demur"].append([(result.label == y[new]).mean(), result.accepted.mean()])
        for rival in (by_hand(table, texts), tabular_pipeline("classifier")) if rivals else ():
            rival.fit(table.iloc[train], y[train])
            logs = np.log(rival.predict_proba(table.iloc[np.r_[held, new]]) + 1e-300)
            score = np.split(log_odds(logs, logs.argmax(axis=1)), [len(held)])
            right = np.split(
                rival.classes_[logs.argmax(axis=1)] == y[np.r_[held, new]], [len(held)]
            )
            accepted = Gate(max_error=BOUND).fit(score[0], right[0]).accept(score[1])
            runs[type(rival[-1])].append([right[1].mean(), accepted.mean()])
    cells = ("{:.1f} / {:.1f}".format(*100 * np.mean(own, axis=0)) for own in runs.values())
    return [name.split(".")[0], *cells]


def seconds_of_svm(texts: list[str], labels: pd.Series) -> float:
    """The time to fit TF-IDF of words and characters, and a linear SVM."""
    features = make_union(*(TfidfVectorizer(min_df=2, sublinear_tf=True, **way) for way in WAYS))
    return seconds(lambda: make_pipeline(features, LinearSVC()).fit(texts, labels), repeat=1)


def growth(data: Path, work: Path) -> Iterator[list[object]]:
    """Real queries drawn again, each with a third of its words dropped and a number added."""
    table, rng = pd.read_csv(data / "records" / "banking77.csv.gz"), np.random.default_rng(0)
    for n_rows in (10_000, 100_000):
        rows = table.sample(n_rows, replace=True, random_state=0)
        texts = [
            " ".join([*(w for w in text.split() if rng.random() > 1 / 3), str(rng.integers(10**5))])
            for text in rows["text"]
        ]
        rows.assign(text=texts).to_csv(path := work / "texts.csv", index=False)
        start = time.perf_counter()
        peak = peak_of_command("fit", path, "--label", "category", "-o", work / "texts.demur")
        taken = time.perf_counter() - start
        rival = seconds_of_svm(texts, rows["category"])
        yield [f"{n_rows:,}", taken, peak, rival, taken / rival]


def run(data: Path, work: Path) -> None:
    header = ["table", "demur", "TF-IDF, logistic regression", "skrub"]
    show("Accuracy / accepted (%)", header, (compared(data, name, True) for name in TABLES))


def costs(data: Path, work: Path) -> None:
    show(
        "`demur fit`", ["texts", "seconds", "MB", "TF-IDF and SVM (s)", "ratio"], growth(data, work)
    )
    with_text = (compared(data, name, False) for name in TABLES if TABLES[name][1])
    show("With a sentence encoder", ["table", "accuracy / accepted (%)"], with_text)
