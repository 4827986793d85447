"""Find images in a folder or in a MedMNIST archive."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.paths import files_in
from demur._core.threads import threaded_map
from demur._data.images.cells import SUFFIXES
from demur._data.images.pixels import read_pixels, shorter_side
from demur._files.formats.numpy_files import npz_names, read_npz
from demur._files.limits import check_cells

# Those in the second line cannot be read. They are images still, so they are named and referred.
_SUFFIX = re.compile(
    "|".join(["", *map(re.escape, SUFFIXES)])
    + r"|\.(avif|cr2|dcm|dicom|dng|hei[cf]|jp2|jxl|nef|nii|psd|svg)",
    re.IGNORECASE,
)


_SPLITS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLITS |= {name: name for name in ("train", "val", "test")}


def splits_of(folder: Path) -> dict[str, str]:
    """Return the sub-folder of each split, if the sub-folders are splits and not classes."""
    folders = [
        p for p in folder.iterdir() if p.is_dir() and p.name[0] != "." and p.name != "__MACOSX"
    ]
    splits = {_SPLITS[p.name.lower()]: p for p in folders if p.name.lower() in _SPLITS}
    # A train is also a vehicle. A split holds folders, or has only other splits beside it.
    nested = [any(inner.is_dir() for inner in part.iterdir()) for part in splits.values()]
    if splits and (
        len(splits) == len(folders) > 1 or (all(nested) and len(splits) > len(folders) / 2)
    ):
        return {split: part.name for split, part in splits.items()}
    return {}


@dataclass(frozen=True)
class ImageSet:
    names: list[str]
    sources: list[Path | Ints]
    labels: Labels | None
    patients: Labels  # by the folders within a class, and "" where there is none

    @classmethod
    def open(cls, path: Path, split: str, every_split: bool = False) -> "ImageSet":
        """Open a folder or an archive of images.

        `split` is "train", "val" or "test". It picks a part of an archive or, unless
        `every_split` is set, of a folder that has such parts.
        """
        if path.is_dir():
            return cls._from_folder(path, None if every_split else split)
        if path.suffix.lower() != ".npz":
            raise ValueError(f"{path} is neither a folder of images nor a MedMNIST .npz file.")
        key = f"{split}_images"
        label_key = f"{split}_labels"
        stored = npz_names(path)
        if key not in stored:
            raise ValueError(f"{path} has no {key}, as MedMNIST files do. It has {stored}.")
        arrays = read_npz(path, {key, label_key} & set(stored), least_bytes=1)
        images = arrays[key]
        labels = arrays.get(label_key)
        images = images[..., 0] if images.shape[3:] == (1,) else images
        if images.dtype != np.uint8 or images.ndim < 3 or images.shape[3:] not in ((), (3,)):
            raise ValueError(f"{path}: {key} must be 8-bit 2-D images, not {images.shape}.")
        if labels is not None and labels.size != len(images):
            raise ValueError(f"{path}: {label_key} must hold one label an image.")
        names = [f"{key}[{position}]" for position in range(len(images))]
        texts = None if labels is None else labels.ravel().astype(str)
        return cls(names, list(images), texts, np.full(len(names), ""))

    @classmethod
    def _from_folder(cls, folder: Path, split: str | None) -> "ImageSet":
        files = sorted(path.relative_to(folder) for path in files_in(folder))
        visible = [file for file in files if "__MACOSX" not in file.parts]
        splits = splits_of(folder)
        depth = 1 if splits else 0
        if splits and split:
            if split not in splits:
                raise ValueError(f"{folder} has the parts {listed(splits)}, but no {split}.")
            visible = [file for file in visible if file.parts[0] == splits[split]]
        images = [file for file in visible if _SUFFIX.fullmatch(file.suffix)]
        if not images:
            raise ValueError(f"There is no image in {folder}.")
        if others := [file.as_posix() for file in visible if not _SUFFIX.fullmatch(file.suffix)]:
            warn(f"Passed over, as they are not images: {listed(others)}.")
        return cls(
            [file.as_posix() for file in images],
            [folder / file for file in images],
            np.array([file.parts[depth] if len(file.parts) > depth + 1 else "" for file in images]),
            _patients([file.parts[depth:-1] for file in images]),
        )

    @property
    def paths(self) -> Labels:
        """Each image's absolute path or, in an archive, its name."""
        pairs = zip(self.sources, self.names, strict=True)
        return np.array([os.path.abspath(s) if isinstance(s, Path) else name for s, name in pairs])

    def usual_side(self) -> int:
        sides = []
        for source in self.sources[:: 1 + len(self.sources) // 50]:
            with suppress(ValueError):
                sides.append(shorter_side(source) if isinstance(source, Path) else len(source))
        return int(np.median(sides or [0]))

    def read(self, side: int, rows: slice = slice(None)) -> tuple[Ints, list[str]]:
        """Return the pixels, black where unreadable, and each image's problem or ""."""
        sources = self.sources[rows]
        check_cells(f"A set of {len(sources):,} images", len(sources) * 3 * side * side // 4)
        pixels = np.zeros((len(sources), 3, side, side), dtype=np.uint16)

        def read_one(position: int) -> str:
            try:
                pixels[position] = read_pixels(sources[position], side)
            except ValueError as error:
                return f"unreadable: {error}"
            return ""

        return pixels, threaded_map(read_one, range(len(sources)))


def _patients(folders: list[tuple[str, ...]]) -> Labels:
    """Take the first level within the classes at which some class has several folders."""
    for level in range(1, max(map(len, folders))):
        names = [parts[level] if len(parts) > level else "" for parts in folders]
        by_class = defaultdict(set)
        for parts, name in zip(folders, names, strict=True):
            by_class[parts[:1]].add(name)
        if max(map(len, by_class.values())) > 1:
            return np.array(names)
    return np.full(len(folders), "")
