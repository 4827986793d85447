"""Pages that follow a stream along its rows: its status, and a replay of a history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Mask
from demur._report.charts import timeline
from demur._report.rendering import render
from demur._stream.handover import START
from demur._stream.quarantine import told_events
from demur._stream.records import counts_along
from demur._stream.status import adaptive_lines, status_of
from demur._stream.stream import Stream

_STEPS, _FEWEST_ROWS = 40, 100  # of a step


def _step(n_rows: int) -> int:
    return max(-(-n_rows // _STEPS), _FEWEST_ROWS)


def _share(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def write_status(path: Path, stream: Stream) -> dict[str, Any]:
    with stream.turn(write=False):
        status, n_rows, events = (
            status_of(stream),
            max(stream.last_row, 1),
            stream.events,
        )
        changes = [own for own in stream.needed_ledger().changes() if own[-1] != START]
        rows, accepted, labelled, audited, wrong = counts_along(stream, step := _step(n_rows))
    bound = (status["adaptive"] or {}).get("max_error") or (status["certificate"] or {}).get(
        "bound"
    )
    ends = np.minimum(step * np.arange(len(rows) + 1) / n_rows, 1)
    panels = {
        "Accepted": timeline({"all": _share(accepted, rows)}, ends),
        "Labelled by people": timeline({"all": _share(labelled, rows)}, ends),
        "Wrong among accepted rows, by their audits": timeline(
            {"all": _share(wrong, audited)}, ends, bound
        ),
    }
    render(
        "status.html",
        path,
        title="How the stream stands",
        status=status,
        rows=n_rows,
        step=step,
        panels=panels,
        events=told_events(events),
        stays={
            (e.quarantined_from / n_rows, max(e.last_row or n_rows, e.quarantined_from) / n_rows)
            for e in events
        },
        changes=[
            (min(first / n_rows, 1), f"{cause} at row {first:,}") for first, *_, cause in changes
        ],
    )
    return status


@dataclass(frozen=True)
class Replayed:
    accepted: Mask
    wrong: Mask
    asked: Mask
    status: dict[str, Any]
    refits: list[int]  # the rows from which a refit served
    refit_every: int | None

    @property
    def facts(self) -> dict[str, Any]:
        accepted, errors = int(self.accepted.sum()), int((self.accepted & self.wrong).sum())
        return {
            "rows": len(self.accepted),
            "accepted": accepted,
            "share_accepted": accepted / len(self.accepted),
            "errors": errors,
            "risk": errors / accepted if accepted else None,
            "labels": int(self.asked.sum()),
            "most_wrong": (self.status["adaptive"] or {}).get("most_wrong"),
            "refits": len(self.refits),
        }


def write_replay(path: Path, runs: dict[str, Replayed], batch: int, lag: int) -> None:
    n_rows, promised = len(runs["adaptive"].accepted), list(runs.values())[-1].status["adaptive"]
    starts = np.arange(0, n_rows, step := _step(n_rows))
    ends, sizes = np.r_[starts, n_rows] / n_rows, np.diff(np.r_[starts, n_rows])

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
