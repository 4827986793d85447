"""`Review`, as people use it."""

import numpy as np
import pandas as pd
import pytest

from demur import Review, load, save


def lot(n_rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    score = 1 - 0.6 * rng.beta(0.4, 2.5, n_rows)
    said = rng.choice(["cat", "dog", "owl"], n_rows)
    return said, score, np.where(rng.random(n_rows) < score, said, "fox")


def finished(review, truth):
    while len(rows := review.ask()):
        review.update(rows, truth[rows])
    return review


@pytest.mark.parametrize("promise", [{"max_error": 0.04}, {"min_accuracy": 0.97}])
def test_it_saves_labels_and_certifies_only_in_the_end(promise):
    said, score, truth = lot()
    review = Review(said, score, random_state=0, **promise)
    seen = np.zeros(4000, bool)
    expected = []
    while len(rows := review.ask()):
        assert not review.accepted_.any()
        assert "certifies nothing yet" in str(review)
        assert review.most_wrong_ == (~seen).sum()
        assert set(review.label_[~seen]) == {None}
        expected.append(seen.sum() + review.labels_left_)
        seen[rows] = True
        review.update(rows, truth[rows])
    np.testing.assert_array_equal(review.accepted_, ~seen)
    np.testing.assert_array_equal(review.label_, np.where(seen, truth, said))
    allowed = 120 if "min_accuracy" in promise else 0.04 * (~seen).sum()
    assert (review.label_ != truth).sum() <= review.most_wrong_ <= allowed
    others = (
        finished(Review(said, score, random_state=seed, **promise), truth) for seed in (1, 2, 3)
    )
    assert np.mean([seen, *(~other.accepted_ for other in others)]) < 0.5
    assert len(expected) <= 12
    assert np.median(expected) == pytest.approx(seen.sum(), rel=0.3)
    assert str(review).startswith(f"Of 4,000 rows, {seen.sum():,} were labelled and")
    assert f"with 95% confidence at most {review.most_wrong_} of those are wrong" in str(review)


def test_it_learns_which_class_is_spoilt():
    rng = np.random.default_rng(0)
    said = rng.integers(10, size=5000)
    truth = np.where(rng.random(5000) < np.where(said == 3, 0.8, 0.003), -1, said)
    review = finished(Review(said, rng.random(5000), 0.03, random_state=0), truth)
    assert review.accepted_[said == 3].mean() < 0.2
    assert review.accepted_[said != 3].mean() > 0.75


def test_order_parts_and_saving_make_no_difference(tmp_path):
    said, score, truth = lot()
    whole = finished(Review(said, score, 0.04, random_state=1), truth)
    order = np.random.default_rng(0).permutation(4000)
    review = Review(pd.Series(said[order]), score[order].tolist(), 0.04, random_state=1)
    while len(rows := review.ask()[::-1][:300]):
        save(review.update(rows, truth[order][rows].tolist()), tmp_path / "r")
        review = load(tmp_path / "r")
    np.testing.assert_array_equal(review.accepted_, whole.accepted_[order])
    np.testing.assert_array_equal(review.label_, whole.label_[order])
    assert str(review) == str(whole)


def test_a_file_of_copies_with_one_score_is_reviewed_too():
    truth = np.arange(3000) % 14 == 0
    review = finished(
        Review(np.zeros(3000, bool), np.ones(3000), min_accuracy=0.95, random_state=0), truth
    )
    assert 0.3 < review.accepted_.mean() < 0.7
    assert (review.label_ == truth).mean() >= 0.95


def test_a_correction_opens_it_again():
    said, score, truth = lot()
    review = finished(Review(said, score, 0.04, random_state=0), truth)
    surest = np.flatnonzero(~review.accepted_ & (said == truth) & (score > 0.99))[:8]
    review.update(surest, ["fox"] * 8)
    assert not review.done_
    assert not review.accepted_.any()
    review.update(surest, np.char.upper(said[surest]))
    assert (finished(review, truth).label_[surest] == said[surest]).all()
    assert (said != truth)[review.accepted_].sum() <= review.most_wrong_


def test_rows_without_an_answer_are_asked_for_and_given_up_ones_have_no_label():
    said, score, truth = lot(1000)
    said = said.astype(object)
    said[:30] = None
    review = Review(said, score, min_accuracy=0.98, random_state=0)
    assert set(range(30)) <= set(review.ask())
    review.update(range(10), [None, "N/A", "nan", np.nan, "#REF!"] * 2)
    assert finished(review, truth).label_[:10].tolist() == [None] * 10
    assert "10 were given up and have no label" in str(review)
    assert review.most_wrong_ <= 10


@pytest.mark.filterwarnings("ignore:For at least")
def test_given_up_rows_that_break_the_promise_are_asked_for_once_more():
    said, score, truth = lot(1000)
    review = Review(said, score, min_accuracy=0.98, random_state=0)
    pilot = review.ask()
    with pytest.warns(UserWarning, match="21 were given up, so the promise cannot be met"):
        review.update(pilot[:21], [None] * 21)
    review.update(pilot[21:], truth[pilot[21:]])
    assert review.ask().tolist() == pilot[:21].tolist()
    assert "asked for once more" in str(review)

    review.update(pilot[:21], [None] * 21)
    assert (review.done_, len(review.ask()), review.accepted_.any()) == (True, 0, False)
    assert "cannot have at least 98%" in str(review)

    finished(review.update(pilot[:21], truth[pilot[:21]]), truth)
    assert review.accepted_.mean() > 0.3


@pytest.mark.parametrize("classes", [["<30", ">30"], ["0.01", "<0.01"], ["5", "(5)"], ["a", "A"]])
def test_classes_that_look_alike_are_kept_apart(classes):
    said = np.resize(classes, 600)
    if classes[0] == "a":
        with pytest.raises(ValueError, match="may be one class or two"):
            Review(said, np.arange(600))
    given = classes if classes[0] == "a" else None
    review = Review(said, np.arange(600), min_accuracy=0.9, classes=given, random_state=0)
    with pytest.warns(UserWarning, match="may use different words"):
        finished(review, said[::-1])
    assert (review.label_ == said[::-1]).mean() >= 0.9


def test_a_poor_model_is_told_early_that_it_saves_nothing():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=3000)
    review = Review(np.zeros(3000), rng.random(3000), random_state=0)
    rows = review.ask()
    assert len(rows) < 150
    with pytest.warns(UserWarning, match="save few labels or none"):
        review.update(rows, truth[rows])
    assert review.labels_left_ > 2700


