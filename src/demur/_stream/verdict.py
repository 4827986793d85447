"""Audit every promise of a certificate together, and say the outcome in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from demur._core.arrays import Labels, Mask
from demur._core.checks import encode_labels
from demur._gate.certificate import Certificate, spec_of
from demur._gate.guarantees.base import percent
from demur._stream.audit import Audit

RANDOM_SAMPLE = (
    "This assumes that the labelled rows were chosen at random, or are all the rows. Labels for "
    "complaints alone, or for rows that looked doubtful, void it."
)


def sampled_alike(known: Mask, accepted: Mask) -> bool:
    """Whether referred rows have labels as often as accepted ones, or by chance a bit less."""
    share = known[accepted].mean() if accepted.any() else 0.0
    return bool(binom.cdf(known[~accepted].sum(), (~accepted).sum(), share) > 0.05)


@dataclass
class Finding:
    words: str
    audit: Audit
    since: str | None = None  # the row from about which errors ran high

    def __str__(self) -> str:
        audit = self.audit
        if not audit.labels_:
            return f"No label yet tests that {self.words}."
        low, high = audit.interval_
        counts = (
            f"{audit.errors_:,} of {audit.labels_:,} labelled rows went against it "
            f"({audit.error_:.1%}; the true rate lies between {low:.1%} and {high:.1%})"
        )
        if audit.broken_:
            return f"Refuted, from about row {self.since}: that {self.words}. {counts}."
        return f"Not refuted: that {self.words}. {counts}."


@dataclass
class Verdict:
    """One audit per promise that the labels can test. They share one confidence level."""

    certificate: Certificate
    classes: Labels
    with_referred_rows: bool
    findings: list[Finding]

    @classmethod
    def start(
        cls, certificate: Certificate, classes: Labels, with_referred_rows: bool
    ) -> "Verdict":
        verdict = cls(certificate, classes, with_referred_rows, [])
        trials = verdict._trials(classes[:0], classes[:0], np.zeros(0, dtype=bool))
        level = 1 - (1 - certificate.level) / max(len(trials), 1)
        verdict.findings = [Finding(trial.words, Audit(rate, level)) for rate, trial in trials]
        return verdict

    def _trials(self, label: Labels, truth: Labels, accepted: Mask) -> list[tuple[float, Any]]:
        label, truth = (encode_labels(own, self.classes, len(own)) for own in (label, truth))
        return [
            (guarantee.rate, trial)
            for guarantee in spec_of(self.certificate).guarantees
            if self.with_referred_rows or not guarantee.counts_referred
            for trial in guarantee.trials(label, truth, accepted, self.classes)
        ]

    def update(self, label: Labels, truth: Labels, accepted: Mask, names: Labels) -> "Verdict":
        """Take in labelled rows, in their order. `names` say which rows they are."""
        trials = self._trials(label, truth, accepted)
        for finding, (_, trial) in zip(self.findings, trials, strict=True):
            before = finding.audit.labels_
            finding.audit.update(~trial.failed[trial.rows])
            if finding.since is None and finding.audit.since_:
                finding.since = str(names[trial.rows][max(finding.audit.since_ - 1 - before, 0)])
        return self

    @property
    def broken(self) -> bool:
        return any(finding.audit.broken_ for finding in self.findings)

    @property
    def headline(self) -> str:
        if self.broken:
            return (
                "The bound is refuted. More accepted rows are wrong than the bound allows, and by "
                "more than chance explains. Find the cause, and certify again on recent rows."
            )
        if not any(finding.audit.labels_ for finding in self.findings):
            return "The bound is not tested: none of these labels bears on it."
        return (
            f"The bound is not refuted at {percent(self.certificate.level)} confidence. That is "
            "no proof that it holds."
        )

    @property
    def lines(self) -> list[str]:
        untested = [
            f"Not tested: that {guarantee.words}. It takes labels for referred rows too, sampled "
            "like the accepted ones."
            for guarantee in spec_of(self.certificate).guarantees
            if guarantee.counts_referred and not self.with_referred_rows
        ]
        refuted_first = sorted(self.findings, key=lambda finding: not finding.audit.broken_)
        return [*map(str, refuted_first), *untested]

    @property
    def facts(self) -> dict[str, Any]:
        promises = [
            {
                "promise": finding.words,
                "bound": finding.audit.max_error,
                "broken": finding.audit.broken_,
                "since": finding.since,
                "labels": finding.audit.labels_,
                "errors": finding.audit.errors_,
                "interval": finding.audit.interval_,
            }
            for finding in self.findings
        ]
        return {"broken": self.broken, "verdict": self.headline, "promises": promises}
