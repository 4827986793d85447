"""Reviews for a rare class and for each segment, and the shares that their labels estimate."""

import numpy as np
import pandas as pd
import pytest

from demur import Review, load, save
from tests.review.test_command import read, work
from tests.review.test_review import finished
from tests.review.test_votes import PEOPLE, voted_on

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
CLASSES = np.array(["common", "other", "rare"])


def posts(n_rows=3000, seed=0):
    """Return a calibrated model's probabilities, and the truth. About 8% of the rows are rare."""
    rng = np.random.default_rng(seed)
    chances = np.exp(3.5 * rng.normal(size=(n_rows, 3)) + [3, 3, -2])
    chances /= chances.sum(axis=1, keepdims=True)
    truth = CLASSES[(chances.cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1)]
    return pd.DataFrame(chances, columns=CLASSES), truth


def review_of(chances, seed=0, **options):
    return Review(chances.idxmax(axis=1), chances.max(axis=1), random_state=seed, **options)


def test_a_rare_class_is_found_and_its_probability_saves_labels():
    chances, truth = posts()
    reviews = [
        finished(review_of(chances, max_miss={"rare": 0.15}, probabilities=given), truth)
        for given in (chances, None)
    ]
    for review in reviews:
        assert (review.label_[truth == "rare"] != "rare").mean() <= 0.15
        assert "misses at most 15% of such rows" in str(review)
        assert review.most_wrong_ == review.accepted_.sum()  # of which it promises nothing
    assert reviews[0].accepted_.mean() > reviews[1].accepted_.mean() + 0.05


def test_promises_stand_side_by_side_in_each_segment_under_votes(tmp_path):
    chances, truth = posts(2000)
    site = np.resize(["North", "south", "north "], 2000)
    options = {"min_accuracy": 0.93, "max_miss": {("rare", "other"): 0.1}, "segment": site}
    save(review_of(chances, agree=2, probabilities=chances, **options), tmp_path / "r")
    review = voted_on(load(tmp_path / "r"), np.tile(truth[:, None], len(PEOPLE)))
    assert "Each of the 2 segments" in str(review)
    assert review.accepted_.mean() > 0.2
    for rows in (site == "south", site != "south"):
        assert (review.label_ == truth)[rows].mean() >= 0.93
        assert (review.label_[rows & (truth != "common")] == "common").mean() <= 0.1


def test_unasked_labels_buy_no_misses_and_given_up_rows_may_be_misses():
    chances, truth = posts(1000)
    review = review_of(chances, max_miss={"rare": 0.2}, probabilities=chances)
    before = review._rounds.targets()[0].budget
    unasked = np.setdiff1d(np.arange(1000), review.ask())[:300]
    review.update(unasked, ["rare"] * 300)
    assert review._rounds.targets()[0].budget == before
    review.update(unasked[:200], [None] * 200)
    review.update(unasked[200:], truth[unasked[200:]])
    while len(rows := review.ask()):
        review.update(rows, np.where(np.isin(rows, unasked[:200]), None, truth[rows]))
    assert "cannot have at most 20%" in str(review)
    assert not review.accepted_.any()


def test_shares_are_nearer_the_truth_than_the_plain_count_and_mostly_hold_it():
    chances, truth = posts()
    chances["rare"] /= 20  # so the model seldom says it
    real = (truth == "rare").mean()
    found = []
    for seed in range(12):
        review = finished(review_of(chances, seed, min_accuracy=0.93), truth)
        found.append(review.shares(details=True).loc["rare"])
    found = pd.DataFrame(found)
    assert abs(found.share.mean() - real) < 0.005 < real - found.counted.mean()
    assert ((found.low <= real) & (real <= found.high)).sum() >= 10
    said = chances.idxmax(axis=1)
    assert found.recall.mean() == pytest.approx((said[truth == "rare"] == "rare").mean(), abs=0.03)
    assert list(review.shares()) == ["share", "low", "high"]


def test_shares_know_nothing_before_a_round_is_whole_and_all_once_every_row_is():
    chances, truth = posts(500)
    review = review_of(chances, min_accuracy=0.95)
    review.update(review.ask()[1:], truth[review.ask()[1:]])
    assert (review.shares().high - review.shares().low).min() > 0.8
    shares = review.update(np.arange(500), truth).shares().loc[CLASSES]
    for column in shares:
        np.testing.assert_allclose(shares[column], [(truth == name).mean() for name in CLASSES])


def test_the_range_of_labels_mostly_holds():
    chances, truth = posts()
    held = []
    for seed in range(5):
        review = review_of(chances, seed, min_accuracy=0.95)
        ranges = []
        while len(rows := review.ask()):
            ranges.append(np.add(review.labels_range_, 3000 - review.most_wrong_))
            review.update(rows, truth[rows])
        held += [low <= (~review.accepted_).sum() <= high for low, high in ranges]
    assert np.mean(held) > 0.8


def test_the_command_line_asks_for_the_same_rows_and_gives_the_same_shares(demur):
    chances, truth = posts(900)
    log = chances.add_prefix("prob_").assign(
        id=range(900), label=chances.idxmax(axis=1), confidence=chances.max(axis=1)
    )
    log["field"] = np.resize(["a", "b"], 900)
    log.to_csv(demur.folder / "log.csv", index=False)
    line = (
        "review log.csv --state s --seed 0 --max-miss rare=0.25 --min-accuracy 0.9 --segment field"
    )
    assert "rare class is costly" in demur.ok(line)["review"]["statement"]
    demur.ok("export s --waiting -o round.csv")
    assert list(read(demur, "round.csv")) == [
        "id",
        "truth",
        "stream_row",
        "segment",
        "demur_review",
    ]
    facts = work(demur, pd.Series(truth))
    options = {"min_accuracy": 0.9, "max_miss": {"rare": 0.25}, "segment": log.field}
    twin = finished(review_of(chances, probabilities=chances, **options), truth)
    assert facts["statement"] == str(twin)
    assert [target["segment"] for target in facts["targets"]] == ["a", "b"] * 2
    shares = pd.DataFrame(demur.ok("status s")["overview"]["shares"]).T
    np.testing.assert_allclose(shares, twin.shares(details=True))
    assert "plain count" in demur.run("status s").stdout

    demur.write(
        "ids.csv", [["id"], *([row] for row in np.flatnonzero(~twin.accepted_ & (truth == "rare")))]
    )
    demur.ok("prune s --ids ids.csv")
    assert demur.ok("status s")["review"] == facts
    assert "not among the classes" in demur.refused("review log.csv --state t --max-miss rar=0.1")
    assert "cannot change" in demur.refused(line.replace("0.25", "0.3"))
