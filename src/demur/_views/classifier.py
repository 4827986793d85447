"""Classify from several views, and discount the broken ones."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from demur._core.arrays import Floats, Labels, Matrix
from demur._core.checks import (
    as_array,
    check_choice,
    check_column,
    check_fraction,
    encode_groups,
    encode_labels,
)
from demur._core.splits import independent_groups, row_marks, telltale_rows
from demur._core.threads import single_threaded_blas
from demur._evidence.conformal import rows_to_flag
from demur._evidence.evidence_filter import warn_if_too_few
from demur._evidence.fusion import RULES
from demur._gate.assessment import Assessment
from demur._gate.certificate import Target, independent_rows
from demur._gate.certification import PatternGate
from demur._gate.drift import DriftMonitor
from demur._views.cleaning import check_training_view, is_constant, seen_share
from demur._views.fitting import LARGEST_CALIBRATION_SHARE, Settings, fit_view_model
from demur._views.heads.kinds import head_of_each_view
from demur._views.layout import Layout, column_names
from demur._views.model import MONITORED, Decision
from demur._views.screens.kinds import AutoScreen, Reading, UncertaintyScreen

_CHANCE_REPEATS = 5
_REASONS = np.array(["", "implausible", "disagrees", "missing"], dtype=object)


class MultiViewClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fit one head a view, screen the views of each new row, and fuse their evidence.

    X is a list or dict of 2-D arrays, data frames or sparse matrices, one a view; or one table
    with `views`. NaN is a missing cell, and a row of NaN a missing view.

    Parameters
    ----------
    views : dict, optional
        Each view's columns in the table X: names, positions, a slice or a mask.
    head : "kernel", classifier, or a list or dict with one a view
        Any scikit-learn classifier with `predict_proba`, or `demur.torch.EvidentialHead()`.
    fusion : {"bcf", "acbf", "abf"}
    screen : {"auto", "uncertainty", None}
        "auto" tests each view's plausibility and its agreement with the others, and discounts by
        severity. "uncertainty" is the published evidence filter.
    alpha : float
        The false alarm rate of each view, on clean rows drawn like the training rows.
    screen_confidence_level : float, optional
        Bound the false alarm rate with this probability, not just on average.
    random_state : int or RandomState, optional

    Attributes
    ----------
    classes_ : array
    view_names_ : list of str
    certificate_ : Certificate
        After `certify`; it describes rows that have all their views. `fit` drops it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MultiViewClassifier(views={"sepal": [0, 1], "petal": [2, 3]}, random_state=0)
    >>> result = model.fit(X, y).assess([[500.0, 3.5, 1.4, 0.2]])
    >>> result.label, result.view_reason.tolist()
    (array([0]), [['implausible', '']])
    """

    def __init__(
        self,
        views: Mapping[Any, Any] | None = None,
        *,
        head: Any = "kernel",
        fusion: str = "bcf",
        screen: str | None = "auto",
        alpha: float = 0.05,
        screen_confidence_level: float | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.views = views
        self.head = head
        self.fusion = fusion
        self.screen = screen
        self.alpha = alpha
        self.screen_confidence_level = screen_confidence_level
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Fit on clean rows. A group's rows, and copies of a row, stay together in every split."""
        check_choice("fusion", self.fusion, RULES)
        check_choice("screen", self.screen, ("auto", "uncertainty", None))
        alpha, level = check_fraction("alpha", self.alpha), self.screen_confidence_level
        if level is not None:
            check_fraction("screen_confidence_level", level)
        layout, views = self._training_views(X, self.views)
        heads = head_of_each_view(self.head, layout.names)
        classes, codes = _encode_training_labels(y, views[0].shape[0])
        # A constant view is left out altogether, so that it changes nothing.
        used = [position for position, view in enumerate(views) if not is_constant(view)] or [0]
        views, heads = [views[v] for v in used], [heads[v] for v in used]
        units = independent_groups(views, encode_groups(groups, len(codes)))
        if len(np.unique(units)) < 2:
            raise ValueError("All rows are in one group, which leaves none to hold out.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        settings = Settings(heads, self.fusion, self.screen, alpha, level)
        with single_threaded_blas():
            model = fit_view_model(views, codes, units, settings, rng)
        if isinstance(model.screen, AutoScreen | UncertaintyScreen):
            total = math.ceil(rows_to_flag(alpha, level) / LARGEST_CALIBRATION_SHARE)
            advice = f" Fit on at least {total} independent rows that have the view."
            warn_if_too_few(
                model.screen.clean, [layout.names[v] for v in used], alpha, level, advice
            )

        for stale in ("certificate_", "feature_names_in_", "_source"):
            self.__dict__.pop(stale, None)
        self._layout, self._used, self._model = layout, used, model
        self._marks = telltale_rows(views)
        self._gate: PatternGate | None = None
        self._monitor: DriftMonitor | None = None
        self.classes_, self.view_names_ = classes, list(layout.names)
        self.n_features_in_ = layout.table_width or sum(layout.widths)
        if header := column_names(X):
            self.feature_names_in_ = np.array(header, dtype=object)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated class probabilities; the class prior for a row with no view."""
        return np.asarray(np.exp(self._decide(self._extract(X))[1].log_probabilities))

    def predict(self, X: Any) -> Labels:
        """Return a label for every row. To learn which to trust, use `assess`."""
        predicted = self._decide(self._extract(X))[1].predicted
        return np.asarray(self.classes_[predicted])

    def certify(
        self,
        X: Any,
        y: ArrayLike,
        *,
        max_error: float = 0.02,
        confidence_level: float = 0.95,
        groups: ArrayLike | None = None,
        by_class: bool = False,
    ) -> Self:
        """Set the gate from labelled rows that `fit` never saw.

        With probability `confidence_level`, at most `max_error` of accepted rows are wrong. This
        holds for each pattern of missing views, if rows are independent draws from one
        distribution and views go missing regardless of their content. Given `groups`, one random
        row of each is used. `by_class` bounds the error within each predicted class.
        """
        target = Target(max_error, confidence_level, bool(by_class))
        views = self._extract(X)
        n_rows = views[0].shape[0]
        rows = independent_rows(encode_groups(groups, n_rows), n_rows)
        truth = encode_labels(y, self.classes_, n_rows)[rows]
        if groups is not None:
            views = [view[rows] for view in views]
        if np.isin(self._marks, row_marks([views[v] for v in self._used])).sum() > _CHANCE_REPEATS:
            warnings.warn(
                "Some of these rows were given to fit. The certificate holds only on rows that "
                "nothing was fitted on.",
                stacklevel=2,
            )
        reading, decision, watched = self._decide(views, monitor=True)
        gate = PatternGate(target, reading, truth)
        every_view = np.ones(len(self._used), dtype=bool)
        whole = gate.rows_with(every_view)
        self.certificate_ = target.certificate(
            gate.thresholds(self._model, every_view),
            decision.score[whole],
            decision.predicted[whole],
            truth[whole],
            gate.accept(self._model, reading.present, decision)[whole],
            self.classes_,
        )
        names = [f"view {self.view_names_[v]}" for v in self._used for _ in range(MONITORED)]
        self._gate = gate
        self._monitor = DriftMonitor.fit([*names, "confidence", "class shares"], watched)
        return self

    def assess(self, X: Any) -> Assessment:
        """Return labels, confidence, each view's health and, once certified, what to accept.

        Warns with `DriftWarning` if the batch differs from the calibration rows.
        """
        return self._assess(self._extract(X))._warn_of_drift()

    @staticmethod
    def _training_views(X: Any, columns: Mapping[Any, Any] | None) -> tuple[Layout, list[Matrix]]:
        layout = Layout.infer(X, columns)
        views = layout.extract(X)
        for name, view in zip(layout.names, views, strict=True):
            check_training_view(view, name)
        return layout, views

    def _extract(self, X: Any) -> list[Matrix]:
        check_is_fitted(self)
        return self._layout.extract(X)

    def _decide(
        self, views: list[Matrix], *, monitor: bool = False
    ) -> tuple[Reading, Decision, Floats]:
        reading, watched = self._model.read([views[v] for v in self._used], monitor=monitor)
        decision = self._model.decide(reading)
        if monitor:
            # Missing views lower the confidence, but the gate allows for that: it is no drift.
            outputs = np.column_stack([decision.score, decision.predicted])
            whole = reading.present.all(axis=1, keepdims=True)
            watched = np.hstack([watched, np.where(whole, outputs, np.nan)])
        return reading, decision, watched

    def _assess(self, views: list[Matrix]) -> Assessment:
        reading, decision, watched = self._decide(views, monitor=self._monitor is not None)
        found, used = self._model.screen.test(reading), self._used
        missing = np.empty((len(watched), len(views)), dtype=bool)
        missing[:, used] = ~reading.present
        for unused in set(range(len(views))) - set(used):
            missing[:, unused] = seen_share(views[unused]) == 0
        pvalues, weights = np.ones(missing.shape), 1.0 - missing
        pvalues[:, used] = np.where(reading.absurd, 0, found.pvalues)
        weights[:, used] = decision.weights
        reasons = np.zeros(missing.shape, dtype=int)
        reasons[:, used] = np.where(reading.absurd, 1, found.flagged * (1 + found.disagrees))
        reasons[missing], pvalues[missing] = 3, np.nan
        counts = self._monitor.count(watched) if self._monitor else None
        return Assessment(
            label=self.classes_[decision.predicted],
            confidence=np.exp(decision.log_probabilities.max(axis=1)),
            uncertainty=decision.uncertainty,
            score=decision.score,
            accepted=self._gate.accept(self._model, reading.present, decision)
            if self._gate
            else None,
            drift=self._monitor.drifted(counts) if self._monitor and counts is not None else [],
            view_names=list(self.view_names_),
            view_pvalues=pvalues,
            view_flagged=reasons > 0,
            view_reason=_REASONS[reasons],
            view_weight=weights,
            _drift_counts=counts,
        )


def _encode_training_labels(y: ArrayLike, n_rows: int) -> tuple[Labels, Labels]:
    if y is None:
        raise ValueError("MultiViewClassifier requires y to be passed, but the target y is None.")
    labels = check_column("y", column_or_1d(as_array(y), warn=True), n_rows)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has one class, {classes.tolist()[0]!r}. It takes at least two.")
    return classes, codes
