"""Gather what the report says."""

import base64
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Labels
from demur._core.checks import check_column
from demur._core.frames import paired
from demur._core.labels import UNLABELLED
from demur._core.notes import warn
from demur._core.spelling import texts_of
from demur._data.outputs import OutputRows
from demur._data.rows import Rows
from demur._data.view_layout import ViewRows
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.estimator import GatedEstimator, read_for
from demur._gate.predictor import Predictor
from demur._reference.output_scorer import OutputScorer
from demur._reference.scorer import ReferenceScorer
from demur._reports.evaluation import Evaluation, page_of
from demur._reports.labelled import Truth, audited, errors_by_subgroup, measured
from demur._reports.reference_sections import other_cuts, rival_methods
from demur._reports.rehearsal import rehearsal
from demur._reports.rendering import render, write_page
from demur._reports.stream_pages import write_status
from demur._reports.subgroup_errors import SubgroupErrors, categorical_columns, text_columns_of
from demur._reports.tally import Tally, health_strip, view_health
from demur._stream.monitor import Monitor, stream_of
from demur._stream.quarantine import told_events
from demur._stream.stream import Stream
from demur._stream.verdict import Verdict
from demur._views.scorer import ViewScorer

_TITLE = "Which predictions to trust"
_LISTED_ROWS = 20
_THUMBNAILS = 200
_ROWS_TO_STUDY = 20


@dataclass(frozen=True)
class ReportFacts:
    """What the page says, for the terminal to say too."""

    result: Assessment
    overall: dict[str, Any] | None = None
    verdict: Verdict | None = None
    search: SubgroupErrors | None = None


