"""Model reference as the gate sees it: which models each row consults, and their score."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, cast

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.caches import WithoutCaches
from demur._core.labels import is_open
from demur._core.splits import shuffled_by_content
from demur._data.output_layout import ModelLayout
from demur._gate.scorer import NO_LABEL, Candidates, Decision, Referral
from demur._reference.inspector import Outputs, ReferenceInspector
from demur._reference.methods import AUTO, ESCALATE, ROUNDING, method_named

# Rows spent on the cascade's cut, which may not depend on the rows that are tested.
_CUT_SHARE = 0.2
_MOST_CUT_ROWS = 2000
# Of the confidence level, for the main model alone and for all models. Pairs share the rest.
_ALONE_SHARE = _ALL_SHARE = 0.4


@dataclass(frozen=True)
class OutputReading(Generic[Outputs]):
    """The models' outputs, and a (rows, models) mask of those that count as there."""

    outputs: Outputs
    present: Mask

    @property
    def watched(self) -> Floats:
        return np.empty((len(self.present), 0))

    def take(self, rows: Ints) -> "OutputReading[Outputs]":
        return OutputReading(self.outputs.take(rows), self.present[rows])

    def keeping(self, parts: Mask) -> "OutputReading[Outputs]":
        return replace(self, present=self.present & parts)


