"""Keep some of a study's rows back from training, to certify on."""

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._core.checks import listed
from demur._core.splits import hold_out_groups
from demur._data.view_layout import ViewRows
from demur._gate.clearance import classes_in
from demur._gate.guarantees import delta_of, spec_for_classes
from demur._gate.risk_control import flawless_rows, rows_to_certify
from demur._gate.spec import GateSpec
from demur._views.classifier import split_units
from demur._views.cleaning import seen_share
from demur._views.preparing import timeline_of, windows_of
from demur._views.training_rows import check_no_huge_cells

_MOST_HELD_OUT = 20_000
_USUAL_SHARE = 0.3
_AMPLE_SHARE = 0.45  # on four small data sets, more than this lost as often as it gained
_MOST_SHARE = 0.7  # where nothing less could be certified
_SPARE = 1.2  # times the fewest rows that can pass, since some are referred
_LIKELY_BOUND = 0.1  # that a review budget earns


def share_to_certify(
    spec: GateSpec, n_units: int, classes: Labels, codes: Ints, complete: float = 1.0
) -> float:
    """Return the share of the rows, or groups, to keep back for what is asked.

    `complete` is the share of rows that have all usual views. Only those certify such rows.

    The choice must not spend confidence. A miss bound holds given all the labels, so it may go
    by the classes' sizes. An error bound does not, so beside one the classes are taken as equal.
    """
    spec = spec_for_classes(spec, classes)
    delta = delta_of(spec)
    sizes = np.ones(len(classes)) if spec.max_error else np.bincount(codes)
    # Each bound, with the share of the rows that test it and its chance of failing.
    tests = [
        (rate, float(sizes[classes_in(label, classes)].sum() / sizes.sum()), delta)
        for label, rate in spec.max_miss.items()
    ]
    n_parts = len(classes) if spec.by_class else 1
    if spec.max_error or spec.max_referred:
        tests.append((spec.max_error or _LIKELY_BOUND, 1 / n_parts, delta / n_parts))
    fewest = max(flawless_rows(rate, own) / part for rate, part, own in tests)
    ample = max(2 * rows_to_certify(rate, own, rate / 2) / part for rate, part, own in tests)
    if fewest > _MOST_SHARE * n_units:  # no split can be certified, so the model gets the rows
        return _USUAL_SHARE
    if fewest <= _MOST_SHARE * complete * n_units:  # or else only rows that lack a view can pass
        fewest /= complete
    share = max(min(ample / n_units, _AMPLE_SHARE), _SPARE * fewest / n_units)
    return float(np.clip(share, _USUAL_SHARE, _MOST_SHARE))


def split_to_certify(
    rows: ViewRows, y: Labels, spec: GateSpec, share: float | None, seed: int
) -> tuple[Ints, Ints]:
    """Return rows to train on, and rows to certify on: the latest of a log, or random groups.

    Without a `share`, it is chosen for the spec.
    """
    classes, codes = np.unique(y, return_inverse=True)
    check_no_huge_cells(rows, codes)  # before the split, which changes the rows' numbers
    units = split_units(rows, codes)
    timeline = timeline_of(rows, codes, units)
    if timeline:
        held_out = timeline.positions > 1 - (share or _USUAL_SHARE)
    else:
        n_units = len(np.unique(units))
        share = share or share_to_certify(spec, n_units, classes, codes, _complete_share(rows))
        n_held = min(round(share * n_units), _MOST_HELD_OUT)
        held_out = hold_out_groups(units, n_held, np.random.default_rng(seed))
    if not held_out.any():
        raise ValueError("There are too few rows or groups to keep some back to certify on.")
    training = timeline.clear_of(held_out, windows_of(rows)) if timeline else ~held_out
    if lost := set(y.tolist()) - set(y[training].tolist()):
        raise ValueError(
            f"Keeping rows back to certify on leaves none of the class {listed(sorted(lost))} to "
            "train on. Add rows of it, lower --held-out, or try another --seed."
        )
    return np.flatnonzero(training), np.flatnonzero(held_out)


def _complete_share(rows: ViewRows) -> float:
    """Return the share of rows that have each view which most rows have."""
    is_complete = np.ones(len(rows), dtype=bool)
    for x in rows.matrices:
        if x.shape[1] and (has_view := seen_share(x) > 0).mean() > 0.5:
            is_complete &= has_view
    return max(float(is_complete.mean()), 1 / len(rows))
