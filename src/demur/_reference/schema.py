"""Several models' outputs for the same rows, wherever they come from."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from demur._core.arrays import Floats, Labels, Matrix
from demur._core.checks import listed
from demur._core.spelling import as_text, matched
from demur._inputs.schema import JSON_NUMBER, Located, json_number
from demur._reference.answers import Answers, answer_columns
from demur._reference.confidence import safe_log
from demur._reference.methods import method_named
from demur._reference.outputs import ModelOutput, ModelOutputs, named_outputs, read_outputs
from demur._tables.source import Source

if TYPE_CHECKING:
    from demur._reference.scorer import ReferenceScorer
    from demur._tables.dataset import Rows
    from demur._tables.inputs import Inputs

ABSENT = "the model is absent there"


@dataclass(frozen=True)
class OutputSchema:
    scorer: "ReferenceScorer"

    @cached_property
    def _names(self) -> list[str]:
        return self.scorer.keys or [f"model{i + 1}" for i in range(self.scorer.n_models)]

    @cached_property
    def _classes(self) -> list[str]:
        return [str(label) for label in self.scorer.classes.tolist()]

    def extract(self, X: Any) -> ModelOutputs:
        if isinstance(X, ModelOutputs):
            return X
        scorer = self.scorer
        parts = named_outputs(X, scorer.keys)[0]
        if len(parts) != scorer.n_models:
            raise ValueError(
                f"There are {len(parts)} models, but there were {scorer.n_models} before. Pass "
                "None for one that is absent."
            )
        return read_outputs(parts, scorer.classes, scorer.logits, scorer.main, graded=scorer.graded)

    def locate(self, inputs: "Inputs", main_alone: bool) -> Located:
        from demur._reference import in_files

        scorer, names, classes = self.scorer, self._names, self._classes
        columns, main = inputs.source.class_columns or classes, names[scorer.main]
        sheets, source = inputs.sheets(columns, logits=scorer.logits)
        if answers := source.answers or in_files.answers_in(sheets, main, names):
            picks = in_files.find_answers(sheets, answers, main)
            sheets = in_files.reading_answers(sheets, picks, classes)
            given = {name: pick for name, pick in picks.items() if pick}
            answers = answers | in_files.answer_column_names(sheets, given)
            for pick in given.values():  # what the model said is no true label
                if sheets[pick.sheet].roles.get("label") == pick.columns[0]:
                    del sheets[pick.sheet].roles["label"]
        else:
            optional = main_alone or scorer.consult is not None or not scorer.heeded.all()
            picks = in_files.find_outputs(
                sheets, names, columns, classes, main if optional else None
            )
        return Located(sheets, picks, replace(source, answers=answers), True, ABSENT)

    def from_files(self, rows: "Rows", source: Source) -> Any:
        from demur._reference.in_files import answers_or_outputs

        return answers_or_outputs(rows.parts, self.scorer.classes, source)

    @property
    def required(self) -> list[str]:
        return [self._names[self.scorer.main]]

    @cached_property
    def properties(self) -> dict[str, Any]:
        size, number = len(self._classes), {"type": "number"}
        answer = {"answer": {"type": "string"}, "logprob": JSON_NUMBER}
        forms = [
            {"type": "object", "properties": dict.fromkeys(self._classes, number)},
            {"type": "array", "items": number, "minItems": size, "maxItems": size},
            {"type": "object", "properties": answer, "required": ["answer"]},
            {"type": "object", "properties": {"label": {}, "confidence": JSON_NUMBER}},
            {"type": ["string", "null", *(["number"] if size == 2 else [])]},
        ]
        return {name: {"anyOf": forms} for name in self._names}

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        if self.required[0] in row:
            return row
        keys, outputs = list(row), {}
        for name, places in answer_columns(keys).items():
            fields = [keys[at] for at in places]
            outputs[name or self.required[0]] = {
                key[len(name) + bool(name) :]: row[key] for key in fields
            }
            row = {key: value for key, value in row.items() if key not in fields}
        return {**row, **outputs}

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        outputs = [self._output(row.get(name), model) for model, name in enumerate(self._names)]
        return np.concatenate(outputs)

    def _output(self, given: Any, model: int) -> Floats:
        name, classes, scorer = repr(self._names[model]), self._classes, self.scorer
        place = f"model {name}"
        if isinstance(given, str):
            given = {"answer": given}
        if isinstance(given, dict) and (keys := _answer_keys(given, classes)):
            said = np.array([as_text(given[keys[0]])], dtype=object)
            sureness = [np.array([json_number(given[key], place)]) for key in keys[1:]]
            answers = Answers.named(said, keys[1], *sureness) if sureness else Answers(said)
            graded = None if scorer.graded is None else bool(scorer.graded[model])
            chances = answers.like_calibration(name, graded).probabilities(name, scorer.classes)[0]
            return safe_log(chances) if scorer.logits else chances
        if isinstance(given, dict):
            given = (
                {classes[at]: given[key] for key, at in known.items()}
                if len(set((known := matched(given, classes)).values())) == len(given)
                else given
            )
            if strays := set(given) - set(classes):
                raise ValueError(f"{place}: the class {min(strays)!r} is unknown.")
            rest = self._left_for_each_other_class(given, model) if len(given) < len(classes) else 0
            given = [given.get(label, rest) for label in classes]
        elif given is None:
            given = [None] * len(classes)
        elif not isinstance(given, list) and len(classes) == 2:
            second = json_number(given, place)
            given = [0.0 if scorer.logits else 1 - second, second]
        if not isinstance(given, list) or len(given) != len(classes):
            raise ValueError(f"{place} needs one number for each of {listed(classes)}.")
        return np.array([json_number(value, place) for value in given], dtype=float)

    def _left_for_each_other_class(self, top: dict[str, Any], model: int) -> float:
        """Spread what the likeliest classes leave, where the score does not turn on how."""
        scorer, place = self.scorer, f"model {self._names[model]!r}"
        lacking = f"{place}: the class {min(set(self._classes) - set(top))!r} is lacking"
        if scorer.logits or not method_named(scorer.method).reads_only_the_label:
            reads = "logits" if scorer.logits else f"the method {scorer.method!r}"
            raise ValueError(f"{lacking}, and with {reads} the score takes every class.")
        chances = [json_number(value, place) for value in top.values()]
        n_others = len(self._classes) - len(top)
        rest = max(1 - sum(chances), 0) / n_others
        if not chances or not (rest < max(chances) or n_others == 1):
            raise ValueError(f"{lacking}, and those given are not the likeliest.")
        if model != scorer.main and n_others > 1:
            warnings.warn(
                f"{place} gave only its likeliest classes, and the others share the rest. Where "
                "the main model's label is among those others, the certificate holds only if the "
                "calibration rows were cut short in the same way.",
                stacklevel=1,
            )
        return rest

    @property
    def text_columns(self) -> list[str]:
        return []

    def from_table(self, table: Matrix, texts: Labels | None = None) -> ModelOutputs:
        pairs = zip(self._names, np.split(table, len(self._names), axis=1), strict=True)
        return ModelOutputs([ModelOutput(repr(n), x, None, self.scorer.logits) for n, x in pairs])

    def table(self, cells: ModelOutputs) -> Floats:
        table = np.full((len(cells), len(self._names), len(self._classes)), np.nan)
        for at, model in enumerate(cells.models):
            if len(rows := np.flatnonzero(model.present())):
                block = model.block(rows)
                table[rows, at] = block if model.logits == self.scorer.logits else safe_log(block)
        return table.reshape(len(cells), -1)

    @property
    def table_columns(self) -> list[tuple[str, list[str]]]:
        return [(f"{name}_{label}", []) for name in self._names for label in self._classes]


def _answer_keys(given: dict[str, Any], classes: list[str]) -> list[str]:
    keys = list(given)
    places = answer_columns(keys).get("", [])
    return (
        [keys[at] for at in places]
        if len(places) == len(keys) and sorted(keys) != sorted(classes)
        else []
    )
