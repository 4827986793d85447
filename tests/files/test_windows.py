"""Windows remember what their samples meant, and logs are cut as loggers write them."""

import numpy as np
import pandas as pd
import pytest

from demur._files.formats import delimited
from demur._files.formats.header import HeaderHints
from demur._files.formats.text_files import TextFile

CUT = "--size 32 --time at --label state"


def write_log(demur, name, n_runs, step=0.02, **high_in):
    rng = np.random.default_rng(len(name))
    y = np.repeat(np.arange(n_runs) % 2, 160)
    columns = {
        column: (y == high) + 0.3 * rng.normal(size=len(y)) for column, high in high_in.items()
    }
    log = pd.DataFrame({"at": step * np.arange(len(y)), **columns, "state": y}).round(3)
    log.to_csv(demur.folder / f"{name}.csv", index=False)
    return log


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_channels_go_by_name_and_the_rate_must_match(demur, suffix):
    write_log(demur, "log", 20, acc_x=1, acc_y=0)
    demur.ok(f"windows log.csv {CUT} -o w.{suffix}")
    demur.ok(f"fit w.{suffix} --head kernel -o m")

    def predicting(**log):
        write_log(demur, "today", 4, **log)
        demur.ok(f"windows today.csv {CUT} -o new.{suffix}")
        return f"predict m new.{suffix} -o out.csv"

    demur.ok(predicting(acc_a=0, acc_x=1, acc_y=0, battery_v=1))
    assert demur.column("out.csv", "label") == list("00000111110000011111")
    said = demur.run(f"predict m new.{suffix} -o out.csv").stdout
    assert ("acc_x" in said, "channel" in said) == (True, False)
    assert "also needs 'acc_x'" in demur.refused(predicting(acc_y=0, acc_z=1))
    assert "0.01 apart, and at fit they were 0.02" in demur.refused(
        predicting(acc_x=1, acc_y=0, step=0.01)
    )
    assert "acc" in demur.refused(predicting(gyro_x=1, gyro_y=0))


def test_a_channel_at_half_the_rate_is_read(demur):
    log = write_log(demur, "log", 20, tilt_x=1)
    log.loc[1::2, "tilt_x"] = np.nan
    log.to_csv(demur.folder / "log.csv", index=False)
    demur.ok(f"windows log.csv {CUT} -o w.npz")
    demur.ok("fit w.npz --head kernel -o m")
    demur.ok("predict m w.npz -o out.csv")
    assert demur.column("out.csv", "label") == np.load(demur.folder / "w.npz")["label"].tolist()


def cut(demur, flags="", **columns):
    pd.DataFrame(columns).assign(acc_x=1.5).to_csv(demur.folder / "log.csv", index=False)
    summary = demur.ok(f"windows log.csv --size 16 --time at {flags} -o w.npz")
    return summary, dict(np.load(demur.folder / "w.npz"))


def test_packets_are_no_gaps_but_a_lost_one_is(demur):
    sample = np.r_[0:800, 808:1608]
    summary, _ = cut(demur, at=0.16 * (sample // 8) + 1e-5 * (sample % 8))
    assert (summary["windows"], summary["breaks"]) == (100, 1)


def test_no_window_spans_the_hour_that_comes_twice(demur):
    clock = pd.date_range("2024-10-27", periods=400, freq="min", tz="Europe/Berlin")
    assert cut(demur, at=clock.tz_localize(None))[0]["breaks"] == 1
    assert cut(demur, at=clock.strftime("%Y-%m-%d %H:%M:%S %Z"))[0]["breaks"] == 0


def test_spellings_are_one_value_and_ids_outlast_a_growing_log(demur):
    units = np.tile(["a", "b"], 320)
    units[100:200:2] = "A"
    log = {"at": np.arange(640) // 2, "unit": units, "state": np.repeat(["Sit.", "sit"], [40, 600])}
    summary, whole = cut(demur, "--device unit --label state", **log)
    assert (summary["devices"], summary["breaks"], set(whole["label"])) == (2, 0, {"sit"})
    early = cut(demur, "--device unit --label state", **{name: x[:300] for name, x in log.items()})[
        1
    ]
    assert set(early["id"]) < set(whole["id"])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.filterwarnings("ignore")
def test_pyarrow_reads_what_the_slow_reader_does(tmp_path, monkeypatch, rng, ending):
    odd = [
        '"a,b"',
        '"x ""y"""',
        " c ",
        '"two\nlines"',
        'd"e',
        ' "f"',
        "",
        "'=g",
        "\xa0h",
        "NA",
        "ü",
    ]
    lines = ["n,text,more"]
    for row in range(3000):
        cells = rng.choice(odd, 2) if rng.random() < 0.03 else ["plain", '"quoted"']
        lines.append(
            rng.choice(["", ",,"]) if rng.random() < 0.004 else ",".join([f"{row}.5", *cells])
        )
    (path := tmp_path / "t.csv").write_text(ending.join(lines), "utf-8", newline="")
    monkeypatch.setattr(delimited, "_RUN", 200)

    def read():
        table = delimited.open_delimited(path, HeaderHints([], None, None))
        (block,) = table.read([0], [1, 2])
        return block.numbers.tolist(), block.texts.tolist(), block.rows.tolist(), table.gaps

    runs = [
        part
        for part in delimited._body(TextFile(path), ",", 2, 3)
        if isinstance(part, delimited.Run)
    ]
    assert sum(len(run.columns[0]) for run in runs) > 1500
    quick = read()
    monkeypatch.setattr(delimited, "_WIDEST_RUN", 0)
    assert quick == read()


def test_quoted_prose_may_have_lines_that_look_like_rows(demur):
    rows = [["my card, please", "lost"], ["hello, my card\nthanks, and the pin\nbye", "lost"]]
    demur.write("t.csv", [["text", "intent"], *rows])
    (block,) = delimited.open_delimited(demur.folder / "t.csv", HeaderHints([], True, None)).read(
        [], [0, 1]
    )
    assert block.texts.tolist() == rows
