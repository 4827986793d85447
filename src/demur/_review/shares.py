"""Each class's share of a reviewed file, and the model's precision and recall, from the labels.

These are measurements. docs/methods.md has the estimator.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import sqrt

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._core.intervals import Z
from demur._review.rounds import Outcome, Rounds


def shares_of(
    rounds: Rounds,
    n_said: Mapping[str, int],
    rows: Ints,
    answers: Sequence[str],
    truths: Sequence[str | None],
) -> dict[str, dict[str, float | None]]:
    """Return the share, low, high, counted, precision and recall of each class, commonest first.

    `n_said` counts the model's answers over the whole file. `rows` are those that are not unseen,
    with the model's answer and the settled label of each. All classes are spelt in one way.
    """
    n_rows = rounds.progress.rows
    weights, variances, is_measured = _weights(rounds, rows)
    gained = Counter[str]()  # the seen rows that people moved into a class
    lost = Counter[str]()
    missed = defaultdict[str, float](float)  # the rows that those stand for
    overcounted = defaultdict[str, float](float)
    variance = defaultdict[str, float](float)
    unknown = Counter[str]()  # the rows that have no label and never will, by the model's answer
    in_open_round = _is_in_open_round(rounds, rows).tolist()
    columns = answers, truths, weights.tolist(), variances.tolist(), in_open_round
    for answer, truth, weight, own_variance, is_open in zip(*columns, strict=True):
        if not truth:
            unknown[answer] += not is_open
        elif truth != answer:
            gained[truth] += 1
            lost[answer] += 1
            missed[truth] += weight
            overcounted[answer] += weight
            variance[truth] += own_variance
            variance[answer] += own_variance

    # A class whose errors were not drawn at all is still not known exactly.
    floor = _largest_weight(rounds, rows) ** 2
    n_confirmed = Counter(truth for truth in truths if truth)
    shares: dict[str, dict[str, float | None]] = {}
    for name in {*n_said, *gained} - {""}:
        said = n_said.get(name, 0)
        total = min(max(said + missed[name] - overcounted[name], n_confirmed[name]), n_rows)
        margin = Z * sqrt(variance[name] + floor) if is_measured else n_rows
        n_right = min(max(said - overcounted[name], 0), said - lost[name], total)
        shares[name] = {
            "share": total / n_rows,
            "low": max(total - margin - unknown[name], n_confirmed[name]) / n_rows,
            "high": min(total + margin + unknown.total() - unknown[name], n_rows) / n_rows,
            "counted": (said + gained[name] - lost[name] - unknown[name]) / n_rows,
            "precision": n_right / said if said and is_measured else None,
            "recall": n_right / total if total and is_measured else None,
        }
    return dict(sorted(shares.items(), key=lambda item: (-(item[1]["share"] or 0), item[0])))


def _n_closed_rounds(rounds: Rounds) -> int:
    """Return how many rounds count: those before the first in which a drawn row waits.

    A round that is half labelled is no fair sample.
    """
    waiting = rounds.rows_with(Outcome.WAITING)
    drawn = waiting[~np.isnan(rounds.chance[waiting])]
    return int(rounds.round[drawn].min(initial=rounds.progress.n_rounds + 1)) - 1


def _is_in_open_round(rounds: Rounds, rows: Ints) -> Mask:
    """Return which rows were seen in a round that does not count yet."""
    return np.asarray(rounds.round[rows] > _n_closed_rounds(rounds))


def _stakes(rounds: Rounds) -> Floats:
    """Return the (rounds + 1, segments) shares of all stakes, with none for round 0.

    A segment that has no unseen row needs no estimate, and gets none.
    """
    n_segments = len(rounds.lot.segments)
    stakes = np.zeros((rounds.progress.n_rounds + 1, n_segments))
    n_closed = _n_closed_rounds(rounds)
    if n_closed:
        stakes[1 : n_closed + 1] = rounds.progress.stakes[:n_closed].max(axis=1)
    stakes[:, ~_has_unseen(rounds)] = 0
    return np.asarray(stakes / np.maximum(stakes.sum(axis=0), 1e-300))


def _has_unseen(rounds: Rounds) -> Mask:
    """Return the segments that still had unseen rows when the last closed round ended."""
    is_unseen = (rounds.outcome == Outcome.UNSEEN) | (rounds.round > _n_closed_rounds(rounds))
    return np.bincount(rounds.lot.segment[is_unseen], minlength=len(rounds.lot.segments)) > 0


def _draw_weights(rounds: Rounds, rows: Ints) -> Floats:
    """Return w = stake / (chance * all stakes) for each row that was drawn, and else 0."""
    stakes = _stakes(rounds)[rounds.round[rows], rounds.lot.segment[rows]]
    return np.asarray(np.nan_to_num(stakes / rounds.chance[rows]))


def _largest_weight(rounds: Rounds, rows: Ints) -> float:
    return float(_draw_weights(rounds, rows).max(initial=0))


def _weights(rounds: Rounds, rows: Ints) -> tuple[Floats, Floats, bool]:
    """Return the rows that each seen one stands for, its variance, and if all segments have any."""
    stakes = _stakes(rounds)
    spent = stakes.cumsum(axis=0)[rounds.round[rows], rounds.lot.segment[rows]]
    w = _draw_weights(rounds, rows)
    variances = w**2 * (1 - np.nan_to_num(rounds.chance[rows], nan=1))
    # A seen row stands for itself in the rounds after its own, and for w rows in its own.
    return 1 + w - spent, variances, bool((stakes.any(axis=0) | ~_has_unseen(rounds)).all())
