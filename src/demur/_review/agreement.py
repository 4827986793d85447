"""How often two people give a row the same label. It is a measurement, and guarantees nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from demur._core.intervals import lower_end, upper_end
from demur._gate.guarantees.base import percent
from demur._review.votes import Quorum, Vote, blind_pair, person

_CANNOT_TELL = "cannot tell"


def agreement_of(
    histories: Iterable[Sequence[Vote]], quorum: Quorum, allowed: float | None
) -> dict[str, Any] | None:
    """Compare the first two people on each row that has two, or return None if no row has.

    `allowed` is the share of rows that the target lets be wrong.
    """
    pairs = [pair for pair in map(blind_pair, histories) if pair]
    if not pairs:
        return None
    names = {person(vote.by): vote.by for pair in pairs for vote in pair}
    rows = Counter[tuple[str, str]]()
    agreed = Counter[tuple[str, str]]()
    for first, second in pairs:
        keys = {("all", "")}
        keys |= {("labeller", names[person(vote.by)]) for vote in (first, second)}
        if not quorum.is_free:
            keys |= {("class", vote.label or _CANNOT_TELL) for vote in (first, second)}
        rows.update(keys)
        agreed.update(keys if quorum.key(first.label) == quorum.key(second.label) else ())

    def by(kind: str) -> dict[str, dict[str, float]]:
        keys = sorted((key for key in rows if key[0] == kind), key=lambda key: (-rows[key], key))
        return {key[1]: _share(agreed[key], rows[key]) for key in keys}

    overall = by("all")[""]
    # Where two labels differ, at least one is wrong. So one label is wrong half as often, or more.
    least_wrong = (1 - overall["high"]) / 2
    needs_two = quorum.agree == 1 and allowed is not None and least_wrong > allowed
    return overall | {
        "by_labeller": by("labeller"),
        "by_class": by("class"),
        "needs_two": needs_two,
        "statement": _in_words(overall, least_wrong, allowed if needs_two else None),
    }


def _share(n_agreed: int, n_rows: int) -> dict[str, float]:
    """Return the share with Clopper and Pearson's interval."""
    share = n_agreed / n_rows
    return {
        "rows": n_rows,
        "share": share,
        "low": lower_end(share, n_rows),
        "high": float(upper_end(share, n_rows)),
    }


def _in_words(overall: dict[str, float], least_wrong: float, exceeded: float | None) -> str:
    words = (
        f"Two people gave the same label on {overall['share']:.1%} of {overall['rows']:,} rows "
        f"({overall['low']:.1%} to {overall['high']:.1%})."
    )
    if exceeded is None:
        return words
    return (
        f"{words} So one person's label is wrong on at least {least_wrong:.1%} of such rows, where "
        f"the target allows {percent(exceeded)}. It cannot be met by one label each: run the "
        "command that made this state again, with `--agree 2`."
    )
