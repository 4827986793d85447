"""`demur review`, and the commands of a ledger on its state."""

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, MultiViewClassifier, Review, load, save
from tests.review.test_review import finished, lot

START = "review log.csv --state s --id id --min-accuracy 0.96 --seed 3"


@pytest.fixture
def log(demur):
    said, score, truth = lot(1200)
    ids = [f"r{row}" for row in range(1200)]
    frame = pd.DataFrame({"id": ids, "label": said, "confidence": score.round(6), "text": "a b"})
    frame.to_csv(demur.folder / "log.csv", index=False)
    return frame.assign(truth=truth).set_index("id")


def read(demur, name):
    return pd.read_csv(demur.folder / name)


def work(demur, truth, most_rounds=20):
    for _ in range(most_rounds):
        if not demur.ok("export s --waiting -o round.csv")["rows"]:
            break
        rows = read(demur, "round.csv")
        rows.assign(truth=truth[rows.get("id", rows.stream_row)].to_numpy()).to_csv(
            demur.folder / "round.csv", index=False
        )
        demur.ok("label s round.csv")
    return demur.ok("status s")["review"]


def test_a_log_is_reviewed_as_in_python(demur, log):
    first = demur.ok(START)["review"]
    demur.ok("export s --waiting -o round.csv")
    shown = ["id", "text", "truth", "stream_row", "demur_review"]
    assert list(read(demur, "round.csv")) == shown
    assert demur.ok(START.replace("3", "4"))["review"] == first
    midway = work(demur, log.truth, most_rounds=2)
    demur.ok("export s -o all.csv")
    rows = read(demur, "all.csv")
    assert (midway["done"], midway["accepted"], rows.accepted.sum()) == (False, 0, 0)
    assert rows.final_label.count() == midway["labelled"]

    facts = work(demur, log.truth)
    twin = finished(
        Review(log.label, log.confidence, min_accuracy=0.96, random_state=3), log.truth.to_numpy()
    )
    assert demur.ok("export s -o all.csv")["review"]["statement"] == facts["statement"] == str(twin)
    rows = read(demur, "all.csv")
    np.testing.assert_array_equal(rows.final_label, twin.label_)
    np.testing.assert_array_equal(rows.accepted, twin.accepted_)
    assert set(rows.text) == {"a b"}
    assert load(demur.folder / "s").status()["decisions"]["accepted"] == twin.accepted_.sum() > 500

    assert demur.ok("prune s --keep 0")["pruned"] == 1200
    assert demur.ok("status s")["review"] == facts
    demur.ok("export s -o pruned.csv")
    pd.testing.assert_frame_equal(read(demur, "pruned.csv"), rows.drop(columns="text"))

    log.index[:1000].to_frame().to_csv(demur.folder / "ids.csv", index=False)
    demur.ok("prune s --ids ids.csv")
    statement = demur.ok("export s -o rest.csv")["review"]["statement"]
    assert f"at most {facts['most_wrong']} of the 200 rows that are left" in statement
    assert "96%" not in statement


def test_given_up_rows_come_back_in_the_next_round_if_they_break_the_promise(demur, log):
    demur.ok(START)
    first = demur.ok("export s --waiting -o first.csv")["rows"]
    assert "asked for once more" in demur.ok("label s first.csv --give-up")["review"]["statement"]
    assert demur.ok("export s --waiting -o second.csv")["rows"] == first
    assert list(read(demur, "second.csv").id) == list(read(demur, "first.csv").id)
    assert work(demur, log.truth)["met"]


def test_its_labels_do_not_certify_a_model(demur, log):
    demur.ok(START)
    work(demur, log.truth)
    demur.ok("export s -o all.csv")
    demur.ok("export s --labelled -o labelled.csv")
    for files in ("all.csv", "labelled.csv", "log.csv --labels all.csv --id id"):
        assert "no fair sample" in demur.refused(f"reference {files} --max-error 0.1 -o m.demur")
    assert "demur review" in demur.refused("reference log.csv --max-error 0.1 -o m.demur")


def test_a_state_holds_one_review_of_one_file(demur, log):
    demur.ok(START)
    assert "cannot change" in demur.refused(START.replace("0.96", "0.9"))
    assert "until it is done" in demur.refused("prune s --keep 10")
    log[:100].drop(columns="truth").to_csv(demur.folder / "log.csv")
    assert "Name a new" in demur.refused(START)
    assert "nothing to promise" in demur.refused("review log.csv --state t")
    assert "one promise" in demur.refused(
        "review log.csv --state t --max-error 0.1 --min-accuracy 0.9"
    )
    assert not (demur.folder / "t").exists()


def test_erased_rows_are_given_up_and_never_asked_for(demur, log):
    demur.ok(START.replace("--min-accuracy 0.96", "--max-error 0.06"))
    erased = log.index[::20]
    erased.to_frame().to_csv(demur.folder / "ids.csv", index=False)
    demur.ok("prune s --ids ids.csv")
    facts = work(demur, log.truth.drop(erased))
    assert facts["done"]
    assert 0 < facts["given_up"] <= 60


@pytest.mark.filterwarnings("ignore::demur.DriftWarning")
def test_any_model_is_reviewed_with_its_data(demur, rng):
    y = rng.integers(3, size=1300)
    X = pd.DataFrame(
        rng.normal(size=(1300, 4)) + 2 * y[:, None], columns=["a_1", "a_2", "b_1", "b_2"]
    )
    model = MultiViewClassifier(head="kernel", random_state=0).fit(X[:300], y[:300])
    save(model, demur.folder / "m")
    X.iloc[300] = np.nan
    X[300:].set_axis(range(1, 1001)).to_csv(demur.folder / "rows.csv", index_label="id")
    demur.ok("review m rows.csv --state s --id id --max-error 0.06 --seed 0")
    demur.ok("export s --waiting -o round.csv")
    assert read(demur, "round.csv").id[0] == 1  # the row with no data
    assert "b_2" in read(demur, "round.csv")
    facts = work(demur, pd.Series(y[300:], np.arange(1, 1001)))
    assert facts["met"]
    assert facts["accepted"] > 600
    assert "review of one file" in demur.refused("predict m rows.csv --state s -o out.csv")
    with pytest.raises(ValueError, match="review of one file"):
        Monitor(model, adapt=True, max_error=0.1, state=demur.folder / "s")


def test_probabilities_are_a_log_too(demur, rng):
    np.save(demur.folder / "p.npy", chances := rng.dirichlet([0.05] * 3, 800))
    demur.ok("review p.npy --classes a,b,c --state s --max-error 0.1 --seed 0")
    demur.ok("export s -o all.csv")
    assert "id" not in read(demur, "all.csv")  # the rows have only numbers
    assert work(demur, pd.Series(np.array(list("abc"))[chances.argmax(1)], np.arange(1, 801)))[
        "met"
    ]
