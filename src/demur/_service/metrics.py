"""A stream's status, for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from demur._gate.scorer import REASONS, Referral

_NAMED_DEVICES = 20
_WAITED = REASONS[Referral.NEEDS_REFERENCES]
_ADAPTIVE = {
    "balance": "Errors that the adaptive gate may still make.",
    "closed": "1 while too many errors keep the adaptive gate closed.",
    "most_wrong": "At most this many accepted rows are wrong.",
    "waiting_audits": "Audited rows that wait for a label.",
}


@dataclass(frozen=True)
class Metrics:
    status: dict[str, Any]
    parts: Sequence[str]

    def collect(self) -> Iterator[Metric]:
        status = self.status
        decisions = CounterMetricFamily("demur_decisions", "Rows decided.", labels=["outcome"])
        # A referral that was taken back was a decision all the same, and a counter may not fall.
        counts = Counter(status["decisions"]) + Counter({_WAITED: status["decided_again"]})
        counts -= Counter({REASONS[Referral.LABELS_OVERDUE]: status["held"]})
        for outcome, count in ({"accepted": 0} | counts).items():
            decisions.add_metric([outcome], count)
        yield decisions
        yield CounterMetricFamily("demur_labels", "Labels recorded.", status["labels"])
        yield GaugeMetricFamily("demur_waiting", "Rows that wait for a label.", status["waiting"])
        yield GaugeMetricFamily("demur_held", "Rows that are held.", status["held"])
        yield GaugeMetricFamily("demur_drift", "Quantities that drift.", len(status["drift"]))
        held = GaugeMetricFamily("demur_quarantined", "Columns in quarantine.", labels=["view"])
        for view, columns in (dict.fromkeys(self.parts, ()) | status["quarantined"]).items():
            held.add_metric([view], len(columns))
        yield held
        faulty = status["quarantined_by_device"]
        yield GaugeMetricFamily("demur_devices", "Devices that are followed.", status["devices"])
        yield GaugeMetricFamily(
            "demur_devices_quarantined", "Devices with a quarantine.", len(faulty)
        )
        words = f"Columns in quarantine, for the {_NAMED_DEVICES} devices that have most."
        worst = GaugeMetricFamily("demur_device_quarantined", words, labels=["device"])
        counts = Counter(
            {device: sum(map(len, by_view.values())) for device, by_view in faulty.items()}
        )
        for device, count in counts.most_common(_NAMED_DEVICES):
            worst.add_metric([device], count)
        yield worst
        if audit := status["audit"]:
            yield GaugeMetricFamily("demur_audit_broken", "1 if refuted.", audit["broken"])
            errors = sum(promise["errors"] for promise in audit["promises"])
            yield GaugeMetricFamily("demur_audit_errors", "Audited rows that were wrong.", errors)
        for name, words in _ADAPTIVE.items() if status["adaptive"] else ():
            yield GaugeMetricFamily(f"demur_adaptive_{name}", words, status["adaptive"][name])
