"""Labels come back as they went out, through workbooks and other tools, or they are refused."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

TOPICS = ["billing", "login", "refund"]


def start(demur, classes=TOPICS, ids=None, flags=""):
    """Review a log of 400 rows, and return its first round with the true labels filled in."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(classes), size=400)
    log = pd.DataFrame({"id": ids or [f"t{row}" for row in range(400)]})
    log["text"] = [f"=note {row}" for row in range(400)]
    log["label"] = np.array(classes)[codes]
    log["confidence"] = rng.random(400)
    log.to_csv(demur.folder / "log.csv", index=False)
    demur.ok(f"review log.csv --id id --min-accuracy 0.9 --state s --seed 0 {flags}")
    demur.ok("export s --waiting -o round.csv")
    rows = table(demur, "round.csv")
    truth = np.array(classes)[(codes + (np.arange(400) % 9 == 0)) % len(classes)]
    return rows.assign(truth=truth[rows.stream_row.astype(int) - 1])


def table(demur, name):
    return pd.read_csv(demur.folder / name, dtype=str, keep_default_na=False)


def send(demur, rows, flags="", how="ok"):
    rows.to_csv(demur.folder / "back.csv", index=False)
    return getattr(demur, how)(f"label s back.csv {flags}")


def stored(demur, rows):
    demur.ok("export s -o all.csv")
    return (
        table(demur, "all.csv")
        .set_index("stream_row")
        .truth[rows.stream_row]
        .str.lstrip("'")
        .tolist()
    )


def test_a_workbook_holds_text_offers_the_classes_and_comes_back_sorted(demur):
    rows = start(demur, ["0110", "1-4", "NA", "=x"], [f"{row:04}" for row in range(400)])
    demur.ok("export s --waiting -o round.xlsx")
    book = openpyxl.load_workbook(demur.folder / "round.xlsx")
    sheet = book["round"]
    header, *cells = sheet.iter_rows(values_only=True)
    assert header == ("id", "text", "truth", "stream_row", "demur_review")
    assert [row[0] for row in cells] == rows.id.tolist()
    assert (sheet.freeze_panes, sheet["B2"].data_type, sheet["B2"].alignment.wrap_text) == (
        "A2",
        "s",
        True,
    )
    assert sheet["C2"].number_format == "@"
    (offer,) = sheet.data_validations.dataValidation
    assert (str(offer.sqref), offer.formula1) == (f"C2:C{len(rows) + 1}", "classes!$A$1:$A$4")
    assert [row[0] for row in book["classes"].values] == ["0110", "1-4", "=x", "NA"]

    for at, (row, truth) in enumerate(list(zip(cells, rows.truth, strict=True))[::-1], 2):
        for column, value in enumerate([*row[:2], truth, *row[3:]], 1):
            sheet.cell(at, column, value).data_type = "n" if column == 4 else "s"
    book.save(demur.folder / "round.xlsx")
    assert demur.ok("label s round.xlsx")["recorded"] == len(rows)
    assert stored(demur, rows) == rows.truth.tolist()


@pytest.mark.parametrize(
    ("ids", "mangled"),
    [
        ([f"{row:04}" for row in range(1, 401)], lambda name: str(int(name))),
        (
            [str(13 * 10**17 + row * 987654321) for row in range(400)],
            lambda name: f"{int(name):.5E}",
        ),
        (
            [str(13 * 10**17 + row * 987654321) for row in range(400)],
            lambda name: f"{name[:15]}0000",
        ),
        ([f"{row % 12 + 1}-{row // 12 + 1}" for row in range(400)], lambda name: "4-Jan"),
    ],
)
def test_a_mangled_id_goes_by_its_stream_row(demur, ids, mangled):
    rows = start(demur, ids=ids)
    send(demur, rows.assign(id=rows.id.map(mangled)))
    assert stored(demur, rows) == rows.truth.tolist()


@pytest.mark.parametrize("dropped", [[], ["stream_row"], ["text"]])
def test_ids_that_were_numbered_anew_are_refused(demur, dropped):
    rows = start(demur, ids=list(range(400)))
    renumbered = rows.assign(id=range(1, len(rows) + 1)).drop(columns=dropped)
    assert "numbered the rows anew" in send(demur, renumbered, how="refused")
    if "stream_row" not in dropped:
        send(demur, renumbered, "--ignore id")
        assert stored(demur, rows) == rows.truth.tolist()


