"""Files that come back to the wrong state, twice or half empty must not spoil a review."""

import numpy as np
import pandas as pd
import pytest

from demur import Review

N_ROWS = 600


def start(demur, day, classes=("cat", "dog", "owl"), flags=""):
    """Start the review of a log whose ids are 1, 2, 3..., and return its first round, filled in."""
    rng = np.random.default_rng(0)
    said = rng.choice(classes, N_ROWS)
    log = {"id": range(1, N_ROWS + 1), "label": said, "confidence": rng.random(N_ROWS)}
    log["text"] = [f"Ticket {row} came {day}" for row in range(N_ROWS)]
    log["site"], log["language"] = rng.choice(["x", "y"], (2, N_ROWS))
    pd.DataFrame(log).to_csv(demur.folder / f"{day}.csv", index=False)
    demur.ok(f"review {day}.csv --min-accuracy 0.95 --state {day} --seed 0 --show text {flags}")
    demur.ok(f"export {day} --waiting -o round.csv")
    rows = pd.DataFrame(demur.read("round.csv"))
    return rows.assign(truth=said[rows.id.astype(int) - 1])


def label(demur, rows, line, outcome="ok"):
    rows.to_csv(demur.folder / "back.csv", index=False)
    return getattr(demur, outcome)(f"label {line} back.csv")


@pytest.mark.parametrize(
    ("dropped", "cause"),
    [("text", "review of another file"), ("demur_review", "may be of another state")],
)
def test_a_round_of_another_review_is_refused(demur, dropped, cause):
    own = start(demur, "monday").drop(columns=dropped)
    other = start(demur, "tuesday").drop(columns=dropped)
    assert cause in label(demur, other, "monday", "refused")
    assert label(demur, own, "monday")["recorded"] == len(own)


def test_texts_in_a_wrong_encoding_are_still_the_rows_own(demur):
    rows = start(demur, "größer")
    rows["text"] = [text.encode().decode("latin-1") for text in rows.text]
    assert label(demur, rows, "größer")["recorded"] == len(rows)


def test_an_empty_cell_gives_up_no_row_that_has_a_label(demur):
    rows = start(demur, "monday")
    label(demur, rows[:10], "monday --by ann")
    rows.loc[:11, "truth"] = ""
    review = label(demur, rows, "monday --give-up")["review"]
    assert (review["labelled"], review["given_up"]) == (len(rows) - 2, 2)


def test_classes_that_are_lists_stay_as_they_are(demur):
    rows = start(demur, "tags", classes=("[]", '["a"]', '["a", "b"]'))
    counts = label(demur, rows, "tags")
    assert (counts["recorded"], counts["new_classes"]) == (len(rows), [])
    assert demur.ok("status tags")["overview"]["corrections"] == 0


def test_the_segments_of_a_review_cannot_change(demur):
    start(demur, "monday", flags="--segment site")
    line = "review monday.csv --min-accuracy 0.95 --state monday --show text --segment"
    assert demur.ok(f"{line} site")["review"]["by_segment"]
    assert "Name a new" in demur.refused(f"{line} language")


def start_without_ids(demur):
    rng = np.random.default_rng(0)
    log = {"ticket_id": [f"{row:05}" for row in range(N_ROWS)], "label": ["cat", "dog"] * 300}
    pd.DataFrame(log | {"confidence": rng.random(N_ROWS)}).to_csv(
        demur.folder / "l.csv", index=False
    )
    assert "--id ticket_id" in demur.run("review l.csv --min-accuracy 0.95 --state s").stdout
    demur.ok("export s --waiting -o round.csv")
    rows = pd.DataFrame(demur.read("round.csv"))
    return rows.assign(ticket_id=rows.ticket_id.astype(int), truth="cat")


def test_ids_of_ones_own_never_pass_for_row_numbers(demur):
    rows = start_without_ids(demur)
    assert "have no ids" in label(
        demur, rows[["ticket_id", "truth"]], "s --id ticket_id", "refused"
    )
    assert label(demur, rows, "s --id ticket_id")["review"]["round"] == 2


def test_a_column_of_numbers_shows_that_some_columns_were_sorted_alone(demur):
    rows = start_without_ids(demur)
    rows["ticket_id"] = rows.ticket_id.to_numpy()[::-1]
    assert "the ticket_id of stream_row" in label(demur, rows, "s", "refused")


