"""The four parts of `demur demo`. Every figure that it prints is computed on the spot."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from demur import DriftWarning, Gate, ModelReference, Monitor, MultiViewClassifier, faults, report
from demur._cli.console import Stage, Summary
from demur._cli.reviewed_files import model_of_log, start_review
from demur._cli.summaries import say_replay
from demur._core.arrays import Floats, Ints, log_odds, safe_log
from demur._core.spelling import texts_of
from demur._data.source import Source
from demur._demo.digits import CREDIT, load_digits, write_picture
from demur._files.inputs import Inputs
from demur._files.output_study import LogFlags
from demur._files.results import write_results
from demur._gate.estimator import read_for
from demur._reports.stream_pages import write_replay
from demur._reports.tally import Outcomes
from demur._review.terms import Terms
from demur._stream.options import StreamOptions
from demur._stream.quarantine import told_events
from demur._stream.replay import History, replayed

Views = dict[str, Floats]
_MAX_ERROR = 0.02
_WORN_VIEW = "profile"
_WORN_COLUMNS = range(0, 216, 6)
_WORN_FROM = 200
_FAULTS = {
    "none": ("missing", []),
    "noise": ("noise", ["fourier", "profile", "pixel"]),
    "dead": ("dead", ["karhunen", "pixel", "zernike"]),
    "swapped": ("swap", ["profile"]),
    "2 swapped": ("swap", ["fourier", "profile"]),
}
_VIEW_OF_MODEL = {"main": "karhunen", "second": "profile", "third": "fourier"}
_REVIEW_ACCURACY = 0.95
_DRIFT_VIEWS = ("fourier", "karhunen", "zernike")
_FIRST_NEW_DIGIT = 8
_CALM_ROWS = 400
_DRIFT_BOUND = 0.05
_DRIFT_AUDIT = 0.25


class Tour:
    def __init__(self, summary: Summary, folder: Path) -> None:
        self.summary = summary
        self.folder = folder
        self.views, self.y = load_digits()
        order = np.random.default_rng(0).permutation(len(self.y))
        self.train, self.held, self.new = np.split(order, [900, 1500])

    def run(self, stage: Stage) -> None:
        self.summary.say(
            f"Handwritten digits, each seen through six views: {CREDIT}.\n{len(self.train)} rows "
            f"train, {len(self.held)} certify the gate, and {len(self.new)} are new.\n"
        )
        stage("Training, and breaking views")
        training = _take(self.views, self.train)
        model = MultiViewClassifier(random_state=0).fit(training, self.y[self.train])
        model.certify(_take(self.views, self.held), self.y[self.held], max_error=_MAX_ERROR)
        linear = _logistic_regression(_table(training), self.y[self.train])
        with warnings.catch_warnings(action="ignore", category=DriftWarning):  # it is on purpose
            self._show_lasting_fault(model, linear)
            self._show_broken_views(model, linear)
            stage("Consulting reference models")
            self._show_reference()
        self._show_drift(stage)

    def _show_lasting_fault(self, model: MultiViewClassifier, linear: Pipeline) -> None:
        truth = self.y[self.new]
        worn, _ = faults.inject(
            _take(self.views, self.new),
            "units",
            views=[_WORN_VIEW],
            columns=_WORN_COLUMNS,
            start=_WORN_FROM,
        )
        monitor = Monitor(model)
        outcomes = {"demur": Outcomes.of(monitor.assess(worn), truth)}
        # The rivals get the same rows, and a gate of their own with the same bound.
        trees = ExtraTreesClassifier(300, n_jobs=-1, random_state=0)
        trees.fit(_table(self.views)[self.train], self.y[self.train])
        for name, rival in (("logistic regression", linear), ("extra trees", trees)):
            held_label, held_score = _labels_and_scores(rival, _table(self.views)[self.held])
            gate = Gate(max_error=_MAX_ERROR).fit(held_score, held_label == self.y[self.held])
            label, score = _labels_and_scores(rival, _table(worn))
            outcomes[name] = Outcomes(label == truth, gate.accept(score))

        self.summary.say(
            f"1. From row {_WORN_FROM + 1} on, {len(_WORN_COLUMNS)} columns of the {_WORN_VIEW} "
            "view come in other units. demur is not told, and says:\n"
            + "\n".join(f"   {line}" for line in told_events(monitor.events_)),
            quarantined=monitor.quarantined_,
        )
        facts = {}
        rows = []
        for name, outcome in outcomes.items():
            before = outcome.summary(slice(_WORN_FROM))
            after = outcome.summary(slice(_WORN_FROM, None))
            facts[name] = {"before": before, "after": after}
            rows.append([name, *_accepted_and_wrong(before), *_accepted_and_wrong(after)])
        header = [
            f"gated at {_MAX_ERROR:.0%} error",
            "before:\naccepted",
            "wrong",
            "after:\naccepted",
            "wrong",
        ]
        self.summary.table(header, rows, stream=facts)

        report(Monitor(model), worn, truth, path=self.folder / "report.html", ids=_ids(self.new))
        known = np.r_[self.train, self.held]
        self._write_views("train.csv", _take(self.views, known), known)
        self._write_views("new.csv", worn, self.new)

    def _show_broken_views(self, model: MultiViewClassifier, linear: Pipeline) -> None:
        training = _take(self.views, self.train)
        truth = self.y[self.new]
        unscreened = MultiViewClassifier(screen=None, random_state=0).fit(
            training, self.y[self.train]
        )
        facts = {}
        rows = []
        for name, (kind, broken) in _FAULTS.items():
            X, _ = faults.inject(
                _take(self.views, self.new),
                kind,
                views=broken,
                y=truth,
                reference=training,
                random_state=0,
            )
            result = model.assess(X)
            flagged = dict(
                zip(self.views, np.asarray(result.view_flagged).mean(axis=0).tolist(), strict=True)
            )
            accuracy = {
                "logistic_regression": linear.score(_table(X), truth),
                "unscreened": unscreened.score(X, truth),
                "screened": float((result.label == truth).mean()),
            }
            facts[name] = {"broken": broken, "flagged": flagged} | accuracy
            caught = [f"{view} {share:.0%}" for view, share in flagged.items() if share > 0.5]
            rows.append(
                [
                    name,
                    "\n".join(broken),
                    *(f"{share:.1%}" for share in accuracy.values()),
                    "\n".join(caught),
                ]
            )
        self.summary.say(
            "2. Accuracy when views of the new rows break, and how often each is caught:"
        )
        header = ["fault", "in", "logistic\nregression", "demur,\nunscreened", "demur", "caught"]
        self.summary.table(header, rows, faults=facts)

    def _show_reference(self) -> None:
        outputs = {}
        for name, view in _VIEW_OF_MODEL.items():
            deployed = _logistic_regression(self.views[view][self.train], self.y[self.train])
            outputs[name] = deployed.predict_proba(self.views[view])
        new = _take(outputs, self.new)
        facts = {}
        rows = []
        for method, name in (("main", "its own confidence"), ("dmr", "two reference models")):
            model = ModelReference(method=method)
            model.certify(_take(outputs, self.held), self.y[self.held], max_error=_MAX_ERROR)
            facts[method] = Outcomes.of(model.assess(new), self.y[self.new]).summary()
            rows.append([name, *_accepted_and_wrong(facts[method])])
        self.summary.say(
            "3. A deployed model (logistic regression on one view) is right on "
            f"{facts['dmr']['accuracy']:.1%} of the new rows.\nHow many can be accepted at "
            f"{_MAX_ERROR:.0%} error, if they are drawn like the certifying rows?"
        )
        self.summary.table(["trusting", "accepted", "wrong among them"], rows, reference=facts)

        report(
            model, new, self.y[self.new], path=self.folder / "reference.html", ids=_ids(self.new)
        )
        ids = {"id": _ids(self.held)}
        for name, output in outputs.items():
            columns = {str(digit): column for digit, column in enumerate(output[self.held].T)}
            write_results(self.folder / f"{name}.csv", [ids | columns])
        write_results(self.folder / "labels.csv", [{**ids, "digit": self.y[self.held]}])
        self._leave_review(outputs["main"])

    def _leave_review(self, chances: Floats) -> None:
        """Write the deployed model's log, with an image of each digit, and start its review."""
        rows = np.r_[self.held, self.new]
        paths = [f"digits/{name}.png" for name in _ids(rows)]
        (self.folder / "digits").mkdir(exist_ok=True)
        for pixels, path in zip(self.views["pixel"][rows], paths, strict=True):
            write_picture(pixels, self.folder / path)
        log = {"label": chances[rows].argmax(axis=1), "confidence": chances[rows].max(axis=1)}
        write_results(self.folder / "answers.csv", [{"id": _ids(rows), **log, "image": paths}])
        state = self.folder / "review.state"
        if not state.exists():  # someone may have begun to label it
            inputs = Inputs([self.folder / "answers.csv"], None, Source(id="id"), None)
            model, study = model_of_log(inputs, LogFlags())
            terms = Terms.of(None, _REVIEW_ACCURACY, 0.95, None)
            start_review(model, inputs, state, terms, StreamOptions(show=study.context_columns))

    def _show_drift(self, stage: Stage) -> None:
        rng = np.random.default_rng(0)
        is_new = self.y >= _FIRST_NEW_DIGIT
        train, held, calm, rest = np.split(
            rng.permutation(np.flatnonzero(~is_new)), [300, 550, 550 + _CALM_ROWS]
        )
        stream = np.r_[calm, rng.permutation(np.r_[rest, np.flatnonzero(is_new)])]
        views = {name: self.views[name] for name in _DRIFT_VIEWS}
        model = MultiViewClassifier(head="kernel", random_state=0).fit(
            _take(views, train), self.y[train]
        )
        model.certify(_take(views, held), self.y[held], max_error=_DRIFT_BOUND)

        # What `demur replay` does.
        history = History(read_for(model, _take(views, stream))[1], texts_of(self.y[stream]))
        runs = replayed(
            model,
            history,
            StreamOptions(audit=_DRIFT_AUDIT, refit_every=300, random_state=0),
            stage,
        )
        write_replay(self.folder / "drift.html", runs, history.batch, history.lag)
        self.summary.say(
            "4. A made-up drift: a model knows only the digits 0 to 7, and after row "
            f"{_CALM_ROWS} of {len(stream):,}, 8s and 9s come too. The bound is "
            f"{_DRIFT_BOUND:.0%}. People label what is referred, and at least {_DRIFT_AUDIT:.0%} "
            "of the rest."
        )
        say_replay(self.summary, runs)

    def _write_views(self, name: str, views: Views, rows: Ints) -> None:
        columns: dict[str, Any] = {"id": _ids(rows), "digit": self.y[rows]}
        for view, x in views.items():
            columns |= {f"{view}_{number}": column for number, column in enumerate(x.T.round(5), 1)}
        write_results(self.folder / name, [columns])


def _take(views: Views, rows: Ints) -> Views:
    return {name: view[rows] for name, view in views.items()}


def _table(views: Views) -> Floats:
    return np.hstack(list(views.values()))


def _ids(rows: Ints) -> list[str]:
    return [f"d{row:04}" for row in rows]


def _logistic_regression(x: Floats, y: Ints) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x, y)


def _labels_and_scores(classifier: Any, x: Floats) -> tuple[Ints, Floats]:
    probabilities = classifier.predict_proba(x)
    labels = probabilities.argmax(axis=1)
    return labels, log_odds(safe_log(probabilities), labels)


def _accepted_and_wrong(outcome: dict[str, Any]) -> list[str]:
    return [f"{outcome['accepted'] / outcome['rows']:.1%}", f"{outcome['risk'] or 0:.1%}"]
