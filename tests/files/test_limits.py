"""Small files that unpack large, and workbooks that are not what they seem."""

import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xlsxwriter
from scipy import sparse

from demur._core.labels import has_label
from demur._files import limits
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
