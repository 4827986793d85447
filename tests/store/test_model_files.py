import json
import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

from demur import Monitor, MultiViewClassifier, load, save
from demur._store import container
from demur._store.codec import Codec
from tests.command import served
from tests.samples import Sensors, take
from tests.stored_models import FIXTURES, kinds_of, requests_of, results, stored_names

VERSIONS = sorted(FIXTURES.glob("format-*"))  # a version gets its fixtures when it is released
LATEST = kinds_of(container.FORMAT_VERSION)
STORED = [(folder, kind) for n, folder in enumerate(VERSIONS, 1) for kind in kinds_of(n)]
NEED_TORCH = {"views-evidential", "images", "backbones", "sentences", "photos"}


def skip_without_torch(kind):
    if kind in NEED_TORCH and not find_spec("torch"):
        pytest.skip("a plain install has no torch")


def on_the_scale_of(folder, found, model):
    """Until format 5, the uncertainty of views was reported as if the evidence were e / K."""
    if "uncertainty" not in found or folder not in VERSIONS[:4]:
        return found
    model = load(model)
    n_classes = len(getattr(model, "model", model).classes_)
    found["uncertainty"] = 1 / (1 + (1 / found["uncertainty"] - 1) / n_classes)
    return found


@pytest.mark.parametrize("kind", LATEST)
def test_loaded_model_gives_the_same_results_and_certificate(tmp_path, kind):
    skip_without_torch(kind)
    model, X = LATEST[kind]()
    save(model, tmp_path / "m")
    loaded = load(str(tmp_path / "m"))
    np.testing.assert_equal(results(loaded, X), results(model, X))
    assert getattr(loaded, "certificate_", None) == getattr(model, "certificate_", None)
    if hasattr(model, "get_params"):
        assert repr(clone(loaded)).count("(") == repr(model).count("(")
    with safe_open(tmp_path / "m", "numpy") as file:
        assert list(file.metadata()) == ["demur"]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(("folder", "kind"), STORED, ids=lambda part: getattr(part, "name", part))
def test_files_of_every_format_version_still_open(folder, kind, saved_again, tmp_path):
    skip_without_torch(kind)
    stored, path = dict(np.load(folder / f"{kind}.npz")), folder / f"{kind}.demur"
    if saved_again:
        save(load(path), path := tmp_path / "m")
    found = on_the_scale_of(folder, results(load(path), stored.pop("X")), path)
    if (folder.name, kind) == ("format-2", "reference-auto"):  # a cascade, so it is tested anew
        assert (found["certificate"] <= stored.pop("certificate")).all()
    if (folder.name, kind) == ("format-3", "adaptive-gate"):  # it steers by a learnt risk now
        assert (found["accepted"] == stored["accepted"]).mean() > 0.9
        stored = {"id": stored["id"]}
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
    skip_without_torch(kind)
    demur.ok(f"{line} -o out.csv", folder / kind / model, folder / kind / data)
    found, expected = (
        pd.read_csv(p) for p in (demur.folder / "out.csv", folder / kind / "expected.csv")
    )
    found = on_the_scale_of(folder, found, folder / kind / model)
    pd.testing.assert_frame_equal(found[list(expected)], expected, atol=2e-3)


