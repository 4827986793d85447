"""The layout of models that give an answer with a score. It needs no list of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix
from demur._core.checks import RowError, check_column, listed
from demur._core.class_list import ClassList
from demur._core.dotted_paths import with_paths_as_fields
from demur._core.labels import (
    UNLABELLED,
    encode_some_labels,
    known_labels,
    listed_codes,
    named_classes,
    named_codes,
)
from demur._core.spelling import as_text, distinct, folded, is_no_answer, texts_of
from demur._data.answer_columns import LONE_MODEL, TOP_TOKENS, answer_columns
from demur._data.answers import LOG_PROBABILITY, PAST_RANGE, Answers
from demur._data.class_columns import columns_beside, probabilities_in
from demur._data.layout import JSON_NUMBER, json_number
from demur._data.output_layout import ModelLayout
from demur._data.outputs import aligned, check_lengths
from demur._data.rows import ModelRows

CODE, SCORE, DOUBT = range(3)  # the columns of a model's matrix
BY_CLASS = slice(3, None)  # the main model's further ones, for `probability_columns`


@dataclass(frozen=True)
class AnswerRows(ModelRows):
    """`texts` has the answers. Each model's matrix has their codes, their scores and their doubt.

    The doubt is one less the probability, with all its digits. An absent answer has no code. One
    that cannot be accepted, as it lacks its score or is none of the given classes, has no score.
    """

    def has(self, model: int) -> Mask:
        return np.asarray(~np.isnan(self.matrices[model][:, CODE]))

    def column(self, at: int) -> Floats:
        """Return it as (rows, models)."""
        return np.column_stack([matrix[:, at] for matrix in self.matrices])

    def to_compare(self) -> list[Matrix]:
        """Leave out the classes' probabilities, as a row's digest does."""
        return [matrix[:, : BY_CLASS.start] for matrix in self.matrices]

    def without(self, models: Mask) -> Self:
        pairs = zip(self.matrices, models, strict=True)
        matrices = [np.broadcast_to(np.nan, x.shape) if is_hidden else x for x, is_hidden in pairs]
        return replace(self, matrices=matrices)

    def readings_alone(self) -> Self:
        return replace(super().readings_alone(), texts=None)


@dataclass(frozen=True)
class AnswerLayout(ModelLayout):
    """Its `classes` are an open list."""

    scales: list[str]
    allowed: Labels | None  # the classes, if they were given
    class_list: ClassList
    probability_columns: list[str]  # of the bounded classes, if the certificate rests on them

    def read(self, X: Any) -> AnswerRows:
        if isinstance(X, AnswerRows):
            return X
        parts, index = aligned(self.parts_of(X), self.main)
        given = {}
        for name, part in parts.items():
            if part is None:
                continue
            # Whole numbers are answers here, also 0 and 1.
            answers = Answers.of(part, np.arange(3), self.prediction, self.confidence)
            if answers is None:
                raise ValueError(
                    f"model {name} was certified on answers, so give its answers, with their "
                    "scores if it had any."
                )
            given[name] = answers.checked(name, self.allowed)
        n_rows = check_lengths({name: len(answers.cells) for name, answers in given.items()})
        texts = np.full((n_rows, self.n_models), "", dtype=object)
        scores = np.full(texts.shape, np.nan)
        for model, name in enumerate(parts):
            if name in given:
                values, places = distinct(given[name].cells)
                texts[:, model] = np.array(list(map(self._text, values)), dtype=object)[places]
                scores[:, model] = given[name].on_scale(name, self.scales[model])
        table = np.column_stack([scores, *self._probabilities(X, list(parts.values())[self.main])])
        return replace(self.from_table(table, texts), index=index)

    def _probabilities(self, X: Any, main_part: Any) -> list[Floats]:
        readers = columns_beside(X, main_part) if self.probability_columns else {}
        self._check_probabilities_among(readers)
        return [probabilities_in(name, readers[name]()) for name in self.probability_columns]

    def _check_probabilities_among(self, columns: Mapping[str, Any]) -> None:
        if lacking := [name for name in self.probability_columns if name not in columns]:
            raise ValueError(
                f"the column {listed(lacking)} is lacking, and max_miss was certified on it. Give "
                "it beside the answers, or certify on a log without it."
            )

    def _text(self, answer: object) -> str:
        text = as_text(answer)
        is_gap = is_no_answer(text) and text not in self._class_texts
        return "" if is_gap else text

    @cached_property
    def _class_texts(self) -> set[str]:
        return set(map(str, self.classes if self.allowed is None else self.allowed))

    def from_table(self, table: Matrix, texts: Labels | None = None) -> AnswerRows:
        assert texts is not None
        is_usable = texts != ""
        if self.allowed is not None:
            places = named_codes(texts.ravel(), self.allowed.tolist()).reshape(texts.shape)
            is_usable &= places < len(self.allowed)
            texts = np.where(is_usable, np.append(texts_of(self.allowed), "")[places], texts)
        matrices = []
        for model, scale in enumerate(self.scales):
            codes = self._codes(texts[:, model], texts[:, :model])
            score = np.where(is_usable[:, model], table[:, model], np.nan)
            doubt = -np.expm1(score) if scale == LOG_PROBABILITY else 1 - score
            matrices.append(np.c_[np.where(texts[:, model] != "", codes, np.nan), score, doubt])
        matrices[self.main] = np.c_[matrices[self.main], table[:, self.n_models :]]
        return AnswerRows(matrices, texts=texts)

    def _codes(self, texts: Labels, answers: Labels) -> Ints:
        """A text that is not named has the code of the first of these answers that it equals."""
        named = named_classes(self.classes)
        codes = listed_codes(texts, named, self.class_list)
        rows = np.flatnonzero(codes == len(named))
        for column in answers.T:
            is_unnamed = listed_codes(column[rows], named, self.class_list) == len(named)
            rows = rows[~(is_unnamed & self.class_list.same(texts[rows], column[rows]))]
            codes[rows] += 1
        return codes

    def truth_codes(self, rows: AnswerRows, y: Any, may_be_missing: bool) -> Ints:
        assert rows.texts is not None
        labels, is_known = known_labels(y)
        if is_known.all() or not may_be_missing:
            labels = check_column("y", y, len(rows))
        elif len(is_known) != len(rows):
            raise ValueError(
                f"y needs one value for each of {len(rows)} rows, not {len(is_known)}."
            )
        if self.allowed is not None:
            labels = self.allowed[encode_some_labels(y, self.allowed, len(rows))[is_known]]
        texts = np.full(len(rows), "", dtype=object)
        texts[is_known] = texts_of(labels)
        return np.where(texts == "", UNLABELLED, self._codes(texts, rows.texts))

    def table(self, rows: AnswerRows) -> Floats:
        return np.hstack([rows.column(SCORE), rows.matrices[self.main][:, BY_CLASS]])

    @cached_property
    def table_columns(self) -> list[tuple[str, list[str]]]:
        scores = [f"{name}_{scale}" for name, scale in zip(self.names, self.scales, strict=True)]
        return [(name, []) for name in (*scores, *self.probability_columns)]

    @cached_property
    def text_columns(self) -> list[str]:
        return [f"{name}_answer" for name in self.names]

    @property
    def required(self) -> list[str]:
        return []

    @cached_property
    def properties(self) -> dict[str, Any]:
        answer = {"type": ["string", "number", "boolean", "null"]}
        forms = [
            {"type": "object", "properties": {"answer": answer, "logprob": JSON_NUMBER}},
            {"type": "object", "properties": {"label": answer, "confidence": JSON_NUMBER}},
            {"type": ["object", "array"], "description": "Top tokens, with log probabilities."},
            answer,
        ]
        fields: dict[str, Any] = {
            self.prediction or "label": answer,
            self.confidence or "confidence": JSON_NUMBER,
        }
        if self.n_models > 1:
            fields = {name: {"anyOf": forms} for name in self.names}
        return fields | dict.fromkeys(self.probability_columns, JSON_NUMBER)

    @cached_property
    def json_fields(self) -> set[str]:
        return {*self.text_columns, *(name for name, _ in self.table_columns)}

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return a row with the columns of the table and of the texts."""
        others = dict(with_paths_as_fields(dict(row), self.probability_columns))
        self._check_probabilities_among(others)
        given = self._models_in(others)
        if self.names[self.main] not in given:
            raise ValueError(f"the column {next(iter(self.properties))!r} is lacking.")
        for model, name in enumerate(self.names):
            answer, score = None, np.nan
            if name in given:
                try:
                    answer, score = self._answer_and_score(given[name], model)
                except RowError as error:
                    raise ValueError(f"{error.place}: {error.cause}") from None
            others[self.text_columns[model]] = self._text(answer)
            others[self.table_columns[model][0]] = score
        return others

    def _models_in(self, row: dict[str, Any]) -> dict[str, Answers]:
        """Take each model's fields out of the row."""
        keys = list(row)
        columns = answer_columns(keys, self.prediction, self.confidence) or answer_columns(keys)
        model_of = {folded(name): name for name in self.names}
        if self.n_models == 1 and len(columns) == 1:
            model_of[folded(next(iter(columns)))] = self.names[0]
        model_of[""] = self.names[self.main]
        given = {}
        for prefix, places in sorted(columns.items()):
            if name := model_of.get(folded(prefix)):
                given[name] = _answers_of_fields({keys[at]: row.pop(keys[at]) for at in places})
        fields = {name: name for name in self.names}
        fields.setdefault(LONE_MODEL, self.names[self.main])
        for field in fields.keys() & row.keys():
            entry = row.pop(field)
            is_nested = isinstance(entry, dict | list)
            given[fields[field]] = Answers(_one([entry]), scale=TOP_TOKENS if is_nested else None)
        return given

    def _answer_and_score(self, answers: Answers, model: int) -> tuple[Any, float]:
        name = repr(self.names[model])
        if answers.scale != TOP_TOKENS and answers.cells[0] is None:
            return None, np.nan
        answers = answers.checked(name, self.allowed)
        if isinstance(answers.cells[0], dict | list):
            raise ValueError(f"model {name} takes one answer.")
        return answers.cells[0], float(answers.on_scale(name, self.scales[model])[0])

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        for name in self.probability_columns:
            if abs(json_number(row[name], name) - 0.5) > 0.5 + PAST_RANGE:
                raise ValueError(f"{name}: the probability {row[name]:g} is not between 0 and 1.")
        return np.array([json_number(row[name], name) for name, _ in self.table_columns])


def _one(cells: Sequence[Any]) -> Labels:
    return np.fromiter(cells, object, len(cells))


def _answers_of_fields(fields: dict[str, Any]) -> Answers:
    return Answers.of_columns({name: _one([cell]) for name, cell in fields.items()})
