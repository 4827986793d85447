"""Seeded data for the tests."""

import warnings

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import softmax

from demur._gate.assessment import DriftWarning


class Sensors:
    """Views that are noisy linear images of one hidden state, whose mean depends on the class."""

    def __init__(self, widths=(8, 12, 6), n_classes=3, separation=1.6, seed=0, prior=None):
        self.rng = np.random.default_rng(seed)
        self.means = separation * self.rng.normal(size=(n_classes, 4))
        self.mixings = [self.rng.normal(size=(4, width)) for width in widths]
        self.prior = prior

    def draw(self, n_rows):
        y = self.rng.choice(len(self.means), n_rows, p=self.prior)
        state = self.means[y] + 0.6 * self.rng.normal(size=(n_rows, 4))
        own = [state + 0.6 * self.rng.normal(size=state.shape) for _ in self.mixings]
        views = [
            5 + seen @ mixing + 0.3 * self.rng.normal(size=(n_rows, mixing.shape[1]))
            for seen, mixing in zip(own, self.mixings, strict=True)
        ]
        return views, y


def take(views, rows):
    if isinstance(views, dict):
        return {name: view[rows] for name, view in views.items()}
    return [view[rows] for view in views]


def model_logits(n_rows, n_models=3, n_classes=4, seed=0):
    """Return overconfident models that share part of their mistakes, and the labels."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    shared = 3 * np.eye(n_classes)[y] + 0.7 * rng.normal(size=(n_rows, n_classes))
    spread = np.linspace(1.1, 0.6, n_models)[:, None, None]
    return 3 * (shared + spread * rng.normal(size=(n_models, n_rows, n_classes))), y


def model_probabilities(*args, **kwargs):
    logits, y = model_logits(*args, **kwargs)
    return softmax(logits, axis=-1), y


def assert_same_assessment(first, second, atol=0.0):
    for name in ("label", "accepted", "view_flagged", "view_reason"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)
    for name in ("confidence", "uncertainty", "score", "view_pvalues", "view_weight"):
        if getattr(first, name) is not None:
            np.testing.assert_allclose(
                getattr(first, name), getattr(second, name), rtol=0, atol=atol, err_msg=name
            )


def assert_same_decisions(first, second):
    """Tables of decisions may differ by float32's rounding, which depends on BLAS and the batch."""
    first, second = (frame.reset_index(drop=True) for frame in (first, second))
    pd.testing.assert_frame_equal(first, second, rtol=0, atol=1e-3)


def vibrations(y, n_samples, rng):
    """Return three channels in which only the frequency tells the class."""
    phases = rng.uniform(0, 7, (len(y), 3, 1)) + (0.5 + 0.7 * y[:, None, None]) * np.arange(
        n_samples
    )
    return np.sin(phases) + 0.4 * rng.normal(size=phases.shape)


TOPICS = {
    "billing": "invoice refund charged payment receipt fee",
    "login": "password locked account reset sign code",
    "parcel": "delivery late courier package lost address",
}


def tickets(n_rows, rng):
    """Made-up messages, with columns that say nothing, and their topics."""
    y, filler = (
        rng.choice(list(TOPICS), n_rows),
        ["my", "the", "please", "help", "is", "today", "why"],
    )
    words = ([*rng.choice(TOPICS[topic].split(), 2), *rng.choice(filler, 4)] for topic in y)
    columns = {
        "message": [" ".join(rng.permutation(own)) for own in words],
        "age": rng.normal(40, 10, n_rows).round(1),
        "link": [f"https://example.org/t/{n}" for n in rng.permutation(n_rows)],
        "token": [rng.bytes(16).hex() for _ in y],
        "ref": [f"T-{n:05}" for n in rng.permutation(n_rows)],
    }
    return pd.DataFrame(columns), y


def assess_quietly(model, X, segment=None):
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        return model.assess(X, segment)


def answer_log(n_rows, n_classes, seed=0, least_error=0.0, models=("",)):
    """Return answers that are wrong as often as their confidence says, and `least_error` more."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_rows)
    log = {
        "id": [f"r{seed}-{row}" for row in range(n_rows)],
        "truth": [f"class {k}" for k in truth],
    }
    for model in models:
        confidence = 1 - 0.5 * rng.random(n_rows) ** 2
        is_wrong = rng.random(n_rows) < least_error + 1 - confidence
        said = (truth + is_wrong * rng.integers(1, n_classes, n_rows)) % n_classes
        log[f"{model}_answer" if model else "label"] = [f"class {k}" for k in said]
        log[f"{model}_confidence" if model else "confidence"] = confidence
    return pd.DataFrame(log)


def write_cases(folder, n_rows, seed):
    """The class is in the photo's colour, and a little in the age."""
    rng = np.random.default_rng(seed)
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    y = rng.integers(2, size=n_rows)
    names = [f"photos/{seed} {row}.png" for row in range(n_rows)]
    for name, label in zip(names, y, strict=True):
        pixels = rng.normal([100 + 60 * label, 120, 160 - 60 * label], 30, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
    return pd.DataFrame({"photo": names, "age": rng.normal(50 + 4 * y, 10).round(1), "label": y})


def paired_clusters(n_rows, rng):
    """Each of two views shows one of eight clusters. The class follows from the pair alone."""
    centres = 2 * np.random.default_rng(0).normal(size=(2, 8, 12))
    clusters = rng.integers(8, size=(2, n_rows))
    views = [
        own[at] + rng.normal(size=(n_rows, 12)) for own, at in zip(centres, clusters, strict=True)
    ]
    return views, clusters.sum(axis=0) % 2
