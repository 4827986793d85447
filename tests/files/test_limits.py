"""Small files that unpack large, and workbooks that are not what they seem."""

import struct
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xlsxwriter
from scipy import sparse

from demur._core.labels import has_label
from demur._files import limits
from demur._files.formats import parquet_table, text_table
from tests.cli.test_views import cell
from tests.files.test_formats import CLEAN, TEXTS, VALUES, opened, read, workbook


@pytest.mark.parametrize("compressed", [False, True])
def test_a_cell_array_is_sized_before_it_is_loaded(tmp_path, monkeypatch, compressed):
    views = cell([np.zeros((50, 3)), cell([np.zeros((50, 400), np.uint8)])])
    scipy.io.savemat(tmp_path / "d.mat", {"X": views}, do_compression=compressed)
    monkeypatch.setattr(limits, "MAX_CELLS", 10_000)
    monkeypatch.setattr(scipy.io, "loadmat", None)
    with pytest.raises(ValueError, match="the limit is 10,000"):
        opened(tmp_path / "d.mat")


def test_shapes_count_and_not_bytes(tmp_path, monkeypatch):
    scipy.io.savemat(tmp_path / "d.mat", {"a": sparse.csc_array((2_000_000_000, 2))})
    with pytest.raises(ValueError, match="the limit is 10,000,000 a side"):
        opened(tmp_path / "d.mat")
    monkeypatch.setattr(limits, "MAX_CELLS", 10_000)
    np.savez_compressed(tmp_path / "d.npz", a=np.zeros((200, 100), bool))
    with pytest.raises(ValueError, match="the limit is 10,000"):
        opened(tmp_path / "d.npz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1," * 300_000 + "\n", "more columns than the limit"),
        ("x" * 17_000_000, "line longer than the limit"),
        (CLEAN.replace(",", "\t").replace("NA", '"5').replace("ok", '3"'), "stray quote"),
    ],
    ids=["wide", "long", "quotes"],
)
def test_lines_are_checked_before_they_are_parsed(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(opened(tmp_path / "t.csv", content))


def test_long_text_costs_nothing_where_it_is_unused_or_repeats(tmp_path):
    lines = [f"{line},{'n' * 150_000}" for line in CLEAN.splitlines()]
    np.testing.assert_equal(read(opened(tmp_path / "t.csv", "\n".join(lines))), (VALUES, TEXTS))
    notes = pa.DictionaryArray.from_arrays(np.zeros(8000, np.int32), ["n" * 300_000])
    pq.write_table(pa.table({"note": notes}), tmp_path / "t.parquet", store_schema=False)
    tracemalloc.start()
    (block,) = opened(tmp_path / "t.parquet").read([], [0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(block), peak < 20e6) == (8000, True)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def log_of(texts):
    rows = np.arange(len(texts))
    scores = 0.5 + rows % 50 / 100
    labels = np.array(["a", "b"])[rows % 2]
    return pd.DataFrame({"id": rows, "label": labels, "confidence": scores, "text": texts})


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("space", [" ", "\n"])  # a CSV file has a quicker way for plain lines
def test_a_long_shown_cell_is_exported_whole(demur, suffix, space):
    texts = [f"word{space}" * 6000 * (row % 20 == 7) + f"end {row}" for row in range(100)]
    WRITERS[suffix](log_of(texts), demur.folder / f"log.{suffix}")
    demur.ok(f"review log.{suffix} --id id --min-accuracy 0.9 --state s")
    demur.ok("export s -o out.csv")
    assert demur.column("out.csv", "text") == texts


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_long_texts_come_in_small_batches(tmp_path, monkeypatch, suffix):
    for module in (parquet_table, text_table):
        monkeypatch.setattr(module, "BATCH_TEXT", 100_000)
    texts = [f"{row}\n" + "n" * 20_000 for row in range(100)]
    WRITERS[suffix](log_of(texts), tmp_path / f"t.{suffix}")
    blocks = list(opened(tmp_path / f"t.{suffix}").read([2], [3]))
    assert max(map(len, blocks)) <= 10
    assert [text for block in blocks for text in block.texts[:, 0]] == texts


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_cell_past_the_limit_of_a_line_is_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_LINE", 20_000)
    WRITERS[suffix](log_of(["short", "n" * 20_001]), tmp_path / f"t.{suffix}")
    with pytest.raises(ValueError, match="a cell of 20,001 characters, and the limit is 20,000"):
        list(opened(tmp_path / f"t.{suffix}").read([], [3]))


def test_text_in_parquet_is_held_to_its_limit_as_it_unpacks(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_table, "BATCH_TEXT", 100_000)
    monkeypatch.setattr(parquet_table, "MAX_PARQUET_TEXT", 1_000_000)
    monkeypatch.setattr(parquet_table, "_PIECE_BYTES", 200_000)
    log = log_of([f"{row}" + "n" * 20_000 for row in range(100)])
    log.to_parquet(path := tmp_path / "t.parquet", use_dictionary=False)
    assert sum(map(len, opened(path).read([2], [1]))) == 100
    with pytest.raises(ValueError, match="'text' unpacks to over the limit of 1,000,000 bytes"):
        list(opened(path).read([], [3]))
    log.to_parquet(path, use_dictionary=False, row_group_size=20)
    assert sum(map(len, opened(path).read([], [3]))) == 100


# In a process of its own, since a failure would abort it.
FLIP_BITS = """
import pathlib, sys
from demur._files.formats.parquet_table import ParquetTable
path, first = pathlib.Path(sys.argv[1]), int(sys.argv[2])
content = path.read_bytes()
for at in range(first, len(content)):
    for bit in (2, 16, 128):
        path.write_bytes(content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :])
        try:
            table = ParquetTable(path)
            assert sum(map(len, table.read([2], [0, 1, 3]))) == 60, at
        except ValueError as error:
            assert str(path) in str(error), (at, error)
"""


def test_a_parquet_footer_with_a_bad_bit_is_read_or_refused_by_name(tmp_path):
    table = pa.Table.from_pandas(log_of(["note"] * 60))
    pq.write_table(table, path := tmp_path / "t.parquet", store_schema=False)
    content = path.read_bytes()
    footer = len(content) - 8 - struct.unpack("<I", content[-8:-4])[0]
    done = subprocess.run([sys.executable, "-c", FLIP_BITS, path, str(footer)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-500:]


def test_uncalculated_formulas_and_error_cells(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["id", "state", "a_x", "a_y"], [1, "ok", 2, "=C2*2"]]):
            sheet.write_row(row, 0, cells)
    with pytest.raises(ValueError, match="row 2: a formula has no saved value"):
        opened(path)
    assert has_label(np.array(["#DIV/0!", "#N/A", "none", ""], dtype=object), ()).tolist() == [
        0,
        0,
        1,
        0,
    ]


def test_far_cells_odd_styles_and_damage(tmp_path):
    book = workbook(path := tmp_path / "t.xlsx")
    for far in ("XFD9", "A200000"):
        book.active[far].font = openpyxl.styles.Font(bold=True)
    book.save(path)

    def changed(old, new):
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "u.xlsx", "w") as target:
            for name in source.namelist():
                content = source.read(name)
                target.writestr(name, content.replace(old, new) if "sheet1" in name else content)
        return tmp_path / "u.xlsx"

    with pytest.warns(UserWarning, match="empty rows"):
        np.testing.assert_equal(read(opened(changed(b'r="C4"', b'r="C4" s="99"'))), (VALUES, TEXTS))
    with pytest.raises(ValueError, match="is damaged"):
        read(opened(changed(b"<v>2.25</v>", b"<v>oops</v>")))
