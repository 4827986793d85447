"""The one record of a result, which both estimators and a Monitor give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.notes import DemurWarning, warn

if TYPE_CHECKING:
    import pandas

_LIKELIEST = 3  # classes that a reviewer is shown


class DriftWarning(DemurWarning):
    """A batch differs from the calibration rows, so the certificate may not hold for it."""


def drift_message(drifted: list[str], rows: str = "These rows") -> str:
    return (
        f"{rows} differ from the calibration rows in: {', '.join(drifted[:6])}. So the "
        "certificate does not cover them. To certify these very rows, use `demur review` (Review). "
        "To keep a bound on a stream that drifts, give --adapt (Monitor's adapt=True)."
    )


class Repaired(dict[str, Mask]):
    """The repaired cells of each view, and what its columns are called.

    A view with none has one False for all its cells, which takes no room.
    """

    names: dict[str, Sequence[str]]

    @classmethod
    def of(cls, cells: dict[str, Mask], names: dict[str, Sequence[str]]) -> "Repaired":
        repaired = cls(cells)
        repaired.names = names
        return repaired

    @classmethod
    def concat(cls, parts: Sequence["Repaired"]) -> "Repaired":
        cells = {}
        for view, first in parts[0].items():
            masks = [part[view] for part in parts]
            if any(view in part.touched for part in parts):
                cells[view] = np.concatenate(masks)
            else:
                cells[view] = np.broadcast_to(False, (sum(map(len, masks)), first.shape[1]))
        return cls.of(cells, parts[0].names)

    @property
    def touched(self) -> dict[str, Mask]:
        return {view: cells for view, cells in self.items() if any(cells.strides)}

    def take(self, rows: Ints) -> "Repaired":
        cells = {view: np.broadcast_to(False, (len(rows), x.shape[1])) for view, x in self.items()}
        return self.of(cells | {view: x[rows] for view, x in self.touched.items()}, self.names)


def _by_row(*, repr: bool = False) -> Any:
    """Declare a field that has an entry for each row, or a function that gives one."""
    return field(default=None, repr=repr, metadata={"by_row": True})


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
    why_referred : (rows,) array of str
        "" if accepted, and else "unsure", "no certificate", "conflict", "no data",
        "implausible", "extreme reading", "needs references", "unseen segment" or "empty segment";
        from a `Monitor`, also "refuted", "closed", "labels overdue" or "labelled".
    classes, probabilities : (classes,) and (rows, classes) arrays
        These and the shortlist are None where the models gave answers.
    shortlist : (rows, classes) bool array, or None before `certify`
        The likeliest classes. It holds the true one for `coverage` of all rows, on average.
    drift : list of str
        What differs between this batch and the calibration rows. No row's result depends on it.
    view_names : list of str
        This and the following are None for `ModelReference`.
    view_pvalues, view_flagged : (rows, views) arrays
        A missing view is flagged, and its p-value is NaN. Views are tested as they came, so a
        repaired one is usually flagged too.
    view_reason : (rows, views) array of str
        "missing", "implausible" or "disagrees" where flagged, and "" elsewhere.
    view_weight : (rows, views) array
        The weight that a view kept, from 0 to 1. It follows the fault's severity, not the flag.
    repaired : dict
        For each view's name, a (rows, columns) bool array of the cells that were filled in.
    id, audited : (rows,) arrays, or None
        From a `Monitor`: each row's id, and whether it is accepted but marked to be labelled.
    """

    label: Labels = field(metadata={"by_row": True})
    confidence: Floats = field(metadata={"by_row": True})
    uncertainty: Floats = field(metadata={"by_row": True})
    score: Floats = field(metadata={"by_row": True})
    accepted: Mask | None = _by_row(repr=True)
    drift: list[str] = field(default_factory=list)
    view_names: list[str] | None = None
    view_pvalues: Floats | None = _by_row(repr=True)
    view_flagged: Mask | None = _by_row(repr=True)
    view_reason: Labels | None = _by_row(repr=True)
    view_weight: Floats | None = _by_row(repr=True)
    classes: Labels | None = None
    why_referred: Labels | None = _by_row(repr=True)
    repaired: Repaired | None = _by_row()
    id: Labels | None = _by_row()
    audited: Mask | None = _by_row()

    # The rest is for demur itself. First, what else the decisions file shows.
    index: Any = field(default=None, repr=False)
    shows_audits: bool = field(default=False, repr=False)
    certificate: str | None = field(default=None, repr=False)
    warning: str | None = field(default=None, repr=False)
    stream_row: Ints | None = _by_row()
    device: Labels | None = _by_row()
    segment: Labels | None = _by_row()
    # A refit shows the columns of the model that was given, and what stands in those that it lacks.
    fixed_columns: dict[str, Any] | None = field(default=None, repr=False)
    fixed_classes: Labels | None = field(default=None, repr=False)
    # Rows that come again keep the columns that they were first answered with.
    stored_columns: dict[str, Any] = field(default_factory=dict, repr=False)
    # What can be large is worked out on demand.
    log_probabilities: Callable[[], Floats] | None = _by_row()
    shortlisted: Callable[[], Mask] | None = _by_row()
    view_quarantined: Mask | None = _by_row()  # some column of the view was not read
    voters: list[str] | None = field(default=None, repr=False)  # the views or models
    votes: Callable[[], Ints] | None = _by_row()  # negative for none
    answers: Labels | None = (
        _by_row()
    )  # what the votes stand for, where there is no list of classes
    # What a stream goes on with.
    predicted: Ints = _by_row()  # the label's place among the classes
    referral: Ints = _by_row()
    watched: Floats = _by_row()  # for the drift check
    drawn: Mask | None = _by_row()  # in the audit's random sample, whether accepted or not
    audit_chance: Floats = _by_row()  # that the adaptive gate asked for a label, or NaN

    def __len__(self) -> int:
        return len(self.label)

    @cached_property
    def probabilities(self) -> Floats | None:
        if self.log_probabilities is None:
            return None
        return np.asarray(np.minimum(np.exp(self.log_probabilities()), 1))

    @cached_property
    def shortlist(self) -> Mask | None:
        if self.shortlisted is not None:
            return self.shortlisted()
        if self.accepted is not None and self.classes is not None:
            warn("This model's certificate has no shortlist: certify again.", stacklevel=3)
        return None

    def to_frame(self) -> "pandas.DataFrame":
        """Return the columns that `demur predict` writes, under the index that X had."""
        import pandas

        return pandas.DataFrame(self.columns(), index=self.index)

    def take(self, rows: Ints) -> "Assessment":
        taken: dict[str, Any] = {}
        for name in _BY_ROW:
            column = getattr(self, name)
            if isinstance(column, Repaired):
                taken[name] = column.take(rows)
            elif callable(column):
                taken[name] = partial(_taken, column, rows)
            elif column is not None:
                taken[name] = column[rows]
        return replace(self, **taken)

    @staticmethod
    def concat(parts: Sequence["Assessment"]) -> "Assessment":
        """Join one model's results. A column that some lack is dropped. The rest is the first's."""
        if len(parts) == 1:
            return parts[0]
        joined: dict[str, Any] = {}
        for name in _BY_ROW:
            columns = [getattr(part, name) for part in parts]
            if any(column is None for column in columns):
                joined[name] = None
            elif isinstance(columns[0], Repaired):
                joined[name] = Repaired.concat(columns)
            elif callable(columns[0]):
                joined[name] = partial(_concatenated, columns)
            else:
                joined[name] = np.concatenate(columns)
        return replace(parts[0], **joined)

    def columns(self, probabilities: bool = False) -> dict[str, Any]:
        """Return the columns of a decisions file, in their order."""
        columns = dict(self._model_columns)
        if self.fixed_columns is not None:
            fixed = self.fixed_columns.items()
            columns = {name: columns.get(name, [blank] * len(self)) for name, blank in fixed}
        if probabilities and self.classes is None:
            raise ValueError("This model gives answers, and no probability for each class.")
        if probabilities and self.classes is not None and self.probabilities is not None:
            by_class = dict(zip(self.classes.tolist(), self.probabilities.T, strict=True))
            for label in by_class if self.fixed_classes is None else self.fixed_classes.tolist():
                columns[f"probability_{label}"] = by_class.get(label, np.zeros(len(self)))
        optional = {
            "audit": self.audited if self.shows_audits else None,
            "certificate": None if self.certificate is None else [self.certificate] * len(self),
            "stream_row": self.stream_row,
            "warning": None if self.warning is None else [self.warning] * len(self),
            "device": self.device,
            "segment": self.segment,
        }
        columns |= {name: column for name, column in optional.items() if column is not None}
        return columns | self._reviewer_columns | self.stored_columns

    def blank_columns(self) -> dict[str, Any]:
        """Return the columns that depend on the model, each with its empty cell."""
        return {
            name: "" if isinstance(x[0], str) else np.nan for name, x in self._model_columns.items()
        }

    @cached_property
    def _model_columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {
            "label": self.label,
            "confidence": self.confidence,
            "score": self.score,
        }
        if self.accepted is not None:
            columns["accepted"] = self.accepted
        if self.view_names is not None:
            assert self.view_flagged is not None
            assert self.view_pvalues is not None
            columns["uncertainty"] = self.uncertainty
            columns["flagged_views"] = _named(self.view_flagged, self.view_names)
            for name, pvalues in zip(self.view_names, self.view_pvalues.T, strict=True):
                columns[f"pvalue_{name}"] = pvalues
        if self.accepted is not None and self.why_referred is not None:
            columns["why_referred"] = self.why_referred
        if self.shortlisted and self.shortlist is not None and self.classes is not None:
            columns["shortlist"] = _named(self.shortlist, list(map(str, self.classes.tolist())))
        if self.repaired is not None:
            by_view = [
                _named(cells, self.repaired.names[view])
                for view, cells in self.repaired.touched.items()
            ]
            by_row = zip([""] * len(self), *by_view, strict=True)
            columns["repaired"] = [";".join(filter(None, names)) for names in by_row]
        return columns

    @cached_property
    def _reviewer_columns(self) -> dict[str, list[str]]:
        """Return each referred row's likeliest classes, and who said what if the parts disagree."""
        if self.accepted is None:
            return {}
        rows = np.flatnonzero(~self.accepted)
        columns = {}
        if self.classes is not None:
            columns["likeliest"] = self._likeliest(rows, self.classes.tolist())
        if self.classes is not None or self.voters:
            columns["who_said_what"] = self._who_said_what(rows)
        return columns

    def _likeliest(self, rows: Ints, names: list[Any]) -> list[str]:
        texts = [""] * len(self)
        if not len(rows) or self.probabilities is None or not self.voters:
            return texts
        chances = self.probabilities[rows]
        top = np.argsort(-chances, axis=1, kind="stable")[:, :_LIKELIEST]
        top_chances = np.take_along_axis(chances, top, 1)
        for row, codes, shares in zip(
            rows.tolist(), top.tolist(), top_chances.tolist(), strict=True
        ):
            classes = zip(codes, shares, strict=True)
            texts[row] = ";".join(
                f"{names[code]} {share:.0%}" for code, share in classes if share >= 0.005
            )
        return texts

    def _who_said_what(self, rows: Ints) -> list[str]:
        texts = [""] * len(self)
        if not len(rows) or not self.votes or not self.voters:
            return texts
        votes = self.votes()[rows]
        said = np.asarray(self.classes)[votes] if self.answers is None else self.answers[rows]
        for row, codes, labels in zip(rows.tolist(), votes.tolist(), said.tolist(), strict=True):
            if len({code for code in codes if code >= 0}) > 1:
                voters = zip(self.voters, codes, labels, strict=True)
                texts[row] = ";".join(
                    f"{voter}: {label}" for voter, code, label in voters if code >= 0
                )
        return texts


_BY_ROW = [declared.name for declared in fields(Assessment) if declared.metadata]


def _named(chosen: Mask, names: Sequence[str]) -> list[str]:
    """Return each row's chosen names, joined by semicolons."""
    texts = [""] * len(chosen)
    for row, column in zip(*(axis.tolist() for axis in np.nonzero(chosen)), strict=True):
        texts[row] += f";{names[column]}" if texts[row] else names[column]
    return texts


def _taken(column: Callable[[], Any], rows: Ints) -> Any:
    return column()[rows]


def _concatenated(columns: list[Callable[[], Any]]) -> Any:
    return np.concatenate([column() for column in columns])


def warn_of_drift(result: Assessment) -> Assessment:
    if result.drift:
        warn(drift_message(result.drift), DriftWarning, stacklevel=3)
    return result
