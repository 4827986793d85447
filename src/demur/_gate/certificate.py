"""What a gate promises, and the counts behind it."""

from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

from demur._core.arrays import Floats
from demur._core.labels import ANY_OTHER
from demur._core.options import check_fraction
from demur._gate.guarantees import GUARANTEES, guarantees_of
from demur._gate.guarantees.base import percent
from demur._gate.risk_control import rows_to_certify
from demur._gate.spec import GateSpec

_PATTERNS_SHOWN = 8
_LINES_SHOWN = 12
_SEGMENTS_SHOWN = 20
OR_REVIEW = (
    "If the decisions can wait, a review (`demur review`, or Review) certifies the file itself, "
    "and needs no labels beforehand."
)
_ADVICE_SHOWN = 5


def rows_needed(
    max_error: float, *, confidence_level: float = 0.95, expected_error: float = 0.0
) -> int:
    """Return how many labelled rows it takes to certify `max_error`.

    With `expected_error=0` this is the exact minimum: that many rows, with no error. Otherwise
    it is enough for rows with that error rate to pass at least four times in five. If you expect
    to accept only a share of rows, give their error rate, and divide the answer by the share.

    Examples
    --------
    >>> rows_needed(0.01)
    299
    """
    check_fraction("max_error", max_error)
    check_fraction("confidence_level", confidence_level)
    if not 0 <= expected_error < max_error:
        raise ValueError(f"expected_error must be at least 0 and below max_error={max_error}.")
    return rows_to_certify(max_error, 1 - confidence_level, expected_error)


@dataclass(frozen=True)
class Certificate:
    """With probability `level`, every bound that was asked for holds. Print it for the words.

    Attributes
    ----------
    rows, accepted, errors : int
        Independent calibration rows, those accepted, and the errors among those. Where some rows
        are complete and others are not, these count the complete ones.
    bound, level : float
        `max_error`, which may be None, and `confidence_level`.
    threshold : float or dict
        The lowest accepted score of a complete row, infinite if none is accepted. With `by_class`
        or `max_miss`, one per predicted class. In a cascade, it is for rows that need no reference.
        A limit on a bounded class's own probability, which `note` tells of, comes on top.
    by_true_class : dict
        (accepted, errors) for each true class. These are counts, not guarantees. Of answers, the
        rare ones are counted together, as "any other".
    advice : str
        What it would take, if nothing (or nothing of some class) could be certified.
    by_class, max_miss, coverage, tolerate
        As given to `certify`; `max_miss` has a rate for each bounded class.
    min_confidence, floor_share : float
        The floor, and the share of calibration rows that it refers.
    unit : str
        What was counted: "rows" or "groups".
    patterns : list of dict
        If calibration rows lack views or models: `missing`, `rows`, `accepted` and `errors` of
        each pattern that they have.
    note : str
        What was done about copies and selective labels. For `ModelReference`, also which
        references `method="auto"` kept, and what each adds.
    id : str
        Names this certificate. Decisions carry it.
    max_referred : float or None
        If it was given, `bound` is the error that it earns.
    segments : list of dict
        Each `segment` with its `rows`, `accepted`, `errors`, whether it is `pooled`, and the
        `more_rows` that a bound of its own takes: None if no number would do. `threshold` is then
        a dict by segment.
    log_rows : int
        For a log, how many rows it had. `rows` is what they are worth.
    """

    rows: int
    accepted: int
    errors: int
    bound: float | None
    level: float
    threshold: float | dict[Any, float]
    by_true_class: dict[Any, tuple[int, int]]
    advice: str
    by_class: bool = False
    max_miss: dict[Any, float] = field(default_factory=dict)
    min_confidence: float = 0.0
    floor_share: float = 0.0
    coverage: float | None = None
    tolerate: int = 0
    unit: str = "rows"
    patterns: list[dict[str, Any]] = field(default_factory=list)
    note: str = ""
    id: str = field(default="", compare=False, repr=False)
    max_referred: float | None = None
    segments: list[dict[str, Any]] = field(default_factory=list)
    log_rows: int = 0

    @property
    def log_spacing(self) -> float:
        """How many rows of its log lay between nearly independent ones. 1 without a log."""
        n_rows = sum(pattern["rows"] for pattern in self.patterns) or self.rows
        return max(self.log_rows / max(n_rows, 1), 1)

    def __str__(self) -> str:
        counts = f"Calibration: {_counts(vars(self), self.unit)}"
        if self.advice and not self.accepted:
            lines = [
                shortened(self.advice),
                OR_REVIEW,
                f"It would have said: {promise(self)}",
                counts,
                *particulars(self),
                _other_patterns_accept(self),
            ]
        else:
            lines = [
                promise(self),
                counts,
                *_class_lines(self),
                *particulars(self),
                shortened(self.advice),
            ]
        return "\n".join(filter(None, [*lines, assumptions(self)]))


def _counts(counts: dict[str, Any], unit: str) -> str:
    return f"{counts['rows']} {unit}, {counts['accepted']} accepted, {_errors(counts['errors'])}."


def _errors(count: int) -> str:
    return "1 error" if count == 1 else f"{count} errors"


def _other_patterns_accept(certificate: Certificate) -> str:
    if not any(pattern["accepted"] for pattern in certificate.patterns):
        return ""
    return (
        "So complete rows are all referred. The promise does hold for the rows with something "
        "missing that are accepted above, since more calibration rows have what those have."
    )


def shortened(advice: str) -> str:
    lines = advice.splitlines()
    if len(lines) > _ADVICE_SHOWN:
        lines[_ADVICE_SHOWN:] = [f"And {len(lines) - _ADVICE_SHOWN} more like these."]
    return "\n".join(lines)


