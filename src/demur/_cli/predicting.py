"""What `demur predict`, `status` and `replay` say."""

from pathlib import Path
from typing import Any

from demur._cli.console import Summary
from demur._cli.summaries import say_audit, say_drift, say_events, say_tally
from demur._report.stream_pages import Replayed
from demur._stream.quarantine import Event, told_events
from demur._stream.status import adaptive_lines, refutation
from demur._workflows.predicting import Predicted


def say_predicted(summary: Summary, done: Predicted, marks: bool, output: Path) -> None:
    assert done.tally is not None
    status = done.status or {}
    if refuted := refutation(status) if status else "":
        summary.say(refuted, stopped=status["stopped"])
    say_tally(summary, done.model, done.tally, done.drifted, status.get("adaptive"), bool(refuted))
    if status:
        say_events(summary, done.events, status, done.rows_before)
        summary.facts["adaptive"] = status["adaptive"]
    if (audit := status.get("audit")) and audit["broken"]:
        say_audit(summary, audit)
    if marks or status.get("adaptive"):
        text = f"Marked {done.marked:,} accepted rows for a person to label."
        summary.say(text, marked=done.marked)
    summary.say(f"Wrote {output}.", output=str(output))


def say_status(summary: Summary, status: dict[str, Any], events: list[Event]) -> None:
    summary.say("\n".join(status["summary"]))
    say_audit(summary, status["audit"])
    for model in status["models"] if status["models"][1:] else []:
        outcome = f" {model['audit']['lines'][0]}" if model["audit"] else ""
        summary.say(
            f"From row {model['from_row']:,}: {model['certificate']} ({model['cause']}).{outcome}"
        )
    summary.say("\n".join(told_events(events)[-20:] or ["Nothing was quarantined."]))
    say_drift(summary, status["drift"], bool(status["adaptive"]))
    summary.facts |= status


def say_replay(summary: Summary, runs: dict[str, Replayed]) -> None:
    facts = {name: run.facts for name, run in runs.items()}
    rows = [
        [name, f"{own['share_accepted']:.1%}", f"{own['risk'] or 0:.1%}", f"{own['labels']:,}"]
        for name, own in facts.items()
    ]
    summary.table(["gate", "accepted", "wrong among them", "labels spent"], rows, replay=facts)
    summary.say("\n".join(adaptive_lines(list(runs.values())[-1].status["adaptive"])[1:3]))
