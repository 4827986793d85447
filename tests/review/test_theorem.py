"""A review's bound: exactly on small files, on hostile ones, and broken on purpose."""

import copy
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from demur import Review
from demur._review import bound, rounds
from demur._review.bound import Evidence
from demur._review.plan import Plan
from demur._review.rounds import Outcome, Rounds

pytestmark = pytest.mark.filterwarnings("ignore")
LEVEL = 0.6


def slow_wealth(history, wrong):
    """Return the product of the factors, straight from the proof."""
    wealth = 1.0
    for stake, chances, drawn in history:
        for row, chance in chances.items():
            if wrong[row]:
                wealth *= math.exp(stake) * (1 - (row in drawn) * (1 - math.exp(-stake)) / chance)
    return wealth


def by_enumeration(monkeypatch):
    """Every outcome of two rounds on five rows. The second's plan follows the first's labels."""
    wrong = np.array([True, True, False, True, True])
    planned = []

    def plan(risk, unseen, evidence, budget, n_rounds):
        stake = 0.3 if evidence.charges > 0.9 else 0.45
        planned.append(Plan(stake, np.linspace(0.9 - stake, 0.4, len(risk)), 0))
        return planned[-1]

    monkeypatch.setattr(rounds, "next_round", plan)
    monkeypatch.setattr(Rounds, "advance", Rounds._count)
    start = Review(np.zeros(5), np.arange(5), 0.1, LEVEL)._rounds
    paths = [(start, 1.0, [], False)]
    for _ in range(2):
        following = []
        for before, weight, history, was_false in paths:
            unseen = before.rows_with(Outcome.UNSEEN).tolist()
            for marks in itertools.product((False, True), repeat=len(unseen)):
                drawn = list(itertools.compress(unseen, marks))
                coins = np.where(np.isin(np.arange(5), drawn), 0.0, 1.0)
                monkeypatch.setattr(Rounds, "coins", lambda _, coins=coins: coins)
                own = copy.deepcopy(before)
                own._draw(own.evidence(), None)
                chances = {row: planned[-1].chance[own.strata.of_rows[row]] for row in unseen}
                own.record(
                    np.array(drawn, int), np.where(wrong[drawn], Outcome.WRONG, Outcome.RIGHT)
                )
                so_far = [*history, (planned[-1].stake, chances, drawn)]
                left = wrong[own.outcome == Outcome.UNSEEN]
                evidence = own.evidence()
                # The bound is where the wealth against that many wrong rows reaches 1 / delta.
                assert evidence.stakes * left.sum() - evidence.charges == pytest.approx(
                    math.log(slow_wealth(so_far, wrong) * (1 - LEVEL))
                )
                chance = math.prod(p if row in drawn else 1 - p for row, p in chances.items())
                is_false = was_false or left.sum() > evidence.most_wrong(len(left))
                following.append((own, weight * chance, so_far, is_false))
        paths = following
    assert sum(weight for _, weight, _, _ in paths) == pytest.approx(1)
    assert sum(w * slow_wealth(history, wrong) for _, w, history, _ in paths) == pytest.approx(1)
    assert 0 < sum(weight for _, weight, _, is_false in paths if is_false) <= 1 - LEVEL


def false_certificates(where, n_runs=40, gives_up=False, **promise):
    at = np.arange(600)
    weight = {"even": at >= 0, "surest": at > 480, "one class": at % 10 == 0}[where]
    n_false = 0
    for seed in range(n_runs):
        truth = (at % 10).astype(object)
        truth[np.random.default_rng(seed).choice(at, 50, False, weight / weight.sum())] = -1
        review = Review(at % 10, at, confidence_level=0.9, random_state=seed, **promise)
        while len(rows := review.ask()):
            review.update(rows, [None if gives_up and y < 0 else y for y in truth[rows]])
        n_false += (truth[review.accepted_] < 0).sum() > review.most_wrong_
    assert n_false <= binom.ppf(0.995, n_runs, 0.1)


def errors_that_no_score_foretells(monkeypatch):
    false_certificates("even", min_accuracy=0.95)


def a_labeller_who_gives_up_every_error(monkeypatch):
    false_certificates("even", gives_up=True, max_error=0.05)