def _class_lines(certificate: Certificate) -> list[str]:
    classes = [
        (label, counts)
        for label, counts in certificate.by_true_class.items()
        if label != ANY_OTHER or (counts[0] and len(certificate.by_true_class) > 1)
    ]
    n_hidden = len(classes) - _LINES_SHOWN
    if n_hidden > 0:
        classes.sort(key=lambda item: -item[1][1])
    lines = [
        f"  true class {label}: {_errors(errors)} in {accepted} accepted"
        for label, (accepted, errors) in classes[:_LINES_SHOWN]
    ]
    if n_hidden > 0:
        lines.append(f"  and {n_hidden} classes with no more errors")
    return lines


def identified(certificate: Certificate, scores: Floats) -> Certificate:
    """Name a certificate. Some of its model's `scores` tell it from one with the same counts."""
    digest = blake2b(repr(certificate).encode() + scores.tobytes(), digest_size=6)
    return replace(certificate, id=f"c{digest.hexdigest()}")  # no spreadsheet takes it for a number


def spec_of(certificate: Certificate) -> GateSpec:
    has_budget = bool(certificate.max_referred)
    return GateSpec(
        max_error=None if has_budget else certificate.bound,
        confidence_level=certificate.level,
        by_class=certificate.by_class,
        max_miss=certificate.max_miss,
        tolerate=certificate.tolerate,
        max_referred=certificate.max_referred,
        earned=certificate.bound if has_budget else None,
    )


def promise(certificate: Certificate) -> str:
    spec = spec_of(certificate)
    n_classes = len(certificate.by_true_class)
    words = [text for kind in GUARANTEES for text in kind.words_for(kind.asked_by(spec), n_classes)]
    confidence = f"With {percent(certificate.level)} confidence"
    if certificate.segments:
        confidence += " for each segment by itself"
        words = [text.removesuffix(", overall") for text in words]
    return f"{confidence}, {'; and '.join(words)}."


def _segment_line(segment: dict[str, Any], unit: str) -> str:
    pooled = " (pooled)" if segment["pooled"] else ""
    line = f"Segment {segment['segment']}{pooled}: {_counts(segment, unit)}"
    if segment["more_rows"] is None:
        return f"{line} It takes a looser bound or a better model."
    if segment["more_rows"] > 0:
        return f"{line} A bound of its own takes about {segment['more_rows']} more."
    return line


def _segment_lines(certificate: Certificate) -> list[str]:
    segments = sorted(certificate.segments, key=lambda segment: -segment["rows"])
    lines = [_segment_line(segment, certificate.unit) for segment in segments[:_SEGMENTS_SHOWN]]
    if len(segments) > _SEGMENTS_SHOWN:
        lines.append(
            f"And {len(segments) - _SEGMENTS_SHOWN:,} smaller segments, which --json lists."
        )
    if n_pooled := sum(segment["pooled"] for segment in segments):
        lines.append(
            f"{n_pooled:,} small segments are pooled: the bound is for their rows together."
        )
    if len(segments) > 1:
        lines.append("Among many segments, the chance that some bound fails is higher.")
    return lines


def particulars(certificate: Certificate) -> list[str]:
    """Return sentences on the patterns of missing data, the floor and the shortlist."""
    lines = _segment_lines(certificate)
    unit = certificate.unit
    if certificate.max_referred and certificate.rows:
        every = certificate.patterns or [vars(certificate)]
        accepted, rows = (sum(counts[key] for counts in every) for key in ("accepted", "rows"))
        lines.append(f"It refers {1 - accepted / rows:.1%} of calibration {unit}.")
    for pattern in certificate.patterns[:_PATTERNS_SHOWN]:
        lacking = f"Without {', '.join(pattern['missing'])}" if pattern["missing"] else "Complete"
        lines.append(f"{lacking}: {_counts(pattern, unit)}")
    if certificate.accepted and not all(pattern["accepted"] for pattern in certificate.patterns):
        lines.append(f"Where none is accepted, the bound takes more {unit}, or the missing data.")
    if others := certificate.patterns[_PATTERNS_SHOWN:]:
        lines.append(f"{len(others)} rarer patterns: {sum(p['rows'] for p in others)} {unit}.")
    if certificate.min_confidence:
        lines.append(
            f"Floor: whatever the bound allows, a confidence below "
            f"{certificate.min_confidence:.1%} is referred, as it is in "
            f"{certificate.floor_share:.1%} of calibration {unit}."
        )
    if certificate.coverage:
        lines.append(
            f"The shortlist holds the true class in {percent(certificate.coverage)} of rows on "
            "average. That is a weaker promise, and says nothing of referred rows alone."
        )
    return lines + certificate.note.splitlines()


def assumptions(certificate: Certificate) -> str:
    unit = certificate.unit
    each = " It is for one random row of a new group." if unit == "groups" else ""
    beyond = guarantees_of(spec_of(certificate))[0].uncovered
    if certificate.log_rows:
        return (
            f"The log's {certificate.log_rows:,} rows were thinned to independent {unit}, by the "
            "memory of their errors, scores and classes. That is an estimate, and no proof. It "
            "assumes that the future is like this stretch of time, and does not cover "
            f"{beyond}.{each} For a bound that holds whatever comes, use the adaptive gate: "
            "adapt=True (--adapt)."
        )
    return (
        f"This assumes that new {unit} and the calibration {unit} are independent draws from one "
        f"distribution, and that nothing was fitted on the calibration {unit}.{each} It does not "
        f"cover {beyond} or drift."
    )