@pytest.mark.parametrize(
    ("form", "saved", "cause"),
    [("{:06}", "{}", "without zeros"), ("12/03/{}", "{}-03-12 00:00:00", "spreadsheet's date")],
)
def test_a_spreadsheet_does_not_rewrite_a_free_answer(demur, form, saved, cause):
    rows = start(demur, "receipts", classes=[form.format(n) for n in range(1000, 9000)])
    typed = rows.assign(truth=[saved.format(answer[-4:]) for answer in rows.truth])
    assert cause in label(demur, typed, "receipts", "refused")
    assert label(demur, rows, "receipts")["recorded"] == len(rows)


@pytest.mark.parametrize("slip", ["2 FA", "2AF", "-", "\uff12\uff26\uff21"])
def test_slips_of_a_short_class_are_refused(demur, slip):
    rows = start(demur, "monday", classes=("2FA", "A12", "billing"))
    assert repr(slip) in label(demur, rows.assign(truth=slip), "monday", "refused")
    assert label(demur, rows.assign(truth="A21"), "monday")["new_classes"] == ["A21"]


def small_review():
    return Review(["cat", "dog"] * 100, np.arange(200), min_accuracy=0.9, random_state=0)


def test_one_person_does_not_count_as_two():
    review = small_review()
    row = review.ask()[:1]
    review.update(row, ["cat"]).update(row, ["cat"], by="ann").set_agree(2)
    assert row in review.ask()
    assert row not in review.update(row, ["cat"], by="bob").ask()


def test_an_old_vote_that_comes_again_undoes_no_correction():
    review = small_review()
    row = review.ask()[:1]
    review.update(row, ["dog"], by="ann").update(row, ["cat"]).update(row, ["dog"], by="ann")
    assert review.label_[row[0]] == "cat"


def test_a_corrected_slip_is_no_class():
    review = small_review()
    row = review.ask()[:1]
    assert "zebra" in review.update(row, ["zebra"]).shares().index
    assert "zebra" not in review.update(row, ["cat"]).shares().index


def test_more_people_are_not_asked_for_while_labels_would_count_for_nobody(demur):
    review = small_review()
    review.update(review.ask()[:3], ["cat"] * 3)
    with pytest.raises(ValueError, match="labels of 3 rows came with no name"):
        review.set_agree(2)

    rows = start(demur, "monday")
    before = label(demur, rows, "monday")["review"]
    again = "review monday.csv --min-accuracy 0.95 --state monday --show text --agree 2"
    assert f"{len(rows)} rows came with no name" in demur.refused(again)
    assert demur.ok("status monday")["review"] == before
    demur.ok("export monday -o so_far.csv")
    demur.ok("label monday so_far.csv --by ann")
    assert "--waiting --by NAME" in demur.run(again).stdout
    overview = demur.ok("status monday")["overview"]
    assert overview["agreement"] is None
    shares = overview["shares"]
    assert {own["precision"] for own in shares.values()} == {None}
    assert sum(own["counted"] for own in shares.values()) == pytest.approx(1)
    assert label(demur, rows, "monday --by bob")["review"]["labelled"] == len(rows)


@pytest.mark.parametrize("doubt", ["cannot tell", "Can't tell", "unsure", "??"])
def test_a_word_of_doubt_becomes_no_class(demur, doubt):
    rows = start(demur, "monday")[:1].assign(truth=doubt)
    assert "--give-up" in label(demur, rows, "monday", "refused")


@pytest.mark.parametrize("cell", ["2,000", "2.000"])
def test_a_row_number_with_a_mark_for_thousands_is_not_taken_for_a_small_one(demur, cell):
    rows = start(demur, "monday")[:1].assign(stream_row=cell)[["stream_row", "truth"]]
    assert "no row's number" in label(demur, rows, "monday", "refused")


def test_a_higher_quorum_does_not_undo_a_correction():
    review = small_review()
    row = review.ask()[:1]
    for name, vote in ("ann", "dog"), ("eve", "cat"), ("bob", "dog"), (None, "cat"):
        review.update(row, [vote], by=name)
    with pytest.raises(ValueError, match="have those people correct them"):
        review.set_agree(2)
    assert review.update(row, ["cat"], by="bob").set_agree(2).label_[row] == "cat"
