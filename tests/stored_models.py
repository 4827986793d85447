"""One small model of each kind that can be stored.

`python -m tests.stored_models` writes those that tests/fixtures lacks for the current format
version, beside their inputs and results. A fixture that exists is never rewritten.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from demur import (
    AdaptiveGate,
    Audit,
    EvidenceFilter,
    Gate,
    ModelReference,
    Monitor,
    MultiViewClassifier,
    Review,
    load,
    save,
)
from demur._store.codec import fields_of
from demur._store.container import FORMAT_VERSION
from demur._store.model_file import to_bytes
from demur._store.schema import SCHEMA
from tests.command import Command, readings, served
from tests.samples import Sensors, model_probabilities, paired_clusters
from tests.stored_workflows import write_desks, write_fleet, write_photos, write_records

FIXTURES = Path(__file__).parent / "fixtures"


def views(**options):
    source = Sensors(widths=(2, 3, 2), separation=4)

    def draw(n_rows):
        X, y = source.draw(n_rows)
        words = np.zeros((n_rows, 260))
        words[np.arange(n_rows), 3 * y + source.rng.integers(5, size=n_rows)] = 1
        table = np.hstack([*X, words] if not options else X)
        return table, np.array(["a", "b", "c"])[y]

    columns = {"x": slice(2), "y": range(2, 5), "z": np.array([5, 6])}
    columns |= {} if options else {"words": slice(7, None)}
    model = MultiViewClassifier(
        columns, alpha=0.2, random_state=np.random.RandomState(0), **options
    )
    model.fit(*draw(40)).certify(*draw(60), max_error=0.3)
    X = draw(12)[0]
    X[:3, :2], X[3:6, 2:5] = np.nan, 90
    return model, X


def views_with_an_evidential_head():
    from demur.torch import EvidentialHead  # the other kinds are tested without torch too

    return views(screen=None, head=EvidentialHead(epochs=60, learning_rate=0.05, hidden=(8,)))


def reference(method):
    outputs, y = model_probabilities(612)
    model = ModelReference(method=method, main=1).fit(outputs[:, :100], y[:100])
    model.certify(outputs[:, 100:600], y[100:600], max_error=0.1, by_class=method == "dmr")
    return model, outputs[:, 600:]


def evidence_filter():
    evidence = np.random.default_rng(0).gamma(1, 3, (2, 52, 3))
    return EvidenceFilter(alpha=0.3).fit(evidence[:, :40]), evidence[:, 40:]


def gate():
    score = np.linspace(0, 1, 300)
    return Gate(max_error=0.1).fit(score, score > 0.4), score[::25]


def views_with_trees():
    rng = np.random.default_rng(0)

    def draw(n_rows):
        y, sign = rng.integers(2, size=n_rows), rng.choice([-1, 1], n_rows, p=[0.3, 0.7])
        table = rng.normal(size=(n_rows, 32)) * np.r_[0.1, 0.1, [1] * 30]
        table[:, :4] += np.c_[sign, sign * (2 * y - 1), 0.8 * y, 0.8 * y]
        return table, y

    model = MultiViewClassifier({"a": [0, 2], "b": [1], "wide": slice(3, None)}, random_state=0)
    with patch("demur._views.fitting.fit_joint_kernel", return_value=None):  # it would beat them
        model.fit(*draw(400))
    model.certify(*draw(100), max_error=0.4, max_miss={1: 0.4}, tolerate=1)
    X = draw(12)[0]
    X[0, 5], X[1, 1] = -9999, np.nan
    return model, X


def views_with_a_joint_kernel():
    rng = np.random.default_rng(0)
    views, y = paired_clusters(512, rng)
    X = np.hstack(views)
    model = MultiViewClassifier({"a": slice(12), "b": slice(12, None)}, random_state=0)
    model.fit(X[:400], y[:400]).certify(X[400:500], y[400:500], max_error=0.3)
    X[500, 12:] = np.nan
    return model, X[500:]


def cascade():
    outputs, y = model_probabilities(312, n_classes=2)
    model = ModelReference(method="auto", cutoff=0.4, consult=0.5)
    model.certify(outputs[:, :300], y[:300], max_error=0.05, groups=np.arange(300) % 290)
    outputs[1, 300:306] = np.nan
    return model, outputs[:, 300:]


def monitor():
    source = Sensors(widths=(3, 3), separation=4)

    def draw(n_rows):
        X, y = source.draw(n_rows)
        return np.hstack(X), y

    model = MultiViewClassifier({"x": slice(3), "y": slice(3, 6)}, alpha=0.2, random_state=0)
    watching, X = Monitor(model.fit(*draw(80)).certify(*draw(60), max_error=0.3)), draw(300)[0]
    X[:100, 0], X[170:, 4] = np.nan, 7
    watching.assess(X[:250])
    return watching, X[250:]


def audit():
    return Audit(0.1).update(np.arange(50) % 9 > 0), np.arange(30) % 2 > 0


def adaptive_gate():
    score = np.random.default_rng(0).random(500)
    gate = AdaptiveGate(0.2, audit=0.5, random_state=0).fit(score[:200], score[:200] > 0.4)
    decision = gate.decide(score[200:400])
    asked = np.flatnonzero(decision.audited | ~decision.accepted)[:-20]
    return gate.update(decision.id[asked], score[200:400][asked] > 0.5), score[400:]


def views_of_a_log():
    """One view is the other's noise, which a linear head across both takes out."""
    rng = np.random.default_rng(0)
    y, noise = rng.integers(2, size=612), rng.normal(size=(612, 2))
    X, time = np.c_[noise + y[:, None], noise] + 0.1 * rng.normal(size=(612, 4)), np.arange(612)
    model = MultiViewClassifier({"a": [0, 1], "b": [2, 3]}, alpha=0.2, random_state=0)
    model.fit(X[:500], y[:500], time=time[:500])
    return model.certify(X[500:600], y[500:600], max_error=0.2, time=time[500:600]), X[600:]


