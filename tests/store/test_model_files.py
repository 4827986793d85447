import json

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

from demur import MultiViewClassifier, load, save
from demur._store import container
from demur._store.codec import Codec
from tests.stored_models import FIXTURES, KINDS, results

VERSIONS = [FIXTURES / f"format-{n}" for n in range(1, container.FORMAT_VERSION + 1)]


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_model_gives_the_same_results_and_certificate(tmp_path, kind):
    model, X = KINDS[kind]()
    save(model, tmp_path / "m")
    loaded = load(str(tmp_path / "m"))
    np.testing.assert_equal(results(loaded, X), results(model, X))
    assert getattr(loaded, "certificate_", None) == getattr(model, "certificate_", None)
    assert repr(clone(loaded)).count("(") == repr(model).count("(")
    with safe_open(tmp_path / "m", "numpy") as file:
        assert list(file.metadata()) == ["demur"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_files_of_every_format_version_still_open(folder, kind):
    stored = dict(np.load(folder / f"{kind}.npz"))
    found = results(load(folder / f"{kind}.demur"), stored.pop("X"))
    for name, expected in stored.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, atol=2e-3, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], expected, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "line", "model", "data"),
    [
        ("command", "predict", "model.demur", "new.csv"),
        ("images", "images triage", "model", "new"),
        ("backbones", "images triage", "model", "new"),
    ],
)
@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_the_command_lines_models_still_open(demur, folder, kind, line, model, data):
    demur.ok(f"{line} -o out.csv", folder / kind / model, folder / kind / data)
    found, expected = (
        pd.read_csv(p) for p in (demur.folder / "out.csv", folder / kind / "expected.csv")
    )
    pd.testing.assert_frame_equal(found[list(expected)], expected, atol=2e-3)


def test_arrays_keep_their_values_whatever_their_strides(tmp_path):
    grid, codec = np.arange(24.0).reshape(4, 6), Codec()
    values = [grid.T, grid[::2, 1::2], grid[::-1], np.array(3), np.empty((0, 2)), grid > 5, -np.inf]
    container.write_container(tmp_path / "m", codec.encode(values), codec.arrays)
    np.testing.assert_equal(load(tmp_path / "m"), values)


def test_any_changed_byte_or_lost_tail_is_noticed(tmp_path, rng):
    whole, path = (VERSIONS[0] / "reference-pool.demur").read_bytes(), tmp_path / "m"
    for position in rng.integers(len(whole), size=150):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(ValueError, match="is damaged"):
            load(path)
    for size in (0, 5, 300, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="is damaged"):
            load(path)


def test_foreign_and_newer_files(tmp_path):
    save_file({"weight": np.ones(3)}, path := tmp_path / "m")
    with pytest.raises(ValueError, match="not a demur model file"):
        load(path)
    save_file({}, path, {"demur": json.dumps({"format": 99})})
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade demur"):
        load(path)
    container.write_container(path, {"Path": {}}, {})
    with pytest.raises(ValueError, match="no demur model"):
        load(path)


def test_custom_head_is_refused_and_the_old_file_stays(tmp_path, sensors):
    (path := tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match="holds a GaussianNB, which a model file cannot store"):
        save(MultiViewClassifier(head=GaussianNB()).fit(*sensors.draw(100)), path)
    assert path.read_text() == "old"
