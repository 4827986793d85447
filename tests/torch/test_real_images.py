"""Images and backbones as they really come, and a team's own model."""

import json
import re
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, TiffImagePlugin
from safetensors.numpy import load_file, save_file
from scipy import ndimage

from demur._data.images.backbones import (
    Backbone,
    BackboneFeatures,
    fetch_backbone,
    set_weights,
    weights_of,
)
from demur._data.images.pixels import read_pixels
from demur.torch import evidential_loss
from demur.torch._images.twins import twin_groups
from tests.stored_models import write_stripes

TRAIN = "images train train --members 2 --epochs 8 --max-error 0.2"
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
VISION = SMALL | {"image_size": 16, "patch_size": 8}
IMAGES = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def test_own_model_keeps_its_labels_and_odd_images_are_referred(demur, rng):
    for name, count, seed in (("train/train", 40, 0), ("train/val", 25, 1), ("new", 5, 2)):
        write_stripes(demur.folder / name, count, seed)
    Image.new("L", (16, 16), 200).save(demur.folder / "new" / "down" / "blank.png")
    noise = rng.integers(2, size=(16, 16, 3), dtype=np.uint8) * 255
    Image.fromarray(noise).save(demur.folder / "new" / "down" / "noise.png")

    def write_outputs(folder):
        files = sorted((demur.folder / folder).rglob("*.png"))
        sure = [(0.9 + 0.09 * rng.random()) for _ in files]
        down = [s if f.parent.name == "down" else 1 - s for f, s in zip(files, sure, strict=True)]
        rows = [[str(f), p, 1 - p] for f, p in zip(files, down, strict=True)]
        demur.write("main.csv", [["file", "down", "across"], *rows])
        return rows

    write_outputs("train/val")
    assert "--certify-on" in demur.refused(f"{TRAIN} --main-outputs main.csv -o model")
    summary = demur.ok(f"{TRAIN} --main-outputs main.csv --certify-on train -o model")
    assert (summary["classes"], summary["certificate"]["rows"]) == (["across", "down"], 50)
    assert "certified with --main-outputs" in demur.refused("images triage model new -o x.csv")
    line = "images triage model new --main-outputs main.csv -o out.csv"
    assert "new/across/0.png'." in demur.refused(line)
    first, *rest = write_outputs("new")
    demur.write("main.csv", [["file", "down", "across"], [first[0], 0.8, 0.2], *rest])
    demur.ok(line)
    first, *rest, blank, noise = demur.read("out.csv")
    assert (first["label"], first["accepted"]) == ("down", "False")
    assert sum(row["accepted"] == "True" for row in rest) >= 7
    assert (blank["problem"], blank["why_referred"], noise["accepted"]) == (
        "blank",
        "implausible",
        "False",
    )
    assert noise["problem"].startswith("unlike")


def test_folders_within_a_class_are_patients_and_one_copy_leaves_the_bound_tested(demur):
    for patient in range(12):
        write_stripes(demur.folder / "made", 6, patient)
        for label in ("across", "down"):
            home = demur.folder / "train" / label / f"{label}-{patient}"
            home.parent.mkdir(parents=True, exist_ok=True)
            (demur.folder / "made" / label).rename(home)
    trained = demur.ok(f"{TRAIN} --confidence-level 0.6 -o model")
    assert (trained["certificate"]["unit"], trained["certificate"]["rows"]) == ("groups", 7)
    assert "taken as patients" in trained["notes"][0]
    write_stripes(demur.folder / "new", 10, 99)
    said = demur.run("images triage model new -o out.csv").output
    assert "not tested" not in said
    assert set(re.findall(r"--[a-z-]+", said + " ".join(trained["notes"]))) <= {"--groups"}


def test_near_copies_and_patients_count_once(demur, rng):
    scenes = ndimage.gaussian_filter(rng.normal(size=(60, 1, 34, 34)), (0, 0, 3, 3))
    frames = np.concatenate([scenes[..., :32, :32], 0.8 * scenes[:10, :, 1:33, :32]])
    pixels = np.repeat(30_000 + 40_000 * frames, 3, axis=1).astype(np.uint16)
    assert twin_groups(pixels).tolist() == [*range(60), *range(10)]
    write_stripes(demur.folder / "train", 50)
    files = [f"{name}/{i}.png" for name in ("across", "down") for i in range(50)]
    demur.write("who.csv", [["file", "patient"], *([file, i % 20] for i, file in enumerate(files))])
    certificate = demur.ok(f"{TRAIN} --epochs 1 --groups who.csv -o model")["certificate"]
    assert (certificate["rows"], certificate["unit"]) == (6, "groups")


