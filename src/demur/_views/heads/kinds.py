"""The values of `head`. Fit one head per view, and turn their outputs into support."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from demur._core.arrays import Floats, Ints, Mask, Matrix, dense, is_constant
from demur._core.splits import group_folds
from demur._core.threads import threaded_map
from demur._views.heads.kernel import KernelHead, fit_kernel_head, tolerance_among
from demur._views.heads.precomputed import PRECOMPUTED, PrecomputedHeads
from demur._views.heads.selection import fit_selecting_head
from demur._views.heads.sharpness import fit_sharpness, support_of

_FOLDS = 5


@dataclass(frozen=True)
class Training:
    """Clean training rows. Held-out outputs are wanted for the sorted rows `scored`."""

    views: Sequence[Matrix]
    present: Mask
    y: Ints
    prior: Floats
    groups: Ints
    scored: Ints
    fusion: str

    @property
    def scored_weights(self) -> Floats:
        """Undo the class balance of the scored sample."""
        y = self.y[self.scored]
        return np.asarray(np.bincount(self.y)[y] / np.bincount(y)[y] * len(y) / len(self.y))


class Heads(Protocol):
    def support(self, views: Sequence[Matrix]) -> Floats:
        """Return (rows, views, classes) support."""

    @property
    def kept_columns(self) -> list[Ints | None]:
        """By view, the columns that its head reads, if not all."""


@runtime_checkable
class JointHead(Protocol):
    def fit_heads(self, training: Training, rng: np.random.Generator) -> tuple[Heads, Floats]:
        """Train all views together. Return the heads, and held-out support for the scored rows."""


@dataclass(frozen=True)
class ClassifierHead:
    """A scikit-learn classifier, giving scores on the kernel head's scale."""

    classifier: Any
    base_rates: Floats
    columns: None = None

    def scores(self, x: Matrix) -> Floats:
        probabilities = np.zeros((x.shape[0], len(self.base_rates)))
        predicted = self.classifier.predict_proba(_readable(self.classifier, x))
        probabilities[:, self.classifier.classes_] = predicted
        return np.asarray(np.nan_to_num(probabilities - self.base_rates))


def _readable(classifier: Any, x: Matrix) -> Matrix:
    if sparse.issparse(x) and get_tags(classifier).input_tags.sparse:
        # Several of scikit-learn's classifiers take 32-bit indices only.
        return sparse.csr_matrix((x.data, x.indices, x.indptr), shape=x.shape)
    return dense(x)


@dataclass(frozen=True)
class SharpenedHeads:
    members: list[KernelHead | ClassifierHead | None]  # None for a view that can teach nothing
    sharpness: Floats
    prior: Floats

    def support(self, views: Sequence[Matrix]) -> Floats:
        scores = np.zeros((views[0].shape[0], len(views), len(self.prior)), order="F")
        for view, (member, x) in enumerate(zip(self.members, views, strict=True)):
            if member is not None:
                scores[:, view] = member.scores(x)
        return support_of(scores, self.sharpness, self.prior)

    @property
    def kept_columns(self) -> list[Ints | None]:
        return [None if member is None else member.columns for member in self.members]


Member = KernelHead | ClassifierHead
FitOne = Callable[
    [Matrix, Ints, Floats, Ints, Ints, float, np.random.Generator], tuple[Member, Floats]
]


@dataclass(frozen=True)
class HeadKind:
    """How to fit a view's head; or, with `fit_all`, the heads of all views together."""

    fit_one: FitOne | None = None
    fit_all: Callable[[Training, np.random.Generator], tuple[Heads, Floats]] | None = None
    fades: bool = False  # its evidence goes to zero away from the training rows
    thread_safe: bool = False
    allows_trees: bool = False
    is_precomputed: bool = False  # there is nothing to fit, and no cell may be repaired


HEADS = {
    "auto": HeadKind(fit_selecting_head, fades=True, thread_safe=True, allows_trees=True),
    "kernel": HeadKind(fit_kernel_head, fades=True, thread_safe=True),
    PRECOMPUTED: HeadKind(is_precomputed=True),
}


