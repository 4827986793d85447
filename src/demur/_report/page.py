"""Gather what the report says."""

import base64
import os
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Labels
from demur._core.checks import UNLABELLED, check_column
from demur._core.frames import paired
from demur._core.spelling import texts_of
from demur._gate.assessment import Assessment, columns_of
from demur._gate.certificate import Certificate
from demur._gate.estimator import GatedEstimator, read_for
from demur._gate.tally import Tally
from demur._gate.uneven import Search, categorical_columns
from demur._inputs.batch import Batch
from demur._report.labelled import Truth, audited, measured, uneven
from demur._report.rendering import render
from demur._report.stream_pages import write_status
from demur._stream.deciding import decide
from demur._stream.monitor import Monitor, begun
from demur._stream.options import Options
from demur._stream.quarantine import told_events
from demur._stream.stream import Memory, Present, Stream
from demur._stream.verdict import Verdict

_TITLE = "Which predictions to trust"
_LISTED_ROWS = 20
_THUMBNAILS = 200
_ROWS_TO_STUDY = 20


@dataclass(frozen=True)
class Found:
    """What the page says, for the terminal to say too."""

    result: Assessment
    overall: dict[str, Any] | None = None
    verdict: Verdict | None = None
    search: Search | None = None


def report(
    model: GatedEstimator | Monitor,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    path: str | os.PathLike[str],
    ids: ArrayLike | None = None,
    title: str = _TITLE,
    groups: ArrayLike | None = None,
    segment: ArrayLike | str | None = None,
) -> None:
    """Write one self-contained HTML page about a model's decisions on some rows.

    X is what `model.assess` takes. With labels `y`, the page starts with an audit of the bound,
    and shows measured errors. `ids` name the rows, which otherwise go by X's index or from 1.
    With `groups`, the audit counts one row of each. Given a Monitor, it shows what a copy of it
    would quarantine; or, with no X, the page of `demur status`.
    """
    monitor = model if isinstance(model, Monitor) else None
    estimator: Any = monitor.model if monitor else model
    if not isinstance(estimator, GatedEstimator):
        raise TypeError("report takes a MultiViewClassifier, a ModelReference or a Monitor.")
    if monitor and X is None:
        write_status(Path(path), begun(monitor))
        return
    predictor, rows = read_for(estimator, X)
    truth, roles = None, Batch.of(rows, {"groups": groups}).roles
    if y is not None:
        given = check_column("y", paired(y, rows.index, "y"), len(rows))
        truth = Truth.of(
            texts_of(given), predictor.scorer.classes, texts_of(roles["groups"]) if roles else None
        )
    if ids is not None:
        ids = check_column("ids", paired(ids, rows.index, "ids"), len(rows))
    elif rows.index is not None and not np.array_equal(rows.index, np.arange(len(rows))):
        ids = rows.index.to_numpy()
    stream = _trial_of(begun(monitor, X)) if monitor else None
    write_report(estimator, stream, X, truth, Path(path), ids, segment, {}, None, title)


def _trial_of(stream: Stream) -> Stream:
    if stream.now.memory.policy:
        raise ValueError(
            "What an adaptive gate accepts depends on when its labels come. Leave out X for the "
            "page of its status, or use `demur replay`."
        )
    return Stream(
        Options(), None, Present(stream.now.models, deepcopy(stream.now.lately), Memory())
    )


