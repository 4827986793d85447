"""Whether a certificate of model reference keeps `max_miss` by each class's own probability."""

from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.labels import named_classes
from demur._core.spelling import as_text
from demur._data.answer_layout import SCORE
from demur._data.answers import LOG_PROBABILITY, PROBABILITY
from demur._data.class_columns import columns_beside, columns_of_sets
from demur._data.outputs import models_that_answer
from demur._data.rows import Rows
from demur._gate.clearance import bounded_sets, can_use_clearances
from demur._gate.guarantees import spec_for_classes
from demur._gate.spec import GateSpec
from demur._reference.answer_scorer import AnswerScorer
from demur._reference.output_scorer import OutputScorer


def with_own_probabilities(
    scorer: AnswerScorer | OutputScorer, outputs: Any, rows: Rows, spec: GateSpec
) -> tuple[AnswerScorer | OutputScorer, Rows]:
    """Return a scorer that reads the bounded classes' probabilities if it can, and its rows."""
    spec = spec_for_classes(spec, scorer.classes)
    if not can_use_clearances(spec, scorer.classes):
        return scorer, rows
    parts = scorer.layout.parts_of(outputs)
    if isinstance(scorer, OutputScorer):
        are_given = not models_that_answer(parts, scorer.classes)
        return replace(scorer, needs_every_class=are_given), rows

    classes = {*scorer.class_list.names, *map(as_text, named_classes(scorer.classes))}
    if len(classes) < 3 or scorer.scales[scorer.main] not in (PROBABILITY, LOG_PROBABILITY):
        return scorer, rows
    set_columns = columns_of_sets(
        columns_beside(outputs, list(parts.values())[scorer.main]),
        [
            list(map(as_text, scorer.classes[inside]))
            for inside in bounded_sets(spec, scorer.classes)
        ],
        sorted(classes),
        needed=~np.isnan(rows.matrices[scorer.main][:, SCORE]),
    )
    if not set_columns:
        return scorer, rows
    scorer = replace(scorer, set_columns=set_columns)
    return scorer, scorer.layout.read(outputs)