@dataclass(frozen=True)
class ReferenceScorer(WithoutCaches, ABC, Generic[Outputs]):
    settings: list[Any]  # the estimator's parameters, for which all this holds
    classes: Labels
    method: str
    main: int
    n_models: int
    keys: list[str] | None
    consult: float | None = None
    cut: float = math.inf  # a main score below it calls for the references
    consulted: Mask | None = None  # the models that "auto" kept
    rounding: ClassVar[float] = ROUNDING
    shared_columns: ClassVar[list[Any]] = []
    columns: ClassVar[None] = None

    @property
    def prediction(self) -> str | None:
        return cast("str | None", self.settings[6])

    @property
    def confidence(self) -> str | None:
        return cast("str | None", self.settings[7])

    @property
    @abstractmethod
    def layout(self) -> ModelLayout: ...

    @property
    @abstractmethod
    def has_class_probabilities(self) -> bool: ...

    @abstractmethod
    def digests(self, rows: Outputs) -> Ints: ...

    @abstractmethod
    def score_at(self, confidence: float) -> float: ...

    @abstractmethod
    def scores(self, method_name: str, outputs: Outputs, reads: Mask) -> list[Any]:
        """Return each row's label, confidence and score, from the models that it `reads`."""

    @abstractmethod
    def log_probabilities(self, outputs: Outputs, reads: Mask) -> Floats: ...

    @abstractmethod
    def summaries(self, rows: Outputs, model: int, among: Mask) -> Floats:
        """Return, as three columns, a digest of a model's output, its label and how sure it is."""

    @abstractmethod
    def details(self, reading: OutputReading[Outputs], decision: Decision) -> dict[str, Any]: ...

    def can_decide(self, rows: Outputs) -> Mask:
        return np.asarray(rows.has(self.main))

    @property
    def is_cascade(self) -> bool:
        return self.consult is not None

    @property
    def escalation_cut(self) -> float | None:
        return self.cut if self.method == ESCALATE else None

    @property
    def parts(self) -> list[str]:
        return self.keys or [f"model {position}" for position in range(self.n_models)]

    @property
    def watched_names(self) -> list[str]:
        return []

    @cached_property
    def heeded(self) -> Mask:
        """The models that a score can depend on."""
        if not method_named(self.method).reads_references:
            return self.with_main()
        return np.ones(self.n_models, dtype=bool) if self.consulted is None else self.consulted

    def with_main(self, *references: int) -> Mask:
        models = np.zeros(self.n_models, dtype=bool)
        models[[self.main, *references]] = True
        return models

    def candidates(self, rows: Outputs, truth: Ints) -> Candidates:
        scorer = replace(self, consulted=None, cut=math.inf)
        kept = None
        if self.consult is not None:
            order = shuffled_by_content(self.main_scores(rows), truth)
            spent, kept = np.split(order, [min(math.ceil(_CUT_SHARE * len(rows)), _MOST_CUT_ROWS)])
            kept = np.sort(kept)
            if not len(kept):
                raise ValueError("consult takes more than one labelled row.")
            scores = self.main_scores(rows.take(np.sort(spent)))
            scores = np.sort(np.r_[scores[scores > -np.inf], np.inf])
            # Clear of that score, so that rounding cannot part the rows that tie with it.
            scorer = replace(scorer, cut=float(scores[int(self.consult * len(scores))]) - ROUNDING)
        references = [model for model in range(self.n_models) if model != self.main]
        if self.method != AUTO or not references:
            return Candidates([scorer], [1.0], kept)
        model_sets = [self.with_main(), self.with_main(*references)]
        shares = [0.5, 0.5]
        if len(references) > 1:
            model_sets += [self.with_main(model) for model in references]
            rest = (1 - _ALONE_SHARE - _ALL_SHARE) / len(references)
            shares = [_ALONE_SHARE, _ALL_SHARE, *[rest] * len(references)]
        return Candidates(
            [replace(scorer, consulted=models) for models in model_sets], shares, kept
        )

    def inspector(self) -> ReferenceInspector[Outputs]:
        watched = self.heeded & ~self.with_main()
        columns = ["answer"] if is_open(self.classes) else self.classes.tolist()
        return ReferenceInspector(
            self.parts, columns, self.main, watched, self._consulting, self.summaries
        )

    def encoded(self, cells: Outputs) -> Outputs:
        return cells

    def read(self, rows: Outputs, *, watch: bool = False) -> OutputReading[Outputs]:
        return OutputReading(rows, rows.present())

    def main_scores(self, rows: Outputs) -> Floats:
        reads = rows.has(self.main)[:, None] & self.with_main()
        return np.asarray(self.scores("main", rows, reads)[2])

    def needs(self, rows: Outputs) -> Mask:
        """Return the rows for which reference models are consulted."""
        wanted = self.can_decide(rows) & (self.heeded.sum() > 1)
        return np.asarray(wanted & (self.cut == math.inf or self.main_scores(rows) < self.cut))

    def waiting(self, present: Mask, needs: Mask) -> Mask:
        """Return a cascade's rows that need references and have none."""
        has_some = (present & self.heeded & ~self.with_main()).any(axis=1)
        return np.asarray(needs & ~has_some & (self.cut < math.inf))

    def _consulting(self, rows: Outputs) -> Mask:
        needs = self.needs(rows)
        return np.asarray(needs & ~self.waiting(rows.present(), needs))

    def decide(self, reading: OutputReading[Outputs]) -> Decision:
        outputs = reading.outputs
        method = method_named(self.method)
        has_main = reading.present[:, self.main]
        needs = self.needs(outputs)
        wanted = np.where(needs[:, None], self.heeded, self.with_main())
        # Outputs that a method of the main model alone passes over are still checked.
        reads = reading.present & (wanted if method.reads_references else True) & has_main[:, None]
        predicted, confidence, score = self.scores(self.method, outputs, reads)
        present = reading.present | ~wanted
        spared = None
        obstacle = np.where(has_main, Referral.NONE, Referral.NO_DATA)
        if self.cut < math.inf and self.heeded.sum() > 1:
            # Its references may yet come, and a row that gets two tries is not what was tested.
            obstacle[self.waiting(reading.present, needs)] = Referral.NEEDS_REFERENCES
            spared = has_main & ~needs
        nothing = np.broadcast_to(0.0, present.shape)
        return Decision(
            predicted=predicted,
            score=score,
            confidence=confidence,
            uncertainty=1 - confidence,
            obstacle=obstacle,
            present=present & has_main[:, None],
            surviving=present,
            gaps=nothing,
            lost=nothing,
            weights=reads,
            as_read=np.full(len(score), NO_LABEL),
            log_probabilities=partial(self.log_probabilities, outputs, reads),
            spared=spared,
        )

    def without_each(self, reading: OutputReading[Outputs]) -> list[Decision]:
        raise ValueError("tolerate is for views. A main model cannot be left out.")
