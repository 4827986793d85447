"""Logs as other tools lay them out: which columns are taken, and which logs are refused."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, load
from demur._cli.advice import without_foreign_advice
from demur._data.source import Source
from demur._files.inputs import Inputs
from demur._files.output_study import LogFlags, read_output_study
from tests.command import served

CLASSES = np.array(["billing", "login", "refund"])
_RNG = np.random.default_rng(0)
_CODES = _RNG.integers(3, size=200)
_SURE = _RNG.uniform(0.5, 1, 200).round(3)
TRUTH = CLASSES[(_CODES + (_SURE < 0.55)) % 3]
LOG = pd.DataFrame(
    {"id": [f"t{i}" for i in range(200)], "label": CLASSES[_CODES], "confidence": _SURE}
).assign(text=lambda log: "Gebühr " + log["id"])
CHANCES = {name: np.where(LOG["label"] == name, _SURE, (1 - _SURE) / 2) for name in CLASSES}
REVIEW = "--min-accuracy 0.95 --seed 1 --state s"
CERTIFY = "--max-error 0.1 -o m"


def write(demur, name, table, **how):
    pd.DataFrame(table).to_csv(demur.folder / name, **{"index": False} | how)


def write_rows(demur, name, rows):
    if name.endswith(".parquet"):
        pd.DataFrame(rows).to_parquet(demur.folder / name)
    elif name.endswith(".json"):
        (demur.folder / name).write_text(json.dumps(rows, indent=1))
    else:
        (demur.folder / name).write_text("\n".join(map(json.dumps, rows)))


def check_read_as_the_plain_log(demur, name, flags="", id_column="id"):
    write(demur, "truth.csv", {id_column: LOG["id"], "by": "ann", "truth": TRUTH})
    demur.ok(f"reference {name} --labels truth.csv {flags} {CERTIFY}")
    demur.ok(f"predict m {name} -o out.csv")
    decided = pd.read_csv(demur.folder / "out.csv")
    assert decided.iloc[:, 0].tolist() == LOG["id"].tolist()
    assert decided["label"].tolist() == LOG["label"].tolist()
    assert decided["confidence"].to_numpy() == pytest.approx(_SURE)


def batch_row(row):
    token = {"token": "\u0120" + row.label, "logprob": math.log(row.confidence)}
    choice = {"text": row.label, "tokens": [token]}
    return {"id": f"call {row.Index}", "meta": {"key": row.id}, "body": {"choices": [choice]}}


@pytest.mark.parametrize(
    ("name", "score"),
    [("a.jsonl", "0.tokens"), ("a.json", "0.tokens.0.logprob"), ("a.parquet", "0.tokens[0]")],
)
def test_a_path_reaches_into_nested_rows_in_files_and_requests(demur, name, score):
    rows = list(map(batch_row, LOG.itertuples()))
    write_rows(demur, name, rows)
    assert "'body.choices.0.text'" in demur.refused(f"review {name} {REVIEW}")
    flags = f"--id meta.key --prediction body.choices.0.text --confidence body.choices.{score}"
    check_read_as_the_plain_log(demur, name, flags, id_column="key")
    with served(load(demur.folder / "m"), demur.folder / "served") as service:
        failed = rows[1] | {"body": None}
        first, second = service.assess({"rows": [rows[0], failed]})["decisions"]
    assert (first["label"], first["confidence"]) == (LOG["label"][0], pytest.approx(_SURE[0]))
    assert second["why_referred"] == "no data"
    assert "body" not in demur.ok(f"review {name} {flags} {REVIEW}")["columns"]["shown"]


def test_a_list_of_labels_and_scores_needs_no_flag(demur):
    rows = [
        {"id": row.id, "out": [{"label": c, "score": p[row.Index]} for c, p in CHANCES.items()]}
        for row in LOG.itertuples()
    ]
    write_rows(demur, "a.jsonl", rows)
    check_read_as_the_plain_log(demur, "a.jsonl")
    with served(load(demur.folder / "m"), demur.folder / "served") as service:
        assert service.assess({"rows": rows[:1]})["decisions"][0]["label"] == LOG["label"][0]


def test_a_nested_score_may_be_text_but_not_infinite():
    model = ModelReference()
    cells = [{"label": "a", "score": "0.9"}, {"label": "b", "score": "80%"}]
    assert model.assess([cells]).confidence == pytest.approx([0.9, 0.8])
    with pytest.raises(ValueError, match="no answer with a number"):
        model.assess([[{"label": "a", "score": math.inf}]])


def test_an_answer_in_json_is_no_list_of_scores(demur):
    write(demur, "a.csv", LOG.assign(label='{"cats": 1, "dogs": 0}'))
    demur.ok(f"review a.csv {REVIEW}")
    demur.ok("export s -o out.csv")
    assert demur.column("out.csv", "label")[0] == '{"cats": 1, "dogs": 0}'


def test_percentages_are_read_unless_some_lack_their_sign(demur):
    percentages = [f"{sure:.1%}" for sure in _SURE]
    write(demur, "a.csv", LOG.assign(confidence=percentages))
    check_read_as_the_plain_log(demur, "a.csv")
    write(demur, "b.csv", LOG.assign(confidence=[*percentages[:-1], "80"]))
    assert "row 200: the score 80 has no percent sign" in demur.refused(f"review b.csv {REVIEW}")


def test_an_encoding_is_named_and_never_remembered(demur):
    write(demur, "a.csv", LOG.assign(truth=TRUTH), encoding="cp1252")
    write(demur, "b.csv", LOG)
    assert "--encoding cp1252" in demur.refused(f"reference a.csv {CERTIFY}")
    assert "is unknown" in demur.refused(f"reference a.csv --encoding hex {CERTIFY}")
    demur.ok(f"reference a.csv --encoding cp1252 {CERTIFY}")
    for name in ("a.csv --encoding cp1252", "b.csv"):
        demur.ok(f"predict m {name} --show text -o out.csv")
        assert demur.column("out.csv", "text")[0] == "Gebühr t0"


@pytest.mark.parametrize("text", ['[{"a": 1}, 2]', '[{"a": 1}, {"a": 2', '[{"a": 1} {"a": 2}]'])
def test_a_broken_array_names_its_item(demur, text):
    (demur.folder / "a.json").write_text(text)
    assert "a.json, item 2" in demur.refused(f"review a.json {REVIEW}")


def test_a_review_says_what_it_took_and_that_columns_are_models(demur):
    fields = {"date_answer": LOG["label"], "date_confidence": _SURE, "total_answer": "5"}
    write(demur, "a.csv", LOG[["id", "text"]].assign(**fields))
    assert demur.ok(f"review a.csv {REVIEW}")["columns"] == {
        "id": "id",
        "answer": "date_answer",
        "confidence": "date_confidence",
        "truth": None,
        "references": ["total"],
        "shown": ["text"],
    }
    assert "one row for each field" in demur.run(f"review a.csv {REVIEW}").stdout


@pytest.mark.parametrize(
    ("columns", "advice", "way_out"),
    [
        ({"gold": TRUTH}, "'gold' holds labels too", "--label gold"),
        ({"check": ["accept", "reject"] * 100}, "holds verdicts", "--ignore check"),
        ({"is_correct": [True, False] * 100}, "holds verdicts", "--ignore is_correct"),
        ({"label": None}, "--classes", "--classes no,yes --show text"),
        ({"answer": ["accept", "reject"] * 100}, "verdicts on 'label'", "--ignore answer"),
        ({"label": None, "Yhat": LOG["label"]}, "--prediction", "--prediction Yhat"),
        ({"confidence": None, "sure": _SURE}, "--confidence", "--confidence sure"),
    ],
)
def test_a_doubtful_or_missing_column_is_refused_with_a_way_out(demur, columns, advice, way_out):
    write(demur, "a.csv", LOG.assign(**columns).dropna(axis=1))
    assert advice in demur.refused(f"review a.csv --show text {REVIEW}")
    assert demur.ok(f"review a.csv {way_out} {REVIEW}")["columns"]["shown"] == ["text"]


def test_probability_columns_give_their_class_and_listed_classes_are_closed(demur):
    chances = {f"prob_{name}": column for name, column in CHANCES.items()}
    write(demur, "a.csv", LOG[["id", "text"]].assign(**chances))
    demur.ok(f"review a.csv {REVIEW}")
    demur.ok("export s -o out.csv")
    assert demur.column("out.csv", "label") == LOG["label"].tolist()
    demur.ok(f"review a.csv --classes {','.join(CLASSES)} {REVIEW}2")
    write(demur, "back.csv", {"id": ["t0"], "truth": ["weather"]})
    assert "--new-class" in demur.run("label s2 back.csv").stderr


def test_probabilities_beside_an_answer_are_known_by_class_and_not_shown(demur):
    chances = {f"p({name})": column for name, column in CHANCES.items()}
    write(demur, "a.csv", LOG.assign(**chances, **{"p(never)": 0.0}, share=_SURE))
    inputs = Inputs([demur.folder / "a.csv"], None, Source(), None)
    study = read_output_study(inputs, LogFlags(), has_labels=False)
    assert study.probability_columns == {name: f"p({name})" for name in [*CLASSES, "never"]}
    assert study.context_columns == ["text", "share"]


def test_labels_that_are_spelt_unlike_the_answers_are_not_counted_wrong(demur):
    codes = dict(zip(CLASSES, ["0110", "0120", "2000"], strict=True))
    log = LOG.assign(label=LOG["label"].map(codes))
    write(demur, "a.csv", log.assign(truth=TRUTH))
    assert "share no word" in demur.refused(f"reference a.csv {CERTIFY}")
    write(demur, "a.csv", log.assign(truth=[f"[{int(codes[name])}]" for name in TRUTH]))
    assert "'110' may be the answer '0110'" in demur.refused(f"reference a.csv {CERTIFY}")
    certificate = demur.ok(f"reference a.csv --classes 0110,0120,2000 {CERTIFY}")["certificate"]
    plain = ModelReference().certify(LOG, TRUTH, max_error=0.1).certificate_
    assert certificate["accepted"] == plain.accepted > 100


def test_an_index_is_the_id_and_a_column_that_repeats_is_none(demur):
    write(demur, "a.csv", LOG.assign(truth=TRUTH).set_index("id").rename_axis(None), index=True)
    demur.ok(f"reference a.csv {CERTIFY}")
    demur.ok("predict m a.csv --state s -o out.csv")
    assert demur.column("out.csv", "id") == LOG["id"].tolist()
    write(demur, "b.csv", LOG.assign(id="same"))
    demur.ok("predict m b.csv -o out.csv")
    assert "id" not in demur.read("out.csv")[0]


def test_a_request_may_leave_mass_on_other_tokens_as_python_does(demur):
    model = ModelReference(classes=list(CLASSES))
    model.certify([np.column_stack(list(CHANCES.values()))], TRUTH, max_error=0.1)
    top = dict(zip(CLASSES.tolist(), (0.9, 0.03, 0.01), strict=True))
    with served(model, demur.folder / "s") as service:
        rows = [{"id": 1, "model1": top}, {"id": 2} | top]
        scores = [row["score"] for row in service.assess({"rows": rows})["decisions"]]
    assert scores == pytest.approx([model.assess([[top]]).score[0]] * 2)


def test_no_command_advises_a_flag_that_it_lacks(demur):
    write(demur, "a.csv", LOG.assign(other="login"))
    demur.ok(f"review a.csv {REVIEW}")
    message = demur.run(f"review a.csv --prediction other {REVIEW}").stderr
    assert "another model. Name a new file." in message
    assert "--labels" not in demur.refused(f"review a.csv --label none {REVIEW}2")
    kept = "It lacks 'a'. It has 'b --c'. Give --id. Or run `demur fit --view`."
    assert without_foreign_advice(f"{kept} Or give --swap.", ["--id"]) == kept
