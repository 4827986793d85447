"""Several people's votes settle a row, alike in Python, on the command line and over HTTP."""

import itertools

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, Review, load, save
from demur._review.votes import Quorum, Vote
from tests.command import served
from tests.review.test_review import finished, lot
from tests.stream.test_holding import certified, log

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
PEOPLE = ["ann", "bob", "eve", "joe", "kim", "lee"]


def slow_settled(votes, agree):
    """Return the first label that `agree` people give, where each votes once."""
    needed = agree if len(set(votes)) == 1 else max(agree, 2)
    return next((v for n, v in enumerate(votes, 1) if votes[:n].count(v) == needed), None)


@pytest.mark.parametrize("agree", [1, 2, 3])
def test_a_row_is_settled_by_the_first_label_that_enough_people_give(agree):
    for n_votes in range(1, 6):
        for labels in itertools.product(["a", "b", ""], repeat=n_votes):
            history = list(map(Vote, PEOPLE, labels))
            assert Quorum(agree).settled_label(history) == slow_settled(labels, agree)


def ballots(truth, error=0.15):
    """Return (rows, people) labels. Each row's are given in their order, by whoever comes next."""
    rng = np.random.default_rng(1)
    slips = rng.choice(
        ["cat", "dog", "owl", ""], (len(truth), len(PEOPLE)), p=[0.33, 0.33, 0.33, 0.01]
    )
    return np.where(rng.random(slips.shape) < error, slips, truth[:, None])


def voted_on(review, votes, n_given=None):
    n_given = np.zeros(len(votes), int) if n_given is None else n_given
    while len(review.ask()):
        for name in PEOPLE:
            rows = review.ask(by=name)
            review.update(rows, votes[rows, n_given[rows]], by=name)
            n_given[rows] += 1
    return review


def test_a_review_under_votes_equals_one_that_is_given_the_settled_labels():
    said, score, truth = lot(1500)
    votes = ballots(truth)
    settled = np.array([slow_settled(tuple(row), 2) for row in votes.tolist()])
    ours = voted_on(Review(said, score, min_accuracy=0.95, agree=2, random_state=0), votes)
    twin = finished(Review(said, score, min_accuracy=0.95, random_state=0), settled)
    np.testing.assert_array_equal(ours.label_, twin.label_)
    np.testing.assert_array_equal(ours._rounds.chance, twin._rounds.chance)
    assert ours.most_wrong_ == twin.most_wrong_
    assert 0.3 < ours.accepted_.mean() < 0.9
    assert "2 of the reviewers would agree" in str(ours)
    assert "one of the reviewers" in str(twin)


def test_corrections_disputes_and_labels_with_no_name(tmp_path):
    review = Review(*lot(300)[:2], min_accuracy=0.9, random_state=0)
    row = review.ask()[:1]

    def after(label, by):
        review.update(row, [label], by=by)
        return review.label_[row[0]], row[0] in review.ask()

    assert after("cat", "ann") == ("cat", False)
    assert after("dog", " ANN") == ("dog", False)
    assert after("owl", "bob") == (None, True)
    assert row[0] not in review.ask(by="bob")
    save(review, tmp_path / "r")
    review = load(tmp_path / "r")
    assert after("dog", "bob") == ("dog", False)
    assert after("owl", "eve") == ("dog", False)
    assert after("cat", None) == ("cat", False)
    assert after("owl", "joe") == (None, True)


def test_one_person_cannot_settle_a_row_that_takes_two():
    review = Review(*lot(300)[:2], min_accuracy=0.9, agree=2, random_state=0)
    rows = review.ask()
    for name in ("ann", "Ann ", "ann"):
        review.update(rows, ["cat"] * len(rows), by=name)
    with pytest.raises(ValueError, match="whose labels"):
        review.update(rows, ["cat"] * len(rows))
    assert (review.ask().tolist(), len(review.ask(by="ann"))) == (rows.tolist(), 0)


def test_a_running_review_takes_up_a_second_opinion():
    said, score, truth = lot(1500)
    votes = ballots(truth, error=0.3)
    review = Review(said, score, min_accuracy=0.95, random_state=0)
    n_given = np.zeros(1500, int)
    for _ in range(3):
        n_given[rows := review.ask()] = 1
        review.update(rows, votes[rows, 0], by="first")
    checked = np.flatnonzero(n_given)
    review.update(checked[::2], votes[checked[::2], 1], by="second")
    n_given[checked[::2]] = 2
    assert review.agreement()["needs_two"]
    review.set_agree(2)
    assert set(checked[1::2]) <= set(review.ask())
    voted_on(review, votes, n_given)
    settled = np.array([slow_settled(tuple(row), 2) or None for row in votes.tolist()])
    np.testing.assert_array_equal(review.label_[~review.accepted_], settled[~review.accepted_])
    with pytest.raises(ValueError, match="not for fewer"):
        review.set_agree(1)


