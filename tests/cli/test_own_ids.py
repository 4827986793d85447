"""A file's ids name the rows that its user means, or else the command is refused."""

import numpy as np
import pandas as pd
import pytest

N_ROWS = 400


@pytest.fixture
def log(demur, rng):
    """A gate, and its log. The tickets count down, so each is also another row's number."""
    said = rng.choice(["cat", "dog"], N_ROWS)
    rows = pd.DataFrame({"label": said, "confidence": rng.random(N_ROWS), "truth": said})
    rows.to_csv(demur.folder / "past.csv", index=False)
    demur.ok("reference past.csv --max-error 0.05 -o gate")
    rows.insert(0, "ticket", np.arange(N_ROWS, 0, -1))
    rows.drop(columns="truth").to_csv(demur.folder / "log.csv", index=False)
    return rows


def erased(demur, column):
    demur.ok("export s -o left.csv")
    return set(range(1, N_ROWS + 1)) - set(map(int, demur.column("left.csv", column)))


def test_rows_are_erased_by_the_column_that_the_state_has_as_its_id(demur, log):
    log.assign(customer=log.ticket % 50).to_csv(demur.folder / "log.csv", index=False)
    demur.ok("predict gate log.csv --state s --id ticket --show customer -o out.csv")
    demur.write("gone.csv", [["customer"], [42]])
    assert "not by 'customer'" in demur.refused("prune s --ids gone.csv --id customer")
    demur.write("gone.csv", [["client"], [42]])
    assert "Name the ids" in demur.refused("prune s --ids gone.csv")
    demur.write("gone.csv", [["stream_row"], [1]])
    assert "not by 'stream_row'" in demur.refused("prune s --ids gone.csv")
    demur.write("gone.csv", [["id", "ticket"], [1, 7]])
    assert "Name the ids" in demur.refused("prune s --ids gone.csv --id tikcet")
    assert "by the column 'ticket'" in demur.run("prune s --ids gone.csv").stdout
    assert erased(demur, "ticket") == {7}


def test_own_ids_do_not_erase_the_rows_of_a_state_that_has_none(demur, log):
    demur.ok("predict gate log.csv --state s -o out.csv")
    for rows, flags in ([["ticket"], [5]], "--id ticket"), ([["id"], [5]], ""), ([[5]], ""):
        demur.write("gone.csv", rows)
        assert "needs the column stream_row" in demur.refused(f"prune s --ids gone.csv {flags}")
    demur.write("gone.csv", [["ticket", "stream_row"], [5, 396]])
    demur.ok("prune s --ids gone.csv")
    assert erased(demur, "stream_row") == {396}


def test_an_audit_finds_sorted_labels_by_their_stream_row(demur, log):
    demur.ok("predict gate log.csv --state s --audit 1 -o out.csv")
    labels = pd.DataFrame({"stream_row": log.index + 1, "truth": log.truth})
    labels.to_csv(demur.folder / "in_order.csv", index=False)
    labels.sort_values("truth").to_csv(demur.folder / "sorted.csv", index=False)
    in_order = demur.ok("audit gate out.csv --labels in_order.csv")
    assert not in_order["broken"]
    assert demur.ok("audit gate out.csv --labels sorted.csv") == in_order


def test_a_review_by_one_column_does_not_pass_for_one_by_another(demur, log):
    log.assign(site=log.ticket % 2, shift=log.ticket % 3).to_csv(demur.folder / "both.csv")
    line = "review gate both.csv --state s --min-accuracy 0.8 --segment"
    assert demur.ok(f"{line} site")["review"] == demur.ok(f"{line} site")["review"]
    assert "each value of 'site'" in demur.refused(f"{line} shift")


@pytest.mark.parametrize("flag", ["--id", "--show"])
def test_an_audit_pairs_no_files_by_position_whose_orders_differ(demur, log, flag):
    demur.ok(f"predict gate log.csv {flag} ticket -o out.csv")
    log[["ticket", "truth"]].to_csv(demur.folder / "in_order.csv", index=False)
    log[["ticket", "truth"]].sort_values("truth").to_csv(demur.folder / "sorted.csv", index=False)
    assert "--id ticket" in demur.refused("audit gate out.csv --labels sorted.csv")
    joined = demur.ok("audit gate out.csv --labels sorted.csv --id ticket")
    assert joined["lines"] == demur.ok("audit gate out.csv --labels in_order.csv")["lines"]


def test_no_command_pairs_files_by_position_whose_numbered_rows_differ(demur, log):
    log[["ticket", "truth"]].sort_values("truth").to_csv(demur.folder / "sorted.csv", index=False)
    line = "reference log.csv --labels sorted.csv --max-error 0.05 -o other"
    assert "--id ticket" in demur.refused(line)


def test_ids_beside_numbered_classes_need_no_flag(demur, rng):
    ids = pd.Index([f"r{row}" for row in range(N_ROWS)], name="id")
    outputs = pd.DataFrame(rng.dirichlet([0.1] * 3, N_ROWS), ids)
    outputs.to_csv(demur.folder / "main.csv")
    outputs.idxmax(axis=1).rename("truth")[::-1].to_csv(demur.folder / "labels.csv")
    demur.ok("reference main.csv --labels labels.csv --max-error 0.05 -o gate")
    assert demur.ok("predict gate main.csv -o out.csv")["share_accepted"] > 0.9
