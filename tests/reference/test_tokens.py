"""Answers of several tokens, in the forms that chat APIs give."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference

NUMBERS = list(map(str, range(11)))
RELATIONS = ["entailment", "contradiction", "contrast", "neutral"]


def token(text, logprob, **fields):
    return {"token": text, "logprob": logprob, **fields}


def read(tokens, classes=None, answer=None):
    """Return the label and confidence of one row."""
    frame = pd.DataFrame({"top_logprobs": [tokens]})
    frame = frame if answer is None else frame.assign(answer=answer)
    result = ModelReference(classes=classes).assess([frame])
    return result.label[0], pytest.approx(result.confidence[0], abs=1e-6)


@pytest.mark.parametrize(
    "form", [list, json.dumps, lambda row: [SimpleNamespace(**x) for x in row]]
)
@pytest.mark.parametrize("alternatives", [[], None, [token("2", -1.0)]])
@pytest.mark.parametrize("classes", [NUMBERS, None])
@pytest.mark.parametrize("answer", ["10", None])
def test_positions_are_one_answer_with_the_sum_of_their_logs(form, alternatives, classes, answer):
    row = [token(text, log, top_logprobs=alternatives) for text, log in (("1", -0.9), ("0", -0.1))]
    assert read(form(row), classes, answer) == ("10", math.exp(-1))


def test_a_letter_that_two_tokens_share_is_joined_by_its_bytes():
    row = [
        token("caf\\xc3", -0.1, bytes=list(b"caf\xc3"), top_logprobs=[]),
        token("\\xa9", -0.1, bytes=[0xA9], top_logprobs=[]),
    ]
    assert read(row) == ("café", math.exp(-0.2))


def test_bare_tokens_are_positions_only_where_they_spell_the_answer():
    row = [token("1", -0.9), token("0", -0.1)]
    assert read(row, NUMBERS, "10") == ("10", math.exp(-1))
    with pytest.raises(ValueError, match=r"add up to 1\.31, so they are no alternatives"):
        read(row, NUMBERS)
    assert read([token("1", -0.9), token("0", -1.0)], NUMBERS) == ("1", math.exp(-0.9))


@pytest.mark.parametrize("alternatives", [[], None])
def test_a_position_without_alternatives_keeps_its_own_probability(alternatives):
    position = token("7", -0.3, top_logprobs=alternatives)
    for row in (position, SimpleNamespace(**position), [position]):
        assert read(row, NUMBERS) == ("7", math.exp(-0.3))


@pytest.mark.parametrize(
    ("row", "classes", "answer", "label", "log"),
    [
        ({" Ent": -0.1, "neutral": -5}, RELATIONS, None, "entailment", -0.1),
        ({"ent": -3, "neutral": -0.1}, RELATIONS, None, "neutral", -0.1),
        ({"contr": -0.1, "neutral": -5}, RELATIONS, "contrast", "contrast", -0.1),
        ({"bill": -0.1, "billing": -9, "login": -3}, None, "billing", "billing", -0.1),
        ({"billing": -0.5, "bill": -1}, None, "billing", "billing", -0.5),
        ({"1": -0.2, "9": -2}, NUMBERS, "10", "10", -0.2),
        ({"1": -0.2, "10": -2}, NUMBERS, "10", "10", -2),
        ({"1": -0.2, "10": -2}, None, "10", "10", -2),
    ],
)
def test_a_first_token_stands_for_the_answer_that_it_begins(row, classes, answer, label, log):
    assert read(row, classes, answer) == (label, math.exp(log))


def test_a_token_that_begins_two_classes_is_referred_and_loses_to_no_other():
    rows = [{"contr": -0.1, "neutral": -5}, {"neutral": -0.1}]
    result = ModelReference(classes=RELATIONS).assess([rows])
    assert (result.label[0], result.why_referred[0]) == ("contr", "no data")


def test_a_log_of_long_lists_of_positions_is_certified(demur):
    others = [token(f"other {n}", -math.inf) for n in range(200)]
    lines = [
        {
            "id": row,
            "top_logprobs": [token(text, -0.01, top_logprobs=others) for text in ("re", "fund")],
            "truth": "refund",
        }
        for row in range(40)
    ]
    (demur.folder / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    demur.ok("reference log.jsonl --id id --max-error 0.2 -o m")
    demur.ok("predict m log.jsonl -o out.csv")
    decided = pd.read_csv(demur.folder / "out.csv")
    assert set(decided.label) == {"refund"}
    np.testing.assert_allclose(decided.confidence, math.exp(-0.02))