def test_a_column_that_was_sorted_alone_and_another_states_round_are_refused(demur):
    rows = start(demur)
    assert "text of stream_row" in send(
        demur, rows.assign(text=rows.text[::-1].to_numpy()), how="refused"
    )
    assert "another state" in send(demur, rows.assign(id="x" + rows.id, text="y"), how="refused")


@pytest.mark.parametrize(
    ("classes", "slip", "words"),
    [
        (TOPICS, "biling", "like 'billing'"),
        (TOPICS, "ref", "like 'refund'"),
        (TOPICS, "billing#login", "'billing' and 'login'"),
        (TOPICS, '["billing", "login"]', "'billing' and 'login'"),
        (TOPICS, "reject", "a verdict"),
        (["1-4", "5-24", "25-49"], "4-Jan", "a date"),
        (["1-4", "5-24", "25-49"], "2026-05-24 00:00:00", "a date"),
        (["0110", "00110", "2512"], "110", "like '0"),
    ],
)
def test_a_label_near_a_class_refuses_the_file_unless_it_is_announced(demur, classes, slip, words):
    rows = start(demur, classes)
    rows.loc[3, "truth"] = slip
    said = send(demur, rows, how="refused")
    assert f"in row 5 is {words}" in said
    assert demur.ok("status s")["labels"] == 0
    assert demur.ok("label s back.csv --new-class", slip)["new_classes"] == []
    assert stored(demur, rows)[3] == slip


def test_another_new_class_is_named_and_a_closed_list_refuses_it(demur):
    rows = start(demur)
    rows.loc[[3, 4], "truth"] = "Weather", "weather "
    assert send(demur, rows)["new_classes"] == ["Weather"]
    assert stored(demur, rows)[3:5] == ["Weather"] * 2
    (demur.folder / "s").unlink()
    start(demur, flags="--classes billing,login,refund")
    assert "none of the listed classes" in send(demur, rows, how="refused")
    send(demur, rows, "--new-class weather")


@pytest.mark.parametrize(
    ("classes", "respelt"),
    [
        (["0110", "0210"], lambda label: label[1:]),
        (["true", "false"], str.upper),
        (["1", "2"], lambda label: f"{label}.0"),
        (TOPICS, lambda label: json.dumps([label])),
    ],
)
def test_a_label_is_stored_as_its_class(demur, classes, respelt):
    rows = start(demur, classes)
    send(demur, rows.assign(truth=rows.truth.map(respelt)))
    assert stored(demur, rows) == rows.truth.tolist()


@pytest.mark.parametrize(("name", "words"), [("answer", "accept reject"), ("checked", "yes no")])
def test_a_column_of_verdicts_is_never_passed_over(demur, name, words):
    rows = start(demur)
    said = table(demur, "log.csv").set_index("id").label[rows.id].to_numpy()
    back = rows[["id", "text"]].assign(
        label=said, **{name: np.where(said == rows.truth, *words.split())}
    )
    assert f"{name!r} holds verdicts" in send(demur, back, how="refused")
    assert f"{name!r} holds verdicts" in send(demur, back, "--label label", how="refused")
    send(demur, back.assign(truth=rows.truth))
    assert stored(demur, rows) == rows.truth.tolist()


def test_a_stream_knows_a_certified_logs_classes_and_spells_final_labels_by_them(demur, rng):
    said = np.repeat([f"intent {code}" for code in range(142)], 5)
    log = pd.DataFrame({"label": said, "confidence": rng.random(710), "truth": said}).sample(
        frac=1, random_state=0
    )
    log.to_csv(demur.folder / "log.csv", index=False)
    demur.ok("reference log.csv --max-error 0.05 -o m")
    demur.write(
        "new.csv",
        [["id", "label", "confidence"], ["a", "Intent 7.", 0.99], ["b", "intent 8", 0.99]],
    )
    demur.ok("predict m new.csv --id id --state s -o out.csv")
    assert send(demur, pd.DataFrame({"id": ["b"], "truth": ["INTENT 141"]}))["new_classes"] == []
    demur.ok("export s -o all.csv")
    assert demur.column("all.csv", "final_label") == ["intent 7", "intent 141"]
