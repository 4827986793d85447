"""Score a deployed model's predictions by consulting reference models."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from demur._core.arrays import Floats, Ints
from demur._core.checks import as_array, check_choice, encode_groups, encode_labels, listed
from demur._gate.assessment import Assessment
from demur._gate.certificate import Target, independent_rows
from demur._gate.drift import DriftMonitor
from demur._gate.risk_control import passes
from demur._reference.methods import FITTED_METHODS, METHODS, fit_method, score_rows
from demur._reference.outputs import ModelOutputs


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


@dataclass(frozen=True)
class ReferenceState:
    """What `fit` or `certify` saw, and the settings that its results hold for."""

    settings: list[Any]
    n_models: int
    keys: list[str] | None
    fitted: Floats
    fingerprints: Floats  # of the rows that were fitted on
    thresholds: Floats | None = None
    monitor: DriftMonitor | None = None


class ModelReference(BaseEstimator):  # type: ignore[misc]
    """Confidence in a main model's predictions, from several models' outputs for the same rows.

    `outputs` is a sequence or dict with one (rows, classes) array, tensor or data frame a model,
    or a 3-D array. Named columns are aligned by class. A single column is the second class.

    Parameters
    ----------
    main : int or str
        The deployed model's position, or its key in a dict of outputs.
    method : str
        "dmr" is the models' mean probability of the main model's label (Zheng et al., MICCAI
        2024). "pool" is a fitted log-linear pool, shrunk towards DMR. "ensemble" is the deep
        ensemble, the only method that changes labels. "main", "entropy", "margin", "temperature"
        and "pnorm" read the main model alone. "pool", "temperature" and "pnorm" need `fit`.
    logits : bool
        Whether outputs are logits. It is never guessed.
    classes : sequence, optional
        The label of each column. By default, the column names or 0, 1, ...

    Attributes
    ----------
    classes_ : array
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
    ) -> None:
        self.main = main
        self.method = method
        self.logits = logits
        self.classes = classes

    def fit(self, outputs: Any, y: ArrayLike) -> Self:
        """Fit the method, if it needs that, on rows that will not be used to certify."""
        read, main = self._read(outputs, None)
        read, truth = self._labelled(read, y, None)
        fitted = fingerprints = np.empty(0)
        if self.method in FITTED_METHODS:
            fitted = fit_method(self.method, read, main, truth)
            fingerprints = _fingerprints(read)
        for stale in ("certificate_", "_source"):
            self.__dict__.pop(stale, None)
        self.classes_ = read.classes
        self._state = ReferenceState(
            self._settings(), len(read.models), read.keys, fitted, fingerprints
        )
        return self

    def certify(
        self,
        outputs: Any,
        y: ArrayLike,
        *,
        max_error: float = 0.02,
        confidence_level: float = 0.95,
        groups: ArrayLike | None = None,
        by_class: bool = False,
    ) -> Self:
        """Set the gate from labelled rows that neither the models nor `fit` saw.

        With probability `confidence_level`, at most `max_error` of accepted rows are wrong, if
        rows are independent draws from one distribution. Given `groups`, one random row of each
        is used. `by_class` bounds the error within each predicted class.
        """
        target = Target(max_error, confidence_level, bool(by_class))
        state = self._current() if self.method in FITTED_METHODS else None
        read, main = self._read(outputs, state)
        read, truth = self._labelled(read, y, state)
        fitted, seen = (state.fitted, state.fingerprints) if state else (np.empty(0),) * 2
        if len(seen):
            _refuse_shared_rows(seen, _fingerprints(read))
        predicted, _, score = score_rows(self.method, read, main, fitted)
        rows = independent_rows(encode_groups(groups, len(read)), len(read))
        predicted, score, truth = predicted[rows], score[rows], truth[rows]
        thresholds = target.thresholds(score, predicted, predicted == truth, len(read.classes))
        self.certificate_ = target.certificate(
            thresholds, score, predicted, truth, passes(score, thresholds[predicted]), read.classes
        )
        monitor = DriftMonitor.fit(["confidence", "class shares"], np.c_[score, predicted])
        self.classes_ = read.classes
        self._state = ReferenceState(
            self._settings(), len(read.models), read.keys, fitted, seen, thresholds, monitor
        )
        return self

    def assess(self, outputs: Any) -> Assessment:
        """Return labels, confidence and, once certified, what to accept.

        Warns with `DriftWarning` if the batch differs from the calibration rows.
        """
        return self._assess(outputs)._warn_of_drift()

    def diagnose(self, outputs: Any, y: ArrayLike) -> Diagnosis:
        """Compare DMR with the deep ensemble on labelled rows, whatever `method` is."""
        read, main = self._read(outputs, None)
        read, truth = self._labelled(read, y, None)
        (ours, our_confidence, _), (theirs, their_confidence, _) = (
            score_rows(method, read, main, np.empty(0)) for method in ("dmr", "ensemble")
        )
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

    @property
    def _monitor(self) -> DriftMonitor | None:
        return self._state.monitor if hasattr(self, "_state") else None

    def _assess(self, outputs: Any) -> Assessment:
        state = self._current()
        read, main = self._read(outputs, state)
        fitted = state.fitted if state else np.empty(0)
        predicted, confidence, score = score_rows(self.method, read, main, fitted)
        accepted, counts, drift = None, None, []
        if state and state.thresholds is not None and state.monitor:
            accepted = passes(score, state.thresholds[predicted])
            counts = state.monitor.count(np.c_[score, predicted])
            drift = state.monitor.drifted(counts)
        label = read.classes[predicted]
        return Assessment(
            label, confidence, 1 - confidence, score, accepted, drift, _drift_counts=counts
        )

    def _settings(self) -> list[Any]:
        classes = None if self.classes is None else as_array(self.classes).tolist()
        return [self.main, self.method, bool(self.logits), classes]

    def _current(self) -> ReferenceState | None:
        state: ReferenceState | None = getattr(self, "_state", None)
        if state and state.settings != self._settings():
            raise NotFittedError("The parameters have changed: call fit or certify again.")
        if state is None and self.method in FITTED_METHODS:
            raise NotFittedError(
                f"method={self.method!r} needs fit, on other rows than those given to certify."
            )
        return state

    def _read(self, outputs: Any, state: ReferenceState | None) -> tuple[ModelOutputs, int]:
        check_choice("method", self.method, METHODS)
        classes = self.classes_ if state else None
        if classes is None and self.classes is not None:
            classes = as_array(self.classes)
            if classes.ndim != 1 or not 1 < len(set(classes.tolist())) == len(classes):
                raise ValueError("`classes` must list at least two labels, each once.")
        read = ModelOutputs.read(outputs, classes, bool(self.logits), state.keys if state else None)
        n_models = len(read.models)
        if state and n_models != state.n_models:
            raise ValueError(
                f"There are {n_models} models, but there were {state.n_models} before."
            )
        keys = read.keys or (state.keys if state else None) or []
        if isinstance(self.main, str) and self.main in keys:
            return read, keys.index(self.main)
        if isinstance(self.main, int | np.integer) and -n_models <= self.main < n_models:
            return read, int(self.main)
        raise ValueError(
            f"main={self.main!r} is not one of the models: {listed(keys or range(n_models))}."
        )

    def _labelled(
        self, read: ModelOutputs, y: ArrayLike, state: ReferenceState | None
    ) -> tuple[ModelOutputs, Ints]:
        classes, labels = read.classes, as_array(y)
        # Column names are text even where the labels are numbers.
        open_to_choose = read.named_columns and state is None and self.classes is None
        if open_to_choose and labels.dtype.kind in "iu" and _are_integers(classes.tolist()):
            read = ModelOutputs(read.models, classes.astype(int), read.keys, True)
        return read, encode_labels(labels, read.classes, len(read))


def _are_integers(names: list[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def _fingerprints(outputs: ModelOutputs) -> Floats:
    """Return a number that tells each row apart, except rows that others equal by chance."""
    weights = np.sqrt(np.arange(2, 2 + len(outputs.classes) * len(outputs.models)))
    marks = np.concatenate(
        [
            (np.hstack(outputs.log_probabilities(rows)).clip(-700) * weights).sum(axis=1)
            for rows in outputs.blocks()
        ]
    )
    distinct, counts = np.unique(marks, return_counts=True)
    # Where outputs are coarse, as votes are, most rows have a twin and none can be told apart.
    return distinct[counts == 1] if len(distinct) > 0.9 * len(marks) else np.empty(0)


def _refuse_shared_rows(fitted: Floats, offered: Floats) -> None:
    shared = int(np.isin(offered, fitted).sum())
    if shared > max(2, 0.2 * min(len(fitted), len(offered))):
        raise ValueError(
            f"{shared} of these rows were given to fit. A certificate holds only on rows that "
            "nothing was fitted on: split the labelled rows in two."
        )
