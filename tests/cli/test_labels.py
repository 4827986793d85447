"""The way from `export` through a reviewer to `label` takes no wrong column, and loses no row."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from demur import load
from tests.command import served

CLASSES = np.array(["billing", "login", "refund"])


@pytest.fixture
def queue(demur, rng):
    """Decide a log of which 40% is wrong, and return the export with the truth as `choice`."""
    for name, n_rows, risk in (("log", 500, 0.01), ("today", 200, 0.4)):
        truth = rng.integers(3, size=n_rows)
        said = (truth + (rng.random(n_rows) < risk)) % 3
        columns = {"label": CLASSES[said], "confidence": rng.uniform(0.6, 1, n_rows)}
        table = pd.DataFrame(columns | {"truth": CLASSES[truth]}).rename_axis("id")
        table.to_csv(demur.folder / f"{name}.csv")
    demur.ok("reference log.csv --label truth --id id --max-error 0.05 -o m")
    demur.ok("predict m today.csv --state s --audit 1 -o decisions.csv")
    demur.ok("export s -o queue.csv")
    exported = pd.read_csv(demur.folder / "queue.csv")
    return exported.drop(columns=["truth", "final_label"]).assign(choice=table["truth"])


@pytest.mark.parametrize("kept", [[], ["confidence"], ["score", "accepted"]])
def test_the_models_own_label_is_no_truth(demur, queue, kept):
    queue[["id", "label", *kept, "choice"]].to_csv(demur.folder / "back.csv", index=False)
    assert "--label" in demur.refused("label s back.csv")
    assert "--label" in demur.refused("audit m decisions.csv --labels back.csv")
    if kept:
        line = "reference today.csv --labels back.csv --id id --max-error 0.05 -o n"
        assert "model's own" in demur.refused(line)
    (promise,) = demur.ok("label s back.csv --label choice")["audit"]["promises"]
    assert promise["broken"]


def test_a_column_of_labels_that_all_agree_is_taken(demur, queue):
    queue[["id", "label"]].assign(by="team a").to_csv(demur.folder / "back.csv", index=False)
    assert demur.ok("label s back.csv")["recorded"] == 200


def test_the_service_takes_no_decision_for_a_label(demur, queue):
    entries = queue[["id", "label", "confidence"]].to_dict("records")
    with served(load(demur.folder / "m"), demur.folder / "s") as service:
        with pytest.raises(ValueError, match="model's own"):
            service.record({"labels": entries})
        told = [entry | {"truth": y} for entry, y in zip(entries, queue["choice"], strict=True)]
        assert service.record({"labels": told})["audit"]["broken"]


def test_a_label_goes_to_the_row_that_was_exported_though_its_id_came_again(demur, queue):
    today = pd.read_csv(demur.folder / "today.csv")
    today[::-1].assign(id=range(200)).to_csv(demur.folder / "next.csv", index=False)
    demur.ok("predict m next.csv --state s --audit 1 -o next_decisions.csv")
    queue[["id", "choice"]].to_csv(demur.folder / "back.csv", index=False)
    assert "stream_row" in demur.refused("label s back.csv")
    queue.rename(columns={"choice": "truth"}).to_csv(demur.folder / "back.csv", index=False)
    demur.ok("label s back.csv")
    truth = load(demur.folder / "s").decisions()["truth"]
    assert (truth[:200].tolist(), truth[200:].count()) == (queue["choice"].tolist(), 0)


def test_rows_with_a_missing_view_are_exported_also_from_a_state_that_holds_nan(demur, plant):
    header, *rows = (list(row) for row in plant[1])
    for row in rows:
        row[-2:] = "", ""
    demur.write("new.csv", [header, *rows])
    demur.ok("predict -o decisions.csv --state s", plant[0], "new.csv")
    demur.ok("export s -o first.csv")
    assert set(demur.column("first.csv", "pvalue_heat")) == {""}
    with closing(sqlite3.connect(demur.folder / "s")) as state, state:
        for (answer,) in state.execute("SELECT answer FROM rows"):
            json.loads(answer, parse_constant=pytest.fail)
        state.execute("UPDATE rows SET answer = replace(answer, ':null', ':NaN')")
    demur.ok("export s -o second.csv")
    assert demur.read("second.csv") == demur.read("first.csv")


def test_an_infinite_score_outlives_the_ledger(demur, queue):
    demur.write("gap.csv", [["id", "label", "confidence"], ["x", "", ""], ["y", "login", "0.9"]])
    for _ in range(2):
        demur.ok("predict m gap.csv --state s -o out.csv")
        assert demur.column("out.csv", "score")[0] == "-inf"
    assert load(demur.folder / "s").decisions()["score"][200] == -np.inf


@pytest.mark.parametrize("name", ["warning", "Certificate", "likeliest", "stream_row"])
@pytest.mark.parametrize("role", ["id", "group"])
def test_no_id_or_group_takes_the_place_of_a_column(demur, plant, name, role):
    header, *rows = plant[1]
    demur.write("new.csv", [[name, *header[1:]], *rows])
    said = demur.refused(f"predict --{role} {name} --state s -o out.csv", plant[0], "new.csv")
    assert "name of an output column" in said
