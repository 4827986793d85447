"""The DMR paper's experiment with 3 and 5 CNNs, and how independent each kind of member is."""

import gzip
import time
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.tables import show
from demur import ModelReference, metrics
from demur._core.arrays import Floats, Ints
from demur._data.images.backbones import Backbone
from demur.torch._device import choose_device
from demur.torch._images.image_set import ImageSet
from demur.torch._images.model import Members, backbones_for
from demur.torch._images.study import Study, prepare_study

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"


def fashion_archive(work: Path) -> Path:
    def read(name: str, offset: int) -> Ints:
        content = gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=offset)

    images, labels = read("train-images-idx3", 16).reshape(-1, 28, 28), read("train-labels-idx1", 8)
    np.savez(
        path := work / "fashion.npz",
        train_images=images[:55_000],
        train_labels=labels[:55_000],
        val_images=images[55_000:],
        val_labels=labels[55_000:],
        test_images=read("t10k-images-idx3", 16).reshape(-1, 28, 28),
        test_labels=read("t10k-labels-idx1", 8),
    )
    return path


def trained(
    study: Study, folder: Path, n_members: int, backbones: Sequence[Backbone] = ()
) -> Members:
    folder.mkdir(exist_ok=True)
    members = Members(folder, study.recipe, choose_device(None), backbones)
    members.load_finished(n_members)
    members.train_rest(n_members, study.pixels, study.y, lambda *_: None)
    return members


def measured(logits: Floats, y: Ints, method: str, size: int) -> Floats:
    """Return accuracy (%), AURC (x 1000) and AUROC (%), averaged over each main model."""
    runs = []
    for main in range(len(logits)):
        chosen = np.roll(logits, -main, axis=0)[:size]
        result = ModelReference(method=method, logits=True).assess(chosen)
        outcome = (result.score, result.label == y)
        runs.append([outcome[1].mean(), 10 * metrics.aurc(*outcome), metrics.auroc(*outcome)])
    return 100 * np.mean(runs, axis=0)


def test_outputs(members: Members, archive: Path) -> tuple[Floats, Ints]:
    images = ImageSet.open(archive, "test")
    return members.read(images, lambda _: None)[0], np.searchsorted(
        members.recipe.classes, images.labels
    )


def members_experiment(data: Path, work: Path) -> None:
    rows = []
    for archive in [fashion_archive(work), *sorted((data / "images").glob("*mnist*.npz"))]:
        logits, y = test_outputs(trained(prepare_study(archive), work / archive.stem, 5), archive)
        for size in (3, 5):
            cells = (measured(logits, y, method, size) for method in ("main", "ensemble", "dmr"))
            rows.append([archive.stem, size, *(" / ".join(f"{v:.1f}" for v in c) for c in cells)])
    show("Accuracy / AURC x 1000 / AUROC", ["set", "M", "main model", "ensemble", "DMR"], rows)


def backbone_experiment(data: Path, work: Path) -> None:
    archive, rows = data / "images" / "breastmnist.npz", []
    for name, names, frozen in [
        ("small CNN", [], False),
        ("DINOv2, frozen", [DINO], True),
        ("DINOv2, fine-tuned", [DINO], False),
        ("ResNet-50, frozen", [RESNET], True),
        ("ResNet-50, fine-tuned", [RESNET], False),
        ("both, frozen", [DINO, RESNET], True),
    ]:
        backbones = backbones_for(work / name, names, 84)
        study = prepare_study(
            archive, backbones=backbones, frozen=frozen, size=84 if backbones else None
        )
        start = time.perf_counter()
        members = trained(study, work / f"backbones {name}", 4, backbones)
        seconds = time.perf_counter() - start
        logits, y = test_outputs(members, archive)
        wrong = logits.argmax(axis=2) != y
        shared = np.mean([np.corrcoef(a, b)[0, 1] for a, b in combinations(wrong, 2)])
        main, dmr = (measured(logits, y, method, 4) for method in ("main", "dmr"))
        rows.append([name, f"{shared:.2f}", main[0], main[1], dmr[1], round(seconds)])
    header = ["members", "correlation of errors", "accuracy", "AURC, main", "AURC, DMR", "seconds"]
    show("Four members on BreastMNIST", header, rows)