@pytest.mark.parametrize("kind", ["records", "sentences", "fleet"])
@pytest.mark.parametrize("folder", VERSIONS[2:], ids=lambda folder: folder.name)
def test_records_and_an_adapting_fleet_still_open(demur, folder, kind):
    skip_without_torch(kind)
    shutil.copytree(folder / kind, demur.folder, dirs_exist_ok=True)
    demur.ok("predict model.demur new.csv -o out.csv" + " --state fleet.state" * (kind == "fleet"))
    found, expected = (pd.read_csv(demur.folder / name) for name in ("out.csv", "expected.csv"))
    model = "fleet.state" if kind == "fleet" else "model.demur"
    found = on_the_scale_of(folder, found, demur.folder / model)
    exact = [name for name in expected if not name.startswith(("pvalue", "likeliest", "who_said"))]
    if (folder.name, kind) == ("format-3", "fleet"):  # it steers by a learnt risk now
        assert found.accepted.mean() >= 0.5
        exact = [name for name in exact if name not in ("accepted", "why_referred", "audit")]
    pd.testing.assert_frame_equal(found[exact], expected[exact], atol=0.01)
    if kind == "fleet":
        status = demur.ok("status fleet.state")
        assert (status["rows"], status["labels"]) == (450, 430)
        assert list(status["quarantined_by_device"]) == ["b"]
        assert len(load(demur.folder / "fleet.state").model.classes_) == 3


@pytest.mark.parametrize("folder", VERSIONS[3:], ids=lambda folder: folder.name)
def test_a_model_of_photos_still_opens(demur, folder):
    skip_without_torch("photos")
    shutil.copytree(folder / "photos", demur.folder, dirs_exist_ok=True)
    demur.ok("predict model.demur new.csv -o out.csv")
    found, expected = (pd.read_csv(demur.folder / name) for name in ("out.csv", "expected.csv"))
    names = ["label", "confidence", "accepted"]
    pd.testing.assert_frame_equal(found[names], expected[names], atol=0.01)


@pytest.mark.parametrize("name", ["review", "held"])
@pytest.mark.parametrize("folder", VERSIONS[3:], ids=lambda folder: folder.name)
def test_states_that_people_worked_on_open_whole_and_go_on(demur, folder, name):
    shutil.copytree(folder / "desks", demur.folder, dirs_exist_ok=True)
    demur.ok(f"export {name}.state -o out.csv")
    found, expected = (pd.read_csv(demur.folder / file) for file in ("out.csv", f"{name}.csv"))
    pd.testing.assert_frame_equal(found[list(expected)], expected)
    assert (found.labelled_by == "reviewer").sum() == 10
    assert (demur.ok(f"status {name}.state")["held"] > 0) == (name == "held")
    demur.ok(f"label {name}.state truth.csv")
    status = demur.ok(f"status {name}.state")
    assert (status["labels"], status["waiting"], status["held"]) == (900, 0, 0)
    assert name == "held" or status["review"]["met"]


@pytest.mark.parametrize("folder", VERSIONS[4:], ids=lambda folder: folder.name)
def test_a_finished_review_keeps_its_votes_and_its_promises(demur, folder):
    shutil.copytree(folder / "desks", demur.folder, dirs_exist_ok=True)
    review = demur.ok("export votes.state -o out.csv")["review"]
    found, expected = (pd.read_csv(demur.folder / file) for file in ("out.csv", "votes.csv"))
    pd.testing.assert_frame_equal(found[list(expected)], expected)
    assert (review["agree"], [target["met"] for target in review["targets"]]) == (2, [True, True])
    assert found.votes.count() >= review["labelled"] > 0


def test_an_old_adaptive_gate_goes_on_with_its_balance_and_its_waiting_audits():
    gate = load(VERSIONS[2] / "adaptive-gate.demur")
    balance = gate._policy.balance
    waiting = list(gate._remembered["waiting"])
    assert (gate.accepted_, balance.waiting, round(balance.charges, 2)) == (130, 11, 15.08)
    assert len(waiting) == balance.waiting
    assert balance.max_waiting == 50
    assert gate.whole_allowance_ > 300  # for as many audits as could wait then
    most = gate.most_wrong_
    assert gate.update(waiting, [True] * len(waiting)).most_wrong_ < most
    assert (balance.waiting, balance.waiting_charges) == (0, 0)


