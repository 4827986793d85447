"""One value in several spellings, empty cells, and what other tools write."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from demur import ModelReference, Monitor, MultiViewClassifier, load
from demur._core.spelling import classes_named_by, ids_as_in, matched
from tests.command import served
from tests.samples import Sensors, model_probabilities

(OUTPUT,), Y = model_probabilities(900, n_models=1, n_classes=3)
NAMES = np.array(["sit", "walk", "run"])
CLEAN = ModelReference().certify([OUTPUT], Y, max_error=0.05).certificate_.accepted


@pytest.mark.parametrize(
    ("known", "texts", "places"),
    [
        ([False, True], ["1", "1.0", "TRUE", "0", "2"], [1, 1, 1, 0, None]),
        ([0.0, 1.0], ["True", "0", "1,0"], [1, 0, 1]),
        (["1", "True", "7"], ["true", "1.0", "007"], [1, 0, None]),
        (["Cat", "cat"], ["cat", "CAT"], [1, None]),
    ],
)
def test_the_closest_spelling_wins_and_a_tie_is_no_match(known, texts, places):
    assert list(map(matched(texts, known).get, texts)) == places


@pytest.mark.parametrize(
    ("columns", "classes", "places"),
    [
        (["prob_sit", "prob_stand"], ["stand", "sit"], [1, 0]),
        (["P(sit)", "P(run)"], ["run", "sit"], [1, 0]),
        (["not_ill_p", "ill_p"], ["ill", "not_ill"], [1, 0]),
        (["class10", "class11"], [11, 10], [1, 0]),
        (["p_-1", "p_-2"], [-2, -1], [1, 0]),
        (["prob_sit"], ["sit", "run"], [0]),
        (["model_0"], [0, 1], [None]),
    ],
)
def test_a_class_is_found_in_a_columns_name(columns, classes, places):
    assert classes_named_by(columns, classes) == places


def test_ids_are_respelt_only_where_that_is_sure():
    ids = np.array(["1.0", "2.0", "2", "3.0", "04.0", "A"], dtype=object)
    known = {"1", "2", "3", "3.0", "04", "a"}
    assert ids_as_in(ids, known).tolist() == ["1", "2.0", "2", "3.0", "04.0", "A"]


def test_names_win_over_position_and_float_ids_join(demur):
    table = pd.DataFrame(OUTPUT, columns=[f"prob_{name}" for name in NAMES]).rename_axis("id")
    table.to_csv(demur.folder / "main.csv")
    pd.DataFrame({"id": np.arange(900.0), "y": NAMES[Y]})[::-1].to_csv(
        demur.folder / "y.csv", index=False
    )
    line = "reference main.csv --labels y.csv --id id --max-error 0.05 -o"
    for flag in ("", "--classes run,sit,walk"):
        assert demur.ok(f"{line} m {flag}")["certificate"]["accepted"] == CLEAN
    assert "its name says 'sit'" in demur.refused(f"{line} x --classes lie,sit,run")
    table.set_axis(NAMES, axis=1).iloc[:, ::-1].to_csv(demur.folder / "new.csv")
    assert demur.ok("predict m new.csv -o out.csv --state s")["accepted"] == CLEAN
    assert demur.ok("label s y.csv")["recorded"] == 900
    assert demur.ok("audit m out.csv --labels y.csv")["promises"][0]["labels"] == CLEAN
    for model in (ModelReference(), ModelReference(classes=NAMES[::-1])):
        assert model.certify([table], NAMES[Y], max_error=0.05).certificate_.accepted == CLEAN


@pytest.mark.parametrize("truth", ["label", "state"])
def test_a_log_of_labels_and_confidences_goes_through_every_door(demur, truth):
    log = pd.DataFrame(
        {"id": range(900), "label": NAMES[OUTPUT.argmax(axis=1)], "confidence": OUTPUT.max(axis=1)}
    )
    log.to_csv(demur.folder / "log.csv", index=False)
    log.assign(label=log["label"].str.upper() + "!").to_parquet(demur.folder / "today.parquet")
    pd.DataFrame({"id": range(900), truth: NAMES[Y]}).to_csv(demur.folder / "y.csv", index=False)
    line = "reference log.csv --id id --max-error 0.05 -o m"
    assert "the model's own labels" in demur.refused(line)
    assert demur.ok(f"{line} --labels y.csv")["certificate"]["accepted"] == CLEAN
    assert demur.ok("predict m today.parquet -o out.csv")["accepted"] == CLEAN
    assert "no label column" in demur.refused("certify m log.csv --max-error 0.05 -o x")
    assert "audit" not in demur.ok("report m log.csv -o r.html")
    assert demur.ok("audit m out.csv --labels y.csv")["promises"][0]["labels"] == CLEAN
    in_python = ModelReference().certify(log, NAMES[Y], max_error=0.05)
    for number, model in enumerate((load(demur.folder / "m"), in_python)):
        assert model.assess(log).accepted.sum() == CLEAN
        with served(model, demur.folder / f"s{number}") as service:
            rows = [*log.to_dict("records"), {"id": "x", "label": "sit", "confidence": None}]
            assert (
                sum(own["accepted"] for own in service.assess({"rows": rows})["decisions"]) == CLEAN
            )
    with pytest.raises(ValueError, match="not between 0 and 1"):
        in_python.assess(log.assign(confidence=97))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("digits", [2, 4])
def test_rounded_probabilities_are_no_copies_but_copies_are(digits):
    outputs, y = model_probabilities(2000, n_models=1, n_classes=2)
    for given in (outputs.round(digits), y), (np.tile(outputs, (1, 2, 1)), np.tile(y, 2)):
        assert ModelReference().certify(*given, max_error=0.1).certificate_.rows == 2000


def test_one_whole_number_is_no_fingerprint_and_zeroed_rows_are_referred(rng):
    age = rng.integers(18, 88, size=(1200, 1))
    y = age[:, 0] + 3.5 * rng.normal(size=1200) > 53
    model = MultiViewClassifier(head="kernel").fit(age[:600], y[:600])
    assert model.certify(age[600:], 1 * y[600:], max_error=0.1).certificate_.accepted > 500
    x = rng.normal(size=(1200, 6)) + y[:, None] - 0.5
    model.fit(x[:600], y[:600]).certify(x[600:], y[600:], max_error=0.3)
    assert model.assess(np.zeros((1, 6))).why_referred[0] == "implausible"
    assert model.certificate_.accepted > 570


def test_empty_and_constant_columns_are_named_and_none_is_a_count(demur, rng):
    (x, _), y = Sensors(widths=(2, 2)).draw(200)
    table = pd.DataFrame({"a_1": x[:, 0], "a_2": x[:, 1], "a_note": None, "t_1": 20.0, "y": y})
    table["a_falls"] = np.array(["None", "1", "2", "3", "4+"])[rng.integers(5, size=200)]
    table.to_csv(demur.folder / "d.csv", index=False)
    said = demur.run("fit d.csv --label y --head kernel -o m").output
    for words in (
        "'a_note' is empty",
        "view 't' is left out",
        "before the first _",
        "--view NAME=GLOB",
    ):
        assert words in said
    table.assign(a_note="loose strap").to_csv(demur.folder / "e.csv", index=False)
    demur.ok("predict m d.csv -o first.csv")
    demur.ok("predict m e.csv -o second.csv")
    assert demur.read("first.csv") == demur.read("second.csv")
    model = load(demur.folder / "m")
    weights = Monitor(model).assess(table.assign(a_note="x")).view_weight[:, 0]
    assert np.median(weights[table["a_falls"] == "None"]) == 1


def test_sparse_files_layers_and_null_folders_are_read(demur):
    (x, _), y = Sensors(widths=(4, 2)).draw(120)
    demur.write("y.csv", [["y"], *y[:, None]])
    sparse.save_npz(demur.folder / "x.npz", sparse.coo_array(x))
    with pd.option_context("future.infer_string", False):
        frames = pd.DataFrame(index=list(map(str, range(120)))), pd.DataFrame(index=list("abcd"))
        pytest.importorskip("anndata").AnnData(
            None, *frames, layers={"counts": x, "logs": x}
        ).write_h5ad(demur.folder / "x.h5ad")
    assert "x.h5ad:counts" in demur.refused("fit x.h5ad --labels y.csv -o m")
    for name in ("x.npz", "x.h5ad:logs"):
        demur.ok(f"fit {name} --labels y.csv --head kernel -o m")
        assert (load(demur.folder / "m").predict(x) == y.astype(str)).mean() > 0.9
    table = pd.DataFrame(x, columns=list("abcd")).assign(y=pd.array([*[None] * 5, *y[5:]], "Int64"))
    table.to_parquet(demur.folder / "parts", partition_cols=["y"])
    assert demur.ok("fit parts --label y --head kernel -o m")["classes"] == ["0", "1", "2"]


def test_a_certificate_that_failed_says_so_first_and_many_classes_fit_a_screen():
    outputs, y = model_probabilities(900, n_models=1, n_classes=77)
    with pytest.warns(UserWarning, match="Cannot certify"):
        failed = ModelReference().certify(outputs, y, max_error=0.01, by_class=True).certificate_
    assert "Cannot certify" in str(failed).splitlines()[0]
    for certificate in (failed, ModelReference().certify(outputs, y, max_error=0.5).certificate_):
        assert len(str(certificate).splitlines()) < 22