@pytest.mark.parametrize("n_rows", [1, 2, 40])
@pytest.mark.filterwarnings("ignore:For at most")
def test_a_small_file_is_labelled_whole(n_rows):
    review = finished(Review(np.zeros(n_rows), np.zeros(n_rows), random_state=0), np.zeros(n_rows))
    assert (review.accepted_.any(), review.most_wrong_) == (False, 0)


def test_bad_input_is_refused_and_changes_nothing():
    said, score, _ = lot(100)
    review = Review(said, score)
    before = str(review), review.ask().tolist()
    for call, message in (
        (lambda: Review(said, np.r_[score[1:], np.nan]), "NaN"),
        (lambda: Review(said, score[1:]), "a label and a score for each"),
        (lambda: Review([], []), "row|score"),
        (lambda: Review(said, score, 0.1, min_accuracy=0.9), "one promise"),
        (lambda: Review(said, score, min_accuracy=98), "min_accuracy"),
        (lambda: review.update([0, 100], ["a", "b"]), "100 is unknown"),
        (lambda: review.update([-1], ["a"]), "-1 is unknown"),
        (lambda: review.update(score > 0, said), "takes positions"),
        (lambda: review.update([0, 0], ["a", "b"]), "two labels"),
        (lambda: review.update([0, 1], ["a"]), "2 rows"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert (str(review), review.ask().tolist()) == before
