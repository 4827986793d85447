import zipfile

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference
from tests.samples import model_logits, model_probabilities

CLASSES = np.array(["cat", "dog", "NA", "10"])
OUTPUTS, Y = model_probabilities(900)
EXPECTED = ModelReference().certify(OUTPUTS, Y, max_error=0.05).assess(OUTPUTS)


def assert_expected(demur, labels="0123"):
    assert demur.column("out.csv", "label") == [labels[k] for k in EXPECTED.label]
    np.testing.assert_allclose(np.float64(demur.column("out.csv", "score")), EXPECTED.score)
    assert demur.column("out.csv", "accepted") == EXPECTED.accepted.astype(str).tolist()


@pytest.mark.parametrize(
    "files", ["a.npy b.npy c.npy", "all.npy", "all.npz", "apart.npz", "a.csv b.csv c.npy"]
)
def test_arrays_in_any_form(demur, files):
    for name, output in zip("abc", OUTPUTS, strict=True):
        np.save(demur.folder / name, output)
    np.savetxt(demur.folder / "a.csv", OUTPUTS[0], delimiter=",")
    pd.DataFrame(OUTPUTS[1]).to_csv(demur.folder / "b.csv")
    np.save(demur.folder / "all", OUTPUTS)
    np.savez(demur.folder / "all", probs=OUTPUTS, labels=Y, logits=OUTPUTS * 0, models=list("xyz"))
    np.savez(demur.folder / "apart", *OUTPUTS)
    demur.write("y.csv", Y[:, None])
    labels = "" if files == "all.npz" else "--labels y.csv"
    summary = demur.ok(f"reference {files} {labels} --max-error 0.05 -o m")
    assert summary["certificate"]["accepted"] == EXPECTED.accepted.sum() > 0
    demur.ok(f"predict m {files} -o out.csv")
    assert_expected(demur)


def test_columns_align_by_name_and_rows_by_id(demur, rng):
    ids = {"case": [f"{row:04}" for row in range(900)]}
    main, second, third = (
        pd.DataFrame(ids | dict(zip(CLASSES, p.T, strict=True))) for p in OUTPUTS
    )
    main.to_csv(demur.folder / "main.csv", index=False)
    second.iloc[rng.permutation(900), ::-1].to_parquet(demur.folder / "second.parquet")
    third = third.rename(columns=str.upper).iloc[::-1]
    third.to_csv(demur.folder / "third.csv", index=False, sep=";", decimal=",")
    pd.DataFrame(ids | {"truth": CLASSES[Y]})[::-1].to_csv(demur.folder / "y.csv", index=False)
    line = "reference main.csv second.parquet third.csv --labels y.csv --id case --max-error 0.05"
    assert demur.ok(f"{line} -o m")["classes"] == CLASSES.tolist()
    demur.ok("predict m main.csv third.csv second.parquet -o out.csv")
    assert_expected(demur, CLASSES)
    assert demur.column("out.csv", "case") == ids["case"]
    assert "needs the outputs of 3 models" in demur.refused("predict m main.csv -o x.csv")
    third[1:].to_csv(demur.folder / "third.csv", index=False)
    assert "third.csv lacks 1 of 900 ids, such as '0899'" in demur.ok(f"{line} -o x")["notes"][0]


def test_logits_classes_and_a_fitted_method(demur):
    logits, y = model_logits(1000)
    np.save(demur.folder / "all", logits)
    demur.write("y.csv", [["truth"], *CLASSES[y][:, None]])
    line = "reference all.npy --labels y.csv --max-error 0.1 -o m"
    assert "with --classes" in demur.refused(line)
    line += " --classes cat,dog,NA,10"
    assert "model 'all1', data row 1:" in (message := demur.refused(line))
    assert "--logits" in message
    summary = demur.ok(f"{line} --logits --method pool --main all2")
    assert summary["certificate"]["rows"] == 700
    demur.ok("predict m all.npy -o out.csv")
    assert demur.column("out.csv", "label") == CLASSES[logits[1].argmax(axis=1)].tolist()


def test_lone_column_named_after_a_class_is_that_class(demur):
    outputs, y = model_probabilities(400, n_classes=2)
    names = np.array(["well", "ill"])
    for name, output in zip("ab", outputs, strict=False):
        demur.write(f"{name}.csv", [["ill"], *output[:, 1:]])
    demur.write("y.csv", names[y][:, None])
    demur.ok("reference a.csv b.csv --labels y.csv --max-error 0.1 -o m")
    demur.ok("predict m a.csv b.csv -o out.csv")
    assert demur.column("out.csv", "label") == names[outputs[0].argmax(axis=1)].tolist()
    demur.write("b.csv", [["well"], *outputs[1, :, :1]])
    assert "b.csv" in demur.refused("predict m a.csv b.csv -o x.csv")
    assert "b.csv" in demur.refused("reference a.csv b.csv --labels y.csv --max-error 0.1 -o x")


def test_false_claims_and_pickles_are_refused(demur):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 1000)}
    with (
        zipfile.ZipFile(demur.folder / "huge.npz", "w") as archive,
        archive.open("probs.npy", "w") as f,
    ):
        np.lib.format.write_array_header_1_0(f, header)
    with (demur.folder / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    np.savez(demur.folder / "objects", probs=np.array([{}, {}]))
    (demur.folder / "text.npz").write_text("not an archive")
    assert "the limit is 1,000,000,000" in demur.refused("reference huge.npz --max-error 0.1 -o m")
    for name in ("huge.npy", "objects.npz", "text.npz"):
        assert f"{name} is not a NumPy file" in demur.refused(
            f"reference {name} --max-error 0.1 -o m"
        )
