"""Pages that follow a stream along its rows: its status, and a replay of a history."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Mask
from demur._reports.charts import timeline
from demur._reports.rendering import render
from demur._stream.next_steps import next_steps
from demur._stream.overview import bound_of
from demur._stream.quarantine import told_events
from demur._stream.replay import Replayed
from demur._stream.status import adaptive_lines
from demur._stream.stream import Stream
from demur._stream.verdict import lines_beside_estimate

# of a step
_STEPS = 40
_FEWEST_ROWS = 100


def _step(n_rows: int) -> int:
    return max(-(-n_rows // _STEPS), _FEWEST_ROWS)


def _share(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def _date_of(seconds: int | None) -> str:
    return f", {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d}" if seconds else ""


def write_status(path: Path, stream: Stream) -> None:
    render("status_page.html", path, **status_content(stream))


def status_content(stream: Stream) -> dict[str, Any]:
    """Return what status.html shows."""
    with stream.transaction(write=False):
        status = stream.status()
        overview = stream.overview(status)
        events = stream.events()
        n_rows = max(stream.last_row, 1)
        step = _step(n_rows)
        along = stream.count_by_step(step) if not status["review"] else None
    content = {
        "title": "How the review stands" if status["review"] else "How the stream stands",
        "in_inbox": False,
        "is_old": False,
        "time": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "recording": stream.source.recording,
        "status": status,
        "overview": overview,
        "steps": next_steps(status, overview),
    }
    if along is None:
        return content
    audit = status["audit"]
    audit_lines = audit and (lines_beside_estimate(audit) if overview["error"] else audit["lines"])
    bound = bound_of(status)
    ends = np.minimum(step * np.arange(len(along.rows) + 1) / n_rows, 1)
    panels = {
        "Accepted": timeline({"all": _share(along.accepted, along.rows)}, ends),
        "Labelled by people": timeline({"all": _share(along.labelled, along.rows)}, ends),
        "Wrong among accepted rows, by their audits": timeline(
            {"all": _share(along.wrong, along.audited)}, ends, bound
        ),
    }
    return content | {
        "audit_lines": audit_lines,
        "dates": list(map(_date_of, along.times)),
        "rows": n_rows,
        "step": step,
        "panels": panels,
        "can_quarantine": stream.can_quarantine,
        "events": told_events(events),
        "stays": {
            (e.quarantined_from / n_rows, max(e.last_row or n_rows, e.quarantined_from) / n_rows)
            for e in events
        },
        "changes": [
            (min(change.first / n_rows, 1), f"{change.cause} at row {change.first:,}")
            for change in along.changes
        ],
    }


def write_replay(path: Path, runs: dict[str, Replayed], batch: int, lag: int) -> None:
    n_rows = len(runs["adaptive"].accepted)
    promised = list(runs.values())[-1].status["adaptive"]
    step = _step(n_rows)
    starts = np.arange(0, n_rows, step)
    ends = np.r_[starts, n_rows] / n_rows
    sizes = np.diff(np.r_[starts, n_rows])

    def along(rows: Mask) -> Floats:
        return np.asarray(np.add.reduceat(1 * rows, starts))

    errors = {
        name: (along(run.accepted & run.wrong), along(run.accepted)) for name, run in runs.items()
    }
    so_far = {
        name: _share(wrong.cumsum(), taken.cumsum()) for name, (wrong, taken) in errors.items()
    }
    panels = {
        "Accepted": timeline(
            {name: along(run.accepted) / sizes for name, run in runs.items()}, ends
        ),
        "Wrong among all rows accepted so far": timeline(so_far, ends, promised["max_error"]),
        "Labelled by people": timeline(
            {name: along(run.asked) / sizes for name, run in runs.items()}, ends
        ),
    }
    refits = runs["refitted"].refits if "refitted" in runs else []
    render(
        "replay.html",
        path,
        title="What adapting would have done",
        runs=runs,
        promised=promised,
        promise=adaptive_lines(promised)[1:],
        rows=n_rows,
        step=step,
        batch=batch,
        lag=lag,
        panels=panels,
        stays=[],
        changes=[(min(first / n_rows, 1), f"refit at row {first:,}") for first in refits],
    )
