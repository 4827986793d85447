"""Audit every promise of a certificate together, and say the outcome in words."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels
from demur._core.labels import UNLABELLED
from demur._core.spelling import matched
from demur._gate.certificate import Certificate, spec_of
from demur._gate.guarantees import guarantees_of
from demur._gate.guarantees.base import Guarantee, percent
from demur._stream.audit import lowest_rate
from demur._stream.evidence import (
    Counts,
    Stretch,
    Summaries,
    Trouble,
    stretches,
    summaries,
    trouble_in_any_order,
    trouble_in_order,
)
from demur._stream.sampling import NO_MARKING, DecidedRows, choice_draws, spacing_shown_by

RANDOM_SAMPLE = (
    "This assumes that the labelled rows were chosen at random, or are all the rows. Labels for "
    "complaints alone, or for rows that looked doubtful, void it."
)
MARKED = "It rests on the rows that were marked for audit."
_SEGMENTS_AUDITED = 30  # by themselves. Each one more makes the audit slower, and weaker
BY_GROUP = "One row of each group counts."
NO_GROUPS = (
    "The certificate counts groups, so only rows that come with their group can test it: give "
    "groups= or --group."
)


@dataclass(frozen=True)
class Finding:
    words: str
    rate: float
    delta: float
    counts: Counts
    trouble: Trouble | None
    since: str | None  # the name of the row at which the trouble began

    @property
    def lacks_referred_rows(self) -> bool:
        return not self.trouble and self.counts.waiting_referred > self.counts.referred / 2

    @cached_property
    def interval(self) -> tuple[float, float]:
        """A row that waits for its label counts as right for one end, and wrong for the other."""
        labels, errors, waiting, at_risk, *_ = self.counts
        low = lowest_rate(errors, labels + waiting, self.delta / 2)
        return low, 1 - lowest_rate(labels - errors, labels + at_risk, self.delta / 2)

    def __str__(self) -> str:
        return self.in_words(with_interval=True)

    def in_words(self, with_interval: bool) -> str:
        labels, errors, waiting, *_ = self.counts
        if self.lacks_referred_rows:
            return f"Not tested: that {self.words}. It takes labels for referred rows too."
        if not labels:
            return f"No label yet tests that {self.words}."
        rate = f"{errors / labels:.1%}"
        if with_interval:
            rate += "; the true rate lies between {:.1%} and {:.1%}".format(*self.interval)
        counts = f"{errors:,} of {labels:,} labelled rows went against it ({rate})"
        if waiting:
            counts += f", and {waiting:,} more wait for a label"
        trouble = self.trouble
        if not trouble:
            return f"Not refuted: that {self.words}. {counts}."
        return (
            f"Refuted, from about row {self.since}: that {self.words}. Since then, "
            f"{trouble.errors:,} of {trouble.labels:,} labelled rows went against it "
            f"({trouble.errors / max(trouble.labels, 1):.1%}). In all, {counts}."
        )

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "promise": self.words,
            "outcome": self.in_words(with_interval=False),
            "bound": self.rate,
            "broken": bool(self.trouble),
            "since": self.since,
            "labels": self.counts.labels,
            "errors": self.counts.errors,
            "interval": self.interval,
            "waiting": self.counts.waiting,
            "labels_since": self.trouble and self.trouble.labels,
            "errors_since": self.trouble and self.trouble.errors,
            "tested": bool(self.counts.labels) and not self.lacks_referred_rows,
        }


@dataclass(frozen=True)
class Verdict:
    """One finding per promise. They share one confidence level."""

    level: float
    findings: list[Finding]
    basis: str

    @property
    def broken(self) -> bool:
        return any(finding.trouble for finding in self.findings)

    @property
    def headline(self) -> str:
        if self.broken:
            return (
                "The bound is refuted. More accepted rows are wrong than the bound allows, and by "
                "more than chance explains. Find the cause, and certify again on recent rows."
            )
        if not any(
            finding.counts.labels and not finding.lacks_referred_rows for finding in self.findings
        ):
            return "The bound is not tested: none of these labels bears on it."
        return (
            f"The bound is not refuted at {percent(self.level)} confidence. That is no proof that "
            "it holds."
        )

    @property
    def lines(self) -> list[str]:
        return list(map(str, sorted(self.findings, key=lambda finding: not finding.trouble)))

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "broken": self.broken,
            "verdict": self.headline,
            "promises": [finding.facts for finding in self.findings],
            "lines": self.lines,
            "basis": self.basis,
        }


def lines_beside_estimate(audit: dict[str, Any]) -> list[str]:
    """Return an audit's lines without their intervals, where Status has given its own.

    Those are wider, since they hold however often one looks. Two for one set of audits mislead.
    """
    promises = sorted(audit["promises"], key=lambda promise: not promise["broken"])
    return [promise["outcome"] for promise in promises]


def promises_of(certificate: Certificate, adaptive: bool = False) -> list[Guarantee]:
    """Under an adaptive gate, only the promises that hold at any higher threshold are left."""
    guarantees = sorted(
        guarantees_of(spec_of(certificate)), key=lambda bound: bound.counts_referred
    )
    return [bound for bound in guarantees if bound.counts_referred or not adaptive]


def segment_numbers(certificate: Certificate, names: Labels | None, n_rows: int) -> Ints:
    if names is None:
        return np.zeros(n_rows, dtype=int)
    number_of = matched(names, [line["segment"] for line in certificate.segments])
    return np.array([number_of.get(name, -1) for name in names], dtype=int)


def scopes_of(certificate: Certificate) -> dict[str, Ints | None]:
    """Return the segments that are audited together, by their words. None is all rows."""
    lines = certificate.segments
    if not lines:
        return {"": None}
    alone = sorted(
        (n for n, line in enumerate(lines) if not line["pooled"]), key=lambda n: -lines[n]["rows"]
    )
    scopes = {f", in the segment {lines[n]['segment']}": [n] for n in alone[:_SEGMENTS_AUDITED]}
    scopes[", in the smaller segments together"] = [
        *alone[_SEGMENTS_AUDITED:],
        *(n for n, line in enumerate(lines) if line["pooled"]),
    ]
    return {words: np.array(numbers) for words, numbers in scopes.items() if numbers}


def findings_in(
    level: float,
    blocks: Summaries,
    read: Callable[[int], Sequence[Stretch]],
    name_of: Callable[[int], str],
    in_order: bool = True,
) -> list[Finding]:
    """`blocks` has a summary for each block and promise, and `read` gives a block's rows."""
    read = cache(read)
    delta = (1 - level) / blocks.shape[1]
    findings = []
    for number, last in enumerate(read(len(blocks) - 1)):

        def stretch_of(block: int, number: int = number) -> Stretch:
            return read(block)[number]

        summary = blocks[:, number]
        trouble = (
            trouble_in_order(summary, stretch_of, delta)
            if in_order
            else trouble_in_any_order(last, delta)
        )
        counts = Counts(*summary["counts"].sum(axis=0).tolist())
        since = name_of(trouble.position) if trouble else None
        findings.append(Finding(last.words, last.rate, delta, counts, trouble, since))
    return findings


