"""The parts of a summary, which the commands share."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from demur._cli.console import Summary
from demur._cli.state_summaries import say_drift
from demur._core.checks import listed
from demur._data.encoders.written import CODES, DATES, DURATIONS, IMAGES, TEXT
from demur._data.recording import Recording
from demur._files.dataset import Dataset, column_names
from demur._gate.certificate import assumptions, promise, shortened
from demur._gate.estimator import GatedEstimator
from demur._gate.guarantees.base import percent
from demur._gate.scorer import STRIDE
from demur._reports.subgroup_errors import SubgroupErrors
from demur._reports.tally import Tally, ViewHealth, view_health
from demur._stream.quarantine import Event, told_events
from demur._stream.replay import Replayed
from demur._stream.status import adaptive_lines
from demur._views.classifier import MultiViewClassifier, view_scorer
from demur._views.heads.joint_kernel import JointKernel
from demur._views.heads.trees import JointTrees

_LISTED = 8
_EVENTS_TOLD = 20
_KINDS = {
    TEXT: "free text",
    DATES: "dates",
    DURATIONS: "durations",
    CODES: "many values",
    IMAGES: "images",
}


def _counted(counts: Counter[str]) -> str:
    shown = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_LISTED))
    return shown if len(counts) <= _LISTED else f"{shown}, and {len(counts) - _LISTED} more"


def _certified(model: GatedEstimator, tally: Tally) -> list[str]:
    certificate = model.certificate_
    advice = shortened(certificate.advice)
    if advice and not tally.accepted:
        return [advice]
    if advice and not certificate.segments:  # these rows passed under the rule of another pattern
        advice = f"For complete rows: {advice}"
    return [promise(certificate), advice, assumptions(certificate)]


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
        elif drifted:
            promised, *more = ["The certificate does not cover these rows, which have drifted."]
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
    if isinstance(model, MultiViewClassifier):
        _say_health(summary, view_health(view_scorer(model), tally), model.alpha)
    say_drift(summary, drifted, bool(adaptive))


def _say_health(summary: Summary, health: list[ViewHealth], alpha: float) -> None:
    shown = health
    if len(health) > _LISTED:
        shown = sorted(health, key=lambda view: view.verdict == "healthy")
    rows = []
    for view in shown:
        flagged = "" if view.flagged_share is None else f"{view.flagged_share:.1%}"
        rows.append([view.view, flagged, f"{view.missing_share:.1%}", view.verdict])
    header = ["view", f"flagged (alpha {percent(alpha)})", "missing", "verdict"]
    summary.table(header, rows, alpha=alpha, views=list(map(asdict, health)))


def say_events(
    summary: Summary,
    events: list[Event],
    status: dict[str, Any],
    can_quarantine: bool,
    rows_before: int = 0,
    recording: Recording | None = None,
) -> None:
    events = [e for e in events if e.last_row is None or e.last_row >= rows_before - 3 * STRIDE]
    lines = told_events(events, recording) or ["Nothing was quarantined."]
    if len(lines) > _EVENTS_TOLD:
        lines[_EVENTS_TOLD:] = [f"And {len(lines) - _EVENTS_TOLD:,} more, which --json lists."]
    if events and not status["adaptive"]:
        lines.append(
            "The bound does not cover the rows between a fault's start and its quarantine."
        )
    if events and rows_before:
        lines.append(
            f"Rows count from the start of the stream: this run began at {rows_before + 1:,}."
        )
    if can_quarantine:
        summary.say("\n".join(lines))
    summary.facts["events"] = [asdict(event) for event in events]
    summary.facts |= {name: status[name] for name in ("quarantined", "quarantined_by_device")}


def say_columns(
    summary: Summary, kind: str, dataset: Dataset, answers: dict[str, list[str]] | None = None
) -> None:
    """Show which columns were taken for each view or model."""
    sheets = dataset.sheets
    facts = {}
    rows = []
    for name, pick in dataset.picks.items():
        assert pick is not None
        file = sheets[pick.sheet].table.place
        columns = answers[name] if answers else column_names(sheets, pick)
        width = len(columns or pick.columns)
        facts[name] = {"file": file, "width": width, "columns": columns}
        rows.append([name, width, listed(columns or [], 2), file])
    summary.table([kind, "columns", "names", "from"], rows, **{f"{kind}s": facts})


def say_training(summary: Summary, model: MultiViewClassifier, n_rows: int) -> None:
    classes = model.classes_.tolist()
    summary.say(
        f"Trained on {n_rows:,} rows of {len(classes)} classes: {listed(classes)}.",
        rows=n_rows,
        classes=classes,
    )
    scorer = view_scorer(model)
    written = scorer.layout.written
    views_of: dict[str, list[str]] = {}
    for view in scorer.derived:
        for name in [view.signal] if view.signal else [written[at].name for at in view.texts]:
            views_of.setdefault(name, []).append(view.name)
    kinds = {column.name: _KINDS[column.kind] for column in written}
    if views_of:
        rows = [
            [name, kinds.get(name, "a signal"), listed(views, 3)]
            for name, views in views_of.items()
        ]
        summary.table(["column", "read as", "views"], rows)
    summary.facts |= {"encoded": views_of, "left_out": scorer.layout.left_out}

    pairs = zip(scorer.parts, scorer.model.heads.kept_columns, strict=False)
    kept = {name: len(columns) for name, columns in pairs if columns is not None}
    is_given = model.head == "precomputed"
    text = "Heads: your own evidence" if is_given else "Heads: a kernel head per view"
    if kept:
        reads = ", ".join(f"{count} in {name}" for name, count in list(kept.items())[:8])
        text += f", reading only the most useful columns ({reads})"
    if has_linear := scorer.model.linear is not None:
        text += ", a linear model across the views"
    has_trees = isinstance(scorer.model.joint, JointTrees)
    has_kernel = isinstance(scorer.model.joint, JointKernel)
    if has_trees or has_kernel:
        text += f", and {'boosted trees' if has_trees else 'one more kernel'} across the views"
    elif model.head == "auto":
        text += ". Boosted trees did not earn a place"
    across = {"trees": has_trees, "linear": has_linear, "kernel": has_kernel}
    summary.say(f"{text}.", head={"kept_columns": kept, **across})


def say_certificate(summary: Summary, model: GatedEstimator, output: Path) -> None:
    if certificate := getattr(model, "certificate_", None):
        summary.say(str(certificate), certificate=asdict(certificate))
    else:
        summary.say("Not certified: give --max-error, or run `demur certify`.", certificate=None)
    summary.say(f"Wrote {output}.", output=str(output))


def say_replay(summary: Summary, runs: dict[str, Replayed]) -> None:
    facts = {name: run.facts for name, run in runs.items()}
    rows = [
        [name, f"{run['share_accepted']:.1%}", f"{run['risk'] or 0:.1%}", f"{run['labels']:,}"]
        for name, run in facts.items()
    ]
    summary.table(["gate", "accepted", "wrong among them", "labels spent"], rows, replay=facts)
    summary.say("\n".join(adaptive_lines(list(runs.values())[-1].status["adaptive"])[1:3]))


def say_subgroups(summary: Summary, search: SubgroupErrors | None) -> None:
    if search and search.leads:
        summary.say("\n".join(search.lines))
    summary.facts["uneven"] = search.leads if search else []
