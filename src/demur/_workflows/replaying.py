"""Run a labelled history as if live, with only the labels that would have been asked for."""

import warnings
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.atomic import check_output
from demur._core.spelling import texts_of
from demur._gate.estimator import GatedEstimator, predictor_of, read_for
from demur._inputs.batch import Cells
from demur._report.stream_pages import Replayed, write_replay
from demur._stream.adaptive import AUDIT
from demur._stream.deciding import decide
from demur._stream.handover import REFIT, check_refits
from demur._stream.labelling import label
from demur._stream.opening import opened
from demur._stream.options import Options
from demur._stream.refit import refit_if_due
from demur._stream.sampling import class_codes, note_strange_labels
from demur._stream.status import status_of
from demur._tables.inputs import Inputs
from demur._tables.labels import labelled
from demur._tables.roles import check_roles_found
from demur._workflows.for_model import Stage, as_input, load_fitted, open_for, rows_counted_from

_BATCH, _LARGEST_BATCH, _MOST_BATCHES = 20, 200, 1000
_REFIT_EVERY, _MOST_REFITS = 500, 20  # by default


@dataclass(frozen=True)
class History:
    cells: Cells
    labels: Labels  # as text
    lag: int = 0
    segment: Labels | None = None
    device: Labels | None = None

    @property
    def batch(self) -> int:
        return int(np.clip(len(self.cells) // _MOST_BATCHES, _BATCH, _LARGEST_BATCH))


def replay_files(
    path: Path, inputs: Inputs, output: Path, options: Options, lag: int, stage: Stage
) -> dict[str, Replayed]:
    check_output(output, [path, *inputs.files])
    dataset, source = open_for(
        model := load_fitted(path), inputs, ["id", "label", "segment", "device"]
    )
    check_roles_found(dataset.sheets, label=source.label)
    with rows_counted_from(1):
        rows = labelled(dataset.whole(), model.classes_.tolist())
        predictor, cells = read_for(model, as_input(model, rows, source))
        note_strange_labels(rows.texts["label"], model.classes_)
        if predictor.fitted_rows and predictor.fitted_among(cells):
            is_new = ~predictor.fitted_rows.holds(predictor.scorer.marks(cells))
            told = f"{(~is_new).sum():,} of these rows are training rows, which flatter the model"
            if not is_new.any():
                raise ValueError(f"{told}. Give rows that fit never saw.")
            warnings.warn(f"{told}. They are left out.", stacklevel=1)
            rows, cells = rows.take(np.flatnonzero(is_new)), cells.take(np.flatnonzero(is_new))
        runs = replay(
            model,
            history := History(
                cells, rows.texts["label"], lag, rows.texts.get("segment"), rows.texts.get("device")
            ),
            options,
            stage,
        )
    write_replay(output, runs, history.batch, lag)
    return runs


def replay(
    model: GatedEstimator, history: History, options: Options, stage: Stage
) -> dict[str, Replayed]:
    adaptive = replace(options, adapt=True, refit_every=None)
    every = options.refit_every or max(_REFIT_EVERY, len(history.cells) // _MOST_REFITS)
    ways = {"adaptive": adaptive, "refitted": replace(adaptive, refit_every=every)}
    if predictor_of(model).gate:
        # It goes on once it is refuted, to show what its errors would come to.
        frozen = Options(audit=options.audit or AUDIT, seed=options.seed, refer_if_refuted=False)
        ways = {"frozen": frozen} | ways
    try:
        check_refits(ways["refitted"], model)
    except ValueError as error:
        if options.refit_every:
            raise
        warnings.warn(f"No refitted run is shown. {error}", stacklevel=1)
        del ways["refitted"]
    runs = {}
    for name, way in ways.items():
        with warnings.catch_warnings(action="ignore"):
            runs[name] = _played(
                model, history, way, lambda done, name=name: stage(f"Replaying, {name}", done)
            )
    return runs


def _played(model: GatedEstimator, history: History, options: Options, tell: Any) -> Replayed:
    n_rows, pending = len(history.cells), deque[int]()
    accepted, wrong, asked = np.zeros((3, n_rows), dtype=bool)
    batch = history.batch if options.adapt else _LARGEST_BATCH * _BATCH  # labels change nothing
    with opened(None, model, options) as stream:
        for start in range(0, n_rows, batch):
            rows = slice(start, start + batch)
            segment, device = (
                None if c is None else c[rows] for c in (history.segment, history.device)
            )
            result = decide(stream, history.cells.take(rows), segment=segment, device=device)
            classes = np.asarray(result.classes)
            truth = class_codes(history.labels[rows], classes)
            accepted[rows] = result.accepted
            wrong[rows] = truth != class_codes(texts_of(result.label), classes)
            asked[rows] = ~accepted[rows] | result.audited
            pending.extend((start + np.flatnonzero(asked[rows])).tolist())
            due = []
            while pending and pending[0] + history.lag < stream.last_row:
                due.append(pending.popleft())
            label(stream, [str(row + 1) for row in due], history.labels[due].tolist())
            if stream.last_row < n_rows:
                refit_if_due(stream)
            tell(stream.last_row / n_rows)
        refits = [first for first, *_, cause in stream.needed_ledger().changes() if cause == REFIT]
        return Replayed(accepted, wrong, asked, status_of(stream), refits, options.refit_every)