def test_deep_inverted_rotated_and_mistagged_files(tmp_path, rng):
    deep = rng.integers(4096, size=(8, 8, 3)).astype(">u2")

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header, lines = (
        struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0),
        (b"\0" + row.tobytes() for row in deep),
    )
    parts = (
        chunk(b"IHDR", header),
        chunk(b"IDAT", zlib.compress(b"".join(lines))),
        chunk(b"IEND", b""),
    )
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    np.testing.assert_array_equal(read_pixels(tmp_path / "deep.png", 8), deep.transpose(2, 0, 1))

    grey = deep[..., 0].astype(np.uint16)
    Image.fromarray(grey).save(tmp_path / "white.tif")
    black_is_zero, content = (
        struct.pack("<HHIH", 262, 3, 1, 1),
        (tmp_path / "white.tif").read_bytes(),
    )
    (tmp_path / "white.tif").write_bytes(
        content.replace(black_is_zero, black_is_zero[:-2] + b"\0\0")
    )
    np.testing.assert_array_equal(read_pixels(tmp_path / "white.tif", 8)[0], 65535 - grey)

    upright, tags = (
        rng.integers(255, size=(12, 20), dtype=np.uint8),
        TiffImagePlugin.ImageFileDirectory_v2(),
    )
    tags[0x0112] = 6
    turned = Image.fromarray(upright).rotate(90, expand=True)
    turned.save(tmp_path / "turned.tif", tiffinfo=tags)
    np.testing.assert_array_equal(read_pixels(tmp_path / "turned.tif", 8), read_pixels(upright, 8))
    # The resolution, which must be a fraction, is text here.
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    turned.save(tmp_path / "odd.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(
        read_pixels(tmp_path / "odd.jpg", 8), read_pixels(upright, 8), atol=300
    )


@pytest.mark.parametrize(
    ("settings", "prepare"),
    [
        ({"image_mean": 0.5, "image_std": 0.25}, lambda x: (x - 0.5) / 0.25),
        ({"do_normalize": False, "image_mean": [9, 9, 9]}, lambda x: x),
        ({"do_flip_channel_order": True, "do_rescale": False}, lambda x: 255 * x.flip(1)),
    ],
)
def test_a_backbone_is_used_as_its_settings_say(tmp_path, settings, prepare):
    (network := transformers.ViTModel(transformers.ViTConfig(**VISION)).eval()).save_pretrained(
        tmp_path
    )
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    backbone = fetch_backbone(str(tmp_path))
    found = BackboneFeatures(backbone, backbone.size).eval()(IMAGES)[:, :16]
    torch.testing.assert_close(
        found, network(prepare(IMAGES)).last_hidden_state[:, 0], atol=1e-4, rtol=0
    )


def test_vision_towers_and_masked_autoencoders_give_one_output(tmp_path):
    both = transformers.SiglipConfig(text_config=SMALL | {"vocab_size": 50}, vision_config=VISION)
    masked = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION))
    for name, network in (("both", transformers.SiglipModel(both)), ("masked", masked)):
        network.save_pretrained(tmp_path / name)
        first, second = (
            BackboneFeatures(fetch_backbone(str(tmp_path / name)), 16).eval() for _ in "12"
        )
        torch.testing.assert_close(first(IMAGES), second(IMAGES))


def test_an_unusable_backbone_is_refused_before_training(demur):
    write_stripes(demur.folder / "train", 3)
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(demur.folder / "net")
    assert "on images of 24 pixels" in demur.refused(f"{TRAIN} --backbone net --size 24 -o model")
    shutil.copy(file := demur.folder / "net" / "model.safetensors", demur.folder / "old")
    save_file(
        {f"x.{k}": v for k, v in load_file(demur.folder / "old").items()}, file, {"format": "pt"}
    )
    assert "weights did not load" in demur.refused(f"{TRAIN} --backbone net -o model")


def test_weights_under_old_names_still_load(tmp_path):
    (network := transformers.ViTModel(transformers.ViTConfig(**VISION)).eval()).save_pretrained(
        tmp_path
    )
    old = load_file(tmp_path / "model.safetensors")
    assert "encoder.layer.0.attention.attention.query.weight" in old
    zeros = {name: 0 * array for name, array in old.items()}
    frozen, tuned = (
        torch.nn.Sequential(
            BackboneFeatures(Backbone("", network.config.to_json_string(), [0.0], [1.0], w), 16)
        )
        for w in (old, zeros)
    )
    stored = weights_of(frozen)
    assert {f"0.model.{name}" for name in old} <= set(stored)
    set_weights(tuned, stored)
    for member in (frozen, tuned):
        torch.testing.assert_close(
            member.eval()(IMAGES)[:, :16], network(IMAGES).last_hidden_state[:, 0]
        )


@pytest.mark.parametrize("kind", ["digamma", "log", "squared"])
def test_collapsed_evidence_is_warned_of_in_any_loop(kind, recwarn):
    y, logits = torch.arange(64), torch.zeros(64, 64, requires_grad=True)
    evidential_loss(torch.nn.functional.softplus(logits), y, kind=kind)
    assert not recwarn
    with pytest.warns(UserWarning, match=f"evidence collapsed under the '{kind}' loss"):
        evidential_loss(torch.nn.functional.softplus(logits - 4), y, kind=kind)
