"""Files as their fields publish them, and rows that must not be paired or dropped in silence."""

import gzip
import os
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from demur import load
from tests.samples import Sensors
from tests.views.test_tables import patients

(A, B), CODES = Sensors(widths=(4, 3), separation=3).draw(120)
IDS = pd.Index([f"S-{row}" for row in range(120)], name="id")
LEFT, RIGHT = (pd.DataFrame(x.round(3), IDS).add_prefix(p) for x, p in ((A, "gene"), (B, "prot")))
Y = pd.Series(np.array(["basal", "luminal A", "her2"])[CODES], IDS, name="label")


@pytest.fixture
def here(demur, monkeypatch):
    monkeypatch.chdir(demur.folder)
    return demur


def share_right(demur):
    out = pd.read_csv("out.csv")
    return (out["label"].to_numpy() == (Y[out["id"]] if "id" in out else Y).to_numpy()).mean()


@pytest.mark.parametrize("flags", ["", "--id SAMPLE", "--id SAMPLE --transpose"])
def test_features_in_rows_with_annotations_comments_and_na_labels(here, flags):
    turned = LEFT.T.rename_axis("Hugo_Symbol").reset_index()
    turned.insert(1, "Entrez_Gene_Id", [11, 12, 13, 14])
    turned.to_csv("rna.txt", sep="\t", index=False)
    RIGHT[::-1].T.to_csv("protein.txt.gz", sep="\t")
    clinic = pd.DataFrame(
        {"PATIENT": range(120), "SAMPLE": IDS, "TYPE": Y.mask(np.arange(120) % 4 == 0)}
    )
    text = clinic.to_csv(sep="\t", index=False, na_rep="NA")
    (here.folder / "clinic.txt").write_text("#Patient\tSample\tSubtype\n#1\t1\t1\n" + text)
    summary = here.ok(f"fit rna.txt protein.txt.gz --labels clinic.txt --label TYPE {flags} -o m")
    assert (summary["rows"], len(summary["classes"]), summary["views"]["rna"]["width"]) == (
        90,
        3,
        4,
    )
    assert any("Left out 30 rows" in note for note in summary["notes"])
    here.ok("predict m rna.txt protein.txt.gz -o out.csv")
    assert (pd.read_csv("out.csv")["label"] == Y.to_numpy()).mean() > 0.9


def test_a_sample_is_not_taken_for_the_features_names(here):
    LEFT.T.assign(gene=list(LEFT)).to_csv("rna.csv", index=False)
    Y.to_csv("clinic.csv")
    assert "first column is the sample 'S-0'" in here.refused(
        "fit rna.csv --labels clinic.csv -o m"
    )


def test_na_is_a_class_where_its_rows_stand_apart_or_as_told(here):
    LEFT.assign(label=Y.replace("her2", "NA")).to_csv("d.csv")
    assert "NA" in here.ok("fit d.csv --id id -o m")["classes"]
    assert "NA" not in here.ok("fit d.csv --id id --na-is-missing -o m")["classes"]
    LEFT.assign(label=Y.mask(np.arange(120) % 4 == 0, "NA")).to_csv("d.csv")
    assert "NA" in here.ok("fit d.csv --id id --na-is-class -o m")["classes"]


