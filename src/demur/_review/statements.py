"""What a review says of itself: its certificate, what stands in its way, and its facts."""

import math
from typing import Any

from demur._gate.guarantees.base import percent
from demur._review.progress import ReviewProgress

_TELLING_LABELS = 10  # of which none is the model's answer


def facts_of(review: ReviewProgress) -> dict[str, Any]:
    terms = review.terms
    return {
        "max_error": terms.max_error,
        "min_accuracy": terms.min_accuracy,
        "max_miss": {",".join(classes): rate for classes, rate in terms.max_miss.items()},
        "by_segment": terms.by_segment,
        "level": terms.level,
        "agree": terms.agree,
        "rows": review.rows,
        "labelled": review.labelled,
        "given_up": review.given_up,
        "waiting": review.waiting,
        "labels_left": review.labels_left,
        "labels_range": list(review.labels_range),
        "round": review.n_rounds,
        "done": review.is_done,
        "met": review.is_met,
        "accepted": review.accepted,
        "most_wrong": review.most_wrong,
        "targets": [
            {
                "promise": terms.promises[tally.promise].in_words,
                "segment": tally.segment or None,
                "unseen": tally.unseen,
                "most": tally.most_faults,
                "met": tally.is_met,
            }
            for tally in review.tallies
        ],
        "statement": statement_of(review),
    }


def statement_of(review: ReviewProgress) -> str:
    """Return its certificate, or else why it has none."""
    if not review.is_done:
        return _unfinished(review)
    return _certificate(review) if review.is_met else _failure(review)


def _unfinished(review: ReviewProgress) -> str:
    for_whom = f" until {review.terms.agree} people agree" if review.terms.agree > 1 else ""
    state = "settled" if review.terms.agree > 1 else "labelled"
    words = (
        f"The review of {review.rows:,} rows is not done, and certifies nothing yet. "
        f"{review.labelled:,} are {state} and {review.waiting:,} wait{for_whom}."
    )
    if review.asked_again or review.has_given_up_too_many:
        return f"{words} {obstacle_of(review)}"
    fewest, most = review.labels_range
    needed = f"{fewest:,} to {most:,}" if fewest < most else f"{most:,}"
    guess = "By a first guess, it" if review.n_rounds == 1 else "It"
    expected = f"{guess} expects to need {needed} more labels."
    if review.terms.max_miss and review.n_rounds == 1:
        expected += " A rare class is costly: only a large sample shows that few are missed."
    return " ".join(filter(None, [words, expected, obstacle_of(review)]))


def obstacle_of(review: ReviewProgress) -> str:
    """Say what keeps an unfinished review from its promise, or from saving labels, if anything."""
    target = review.terms.in_words
    if review.is_done:
        return ""
    if review.asked_again:
        return (
            f"{review.asked_again:,} rows were given up, which is too many for {target}. So they "
            "are asked for once more. The more of them get a label, the fewer others need one."
        )
    if review.has_given_up_too_many:
        return (
            f"{review.given_up:,} were given up, so the promise cannot be met as it stands: that "
            f"is too many for {target}. They will be asked for once more when no other row "
            "waits."
        )
    if not review.is_futile:
        return ""
    if review.wrong >= _TELLING_LABELS and not review.right:
        return (
            "No label so far is the model's answer, so the two may use different words for "
            "the classes. If so, label again in the model's words, or start anew from a log "
            "in those of the labels."
        )
    words = (
        f"For {target}, this model will save few labels or none. That would take a better "
        "model, a looser promise or a larger file."
    )
    if not (review.given_up and (review.terms.min_accuracy or review.terms.max_miss)):
        return words
    counted = f"The {review.given_up:,} rows that were given up count against {target}."
    if review.terms.max_miss or review.given_up > review.terms.allowed_error * review.rows / 2:
        return f"{counted} Few labels will be saved unless some of those get one."
    return words


def _failure(review: ReviewProgress) -> str:
    return (
        f"Of {review.rows:,} rows, {review.labelled:,} were labelled and {review.given_up:,} were "
        f"given up, so it cannot have {review.terms.in_words}, and no row keeps the model's "
        "label unseen. To go on, label some of the given-up rows."
    )


def _certificate(review: ReviewProgress) -> str:
    terms = review.terms
    words = f"Of {review.rows:,} rows, {review.labelled:,} were labelled"
    if review.given_up:
        words += f", {review.given_up:,} were given up and have no label,"
    if not review.unseen:
        return f"{words} and none keeps the model's label unseen. {terms.assumption}"
    words += f" and {review.unseen:,} keep the model's label"
    confidence = f"with {percent(terms.level)} confidence"
    if terms.by_segment:
        n_segments = len(review.tallies) // len(terms.promises)
        targets = " and ".join(promise.in_words for promise in terms.promises)
        each = f"Each of the {n_segments:,} segments has, {confidence} of its own, {targets}"
        return f"{words}. {each.replace('the finished file', 'its rows')}. {terms.assumption}"
    conclusions = (terms.promises[t.promise].conclusion(t.most_faults) for t in review.tallies)
    return f"{words}; {confidence} {'; and '.join(conclusions)}. {terms.assumption}"


def statement_without(review: ReviewProgress, n_erased: int) -> str:
    """Say what holds of the finished file once some of its rows are erased."""
    if not (n_erased and review.is_met):
        return statement_of(review)
    n_left = review.rows - n_erased
    n_imperfect = min((review.most_wrong or 0) + review.given_up, n_left)
    least = math.floor(1000 * (1 - n_imperfect / n_left)) / 1000
    return (
        f"{n_erased:,} of the review's {review.rows:,} rows were erased, so its certificate is "
        f"not of this file. With {percent(review.terms.level)} confidence at most "
        f"{n_imperfect:,} of the {n_left:,} rows that are left are wrong or lack a label, so "
        f"at least {percent(least)} are right. {review.terms.assumption}"
    )
