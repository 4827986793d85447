"""For each kind of model, the shape of a row in a request."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Protocol

import numpy as np

from demur._batch.kinds import model_names
from demur._core.arrays import Floats
from demur._core.categories import folded
from demur._core.checks import listed
from demur._gate.estimator import GatedEstimator, core_of
from demur._reference.answers import Answers
from demur._reference.estimator import ModelReference, reference_scorer
from demur._tables.source import Source
from demur._views.classifier import MultiViewClassifier, view_scorer
from demur._views.layout import ViewRows

Row = dict[str, Any]
_NUMBER = {"type": ["number", "null"]}


class RowShape(Protocol):
    properties: dict[str, Any]  # as JSON Schema
    required: list[str]

    def values(self, row: Row) -> Floats:
        """Return a row's readings as one vector."""

    def as_input(self, values: Floats) -> Any: ...


def _number(value: Any, place: str) -> float:
    if value is None:
        return np.nan
    if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) > 1e300):
        raise ValueError(
            f"{place}: {str(value)[:40]!r} is not a number. Send null if it is missing."
        )
    return value


class ViewRowShape:
    def __init__(self, model: MultiViewClassifier) -> None:
        self._layout = layout = view_scorer(model).layout
        self._names = [name for names in layout.cell_names.values() for name in names]
        self._ends = np.cumsum(layout.widths)
        self._categories = {
            end - width + column: categories
            for view, width, end in zip(layout.names, layout.widths, self._ends, strict=True)
            for column, categories in layout.categories.get(view, {}).items()
        }
        self.properties: dict[str, Any] = dict.fromkeys(self._names, _NUMBER)
        for at, categories in self._categories.items():
            kinds = ["string", "number", "boolean", "null"]
            self.properties[self._names[at]] = {"type": kinds, "examples": categories.levels}
        self.required = self._names

    def values(self, row: Row) -> Floats:
        cells = [row[name] for name in self._names]
        for at, categories in self._categories.items():
            if isinstance(cells[at], dict | list):
                raise ValueError(f"column {self._names[at]!r} takes one value.")
            place, cell = f"column {self._names[at]!r}", np.array([cells[at]], dtype=object)
            cells[at] = categories.codes(cell, place)[0]
        if set(map(type, cells)) != {float}:
            pairs = zip(cells, self._names, strict=True)
            cells = [_number(cell, f"column {name!r}") for cell, name in pairs]
        return np.array(cells, dtype=float)

    def as_input(self, values: Floats) -> ViewRows:
        return ViewRows(list(np.split(values, self._ends[:-1], axis=1)))


class OutputRowShape:
    def __init__(self, model: ModelReference) -> None:
        self._scorer = scorer = reference_scorer(core_of(model))
        self._names, self._logits = model_names(scorer), bool(model.logits)
        self._classes = [str(label) for label in scorer.classes.tolist()]
        size, number = len(self._classes), {"type": "number"}
        answer = {"answer": {"type": "string"}, "logprob": _NUMBER}
        forms = [
            {"type": "object", "properties": dict.fromkeys(self._classes, number)},
            {"type": "array", "items": number, "minItems": size, "maxItems": size},
            {"type": "object", "properties": answer, "required": ["answer"]},
            {"type": ["string", "null", *(["number"] if size == 2 else [])]},
        ]
        self.properties: dict[str, Any] = {name: {"anyOf": forms} for name in self._names}
        self.required = [self._names[scorer.main]]

    def values(self, row: Row) -> Floats:
        return np.concatenate([self._output(row.get(name), name) for name in self._names])

    def _output(self, given: Any, name: str) -> Floats:
        place, classes = f"model {name!r}", self._classes
        if isinstance(given, str):
            given = {"answer": given}
        if isinstance(given, dict) and "answer" in given and set(given) <= {"answer", "logprob"}:
            logprob = (
                np.array([_number(given.get("logprob"), place)]) if "logprob" in given else None
            )
            answers = Answers(np.array([str(given["answer"])], dtype=object), logprob)
            found = answers.probabilities(repr(name), self._scorer.classes)[0]
            return np.asarray(np.log(np.maximum(found, 1e-300)) if self._logits else found)
        if isinstance(given, dict):
            if strays := set(given) ^ set(classes):
                raise ValueError(f"{place}: the class {min(strays)!r} is unknown, or lacking.")
            given = [given[label] for label in classes]
        elif given is None:
            given = [None] * len(classes)
        elif not isinstance(given, list) and len(classes) == 2:
            second = _number(given, place)
            given = [0.0 if self._logits else 1 - second, second]
        if not isinstance(given, list) or len(given) != len(classes):
            raise ValueError(f"{place} needs one number for each of {listed(classes)}.")
        return np.array([_number(value, place) for value in given], dtype=float)

    def as_input(self, values: Floats) -> Any:
        return dict(zip(self._names, np.split(values, len(self._names), axis=1), strict=True))


SHAPES: dict[type, Callable[[Any], RowShape]] = {
    MultiViewClassifier: ViewRowShape,
    ModelReference: OutputRowShape,
}


def shape_of(model: GatedEstimator) -> RowShape:
    return SHAPES[type(model)](model)


def check_columns(row: Row, shape: RowShape, source: Source, id_name: str) -> None:
    """The columns that the model's files had beside their features may come too."""
    spare: Sequence[str] = [folded(name) for name in (id_name, *source.roles, *source.ignore)]
    for name in row.keys() - shape.properties.keys():
        if not any(folded(name) == known or fnmatchcase(folded(name), known) for known in spare):
            raise ValueError(f"the column {name[:80]!r} is unknown.")
    if lacking := [name for name in shape.required if name not in row]:
        raise ValueError(f"the column {listed(lacking)} is lacking. Send null if it is empty.")
