"""Tables as people save them give the clean file's values, or a message that names the cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from demur._data.source import Source
from demur._files.formats import parquet_table, text_table
from demur._files.inputs import Inputs
from demur._files.table import Block

CLEAN = "id,state,a_x,a_y\n007,NA,1,-0.5\n008,10,,2.25\n009,ok,3,1200.5\n"
VALUES = [[1, -0.5], [np.nan, 2.25], [3, 1200.5]]
TEXTS = [["007", "NA"], ["008", "10"], ["009", "ok"]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

pytestmark = pytest.mark.filterwarnings("ignore:.*empty rows")


def opened(path, content=None, header=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Inputs([path], None, Source(), header).tables()[0]


def read(table):
    numbers, texts = (
        [table.find(name) for name in own] for own in (("a_x", "a_y"), ("id", "state"))
    )
    block = Block.joined(list(table.read(numbers, texts)))
    return block.numbers, block.texts.tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        SEMICOLONS.replace(";", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
        "Line 4, March, draft\n\n" + CLEAN,
        "Export,,,\n,,,\n" + CLEAN,
        CLEAN.replace("id,state,a_x,a_y", " ID,State ,A_X,\u00a0a_Y"),
        CLEAN.replace("-0.5", '"-0,5"').replace("2.25", '"2,25"').replace("1200.5", '"1200,5"'),
        CLEAN.replace("-0.5", "\u22125E-1").replace(",3,", ",+3.0,"),
        *(
            CLEAN.replace(",,", f",{spelling},")
            for spelling in ("NA", "n/a", "#N/A", "NULL", "nan", "?")
        ),
        ',a_y,note,state,a_x,id\n0,-0.5,"x;\ny",NA,1,007\n1,2.25,,10,,008\n2,1200.5,,ok,3,009',
    ],
)
def test_saved_forms_give_the_clean_values(tmp_path, content):
    np.testing.assert_equal(read(opened(tmp_path / "t.csv", content)), (VALUES, TEXTS))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2.25", "n.a"), 'row 3, column a_y: "n.a" is not a number'),
        (CLEAN.replace("2.25", "2_25"), '"2_25" is not a number'),
        (CLEAN.replace("1200.5", '"1,200.5"'), "row 4, column a_y.*thousands separators"),
        (CLEAN.replace("1200.5", '"1,200"'), "row 4, column a_y.*decimal mark"),
        (SEMICOLONS.replace("1200,5", "1.200"), "row 4, column a_y.*decimal mark"),
        ('id,state,a_x,a_y\n1,a,5,"1,200"\n', "may have a thousands separator"),
        ("id;state;a_x;a_y\n1;a;5;1.200\n", "may have a thousands separator"),
        (CLEAN.replace("2.25", "2,25"), "row 3: it has 5 cells, but the table has 4"),
        (CLEAN[:-8], "row 4: it has 3 cells"),
        (CLEAN.replace("ok", '"ok'), "stray quote"),
        (CLEAN.replace("ok", "déjà").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("a_y", "a_x"), "more than one column 'a_x'"),
        ("id,state,a_x,a_y\n", "a header but no rows"),
        ("\n\n", "is empty"),
        ("weight\n0,5\n1,5\n2,25\n", "row 1 has 1 cells, but row 2 has 2"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(opened(tmp_path / "t.csv", content))


@pytest.mark.parametrize(("separator", "late"), [(",", "2.5"), (";", "2,5"), ("\t", "2,5")])
def test_column_that_turns_to_decimals_late(tmp_path, monkeypatch, separator, late):
    monkeypatch.setattr(text_table, "_PARSED_CELLS", 40)
    rows = [["id", "state", "a_x", "a_y"], *[["1", "a", "1", "2"]] * 300, ["1", "a", "1", late]]
    values = read(opened(tmp_path / "t.csv", "\n".join(map(separator.join, rows))))[0]
    assert values[:, 1].tolist() == [2] * 300 + [2.5]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("1.5,2\n3,4\n", None),
        ("1.5,,2\n3,4,5\n", None),
        ("5.1,3.5,setosa\n4.9,3.0,virginica\n", None),
        ("# from savetxt\n0.1,0.9\n0.2,0.8\n", None),
        ("0,1\n1,0\n0,0\n", None),
        ("cat\ndog\ncat\n", None),
        ("0,1\n0.2,0.8\n0.5,0.5\n", ["0", "1"]),
        ("id,400,402\n1,0.2,0.3\n", ["id", "400", "402"]),
        ("truth\ncat\ndog\ncat\n", ["truth"]),
    ],
)
def test_whether_there_is_a_header(tmp_path, content, columns):
    table = opened(tmp_path / "t.csv", content)
    assert (table.columns if table.named else None) == columns
    assert opened(tmp_path / "t.csv", header=not table.named).named != table.named


def test_total_row_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="the last row starts with 'Total'"):
        read(opened(tmp_path / "t.csv", CLEAN + "Total,,4,1202.25\n"))


def workbook(path, *extra_rows):
    book = openpyxl.Workbook()
    rows = [
        ["Line 4"],
        [],
        ["ID", "state", "a_x", "a_y"],
        [7, "NA", 1, -0.5],
        ["008", 10, None, 2.25],
    ]
    for row in [*rows, [], ["009", "ok", "3", 1200.5], *extra_rows]:
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("empty")
    book.save(path)
    return book


def test_workbook(tmp_path):
    book = workbook(path := tmp_path / "t.xlsx")
    np.testing.assert_equal(read(opened(path)), (VALUES, TEXTS))
    book.create_sheet("notes", 0).append(["Measured in", 2024])
    book.save(path)
    np.testing.assert_equal(read(opened(path)), (VALUES, TEXTS))
    book.create_sheet("more").append([1, 2])
    book.save(path)
    with pytest.raises(ValueError, match=r"Name one: .*t\.xlsx:Sheet"):
        opened(path)
    np.testing.assert_equal(read(opened(tmp_path / "t.xlsx:Sheet")), (VALUES, TEXTS))
    workbook(path, ["010", "ok", "=1+1", 2])
    with pytest.raises(ValueError, match="row 8: a formula has no saved value"):
        opened(path)
    with pytest.raises(ValueError, match="no xlsx workbook"):
        opened(path, CLEAN)


def test_parquet_file_and_partitioned_folder(tmp_path):
    frame = pd.DataFrame(TEXTS, columns=["id", "state"]).assign(a_x=["1", "NA", "3"])
    frame["a_y"] = np.float32(VALUES)[:, 1]
    frame.to_parquet(tmp_path / "t.parquet")
    np.testing.assert_equal(read(opened(tmp_path / "t.parquet")), (VALUES, TEXTS))
    for row, part in enumerate((2, 10, 11)):
        (folder := tmp_path / "set" / f"part={part}" / f"state={TEXTS[row][1]}").mkdir(parents=True)
        frame[row : row + 1].drop(columns="state").to_parquet(folder / "0.parquet", index=False)
    (tmp_path / "set" / "_SUCCESS").touch()
    np.testing.assert_equal(read(opened(tmp_path / "set")), (VALUES, TEXTS))
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        opened(tmp_path / "t.parquet", CLEAN)


@pytest.mark.parametrize("texts", [[], [20]])
@pytest.mark.parametrize("large", [0, 10**9])
def test_parquet_in_many_pieces_also_through_disk(tmp_path, monkeypatch, rng, large, texts):
    monkeypatch.setattr(parquet_table, "_LARGE_ROW_GROUP", large)
    monkeypatch.setattr(parquet_table, "_PIECE_ROWS", 500)
    monkeypatch.setattr(parquet_table, "batch_rows", lambda _: 70)
    values = rng.normal(size=(1100, 20))
    frame = pd.DataFrame(values).add_prefix("x").assign(id=range(1100))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=300)
    block = Block.joined(list(opened(tmp_path / "t.parquet").read(range(19, 0, -1), texts)))
    np.testing.assert_array_equal(block.numbers, values[:, :0:-1])
    assert block.rows.tolist() == list(range(1, 1101))
    assert block.texts.ravel().tolist() == [str(row) for row in range(1100) if texts]