def review_budget():
    outputs, y = model_probabilities(312)
    model = ModelReference().certify(outputs[:, :300], y[:300], max_error=None, max_referred=0.3)
    return model, outputs[:, 300:]


def views_with_key_columns():
    """They are stored where calibration rows have gaps."""
    rng = np.random.default_rng(0)
    y, X = rng.integers(2, size=412), rng.normal(size=(412, 10))
    X[:, 0] += 4 * y
    X[390:404, 0] = np.nan
    model = MultiViewClassifier({"a": slice(8), "b": slice(8, 10)}, alpha=0.2, random_state=0)
    return model.fit(X[:100], y[:100]).certify(X[100:400], y[100:400], max_error=0.1), X[400:]


def answers():
    rng = np.random.default_rng(0)
    said, score = rng.integers(40, size=412), rng.random(412)
    truth = np.where(rng.random(412) < score**0.2, said, -1)
    log = np.c_[said, score]
    return ModelReference().certify(as_log(log[:400]), truth[:400], max_error=0.15), log[400:]


def as_log(table):
    return [pd.DataFrame({"answer": table[:, 0].astype(int), "confidence": table[:, 1]})]


def filter_on_features():
    both = np.random.default_rng(0).gamma(1, 3, (2, 72, 7))
    both[0, -4:, 3:] += 50
    return EvidenceFilter(alpha=0.3).fit(both[:, :60, :3], features=both[:, :60, 3:]), both[:, 60:]


def views_of_own_networks():
    """Each view has the evidence for two classes, and then three features."""
    rng = np.random.default_rng(0)
    y, X = rng.integers(2, size=212), rng.gamma(2, size=(212, 10))
    X[:, [0, 1, 5, 6]] += 4 * np.eye(2)[y][:, [0, 1, 0, 1]]
    views = {"a": slice(5), "b": slice(5, 10)}
    model = MultiViewClassifier(views, head="precomputed", random_state=0).fit(X[:100], y[:100])
    return model.certify(X[100:200], y[100:200], max_error=0.2), X[200:]


def misses_by_probability():
    outputs, y = model_probabilities(312, n_classes=3)
    model = ModelReference().certify(outputs[:, :300], y[:300], max_error=0.2, max_miss={0: 0.1})
    return model, outputs[:, 300:]


def review_midway():
    rng = np.random.default_rng(0)
    said, score = rng.integers(5, size=600), rng.random(600)
    truth = np.where(rng.random(600) < score**0.1, said, -1)
    review = Review(said, score, min_accuracy=0.95, random_state=0)
    for part in (slice(None), slice(5)):
        rows = review.ask()[part]
        review.update(rows, truth[rows])
    return review, truth


