"""Model reference as the gate sees it: which models each row consults, and their score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask, alike_rows
from demur._core.caches import WithoutCaches
from demur._core.splits import shuffled_by_content
from demur._core.threads import threaded_map
from demur._data.output_layout import OutputLayout
from demur._data.outputs import OutputRows
from demur._gate.scorer import NO_LABEL, Candidates, Decision, Referral
from demur._reference.inspector import ReferenceInspector
from demur._reference.methods import AUTO, METHODS, ROUNDING, Method, Panel, method_named

# Rows spent on the cascade's cut, which may not depend on the rows that are tested.
_CUT_SHARE = 0.2
_MOST_CUT_ROWS = 2000
# Of the confidence level, for the main model alone and for all models. Pairs share the rest.
_ALONE_SHARE = _ALL_SHARE = 0.4


@dataclass(frozen=True)
class OutputReading:
    outputs: OutputRows
    present: Mask

    @property
    def watched(self) -> Floats:
        return np.empty((len(self.present), 0))

    def take(self, rows: Ints) -> "OutputReading":
        return OutputReading(self.outputs.take(rows), self.present[rows])

    def keeping(self, parts: Mask) -> "OutputReading":
        return replace(self, present=self.present & parts)


@dataclass(frozen=True)
class ReferenceScorer(WithoutCaches):
    settings: list[Any]  # the estimator's parameters, for which all this holds
    classes: Labels
    method: str
    main: int
    n_models: int
    keys: list[str] | None
    fitted: Floats = field(default_factory=partial(np.empty, 0))
    cutoff: float | None = None
    consult: float | None = None
    cut: float = math.inf  # a main score below it calls for the references
    consulted: Mask | None = None  # the models that "auto" kept
    graded: Mask | None = None  # the models that gave more than bare answers, once certified
    rounding: ClassVar[float] = ROUNDING
    shared_columns: ClassVar[list[Any]] = []
    columns: ClassVar[None] = None

    @property
    def logits(self) -> bool:
        return bool(self.settings[2])

    @property
    def is_cascade(self) -> bool:
        return self.consult is not None

    @cached_property
    def layout(self) -> OutputLayout:
        return OutputLayout(
            classes=self.classes,
            n_models=self.n_models,
            keys=self.keys,
            main=self.main,
            logits=self.logits,
            graded=self.graded,
            needs_every_model=not self.is_cascade and bool(self.heeded.all()),
            method=self.method,
            reads_only_the_label=method_named(self.method).reads_only_the_label,
        )

    @property
    def parts(self) -> list[str]:
        return self.keys or [f"model {position}" for position in range(self.n_models)]

    @property
    def watched_names(self) -> list[str]:
        return []

    @property
    def heeded(self) -> Mask:
        """The models that a score can depend on."""
        if not method_named(self.method).reads_references:
            return self.with_main()
        return np.ones(self.n_models, dtype=bool) if self.consulted is None else self.consulted

    def with_main(self, *references: int) -> Mask:
        return np.isin(np.arange(self.n_models), [self.main, *references])

    def marks(self, rows: OutputRows) -> Ints:
        weights = np.sqrt(np.arange(2, 2 + len(self.classes) * self.n_models))
        weights = weights.reshape(self.n_models, -1)

        def mark(panel: Panel) -> tuple[Floats]:
            return ((np.hstack(panel.logs).clip(-700) * weights[panel.models].ravel()).sum(axis=1),)

        marks = np.zeros(len(rows))
        self._fill([marks], mark, rows, rows.present())
        return marks.view(np.int64)

    def candidates(self, rows: OutputRows, truth: Ints) -> Candidates:
        scorer = replace(self, consulted=None, cut=math.inf)
        kept = None
        scorer = replace(scorer, graded=rows.graded())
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
        panels = [self.with_main(), self.with_main(*references)]
        shares = [0.5, 0.5]
        if len(references) > 1:
            panels += [self.with_main(model) for model in references]
            rest = (1 - _ALONE_SHARE - _ALL_SHARE) / len(references)
            shares = [_ALONE_SHARE, _ALL_SHARE, *[rest] * len(references)]
        return Candidates([replace(scorer, consulted=panel) for panel in panels], shares, kept)

    def score_at(self, confidence: float) -> float:
        return method_named(self.method).score_at(confidence, len(self.classes), self.fitted)

    def inspector(self) -> ReferenceInspector:
        watched = self.heeded & ~self.with_main()
        return ReferenceInspector(self.parts, self.classes, self.main, watched, self._consulting)

    def encoded(self, cells: OutputRows) -> OutputRows:
        return cells

    def read(self, rows: OutputRows, *, watch: bool = False) -> OutputReading:
        return OutputReading(rows, rows.present())

    def main_scores(self, rows: OutputRows) -> Floats:
        reads = rows.models[self.main].present()[:, None] & self.with_main()
        return np.asarray(self._scored(METHODS["main"], rows, reads)[2])

    def needs(self, rows: OutputRows) -> Mask:
        """Return the rows for which reference models are consulted."""
        wanted = rows.models[self.main].present() & (self.heeded.sum() > 1)
        return np.asarray(wanted & (self.cut == math.inf or self.main_scores(rows) < self.cut))

    def waiting(self, present: Mask, needs: Mask) -> Mask:
        """Return a cascade's rows that need references and have none."""
        has_some = (present & self.heeded & ~self.with_main()).any(axis=1)
        return np.asarray(needs & ~has_some & (self.cut < math.inf))

    def _consulting(self, rows: OutputRows) -> Mask:
        needs = self.needs(rows)
        return np.asarray(needs & ~self.waiting(rows.present(), needs))

    def decide(self, reading: OutputReading) -> Decision:
        outputs = reading.outputs
        method = method_named(self.method)
        has_main = reading.present[:, self.main]
        needs = self.needs(outputs)
        wanted = np.where(needs[:, None], self.heeded, self.with_main())
        # Outputs that a method of the main model alone passes over are still checked.
        reads = reading.present & (wanted if method.reads_references else True) & has_main[:, None]
        predicted, confidence, score = self._scored(method, outputs, reads)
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

    def without_each(self, reading: OutputReading) -> list[Decision]:
        raise ValueError("tolerate is for views. A main model cannot be left out.")

    def details(self, reading: OutputReading, decision: Decision) -> dict[str, Any]:
        return {
            "voters": self.parts,
            "votes": partial(self._votes, reading.outputs, decision.weights > 0),
        }

    def _votes(self, outputs: OutputRows, reads: Mask) -> Ints:
        votes = np.full(reads.shape, NO_LABEL)
        for model, output in enumerate(outputs.models):
            for rows in outputs.blocks(np.flatnonzero(reads[:, model])):
                votes[rows, model] = output.label(rows, self.cutoff if model == self.main else None)
        return votes

    def log_probabilities(self, outputs: OutputRows, reads: Mask) -> Floats:
        method = method_named(self.method)
        n_classes = len(self.classes)
        logs = np.full((len(outputs), n_classes), -np.log(n_classes))
        self._fill([logs], lambda p: (method.log_probabilities(p, self.fitted),), outputs, reads)
        return logs

    def complete_panel(self, outputs: OutputRows) -> tuple[Panel, Ints]:
        """Return the rows that have every model, to fit a method on."""
        rows = np.flatnonzero(outputs.present().all(axis=1))
        if not len(rows):
            raise ValueError("No row has the outputs of every model, and this takes some.")
        return Panel(outputs, rows, list(range(self.n_models)), self.main, self.cutoff), rows

    def _scored(self, method: Method, outputs: OutputRows, reads: Mask) -> list[Any]:
        n_rows = len(outputs)
        columns: list[Any] = [np.zeros(n_rows, int), np.zeros(n_rows), np.full(n_rows, -np.inf)]
        self._fill(columns, lambda panel: method.score(panel, self.fitted), outputs, reads)
        return columns

    def _fill(
        self,
        columns: list[Floats],
        work: Callable[[Panel], tuple[Any, ...]],
        outputs: OutputRows,
        reads: Mask,
    ) -> None:
        """Write the work's results into `columns`, for each block of rows that read alike."""
        panels = [
            Panel(outputs, block, np.flatnonzero(reads[rows[0]]).tolist(), self.main, self.cutoff)
            for rows in alike_rows(reads)
            if reads[rows[0]].any()
            for block in outputs.blocks(rows)
        ]

        def fill(panel: Panel) -> None:
            # A copy, so that what it caches is freed block by block.
            for column, values in zip(columns, work(replace(panel)), strict=True):
                column[panel.rows] = values

        threaded_map(fill, panels)