def report(
    model: GatedEstimator | Monitor | Evaluation,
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
    would quarantine; or, with no X, the page of `demur status`. Given what `evaluate` returned, and
    no X, it writes the page of `demur evaluate`.
    """
    if isinstance(model, Evaluation):
        if X is not None or y is not None:
            raise ValueError("An Evaluation holds its own rows: give report only the path.")
        write_page(Path(path), page_of(model) if title == _TITLE else page_of(model, title))
        return
    monitor = model if isinstance(model, Monitor) else None
    estimator: Any = monitor.model if monitor else model
    if not isinstance(estimator, GatedEstimator):
        raise TypeError(
            "report takes a MultiViewClassifier, a ModelReference or a Monitor; or an Evaluation."
        )
    if monitor and X is None:
        write_status(Path(path), stream_of(monitor))
        return
    predictor, rows = read_for(estimator, X)
    rows = rows.with_roles(X, ids=ids, groups=groups, segment=segment)
    if (
        ids is None
        and rows.index is not None
        and not np.array_equal(rows.index, np.arange(len(rows)))
    ):
        rows = replace(rows, id=rows.index.to_numpy())
    truth = None
    if y is not None:
        labels = check_column("y", paired(y, rows.index, "y"), len(rows))
        truth = Truth.of(
            texts_of(labels),
            predictor,
            None if rows.group is None else texts_of(rows.group),
        )
    trial = stream_of(monitor, X).trial() if monitor else None
    write_report(
        Path(path),
        estimator,
        predictor=predictor,
        rows=rows,
        truth=truth,
        stream=trial,
        other_columns=text_columns_of(X),
        title=title,
    )


def write_report(
    path: Path,
    model: GatedEstimator,
    predictor: Predictor,
    rows: Rows,
    truth: Truth | None,
    stream: Stream | None,
    other_columns: dict[str, Labels],
    title: str = _TITLE,
) -> ReportFacts:
    """Decide the rows, write the page, and return what was found.

    A `stream` decides them in order. `other_columns` define subgroups.
    """
    rows = predictor.with_segment_numbers(rows)
    extras: dict[str, Any] = {"alpha": getattr(model, "alpha", None)}
    extras["recording"] = predictor.source and predictor.source.recording
    if stream:
        result = stream.decide(stream.read(rows))
        extras["in_order"] = True
        if stream.can_quarantine:
            extras["events"] = told_events(stream.events())
    else:
        result = predictor.assess(rows)
    truth = truth and truth.spelt_as_in(result)
    extras |= _model_sections(predictor, result, rows, truth)

    certificate = predictor.certificate
    if n_trained_on := predictor.fitted_among(rows):
        extras["trained_on"] = (
            f"{n_trained_on:,} of these rows are training rows. The model has seen them, so every "
            "figure here flatters it, and the bound says nothing about them."
        )
        warn(extras["trained_on"], stacklevel=3)
    elif truth and certificate and certificate.bound and not certificate.segments:
        columns = categorical_columns(predictor.scorer.layout, rows, other_columns)
        extras["search"] = errors_by_subgroup(result, truth, certificate.bound, columns)
    names = np.arange(1, len(result) + 1) if rows.id is None else rows.id
    extras["first"] = _rows_to_check(result, names, truth, _LISTED_ROWS)
    return _write(
        path, title, certificate=certificate, result=result, names=names, truth=truth, extras=extras
    )


def _model_sections(
    predictor: Predictor, result: Assessment, rows: Rows, truth: Truth | None
) -> dict[str, Any]:
    """Return the sections that only views have, or only reference models."""
    scorer = predictor.scorer
    codes = truth.codes(result)[1] if truth else np.arange(0)
    known = np.flatnonzero((codes != UNLABELLED) & (codes < len(scorer.classes)))
    can_study = len(known) >= _ROWS_TO_STUDY
    sections: dict[str, Any] = {}
    if isinstance(scorer, ViewScorer) and isinstance(rows, ViewRows):
        quarantined = np.asarray(result.view_quarantined).T
        strips = map(health_strip, np.asarray(result.view_reason).T, quarantined)
        health = view_health(scorer, Tally.of(result))
        sections["health"] = list(zip(health, strips, quarantined.mean(axis=1), strict=True))
        if can_study:
            sections["rehearsal"] = rehearsal(
                predictor, scorer.encoded, rows.take(known), scorer.classes[codes[known]]
            )
    elif isinstance(scorer, ReferenceScorer):
        sections |= other_cuts(scorer, predictor.gate)
        if can_study and isinstance(scorer, OutputScorer) and isinstance(rows, OutputRows):
            sections |= rival_methods(scorer, rows.take(known), codes[known])
    return sections


def image_report(
    path: Path,
    certificate: Certificate,
    result: Assessment,
    names: Labels,
    truth: Truth | None,
    thumbnail: Callable[[int], bytes],
    problems: dict[str, str],
) -> ReportFacts:
    """Write the page for a set of images.

    `result`, `names` and `truth` cover the images that could be read.
    """
    referred = [row for row in _rows_to_check(result, names, truth, _THUMBNAILS) if row["why"]]
    for row in referred:
        row["picture"] = base64.b64encode(thumbnail(row["position"])).decode()
    extras = {"gallery": referred, "unreadable": problems}
    return _write(
        path,
        "Which images need a person",
        certificate=certificate,
        result=result,
        names=names,
        truth=truth,
        extras=extras,
    )


def _rows_to_check(
    result: Assessment, names: Labels, truth: Truth | None, most: int
) -> list[dict[str, Any]]:
    """Return up to `most` rows for the page: referred ones first, lowest score first."""
    accepted = np.zeros(len(result), dtype=bool) if result.accepted is None else result.accepted
    reasons = np.empty((len(result), 0)) if result.view_reason is None else result.view_reason
    label_of = dict(zip(truth.rows.tolist(), truth.labels, strict=True)) if truth else {}
    columns = result.columns() if len(result) else {}
    return [
        {
            "position": row,
            "name": names[row],
            "label": result.label[row],
            "confidence": result.confidence[row],
            "is_probability": not np.isnan(result.uncertainty[row]),
            "truth": label_of.get(row),
            "flags": [
                f"{view} ({reason})"
                for view, reason in zip(result.view_names or [], reasons[row], strict=True)
                if reason
            ],
            "why": columns["why_referred"][row] if "why_referred" in columns else "",
        }
        | {
            name: columns[name][row].split(";") if name in columns else [""]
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
) -> ReportFacts:
    sections: dict[str, Any] = {"measured": None, "verdict": None} | extras
    if truth and len(truth.rows):
        sections["measured"] = measured(result, truth, certificate)
        if certificate and "trained_on" not in extras:
            sections |= audited(result, truth, certificate, names, in_order="in_order" in extras)
    render(
        "page.html",
        path,
        title=title,
        certificate=certificate,
        rows=len(result) + len(extras.get("unreadable", ())),
        tally=Tally.of(result),
        drift=result.drift,
        has_shortlist=result.shortlisted is not None,
        **sections,
    )
    overall = sections["measured"] and sections["measured"]["overall"]
    return ReportFacts(result, overall, sections["verdict"], extras.get("search"))