def write_report(
    model: GatedEstimator,
    stream: Stream | None,
    X: Any,
    truth: Truth | None,
    path: Path,
    ids: Any,
    segment: Any,
    other_columns: dict[str, Labels],
    device: Labels | None = None,
    title: str = _TITLE,
) -> Found:
    predictor, rows = read_for(model, X)
    numbers = predictor.segment_numbers(segment, X, rows)
    result = (
        decide(stream, X, segment=segment, device=device)
        if stream
        else predictor.assess(rows, numbers)
    )
    names = np.arange(1, len(result) + 1) if ids is None else ids
    classes, certificate = predictor.scorer.classes, predictor.certificate
    codes = truth.codes(classes, len(rows)) if truth else np.arange(0)
    studied = np.flatnonzero((codes != UNLABELLED) & (codes < len(classes)))
    studied = studied if len(studied) >= _ROWS_TO_STUDY else studied[:0]
    labelled = rows.take(studied), codes[studied], None if numbers is None else numbers[studied]
    extras = predictor.scorer.sections(predictor, result, *labelled)
    extras["alpha"] = model.get_params().get("alpha")
    if stream:
        extras["events"] = told_events(stream.events)
    if trained_on := predictor.fitted_among(rows):
        extras["trained_on"] = note = (
            f"{trained_on:,} of these rows are training rows. The model has seen them, so every "
            "figure here flatters it, and the bound says nothing about them."
        )
        warnings.warn(note, stacklevel=3)
    elif truth and certificate and certificate.bound and not certificate.segments:
        columns = other_columns | categorical_columns(predictor.scorer.schema, rows, X)
        extras["search"] = uneven(result, truth, certificate.bound, columns)
    extras["first"] = _rows_to_check(result, names, truth, _LISTED_ROWS)
    return _write(path, title, certificate, result, names, truth, extras)


def image_report(
    path: Path,
    certificate: Certificate,
    result: Assessment,
    names: Labels,
    truth: Truth | None,
    thumbnail: Callable[[int], bytes],
    problems: dict[str, str],
) -> Found:
    """`result`, `names` and `truth` cover the images that could be read."""
    referred = [row for row in _rows_to_check(result, names, truth, _THUMBNAILS) if row["why"]]
    for row in referred:
        row["picture"] = base64.b64encode(thumbnail(row["position"])).decode()
    extras = {"gallery": referred, "unreadable": problems}
    return _write(path, "Which images need a person", certificate, result, names, truth, extras)


def _rows_to_check(
    result: Assessment, names: Labels, truth: Truth | None, most: int
) -> list[dict[str, Any]]:
    accepted = np.zeros(len(result), dtype=bool) if result.accepted is None else result.accepted
    reasons = np.empty((len(result), 0)) if result.view_reason is None else result.view_reason
    label_of = dict(zip(truth.rows.tolist(), truth.labels, strict=True)) if truth else {}
    columns = columns_of(result) if len(result) else {}
    return [
        {
            "position": row,
            "name": names[row],
            "label": result.label[row],
            "confidence": result.confidence[row],
            "truth": label_of.get(row),
            "flags": [
                f"{view} ({reason})"
                for view, reason in zip(result.view_names or [], reasons[row], strict=True)
                if reason
            ],
            "why": columns["why_referred"][row] if "why_referred" in columns else "",
        }
        | {
            name: columns[name][row].split(";") if name in columns else []
            for name in ("shortlist", "repaired", "likeliest", "who_said_what")
        }
        for row in np.lexsort((result.score, accepted))[:most].tolist()
    ]


def _write(
    path: Path,
    title: str,
    certificate: Certificate | None,
    result: Assessment,
    names: Labels,
    truth: Truth | None,
    extras: dict[str, Any],
) -> Found:
    sections: dict[str, Any] = {"measured": None, "verdict": None} | extras
    if truth and len(truth.rows):
        sections["measured"] = measured(result, truth, certificate)
        if certificate and result.classes is not None and "trained_on" not in extras:
            sections |= audited(result, truth, certificate, names, in_order="events" in extras)
    render(
        "page.html",
        path,
        title=title,
        certificate=certificate,
        rows=len(result) + len(extras.get("unreadable", ())),
        tally=Tally.of(result),
        drift=result.drift,
        **sections,
    )
    overall = sections["measured"] and sections["measured"]["overall"]
    return Found(result, overall, sections["verdict"], extras.get("search"))
