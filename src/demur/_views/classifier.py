"""Classify from several views, and discount the broken ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, assert_all_finite, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from demur._core.arrays import Floats, Ints, Labels
from demur._core.checks import as_labels, check_column, encode_groups
from demur._core.frames import column_names, header_of, paired
from demur._core.options import check_choice, check_fraction
from demur._core.repeats import Repeats, row_digests
from demur._core.threads import single_threaded_blas
from demur._data.encoders.written import IMAGES
from demur._data.hidden_groups import id_columns_of, refuse_hidden_groups
from demur._data.identifiers import without_identifiers
from demur._data.rows import rows_to_keep
from demur._data.source import check_fair_sample
from demur._data.view_layout import ViewLayout, ViewRows
from demur._gate.assessment import Assessment, warn_of_drift
from demur._gate.certifying import certify_predictor, check_ungrouped
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.predictor import Predictor, TrainingRows
from demur._gate.spec import GateSpec
from demur._views.evidence_filter import warn_if_too_few
from demur._views.fitting import LARGEST_CALIBRATION_SHARE, Settings, fit_view_model
from demur._views.heads.kinds import HEADS, head_of_each_view, kind_of_precomputed
from demur._views.heads.precomputed import PrecomputedHeads
from demur._views.heads.trees import load_lightgbm
from demur._views.opinions import FUSIONS
from demur._views.preparing import prepare_to_fit
from demur._views.scorer import ViewScorer
from demur._views.screens.conformal import rows_to_flag
from demur._views.screens.kinds import SCREENS

_KEPT_FOR_REFITS = 4_000_000, 300, 3000  # cells, and the fewest and most rows


class MultiViewClassifier(ClassifierMixin, BaseEstimator, GatedEstimator):  # type: ignore[misc]
    """Fit one head per view, screen the views of each new row, and fuse their evidence.

    X is a list or dict of 2-D arrays, data frames or sparse matrices, one per view; or one table
    with `views`. NaN is a missing cell, and a row of NaN a missing view. Columns of text are
    categories, free text, dates or codes. A view of shape (rows, channels, samples) is a signal.
    Data frames are read by column name, and paired by their index.

    Parameters
    ----------
    views : dict, optional
        Each view's columns in the table X: names, positions, a slice or a mask.
    head : "auto", "kernel", "precomputed", classifier, or a list or dict with one per view
        "auto" is the kernel head, which on held-out rows may choose to read only a view's useful
        columns, and to add boosted trees or a kernel across the views. Or any scikit-learn
        classifier with `predict_proba`, or `demur.torch.EvidentialHead()`. With "precomputed", a
        view's first K columns are a network's evidence for the sorted classes, and any others the
        features that the screen reads. Fit it on rows that the network was not trained on.
    fusion : {"bcf", "acbf", "abf"}
    screen : {"auto", "uncertainty", None}
        "auto" tests each view's plausibility and its agreement with the others, repairs broken
        cells, and discounts by severity. "uncertainty" is the published evidence filter.
    alpha : float
        The false alarm rate of each view, on clean rows drawn like the training rows.
    screen_confidence_level : float, optional
        Bound the false alarm rate with this probability, not just on average.
    random_state : int or RandomState, optional
    believe : list, optional
        Columns or views that are never repaired or quarantined, such as a flow that a real fault
        can take to zero. A reading past the training range counts as the end of that range.
        A column of numbers or categories that is named here is never taken as ids.
    encoder : dict, optional
        For a column of free text or of image files, a pretrained model's hub name or folder.

    Attributes
    ----------
    classes_ : array
    view_names_ : list of str
    certificate_ : Certificate
        After `certify`. `fit` drops it.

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
        head: Any = "auto",
        fusion: str = "bcf",
        screen: str | None = "auto",
        alpha: float = 0.05,
        screen_confidence_level: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        believe: Sequence[Any] | None = None,
        encoder: Mapping[str, Any] | None = None,
    ) -> None:
        self.views = views
        self.head = head
        self.fusion = fusion
        self.screen = screen
        self.alpha = alpha
        self.screen_confidence_level = screen_confidence_level
        self.random_state = random_state
        self.believe = believe
        self.encoder = encoder

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        time: ArrayLike | str | None = None,
    ) -> Self:
        """Fit the heads and the screen. A few gross cells are named, and taken as empty.

        Parameters
        ----------
        X : table, or list or dict of views
        y : (rows,) labels
        groups : (rows,) array, optional
            Who each row belongs to. A group's rows stay together in every split. It is needed
            where a column such as patient_id recurs, and the rows of one id are alike.
        time : (rows,) numbers or dates, or the name of a column, optional
            For a log, in any order. A column that is named is no feature.
            Splits are blocks of time, and heads are judged on the latest. Without it, rows that
            are much like their neighbours are taken as a log, in the order given.
        """
        check_choice("fusion", self.fusion, FUSIONS)
        check_choice("screen", self.screen, SCREENS)
        alpha = check_fraction("alpha", self.alpha)
        level = self.screen_confidence_level
        if level is not None:
            check_fraction("screen_confidence_level", level)
        if not isinstance(self.encoder, Mapping | None):
            raise ValueError("encoder must be a dict from a column's name to a model's.")
        skipped = time if isinstance(time, str) else None
        layout = ViewLayout.infer(X, self.views, skipped, self.encoder or ())
        rows = layout.read(X)
        heads = head_of_each_view(self.head, layout.names)
        if any(head.allows_trees for head in heads):
            load_lightgbm()  # now, and not after the long work
        classes, codes = encode_training_labels(paired(y, rows.index, "y"), len(rows))
        trusted = self.believe
        if heads[0].is_precomputed:
            given = PrecomputedHeads.of_classes(classes)
            given.check(layout, rows.matrices, codes, classes)
            heads = [kind_of_precomputed(given)] * len(heads)
            trusted = layout.names  # evidence has a long tail, which is no sentinel
        layout, rows = without_identifiers(layout, rows, classes[codes], trusted)
        rows = rows.with_roles(X, groups=groups, time=time)
        id_columns = id_columns_of(X, rows, self.believe)
        refuse_hidden_groups(id_columns, codes, rows.matrices, may_be_features=True)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        ready = prepare_to_fit(layout, rows, codes, trusted, self.encoder or {}, rng)
        encoding = ready.encoding
        used = ready.used
        origins = [encoding.origin(view) for view in used]
        # The views that an encoder makes get the head that all have, or else the default.
        other = (
            heads[0]
            if heads[0].fit_all or not isinstance(self.head, dict | list | tuple)
            else HEADS["auto"]
        )
        settings = Settings(
            heads=[
                other if origin else heads[encoding.plain[v]]
                for v, origin in zip(used, origins, strict=True)
            ],
            fusion=self.fusion,
            screen=SCREENS[self.screen],
            alpha=alpha,
            confidence_level=level,
            levels=[_levels(encoding.layout, view) for view in used],
            whole=[heads[0].is_precomputed or bool(o and o.encoder.is_whole) for o in origins],
            tries_linear=bool(ready.timeline) or any(origins),
        )
        with single_threaded_blas():
            model = fit_view_model(ready.views, codes, ready.units, ready.timeline, settings, rng)
        layout = encoding.given
        believed = encoding.believed(self.believe)
        model = model.believing([believed[view] for view in used])
        scorer = ViewScorer(layout, used, model, classes, encoding.derived)
        if model.screen.clean:
            total = math.ceil(rows_to_flag(alpha, level) / LARGEST_CALIBRATION_SHARE)
            advice = f" Fit on at least {total} independent rows that have the view."
            warn_if_too_few(model.screen.clean, scorer.parts, alpha, level, advice)

        kept_rows = rows_to_keep(rows, *_KEPT_FOR_REFITS)
        kept = rows.take(kept_rows)
        training = TrainingRows.of(scorer.layout, kept, codes[kept_rows])
        self._predictor = Predictor(scorer, ready.fitted, training=training)
        self.classes_ = classes
        self.view_names_ = list(encoding.layout.names)
        self.n_features_in_ = layout.table_width or sum(layout.widths)
        self.__dict__.pop("feature_names_in_", None)
        if any(isinstance(name, str) for name in header_of(X)):
            self.feature_names_in_ = np.array(list(map(str, header_of(X))), dtype=object)
        return self

    def _refit_refusal(self) -> str:
        if not any(column.kind == IMAGES for column in view_scorer(self).layout.written):
            return ""
        return (
            "A model with a column of images cannot be refitted, since it keeps no training image. "
            "Fit it again with the rows of `demur export --labelled`, and swap."
        )

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated class probabilities; the class prior for a row with no view."""
        predictor, rows = self._read(X)
        return np.asarray(np.exp(predictor.decide(rows).log_probabilities()))

    def predict(self, X: Any) -> Labels:
        """Return a label for every row. To learn which to trust, use `assess`."""
        predictor, rows = self._read(X)
        return np.asarray(self.classes_[predictor.decide(rows).predicted])

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows that `predict` gets right."""
        rows = self._read(X)[1]
        truth = check_column("y", paired(y, rows.index, "y"), len(rows))
        weights = paired(sample_weight, rows.index, "sample_weight")
        return float(accuracy_score(truth, self.predict(rows), sample_weight=weights))

    def certify(
        self,
        X: Any,
        y: ArrayLike,
        *,
        max_error: float | None = 0.02,
        confidence_level: float = 0.95,
        groups: ArrayLike | None = None,
        by_class: bool = False,
        max_miss: Mapping[Any, float] | float | None = None,
        min_confidence: float | str = "auto",
        coverage: float = 0.95,
        tolerate: int = 0,
        segment: ArrayLike | str | None = None,
        max_referred: float | None = None,
        time: ArrayLike | str | None = None,
        random_state: int = 0,
    ) -> Self:
        """Set the gate from labelled rows that `fit` never saw.

        The bounds hold for each pattern of missing views, if rows are independent draws from one
        distribution and views go missing regardless of their content.

        Parameters
        ----------
        X, y
            As for `fit`. A label may be None: give all of a log's rows, labelled or not.
        max_error : float or None
            The highest share of accepted rows that may be wrong. None bounds only the misses.
        confidence_level : float
            The chance that all bounds hold together.
        groups : (rows,) array, optional
            Who each row belongs to. One random row of each group is used. It is needed if `fit`
            had it, and so is `time`.
        by_class : bool
            Bound the error within each predicted class.
        max_miss : dict or float, optional
            The highest share of a true class's rows that may be accepted under another label,
            for the classes named or for all. A tuple of classes counts as one.
        min_confidence : "auto" or float
            Rows below this confidence are referred. "auto" refers the least sure 2% of
            calibration rows, unless they reach 1 - `max_error`. 0 turns it off.
        coverage : float
            How often the shortlist holds the true class, on average.
        tolerate : {0, 1}
            With 1, whatever any one view of each row holds, at most `max_error` of all rows are
            accepted and wrong.
        segment : (rows,) array or the name of a column, optional
            Such as a site or a sex. Each segment gets its own bounds, at the full confidence
            level, and `assess` then needs it too. Small ones are pooled.
        max_referred : float, optional
            With `max_error=None`, refer about this share. `certificate_.bound` is what that earns.
        time : as for `fit`, optional
            The rows are a log. It is thinned to what it is worth in independent rows, and the
            bounds assume that the future is like this stretch.
        random_state : int
            Decides which rows are kept, where some are thinned. Do not try several.
        """
        spec = GateSpec(
            max_error=max_error,
            confidence_level=confidence_level,
            by_class=by_class,
            max_miss=max_miss,
            min_confidence=min_confidence,
            coverage=coverage,
            tolerate=tolerate,
            max_referred=max_referred,
        )
        predictor, rows = self._read(X)
        check_fair_sample(column_names(X) or [], "X")
        rows = rows.with_roles(X, groups=groups, segment=segment, time=time)
        check_ungrouped(predictor, rows, y, id_columns_of(X, rows, self.believe))
        self._predictor = certify_predictor(predictor, rows, y, spec, random_state)
        return self

    def assess(self, X: Any, segment: ArrayLike | str | None = None) -> Assessment:
        """Return labels, confidence, each view's health and, once certified, what to accept.

        Warns with `DriftWarning` if the batch differs from the calibration rows.

        Parameters
        ----------
        X : table, or list or dict of views
            As for `fit`. None in place of a view is a missing view.
        segment : (rows,) array or the name of a column, optional
            Needed if `certify` had one.
        """
        return warn_of_drift(self._assess(X, segment))


def view_scorer(model: GatedEstimator) -> ViewScorer:
    scorer = predictor_of(model).scorer
    assert isinstance(scorer, ViewScorer)
    return scorer


def split_units(rows: ViewRows, y: Ints) -> Ints:
    """Return numbers that join the rows which no split may part."""
    views = rows.plainly_spelt().to_compare()
    return Repeats.among(row_digests(views), views, y).units(encode_groups(rows.group, len(y)))


def _levels(layout: ViewLayout, view: int) -> Ints:
    levels = np.zeros(layout.widths[view], dtype=int)
    for column, categories in layout.categories.get(layout.names[view], {}).items():
        levels[column] = len(categories.levels)
    return levels


def encode_training_labels(y: ArrayLike, n_rows: int) -> tuple[Labels, Labels]:
    if y is None:
        raise ValueError("MultiViewClassifier requires y to be passed, but the target y is None.")
    labels = check_column("y", column_or_1d(as_labels(y), warn=True), n_rows)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has one class, {classes.tolist()[0]!r}. It takes at least two.")
    return classes, codes