@pytest.mark.parametrize("kind", ["cascade", "two-misses", "shared-columns"])
def test_a_stored_false_certificate_is_tested_anew(kind, recwarn):
    stored = np.load(path := VERSIONS[1] / "false" / f"{kind}.npz")
    model, y = load(path.with_suffix(".demur")), stored["y"]
    result = model.assess(stored["X"])
    np.testing.assert_array_equal(result.label, stored["label"])
    np.testing.assert_allclose(result.score, stored["score"], atol=2e-3)
    before, now = ((result.label != y)[rows] for rows in (stored["accepted"], result.accepted))
    assert before.mean() > model.certificate_.bound or kind == "shared-columns"
    assert now.sum() <= model.certificate_.bound * len(now)
    assert not (kind == "shared-columns" and len(now))  # it is false only under a corrupt view
    assert result.accepted.any() or "certify again" in str(recwarn[0].message)


def test_the_schema_does_not_change_unless_the_version_does():
    is_released = stored_names() == json.loads((VERSIONS[-1] / "schema.json").read_text())
    assert len(VERSIONS) + (not is_released) == container.FORMAT_VERSION


def test_fixtures_hold_every_kind_of_part():
    files = [
        path for path in VERSIONS[-1].rglob("*") if path.suffix in (".demur", ".sqlite", ".state")
    ]
    content = b"".join(path.read_bytes() for path in files)
    kinds = json.loads((VERSIONS[-1] / "schema.json").read_text())
    lacking = {kind for kind in kinds if f'{{\\"{kind}\\": {{'.encode() not in content}
    assert lacking == {"Reading", "ViewReading"}  # which only upgrades from format 1 make


def test_a_format_1_model_can_be_certified_again_and_says_what_it_lacks():
    model, source = load(VERSIONS[0] / "views-uncertainty.demur"), Sensors((2, 3, 2), separation=4)
    with pytest.raises(ValueError, match="fit again"):
        Monitor(model)
    source.draw(200)
    (X, y), names = source.draw(200), np.array(list("abc"))
    with pytest.warns(UserWarning, match="no shortlist: certify again"):
        assert model.assess(take(X, slice(3))).shortlist is None
    assert model.certify(X, names[y], max_error=0.1).assess(X).shortlist.any(axis=1).all()
    with pytest.raises(ValueError, match="certify again"):
        load(VERSIONS[0] / "reference-dmr.demur").assess([None, np.eye(4), np.eye(4)])


@pytest.mark.parametrize("folder", VERSIONS[1:], ids=lambda folder: folder.name)
def test_state_files_still_open(demur, folder):
    shutil.copytree(folder / "state", demur.folder, dirs_exist_ok=True)
    demur.ok("predict model.demur new.csv -o out.csv --state stream.demur")
    found, expected = (pd.read_csv(demur.folder / name) for name in ("out.csv", "expected.csv"))
    found = on_the_scale_of(folder, found, demur.folder / "model.demur")
    pd.testing.assert_frame_equal(found[list(expected)], expected, atol=2e-3)
    model = load(demur.folder / "model.demur")
    with served(model, demur.folder / "serve.sqlite") as service:
        status = service.status()
        answer = service.assess({"rows": requests_of(demur.folder / "new.csv")})
    assert (status["rows"], status["labels"], status["audit"]["broken"]) == (230, 60, True)
    assert status["quarantined"] == {"gyro": ["gyro_0"]}
    np.testing.assert_allclose(
        [row["score"] for row in answer["decisions"]], expected["score"], atol=2e-3
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "has or lacks the field 'levels'"),
        ({"levels": [], "more": 1}, "has or lacks the field 'more'"),
        ({"levels": [3]}, "the levels of its Categories is a list"),
    ],
)
def test_loading_checks_the_fields(tmp_path, fields, message):
    container.write_container(tmp_path / "m", {"Categories": fields}, {})
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m")


def test_deeply_nested_json_is_no_model(tmp_path):
    save_file({}, tmp_path / "m", {"demur": "[" * 100_000})
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path / "m")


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