def false_labels_that_nobody_asked_for(monkeypatch):
    """Every eighth unseen row is called wrong, once some stakes have been placed."""
    n_false = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        score = rng.random(4000)
        truth = 1 * (rng.random(4000) > score**0.1)
        review = Review(np.zeros(4000, int), score, 0.05, random_state=seed)
        for _ in range(3):
            review.update(review.ask(), truth[review.ask()])
        unasked = review._rounds.rows_with(Outcome.UNSEEN)[::8]
        review.update(unasked, np.full(len(unasked), 2))
        while len(rows := review.ask()):
            review.update(rows, truth[rows])
        n_false += truth[review.accepted_].sum() > review.most_wrong_
    assert n_false <= binom.ppf(0.995, 10, 0.05)


def opened_again_until_it_pleases(monkeypatch):
    review = Review(np.zeros(500), np.arange(500))
    review.update(review.ask()[1:], np.zeros(len(review.ask()) - 1))
    twins = [copy.deepcopy(review) for _ in range(2)]
    first, second = (twin.update(twin.ask(), [0]).ask().tolist() for twin in twins)
    assert first == second


def a_file_made_for_known_coins(monkeypatch):
    seen = np.zeros(2000, bool)
    twin = Review(np.zeros(2000), np.arange(2000), 0.1)
    while len(rows := twin.ask()):
        seen[rows] = True
        twin.update(rows, np.zeros(len(rows)))
    review = Review(np.zeros(2000), np.arange(2000), 0.1, 1 - 1e-9)
    while len(rows := review.ask()):
        review.update(rows, 1 * ~seen[rows])
    assert (~seen)[review.accepted_].sum() <= review.most_wrong_
    first, second = (Review(np.zeros(2000), np.arange(2000)).ask().tolist() for _ in range(2))
    assert first != second


def order_changed_after_the_draw(monkeypatch):
    """The errors that were drawn are moved among the referred rows, where they cost nothing."""
    record = Rounds.record

    def reordered(self, rows, outcomes):
        record(self, rows, outcomes)
        self.chance[rows[outcomes == Outcome.WRONG]] = 1

    monkeypatch.setattr(Rounds, "record", reordered)


def charged_at_its_mean(monkeypatch):
    monkeypatch.setattr(bound, "charge", lambda stake, chance: stake / chance)


def given_up_rows_taken_as_right(monkeypatch):
    of = Evidence.of

    def trusting(stakes, level, drawn_in, chance, is_known):
        return of(stakes, level, drawn_in[is_known], chance[is_known], is_known[is_known])

    monkeypatch.setattr(Evidence, "of", trusting)


def credit_for_every_label(monkeypatch):
    of = Evidence.of

    def crediting(stakes, level, drawn_in, chance, is_known):
        return of(stakes, level, drawn_in, np.nan_to_num(chance, nan=np.inf), is_known)

    monkeypatch.setattr(Evidence, "of", crediting)


def drawn_anew(monkeypatch):
    monkeypatch.setattr(
        Rounds, "coins", lambda self: np.random.default_rng().random(len(self.round))
    )


def one_secret_for_all(monkeypatch):
    start = Rounds.unseen

    def public(progress, strata):
        return start(replace(progress, terms=replace(progress.terms, secret="0")), strata)

    monkeypatch.setattr(Rounds, "unseen", public)


CAUGHT = {
    by_enumeration: charged_at_its_mean,
    errors_that_no_score_foretells: order_changed_after_the_draw,
    a_labeller_who_gives_up_every_error: given_up_rows_taken_as_right,
    false_labels_that_nobody_asked_for: credit_for_every_label,
    opened_again_until_it_pleases: drawn_anew,
    a_file_made_for_known_coins: one_secret_for_all,
}


@pytest.mark.parametrize("check", CAUGHT)
def test_the_bound_holds(check, monkeypatch):
    check(monkeypatch)


@pytest.mark.parametrize(("check", "fault"), CAUGHT.items())
def test_a_fault_made_on_purpose_fails_its_check(check, fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError):
        check(monkeypatch)


@pytest.mark.parametrize("where", ["even", "surest", "one class"])
def test_hostile_files_rarely_get_a_false_certificate(where):
    false_certificates(where, min_accuracy=0.95)
