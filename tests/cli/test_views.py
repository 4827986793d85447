import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from demur import MultiViewClassifier, load, save
from demur._cli.batches import decided_alone
from demur._files import limits
from tests.command import readings
from tests.samples import Sensors


def cut(rows, *columns):
    return [[row[column] for column in columns] for row in rows]


def test_fit_prints_the_grouping_and_predict_writes_a_row_for_each_row(demur, sensors):
    demur.write("train.csv", readings(*sensors.draw(600)))
    demur.write("new.csv", new := readings(*sensors.draw(150)))
    printed = demur.run("fit train.csv --label state --id id --max-error 0.1 -o m.demur").stdout
    assert "'audio_0', 'audio_1' and 10 more" in printed
    assert "at most 10% of accepted rows are wrong" in printed
    summary = demur.ok("predict m.demur new.csv -o out.parquet")
    out = pd.read_parquet(demur.folder / "out.parquet")
    assert list(out) == [
        *["id", "label", "confidence", "score", "accepted", "uncertainty", "flagged_views"],
        *["pvalue_gyro", "pvalue_audio", "pvalue_heat", "why_referred", "shortlist", "repaired"],
        *["certificate", "likeliest", "who_said_what"],
    ]
    assert out["id"].tolist() == [row[0] for row in new[1:]]
    assert (out["label"] == [row[1] for row in new[1:]]).mean() > 0.9
    assert summary["share_accepted"] == out["accepted"].mean() > 0.8
    assert [view["verdict"] for view in summary["views"]] == ["healthy"] * 3
    frame = pd.DataFrame([row[2:] for row in new[1:]], columns=new[0][2:]).astype(float)
    np.testing.assert_allclose(load(demur.folder / "m.demur").assess(frame).score, out["score"])


def test_formulas_stay_text_in_csv(demur, plant):
    model, rows = plant
    ids = ["=1+1", "@cmd", "+x", "-5", "007"]
    demur.write(
        "new.csv", [rows[0], *([i, *row[1:]] for i, row in zip(ids, rows[1:], strict=False))]
    )
    demur.ok("predict -o out.csv", model, "new.csv")
    assert demur.column("out.csv", "id") == ["'=1+1", "'@cmd", "'+x", "-5", "007"]
    demur.write("new.csv", rows)
    demur.ok("predict -o out.csv", model, "new.csv")
    assert set(demur.column("out.csv", "label")) == {"NA", "10", "'=worn"}


def test_broken_and_missing_views_get_verdicts_and_a_drift_warning(demur, plant):
    model, rows = plant
    demur.write("new.csv", [rows[0], *([*r[:2], 900, 0, -900, *r[5:9], "", ""] for r in rows[1:])])
    summary = demur.ok("predict -o out.csv", model, "new.csv")
    assert [view["verdict"] for view in summary["views"]] == ["broken", "healthy", "missing"]
    assert summary["drift"] == ["view gyro"]
    assert "the certificate does not cover them" in summary["notes"][0]
    assert demur.column("out.csv", "flagged_views")[0] == "gyro;heat"


def test_files_join_on_id_and_an_absent_row_is_a_missing_view(demur, rng):
    source = Sensors(widths=(3, 4, 2))
    for stage, rows in (
        ("train", readings(*source.draw(300))),
        ("new", readings(*source.draw(40))),
    ):
        shuffled = [rows[0], *(rows[i] for i in 1 + rng.permutation(len(rows) - 1))]
        demur.write(f"{stage}_gyro.csv", cut(rows, 0, 2, 3, 4))
        demur.write(f"{stage}_audio.tsv", cut(shuffled[:-5], 5, 6, 7, 8, 0), delimiter="\t")
        demur.write(f"{stage}_labels.csv", cut(shuffled, 0, 1))
    fitted = demur.ok("fit train_gyro.csv train_audio.tsv --labels train_labels.csv --id id -o m")
    assert list(fitted["views"]) == ["gyro", "audio"]
    demur.ok("predict m new_gyro.csv new_audio.tsv -o out.csv")
    out = demur.read("out.csv")
    assert [row["id"] for row in out] == [row[0] for row in rows[1:]]
    assert {r["id"] for r in out if not r["pvalue_audio"]} == {row[0] for row in shuffled[-5:]}
    assert (
        np.mean([a["label"].lstrip("'") == b[1] for a, b in zip(out, rows[1:], strict=True)]) > 0.85
    )
    assert "'audio', so it is missing" in demur.ok("predict m new_gyro.csv -o out.csv")["notes"][0]
    demur.write("new_gyro.csv", cut([*rows, rows[3]], 0, 2, 3, 4))
    for files in ("new_gyro.csv new_audio.tsv", "new_gyro.csv"):
        assert "id '002' is in rows 4 and 42" in demur.refused(f"predict m {files} -o bad.csv")


