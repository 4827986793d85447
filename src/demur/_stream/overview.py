"""A stream or a review as a manager asks about it. These are measurements, and read every row."""

from datetime import date, timedelta
from typing import Any

from demur._core.checks import listed
from demur._review.agreement import agreement_of
from demur._review.votes import Quorum
from demur._stream.estimate import ErrorEstimate
from demur._stream.ledger import Ledger
from demur._stream.reviewing import shares_in
from demur._stream.state import StreamState
from demur._stream.status import refutation
from demur._stream.vocabulary import Vocabulary

_DAYS = 14
_CONFUSIONS = 10
_TELLING = 0.1  # of the corrections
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
    vocabulary = Vocabulary.of(ledger)
    new_classes = vocabulary.new_classes
    overview = (
        _of_review(status["review"]) if status["review"] else _of_stream(state, ledger, status)
    )
    n_unlabelled = status["rows"] - status["labels"] - status["waiting"] - status["held"]
    overview |= {
        "labels_saved": min(n_unlabelled, status["decisions"].get("accepted", 0)),
        "days": _days(ledger),
        "corrections": sum(count for _, _, count in vocabulary.confusions),
        "confusions": [
            {"said": said, "truth": truth, "rows": count}
            for said, truth, count in vocabulary.confusions[:_CONFUSIONS]
        ],
        "new_classes": dict(new_classes.most_common()),
        "shares": review and shares_in(review, ledger),
        "agreement": agreement_of(
            ledger.votes.contested_histories(),
            Quorum(agree, vocabulary.class_list.is_free),
            review.terms.allowed_error if review else _bound_of(status),
        ),
    }
    if (overview["agreement"] or {}).get("needs_two") and overview["verdict"] != "missed":
        overview |= {"verdict": "labellers differ", "headline": _HEADLINES["labellers differ"]}
    return overview | {"next_steps": _next_steps(status, overview)}


def _of_review(review: dict[str, Any]) -> dict[str, Any]:
    verdict = "met" if review["met"] else "missed" if review["done"] else "unfinished"
    return {"verdict": verdict, "headline": _HEADLINES[verdict], "estimate": "", "error": None}


def _bound_of(status: dict[str, Any]) -> float | None:
    if status["adaptive"]:
        return float(status["adaptive"]["max_error"])
    bound: float | None = status["certificate"] and status["certificate"]["bound"]
    return bound


def _of_stream(state: StreamState, ledger: Ledger, status: dict[str, Any]) -> dict[str, Any]:
    bound = _bound_of(status)
    if status["adaptive"]:
        versions = [n for n in ledger.version_numbers() if ledger.version(n).adaptive]
    else:
        versions = [state.progress.version]
    error = ledger.audit_sums(versions)
    verdict = _verdict(error, bound, status)
    estimate = error.in_words(bound) if error else ""
    audits_needed = None
    if error and bound and verdict == "too early":
        audits_needed = error.audits_to_show(bound)
        estimate += f" {_what_it_takes(error, audits_needed)}"
    return {
        "verdict": verdict,
        "headline": _HEADLINES[verdict],
        "estimate": estimate,
        "error": error and error.facts | {"audits_needed": audits_needed},
    }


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
    decided, labelled = ({day: counts for day, *counts in rows} for rows in ledger.count_by_day())
    names = "rows", "accepted", "labels", "reviewers"
    return [
        {"day": (date(1970, 1, 1) + timedelta(day)).isoformat()}
        | dict(zip(names, [*decided.get(day, (0, 0)), *labelled.get(day, (0, 0))], strict=True))
        for day in sorted({*decided, *labelled})[-_DAYS:]
    ]


def _next_steps(status: dict[str, Any], overview: dict[str, Any]) -> list[str]:
    review = status["review"]
    steps = [refutation(status)]
    if overview["verdict"] == "labellers differ":
        steps.append(overview["agreement"]["statement"])
    if status["disputed"]:
        steps.append(f"Settle the {status['disputed']:,} rows on which people differ.")
    if review and review["done"] and not review["met"]:
        steps.append("Label some of the rows that were given up.")
    elif review and review["done"]:
        steps.append("Take the finished file: `demur export` writes it, with `final_label`.")
    elif status["waiting"]:
        steps.append(
            f"Label the {status['waiting']:,} rows that wait, in the inbox (`demur inbox`)."
        )
    if status["held"]:
        steps.append(f"Then send the {status['held']:,} held rows again.")
    new_classes = overview["new_classes"]
    share = sum(new_classes.values()) / max(overview["corrections"], 1)
    if share >= _TELLING:
        steps.append(
            f"Teach the model {len(new_classes):,} new classes, which are {share:.0%} of all "
            f"corrections: {listed(new_classes)}. `demur export --labelled` has their rows."
        )
    if status["quarantined"]:
        steps.append(f"Mend what is in quarantine: {listed(status['quarantined'])}.")
    if status["adaptive"]:
        steps.append(status["adaptive"]["why_few"])
    elif overview["verdict"] == "unmeasured" and not status["waiting"]:
        steps.append("Have some accepted rows labelled: give `--audit 0.1`.")
    elif status["drift"] or overview["verdict"] == "at risk":
        steps.append("The data may have drifted. Certify on recent rows, or go on with `--adapt`.")
    return list(filter(None, steps))
