"""A review's bound: exactly on small files, on hostile ones, and broken on purpose."""

import copy
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from demur import Review
from demur._review import bound, lot, rounds
from demur._review.bound import Evidence
from demur._review.plan import Plan
from demur._review.rounds import Outcome, Rounds

pytestmark = pytest.mark.filterwarnings("ignore")
LEVEL = 0.6


def slow_wealth(history, target, wrong):
    """Return the product of the factors, straight from the proof."""
    wealth = 1.0
    for stakes, chances, drawn in history:
        stake = stakes[target]
        for row, chance in chances.items():
            if wrong[row]:
                wealth *= math.exp(stake) * (1 - (row in drawn) * (1 - math.exp(-stake)) / chance)
    return wealth


def by_enumeration(monkeypatch):
    """Every outcome of two rounds on five rows, for two promises in two segments on one draw.

    The second round's plans follow the first's labels.
    """
    said, truth = np.array(list("aabaa")), np.array(list("bcbcb"))
    segment = np.array([0, 0, 0, 1, 1])
    faults = [said != truth, (truth == "b") & (said != "b")]
    own_faults = [fault & (segment == at) for fault in faults for at in (0, 1)]
    delta = (1 - LEVEL) / 2

    def plan(prospect, n_rounds):
        stake = (0.3 if prospect.evidence.charges > 1.62 else 0.45) - prospect.budget.per_find
        chance = np.linspace(0.9 - stake, 0.4, len(prospect.risk))
        return [Plan(stake, chance, claimed_chance=0.5)] * 2

    def chances_in(rounds):
        """Return what each row's chance is: the highest coin that draws it."""
        twin = copy.deepcopy(rounds)
        monkeypatch.setattr(Rounds, "coins", lambda _: np.zeros(5))
        twin._draw(twin.targets())
        return {row: twin.chance[row] for row in rounds.rows_with(Outcome.UNSEEN).tolist()}

    monkeypatch.setattr(rounds, "next_round", plan)
    monkeypatch.setattr(Rounds, "advance", Rounds._recount_and_reopen)
    monkeypatch.setattr(rounds.Target, "is_met", False)
    options = {"max_miss": {"b": 0.1}, "segment": segment, "classes": list("abc")}
    start = Review(said, np.arange(5), 0.1, LEVEL, **options)._rounds
    paths = [(start, 1.0, [], np.zeros(4, bool))]
    for _ in range(2):
        following = []
        for before, weight, history, was_false in paths:
            chances = chances_in(before)
            for marks in itertools.product((False, True), repeat=len(chances)):
                chance = math.prod(
                    p if m else 1 - p for m, p in zip(marks, chances.values(), strict=True)
                )
                if not chance:
                    continue
                drawn = list(itertools.compress(chances, marks))
                coins = np.where(np.isin(np.arange(5), drawn), 0.0, 1.0)
                monkeypatch.setattr(Rounds, "coins", lambda _, coins=coins: coins)
                own = copy.deepcopy(before)
                own._draw(own.targets())
                outcomes = np.where(faults[0][drawn], Outcome.WRONG, Outcome.RIGHT)
                own.record(np.array(drawn, int), outcomes, 1 * (truth[drawn] != "b"))
                so_far = [*history, (own.progress.stakes[-1].ravel(), chances, drawn)]
                is_false = was_false.copy()
                for at, target in enumerate(own.targets()):
                    left = (own_faults[at] & (own.outcome == Outcome.UNSEEN)).sum()
                    # The bound is where the wealth against that many faults reaches 1 / delta.
                    assert target.evidence.stakes * left - target.evidence.charges == pytest.approx(
                        math.log(slow_wealth(so_far, at, own_faults[at]) * delta)
                    )
                    is_false[at] |= left > target.most_faults
                following.append((own, weight * chance, so_far, is_false))
        paths = following
    assert sum(weight for _, weight, _, _ in paths) == pytest.approx(1)
    for at, fault in enumerate(own_faults):
        assert sum(w * slow_wealth(past, at, fault) for _, w, past, _ in paths) == pytest.approx(1)
        assert sum(weight for _, weight, _, is_false in paths if is_false[at]) <= delta
    assert any(is_false.any() for *_, is_false in paths)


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


def misses_among_the_surest_rows(monkeypatch):
    """A little more than a tenth of the class hides where its probability is lowest."""
    at = np.arange(1200)
    chances = np.c_[1 - at / 1201, at / 1201]
    truth = 1 * ((at >= 1100) | (at < 13))
    n_false = 0
    for seed in range(25):
        options = {"max_miss": {1: 0.1}, "probabilities": chances, "random_state": seed}
        review = Review(1 * (at >= 1150), at, confidence_level=0.9, **options)
        while len(rows := review.ask()):
            review.update(rows, truth[rows])
        n_false += (review.label_[truth == 1] != 1).mean() > 0.1
    assert n_false <= binom.ppf(0.995, 25, 0.1)


def one_bad_segment_among_good_ones(monkeypatch):
    segment = np.arange(1200) % 4
    n_false = 0
    for seed in range(20):
        truth = np.zeros(1200, int)
        truth[np.random.default_rng(seed).choice(np.flatnonzero(segment == 0), 40, False)] = 1
        options = {"min_accuracy": 0.93, "segment": segment, "random_state": seed}
        review = Review(np.zeros(1200, int), np.ones(1200), confidence_level=0.9, **options)
        while len(rows := review.ask()):
            review.update(rows, truth[rows])
        n_false += (review.label_ == truth)[segment == 0].mean() < 0.93
    assert n_false <= binom.ppf(0.995, 20, 0.1)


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

    def reordered(self, rows, outcomes, truths):
        record(self, rows, outcomes, truths)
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


def the_ranking_is_trusted(monkeypatch):
    """Rows that the model is sure of are never drawn, and the stake stays."""
    plan = rounds.next_round

    def trusting(prospect, n_rounds):
        own, finish = plan(prospect, n_rounds)
        is_sure = prospect.risk < np.median(prospect.risk)
        return replace(own, chance=np.where(is_sure, 0, own.chance)), finish

    monkeypatch.setattr(rounds, "next_round", trusting)


def segments_are_pooled(monkeypatch):
    monkeypatch.setattr(lot, "_segments", lambda _, n_rows: ([""], np.zeros(n_rows, int)))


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
    misses_among_the_surest_rows: the_ranking_is_trusted,
    one_bad_segment_among_good_ones: segments_are_pooled,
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