def test_a_team_finishes_a_review_by_files_as_in_python(demur):
    said, score, truth = lot(500)
    votes = np.char.replace(ballots(truth), "fox", "emu")
    votes[votes == ""] = "cat"
    rows = pd.DataFrame({"id": range(500), "label": said, "confidence": score})
    rows.to_csv(demur.folder / "log.csv", index=False)
    demur.ok("review log.csv --id id --min-accuracy 0.9 --agree 2 --state s --seed 0")
    n_given = np.zeros(500, int)
    for name in PEOPLE * 12:
        if demur.ok(f"export s --waiting --by {name} -o r.csv")["rows"]:
            own = pd.read_csv(demur.folder / "r.csv")
            assert list(own) == ["id", "truth", "stream_row", "demur_review", "by"]
            own.assign(truth=votes[own.id, n_given[own.id]]).to_csv(
                demur.folder / "r.csv", index=False
            )
            n_given[own.id] += 1
            if demur.ok("label s r.csv")["review"]["done"]:
                break
    twin = voted_on(Review(said, score, min_accuracy=0.9, agree=2, random_state=0), votes)
    assert demur.ok("export s -o all.csv")["review"]["statement"] == str(twin)
    exported = pd.read_csv(demur.folder / "all.csv")
    np.testing.assert_array_equal(exported.final_label, twin.label_)
    assert exported.votes.fillna("").str.count(":").tolist() == n_given.tolist()
    assert demur.ok("status s")["overview"]["agreement"] == twin.agreement()


def test_status_offers_two_votes_and_a_stored_review_takes_them_up(demur):
    said, score, _ = lot(500)
    pd.DataFrame({"id": range(500), "label": said, "confidence": score}).to_csv(
        demur.folder / "log.csv", index=False
    )
    start = "review log.csv --id id --min-accuracy 0.97 --state s --seed 0"
    demur.ok(start)
    both = [[row, said[row], "ann"] for row in range(100)]
    both += [[row, "cat" if row % 2 else said[row], "bob"] for row in range(80)]
    demur.write("votes.csv", [["id", "truth", "who"], *both])
    assert "column `by`" in demur.refused("label s votes.csv")
    n_disputed = demur.ok("label s votes.csv --by who")["disputed"]
    assert n_disputed == (said[1:80:2] != "cat").sum()
    overview = demur.ok("status s")["overview"]
    assert overview["verdict"] == "labellers differ"
    assert overview["agreement"]["by_labeller"]["bob"]["share"] == 1 - n_disputed / 80
    assert "--agree 2" in overview["next_steps"][0]
    review = demur.ok(f"{start} --agree 2")["review"]
    assert (review["agree"], review["labelled"]) == (2, 80 - n_disputed)
    assert demur.ok(start)["review"] == review
    assert "not for fewer" in demur.refused(f"{start} --agree 1")


def test_an_adaptive_gate_hears_only_of_settled_labels(tmp_path):
    X, y = log(900, 1)
    one, two = (Monitor(certified(), adapt=True, random_state=0, agree=n) for n in (1, 2))
    for rows in np.split(np.arange(900), 6):
        result = one.assess([X.iloc[rows]], ids=rows)
        assert two.assess([X.iloc[rows]], ids=rows).accepted.tolist() == result.accepted.tolist()
        asked = one.waiting().id.to_numpy()
        one.update(asked, y[asked])
        two.update(asked, y[asked], by="ann")
        two.update(asked[::3], ["emu"] * len(asked[::3]), by="bob")
        assert (two.status()["waiting"], len(two.waiting(by="ann"))) == (len(asked), 0)
        two.update(asked, y[asked], by="eve")
    assert one.status()["adaptive"] == two.status()["adaptive"]
    assert not {"label", "score", "accepted", "audit", "why_referred"} & set(two.waiting())


def test_the_service_takes_names_and_erasing_takes_the_votes(tmp_path):
    X, _ = log(50, 1)
    rows = X.assign(id=range(50)).to_dict("records")
    with served(certified(), state := tmp_path / "s", audit=1) as service:
        service.assess({"rows": rows})
        service.record({"by": "Zyxwv", "labels": [{"id": 0, "label": "quokka"}]})
        reply = service.record({"labels": [{"id": 0, "label": "cat", "by": "bob"}]})
        assert (reply["disputed"], service.status()["waiting"]) == (1, 50)
        save(service.monitor, tmp_path / "backup")
        service.monitor.prune(ids=[0])
        assert service.status()["disputed"] == 0
    assert load(tmp_path / "backup").decisions().votes[0] == '{"Zyxwv": "quokka", "bob": "cat"}'
    assert not any(word in state.read_bytes().lower() for word in (b"zyxwv", b"quokka"))
