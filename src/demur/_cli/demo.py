"""What `demur demo` does. Every figure that it prints is computed on the spot."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from demur import ModelReference, Monitor, MultiViewClassifier, faults, report
from demur._cli.console import Summary, progress
from demur._cli.demo_drift import show_drift
from demur._cli.demo_story import tell_story
from demur._core.arrays import Floats, Ints
from demur._demo.digits import CREDIT, load_digits
from demur._gate.estimator import assess_quietly, read_for
from demur._gate.predictor import Predictor
from demur._gate.tally import Outcomes
from demur._tables.results import write_results
from demur._views.classifier import view_scorer
from demur._views.screens.kinds import AutoScreen, NoScreen

Views = dict[str, Floats]
_VIEWS_ERROR = _REFERENCE_ERROR = 0.02
_MARK = ".demur-demo"
_FAULTS = {
    "none": ("missing", []),
    "noise": ("noise", ["fourier", "profile", "pixel"]),
    "dead": ("dead", ["karhunen", "pixel", "zernike"]),
    "swapped": ("swap", ["profile"]),
    "2 swapped": ("swap", ["fourier", "profile"]),
}
_MODELS = {"main": "karhunen", "second": "profile", "third": "fourier"}


def run_demo(summary: Summary, folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise ValueError(f"{folder} has other files in it. Give the demo a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    views, y = load_digits()
    train, held, new = np.split(np.random.default_rng(0).permutation(len(y)), [900, 1500])
    summary.say(
        f"Handwritten digits, each seen through six views: {CREDIT}.\n{len(train)} rows train, "
        f"{len(held)} certify the gate, and {len(new)} are new.\n"
    )
    with progress() as stage:
        stage("Training, and breaking views")
        _show_views(summary, folder, views, y, train, held, new)
        stage("Consulting reference models")
        _show_reference(summary, folder, views, y, train, held, new)
        show_drift(summary, folder / "drift.html", views, y, stage)
    summary.say(
        f"\nIn {folder}, open report.html, reference.html and drift.html. Then try, there:\n"
        "  demur fit train.csv --label digit --id id --max-error 0.02 -o mine.demur\n"
        "  demur predict mine.demur new.csv --stream -o decisions.csv\n"
        "  demur reference main.csv second.csv third.csv --labels labels.csv --id id "
        "--max-error 0.02 -o gate.demur",
        output=str(folder),
    )


def _take(views: Views, rows: Ints | slice) -> Views:
    return {name: view[rows] for name, view in views.items()}


def _logistic_regression(x: Floats, y: Ints) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x, y)


def _unscreened(model: MultiViewClassifier) -> Predictor:
    """Return what screen=None would give, without training the same heads again."""
    scorer = view_scorer(model)
    screen = scorer.model.screen
    assert isinstance(screen, AutoScreen)
    bare = NoScreen(screen.discount.rule, screen.discount.scaling)
    return Predictor(replace(scorer, model=replace(scorer.model, screen=bare)))


def _ids(rows: Ints) -> list[str]:
    return [f"d{row:04}" for row in rows]


def _write_views(path: Path, views: Views, rows: Ints, y: Ints) -> None:
    columns = {
        f"{name}_{i + 1}": column
        for name, view in views.items()
        for i, column in enumerate(view.T.round(5))
    }
    write_results(path, [{"id": _ids(rows), "digit": y[rows]} | columns])


def _show_views(
    summary: Summary, folder: Path, views: Views, y: Ints, train: Ints, held: Ints, new: Ints
) -> None:
    training, fresh = _take(views, train), _take(views, new)
    model = MultiViewClassifier(random_state=0).fit(training, y[train])
    model.certify(_take(views, held), y[held], max_error=_VIEWS_ERROR)
    plain = _unscreened(model)
    usual = _logistic_regression(np.hstack(list(training.values())), y[train])
    worn = tell_story(summary, model, usual, views, y, (train, held, new))
    found, rows = {}, []
    for name, (kind, broken) in _FAULTS.items():
        X, _ = faults.inject(
            fresh, kind, views=broken, y=y[new], reference=training, random_state=0
        )
        result = assess_quietly(model, X)
        shares = dict(
            zip(views, np.asarray(result.view_flagged).mean(axis=0).tolist(), strict=True)
        )
        caught = [view for view, share in shares.items() if share > 0.5]
        unscreened = model.classes_[plain.decide(read_for(model, X)[1]).predicted]
        accuracy = {
            "logistic_regression": usual.score(np.hstack(list(X.values())), y[new]),
            "unscreened": float((unscreened == y[new]).mean()),
            "screened": float((result.label == y[new]).mean()),
        }
        found[name] = {"broken": broken, "flagged": shares} | accuracy
        rows.append([name, "\n".join(broken), *(f"{own:.1%}" for own in accuracy.values())])
        rows[-1].append("\n".join(f"{view} {shares[view]:.0%}" for view in caught))
    summary.say("2. Accuracy when views of the new rows break, and how often each is caught:")
    header = ["fault", "in", "logistic\nregression", "demur,\nunscreened", "demur", "caught"]
    summary.table(header, rows, faults=found)

    report(Monitor(model), worn, y[new], path=folder / "report.html", ids=_ids(new))
    both = np.r_[train, held]
    _write_views(folder / "train.csv", _take(views, both), both, y)
    _write_views(folder / "new.csv", worn, new, y)


def _show_reference(
    summary: Summary, folder: Path, views: Views, y: Ints, train: Ints, held: Ints, new: Ints
) -> None:
    outputs = {
        name: _logistic_regression(views[view][train], y[train]).predict_proba(views[view])
        for name, view in _MODELS.items()
    }
    found, rows = {}, []
    for method, name in (("main", "its own confidence"), ("dmr", "two reference models")):
        model = ModelReference(method=method)
        model.certify(_take(outputs, held), y[held], max_error=_REFERENCE_ERROR)
        found[method] = own = Outcomes.of(
            assess_quietly(model, _take(outputs, new)), y[new]
        ).summary()
        rows.append([name, f"{own['accepted'] / len(new):.1%}", f"{own['risk'] or 0:.1%}"])
    summary.say(
        f"3. A deployed model (logistic regression on one view) is right on {own['accuracy']:.1%} "
        f"of the new rows.\nHow many can be accepted at {_REFERENCE_ERROR:.0%} error, if "
        "they are drawn like the certifying rows?"
    )
    summary.table(["trusting", "accepted", "wrong among them"], rows, reference=found)
    report(model, _take(outputs, new), y[new], path=folder / "reference.html", ids=_ids(new))
    for name, output in outputs.items():
        columns = {str(digit): column for digit, column in enumerate(output[held].T)}
        write_results(folder / f"{name}.csv", [{"id": _ids(held)} | columns])
    write_results(folder / "labels.csv", [{"id": _ids(held), "digit": y[held]}])
