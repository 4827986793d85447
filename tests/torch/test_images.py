import shutil

import numpy as np
import pytest
from PIL import Image

from demur import load
from demur._data.images.pixels import read_pixels
from demur.torch._images import model as image_model
from tests.stored_models import write_backbones, write_stripes

TRAIN = "images train train --members 2 --epochs 8 --max-error 0.2"


@pytest.fixture
def stripes(demur):
    write_stripes(demur.folder / "train", 50)
    write_stripes(demur.folder / "new", 10, seed=1)


def share_right(demur):
    rows = [row for row in demur.read("out.csv") if "/" in row["file"]]
    return np.mean([row["file"].split("/")[0] == row["label"] for row in rows])


def test_every_form_of_one_image_reads_alike(tmp_path, rng):
    grey = rng.integers(255, size=(12, 20), dtype=np.uint8)
    grey[0, :4] = 255
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    image.save(tmp_path / "grey.png")
    image.convert("RGB").save(tmp_path / "rgb.bmp")
    image.convert("P").save(tmp_path / "palette.gif")
    image.convert("CMYK").save(tmp_path / "cmyk.tif")
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    hidden = np.where(grey == 255, 0, grey)
    Image.fromarray(np.dstack([hidden] * 3 + [np.uint8(grey < 255) * 255])).save(
        tmp_path / "rgba.png"
    )
    for name in ("deep.png", "deep.tif"):
        Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / name)
    Image.fromarray(grey.astype(np.float32) / 255).save(tmp_path / "float.tif")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(
            read_pixels(path, 8), read_pixels(grey, 8), atol=1, err_msg=path.name
        )


def test_train_then_triage_names_and_refers_what_it_cannot_read(demur, stripes):
    new = demur.folder / "new"
    (demur.folder / "train" / ".DS_Store").write_text("x")
    (demur.folder / "train" / "down" / "cut.png").write_text("x")
    (demur.folder / "train" / "across").rename(demur.folder / "elsewhere")
    (demur.folder / "train" / "across").symlink_to(demur.folder / "elsewhere")
    summary = demur.ok(f"{TRAIN} -o model")
    assert summary["certificate"]["rows"] == 30
    assert "down/cut.png is left out" in summary["notes"][0]
    Image.open(new / "down" / "0.png").resize((90, 40)).save(new / "down" / "wide.JPG")
    (new / "<b>cut.png").write_bytes((new / "down" / "0.png").read_bytes()[:90])
    for stray in (".DS_Store", "Thumbs.db", "notes.txt"):
        (new / stray).write_text("x")
    summary = demur.ok("images triage model new -o out.csv")
    first, *rest = demur.read("out.csv")
    assert list(first.values())[:4] == ["<b>cut.png", "", "", "False"]
    assert "truncated" in first["problem"]
    assert (len(rest), summary["rows"], share_right(demur)) == (21, 22, 1)
    assert "&lt;b&gt;cut.png" in (demur.folder / "out.html").read_text()

    demur.ok(f"{TRAIN} -o model --max-error 0.001")
    assert demur.ok("images triage model new -o out.csv")["accepted"] == 0
    assert (demur.folder / "out.html").read_text().count("data:image/png") == 21


def test_interrupted_training_resumes_to_the_same_members(demur, stripes, monkeypatch):
    train_member, started = image_model.train_member, []

    def interrupted_once(architecture, number, *rest):
        started.append(number)
        if started == [0, 1]:
            raise KeyboardInterrupt
        return train_member(architecture, number, *rest)

    monkeypatch.setattr(image_model, "train_member", interrupted_once)
    assert demur.run(f"{TRAIN} -o resumed").exit_code == 130
    assert "no finished image model" in demur.refused("images triage resumed new -o out.csv")
    assert demur.ok(f"{TRAIN} -o resumed")["resumed"] == 1
    assert started == [0, 1, 1]
    demur.ok(f"{TRAIN} -o straight")
    first, resumed, straight = (
        load(demur.folder / f"{name}.demur").weights
        for name in ("resumed/member-1", "resumed/member-2", "straight/member-2")
    )
    np.testing.assert_equal(resumed, straight)
    assert not np.allclose(first["1.weight"], resumed["1.weight"], atol=0.05)
    assert "other images or settings (epochs)" in demur.refused(f"{TRAIN} --epochs 3 -o resumed")


def test_own_folder_to_certify_on(demur, stripes):
    assert demur.ok(f"{TRAIN} --certify-on new -o model")["certificate"]["rows"] == 20


def test_medmnist_archive(demur, rng):
    arrays = {}
    for split, size in (("train", 80), ("val", 30), ("test", 20)):
        labels = arrays[f"{split}_labels"] = rng.integers(2, size=(size, 1))
        images = arrays[f"{split}_images"] = rng.integers(
            150, size=(size, 16, 16, 3), dtype=np.uint8
        )
        images[labels[:, 0] == 1, ..., 2] += 100
    arrays["val_images"][0] = arrays["train_images"][0]
    np.savez(demur.folder / "set.npz", **arrays)
    summary = demur.ok("images train set.npz --members 1 --epochs 10 --max-error 0.2 -o model")
    assert summary["certificate"]["rows"] == 29
    demur.ok("images triage model set.npz -o out.csv")
    assert demur.column("out.csv", "label") == labels[:, 0].astype(str).tolist()
    assert "Errors by true class" in (demur.folder / "out.html").read_text()


@pytest.mark.parametrize("mode", ["--freeze", "--fine-tune"])
def test_backbones_from_local_folders_are_kept_with_the_model(demur, stripes, mode):
    write_backbones(demur.folder)
    demur.ok(f"{TRAIN} --epochs 25 --backbone conv --backbone vit --size 28 {mode} -o model")
    for name in ("conv", "vit"):
        shutil.rmtree(demur.folder / name)
    demur.ok("images triage model new -o out.csv")
    assert share_right(demur) >= 0.9


def test_bad_folders(demur, stripes):
    assert "in no class's sub-folder" in demur.refused("images train train/down -o model")
    assert "inside the input" in demur.refused("images train train -o train/model")
    shutil.rmtree(demur.folder / "train" / "down")
    assert "has one class" in demur.refused("images train train -o model")
