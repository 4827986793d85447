"""One small model of each kind that can be stored.

`python -m tests.stored_models` writes those that tests/fixtures lacks for the current format
version, beside their inputs and results. A fixture that exists is never rewritten.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import transformers
from PIL import Image
from scipy import sparse

from demur import EvidenceFilter, Gate, ModelReference, MultiViewClassifier, save
from demur._gate.assessment import columns_of
from demur._store.container import FORMAT_VERSION
from demur.torch import EvidentialHead
from tests.command import Command, readings
from tests.samples import Sensors, model_probabilities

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


KINDS = {
    "views": views,
    "views-uncertainty": partial(views, screen="uncertainty", fusion="abf"),
    "views-evidential": partial(
        views, screen=None, head=EvidentialHead(epochs=60, learning_rate=0.05, hidden=(8,))
    ),
    "reference-dmr": partial(reference, "dmr"),
    "reference-pool": partial(reference, "pool"),
    "filter": evidence_filter,
    "gate": gate,
}


def results(model, X):
    if isinstance(model, Gate):
        return {"accepted": model.accept(X)}
    if isinstance(model, EvidenceFilter):
        return {"evidence": model.transform(X)}
    if isinstance(model, MultiViewClassifier):
        X = sparse.csr_array(X)
    found = {name: np.array(own) for name, own in columns_of(model.assess(X)).items()}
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
    transformers.set_seed(0)
    configs = {
        "conv": transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1]),
        "vit": transformers.Dinov2Config(
            hidden_size=24, num_hidden_layers=1, num_attention_heads=2, image_size=28
        ),
    }
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)


def write_missing_fixtures(scratch):
    (folder := FIXTURES / f"format-{FORMAT_VERSION}").mkdir(parents=True, exist_ok=True)
    for name, build in KINDS.items():
        if not (path := folder / f"{name}.demur").exists():
            model, X = build()
            save(model, path)
            np.savez_compressed(path.with_suffix(".npz"), X=X, **results(model, X))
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
