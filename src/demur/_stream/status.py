"""How a stream stands, as facts and in words. Nothing here grows with the number of rows."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from demur._core.checks import listed
from demur._core.strict_json import strict_json
from demur._gate.assessment import drift_message
from demur._gate.certificate import Certificate, promise
from demur._gate.guarantees.base import percent
from demur._review.statements import facts_of
from demur._stream.adaptive import AdaptivePolicy, adaptive_promise
from demur._stream.auditor import Auditor
from demur._stream.deployment import RecentWindow
from demur._stream.fleet import Fleet
from demur._stream.ledger import Ledger
from demur._stream.quarantine import Event
from demur._stream.state import StreamState
from demur._stream.verdict import promises_of

_CHANGES_TOLD = 10
_FEW = 0.5  # of the latest rows
_STALE_ROWS = 300  # that were referred since the last label
_TELLING_ALLOWANCE = 0.25  # of the promise. By default that lasts about 45,000 accepted rows


def status_of(state: StreamState, ledger: Ledger | None, fleet: Fleet | None) -> dict[str, Any]:
    deployment = state.deployment
    progress = state.progress
    certificate = None if progress.policy or progress.review else deployment.predictor.certificate
    verdict = Auditor(ledger, progress.version).verdict() if ledger else None
    quarantined, by_device = quarantines_of(state, fleet)
    n_given_up = ledger.count_given_up() if ledger else 0
    status = {
        "certificate": certificate and asdict(certificate) | {"promise": promise(certificate)},
        "quarantined": quarantined,
        "drift": deployment.drifted(state.window),
        "audit": verdict and verdict.facts,
        "events": [str(event) for event in events_of(state.window, fleet)],
        "decisions": dict(progress.outcomes),
        "rows": state.last_row - progress.decided_again - progress.held_again,
        "labels": progress.labels - n_given_up,
        "given_up": n_given_up,
        "waiting": progress.waiting,
        "adaptive": progress.policy and _adaptive(progress.policy, state),
        "models": _models(ledger, progress.version) if ledger else [],
        "last_refit": progress.last_refit,
        "devices": fleet.table.count() if fleet else 0,
        "quarantined_by_device": by_device,
        "stopped": progress.is_stopped,
        "decided_again": progress.decided_again,
        "held": progress.held,
        "review": progress.review and facts_of(progress.review),
        "disputed": ledger.votes.count_disputed() if ledger else 0,
    }
    return dict(strict_json(status | {"summary": _summary(status)}))


def events_of(window: RecentWindow, fleet: Fleet | None) -> list[Event]:
    events = window.events + (fleet.events() if fleet else [])
    return sorted(events, key=lambda event: event.quarantined_from)


def quarantines_of(
    state: StreamState, fleet: Fleet | None
) -> tuple[dict[str, list[Any]], dict[str, dict[str, list[Any]]]]:
    """Return the columns that are in any quarantine, and those of each device that has one."""
    named = state.deployment.columns_by_view
    by_device = fleet.quarantined() if fleet else {}
    anywhere = np.any([state.window.quarantine.quarantined, *by_device.values()], axis=0)
    return named(anywhere), {device: named(channels) for device, channels in by_device.items()}


def _models(ledger: Ledger, current: int) -> list[dict[str, Any]]:
    models = []
    for change in ledger.changes(_CHANGES_TOLD):
        verdict = None if change.version == current else Auditor(ledger, change.version).verdict()
        models.append(
            {
                "from_row": change.first,
                "certificate": change.name,
                "cause": change.cause,
                "audit": verdict and verdict.facts,
            }
        )
    return models


def _adaptive(policy: AdaptivePolicy, state: StreamState) -> dict[str, Any]:
    balance = policy.balance
    deployment = state.deployment
    is_refuted = state.progress.refuted
    certificate = deployment.certificate
    if certificate and deployment.refitted:
        certificate = replace(certificate, coverage=None)
    return {
        "promise": adaptive_promise(balance),
        "other_promises": [] if is_refuted else other_promises(certificate, deployment.has_floors),
        "max_error": balance.max_error,
        "audit": balance.audit,
        "level": balance.level,
        "accepted": balance.accepted,
        "closed_rows": balance.closed_rows,
        "most_wrong": balance.most_wrong,
        "allowance": balance.allowance,
        "balance": balance.left,
        "closed": balance.is_closed,
        "waiting_audits": balance.waiting,
        "labels_overdue": policy.is_holding,
        "whole_allowance": balance.whole_allowance,
        "max_waiting": balance.max_waiting,
        "held": state.progress.held,
        "why_few": _why_few(policy),
    }


def _why_few(policy: AdaptivePolicy) -> str:
    """Say why the gate accepts little, if it does, and what would change that."""
    balance = policy.balance
    if balance.is_closed:
        return (
            "The gate is closed, for too many errors. Each row that it refers helps to open it, "
            f"and {balance.rows_to_open:,} more will."
        )
    error = policy.expected_error
    if error is None:
        return "The gate accepts nothing until it has labels to learn from: label referred rows."
    if not policy.rows or policy.share_wanted >= _FEW:
        return ""
    words = (
        f"The gate accepts only {policy.share_wanted:.0%} of the latest rows. By their labels, "
        f"about {error:.1%} of such rows are wrong, and it aims at {policy.aim:.1%}."
    )
    if balance.credit < 0:
        words += f" That is low, to make up for about {-balance.credit:,.0f} errors too many."
    if policy.unheard > _STALE_ROWS:
        return f"{words} It sees that the model has recovered only if referred rows are labelled."
    return f"{words} It will accept more when the model errs less: mend its data, refit or swap it."


def other_promises(certificate: Certificate | None, has_floors: bool) -> list[str]:
    """Say what becomes of a certificate under the adaptive gate."""
    if certificate is None:
        return []
    kept = [bound.words for bound in promises_of(certificate, adaptive=True)]
    lines = []
    if coverage := certificate.coverage:
        kept.append(f"the shortlist holds the true class in {percent(coverage)} of rows on average")
    if has_floors:
        lines.append(
            "The certified thresholds stay as floors: no row is accepted that the certificate "
            "would refer."
        )
    if certificate.max_referred:
        lines.append("The budget for referrals gives way to the bound on errors.")
    if certificate.by_class:
        lines.append("The bound is over all accepted rows, and not within each class.")
    if certificate.segments:
        lines.append(
            "There is one balance, so the bound is over all rows, and not for each segment."
        )
    if certificate.unit == "groups":
        lines.append("The bound counts rows, and not groups.")
    if kept:
        lines.append(
            "Only while rows are drawn like the calibration rows, and so not under drift: "
            f"{'; '.join(kept)}."
        )
    return lines


def refutation(status: dict[str, Any]) -> str:
    """Say that a promise is refuted, if one is, and how a team resumes."""
    if not (status["stopped"] or (status["audit"] and status["audit"]["broken"])):
        return ""
    outcome = (
        "so every row is referred" if status["stopped"] else "and rows are accepted under no bound"
    )
    adapt = "" if status["adaptive"] else " Or go on with the adaptive gate (--adapt)."
    return (
        f"The bound is refuted, {outcome}. To resume, certify on recent rows and swap that model "
        f"in (--swap, or Monitor.swap).{adapt} If labels were wrong, correct them."
    )


def _summary(status: dict[str, Any]) -> list[str]:
    disputes = [_disputes(status["disputed"])] if status["disputed"] else []
    if status["review"]:
        return [status["review"]["statement"], *disputes]
    accepted = status["decisions"].get("accepted", 0)
    decided = sum(status["decisions"].values())
    lines = [
        f"{accepted:,} of {decided:,} rows were accepted ({accepted / max(decided, 1):.1%}). "
        f"People have labelled {status['labels']:,} rows, and {status['waiting']:,} more wait."
    ]
    if status["given_up"]:
        lines[0] += f" {status['given_up']:,} were given up, and have no label."
    if refuted := refutation(status):
        lines.insert(0, refuted)
    if adaptive := status["adaptive"]:
        lines += adaptive_lines(adaptive)
    elif not status["certificate"]:
        lines.append("The model is not certified, so no row is accepted.")
    elif status["drift"] and not refuted:
        lines.append(drift_message(status["drift"], "The latest rows"))
    elif not refuted:
        lines.append(f"{status['certificate']['promise']} That holds only until the data drifts.")
    if status["devices"]:
        faulty = status["quarantined_by_device"]
        named = f": {listed(faulty)}" if faulty else ""
        lines.append(f"{len(faulty):,} of {status['devices']:,} devices have a quarantine{named}.")
    if status["last_refit"]:
        lines.append(status["last_refit"])
    return lines + disputes


def _disputes(n_rows: int) -> str:
    return (
        f"People differ on {n_rows:,} rows. Each waits until another person votes, or one of them "
        "changes their vote."
    )


def adaptive_lines(facts: dict[str, Any]) -> list[str]:
    accepted = facts["accepted"]
    most = int(facts["most_wrong"])
    waiting = facts["waiting_audits"]
    earned = facts["max_error"] * (accepted + facts["closed_rows"])
    lines = [
        f"Of the {accepted:,} rows that the adaptive gate accepted, at most {most:,} are wrong "
        f"({most / max(accepted, 1):.1%}), with {percent(facts['level'])} confidence.",
        facts["promise"],
    ]
    if waiting:
        lines[0] += f" That counts {waiting:,} unanswered audits as wrong."
    share = facts["whole_allowance"] / (facts["whole_allowance"] + earned)
    if share > _TELLING_ALLOWANCE:
        lines.append(
            f"This stream is still short: {percent(facts['max_error'])} of these rows is only "
            f"{earned:,.0f}, so the allowance is {share:.0%} of the errors that are permitted."
        )
    if facts["why_few"]:
        lines.append(facts["why_few"])
    if facts["labels_overdue"]:
        lines.append("Labels are overdue, so rows are held until some come or are given up.")
    if facts["held"]:
        lines.append(
            f"{facts['held']:,} rows are held. Label the rows that wait (`demur inbox`, or "
            "`demur export --waiting`), and send the held ones again under their ids. Or label "
            "them. For one large file, `demur review` takes fewer rounds."
        )
    return [*lines, *facts["other_promises"]]
