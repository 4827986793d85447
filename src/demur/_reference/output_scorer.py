"""Model reference on models that give each class's probability."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, alike_rows
from demur._core.threads import threaded_map
from demur._data.output_layout import OutputLayout
from demur._data.outputs import UNKNOWN_ANSWER, OutputRows
from demur._gate.scorer import NO_LABEL, Candidates, Decision
from demur._reference.methods import OutputBlock, method_named
from demur._reference.scorer import OutputReading, ReferenceScorer


@dataclass(frozen=True)
class OutputScorer(ReferenceScorer[OutputRows]):
    fitted: Floats = field(default_factory=partial(np.empty, 0))
    cutoff: float | None = None
    graded: Mask | None = None  # the models that gave more than bare answers, once certified
    needs_every_class: bool = False  # the certificate rests on each class's own probability

    @property
    def has_class_probabilities(self) -> bool:
        return self.needs_every_class

    @property
    def logits(self) -> bool:
        return bool(self.settings[2])

    @cached_property
    def layout(self) -> OutputLayout:
        return OutputLayout(
            classes=self.classes,
            n_models=self.n_models,
            keys=self.keys,
            main=self.main,
            prediction=self.prediction,
            confidence=self.confidence,
            logits=self.logits,
            graded=self.graded,
            needs_every_model=not self.is_cascade and bool(self.heeded.all()),
            method=self.method,
            reads_only_the_label=method_named(self.method).reads_only_the_label,
            needs_every_class=self.needs_every_class,
        )

    def digests(self, rows: OutputRows) -> Ints:
        weights = np.sqrt(np.arange(2, 2 + len(self.classes) * self.n_models))
        weights = weights.reshape(self.n_models, -1)

        def digest(block: OutputBlock) -> tuple[Floats]:
            return ((np.hstack(block.logs).clip(-700) * weights[block.models].ravel()).sum(axis=1),)

        digests = np.zeros(len(rows))
        self._fill([digests], digest, rows, rows.present())
        return digests.view(np.int64)

    def score_at(self, confidence: float) -> float:
        return method_named(self.method).score_at(confidence, len(self.classes), self.fitted)

    def candidates(self, rows: OutputRows, truth: Ints) -> Candidates:
        return ReferenceScorer.candidates(replace(self, graded=rows.graded()), rows, truth)

    def summaries(self, rows: OutputRows, model: int, among: Mask) -> Floats:
        weights = np.sqrt(np.arange(2, 2 + len(self.classes)))
        summaries = np.full((len(rows), 3), np.nan)
        for part in rows.blocks(np.flatnonzero(among & rows.has(model))):
            logs = rows.models[model].log_probabilities(part)
            digests = (logs * weights).sum(axis=1)
            summaries[part] = np.c_[digests, logs.argmax(axis=1), np.exp(logs.max(axis=1))]
        return summaries

    def details(self, reading: OutputReading[OutputRows], decision: Decision) -> dict[str, Any]:
        rows = reading.outputs
        assert isinstance(rows, OutputRows)
        details = {"voters": self.parts, "votes": partial(self._votes, rows, decision.weights > 0)}
        as_sent = rows.as_sent.get(UNKNOWN_ANSWER)
        if as_sent is None or (as_sent == "").all():
            return details
        labels = self.classes.astype(object)[decision.predicted]
        return details | {"label": np.where(as_sent == "", labels, as_sent)}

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

    def complete_block(self, outputs: OutputRows) -> tuple[OutputBlock, Ints]:
        """Return the rows that have every model, to fit a method on."""
        rows = np.flatnonzero(outputs.present().all(axis=1))
        if not len(rows):
            raise ValueError("No row has the outputs of every model, and this takes some.")
        return OutputBlock(outputs, rows, list(range(self.n_models)), self.main, self.cutoff), rows

    def scores(self, method_name: str, outputs: OutputRows, reads: Mask) -> list[Any]:
        method = method_named(method_name)
        n_rows = len(outputs)
        columns: list[Any] = [np.zeros(n_rows, int), np.zeros(n_rows), np.full(n_rows, -np.inf)]
        self._fill(columns, lambda block: method.score(block, self.fitted), outputs, reads)
        return columns

    def _fill(
        self,
        columns: list[Floats],
        work: Callable[[OutputBlock], tuple[Any, ...]],
        outputs: OutputRows,
        reads: Mask,
    ) -> None:
        """Write the work's results into `columns`, for each block of rows that read alike."""
        blocks = [
            OutputBlock(
                outputs, part, np.flatnonzero(reads[rows[0]]).tolist(), self.main, self.cutoff
            )
            for rows in alike_rows(reads)
            if reads[rows[0]].any()
            for part in outputs.blocks(rows)
        ]

        def fill(block: OutputBlock) -> None:
            # A copy, so that what it caches is freed block by block.
            for column, values in zip(columns, work(replace(block)), strict=True):
                column[block.rows] = values

        threaded_map(fill, blocks)
