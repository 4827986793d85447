"""From files to a review in a state, for `demur review` and the demo."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from demur import ModelReference
from demur._cli.models import files_for
from demur._core.arrays import Floats
from demur._data.rows import Rows
from demur._files.dataset import rows_counted_from
from demur._files.inputs import Inputs
from demur._files.model_files import ModelFiles
from demur._files.output_study import LogFlags, OutputStudy, read_output_study
from demur._gate.estimator import GatedEstimator, predictor_of, remember_source, settle
from demur._review.terms import Terms
from demur._stream.opening import open_stream
from demur._stream.options import StreamOptions
from demur._stream.reviewing import ReviewedFile

_ROLES = ("id", "group", "segment", "device")


def start_review(
    model: GatedEstimator,
    inputs: Inputs,
    state: Path,
    terms: Terms,
    options: StreamOptions,
    probabilities: dict[str, Floats] | None = None,
    on_rows: Callable[[int], None] | None = None,
) -> dict[str, Any]:
    """Open the review of these files in the state, and return its status."""
    files = files_for(model, inputs, _ROLES, show=options.show).showing(options.show or [])
    with open_stream(state, model, options) as stream:
        file = ReviewedFile(
            batches=_batches(files, on_rows),
            digest=inputs.digest(),
            id_column=files.source.id or "id",
            segment_column=files.source.segment,
            probabilities=probabilities or {},
        )
        stream.start_review(terms, file)
        status = stream.status()
    stream.close()
    return status


def model_of_log(inputs: Inputs, flags: LogFlags) -> tuple[GatedEstimator, OutputStudy]:
    """Return a model that reads this log, and what was found in the log."""
    with rows_counted_from(1):
        study = read_output_study(inputs, flags, has_labels=False)
        model = ModelReference(
            logits=flags.logits,
            classes=study.classes,
            prediction=study.flags.prediction,
            confidence=study.flags.confidence,
        )
        outputs = study.outputs()
        for name in (study.source.answers or ()) if flags.confidence is None else ():
            outputs[name].checked(repr(name), None).refuse_two_readings(repr(name))
        settle(model, outputs)
    remember_source(model, replace(study.source, has_listed_classes=bool(flags.classes)))
    if study.source.answers:
        predictor_of(model).class_list.check_no_twins()
    return model, study


def _batches(files: ModelFiles, on_rows: Callable[[int], None] | None) -> Iterator[Rows]:
    n_rows = 0
    for batch in files.dataset.batches():
        with rows_counted_from(n_rows + 1):
            rows = files.rows(batch)
        n_rows += len(rows)
        if on_rows:
            on_rows(n_rows)
        yield rows