def test_headerless_files_in_any_order(demur):
    source = Sensors(widths=(4, 4))
    for stage, (X, y) in (("tr", source.draw(200)), ("te", source.draw(100))):
        for name, values in (("1", X[0]), ("2", X[1]), ("labels", y)):
            np.savetxt(demur.folder / f"{name}_{stage}.csv", values, delimiter=",")
    assert demur.ok("fit 1_tr.csv 2_tr.csv --labels labels_tr.csv -o m")["rows"] == 200
    demur.ok("predict m 2_te.csv 1_te.csv -o out.csv")
    expected = load(demur.folder / "m").assess(X)
    assert demur.column("out.csv", "label") == expected.label.tolist()
    assert (expected.label.astype(float) == y).mean() > 0.8
    demur.write("plain.csv", y[:, None].tolist())
    certified = demur.ok("certify m 1_te.csv 2_te.csv --labels plain.csv --max-error 0.2 -o c")
    assert certified["certificate"]["rows"] == 100
    assert "1_tr.csv has 200, 2_te.csv has 100" in demur.refused(
        "predict m 1_tr.csv 2_te.csv -o x.csv"
    )


def test_empty_rows_in_different_places_are_not_guessed_at(demur, sensors):
    (a, b, _), y = sensors.draw(100)
    demur.write("a.csv", [*a[:10], [""] * 8, *a[11:]])
    demur.write("b.csv", [*b[:20], [""] * 12, *b[21:]])
    demur.write("y.csv", y[1:, None])
    assert "empty rows in different places" in demur.refused("fit a.csv b.csv --labels y.csv -o m")


