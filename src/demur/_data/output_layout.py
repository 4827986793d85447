"""The layout of model reference: its models, and the classes whose probabilities they give."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from demur._core.arrays import Floats, Labels, Mask, Matrix, safe_log
from demur._core.checks import RowError, listed
from demur._core.notes import warn
from demur._core.spelling import as_text, matched, matched_answers
from demur._data.answer_columns import answer_columns
from demur._data.answers import PAST_RANGE, Answers
from demur._data.layout import JSON_NUMBER, Layout, json_number
from demur._data.outputs import (
    UNKNOWN_ANSWER,
    ModelOutput,
    OutputRows,
    models_that_answer,
    named_outputs,
    read_outputs,
    sum_tolerance,
)


@dataclass(frozen=True)
class ModelLayout(Layout):
    classes: Labels
    n_models: int
    keys: list[str] | None  # the models' names, if they have any
    main: int
    # The columns of a lone model's answers and scores, if they were named.
    prediction: str | None
    confidence: str | None

    @cached_property
    def names(self) -> list[str]:
        return self.keys or [f"model{i + 1}" for i in range(self.n_models)]

    def parts_of(self, X: Any) -> dict[str, Any]:
        parts = named_outputs(X, self.keys, self.prediction, self.confidence)[0]
        if len(parts) != self.n_models:
            raise ValueError(
                f"There are {len(parts)} models, but there were {self.n_models} before. Pass "
                "None for one that is absent."
            )
        return parts


@dataclass(frozen=True)
class OutputLayout(ModelLayout):
    """The layout of models that give each class's probability."""

    logits: bool
    graded: Mask | None  # the models that gave more than bare answers, once certified
    needs_every_model: bool  # or else files may leave the references out
    method: str
    reads_only_the_label: bool  # the method needs no probability but that of the main label
    needs_every_class: bool  # the gate reads a class's own probability, so none may be made up

    @cached_property
    def class_names(self) -> list[str]:
        return [str(label) for label in self.classes.tolist()]

    def read(self, X: Any) -> OutputRows:
        if isinstance(X, OutputRows):
            return X
        parts = self.parts_of(X)
        for name in models_that_answer(parts, self.classes) if self.needs_every_class else ():
            self._refuse_spreading(f"model {name}")
        return read_outputs(parts, self.classes, self.logits, self.main, graded=self.graded)

    def _refuse_spreading(self, place: str) -> None:
        """Refuse to spread what an output leaves over the other classes, if the gate reads them."""
        if self.needs_every_class:
            raise ValueError(
                f"{place} needs a probability for every class, with a sum of 1, since max_miss was "
                "certified on those. Give them, or certify on answers with their scores."
            )

    @property
    def required(self) -> list[str]:
        return [self.names[self.main]]

    @cached_property
    def properties(self) -> dict[str, Any]:
        size = len(self.class_names)
        number = {"type": "number"}
        answer = {"answer": {"type": "string"}, "logprob": JSON_NUMBER}
        forms = [
            {"type": "object", "properties": dict.fromkeys(self.class_names, number)},
            {"type": "array", "items": number, "minItems": size, "maxItems": size},
            {"type": "object", "properties": answer, "required": ["answer"]},
            {"type": "object", "properties": {"label": {}, "confidence": JSON_NUMBER}},
            {"type": ["string", "null", *(["number"] if size == 2 else [])]},
        ]
        return {name: {"anyOf": forms} for name in self.names}

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        if self.required[0] in row:
            return row
        if all(label in row for label in self.class_names):  # the main model's file has them so
            others = {key: value for key, value in row.items() if key not in self.class_names}
            return others | {self.required[0]: {label: row[label] for label in self.class_names}}
        keys = list(row)
        outputs = {}
        for name, places in answer_columns(keys).items():
            fields = [keys[at] for at in places]
            outputs[name or self.required[0]] = {
                key[len(name) + bool(name) :]: row[key] for key in fields
            }
            row = {key: value for key, value in row.items() if key not in fields}
        return {**row, **outputs}

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        outputs = [self._output(row.get(name), model) for model, name in enumerate(self.names)]
        return np.concatenate(outputs)

    def unknown_in_json(self, row: Mapping[str, Any]) -> dict[str, str]:
        answers = self._answers_in(row.get(self.names[self.main]), self.main)
        if answers and answers.are_no_class(self.classes)[0]:
            return {UNKNOWN_ANSWER: as_text(answers.cells[0])}
        return {}

    def _answers_in(self, given: Any, model: int) -> Answers | None:
        name = repr(self.names[model])
        if isinstance(given, str):
            given = {"answer": given}
        if not isinstance(given, dict) or not (keys := _answer_keys(given, self.class_names)):
            return None
        columns = {key: np.fromiter([given[key]], object, 1) for key in keys}
        try:
            return Answers.of_columns(columns).checked(name, self.classes)
        except RowError as error:
            raise ValueError(f"{error.place}: {error.cause}") from None

    def _by_class(self, given: Any) -> Any:
        """Return a provider's top log probabilities by class, and anything else as it is."""
        if (
            isinstance(given, list)
            and given
            and all(isinstance(t, dict) and "token" in t for t in given)
        ):
            tokens = [(as_text(token["token"]), token.get("logprob")) for token in given]
        elif isinstance(given, dict):
            tokens = list(given.items())
        else:
            return given
        are_logs = all(isinstance(log, int | float) and log <= PAST_RANGE for _, log in tokens)
        if not are_logs or all(log >= -PAST_RANGE for _, log in tokens):
            return dict(tokens)
        places = matched_answers([token for token, _ in tokens], self.class_names)
        logs: dict[str, float] = {}
        for token, log in tokens:
            if token in places:
                label = self.class_names[places[token]]
                logs[label] = np.logaddexp(logs.get(label, -np.inf), max(log, -1e300))
        if self.logits:
            return logs
        if len(logs) < len(self.class_names):
            return {label: float(np.exp(log)) for label, log in logs.items()}
        # The calibration rows' probabilities summed to 1, so these must too.
        return dict(zip(logs, softmax(list(logs.values())).tolist(), strict=True))

    def _output(self, given: Any, model: int) -> Floats:
        name = repr(self.names[model])
        classes = self.class_names
        place = f"model {name}"
        if answers := self._answers_in(given, model):
            self._refuse_spreading(place)
            graded = None if self.graded is None else bool(self.graded[model])
            try:
                chances = answers.probabilities(name, self.classes, graded)[0]
            except RowError as error:
                raise ValueError(f"{error.place}: {error.cause}") from None
            return safe_log(chances) if self.logits else chances
        given = self._by_class(given)
        if isinstance(given, dict):
            given = (
                {classes[at]: given[key] for key, at in known.items()}
                if len(set((known := matched(given, classes)).values())) == len(given)
                else given
            )
            if unknown := set(given) - set(classes):
                raise ValueError(f"{place}: the class {min(unknown)!r} is unknown.")
            rest = self._left_for_each_other_class(given, model) if len(given) < len(classes) else 0
            given = self._with_lost_mass([given.get(label, rest) for label in classes], place)
        elif given is None:
            given = [None] * len(classes)
        elif not isinstance(given, list) and len(classes) == 2:
            second = json_number(given, place)
            given = [0.0 if self.logits else 1 - second, second]
        if not isinstance(given, list) or len(given) != len(classes):
            raise ValueError(f"{place} needs one number for each of {listed(classes)}.")
        return np.array([json_number(value, place) for value in given], dtype=float)

    def _with_lost_mass(self, given: list[Any], place: str) -> list[float]:
        """Spread what lies on other tokens as Python does, so that it lowers the score."""
        chances = np.array([json_number(value, place) for value in given], dtype=float)
        lost = 1 - chances.sum()
        if self.logits or not (chances.min() >= 0 and sum_tolerance(len(chances)) < lost < 1):
            return list(chances)
        self._refuse_spreading(place)
        top = int(chances.argmax())
        answer = Answers(self.classes[[top]], chances[[top]])
        return list(answer.probabilities(place, self.classes, graded=True)[0])

    def _left_for_each_other_class(self, top: dict[str, Any], model: int) -> float:
        """Spread what the likeliest classes leave, where the score does not turn on how."""
        place = f"model {self.names[model]!r}"
        lacking = f"{place}: the class {min(set(self.class_names) - set(top))!r} is lacking"
        if self.logits or not self.reads_only_the_label:
            reads = "logits" if self.logits else f"the method {self.method!r}"
            raise ValueError(f"{lacking}, and with {reads} the score takes every class.")
        self._refuse_spreading(place)
        chances = [json_number(value, place) for value in top.values()]
        n_others = len(self.class_names) - len(top)
        rest = max(1 - sum(chances), 0) / n_others
        if not chances or not (rest < max(chances) or n_others == 1):
            raise ValueError(f"{lacking}, and those given are not the likeliest.")
        if model != self.main and n_others > 1:
            warn(
                f"{place} gave only its likeliest classes, and the others share the rest. Where "
                "the main model's label is among those others, the certificate holds only if the "
                "calibration rows were cut short in the same way."
            )
        return rest

    def from_table(self, table: Matrix, texts: Labels | None = None) -> OutputRows:
        pairs = zip(self.names, np.split(table, len(self.names), axis=1), strict=True)
        return OutputRows.of([ModelOutput(repr(n), x, None, self.logits) for n, x in pairs])

    def table(self, outputs: OutputRows) -> Floats:
        table = np.full((len(outputs), len(self.names), len(self.class_names)), np.nan)
        for at, model in enumerate(outputs.models):
            rows = np.flatnonzero(model.present())
            if len(rows):
                block = model.block(rows)
                table[rows, at] = block if model.logits == self.logits else safe_log(block)
        return table.reshape(len(outputs), -1)

    @property
    def table_columns(self) -> list[tuple[str, list[str]]]:
        return [(f"{name}_{label}", []) for name in self.names for label in self.class_names]


def _answer_keys(given: dict[str, Any], classes: list[str]) -> list[str]:
    keys = list(given)
    places = answer_columns(keys).get("", [])
    return (
        [keys[at] for at in places]
        if len(places) == len(keys) and sorted(keys) != sorted(classes)
        else []
    )
