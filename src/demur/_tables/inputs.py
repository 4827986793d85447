"""Open the files named on a command line, whatever their kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from demur._tables.formats import bundles
from demur._tables.formats.delimited import open_delimited
from demur._tables.formats.header import HeaderHints
from demur._tables.formats.numpy_files import read_npy
from demur._tables.formats.parquet_table import ParquetTable
from demur._tables.formats.workbook import open_workbook
from demur._tables.source import Source
from demur._tables.table import Table

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", "")
_BUNDLES = (".mat", ".npz")


def split_part(given: Path) -> tuple[Path, str | None]:
    """Split FILE:PART, where the part is a sheet, a variable or a split."""
    name, _, part = given.name.rpartition(":")
    if name and not given.exists() and Path(name).suffix.lower() in (*_BUNDLES, ".xlsx"):
        return given.with_name(name), part
    return given, None


@dataclass(frozen=True)
class Inputs:
    paths: Sequence[Path]
    labels: Path | None
    source: Source
    header: bool | None
    splits: Sequence[str] = ("test", "val", "train")  # of a bundle, by preference

    @property
    def files(self) -> list[Path]:
        return [split_part(path)[0] for path in (*self.paths, self.labels) if path]

    def tables(self, known: Sequence[str] = (), logits: bool | None = None) -> list[Table]:
        """Open the data: views, or with `logits` set either way, model outputs."""
        tables: list[Table] = []
        for path, part in map(split_part, self.paths):
            if path.suffix.lower() not in _BUNDLES or not path.is_file():
                tables += self._plain(path, part, known)
            elif logits is None:
                tables += bundles.view_tables(path, part, self.splits, self.source)
            else:
                tables += bundles.output_tables(path, part, logits, self.source)
        return tables

    def label_tables(self) -> list[Table]:
        if self.labels is None:
            return []
        path, part = split_part(self.labels)
        if path.suffix.lower() in _BUNDLES and path.is_file():
            return bundles.label_tables(path, part, self.splits, self.source)
        if path.suffix.lower() == ".npy" and path.is_file():
            return [bundles.column_table(read_npy(path), str(path), "label")]
        return self._plain(path, part, ["label"])

    def _plain(self, path: Path, part: str | None, known: Sequence[str]) -> list[Table]:
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        suffix = path.suffix.lower()
        hints = HeaderHints([*known, *self.source.roles, *self.source.ignore], self.header)
        if path.is_dir() or suffix in (".parquet", ".pq"):
            return [ParquetTable(path)]
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file. Save the data to one first.")
        if suffix in _DELIMITED:
            return [open_delimited(path, hints)]
        if suffix in (".xlsx", ".xlsm"):
            return [open_workbook(path, part, hints)]
        if suffix == ".npy":
            return bundles.stacked_tables(read_npy(path), path, path.stem)
        raise ValueError(
            f"{path}: {suffix} files cannot be read. Save it as CSV, TSV, xlsx, Parquet, .mat, "
            ".npy or .npz."
        )