def test_view_patterns_groups_and_ignored_columns(demur, sensors):
    header, *rows = readings(*sensors.draw(400))
    demur.write(
        "d.csv", [[*header, "Patient", "note"]] + [[*r, i // 2, "x"] for i, r in enumerate(rows)]
    )
    line = "fit d.csv --label state --id id --group patient --max-error 0.2 --held-out 0.3 -o m"
    assert "note" in demur.ok(f"{line}0")["views"]
    summary = demur.ok(f"{line} --ignore note --view a=gyro_* --view a=heat_0 --view b=AUDIO*")
    assert {name: view["width"] for name, view in summary["views"].items()} == {"a": 9, "b": 12}
    assert (summary["rows"], summary["certificate"]["rows"]) == (280, 60)
    assert "'heat_1'" in summary["notes"][0]
    assert "given to fit" in demur.refused("certify m d.csv --max-error 0.2 -o c")
    demur.write("ungrouped.csv", [header, *rows])
    assert "no group column" in demur.refused("certify m ungrouped.csv --max-error 0.2 -o x")


def test_parquet_integers_stay_integers(demur, sensors):
    X, y = sensors.draw(100)
    frame = pd.DataFrame(X[0]).add_prefix("x").assign(unit=np.arange(100) + 2**60, state=10 * y)
    frame.to_parquet(demur.folder / "d.parquet")
    demur.ok("fit d.parquet --label state --id unit -o m")
    demur.ok("predict m d.parquet -o out.parquet")
    out = pd.read_parquet(demur.folder / "out.parquet")
    assert out["unit"].tolist() == frame["unit"].tolist()
    assert (out["label"] == frame["state"]).mean() > 0.9


def test_file_without_the_id_column_is_not_joined_by_position(demur, plant):
    demur.write("gyro.csv", cut(plant[1], 0, 1, 2, 3))
    demur.write("audio.csv", cut(plant[1], 5, 6))
    line = "fit gyro.csv audio.csv --label state --id id -o m"
    assert "audio.csv has no id column 'id'" in demur.refused(line)


def test_too_many_numbers_are_refused_before_they_are_read(demur, plant, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 500)
    demur.write("d.csv", [*plant[1], ["never reached"]])
    assert "the limit is 500" in demur.refused("fit d.csv --label state --id id -o m")


def test_columns_named_by_numbers_are_found_again(demur, sensors):
    X, y = sensors.draw(100)
    frame = pd.DataFrame(X[0], columns=range(400, 480, 10))
    frame.assign(label=y).to_csv(demur.folder / "train.csv", index=False)
    frame.iloc[:, ::-1].to_csv(demur.folder / "new.csv", index=False)
    demur.ok("fit train.csv -o m")
    demur.ok("predict m new.csv -o out.csv")
    assert (np.int64(demur.column("out.csv", "label")) == y).mean() > 0.9


def test_doubtful_labels_are_pointed_out(demur, plant):
    header, *rows = plant[1]
    demur.write("d.csv", [header, *rows, ["x", "na", *rows[0][2:]]])
    notes = " ".join(demur.ok("fit d.csv --label state --id id -o m")["notes"])
    assert "Only one row has the label 'na'" in notes
    assert "'NA', 'na' are taken as different classes" in notes
    demur.write("d.csv", [header, *rows, *[["x", "10.0", *rows[0][2:]]]])
    assert "'10', '10.0' are one number" in demur.refused("fit d.csv --label state --id id -o m2")


def cell(parts):
    return np.fromiter(parts, dtype=object, count=len(parts))


LAYOUTS = {
    "cell": lambda X, y: {"X": cell(X), "Y": y[:, None] + 1.0, "feas": cell(["a", "b", "c"])},
    "transposed": lambda X, y: {"X": cell([x.T for x in X]), "gt": y + 1},
    "sparse": lambda X, y: {
        "data": cell([sparse.csc_array(x.T) for x in X]),
        "truelabel": cell([y + 1] * 3),
    },
    "named": lambda X, y: {"HOG": X[0], "LBP": X[1], "GIST": X[2], "gnd": y + 1, "k": 3},
    "worded": lambda X, y: {"scan": X[0], "blood_test": X[1], "gait": X[2], "y": y + 1},
    "split": lambda X, y: (
        {f"x{v}_{s}": x for v, x in enumerate(X) for s in ("train", "test")}
        | {"gt_train": y + 1, "gt_test": y + 1}
    ),
}


@pytest.mark.parametrize("file", [*(f"{name}.mat" for name in LAYOUTS), "named.npz", "tail.mat"])
def test_the_fields_layouts_give_one_result(demur, sensors, file):
    X, y = sensors.draw(100)
    variables = LAYOUTS.get(file[:-4], LAYOUTS["cell"])(X, y)
    if file.endswith(".npz"):
        np.savez(demur.folder / file, **variables)
    else:
        scipy.io.savemat(demur.folder / file, variables)
    if file == "tail.mat":
        (demur.folder / file).write_bytes((demur.folder / file).read_bytes() + b"stray bytes here")
    assert demur.ok(f"fit {file} -o m")["classes"] == [1, 2, 3]
    demur.ok(f"predict m {file} -o out.csv")
    expected = MultiViewClassifier(random_state=0).fit(X, y).assess(X).confidence
    np.testing.assert_allclose(
        np.float64(demur.column("out.csv", "confidence")), expected, atol=1e-3
    )


def test_archive_of_test_rows_alone_is_read_as_that_split(demur, sensors):
    (a, b, _), y = sensors.draw(100)
    np.savez(demur.folder / "d.npz", a_test=a, b_test=b, gt_test=y, k=3)
    assert list(demur.ok("fit d.npz -o m")["views"]) == ["a", "b"]


def test_square_view_and_newer_matlab_files_are_named(demur):
    X, y = Sensors(widths=(5, 80)).draw(80)
    scipy.io.savemat(demur.folder / "d.mat", {"a": X[0].T, "b": X[1].T, "y": y})
    assert "ambiguous. Taking its columns as the samples" in demur.ok("fit d.mat -o m")["notes"][0]
    (demur.folder / "new.mat").write_bytes(
        b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400)
    )
    assert "'-v7'" in demur.refused("fit new.mat -o m2")


def test_model_fitted_in_python_on_a_bare_table(demur, sensors):
    (X, y), (new, truth) = sensors.draw(150), sensors.draw(150)
    model = MultiViewClassifier({"b": range(8, 26), "a": slice(8)}).fit(np.hstack(X), y)
    save(model, demur.folder / "m")
    np.save(demur.folder / "x.npy", np.hstack(new))
    np.save(demur.folder / "y.npy", truth * 1.0)
    demur.ok("certify m x.npy --labels y.npy --max-error 0.2 -o c")
    demur.ok("predict c x.npy -o out.csv")
    assert demur.column("out.csv", "label") == model.predict(np.hstack(new)).astype(str).tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit d.csv --label status -o m", "no label column 'status'"),
        ("fit d.csv --label id --ignore state -o m", "200 different values"),
        ("fit d.csv --label state --id unit -o m", "no id column 'unit'"),
        ("fit d.csv --label state --view a=mag* -o m", "matches no feature"),
        ("fit d.csv --label state --view gyro -o m", "NAME=GLOB"),
        ("fit d.csv --label state --max-error 5 -o m", "between 0 and 1"),
        ("fit d.csv --label state -o d.csv", "also an input"),
        ("fit d.csv --label state -o nowhere/m", "no folder nowhere"),
        ("fit gone.csv --label state -o m", "no file gone.csv"),
        ("predict d.csv d.csv -o out.csv", "not a demur model file"),
        ("predict MODEL d.csv -o ./d.csv", "also an input"),
        ("predict MODEL d.csv -o out.xls", "must end in .csv"),
        ("predict MODEL short.csv -o out.csv", "lacks the column 'heat_1'"),
        ("certify MODEL d.csv --max-error 0.1 -o MODEL", "also an input"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(demur, plant, line, message):
    demur.write("d.csv", plant[1])
    demur.write("short.csv", [row[:-1] for row in plant[1]])
    assert message in demur.refused("", *(plant[0] if w == "MODEL" else w for w in line.split()))


def test_interruption_leaves_the_old_output_whole(demur, plant, monkeypatch):
    def interrupted(*arguments):
        yield from decided_alone(*arguments)
        raise KeyboardInterrupt

    demur.write("d.csv", plant[1])
    demur.write("out.csv", [["old"], ["result"]])
    monkeypatch.setattr("demur._cli.batches.decided_alone", interrupted)
    assert demur.run("predict -o out.csv", plant[0], "d.csv").exit_code == 130
    assert demur.read("out.csv") == [{"old": "result"}]
    assert sorted(path.name for path in demur.folder.iterdir()) == ["d.csv", "out.csv"]


def test_help_has_examples_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "demur", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "demur fit readings.csv" in done.stdout
    assert "typer" in imported
    assert not imported & {"sklearn", "torch", "numpy", "dask"}


@pytest.mark.parametrize("name", ["patient_id", "who"])
def test_files_in_different_orders_are_not_paired_by_position(demur, name):
    rows = [[f"P{row}", row % 2, row % 2 + row / 500] for row in range(120)]
    demur.write("rna.csv", [[name, "gene"], *([who, x] for who, _, x in rows)])
    for order, file in ((rows, "same.csv"), (rows[::-1], "other.csv")):
        demur.write(file, [[name, "label"], *([who, y] for who, y, _ in order)])
    assert f"--id {name}" in demur.refused("fit rna.csv --labels other.csv -o m")
    assert demur.ok("fit rna.csv --labels same.csv -o m")["rows"] == 120


def test_drift_on_training_rows_is_explained(demur, rng):
    y = rng.integers(2, size=300)
    wide = pd.DataFrame(rng.normal(size=(300, 300)) + y[:, None]).add_prefix("gene_").round(2)
    wide.assign(label=y)[:200].to_csv(demur.folder / "cohort.csv", index=False)
    (wide[200:] * 3).to_csv(demur.folder / "scaled.csv", index=False)
    demur.ok("fit cohort.csv --head kernel --max-error 0.1 -o m")
    for name, is_training in ("cohort", True), ("scaled", False):
        said = demur.run(f"predict m {name}.csv -o out.csv").stdout
        assert ("have drifted" in said, "was trained on" in said) == (True, is_training)
