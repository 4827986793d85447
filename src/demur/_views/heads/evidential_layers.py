"""The forward pass of trained evidential heads, which needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Matrix, dense
from demur._views.opinions import to_support


@dataclass(frozen=True)
class EvidentialLayers:
    """One view's min-max scaling, then linear layers with ReLU between and softplus last."""

    lowest: Floats
    span: Floats
    weights: list[Floats]
    biases: list[Floats]

    def evidence(self, x: Matrix) -> Floats:
        hidden = (dense(x) - self.lowest) / self.span
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            hidden = np.maximum(hidden @ weight + bias, 0)
        return np.asarray(np.logaddexp(0, hidden @ self.weights[-1] + self.biases[-1]))


@dataclass(frozen=True)
class EvidentialHeads:
    members: list[EvidentialLayers]

    @property
    def kept_columns(self) -> list[Floats | None]:
        return [None] * len(self.members)

    def support(self, views: Sequence[Matrix]) -> Floats:
        evidence = [member.evidence(x) for member, x in zip(self.members, views, strict=True)]
        return to_support(np.stack(evidence, axis=1))