def kind_of_precomputed(heads: PrecomputedHeads) -> HeadKind:
    """Return the kind whose fit gives these heads. Their network never saw the training rows."""

    def fit_all(training: Training, rng: np.random.Generator) -> tuple[Heads, Floats]:
        return heads, heads.support([x[training.scored] for x in training.views])

    return HeadKind(fit_all=fit_all, is_precomputed=True)


def _kind_of(head: Any, view: str) -> HeadKind:
    if isinstance(head, str) and head in HEADS:
        return HEADS[head]
    if isinstance(head, JointHead):
        return HeadKind(fit_all=head.fit_heads)
    if hasattr(head, "predict_proba"):
        return HeadKind(partial(_fit_classifier_head, head))
    raise ValueError(
        f"view {view!r}: its head must be {' or '.join(map(repr, HEADS))}, or a classifier with "
        f"predict_proba, not {head!r}."
    )


def head_of_each_view(head: Any, names: list[str]) -> list[HeadKind]:
    if isinstance(head, type):
        raise ValueError(f"`head` takes an instance: write {head.__name__}().")
    if isinstance(head, dict):
        head = {str(name): given for name, given in head.items()}
        if set(head) != set(names):
            raise ValueError(f"`head` names the views {list(head)}, but they are {names}.")
        head = [head[name] for name in names]
    if not isinstance(head, list | tuple):
        return [_kind_of(head, name) for name in names]
    if len(head) != len(names):
        raise ValueError(f"`head` lists {len(head)} heads for {len(names)} views.")
    kinds = [_kind_of(given, name) for given, name in zip(head, names, strict=True)]
    for given, kind in zip(head, kinds, strict=True):
        if kind.is_precomputed:
            raise ValueError(f"{given!r} is for all views or none: pass it alone, as `head`.")
        if kind.fit_all:
            raise ValueError(f"{given!r} trains all views together: pass it alone, as `head`.")
    return kinds


def fit_heads(
    heads: list[HeadKind], training: Training, rng: np.random.Generator
) -> tuple[Heads, Floats]:
    """Return the heads, and support for the scored rows from heads that never saw them."""
    if heads[0].fit_all:
        return heads[0].fit_all(training, rng)
    scored = training.scored
    prior = training.prior
    scores = np.zeros((len(scored), len(heads), len(prior)))
    rngs = rng.spawn(len(heads))
    tolerance = tolerance_among(len(heads))

    def fit_one(view: int) -> Member | None:
        fit = heads[view].fit_one
        x = training.views[view]
        present = training.present[:, view]
        rows = np.flatnonzero(present)
        x = x if present.all() else x[rows]
        y = training.y[rows]
        groups = training.groups[rows]
        if fit is None or len(np.unique(y)) < 2 or is_constant(x):
            return None
        wanted = np.searchsorted(rows, scored[present[scored]])
        member, scores[present[scored], view] = fit(
            x, y, prior, groups, wanted, tolerance, rngs[view]
        )
        return member

    most = 4 if all(head.thread_safe for head in heads) else 1  # four kernel heads take 1 GB
    members = threaded_map(fit_one, range(len(heads)), most)
    present = training.present[scored]
    y = training.y[scored]
    sharpness = fit_sharpness(scores, present, y, prior, training.scored_weights, rng)
    return SharpenedHeads(members, sharpness, prior), support_of(scores, sharpness, prior)


def _fit_classifier_head(
    template: Any,
    x: Matrix,
    y: Ints,
    prior: Floats,
    groups: Ints,
    scored: Ints,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[ClassifierHead, Floats]:
    seed = int(rng.integers(2**31))
    n_classes = len(prior)
    unseeded = {
        name: seed
        for name, value in template.get_params().items()
        if name.endswith("random_state") and value is None
    }

    def fit_on(rows: Ints) -> ClassifierHead:
        classifier = clone(template).set_params(**unseeded)
        classifier.fit(_readable(classifier, x[rows]), y[rows])
        return ClassifierHead(classifier, np.bincount(y[rows], minlength=n_classes) / len(rows))

    folds = group_folds(groups, y, _FOLDS, rng)
    held_out = np.zeros((len(scored), n_classes))
    for fold in np.unique(folds[scored]):
        rest = np.flatnonzero(folds != fold)
        out = folds[scored] == fold
        if len(np.unique(y[rest])) > 1:
            held_out[out] = fit_on(rest).scores(x[scored[out]])
    return fit_on(np.arange(len(y))), held_out