def write_as_r(path, frame, separator):
    quoted = frame.assign(label='"' + frame["label"] + '"').rename(index='"{}"'.format)
    rows = [[f'"{name}"' for name in frame], *quoted.astype(str).reset_index().to_numpy()]
    path.write_text("".join(separator.join(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    "form", ["r.txt", "r.tsv", "d.csv.gz", "d.csv.zst", "d.h5ad", "d.parquet", "np.txt"]
)
def test_published_forms_give_the_plain_files_model(here, form):
    (frame := LEFT.assign(label=Y)).to_csv("plain.csv", index=False)
    path, labels = here.folder / form, ""
    if form.startswith("r."):
        write_as_r(path, frame, " " if form == "r.txt" else "\t")
    elif form == "d.h5ad":
        genes = pd.DataFrame(index=LEFT.columns)
        anndata.AnnData(sparse.csr_matrix(LEFT.to_numpy()), Y.to_frame(), genes).write_h5ad(path)
    elif form == "d.parquet":
        frame.to_parquet(path)
    elif form == "np.txt":
        np.savetxt(path, LEFT, header=" ".join(LEFT))
        labels = "--labels plain.csv"
    else:
        with pa.output_stream(form) as stream:
            stream.write(frame.to_csv(index=False).encode())
    here.ok("fit plain.csv -o plain")
    assert here.ok(f"fit {form} {labels} -o m")["views"]["all"]["columns"] == list(LEFT)
    np.testing.assert_allclose(load("m").predict_proba(LEFT), load("plain").predict_proba(LEFT))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_categories_in_files_are_those_of_python(here, rng, suffix):
    X, y = patients(300, rng)
    frame = X.assign(remark=[f"seen on ward {row}" for row in range(300)], label=y)
    getattr(frame, f"to_{suffix}")(f"d.{suffix}", index=False)
    assert "'remark'" in here.ok(f"fit d.{suffix} -o m")["notes"][0]
    frame.assign(sex=frame["sex"].str.lower().replace("male", "m")).to_csv("new.csv", index=False)
    assert "'m' is no category" in here.ok("predict m new.csv -o out.csv")["notes"][0]
    expected = load("m").assess(X.assign(sex=X["sex"].replace("Male", None)))
    np.testing.assert_allclose(pd.read_csv("out.csv")["score"], expected.score, atol=1e-6)


def test_evaluate_writes_a_page_and_rows(here):
    LEFT.join(RIGHT).assign(label=Y, site=np.arange(120) % 6).to_csv("d.csv")
    line = "evaluate d.csv --id id --group site --view a=gene* --view b=prot* --folds 3"
    summary = here.ok(f"{line} -o study.html --rows out.csv")
    assert summary["accuracy"] == share_right(here) > 0.9
    assert pd.read_csv("out.csv").groupby(np.arange(120) % 6)["fold"].nunique().max() == 1
    assert "certificate" not in (here.folder / "study.html").read_text()


def test_nameless_indexes_join_and_a_lost_id_is_refused(here):
    for name, frame in (("a", LEFT), ("b", RIGHT.sample(frac=1, random_state=0)), ("y", Y[::-1])):
        frame.rename_axis(None).to_csv(f"{name}.csv")
        frame.to_csv(f"id_{name}.csv")
        frame.rename_axis("unit").to_csv(f"unit_{name}.csv")
    for prefix, flags in (("", ""), ("id_", "--id id")):
        here.ok(f"fit {prefix}a.csv {prefix}b.csv --labels {prefix}y.csv {flags} -o m")
        here.ok("predict m a.csv b.csv -o out.csv")
        assert share_right(here) > 0.95
    assert "has no id column 'id'" in here.refused("predict m unit_a.csv unit_b.csv -o x.csv")
    RIGHT.rename(index=str.lower).to_csv("id_b.csv")
    assert "none of the other files' ids" in here.refused("predict m id_a.csv id_b.csv -o x.csv")


def test_an_index_is_no_feature_however_it_was_written(here):
    pd.DataFrame(np.int64(10 * B)).to_csv("a.csv")
    Y.to_csv("y.csv", index=False)
    assert here.ok("fit a.csv --labels y.csv -o m")["views"]["all"]["width"] == 3
    RIGHT.set_axis(pd.Index(list(range(120)), name="__null_dask_index__")).to_parquet(
        "a.parquet", index=True
    )
    assert here.ok("fit a.parquet --labels y.csv -o m")["views"]["all"]["width"] == 3
    RIGHT.set_axis(pd.RangeIndex(7, 127, name="n")).to_parquet("a.parquet")
    here.ok("predict m a.parquet --id n -o out.csv")
    assert pd.read_csv("out.csv")["n"].tolist() == list(range(7, 127))


def test_no_row_is_dropped_or_shifted(here):
    Y.to_csv("y.csv", index=False)
    for name, frame, row in (("a", LEFT, 0), ("b", RIGHT, 119)):
        frame.to_csv(f"{name}.csv", index=False, header=False)
        frame.mask((np.arange(120) == row)[:, None] & frame.notna()).to_csv(
            f"gap_{name}.csv", index=False, header=False
        )
    here.ok("fit a.csv b.csv --labels y.csv -o m")
    assert "empty rows in different places" in here.refused(
        "predict m gap_a.csv gap_b.csv -o x.csv"
    )
    LEFT.assign(label=Y).to_csv("d.csv", header=False)
    here.ok("fit d.csv --id 1 --label 6 -o m")
    half = LEFT.copy()
    half.iloc[0, :], half.iloc[1, 1:] = np.nan, np.nan
    half.to_csv("new.csv", header=False)
    for flags in ("", "--no-header"):
        assert here.ok(f"predict m new.csv {flags} -o out.csv")["rows"] == 120
    RIGHT.set_axis([620, 650, 680], axis=1).to_csv("red.csv", index=False)
    assert "--ignore leek" in here.refused("fit red.csv --labels y.csv --header --ignore leek -o n")
    here.ok("fit red.csv --labels y.csv --header -o m")
    assert here.ok("predict m red.csv -o out.csv")["rows"] == 120


def test_links_are_followed_once_and_never_overwritten(here):
    LEFT.assign(label=Y).to_csv("d.csv")
    here.ok("fit d.csv --id id -o m")
    for folder, rows in (("parts/day=1", slice(60)), ("elsewhere", slice(60, None))):
        (here.folder / folder).mkdir(parents=True)
        LEFT[rows].to_parquet(f"{folder}/0.parquet")
    for link, target in (("day=2", "../elsewhere"), ("day=3", "day=1"), ("loop", ".")):
        (here.folder / "parts" / link).symlink_to(target)
    assert here.ok("predict m parts -o out.csv")["rows"] == 120
    assert "also an input" in here.refused("predict m parts -o elsewhere/0.parquet")
    (here.folder / "parts" / "_delta_log").mkdir()
    assert "Delta Lake" in here.refused("predict m parts -o x.csv")


def test_a_label_prints_to_any_terminal(here):
    LEFT.assign(label=Y.replace("her2", "走")).to_csv("d.csv")
    command = [sys.executable, "-m", "demur", "fit", "d.csv", "--id", "id", "-o", "m"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert (done.returncode, b"\\u8d70" in done.stdout) == (0, True)


def test_a_compressed_file_is_held_to_the_limits_as_it_unpacks(here, monkeypatch):
    monkeypatch.setattr("demur._files.limits.MAX_CELLS", 10_000)
    (here.folder / "d.csv.gz").write_bytes(gzip.compress(b"a,b,label\n" + b"1,2,x\n" * 100_000))
    assert "the limit is 10,000" in here.refused("fit d.csv.gz -o m")
    (here.folder / "d.csv.gz").write_bytes(gzip.compress(b"a,b,label\n" * 9)[:-12])
    assert "damaged" in here.refused("fit d.csv.gz -o m")
