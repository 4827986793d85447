"""The result that both estimators give."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask

if TYPE_CHECKING:
    import pandas


_LIKELIEST = 3  # classes that a reviewer is shown


class DriftWarning(UserWarning):
    """A batch differs from the calibration rows, so the certificate may not hold for it."""


def drift_message(drifted: list[str]) -> str:
    return (
        f"These rows differ from the calibration rows in: {', '.join(drifted[:6])}. Do not rely "
        "on the certificate for them: find the cause, or certify again on recent labelled rows."
    )


class Repaired(dict[str, Mask]):
    """The repaired cells of each view, and what its columns are called."""

    names: dict[str, Sequence[str]]

    @classmethod
    def of(cls, cells: dict[str, Mask], names: dict[str, Sequence[str]]) -> "Repaired":
        repaired = cls(cells)
        repaired.names = names
        return repaired

    def __missing__(self, position: Any) -> Mask:
        """A view may also be asked for by its position."""
        if not isinstance(position, int | np.integer):
            raise KeyError(position)
        return list(self.values())[position]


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
        from a `Monitor`, also "refuted", "closed" or "labels overdue".
    classes, probabilities : (classes,) and (rows, classes) arrays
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
    classes: Labels | None = None
    why_referred: Labels | None = None
    repaired: Repaired | None = field(default=None, repr=False)
    id: Labels | None = field(default=None, repr=False)
    audited: Mask | None = field(default=None, repr=False)
    _last_columns: dict[str, Any] = field(default_factory=dict, repr=False)
    _log_probabilities: Callable[[], Floats] | None = field(default=None, repr=False)
    _shortlist: Callable[[], Mask] | None = field(default=None, repr=False)
    _segment: Labels | None = field(default=None, repr=False)
    _voters: list[str] | None = field(default=None, repr=False)  # the views or models
    _votes: Callable[[], Ints] | None = field(default=None, repr=False)  # negative for none
    _index: Any = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.label)

    @cached_property
    def probabilities(self) -> Floats | None:
        return self._log_probabilities and np.minimum(np.exp(self._log_probabilities()), 1)

    @cached_property
    def shortlist(self) -> Mask | None:
        if self._shortlist is None and self.accepted is not None:
            warnings.warn("This model's certificate has no shortlist: certify again.", stacklevel=3)
        return self._shortlist and self._shortlist()

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return _first_columns(self)

    def to_frame(self) -> "pandas.DataFrame":
        """Return the columns that `demur predict` writes, under the index that X had."""
        import pandas

        return pandas.DataFrame(columns_of(self), index=self._index)


def _first_columns(result: Assessment) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "label": result.label,
        "confidence": result.confidence,
        "score": result.score,
    }
    if result.accepted is not None:
        columns["accepted"] = result.accepted
    names, flagged, pvalues = result.view_names, result.view_flagged, result.view_pvalues
    if names is not None and flagged is not None and pvalues is not None:
        columns["uncertainty"] = result.uncertainty
        columns["flagged_views"] = _named(flagged, names)
        columns |= {f"pvalue_{name}": pvalues[:, view] for view, name in enumerate(names)}
    if result.accepted is not None and result.why_referred is not None:
        columns["why_referred"] = result.why_referred
    if result._shortlist and result.shortlist is not None and result.classes is not None:
        columns["shortlist"] = _named(result.shortlist, list(map(str, result.classes.tolist())))
    if result.repaired is not None:
        by_view = [[""] * len(result)] + [
            _named(cells, result.repaired.names[view])
            for view, cells in result.repaired.items()
            if any(cells.strides)  # or else it is one False for all its cells
        ]
        columns["repaired"] = [";".join(filter(None, r)) for r in zip(*by_view, strict=True)]
    return columns


def columns_of(result: Assessment, probabilities: bool = False) -> dict[str, Any]:
    """Return the columns of a decisions file."""
    columns = dict(result._columns)
    if probabilities and result.classes is not None and result.probabilities is not None:
        pairs = zip(result.classes.tolist(), result.probabilities.T, strict=True)
        columns |= {f"probability_{label}": column for label, column in pairs}
    last = {
        name: [own] * len(result) if type(own) is str else own
        for name, own in result._last_columns.items()
    }
    columns |= last | ({} if result._segment is None else {"segment": result._segment})
    return columns | _for_the_reviewer(result) | last


def _for_the_reviewer(result: Assessment) -> dict[str, list[str]]:
    """Of each referred row: its likeliest classes, and who said what if they disagree."""
    if result.accepted is None or result.classes is None:
        return {}
    likeliest, said, rows = [""] * len(result), [""] * len(result), np.flatnonzero(~result.accepted)
    if len(rows) and result.probabilities is not None and result._votes and result._voters:
        names, chances = result.classes.tolist(), result.probabilities[rows]
        top = np.argsort(-chances, axis=1, kind="stable")[:, :_LIKELIEST]
        columns = rows, top, np.take_along_axis(chances, top, 1), result._votes()[rows]
        for row, codes, shares, votes in zip(*(own.tolist() for own in columns), strict=True):
            pairs = zip(codes, shares, strict=True)
            likeliest[row] = ";".join(
                f"{names[code]} {share:.0%}" for code, share in pairs if share >= 0.005
            )
            if len({vote for vote in votes if vote >= 0}) > 1:
                voters = zip(result._voters, votes, strict=True)
                said[row] = ";".join(
                    f"{voter}: {names[vote]}" for voter, vote in voters if vote >= 0
                )
    return {"likeliest": likeliest, "who_said_what": said}


def _named(chosen: Mask, names: Sequence[str]) -> list[str]:
    """Return each row's chosen names, joined by semicolons."""
    texts = [""] * len(chosen)
    for row, column in zip(*(axis.tolist() for axis in np.nonzero(chosen)), strict=True):
        texts[row] += f";{names[column]}" if texts[row] else names[column]
    return texts


