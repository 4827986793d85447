"""`head="precomputed"`: a view's first columns are the evidence of the user's own network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, dense
from demur._core.spelling import is_number, plain_number
from demur._data.view_layout import ViewLayout
from demur._views.opinions import to_support

PRECOMPUTED = "precomputed"
# Another order of the columns must be right this much more often, beyond chance, to be believed.
_CLEARLY_BETTER = 0.1
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class PrecomputedHeads:
    columns: Ints  # (classes,) where each class's evidence lies in a view

    @classmethod
    def of_classes(cls, classes: Labels) -> "PrecomputedHeads":
        """Take the columns in the order of the classes. Numbers in a file go by value: 2, 10."""
        labels = classes.tolist()
        if all(isinstance(label, str) and is_number(label) for label in labels):
            values = [float(plain_number(label)) for label in labels]
            return cls(np.argsort(np.argsort(values)))
        return cls(np.arange(len(labels)))

    def _evidence(self, views: Sequence[Matrix]) -> Floats:
        return np.stack([dense(x[:, self.columns]) for x in views], axis=1, dtype=float)

    def support(self, views: Sequence[Matrix]) -> Floats:
        return to_support(np.maximum(self._evidence(views), 0))

    def are_negative(self, views: Sequence[Matrix]) -> Mask:
        """Return the (rows, views) that hold no evidence, since some of it is below zero."""
        return np.asarray((self._evidence(views) < 0).any(axis=2))

    def features(self, views: Sequence[Matrix]) -> list[Matrix]:
        """Return what the screen reads: the further columns, or the evidence if there are none."""
        n_classes = len(self.columns)
        return [x[:, n_classes:] if x.shape[1] > n_classes else x for x in views]

    @property
    def kept_columns(self) -> list[Ints | None]:
        return []

    def check(self, layout: ViewLayout, views: Sequence[Matrix], y: Ints, classes: Labels) -> None:
        """Refuse training rows whose first columns cannot be evidence for these classes."""
        order = ", ".join(map(str, classes[np.argsort(self.columns)].tolist()[:12]))
        rule = (
            f'With head="precomputed", a view\'s first {len(classes)} columns are its evidence for '
            f"the classes that the labels have, in the order {order}"
            f"{', ...' * (len(classes) > 12)}."
        )
        if layout.written or layout.signals or layout.categories:
            raise ValueError(f"{rule} Any others are features. Give numbers alone, in 2-D views.")
        for name, x in zip(layout.names, views, strict=True):
            if x.shape[1] < len(classes):
                raise ValueError(f"{rule} The view {name!r} has only {x.shape[1]}.")
        for name, is_negative in zip(layout.names, self.are_negative(views).T, strict=True):
            if is_negative.any():
                raise ValueError(
                    f"{rule} The view {name!r} has negative values there. If they are logits, "
                    "apply softplus first."
                )
        said = np.nansum(self.support(views), axis=1).argmax(axis=1)
        counts = np.zeros((len(classes), len(classes)))
        np.add.at(counts, (said, y), 1)
        as_given, at_best = counts.trace(), counts[linear_sum_assignment(-counts)].sum()
        if at_best - as_given > max(_CLEARLY_BETTER * len(y), _STANDARD_ERRORS * np.sqrt(at_best)):
            raise ValueError(
                f"{rule} So read, {as_given / len(y):.0%} of these rows are right, and in another "
                f"order {at_best / len(y):.0%}. Reorder the columns, and give rows of every class."
            )
