"""One model's log, as its tools write it, through the commands and the service."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from demur import ModelReference, load
from demur._data.class_columns import columns_named_by_class
from tests.command import served
from tests.samples import answer_log

LOG = (
    answer_log(1200, 1000).round(6).assign(text=[f"=line {i}\nand 2024-01-01" for i in range(1200)])
)
EXPECTED = ModelReference().certify(LOG, LOG["truth"], max_error=0.1).assess(LOG)
CERTIFY = "--id id --max-error 0.1 -o m"


def write(demur, table, name):
    if ".jsonl" in name:
        table.to_json(demur.folder / name, orient="records", lines=True)
    elif name.endswith(".parquet"):
        table.to_parquet(demur.folder / name)
    else:
        table.to_csv(demur.folder / name, index=False)


@pytest.fixture
def gate(demur):
    write(demur, LOG, "log.csv")
    demur.ok(f"reference log.csv {CERTIFY}")
    return load(demur.folder / "m")


@pytest.mark.parametrize(
    ("name", "said", "sure", "flags"),
    [
        ("log.csv", "label", "score", ""),
        ("log.jsonl", "prediction_label", "prediction_score", ""),
        ("log.jsonl.gz", "intent", "p", "--prediction intent --confidence p"),
        ("log.parquet", "Predicted_Class", "Probability", ""),
    ],
)
def test_every_format_and_name_gives_the_same_decisions(demur, name, said, sure, flags):
    write(demur, LOG.rename(columns={"label": said, "confidence": sure}), name)
    demur.ok(f"reference {name} {flags} {CERTIFY}")
    demur.ok(f"predict m {name} --show text -o out.jsonl")
    decided = pd.read_json(demur.folder / "out.jsonl", lines=True)
    columns = [
        "id",
        "label",
        "confidence",
        "score",
        "accepted",
        "why_referred",
        "certificate",
        "text",
    ]
    assert decided.columns.tolist() == columns
    assert decided[["label", "text"]].equals(LOG[["label", "text"]])
    assert decided["accepted"].tolist() == EXPECTED.accepted.tolist()
    row = {"id": "a", said: "new answer", sure: 0.999, "text": "t"}
    with served(load(demur.folder / "m"), demur.folder / "s") as service:
        (decision,) = service.assess({"rows": [row]})["decisions"]
    assert (decision["label"], decision["accepted"]) == ("new answer", True)


def test_a_label_beside_a_score_could_be_the_truth_or_the_models(demur, rng):
    p = rng.random(600)
    write(
        demur,
        pd.DataFrame({"id": range(600), "label": 1 * (rng.random(600) < p), "score": p}),
        "a.csv",
    )
    assert "model's own labels" in (message := demur.refused(f"reference a.csv {CERTIFY}"))
    assert "second class: then give --label label" in message
    demur.ok(f"reference a.csv --label label {CERTIFY}")
    demur.ok("predict m a.csv -o out.csv")
    assert demur.column("out.csv", "label") == [str(int(x > 0.5)) for x in p]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "x", "label": "a", "confidence": 0.', "line 1203: it is no whole JSON object"),
        ('{"id": "x", "label": a}', "line 1203: Invalid"),
        (
            '{"id": "x", "label": "a", "confidence": "high"}',
            'row 1203, column confidence: "high" is not a number',
        ),
        (
            '{"id": "x", "label": "a", "label": "b"}',
            "line 1203: an object has the key 'label' twice",
        ),
        ('{"id": "x"}{"id": "y"}', "line 1203: it does not hold one object"),
        ('{"id": ' + "[" * 10**5 + "]" * 10**5 + "}", "line 1203: it is nested past the limit"),
        ('{"id": "x", "label": "a", "confidence": 87}', "row 1201: the confidence 87"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named_and_nothing_is_written(demur, gate, line, cause):
    lines = LOG.to_json(orient="records", lines=True)
    (demur.folder / "bad.jsonl").write_text(f"{lines}\n\n{line}\n")
    assert cause in demur.refused("predict m bad.jsonl -o out.csv")
    assert not (demur.folder / "out.csv").exists()


def test_json_lines_keep_text_that_looks_like_a_time_and_read_top_tokens(demur):
    tokens = [{"token": " B", "logprob": -0.2}, {"token": "The", "logprob": -2.0}]
    rows = [
        {"id": f"2024-01-{day:02}", "top_logprobs": tokens, "truth": "B"} for day in range(1, 29)
    ]
    text = "\ufeff" + "\r\n".join(map(json.dumps, rows))
    (demur.folder / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    demur.ok("reference a.jsonl.gz --classes A,B --id id --max-error 0.2 -o m")
    demur.ok("predict m a.jsonl.gz -o out.csv")
    first = demur.read("out.csv")[0]
    assert (first["id"], first["label"], first["accepted"]) == ("2024-01-01", "B", "True")
    assert float(first["confidence"]) == pytest.approx(np.exp(-0.2))


def test_reviewers_get_the_context_first_and_their_labels_are_audited(demur, gate):
    demur.ok("predict m log.csv --state s --audit 0.5 --show text -o out.csv")
    write(demur, answer_log(50, 1000, seed=1).assign(text="later"), "more.csv")
    said = demur.run("predict m more.csv --state s -o more-out.csv").stdout
    demur.ok("export s --waiting -o waiting.csv")
    waiting = pd.read_csv(demur.folder / "waiting.csv")
    assert waiting.columns.tolist() == [
        "id",
        "text",
        "truth",
        "label",
        "stream_row",
        "demur_stream",
    ]
    assert not waiting.columns.str.startswith("main").any()
    assert waiting["text"][0].startswith("'=line")
    assert waiting["text"].iloc[-1] == "later"
    (promise,) = demur.ok("label s log.csv")["audit"]["promises"]
    decided = pd.read_csv(demur.folder / "out.csv")
    assert promise["errors"] == (decided["audit"] & (LOG["label"] != LOG["truth"])).sum() > 0
    assert (
        demur.ok("audit m out.csv --labels log.csv")["promises"][0]["errors"]
        == EXPECTED.accepted[LOG["label"] != LOG["truth"]].sum()
    )

    said += demur.run("status s -o status.html").stdout
    demur.ok("report m log.csv --stream -o report.html")
    demur.ok("replay m log.csv -o replay.html")
    pages = [(demur.folder / name).read_text() for name in ("status.html", "report.html")]
    for text in (said, *pages):
        assert not any(word in text.lower() for word in ("quarantine", "shortlist", "entropy"))
    demur.ok("prune s --keep 0")
    assert b"=line" not in (demur.folder / "s").read_bytes()


def test_the_service_takes_a_row_as_the_log_has_it_or_under_main(demur, gate):
    forms = [
        {"label": "x", "confidence": 0.9},
        {"main": {"answer": "x", "logprob": np.log(0.9)}},
        {"main": {"x": 0.9, "y": 0.1}},
        {"top_logprobs": {"x": np.log(0.9), "y": -4}},
        {"main": [{"token": "x", "logprob": np.log(0.9)}]},
    ]
    with served(gate, demur.folder / "s", show=["link"], audit=1) as service:
        rows = [{"id": number, "link": {"a": "é"}} | form for number, form in enumerate(forms)]
        decisions = service.assess({"rows": rows})["decisions"]
        assert service.monitor.waiting()["link"].tolist() == ['{"a": "é"}'] * 5
        with pytest.raises(ValueError, match="Row '9': the column 'label' is lacking"):
            service.assess({"rows": [{"id": 9}]})
    assert {(row["label"], round(row["confidence"], 9)) for row in decisions} == {("x", 0.9)}


def test_without_readings_no_context_is_kept(demur, gate):
    demur.ok("predict m log.csv --state s --show text --no-readings -o out.csv")
    assert b"=line" not in (demur.folder / "s").read_bytes()


def test_class_probabilities_make_no_copies_of_independent_rows(demur):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 3000, p=[0.55, 0.39, 0.06])
    chances = softmax(2.6 * rng.normal(size=(3000, 3)) + 7 * np.eye(3)[truth], axis=1)
    names = np.array(["bill", "ship", "fraud"])
    log = pd.DataFrame(chances, columns=names).add_prefix("prob_")
    log = log.assign(label=names[chances.argmax(axis=1)], confidence=log.max(axis=1).round(5))
    # A row that is wrong beside equal ones that are right would show that they are no copies.
    write(demur, log.assign(truth=log.label.where(log.confidence > 0.8, names[truth])), "log.csv")
    certificate = demur.ok("reference log.csv --max-miss fraud=0.1 -o m")["certificate"]
    assert "prob_fraud" in certificate["note"]
    assert certificate["rows"] == 3000


@pytest.mark.parametrize(("prefix", "blur"), [("true_", 0), ("", 0), ("votes_", 0.1)])
def test_columns_that_hold_the_truth_are_no_class_probabilities(prefix, blur):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=900)
    chances = softmax(rng.normal(size=(900, 3)) + 2 * np.eye(3)[truth], axis=1)
    names = np.array(list("abc"))
    leaked = pd.DataFrame(np.abs(np.eye(3)[truth] - blur), columns=names).add_prefix(prefix)
    log = leaked.assign(label=names[chances.argmax(axis=1)], confidence=chances.max(axis=1))
    log = log.join(pd.DataFrame(chances, columns=names).add_prefix("prob_"))
    model = ModelReference().certify(log, names[truth], max_error=None, max_miss={"a": 0.05})
    assert "'prob_a'" in model.certificate_.note


@pytest.mark.parametrize("classes", [["-1", "1"], ["<=50K", ">50K"], ["a", "A"], ["C++", "C"]])
def test_each_probability_column_is_of_the_class_that_it_names(classes):
    columns = {f"prob_{name}": name for name in classes}
    assert next(columns_named_by_class(columns, classes)) == columns
