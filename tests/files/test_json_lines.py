"""JSON Lines gives back what json.dumps was given."""

import json
import math
import tracemalloc

import numpy as np
import pytest

from demur._files.table import Block
from tests.files.test_formats import opened


def table_of(folder, rows):
    return opened(folder / "t.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def cells(table, numbers, texts):
    return Block.joined(list(table.read(numbers, texts)))


@pytest.mark.parametrize("large", [2**63, 2**64 + 1, -(2**63) - 1, 10**30 + 1])
def test_large_ids_keep_their_digits(demur, large):
    ids = [*range(99), large]
    table_of(demur.folder, [{"id": n, "label": "ab"[n % 2], "confidence": 0.9} for n in ids])
    demur.ok("review t.jsonl --id id --min-accuracy 0.9 --state s")
    demur.ok("export s -o out.csv")
    assert demur.column("out.csv", "id") == list(map(str, ids))


def test_only_whole_numbers_that_fit_64_bits_are_typed_as_integers(tmp_path):
    rows = [{"a": 1, "b": 1, "c": 1, "d": 1}, {"a": 2**63 - 1, "b": 2**63, "c": 1.5, "d": True}]
    assert table_of(tmp_path, rows).integers == {0}


def test_nested_cells_come_back_as_they_were_written(tmp_path):
    nested = [{"at": "2024-01-01T10:00:00Z", "n": 1}, {"n": 1.5, "no": None}, [1, "2024-01-01"], {}]
    block = cells(table_of(tmp_path, [{"x": cell} for cell in nested]), [], [0])
    assert block.texts[:, 0].tolist() == list(map(json.dumps, nested))


def test_nan_infinity_and_half_characters_are_read(tmp_path):
    given = [math.nan, -math.inf, None, True, 10**400]
    table = table_of(tmp_path, [{"x": x, "\ud83d": "cut \ud83d", "n": ["\udc00"]} for x in given])
    block = cells(table, [0], [1, 2])
    np.testing.assert_array_equal(block.numbers[:, 0], [np.nan, -np.inf, np.nan, 1, np.inf])
    assert table.columns[1] == "\ufffd"
    assert block.texts[0].tolist() == ["cut \ufffd", '["\ufffd"]']


def test_a_key_may_hold_numbers_and_text_as_a_column_of_csv_may(tmp_path):
    table = table_of(tmp_path, [{"x": 1}, {"x": "NA"}, {"y": 0}, {"x": "2.5"}])
    block = cells(table, [0], [0])
    np.testing.assert_array_equal(block.numbers[:, 0], [1, np.nan, np.nan, 2.5])
    assert (block.texts[:, 0].tolist(), table.wordy([0, 1])) == (["1", "NA", "", "2.5"], [0])


def test_objects_with_keys_of_their_own_cost_only_their_text(tmp_path):
    rows = [{"top": {f"t{row}_{at}": -1.5 for at in range(10)}} for row in range(1000)]
    tracemalloc.start()
    block = cells(table_of(tmp_path, rows), [], [0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert json.loads(block.texts[-1, 0]) == rows[-1]["top"]
