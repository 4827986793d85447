"""A stream's running counts and switches, and every step by which they change."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from demur._core.notes import warn
from demur._core.options import both_spellings
from demur._gate.certificate import Certificate
from demur._gate.scorer import REASONS, Referral
from demur._review.progress import ReviewProgress
from demur._stream.adaptive import AUDIT, HELD, MAX_WAITING, AdaptivePolicy, Balance
from demur._stream.options import StreamOptions

ACCEPTED = "accepted"  # the outcome of a row that has no reason to be referred


@dataclass(frozen=True)
class Progress:
    """The small part of a stream, which is stored with each transaction.

    Its counts are what one would get by counting the ledger's rows, so that no request has to.
    Each method returns the progress after one kind of event. Only an upgrade sets them otherwise.
    """

    version: int = 0  # of the model that decides, in the ledger
    changes: int = 0  # how often the model has changed
    outcomes: dict[str, int] = field(default_factory=dict)  # rows by reason, and ACCEPTED
    decided_again: int = 0  # a cascade's rows whose references came
    held_again: int = 0  # held rows that came again under another model
    labels: int = 0  # rows that were labelled or given up, pruned ones too
    waiting: int = 0  # rows that were asked for, and have no label
    held: int = 0
    refuted: bool = False
    refers_if_refuted: bool = True
    keeps_readings: bool = True
    policy: AdaptivePolicy | None = None
    review: ReviewProgress | None = None
    refit_tried_at: int = 0  # the last row when a refit last began
    learnt_up_to: int = 0  # the newest row that the model was fitted on
    last_refit: str = ""  # what came of it, in words
    last_counted: int = 0  # the newest row of a log that the audit may count
    groups_chosen_up_to: int = 0  # the groups that came by this row have their row in the audit
    id_column: str | None = None  # the name of the rows' own ids, once some have had one
    # Each column that some decision has had, with what stands in it for the others.
    blanks: dict[str, Any] = field(default_factory=dict)

    @property
    def is_stopped(self) -> bool:
        return self.refuted and self.refers_if_refuted

    # Options and models

    def with_options(self, options: StreamOptions, certificate: Certificate | None) -> Self:
        """Take up a run's options. An adaptive gate, and the keeping of no readings, last."""
        policy = self.policy
        if policy:
            _check_same_balance(policy.balance, options)
            if not options.adapt:
                warn("This state has an adaptive gate, which goes on.")
            if options.max_waiting:
                balance = replace(policy.balance, max_waiting=options.max_waiting)
                policy = replace(policy, balance=balance)
        elif options.adapt:
            policy = _new_policy(options, certificate)
        else:
            options.refuse_unless_adaptive()
        refers = options.refer_if_refuted
        return replace(
            self,
            policy=policy,
            refers_if_refuted=self.refers_if_refuted if refers is None else refers,
            keeps_readings=self.keeps_readings and options.keep_readings,
        )

    def with_policy(self, policy: AdaptivePolicy) -> Self:
        """Take up a draft of the adaptive policy that has decided rows or learnt labels."""
        return replace(self, policy=policy)

    def after_new_model(self, last_row: int, is_refit: bool) -> Self:
        """Count a change of model. One that is no refit has learnt nothing from this stream."""
        changed = replace(self, changes=self.changes + 1)
        if is_refit:
            return changed
        return replace(changed, refit_tried_at=last_row, learnt_up_to=last_row, last_refit="")

    def under_version(self, version: int, is_refuted: bool, last_counted: int) -> Self:
        """Go on under a version of the model, from where its audit stands."""
        return replace(self, version=version, refuted=is_refuted, last_counted=last_counted)

    # Decisions

    def after_decisions(self, reasons: Iterable[str]) -> Self:
        """Count newly decided rows. `reasons` has why each was referred, or ""."""
        return replace(self, outcomes=self._outcomes_with(reasons))

    def with_id_column(self, name: str) -> Self:
        return replace(self, id_column=name)

    def with_columns(self, blanks: dict[str, Any]) -> Self:
        new = {name: blank for name, blank in blanks.items() if name not in self.blanks}
        return replace(self, blanks=self.blanks | new) if new else self

    def after_storing(self, n_asked: int, n_held: int, last_counted: int) -> Self:
        """Count the new rows of the ledger that wait for a person, and those that are held."""
        return replace(
            self, waiting=self.waiting + n_asked, held=self.held + n_held, last_counted=last_counted
        )

    def after_release(self, reasons: list[str], n_asked: int) -> Self:
        """Count held rows that are decided now, of which `n_asked` wait for a person."""
        return replace(
            self,
            outcomes=self._outcomes_with(reasons, without={REASONS[HELD]: len(reasons)}),
            held=self.held - len(reasons),
            waiting=self.waiting + n_asked,
        )

    def after_withdrawal(self, n_referred: int, n_held: int) -> Self:
        """Take back rows that lacked their references or were held, as they are decided anew."""
        withdrawn = {REASONS[Referral.NEEDS_REFERENCES]: n_referred, REASONS[HELD]: n_held}
        return replace(
            self,
            outcomes=self._outcomes_with([], without=withdrawn),
            decided_again=self.decided_again + n_referred,
            held_again=self.held_again + n_held,
            waiting=self.waiting - n_referred,
            held=self.held - n_held,
        )

    def _outcomes_with(
        self, reasons: Iterable[str], without: dict[str, int] | None = None
    ) -> dict[str, int]:
        outcomes = Counter(self.outcomes) - Counter(without)
        outcomes.update(reason or ACCEPTED for reason in reasons)
        return dict(outcomes)

    # Labels

    def after_labels(self, more_labelled: int, fewer_waiting: int) -> Self:
        """Count labels. Both numbers are negative where labels were taken back."""
        return replace(
            self, labels=self.labels + more_labelled, waiting=self.waiting - fewer_waiting
        )

    def with_verdict(self, is_refuted: bool) -> Self:
        return replace(self, refuted=is_refuted)

    def with_groups_chosen(self, last_row: int) -> Self:
        return replace(self, groups_chosen_up_to=last_row)

    def with_review(self, review: ReviewProgress) -> Self:
        """Take all counts from a review, whose unseen rows are accepted only once it is met."""
        n_seen = review.labelled + review.given_up
        others = ACCEPTED if review.is_met else REASONS[Referral.IN_REVIEW]
        outcomes = {REASONS[Referral.LABELLED]: n_seen, others: review.rows - n_seen}
        return replace(
            self, review=review, outcomes=outcomes, waiting=review.waiting, labels=n_seen
        )

    def after_pruning(self, n_waiting: int, n_waiting_referrals: int, n_held: int) -> Self:
        """Take the counts of what is left, so that nothing waits for a row that is gone."""
        policy = self.policy and self.policy.draft()
        if policy:
            policy.await_at_most(n_waiting_referrals)
        return replace(self, waiting=n_waiting, held=n_held, policy=policy)

    # Refits

    def with_refit_begun(self, last_row: int) -> Self:
        words = f"A refit began at row {last_row:,}, and has not ended."
        return replace(self, refit_tried_at=last_row, last_refit=words)

    def with_refit_ended(self, words: str, learnt_up_to: int | None = None) -> Self:
        """Note what came of a refit. `learnt_up_to` is the newest row of one that took over."""
        return replace(self, last_refit=words, learnt_up_to=learnt_up_to or self.learnt_up_to)

    def with_refit_voided(self) -> Self:
        """Make a refit that is running find that the model has changed, so that it is dropped."""
        return replace(self, changes=self.changes + 1, last_refit="")

    def with_refit_dropped(self) -> Self:
        """Note that the refit is gone, so that the next labels start another."""
        words = "The refit was dropped, as it had learnt from rows that were erased."
        return replace(self, refit_tried_at=0, learnt_up_to=0, last_refit=words)


def _check_same_balance(balance: Balance, options: StreamOptions) -> None:
    for name in ("max_error", "audit"):
        opened_with = getattr(balance, name)
        if getattr(options, name) not in (None, opened_with):
            raise ValueError(
                f"This state's balance was opened with {both_spellings(name)} at {opened_with:g}, "
                "and its bound holds only while that stays. Name a new state to change it."
            )


def _new_policy(options: StreamOptions, certificate: Certificate | None) -> AdaptivePolicy:
    bound = options.max_error or (certificate.bound if certificate else None)
    if not bound:
        raise ValueError(
            f"The adaptive gate needs {both_spellings('max_error')}, since the model has no "
            "certified bound on errors to take over."
        )
    return AdaptivePolicy.start(
        max_error=bound,
        audit=options.audit or AUDIT,
        level=certificate.level if certificate else 0.95,
        max_waiting=options.max_waiting or MAX_WAITING,
        random_state=options.random_state,
    )
