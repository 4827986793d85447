"""The parts of a summary that tell how a state stands. They need no model, and load at once."""

from typing import Any

from demur._cli.console import Summary
from demur._core.notes import warn
from demur._gate.assessment import drift_message
from demur._stream.verdict import lines_beside_estimate

_LISTED = 8


def say_audit(summary: Summary, audit: dict[str, Any] | None, has_estimate: bool = False) -> None:
    if audit:
        lines = (lines_beside_estimate(audit) if has_estimate else audit["lines"])[:_LISTED]
        more = [f"And {left} more."] if (left := len(audit["lines"]) - _LISTED) > 0 else []
        summary.say("\n".join([audit["verdict"], *lines, *more, audit["basis"]]), audit=audit)


def say_segments(summary: Summary, review: dict[str, Any] | None) -> None:
    if review and review["by_segment"] and review["met"]:
        rows = [
            [own["segment"], own["promise"], f"{own['unseen']:,}", f"{own['most']:,}"]
            for own in review["targets"]
        ]
        summary.table(["segment", "promise", "rows that nobody saw", "faults, at most"], rows)


def say_shares(summary: Summary, shares: dict[str, dict[str, Any]] | None) -> None:
    if not shares or all(own["precision"] is None for own in shares.values()):
        return
    summary.say("Each class's share of the file. These are measurements, with 95% intervals.")
    rows = [
        [
            name,
            f"{own['share']:.1%} ({own['low']:.1%} to {own['high']:.1%})",
            f"{own['counted']:.1%}",
            *("" if own[key] is None else f"{own[key]:.0%}" for key in ("precision", "recall")),
        ]
        for name, own in shares.items()
    ]
    summary.table(["class", "estimated", "plain count", "model's precision", "recall"], rows)


def say_agreement(summary: Summary, agreement: dict[str, Any] | None) -> None:
    if not agreement:
        return
    summary.say(agreement["statement"])
    for kind in ("labeller", "class"):
        rows = [
            [
                name,
                f"{own['rows']:,}",
                f"{own['share']:.1%} ({own['low']:.0%} to {own['high']:.0%})",
            ]
            for name, own in agreement[f"by_{kind}"].items()
        ]
        if rows:
            summary.table([kind, "rows with two votes", "both the same"], rows)


def say_drift(summary: Summary, drifted: list[str], adaptive: bool) -> None:
    summary.facts["drift"] = drifted
    if drifted and adaptive:
        summary.say(f"Drift in: {', '.join(drifted[:6])}. The adaptive bound holds all the same.")
    elif drifted:
        warn(f"Drift. {drift_message(drifted)}")
