"""A stream or a review as a manager asks about it. These are measurements, and read every row."""

from datetime import date, timedelta
from typing import Any

from demur._review.agreement import agreement_of
from demur._review.votes import Quorum
from demur._stream.confusions import ClassConfusions
from demur._stream.estimate import ErrorEstimate
from demur._stream.ledger import Ledger
from demur._stream.next_steps import next_steps
from demur._stream.reviewing import shares_in
from demur._stream.state import StreamState

_DAYS = 14
_CONFUSIONS = 10
_FOR_PEOPLE = ("labels", "given_up", "waiting", "held")
_HEADLINES = {
    "met": "The target is met.",
    "too early": "It is too early to tell whether the target is met.",
    "unrefuted": "No promise is refuted so far.",
    "at risk": "The target is at risk.",
    "labellers differ": "The target cannot be met by one label each.",
    "missed": "The target is not met.",
    "unmeasured": "Nobody has measured the error yet.",
    "unfinished": "The review is not done.",
}


def overview_of(
    state: StreamState, ledger: Ledger, status: dict[str, Any], agree: int
) -> dict[str, Any]:
    review = state.progress.review
    confused = ClassConfusions.of(ledger)
    new_classes = confused.new_classes
    overview = (
        _of_review(status["review"]) if status["review"] else _of_stream(state, ledger, status)
    )
    n_unlabelled = status["rows"] - sum(status[key] for key in _FOR_PEOPLE)
    overview |= {
        "labels_saved": min(n_unlabelled, status["decisions"].get("accepted", 0)),
        "days": _days(ledger),
        "corrections": sum(count for _, _, count in confused.pairs),
        "confusions": [
            {"said": said, "truth": truth, "rows": count}
            for said, truth, count in confused.pairs[:_CONFUSIONS]
        ],
        "new_classes": dict(new_classes.most_common()),
        "shares": review and shares_in(review, ledger),
        "agreement": agreement_of(
            ledger.votes.histories_of_several(),
            Quorum(agree, confused.class_list.is_free),
            review.terms.allowed_error if review else bound_of(status),
        ),
    }
    if (overview["agreement"] or {}).get("needs_two") and overview["verdict"] != "missed":
        overview |= {"verdict": "labellers differ", "headline": _HEADLINES["labellers differ"]}
    return overview | {"next_steps": list(map(str, next_steps(status, overview)))}


def _of_review(review: dict[str, Any]) -> dict[str, Any]:
    verdict = "met" if review["met"] else "missed" if review["done"] else "unfinished"
    return {"verdict": verdict, "headline": _HEADLINES[verdict], "estimate": "", "error": None}


def bound_of(status: dict[str, Any]) -> float | None:
    if status["adaptive"]:
        return float(status["adaptive"]["max_error"])
    bound: float | None = status["certificate"] and status["certificate"]["bound"]
    return bound


def _of_stream(state: StreamState, ledger: Ledger, status: dict[str, Any]) -> dict[str, Any]:
    bound = bound_of(status)
    if status["adaptive"]:
        versions = [n for n in ledger.version_numbers() if ledger.version(n).adaptive]
    else:
        versions = [state.progress.version]
    error = ledger.error_estimate(versions)
    verdict = _verdict(error, bound, status)
    estimate = error.in_words(bound) if error else ""
    audits_needed = None
    if error and bound and verdict == "too early":
        audits_needed = error.audits_to_show(bound)
        estimate += f" {_what_it_takes(error, audits_needed)}"
    headline = _HEADLINES[verdict]
    if earlier := _earlier_audits(ledger, versions):
        estimate += f" Before the last change of model or gate: {earlier.in_words(None)}"
        if verdict == "unmeasured":
            headline = "Nobody has measured the error since the model or the gate changed."
    return {
        "verdict": verdict,
        "headline": headline,
        "estimate": estimate.strip(),
        "error": error and error.facts | {"audits_needed": audits_needed},
    }


def _earlier_audits(ledger: Ledger, versions: list[int]) -> ErrorEstimate | None:
    """Sum up the audits of other versions, whose rows were accepted under another promise."""
    others = [number for number in ledger.version_numbers() if number not in versions]
    return ledger.error_estimate(others) if others else None


def _verdict(error: ErrorEstimate | None, bound: float | None, status: dict[str, Any]) -> str:
    if status["audit"] and status["audit"]["broken"]:
        return "missed"
    if not error:
        return "unmeasured"
    if not bound:
        return "unrefuted"
    if error.low > bound:
        return "missed"
    if error.share_wrong > bound:
        return "at risk"
    if error.high > bound:
        return "too early"
    # The error over all rows does not show a promise for a class, a segment or a view.
    certificate = status["certificate"] or {}
    has_others = any(map(certificate.get, ("by_class", "segments", "max_miss", "tolerate")))
    return "unrefuted" if has_others else "met"


def _what_it_takes(error: ErrorEstimate, audits_needed: int | None) -> str:
    if audits_needed is not None:
        return f"To tell takes about {audits_needed:,} more audits, if they go like these."
    if error.n_unknown:
        return "More audits cannot tell while so many lack a label: label those."
    return "The error is so near the target that more audits will hardly tell."


def _days(ledger: Ledger) -> list[dict[str, Any]]:
    decided, labelled, people = ledger.count_by_day()
    rows = {day: n_rows for day, n_rows, _ in decided}
    accepted = {day: n_accepted for day, _, n_accepted in decided}
    counts = {
        "rows": rows,
        "accepted": accepted,
        "labels": dict(labelled),
        "reviewers": dict(people),
    }
    days = sorted({day for by_day in counts.values() for day in by_day})
    return [
        {"day": (date(1970, 1, 1) + timedelta(day)).isoformat()}
        | {name: by_day.get(day, 0) for name, by_day in counts.items()}
        for day in days[-_DAYS:]
    ]
