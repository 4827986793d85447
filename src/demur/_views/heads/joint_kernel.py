"""One kernel head across all views, which learns what they say only together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Mask, Matrix
from demur._views.heads.kernel import KernelHead, fit_kernel_head, tolerance_among
from demur._views.heads.kinds import Heads, SharpenedHeads, Training
from demur._views.heads.pooling import best_pool, is_clearly_better, is_worth_trying
from demur._views.heads.scaling import Scaling
from demur._views.heads.sharpness import lone_log_probabilities, lone_sharpness

_MOST_COLUMNS = 2000
_MOST_CELLS = 10_000_000


@dataclass(frozen=True)
class JointSpace:
    """The views side by side, each scaled as its own head has it, so that they count alike."""

    columns: list[Ints | None]
    scalings: list[Scaling]
    widths: list[float]

    @classmethod
    def of(cls, heads: Sequence[KernelHead]) -> "JointSpace":
        return cls(
            [head.columns for head in heads],
            [head.basis.scaling for head in heads],
            [head.basis.width for head in heads],
        )

    def points(self, views: Sequence[Matrix]) -> Floats:
        kept = (x if at is None else x[:, at] for x, at in zip(views, self.columns, strict=True))
        parts = zip(kept, self.scalings, self.widths, strict=True)
        return np.hstack([scaling.apply(x) / width for x, scaling, width in parts])


@dataclass(frozen=True)
class JointKernel:
    space: JointSpace
    head: KernelHead
    sharpness: Floats
    prior: Floats
    weights: Floats  # of the other heads' log probabilities, and of its own

    def log_probabilities(self, views: Sequence[Matrix]) -> Floats:
        scores = self.head.scores(self.space.points(views))
        return lone_log_probabilities(scores, self.sharpness, self.prior)


def fit_joint_kernel(
    training: Training,
    heads: Heads,
    judged: Mask,
    others: Floats,
    best: Floats,
    rng: np.random.Generator,
) -> JointKernel | None:
    """Return the joint head, or None unless pooling it clearly lowers the held-out log loss.

    `others` are the views' heads, which it is pooled with, and `best` is what it must beat on the
    `judged` rows. Both are held-out log probabilities of the scored rows.
    """
    members = heads.members if isinstance(heads, SharpenedHeads) else []
    kernels = [member for member in members if isinstance(member, KernelHead)]
    if len(kernels) < max(len(members), 2) or any(map(sparse.issparse, training.views)):
        return None
    width = sum(kernel.basis.landmarks.shape[0] for kernel in kernels)
    y = training.y
    is_complete = training.present.all(axis=1)
    judging = (judged & is_complete)[training.scored]
    if width > _MOST_COLUMNS or not is_worth_trying(others, y[training.scored], judging.sum()):
        return None

    asked = training.scored[judging]
    sample = rng.permutation(np.flatnonzero(is_complete))[: _MOST_CELLS // width]
    rows = np.union1d(sample, asked)
    space = JointSpace.of(kernels)
    prior = training.prior
    head, held_out = fit_kernel_head(
        space.points([x[rows] for x in training.views]),
        y[rows],
        prior=prior,
        groups=training.groups[rows],
        scored=np.searchsorted(rows, asked),
        tolerance=tolerance_among(1),
        rng=rng,
    )
    sharpness = lone_sharpness(held_out, y[asked], prior)
    own = lone_log_probabilities(held_out, sharpness, prior)
    weights, pool = best_pool(others[judging], own, y[asked])
    if not is_clearly_better(pool, best[judging], y[asked]):
        return None
    return JointKernel(space, head, sharpness, prior, weights)
