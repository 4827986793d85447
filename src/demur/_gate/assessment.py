"""The result that both estimators give."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from demur._core.arrays import Floats, Ints, Labels, Mask

if TYPE_CHECKING:
    import pandas


class DriftWarning(UserWarning):
    """A batch differs from the calibration rows, so the certificate may not hold for it."""


def drift_message(drifted: list[str]) -> str:
    return (
        f"These rows differ from the calibration rows in: {', '.join(drifted[:6])}. Do not rely "
        "on the certificate for them: find the cause, or certify again on recent labelled rows."
    )


@dataclass(frozen=True, eq=False)
class Assessment:
    """For each row a label, how far to trust it, and whether to accept it.

    Attributes
    ----------
    label, confidence, uncertainty : (rows,) arrays
        With views, `uncertainty` is that of the fused opinion; otherwise it is 1 - confidence.
    score : (rows,) array
        What the gate ranks by. Unlike the confidence, it does not saturate.
    accepted : (rows,) bool array, or None before `certify`
    drift : list of str
        What differs between this batch and the calibration rows. No row's result depends on it.
    view_names : list of str
        This and the following are None for `ModelReference`.
    view_pvalues, view_flagged : (rows, views) arrays
        A missing view is flagged, and its p-value is NaN.
    view_reason : (rows, views) array of str
        "missing", "implausible" or "disagrees" where flagged, and "" elsewhere.
    view_weight : (rows, views) array
        The weight that a view kept, from 0 to 1. It follows the fault's severity, not the flag.
    """

    label: Labels
    confidence: Floats
    uncertainty: Floats
    score: Floats
    accepted: Mask | None = None
    drift: list[str] = field(default_factory=list)
    view_names: list[str] | None = None
    view_pvalues: Floats | None = None
    view_flagged: Mask | None = None
    view_reason: Labels | None = None
    view_weight: Floats | None = None
    _drift_counts: Ints | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.label)

    def to_frame(self) -> "pandas.DataFrame":
        """Return one row per row, with the columns that `demur predict` writes."""
        import pandas

        return pandas.DataFrame(self._columns())

    def _columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {
            "label": self.label,
            "confidence": self.confidence,
            "score": self.score,
        }
        if self.accepted is not None:
            columns["accepted"] = self.accepted
        names, flagged, pvalues = self.view_names, self.view_flagged, self.view_pvalues
        if names is not None and flagged is not None and pvalues is not None:
            columns["uncertainty"] = self.uncertainty
            columns["flagged_views"] = [
                ";".join(name for name, flag in zip(names, row, strict=True) if flag)
                for row in flagged.tolist()
            ]
            columns |= {f"pvalue_{name}": pvalues[:, view] for view, name in enumerate(names)}
        return columns

    def _warn_of_drift(self) -> "Assessment":
        if self.drift:
            warnings.warn(drift_message(self.drift), DriftWarning, stacklevel=3)
        return self
