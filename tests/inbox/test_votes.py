"""Who is asked for which row, and what they can learn before they vote."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from demur import Monitor
from demur._core.class_list import ClassList
from demur._inbox.choices import Choices
from demur._stream.repeated_ids import ConflictError
from demur._stream.sampling import second_opinion_draws
from tests.inbox.test_inbox import inbox_of
from tests.stream.test_holding import certified, log

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def referrals(path, n_rows, **options):
    with closing(Monitor(certified(), state=path, **options)) as monitor:
        monitor.assess([log(n_rows, 1)[0].assign(confidence=0.1)])
    return path


def work_through(inbox, by, label_of=lambda row: "cat"):
    """Vote on all that a person is given. Return the cards, and the last reply."""
    cards = []
    while (reply := inbox.next_rows(by, by, [], []))["rows"]:
        cards.append(card := reply["rows"][0])
        inbox.label(by, card["stream_row"], label_of(card["stream_row"]))
    return cards, reply


def rows_of(cards):
    return [card["stream_row"] for card in cards]


def test_each_person_votes_once_and_blind_until_two_agree(tmp_path):
    with inbox_of(referrals(tmp_path / "s", 6, agree=2)) as inbox:
        first, reply = work_through(inbox, "Ann", lambda row: "emu" if row == 3 else "cat")
        assert reply["needs_someone_else"]
        assert not inbox.next_rows("ann ", "another page", [], [])["rows"]
        assert inbox.history("bob", 0) == []
        assert inbox.next_rows("bob", "bob", [], [])["rows"]
        assert not inbox.next_rows("Ann", "Ann", [], [])["needs_someone_else"]

        second, reply = work_through(inbox, "bob")
        assert (reply["disputes"], reply["needs_someone_else"]) == (1, True)
        (dispute,) = inbox.disputes("bob", 0)
        assert (dispute["own_label"], dispute["others"]) == ("cat", [{"by": "Ann", "label": "emu"}])
        assert inbox.disputes("eve", 0) == []
        assert inbox.own_row("eve", 3) == first[2] | {"choices": second[2]["choices"]}
        with pytest.raises(ConflictError) as refusal:
            inbox.own_row("eve", 1)
        assert "cat" not in str(refusal.value)

        third, reply = work_through(inbox, "eve")
        assert (rows_of(first), rows_of(second), rows_of(third)) == (*[[*range(1, 7)]] * 2, [3])
        assert not any(card["own_label"] or card["others"] for card in second + third)
        assert (reply["progress"]["waiting"], reply["needs_someone_else"]) == (0, False)
        assert inbox.disputes("bob", 0) == inbox.own_row("bob", 3)["others"] == []


def test_second_opinions_come_among_the_other_rows_and_look_the_same(tmp_path):
    drawn = {row for row in range(1, 201) if second_opinion_draws([row])[0] < 0.05}
    with inbox_of(referrals(tmp_path / "s", 300)) as inbox:
        inbox.stream.record_by_id(list(map(str, range(1, 201))), ["cat"] * 200, by="ann")
        cards, _ = work_through(inbox, "bob")
    assert sorted(rows_of(cards)) == [*sorted(drawn), *range(201, 301)]
    turns = [turn for turn, row in enumerate(rows_of(cards)) if row in drawn]
    assert turns[0] < 100
    assert turns[-1] - turns[0] >= len(drawn) > 5
    assert len({json.dumps(card | {"id": 0, "stream_row": 0}) for card in cards}) == 1


def test_a_finished_review_offers_no_second_opinion(demur):
    X, y = log(1500, 1)
    X.to_csv(demur.folder / "log.csv", index=False)
    demur.ok("review log.csv --state s --seed 0 --min-accuracy 0.97")
    with inbox_of(demur.folder / "s") as inbox:
        cards, reply = work_through(inbox, "ann", lambda row: y[row - 1])
        wanted = list(filter(inbox.stream.ledger.votes.is_wanted, rows_of(cards)))
        assert reply["progress"]["review"]["done"]
        assert wanted
        reply = inbox.next_rows("bob", "bob", wanted[:1], [])
        assert reply["kept"] == reply["rows"] == []


@pytest.mark.parametrize("n_classes", [11, 14, 77])
def test_of_many_classes_the_offer_is_the_same_whichever_of_it_the_model_said(n_classes):
    names = [f"class {number}" for number in range(n_classes)]
    choices = Choices(ClassList(names), [], [("class 0", "class 10", 3)])
    for said in names:
        offer = choices.offered([said], suggests=False)
        assert said in [choice["label"] for choice in offer]
        assert 5 <= len(offer) <= 9
        assert all(choices.offered([other["label"]], suggests=False) == offer for other in offer)
    assert "class 10" in [choice["label"] for choice in choices.offered(["class 0"], False)]


def test_the_likeliest_classes_are_offered_by_name_unless_they_only_tie(demur, rng):
    names = [f"c{letter}" for letter in "abcdefghijklmno"]
    chances = rng.dirichlet(np.ones(15), 300)
    chances[150:] = np.where(np.arange(15) == 13, 0.3, 0.05)
    pd.DataFrame(chances, columns=names).to_csv(demur.folder / "log.csv", index=False)
    demur.ok("review log.csv --state s --seed 0 --min-accuracy 0.999")
    with inbox_of(demur.folder / "s") as inbox:
        rows = rows_of(inbox.waiting(0, 300)["rows"])
        assert min(rows) <= 150 < max(rows)
        for row in rows:
            likeliest = sorted(names[at] for at in np.argsort(chances[row - 1])[-5:])
            offer = [choice["label"] for choice in inbox.own_row("me", row)["choices"]]
            assert offer == (likeliest if row <= 150 else names[10:])


def test_a_closed_list_takes_a_class_only_once_it_is_confirmed(demur):
    log(300, 1)[0].to_csv(demur.folder / "log.csv", index=False)
    demur.ok("review log.csv --state s --max-error 0.1 --classes cat,dog,owl")
    with inbox_of(demur.folder / "s") as inbox:
        first, second = rows_of(inbox.next_rows("ann", "ann", [], [])["rows"])
        with pytest.raises(ValueError, match="none of the classes"):
            inbox.label("ann", first, "emu")
        inbox.label("ann", first, "emu", is_new_class=True)
        assert inbox.label("bob", second, "EMU", is_new_class=True)["label"] == "emu"
        assert inbox.classes()["classes"] == ["cat", "dog", "owl", "emu"]