def review_with_votes():
    """It has two promises in each of two segments, and some rows are disputed."""
    rng = np.random.default_rng(0)
    said, score = rng.integers(3, size=900), rng.random(900)
    truth = np.where(rng.random(900) < score**0.05, said, (said + 1) % 3)
    promises = {"min_accuracy": 0.9, "max_miss": {0: 0.3}, "segment": np.arange(900) % 2}
    review = Review(said, score, **promises, agree=2, random_state=0)
    for name, part in (("first", slice(None)), ("second", slice(None)), ("first", slice(9))):
        rows = review.ask(by=name)[part]
        review.update(rows, truth[rows], by=name)
    return review.update(rows[:3], (truth[rows[:3]] + 1) % 3, by="second"), truth


KINDS = {
    "views": views,
    "views-uncertainty": partial(views, screen="uncertainty", fusion="abf"),
    "views-evidential": views_with_an_evidential_head,
    "reference-dmr": partial(reference, "dmr"),
    "reference-pool": partial(reference, "pool"),
    "filter": evidence_filter,
    "gate": gate,
}
# What later formats can hold too.
KINDS_SINCE = {
    2: {
        "views-trees": views_with_trees,
        "reference-auto": cascade,
        "monitor": monitor,
        "audit": audit,
    },
    3: {
        "adaptive-gate": adaptive_gate,
        "reference-budget": review_budget,
        "views-log": views_of_a_log,
    },
    4: {
        "views-key-columns": views_with_key_columns,
        "views-joint-kernel": views_with_a_joint_kernel,
        "reference-answers": answers,
        "filter-features": filter_on_features,
        "review": review_midway,
    },
    5: {
        "views-precomputed": views_of_own_networks,
        "reference-clearances": misses_by_probability,
        "review-votes": review_with_votes,
    },
}


def kinds_of(version):
    return KINDS | {
        k: v for since, new in KINDS_SINCE.items() if since <= version for k, v in new.items()
    }


def results(model, X):
    if isinstance(model, Audit):
        return {"audit": np.array([model.update(X).since_, model.errors_, *model.interval_])}
    if isinstance(model, Monitor):
        found = {name: np.array(list(own)) for name, own in model.assess(X).columns().items()}
        return found | {"events": np.array(list(map(str, model.events_)))}
    if isinstance(model, AdaptiveGate):
        decision = model.decide(X)
        found = {name: getattr(decision, name) for name in ("id", "accepted", "audited")}
        return found | {"most_wrong": np.array(model.most_wrong_)}
    if isinstance(model, Gate):
        return {"accepted": model.accept(X)}
    if isinstance(model, Review):
        asked = model.ask()
        most_wrong = np.array(model.most_wrong_)
        while len(rows := model.ask()):
            for name in ("third", "fourth") if model.agreement() else [None]:
                model.update(rows, X[rows], by=name)
        return {"asked": asked, "most_wrong": most_wrong, "right": model.label_[asked] == X[asked]}
    if isinstance(model, EvidenceFilter) and X.shape[2] > 3:
        return {"evidence": model.transform(X[..., :3], features=X[..., 3:])}
    if isinstance(model, EvidenceFilter):
        return {"evidence": model.transform(X)}
    if isinstance(model, MultiViewClassifier):
        X = sparse.csr_array(X)
    elif X.ndim == 2:
        X = as_log(X)
    found = {name: np.array(list(own)) for name, own in model.assess(X).columns().items()}
    return found | {"certificate": np.array(list(vars(model.certificate_).values())[:5])}


def write_stripes(folder, n_each, seed=0):
    rng = np.random.default_rng(seed)
    for name in ("across", "down"):
        (folder / name).mkdir(parents=True)
        for number in range(n_each):
            wave = 128 + 70 * np.sin(np.arange(16) * 1.2 + rng.uniform(0, 6))
            pixels = (wave + rng.normal(0, 20, (16, 16))).clip(0, 255).astype(np.uint8)
            image = Image.fromarray(pixels if name == "down" else pixels.T)
            image.save(folder / name / f"{number}.png")


def write_backbones(folder):
    import transformers

    transformers.set_seed(0)
    configs = {
        "conv": transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1]),
        "vit": transformers.Dinov2Config(
            hidden_size=24, num_hidden_layers=1, num_attention_heads=2, image_size=28
        ),
    }
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)


