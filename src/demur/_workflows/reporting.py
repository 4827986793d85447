"""Write the page about a model's decisions on some files."""

from pathlib import Path

import numpy as np

from demur._core.atomic import check_output
from demur._gate.estimator import GatedEstimator
from demur._report.page import Found, Truth, write_report
from demur._stream.monitor import Monitor, stream_of
from demur._stream.stream import Stream
from demur._tables.inputs import Inputs
from demur._tables.labels import has_label
from demur._workflows.for_model import as_input, load_fitted, open_for, rows_counted_from


def report_files(
    path: Path, inputs: Inputs, output: Path, in_order: bool
) -> tuple[GatedEstimator, Stream | None, Found]:
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    dataset, source = open_for(model, inputs, ["id", "label", "group"])
    stream = stream_of(Monitor(model)) if in_order else None
    with rows_counted_from(1):
        rows, truth, classes = dataset.whole(), None, model.classes_
        if (labels := rows.texts.get("label")) is not None and (
            known := has_label(labels, classes.tolist())
        ).any():
            truth = Truth.of(np.where(known, labels, ""), classes, rows.texts.get("group"))
        X = as_input(model, rows, source)
        return model, stream, write_report(model, stream, X, truth, output, rows.texts.get("id"))
