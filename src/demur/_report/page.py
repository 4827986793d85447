"""Gather what the report says, and render it."""

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike
from scipy.stats import binom

from demur._core.arrays import Labels
from demur._core.atomic import replacing
from demur._core.checks import check_column, encode_labels
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate, percent
from demur._reference.estimator import ModelReference
from demur._report import charts, studies
from demur._views.classifier import MultiViewClassifier
from demur._views.health import Tally, view_health

_TITLE = "Which predictions to trust"
_LISTED_ROWS = 20
_THUMBNAILS = 200
_ROWS_TO_STUDY = 20


def report(
    model: MultiViewClassifier | ModelReference,
    X: Any,
    y: ArrayLike | None = None,
    *,
    path: str | os.PathLike[str],
    ids: ArrayLike | None = None,
    title: str = _TITLE,
) -> None:
    """Write one self-contained HTML page about a model's decisions on some rows.

    X is what `model.assess` takes. With labels `y`, the page also shows measured errors. `ids`
    name the rows, which are otherwise numbered from 1.
    """
    if not isinstance(model, MultiViewClassifier | ModelReference):
        raise TypeError("report takes a MultiViewClassifier or a ModelReference.")
    result = model._assess(model._extract(X) if isinstance(model, MultiViewClassifier) else X)
    report_on(result, model, X, y, Path(path), ids, title)


def report_on(
    result: Assessment,
    model: MultiViewClassifier | ModelReference,
    X: Any,
    y: ArrayLike | None,
    path: Path,
    ids: ArrayLike | None,
    title: str = _TITLE,
) -> None:
    """Like `report`, for a caller that has assessed X already."""
    names = np.arange(1, len(result) + 1) if ids is None else check_column("ids", ids, len(result))
    truth, extras = None, dict[str, Any]()
    if y is not None and isinstance(model, MultiViewClassifier):
        truth = model.classes_[encode_labels(y, model.classes_, len(result))]
        if len(result) >= _ROWS_TO_STUDY:
            extras["rehearsal"] = studies.rehearsal(model, model._extract(X), truth)
    elif y is not None:
        read, main = model._read(X, model._current())
        codes = encode_labels(y, read.classes, len(result))
        truth = read.classes[codes]
        if len(result) >= _ROWS_TO_STUDY:
            extras["rivals"] = studies.rival_methods(read, main, codes) | {"used": model.method}
    if result.view_reason is not None:
        strips = map(charts.health_strip, result.view_reason.T)
        extras["health"] = list(zip(view_health(model, Tally.of(result)), strips, strict=True))
        extras["alpha"] = model.alpha
    extras["first"] = _rows_to_check(result, names, truth, _LISTED_ROWS)
    _render(path, title, getattr(model, "certificate_", None), result, truth, extras)


def image_report(
    path: Path,
    certificate: Certificate,
    result: Assessment,
    names: Labels,
    truth: Labels | None,
    thumbnail: Callable[[int], bytes],
    unreadable: dict[str, str],
) -> None:
    """`result`, `names` and `truth` cover the images that could be read."""
    referred = [row for row in _rows_to_check(result, names, truth, _THUMBNAILS) if row["referred"]]
    for row in referred:
        row["picture"] = base64.b64encode(thumbnail(row["position"])).decode()
    extras = {"gallery": referred, "unreadable": unreadable}
    _render(path, "Which images need a person", certificate, result, truth, extras)


def _rows_to_check(
    result: Assessment, names: Labels, truth: Labels | None, most: int
) -> list[dict[str, Any]]:
    accepted = np.zeros(len(result), dtype=bool) if result.accepted is None else result.accepted
    reasons = np.empty((len(result), 0)) if result.view_reason is None else result.view_reason
    return [
        {
            "position": row,
            "name": names[row],
            "label": result.label[row],
            "confidence": result.confidence[row],
            "referred": not accepted[row],
            "truth": None if truth is None else truth[row],
            "flags": [
                f"{view} ({reason})"
                for view, reason in zip(result.view_names or [], reasons[row], strict=True)
                if reason
            ],
        }
        for row in np.lexsort((result.score, accepted))[:most]
    ]


def _measured(result: Assessment, truth: Labels, bound: float | None) -> dict[str, Any]:
    correct, overall = result.label == truth, studies.outcome(result, truth)
    chance = binom.sf(overall["errors"] - 1, overall["accepted"], bound or 1)
    return {
        "overall": overall,
        "beyond_chance": chance < 0.05,
        "curve": charts.risk_curve(result, correct, bound),
        "reliability": charts.reliability(result.confidence, correct),
        "by_class": {own: studies.outcome(result, truth, truth == own) for own in np.unique(truth)},
    }


def _share(value: float | None) -> str:
    if value is None or value != value:
        return "\N{EN DASH}"
    # Rounding must not turn "almost all" into "all", or "a few" into "none".
    return ">99.9%" if 0.999 < value < 1 else "<0.1%" if 0 < value < 0.001 else f"{value:.1%}"


def _render(
    path: Path,
    title: str,
    certificate: Certificate | None,
    result: Assessment,
    truth: Labels | None,
    extras: dict[str, Any],
) -> None:
    templates = Environment(
        loader=PackageLoader("demur._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"share": _share, "percent": percent, "thousands": "{:,}".format}
    bound = certificate.bound if certificate else None
    page = templates.get_template("page.html").render(
        title=title,
        certificate=certificate,
        rows=len(result) + len(extras.get("unreadable", ())),
        accepted=None if result.accepted is None else int(result.accepted.sum()),
        drift=result.drift,
        measured=None if truth is None or not len(result) else _measured(result, truth, bound),
        **extras,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