def stored_names():
    return {kind: sorted(fields_of(kind)) for kind in sorted(SCHEMA)}


def write_states(folder, scratch):
    """A model with a category, and the state of `predict --stream` and of `serve` for it."""
    folder.mkdir()
    header, *rows = readings(*Sensors(widths=(2, 2, 2), separation=4).draw(420))
    header, rows = (
        [*header, "heat_mode"],
        [[*r, "on" if i % 3 else "off"] for i, r in enumerate(rows)],
    )
    stream = [[*row[:2], "450", *row[3:]] for row in rows[150:]]
    for name, part in (("train", rows[:150]), ("first", stream[:230])):
        Command(scratch).write(f"{name}.csv", [header, *part])
    Command(folder).write("new.csv", [header, *stream[230:]])
    line = "fit train.csv --label state --id id --max-error 0.3 --alpha 0.2 -o"
    Command(scratch).ok(line, model := folder / "model.demur")
    Command(scratch).ok("predict -o out.csv --state", folder / "stream.demur", model, "first.csv")
    shutil.copy(folder / "stream.demur", scratch / "copy")
    Command(folder).ok("predict model.demur new.csv -o expected.csv --state", scratch / "copy")
    with served(load(model), folder / "serve.sqlite", audit=0) as service:
        sent = requests_of(scratch / "first.csv")
        for part in (sent[:210], sent[210:]):
            service.assess({"rows": part})
        service.record({"labels": [{"id": row["id"], "label": "10"} for row in sent[:60]]})


def requests_of(path):
    return pd.read_csv(path, dtype={"id": str}).drop(columns="state").to_dict("records")


def erase_local_traces(folder):
    """A state remembers where it was made, and an inbox leaves a file of open rows beside it."""
    for path in list(folder.iterdir()):
        if path.suffix == ".leases":
            path.unlink()
        elif path.read_bytes().startswith(b"SQLite"):
            with closing(sqlite3.connect(path, isolation_level=None)) as state:
                state.execute("UPDATE kept SET value = ? WHERE name = 'home'", [to_bytes("/data")])
                state.execute("VACUUM")


def write_missing_fixtures(scratch):
    (folder := FIXTURES / f"format-{FORMAT_VERSION}").mkdir(parents=True, exist_ok=True)
    for name, build in kinds_of(FORMAT_VERSION).items():
        if not (path := folder / f"{name}.demur").exists():
            model, X = build()
            save(model, path)
            np.savez_compressed(path.with_suffix(".npz"), X=X, **results(model, X))
    if not (schema := folder / "schema.json").exists():
        schema.write_text(json.dumps(stored_names(), indent=0))
    if not (state := folder / "state").exists():
        write_states(state, scratch)
        erase_local_traces(state)
    if not (folder / "records").exists():
        write_records(folder, scratch)
    if not (fleet := folder / "fleet").exists():
        write_fleet(fleet, scratch)
        erase_local_traces(fleet)
    if not (desks := folder / "desks").exists():
        write_desks(desks, scratch)
        erase_local_traces(desks)
    if not (command := folder / "command").exists():
        command.mkdir()
        rows = readings(*Sensors(widths=(2, 2, 2), separation=4).draw(130))
        Command(scratch).write("train.csv", rows[:121])
        Command(command).write("new.csv", [rows[0], *rows[121:]])
        line = "fit train.csv --label state --id id --max-error 0.3 --alpha 0.2 -o"
        Command(scratch).ok(line, command / "model.demur")
        Command(command).ok("predict model.demur new.csv -o expected.csv")
    write_stripes(scratch / "train", 40)
    write_backbones(scratch)
    if not (photos := folder / "photos").exists():
        write_photos(photos, scratch)
    pretrained = "--size 28 --backbone conv --backbone vit --freeze"
    for name, options in (("images", "--size 8"), ("backbones", pretrained)):
        if not (images := folder / name).exists():
            write_stripes(images / "new", 2, seed=1)
            line = f"images train train --members 2 {options} --epochs 10 --max-error 0.3 -o"
            Command(scratch).ok(line, images / "model")
            line = "images triage model new -o expected.csv --report"
            Command(images).ok(line, scratch / "report.html")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        write_missing_fixtures(Path(temporary))