def joined(parts: Sequence[Assessment], **shared: Any) -> Assessment:
    """Return the results of consecutive batches of one model as one, with the `shared` fields."""
    found = {}
    for name in (own.name for own in fields(Assessment) if own.name not in shared):
        values = [getattr(part, name) for part in parts]
        if (
            len(parts) == 1
            or values[0] is None
            or name in ("view_names", "classes", "_last_columns", "_voters")
        ):
            found[name] = values[0]
        elif name == "repaired":
            cells = {view: _stacked_cells([v[view] for v in values]) for view in values[0]}
            found[name] = Repaired.of(cells, values[0].names)
        else:
            found[name] = (
                partial(_called, values) if callable(values[0]) else np.concatenate(values)
            )
    return Assessment(**found, **shared)


def reordered(result: Assessment, order: Ints) -> Assessment:
    changed: dict[str, Any] = {}
    for name, value in vars(result).items():
        if isinstance(value, Repaired):
            cells = {view: x[order] if any(x.strides) else x for view, x in value.items()}
            changed[name] = Repaired.of(cells, value.names)
        elif callable(value):
            changed[name] = partial(_called_for, value, order)
        elif isinstance(value, np.ndarray) and name not in (
            "classes",
            "probabilities",
            "shortlist",
        ):
            changed[name] = value[order]
    return replace(result, **changed)


def _called_for(function: Callable[[], Floats], rows: Ints) -> Floats:
    return np.asarray(function()[rows])


def _stacked_cells(parts: list[Mask]) -> Mask:
    if any(any(part.strides) for part in parts):
        return np.concatenate(parts)
    return np.broadcast_to(False, (sum(map(len, parts)), parts[0].shape[1]))


def _called(functions: list[Callable[[], Floats]]) -> Floats:
    return np.concatenate([function() for function in functions])


def warn_of_drift(result: Assessment) -> Assessment:
    if result.drift:
        warnings.warn(drift_message(result.drift), DriftWarning, stacklevel=3)
    return result