def verdict_on(
    certificate: Certificate,
    classes: Labels,
    rows: DecidedRows,
    names: Labels,
    groups: Labels | None,
    streamed_scores: Floats | None,
) -> Verdict:
    """Audit rows that are all at hand. Unless they are a stream's, their order changes nothing."""
    in_order = streamed_scores is not None
    spacing = certificate.log_spacing
    if streamed_scores is not None and groups is None:
        spacing = max(spacing, spacing_shown_by(streamed_scores))
    # Rows that are drawn at random may be neighbours, so half as many are taken as would fit.
    most = len(names) if spacing == 1 else math.ceil(len(names) / (2 * spacing))
    positions = rows.position
    labelled = rows.truth != UNLABELLED
    basis = [f"No row is marked for audit (predict --audit). {RANDOM_SAMPLE}"]
    if labelled[rows.accepted].all():
        rows = replace(rows, mark=np.ones_like(rows.mark))
        basis = ["Every accepted row has a label."]
    elif (rows.mark != NO_MARKING).any():
        basis = [MARKED]
        if others := int((labelled & rows.accepted & (rows.mark == 0)).sum()):
            basis += [f"{others:,} other labels are passed over, as they are no random sample."]
    rows = rows.sample(groups, choice_draws(names), most)
    if groups is not None:
        basis += [BY_GROUP]
    elif certificate.unit == "groups":
        rows = rows.take(np.arange(0))
        basis = [NO_GROUPS]
    tested = stretches(promises_of(certificate), scopes_of(certificate), classes, rows, 0)

    def name_of(position: int) -> str:
        return str(names[np.searchsorted(positions[:-1], position)])

    block = summaries(tested, int(positions.max(initial=0)))[None]
    findings = findings_in(certificate.level, block, lambda _: tested, name_of, in_order)
    return Verdict(certificate.level, findings, " ".join(basis))
