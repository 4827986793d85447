"""Score a deployed model's predictions by consulting reference models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Labels, Mask
from demur._core.checks import as_array, as_labels, listed
from demur._core.fitted_rows import FittedRows
from demur._core.frames import column_names, is_frame
from demur._core.labels import known_labels, named_classes
from demur._core.options import check_choice, check_fraction
from demur._core.parameters import Parameters
from demur._core.repeats import Repeats
from demur._core.spelling import texts_of
from demur._data.answers import Answers, models_in_table
from demur._data.hidden_groups import id_columns_of
from demur._data.outputs import classes_of, named_outputs, read_outputs
from demur._data.rows import Rows, rows_to_keep
from demur._data.source import check_fair_sample
from demur._gate.assessment import Assessment, warn_of_drift
from demur._gate.certifying import certify_predictor, check_ungrouped
from demur._gate.estimator import GatedEstimator, is_fitted, not_fitted, predictor_of
from demur._gate.predictor import Predictor, TrainingRows
from demur._gate.spec import GateSpec
from demur._reference.answer_scorer import (
    AnswerScorer,
    check_listed_by_rows,
    class_list_of,
    open_classes,
)
from demur._reference.contributions import with_contributions_noted
from demur._reference.methods import ESCALATE, METHOD_NAMES, method_named
from demur._reference.output_scorer import OutputScorer
from demur._reference.own_probabilities import with_own_probabilities
from demur._reference.scorer import ReferenceScorer
from demur._reference.vocabulary import check_same_vocabulary

_KEPT_TO_RECOGNISE = 100_000, 100, 1000  # cells, and the fewest and most rows


@dataclass(frozen=True)
class Diagnosis:
    """DMR against the deep ensemble on labelled rows, in the terms of the DMR paper's proof.

    Attributes
    ----------
    n_same : int
        Rows where the main model and the ensemble give the same label.
    n_a, n_b, n_c : int
        The other rows: both are wrong; only the ensemble is right; only the main model is right.
    assumption_holds : bool
        Whether N_b >= N_c. The proof needs it, but it is not enough for DMR's gap to be smaller.
    gap_dmr, gap_ensemble : float
        Mean distance of the confidence from 1 on right rows, and from 0 on wrong ones.
    """

    n_same: int
    n_a: int
    n_b: int
    n_c: int
    assumption_holds: bool
    gap_dmr: float
    gap_ensemble: float


class ModelReference(Parameters, GatedEstimator):
    """Confidence in a main model's predictions, from several models' outputs for the same rows.

    `outputs` is a sequence or dict with one (rows, classes) array, tensor or data frame per model,
    or a 3-D array. Named columns are aligned by class, and frames by their index. A single column
    is the second class. None, or a row of NaN, is an absent output.

    A model may also give answers, which need no list of classes: a list of them, a tuple of
    answers and their scores, or a list of each row's top log probabilities. Or `outputs` is one
    table, with the columns label and confidence, or MODEL_answer and MODEL_logprob. `max_miss`
    also reads its columns prob_CLASS.

    Parameters
    ----------
    main : int or str
        The deployed model's position, or its key in a dict of outputs.
    method : str
        "dmr" is the models' mean probability of the main model's label (Zheng et al., MICCAI
        2024). "pool" is a fitted log-linear pool, shrunk towards DMR. "ensemble" is the deep
        ensemble, which may change labels. "main", "entropy", "margin", "temperature"
        and "pnorm" read the main model alone. "pool", "temperature" and "pnorm" need `fit`.
        "auto" is DMR on the references that `certify` finds to accept most, which may be none.
        "pnorm" is the top centred logit over the logits' p-norm, with p chosen by AURC. "escalate"
        takes `consult`, and gives those rows the first reference's label.
    logits : bool
        Whether outputs are logits. It is never guessed.
    classes : sequence, optional
        The label of each column. By default, the column names or 0, 1, ... An answer that is none
        of them keeps its text, and is referred.
    cutoff : float, optional
        A binary main model gives the second class from this probability on.
    consult : float, optional
        Consult the references only for about this share of rows, the least sure. See
        `needs_references`. `certify` spends a fifth of its rows, at most 2,000, on finding them.
    prediction, confidence : str, optional
        The columns of a log that hold the answers and their scores, if they have no usual names.

    Attributes
    ----------
    classes_ : array
        For answers without `classes`, only those that the certificate counts by themselves.
    certificate_ : Certificate
        After `certify`. `fit` drops it.

    Examples
    --------
    >>> result = ModelReference(classes=["cat", "dog"]).assess([[[0.9, 0.1]], [[0.3, 0.7]]])
    >>> result.label.tolist(), result.confidence
    (['cat'], array([0.6]))
    """

    def __init__(
        self,
        *,
        main: int | str = 0,
        method: str = "dmr",
        logits: bool = False,
        classes: ArrayLike | None = None,
        cutoff: float | None = None,
        consult: float | None = None,
        prediction: str | None = None,
        confidence: str | None = None,
    ) -> None:
        self.main = main
        self.method = method
        self.logits = logits
        self.classes = classes
        self.cutoff = cutoff
        self.consult = consult
        self.prediction = prediction
        self.confidence = confidence

    def fit(self, outputs: Any, y: ArrayLike) -> Self:
        """Fit the method, if it needs that, on rows that will not be used to certify.

        Parameters
        ----------
        outputs : sequence or dict
            Each model's output for the same rows.
        y : (rows,) labels
        """
        scorer, rows = self._fresh(outputs, y)
        predictor = Predictor(scorer)
        method = method_named(self.method)
        truth = predictor.truth(rows, y)
        if method.needs_fit and isinstance(scorer, OutputScorer):
            block, complete = scorer.complete_block(rows)
            repeats = Repeats.among(scorer.digests(rows), rows.matrices, truth)
            fitted = method.fit(block, truth[complete])
            kept = rows_to_keep(rows, *_KEPT_TO_RECOGNISE)
            training = TrainingRows(scorer.layout.table(rows.take(kept)), truth[kept])
            scorer = replace(scorer, fitted=fitted)
            predictor = Predictor(scorer, FittedRows.of(repeats), training=training)
        self._predictor = predictor
        self.classes_ = _listed_classes(scorer)
        return self

    def certify(
        self,
        outputs: Any,
        y: ArrayLike,
        *,
        max_error: float | None = 0.02,
        confidence_level: float = 0.95,
        groups: ArrayLike | None = None,
        by_class: bool = False,
        max_miss: Mapping[Any, float] | float | None = None,
        min_confidence: float | str = "auto",
        coverage: float = 0.95,
        segment: ArrayLike | str | None = None,
        max_referred: float | None = None,
        time: ArrayLike | None = None,
        random_state: int = 0,
    ) -> Self:
        """Set the gate from labelled rows that neither the models nor `fit` saw.

        The bounds hold for each pattern of absent references, if rows are independent draws from
        one distribution and references are absent regardless of the row.

        Parameters
        ----------
        outputs, y
            As for `fit`. A label may be None: give all of a log's rows, labelled or not.
        max_error, confidence_level, groups, by_class, max_miss, min_confidence, coverage
            As for `MultiViewClassifier.certify`.
        segment, max_referred, time, random_state
            Likewise.
        """
        spec = GateSpec(
            max_error=max_error,
            confidence_level=confidence_level,
            by_class=by_class,
            max_miss=max_miss,
            min_confidence=min_confidence,
            coverage=coverage,
            max_referred=max_referred,
        )
        check_fair_sample(column_names(outputs) or [], "This table")
        predictor, rows = self._read_to_certify(outputs, y, spec)
        if isinstance(predictor.scorer, AnswerScorer):
            check_listed_by_rows(predictor.scorer, spec, groups is not None)
            spec = predictor.scorer.with_floor(spec)
        assert isinstance(predictor.scorer, AnswerScorer | OutputScorer)
        scorer, rows = with_own_probabilities(predictor.scorer, outputs, rows, spec)
        predictor = replace(predictor, scorer=scorer)
        rows = rows.with_roles(outputs, groups=groups, segment=segment, time=time)
        check_ungrouped(predictor, rows, y, id_columns_of(outputs, rows))
        predictor = certify_predictor(predictor, rows, y, spec, random_state)
        self._predictor = with_contributions_noted(predictor)
        self.classes_ = _listed_classes(reference_scorer(predictor))
        return self

    def assess(self, outputs: Any, segment: ArrayLike | str | None = None) -> Assessment:
        """Return labels, confidence and, once certified, what to accept.

        Warns with `DriftWarning` if the batch differs from the calibration rows. A row with no
        main output is referred; its label is the first class or no answer, with a confidence of 0.

        Parameters
        ----------
        outputs : sequence or dict
            As for `fit`.
        segment : (rows,) array or the name of a column, optional
            Needed if `certify` had one.
        """
        return warn_of_drift(self._assess(outputs, segment))

    def needs_references(self, main_output: Any) -> Mask:
        """Return the rows whose result depends on the reference models.

        Parameters
        ----------
        main_output : (rows, classes) array
            The main model's output alone.
        """
        if not is_fitted(self) or self._current().gate is None:
            raise not_fitted("Which rows need the references is set by certify: call it first.")
        scorer = reference_scorer(self._current())
        if is_frame(main_output):
            models = models_in_table(main_output, self.prediction, self.confidence)
            main_output = models.get(scorer.parts[scorer.main], main_output)
        alone = [main_output if m == scorer.main else None for m in range(scorer.n_models)]
        if isinstance(scorer, AnswerScorer):  # which rows consult turns on their scores alone
            scorer = replace(scorer, set_columns=[])
        rows: Any = scorer.layout.read(alone)
        return scorer.needs(rows)

    def diagnose(self, outputs: Any, y: ArrayLike) -> Diagnosis:
        """Compare DMR with the deep ensemble on labelled rows, whatever `method` is."""
        scorer, rows = self._fresh(outputs, y)
        complete = np.flatnonzero(rows.present().all(axis=1))
        if not len(complete):
            raise ValueError("No row has the outputs of every model, and this takes some.")
        truth = Predictor(scorer).truth(rows, y)[complete]
        rows = rows.take(complete)
        ours, our_confidence, _ = scorer.scores("dmr", rows, rows.present())
        theirs, their_confidence, _ = scorer.scores("ensemble", rows, rows.present())
        differ = ours != theirs
        n_b, n_c = (int((differ & (labels == truth)).sum()) for labels in (theirs, ours))
        return Diagnosis(
            n_same=int((~differ).sum()),
            n_a=int(differ.sum()) - n_b - n_c,
            n_b=n_b,
            n_c=n_c,
            assumption_holds=n_b >= n_c,
            gap_dmr=float(np.abs((ours == truth) - our_confidence).mean()),
            gap_ensemble=float(np.abs((theirs == truth) - their_confidence).mean()),
        )

    def _read(self, X: Any) -> tuple[Predictor, Any]:
        if not is_fitted(self) and not self._needs_fit():
            scorer, rows = self._fresh(X, None)
            return Predictor(scorer), rows
        predictor = self._current()
        return predictor, reference_scorer(predictor).layout.read(X)

    def _read_to_certify(self, X: Any, y: Any, spec: GateSpec) -> tuple[Predictor, Rows]:
        parts = named_outputs(X, None, self.prediction, self.confidence)[0]
        if self._needs_fit() and not self._answers_in(parts, known_labels(y)[0]):
            predictor = self._current()
            assert isinstance(predictor.scorer, OutputScorer)
            fitted = replace(predictor.scorer, needs_every_class=False)
            return replace(predictor, scorer=fitted), replace(fitted, graded=None).layout.read(X)
        scorer, rows = self._fresh(X, y, spec)
        source = predictor_of(self).source if self._same_files(scorer) else None
        return Predictor(scorer, source=source), rows

    def _refit_refusal(self) -> str:
        return (
            "A ModelReference cannot be refitted. Its labels are the main model's, and the "
            "adaptive gate already learns how far to trust its scores. Train the main model again "
            "on the labels from `demur export`, and swap."
        )

    def _settings(self) -> list[Any]:
        classes = None if self.classes is None else as_array(self.classes).tolist()
        return [
            self.main,
            self.method,
            bool(self.logits),
            classes,
            self.cutoff,
            self.consult,
            self.prediction,
            self.confidence,
        ]

    def _needs_fit(self) -> bool:
        check_choice("method", self.method, METHOD_NAMES)
        return method_named(self.method).needs_fit

    def _same_files(self, scorer: ReferenceScorer[Any]) -> bool:
        if not is_fitted(self):
            return False
        before = reference_scorer(predictor_of(self))
        if isinstance(scorer, AnswerScorer):
            return isinstance(before, AnswerScorer) and before.keys == scorer.keys
        return np.array_equal(before.classes, scorer.classes)

    def _current(self) -> Predictor:
        if not is_fitted(self):
            raise not_fitted(
                f"method={self.method!r} needs fit, on other rows than those given to certify."
            )
        if reference_scorer(predictor_of(self)).settings != self._settings():
            raise not_fitted("The parameters have changed: call fit or certify again.")
        return predictor_of(self)

    def _check_parameters(self) -> None:
        check_choice("method", self.method, METHOD_NAMES)
        if self.logits not in (True, False, None):
            raise ValueError(f"logits must be True or False, not {self.logits!r}.")
        for name in ("cutoff", "consult"):
            if getattr(self, name) is not None:
                check_fraction(name, getattr(self, name))
        if self.method == ESCALATE and self.consult is None:
            raise ValueError(
                'The method "escalate" needs consult= (--consult): the share of rows that go to '
                "the costly model."
            )

    def _fresh(
        self, outputs: Any, y: ArrayLike | None, spec: GateSpec | None = None
    ) -> tuple[ReferenceScorer[Any], Any]:
        """Read outputs by the parameters alone, keeping only names that they do not give."""
        self._check_parameters()
        parts, keys = named_outputs(outputs, None, self.prediction, self.confidence)
        if self.method == ESCALATE and len(parts) < 2:
            raise ValueError('The method "escalate" takes a second model, to escalate to.')
        labels = None if y is None else known_labels(y)[0]
        if keys is None and is_fitted(self):
            before = reference_scorer(predictor_of(self))
            keys = before.keys if before.n_models == len(parts) else None
        main = self._main(keys or [], len(parts))
        shared: dict[str, Any] = {
            "settings": self._settings(),
            "method": self.method,
            "main": main,
            "n_models": len(parts),
            "keys": keys,
            "consult": self.consult,
        }
        if answers := self._answers_in(parts, labels):
            scorer = self._for_answers(answers, labels, spec, shared)
            return scorer, scorer.layout.read(outputs)
        classes = self._classes(parts, labels)
        if self.cutoff is not None and len(classes) != 2:
            raise ValueError(
                f"cutoff is for a binary model, but model {list(parts)[main]} has {len(classes)} "
                "classes."
            )
        rows = read_outputs(parts, classes, bool(self.logits), main, labelled=y is not None)
        return OutputScorer(classes=classes, cutoff=self.cutoff, **shared), rows

    def _answers_in(
        self, parts: dict[str, Any], labels: Labels | None
    ) -> dict[str, Answers | None]:
        """Return each model's answers, unless some give probabilities or a cutoff needs them."""
        classes = self._given_classes()
        if classes is None and labels is not None:
            classes = np.array(list(set(texts_of(labels))))
        answers = {
            name: None
            if part is None
            else Answers.of(part, classes, self.prediction, self.confidence)
            for name, part in parts.items()
        }
        are_answers = all(answers[name] or part is None for name, part in parts.items())
        return answers if are_answers and self.cutoff is None else {}

    def _for_answers(
        self,
        given: dict[str, Answers | None],
        labels: Labels | None,
        spec: GateSpec | None,
        shared: dict[str, Any],
    ) -> AnswerScorer:
        allowed = self._given_classes()
        models = []
        for name, answers in given.items():
            answers = answers.checked(name, allowed) if answers else Answers(np.empty(0, object))
            if labels is not None and len(answers.cells):
                if self.confidence is None:
                    answers.refuse_two_readings(name)
                if allowed is not None:
                    answers.check_some_class(name, allowed)
            models.append(answers)
        said = models[shared["main"]].cells
        classes = open_classes(said, labels, allowed, spec or GateSpec(), len(models))
        class_list = class_list_of(said, labels, allowed, classes)
        if spec is not None and labels is not None and allowed is None:
            check_same_vocabulary(said, labels, class_list)
        return AnswerScorer(
            classes=classes,
            class_list=class_list,
            scales=[answers.shown_scale for answers in models],
            allowed=allowed,
            answer_type=said.dtype.kind,
            **shared,
        )

    def _given_classes(self) -> Labels | None:
        if self.classes is None:
            return None
        classes = as_labels(self.classes)
        if classes.ndim != 1 or not 1 < len(set(classes.tolist())) == len(classes):
            raise ValueError("`classes` must list at least two labels, each once.")
        return classes

    def _classes(self, parts: dict[str, Any], labels: Labels | None) -> Labels:
        if (given := self._given_classes()) is not None:
            return given
        classes = classes_of(parts, labels)
        if is_fitted(self) and labels is not None and set(labels) <= set(self.classes_):
            nameless = np.array_equal(classes, np.arange(len(self.classes_)))
            if nameless or set(map(str, classes)) == set(map(str, self.classes_)):
                return np.asarray(self.classes_)
        return classes

    def _main(self, keys: list[str], n_models: int) -> int:
        if isinstance(self.main, str) and self.main in keys:
            return keys.index(self.main)
        if isinstance(self.main, int | np.integer) and -n_models <= self.main < n_models:
            return int(self.main) % n_models
        raise ValueError(
            f"main={self.main!r} is not one of the models: {listed(keys or range(n_models))}."
        )


def reference_scorer(predictor: Predictor) -> ReferenceScorer[Any]:
    assert isinstance(predictor.scorer, ReferenceScorer)
    return predictor.scorer


def _listed_classes(scorer: ReferenceScorer[Any]) -> Labels:
    if not isinstance(scorer, AnswerScorer):
        return scorer.classes
    return np.array(named_classes(scorer.classes)) if scorer.allowed is None else scorer.allowed
