"""What whoever answers for a stream or a review should do next."""

from typing import Any, NamedTuple

from demur._core.checks import listed
from demur._stream.status import refutation

_TELLING = 0.1  # of the corrections


class Step(NamedTuple):
    words: str
    command: str = ""  # how it is done on the command line
    link: tuple[str, str] | None = None  # in the inbox, in place of that: its address and words

    def __str__(self) -> str:
        return f"{self.words} {self.command}".strip()


def next_steps(status: dict[str, Any], overview: dict[str, Any]) -> list[Step]:
    """Return the steps, the most pressing first. Every verdict but a good one has some."""
    steps = [Step(refutation(status))]
    if overview["verdict"] == "labellers differ":
        steps.append(Step(overview["agreement"]["statement"]))
    steps += _labelling(status)
    new_classes = overview["new_classes"]
    share = sum(new_classes.values()) / max(overview["corrections"], 1)
    if share >= _TELLING:
        words = (
            f"Teach the model {len(new_classes):,} new classes, which are {share:.0%} of all "
            f"corrections: {listed(new_classes)}."
        )
        steps.append(Step(words, "`demur export --labelled` has their rows."))
    if status["quarantined"]:
        steps.append(Step(f"Mend what is in quarantine: {listed(status['quarantined'])}."))
    if not status["review"]:
        steps.append(Step(_for_the_target(status, overview)))
    return [step for step in steps if step.words]


def _labelling(status: dict[str, Any]) -> list[Step]:
    review = status["review"]
    steps = []
    if status["disputed"]:
        words = f"Settle the {status['disputed']:,} rows on which people differ."
        steps.append(Step(words, link=("#disputes", "See your disputes")))
    if review and review["done"] and not review["met"]:
        words = f"Label some of the {review['given_up']:,} rows that were given up."
        steps.append(Step(words, link=("#mine", "See your labels")))
    elif review and review["done"]:
        command = "`demur export` writes it, with `final_label`."
        steps.append(
            Step("Take the finished file.", command, ("inbox/finished.csv", "Download it"))
        )
    elif status["waiting"]:
        words = f"Label the {status['waiting']:,} rows that wait."
        steps.append(Step(words, "`demur inbox` shows them.", ("#label", "Start labelling")))
    if status["held"]:
        steps.append(Step(f"Then send the {status['held']:,} held rows again."))
    return steps


def _for_the_target(status: dict[str, Any], overview: dict[str, Any]) -> str:
    """Say what would bring a stream's error within its target, or show that it is."""
    verdict = overview["verdict"]
    is_too_high = verdict in ("at risk", "missed") and not refutation(status)
    if status["adaptive"] and is_too_high:
        return (
            "The audits show more errors than the target. The gate makes up for them by referring "
            "more rows: go on labelling, and mend the model's data, refit it or swap it. "
            f"{status['adaptive']['why_few']}"
        ).strip()
    if status["adaptive"] and status["adaptive"]["why_few"]:
        return str(status["adaptive"]["why_few"])
    if not (status["adaptive"] or status["certificate"]):
        return "Certify the model (`demur certify`) and swap it in, so that it accepts rows."
    if not status["adaptive"] and verdict == "unmeasured" and not status["waiting"]:
        return "Have some accepted rows labelled: give `--audit 0.1`."
    if not (status["adaptive"] or status["drift"]) and is_too_high and verdict == "at risk":
        return (
            "So few audits may show too many errors by chance: go on labelling. If that lasts, "
            "certify on recent rows, or go on with `--adapt`."
        )
    if not status["adaptive"] and (status["drift"] or is_too_high):
        return "The data may have drifted. Certify on recent rows, or go on with `--adapt`."
    if verdict == "too early" and overview["error"]["unknown"] and status["given_up"]:
        return "Label the audits that were given up, since each may count as an error."
    if verdict in ("too early", "unmeasured") and not status["waiting"]:
        return "Send more rows, and label their audits as they come."
    return ""
