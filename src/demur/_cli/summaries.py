"""Say what a batch's decisions were, what was quarantined, and what labels say of the bound."""

import warnings
from collections import Counter
from dataclasses import asdict
from typing import Any

from demur._cli.console import Summary
from demur._gate.assessment import drift_message
from demur._gate.certificate import assumptions, promise, shortened
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.guarantees.base import percent
from demur._gate.inspector import STRIDE
from demur._gate.tally import Tally
from demur._stream.quarantine import Event, told_events
from demur._stream.status import adaptive_lines

_LISTED, _EVENTS_TOLD = 8, 20


def _counted(counts: Counter[str]) -> str:
    shown = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_LISTED))
    return shown if len(counts) <= _LISTED else f"{shown}, and {len(counts) - _LISTED} more"


def _certified(model: GatedEstimator, tally: Tally) -> list[str]:
    advice = (certificate := model.certificate_).advice
    if tally.accepted:  # under the certificate of another pattern
        advice = advice.replace("every row is referred", "complete rows are referred")
    if advice and not tally.accepted:
        return [shortened(advice)]
    return [promise(certificate), shortened(advice), assumptions(certificate)]


def say_tally(
    summary: Summary,
    model: GatedEstimator,
    tally: Tally,
    drifted: list[str],
    adaptive: dict[str, Any] | None = None,
    is_refuted: bool = False,
) -> None:
    if tally.accepted is None:
        text = f"{tally.rows:,} rows. The model is not certified, so none is accepted or referred."
        summary.say(text, rows=tally.rows, accepted=None, share_accepted=None)
    else:
        share = tally.accepted / tally.rows
        if adaptive:
            promised, *more = adaptive_lines(adaptive)
        else:
            promised, *more = [""] if is_refuted else _certified(model, tally)
        lines = [
            f"Accepted {tally.accepted:,} of {tally.rows:,} rows ({share:.1%}). {promised}".strip(),
            f"Referred: {_counted(tally.referred)}." if tally.referred else "",
            *more,
        ]
        summary.say(
            "\n".join(filter(None, lines)),
            rows=tally.rows,
            accepted=tally.accepted,
            share_accepted=share,
            referred=dict(tally.referred),
        )
    if tally.repaired:
        summary.say(f"Repaired cells: {_counted(tally.repaired)}.", repaired=dict(tally.repaired))
    if health := predictor_of(model).scorer.health(tally):
        rows = [
            [
                view.view,
                "" if view.flagged_share is None else f"{view.flagged_share:.1%}",
                f"{view.missing_share:.1%}",
                view.verdict,
            ]
            for view in (
                sorted(health, key=lambda own: own.verdict == "healthy")
                if health[_LISTED:]
                else health
            )
        ]
        header = ["view", f"flagged (alpha {percent(model.alpha)})", "missing", "verdict"]
        summary.table(header, rows, alpha=model.alpha, views=[asdict(view) for view in health])
    say_drift(summary, drifted, bool(adaptive))


def say_drift(summary: Summary, drifted: list[str], adaptive: bool) -> None:
    summary.facts["drift"] = drifted
    if drifted and adaptive:
        summary.say(f"Drift in: {', '.join(drifted[:6])}. The adaptive bound holds all the same.")
    elif drifted:
        warnings.warn(f"Drift. {drift_message(drifted)}", stacklevel=1)


def say_events(
    summary: Summary, events: list[Event], status: dict[str, Any], rows_before: int = 0
) -> None:
    events = [e for e in events if e.last_row is None or e.last_row >= rows_before - 3 * STRIDE]
    lines = told_events(events) or ["Nothing was quarantined."]
    lines[_EVENTS_TOLD:] = [f"And {len(lines) - _EVENTS_TOLD:,} more, which --json lists."] * (
        len(lines) > _EVENTS_TOLD
    )
    if events and not status["adaptive"]:
        lines.append(
            "The bound does not cover the rows between a fault's start and its quarantine."
        )
    if events and rows_before:
        lines.append(
            f"Rows count from the start of the stream: this run began at {rows_before + 1:,}."
        )
    summary.say(
        "\n".join(lines),
        events=[asdict(event) for event in events],
        quarantined=status["quarantined"],
        quarantined_by_device=status["quarantined_by_device"],
    )


def say_audit(summary: Summary, audit: dict[str, Any] | None) -> None:
    if audit:
        lines = audit["lines"][:_LISTED]
        more = [f"And {left} more."] if (left := len(audit["lines"]) - _LISTED) > 0 else []
        summary.say("\n".join([audit["verdict"], *lines, *more, audit["basis"]]), audit=audit)
