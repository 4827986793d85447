"""Say what a batch's decisions were, what was quarantined, and what labels say of the bound."""

import warnings
from collections import Counter
from dataclasses import asdict

from demur._cli.console import Summary
from demur._gate.assessment import drift_message
from demur._gate.certificate import assumptions, promise
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.guarantees.base import percent
from demur._gate.inspector import STRIDE
from demur._gate.tally import Tally
from demur._stream.monitor import Monitor
from demur._stream.quarantine import told_events
from demur._stream.verdict import Verdict

_LISTED = 8


def _counted(counts: Counter[str]) -> str:
    shown = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_LISTED))
    return shown if len(counts) <= _LISTED else f"{shown}, and {len(counts) - _LISTED} more"


def say_tally(summary: Summary, model: GatedEstimator, tally: Tally, drifted: list[str]) -> None:
    if tally.accepted is None:
        text = f"{tally.rows:,} rows. The model is not certified, so none is accepted or referred."
        summary.say(text, rows=tally.rows, accepted=None, share_accepted=None)
    else:
        share, certificate = tally.accepted / tally.rows, model.certificate_
        advice = certificate.advice
        if tally.accepted:  # under the certificate of another pattern
            advice = advice.replace("every row is referred", "complete rows are referred")
        lines = [
            f"Accepted {tally.accepted:,} of {tally.rows:,} rows ({share:.1%}). "
            + promise(certificate),
            f"Referred: {_counted(tally.referred)}." if tally.referred else "",
            advice,
            assumptions(certificate),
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
            for view in health
        ]
        header = ["view", f"flagged (alpha {percent(model.alpha)})", "missing", "verdict"]
        summary.table(header, rows, alpha=model.alpha, views=[asdict(view) for view in health])
    summary.facts["drift"] = drifted
    if drifted:
        warnings.warn(f"Drift. {drift_message(drifted)}", stacklevel=1)


def say_events(summary: Summary, monitor: Monitor, rows_before: int) -> None:
    events = [
        e for e in monitor.events_ if e.last_row is None or e.last_row >= rows_before - 3 * STRIDE
    ]
    lines = told_events(events) or ["Nothing was quarantined."]
    if events:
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
        quarantined=monitor.quarantined_,
    )


def say_verdict(summary: Summary, verdict: Verdict, basis: str) -> None:
    text = "\n".join(filter(None, [verdict.headline, *verdict.lines, basis]))
    summary.say(text, audit=verdict.facts | {"basis": basis})
