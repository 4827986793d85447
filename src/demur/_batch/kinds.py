"""For each kind of model: where its input lies in files, and how it is handed over."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from demur._core.arrays import Matrix
from demur._gate.estimator import GatedEstimator, core_of, remember_source
from demur._reference.estimator import ModelReference, reference_scorer
from demur._reference.scorer import ReferenceScorer
from demur._tables.dataset import Pick
from demur._tables.inputs import Inputs
from demur._tables.outputs_in_files import (
    answer_column_names,
    answers_or_outputs,
    choose_answers,
    find_answers,
    find_outputs,
    reading_answers,
)
from demur._tables.roles import Sheet
from demur._tables.source import Source
from demur._tables.views_in_files import find_views, reading_categories
from demur._views.classifier import MultiViewClassifier, view_scorer
from demur._views.layout import ViewRows
from demur._views.matrices import as_matrix

Found = tuple[list[Sheet], dict[str, Pick | None], Source]


class FileKind(Protocol):
    absent: str  # what it means that a file lacks an id

    def find(self, model: Any, inputs: Inputs, main_alone: bool) -> Found: ...

    def joins_files(self, source: Source) -> bool: ...

    def as_input(self, model: Any, parts: Mapping[str, Matrix | None]) -> Any: ...


class ViewFiles:
    absent = "the view is missing there"

    def find(self, model: MultiViewClassifier, inputs: Inputs, main_alone: bool) -> Found:
        layout = view_scorer(model).layout
        sheets, source = inputs.sheets([name for names in layout.columns for name in names or []])
        picks = find_views(sheets, layout, source)
        return reading_categories(sheets, picks, layout), picks, source

    def joins_files(self, source: Source) -> bool:
        return source.file_per_view

    def as_input(self, model: MultiViewClassifier, parts: Mapping[str, Matrix | None]) -> ViewRows:
        found = {name: as_matrix(x, name, {}) for name, x in parts.items() if x is not None}
        n_rows = next(iter(found.values())).shape[0]
        return ViewRows(view_scorer(model).layout.completed(found, n_rows))


def model_names(scorer: ReferenceScorer) -> list[str]:
    return scorer.keys or [f"model{i + 1}" for i in range(scorer.n_models)]


class OutputFiles:
    absent = "the model is absent there"

    def find(self, model: ModelReference, inputs: Inputs, main_alone: bool) -> Found:
        scorer = reference_scorer(core_of(model))
        names, classes = model_names(scorer), [str(label) for label in scorer.classes.tolist()]
        columns, answers = inputs.source.class_columns or classes, inputs.source.answers
        sheets, source = inputs.sheets(columns, logits=bool(model.logits))
        if answers is None and (answers := _answers_in(sheets, names[scorer.main], names)):
            remember_source(model, source := replace(source, answers=answers))
        if answers:
            picks = find_answers(sheets, answers, names[scorer.main])
            return reading_answers(sheets, picks, classes), picks, source
        optional = main_alone or scorer.consult is not None or not scorer.heeded.all()
        main = names[scorer.main] if optional else None
        return sheets, find_outputs(sheets, names, columns, classes, main), source

    def joins_files(self, source: Source) -> bool:
        return True

    def as_input(self, model: ModelReference, parts: Mapping[str, Matrix | None]) -> Any:
        return answers_or_outputs(parts, model.classes_, core_of(model).source)


def _answers_in(sheets: list[Sheet], main: str, names: list[str]) -> dict[str, list[str]] | None:
    """Return the columns of answers, for a model that was certified on them in Python."""
    found = answer_column_names(sheets, choose_answers(sheets))
    return {name: found.get(name, [f"{name}_answer"]) for name in names} if main in found else None


KINDS: dict[type, FileKind] = {MultiViewClassifier: ViewFiles(), ModelReference: OutputFiles()}


def kind_of(model: GatedEstimator) -> FileKind:
    return next(kind for cls, kind in KINDS.items() if isinstance(model, cls))
