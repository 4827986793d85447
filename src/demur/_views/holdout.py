"""Keep some of a study's rows back from training, to certify on."""

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._core.checks import listed
from demur._core.splits import hold_out_groups
from demur._data.view_layout import ViewRows
from demur._views.classifier import split_units
from demur._views.preparing import timeline_of, windows_of
from demur._views.training_rows import check_no_huge_cells

_MOST_HELD_OUT = 20_000


def split_to_certify(rows: ViewRows, y: Labels, share: float, seed: int) -> tuple[Ints, Ints]:
    """Return rows to train on, and rows to certify on: the latest of a log, or random groups."""
    codes = np.unique(y, return_inverse=True)[1]
    check_no_huge_cells(rows, codes)  # before the split, which changes the rows' numbers
    units = split_units(rows, codes)
    timeline = timeline_of(rows, codes, units)
    if timeline:
        held_out = timeline.positions > 1 - share
    else:
        n_units = min(round(share * len(np.unique(units))), _MOST_HELD_OUT)
        held_out = hold_out_groups(units, n_units, np.random.default_rng(seed))
    if not held_out.any():
        raise ValueError("There are too few rows or groups to keep some back to certify on.")
    training = timeline.clear_of(held_out, windows_of(rows)) if timeline else ~held_out
    if lost := set(y.tolist()) - set(y[training].tolist()):
        raise ValueError(
            f"Keeping rows back to certify on leaves none of the class {listed(sorted(lost))} to "
            "train on. Add rows of it, lower --held-out, or try another --seed."
        )
    return np.flatnonzero(training), np.flatnonzero(held_out)
