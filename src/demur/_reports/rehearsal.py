"""Break each view of some labelled rows in turn, and measure what that costs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from demur import faults
from demur._core.arrays import Labels, dense, stacked_rows
from demur._data.view_layout import ViewRows
from demur._gate.predictor import Predictor
from demur._reports.tally import Outcomes

REHEARSED = ("missing", "noise", "dead", "swap")
# Each view is broken in its own copy of the rows. Fewer rows for more views keep the time linear.
_REHEARSAL_ROWS = 1000
_REHEARSAL_COPIES = 3000
_FEWEST_REHEARSED = 50
# of all copies: for time, and for memory
_QUICK_CELLS = 800_000
_MOST_CELLS = 20_000_000


def rehearsal(
    predictor: Predictor,
    encoded: Callable[[ViewRows], ViewRows],
    given: ViewRows,
    truth: Labels,
) -> dict[str, Any]:
    widths = [view.shape[1] for view in encoded(given.take(slice(1))).matrices]
    n_views = len(widths)
    width = sum(widths)
    copied_rows = min(_REHEARSAL_COPIES, _QUICK_CELLS // width)
    most = int(np.clip(copied_rows // n_views, _FEWEST_REHEARSED, _REHEARSAL_ROWS))
    most = max(min(most, _MOST_CELLS // (width * n_views)), 2)
    rows = np.sort(np.random.default_rng(0).permutation(len(truth))[:most])
    given = encoded(given.take(rows))
    truth = truth[rows]
    copied = None if given.segment_number is None else np.tile(given.segment_number, n_views)
    donors_by = truth if len(np.unique(truth)) > 1 else None
    as_given = predictor.assess(given, watch=False)
    by_view: dict[str, list[Any]] = {name: [] for name in as_given.view_names or []}
    for kind in REHEARSED:
        with np.errstate(invalid="ignore", over="ignore"):  # the rows may hold infinity already
            broken = faults.inject(
                given.matrices, kind, views=n_views, y=donors_by, random_state=0
            )[0]
        copies = [
            stacked_rows([bad if turn == view else dense(sound) for turn in range(n_views)])
            for view, (sound, bad) in enumerate(zip(given.matrices, broken, strict=True))
        ]
        stacked = replace(given.readings_alone(), matrices=copies, segment_number=copied)
        result = predictor.assess(stacked, watch=False)
        outcomes = Outcomes.of(result, np.tile(truth, n_views))
        for view, outcome in enumerate(by_view.values()):
            outcome.append(outcomes.summary(slice(view * len(rows), (view + 1) * len(rows))))
    return {"as_given": Outcomes.of(as_given, truth).summary(), "by_view": by_view}
