"""The memory of a stream: recent rows, what is in quarantine, and what happened."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, row_blocks
from demur._core.threads import threaded_map
from demur._data.recording import Recording
from demur._data.rows import Hidden
from demur._gate.scorer import STRIDE, WINDOW, Inspector, Recent

KEPT_ROWS = 3 * STRIDE  # one stride more, to find where a fault began
KEPT_EVENTS = 1000
_LOOKS_TOLD = 4
_GLANCED_CELLS = 2_000_000


@dataclass(frozen=True)
class Event:
    """A column's stay in quarantine. Rows are counted from 1, from the start of the stream.

    Attributes
    ----------
    view, column
        `column` is None where a view or a reference model is watched as a whole.
    looks : str
        Such as "stuck at 450" or "about 100 times too large".
    first_row, last_row : int
        Where the fault seems to begin and end. `last_row` is None while it lasts.
    quarantined_from : int
        The first row decided without it. The certificate does not cover the rows in between.
    device : str or None
    """

    view: str
    column: str | int | None
    looks: str
    first_row: int
    last_row: int | None
    quarantined_from: int
    device: str | None = None

    def __str__(self) -> str:
        return _told([self])


def _place(event: Event) -> str:
    if re.fullmatch(r"channel \d+", str(event.column)):
        return f"{event.view}, {event.column}"
    if isinstance(event.column, str):
        return f"{event.column} (view {event.view})"
    return event.view if event.column is None else f"{event.view}[{event.column}]"


def _told(alike: Sequence[Event]) -> str:
    event = alike[0]
    places = [_place(e) for e in alike[:3]]
    more = f" and {len(alike) - 3} more columns" if len(alike) > 3 else ""
    first = min(e.first_row for e in alike)
    end = "on" if event.last_row is None else f"to {max(e.last_row or 0 for e in alike):,}"
    device = "" if event.device is None else f"Device {event.device}: "
    return (
        f"{device}{', '.join(places)}{more}: {event.looks}, from about row {first:,} {end}. "
        f"Quarantined from row {event.quarantined_from:,}."
    )


def told_events(events: Sequence[Event], recording: Recording | None = None) -> list[str]:
    """Return a sentence for each event. Many columns that failed together share one."""
    together: dict[object, list[Event]] = {}
    for event in events:
        together.setdefault(
            (event.quarantined_from, event.last_row is None, event.device), []
        ).append(event)
    lines: list[str] = []
    for batch in together.values():
        by_look = [
            [e for e in batch if e.looks == look] for look in dict.fromkeys(e.looks for e in batch)
        ]
        by_look.sort(key=len, reverse=True)
        lines += map(_told, by_look[:_LOOKS_TOLD])
        if others := [e for alike in by_look[_LOOKS_TOLD:] for e in alike]:
            lines.append(_told([replace(e, looks="faulty in other ways") for e in others]))
    return list(map(recording.with_own_names, lines)) if recording else lines


@dataclass
class Quarantine:
    """The latest readings of one stream or device, and which of its channels are not read.

    A *channel* is what can be quarantined: a column, a sparse view or a reference model. A row has
    `n_values` readings, one or more for each channel. After every STRIDE (40) rows comes a *check*:
    the model's inspector looks at the last WINDOW (80) rows, and says which channels are faulty.

    Say that a column sticks from row 101. At the check after row 120 it has not changed for 20
    rows, which is too few. At that after row 160 its `run` is 60, so it is quarantined from row
    161, and its `Event` has `first_row` 101, from `run_start`. The first check that finds it sound
    releases it, and moves the event from `open_events` to `events`.
    """

    recent: Floats  # (KEPT_ROWS, n_values): the last rows that counted, in a ring
    numbers: Ints  # (KEPT_ROWS,): their rows in the stream
    run: Ints  # (n_values,): for how many rows each reading has not changed
    run_start: Ints  # (n_values,): the row of the stream at which that run began
    quarantined: Mask  # (channels,)
    sides: Ints  # (channels,): as in `Hidden`
    rows_seen: int = 0
    rows_counted: int = 0  # those of them that had readings to look at
    events: list[Event] = field(default_factory=list)  # that have ended
    open_events: dict[int, Event] = field(default_factory=dict)  # by channel

    @classmethod
    def empty(cls, inspector: Inspector) -> "Quarantine":
        n_values = inspector.n_values
        n_channels = len(inspector.channels)
        recent = np.full((KEPT_ROWS, n_values), np.nan)
        numbers = np.zeros(KEPT_ROWS, dtype=int)
        run, start = np.zeros((2, n_values), dtype=int)
        return cls(
            recent,
            numbers,
            run,
            start,
            np.zeros(n_channels, dtype=bool),
            np.zeros(n_channels, dtype=int),
        )

    def carried(self, places: dict[int, int], inspector: Inspector) -> "Quarantine":
        """Return a copy for other columns. `places` says where each channel that stays goes."""
        new = self.empty(inspector)
        old_at = list(places)
        new_at = list(places.values())
        for name in ("run", "run_start", "quarantined", "sides"):
            getattr(new, name)[new_at] = getattr(self, name)[old_at]
        lasting = self.open_events.items()
        ended = [
            replace(event, last_row=self.rows_seen) for at, event in lasting if at not in places
        ]
        staying = {places[at]: event for at, event in lasting if at in places}
        return replace(
            new, rows_seen=self.rows_seen, events=self.events + ended, open_events=staying
        )

    def without_readings(self) -> "Quarantine":
        """Return a copy that hides the same and holds no readings, so its next check waits."""
        return replace(
            self,
            recent=np.full_like(self.recent, np.nan),
            numbers=np.zeros_like(self.numbers),
            rows_counted=0,
        )

    def draft(self, n_rows: int) -> "Quarantine":
        """Return a copy to take in rows, which may yet be refused."""
        if self.rows_counted % STRIDE + n_rows < STRIDE:
            return replace(self)  # it only writes to slots that are written again before a check
        return deepcopy(self)

    @property
    def hidden(self) -> Hidden:
        return Hidden(self.quarantined, self.sides)

    def _slots(self, n_rows: int) -> Ints:
        return np.arange(max(self.rows_counted - n_rows, 0), self.rows_counted) % KEPT_ROWS

    def follow(
        self, inspector: Inspector, values: Floats, counted: Ints
    ) -> list[tuple[int, Hidden]]:
        """Take in a batch, and return each quarantine with the position from which it applies.

        `values` is (rows, n_values), and `counted` has the positions of the rows that count.
        """
        changes = [(0, self.hidden)]
        done = 0
        first_check = -self.rows_counted % STRIDE
        calm = _calm_ends(inspector, values, counted[first_check:]) + first_check
        passed_over = set(calm.tolist())
        while done < len(counted):
            if done + STRIDE in passed_over and done not in passed_over:
                done += self._leap(values, counted, done, passed_over)
            rows = counted[done : done + STRIDE - self.rows_counted % STRIDE]
            first = self.rows_counted % KEPT_ROWS
            self.recent[first : first + len(rows)] = values[rows]
            self.numbers[first : first + len(rows)] = self.rows_seen + 1 + rows
            self.rows_counted = self.rows_counted + len(rows)
            done = done + len(rows)
            if self.rows_counted % STRIDE:
                break
            self._extend_runs()
            if (done not in passed_over or self.quarantined.any()) and self._check(inspector):
                changes.append((int(rows[-1]) + 1, self.hidden))
        self.rows_seen += len(values)
        return changes

    def _leap(self, values: Floats, counted: Ints, done: int, calm: set[int]) -> int:
        """Count calm rows without keeping them, if the next check cannot depend on them."""
        end = done
        while end + STRIDE in calm:
            end += STRIDE
        if self.quarantined.any() or (n_rows := end - KEPT_ROWS - done) <= 0:
            return 0
        last = values[counted[end - KEPT_ROWS : end]]
        if not _differ(last[1:], last[:-1]).any(axis=0).all():  # a run reaches further back
            return 0
        self.rows_counted += n_rows
        return n_rows

    def _check(self, inspector: Inspector) -> bool:
        """Quarantine and release channels by the latest rows. Return whether any changed."""
        if self.rows_counted < WINDOW:
            return False
        lasting = {channel: event.looks for channel, event in self.open_events.items()}
        recent = Recent(self.recent[self._slots(KEPT_ROWS)], self.run, self.quarantined, lasting)
        hidden = inspector.faulty(recent)
        if hidden.key == self.hidden.key:
            return False
        faulty = hidden.channels
        self.sides = hidden.sides
        numbers = self.numbers[self._slots(KEPT_ROWS)]
        concerned = faulty | self.quarantined
        looks, shown = inspector.describe(recent, concerned)
        for channel, look, showing in zip(
            np.flatnonzero(concerned).tolist(), looks, shown.T, strict=True
        ):
            # The change that best explains which rows show the fault.
            balance = np.r_[0, np.cumsum(np.where(showing, 1, -1))]
            if not self.quarantined[channel]:
                first = int(numbers[min(balance.argmin(), len(numbers) - 1)])
                if self.run[channel] >= STRIDE:
                    first = int(self.run_start[channel])
                view, column = inspector.channels[channel]
                event = Event(view, column, look, first, None, int(numbers[-1]) + 1)
                self.open_events[channel] = event
            elif not faulty[channel]:
                event = self.open_events.pop(channel)
                last = int(numbers[min(balance.argmax(), len(numbers) - 1)]) - 1
                self.events.append(replace(event, last_row=max(last, event.first_row)))
        del self.events[:-KEPT_EVENTS]
        self.quarantined = faulty
        return True

    def _extend_runs(self) -> None:
        """Bring `run` and `run_start` up to the end of the stride that has just come."""
        end = (self.rows_counted - 1) % KEPT_ROWS + 1
        # Most readings differ from the one before, and need no look further back.
        resting = np.flatnonzero(~_differ(self.recent[end - 1], self.recent[end - 2]))
        run = np.ones_like(self.run)
        start = np.full_like(self.run_start, self.numbers[end - 1])
        if len(resting):
            slots = self._slots(STRIDE + 1)
            rows = self.recent[:, resting][slots]
            changed = _differ(rows[1:], rows[:-1])
            if len(slots) == STRIDE:  # the first row starts every run that was not carried over
                changed = np.vstack([self.run[resting] == 0, changed])
            moved = changed.any(axis=0)
            since = changed[::-1].argmax(axis=0)
            run[resting] = np.where(moved, since + 1, self.run[resting] + STRIDE)
            start[resting] = np.where(
                moved, self.numbers[slots[-1 - since]], self.run_start[resting]
            )
        self.run = run
        self.run_start = start


def _differ(first: Floats, second: Floats) -> Mask:
    return np.asarray((first != second) & ((first == first) | (second == second)))


def _calm_ends(inspector: Inspector, values: Floats, rows: Ints) -> Ints:
    """Return after how many of these rows a check would find nothing. Many are judged at once."""
    strides = rows[: len(rows) // STRIDE * STRIDE].reshape(-1, STRIDE)
    if len(strides) < 3:
        return np.zeros(0, dtype=int)

    blocks = row_blocks(len(strides), _GLANCED_CELLS // (STRIDE * inspector.n_values))
    calm = np.concatenate(
        threaded_map(lambda block: inspector.calm(values, strides[block]), blocks)
    )
    return STRIDE * (2 + np.flatnonzero(calm[1:] & calm[:-1]))
