"""Open the files named on a command line, whatever their kind."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from demur._core.notes import warn
from demur._core.paths import files_in
from demur._data.source import Source, check_fair_sample
from demur._files.formats import bundles
from demur._files.formats.annotated import open_h5ad
from demur._files.formats.delimited import open_delimited
from demur._files.formats.header import HeaderHints
from demur._files.formats.json_lines import JsonLinesTable
from demur._files.formats.nested import with_path_columns
from demur._files.formats.numpy_files import read_npy
from demur._files.formats.parquet_table import ParquetTable
from demur._files.formats.text_files import COMPRESSIONS
from demur._files.formats.workbook import open_workbook
from demur._files.orientation import oriented
from demur._files.own_ids import refuse_ids_out_of_order, with_lone_index_as_id, with_own_id_column
from demur._files.roles import Sheet, assign_roles
from demur._files.table import Table

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", "")
_JSON_LINES = (".jsonl", ".ndjson")
_BUNDLES = (".mat", ".npz")


class HowToOpen(NamedTuple):
    part: str | None  # as in FILE:PART
    hints: HeaderHints
    encoding: str | None


FORMATS: dict[str, Callable[[Path, HowToOpen], list[Table]]] = {
    ".csv": lambda path, how: [open_delimited(path, how.hints, how.encoding)],
    ".xlsx": lambda path, how: [open_workbook(path, how.part, how.hints)],
    ".parquet": lambda path, how: [ParquetTable(path)],
    ".jsonl": lambda path, how: [JsonLinesTable(path, how.encoding)],
    ".json": lambda path, how: [JsonLinesTable(path, how.encoding, may_be_array=True)],
    ".h5ad": lambda path, how: [open_h5ad(path, how.part)],
    ".npy": lambda path, how: bundles.stacked_tables(read_npy(path), path, path.stem),
}
FORMATS |= dict.fromkeys(_DELIMITED, FORMATS[".csv"])
FORMATS |= {".xlsm": FORMATS[".xlsx"], ".pq": FORMATS[".parquet"]}
FORMATS |= dict.fromkeys(_JSON_LINES, FORMATS[".jsonl"])


def split_part(given: Path) -> tuple[Path, str | None]:
    """Split FILE:PART, where the part is a sheet, a variable, a layer or a split."""
    name, _, part = given.name.rpartition(":")
    if name and not given.exists() and Path(name).suffix.lower() in (*_BUNDLES, ".xlsx", ".h5ad"):
        return given.with_name(name), part
    return given, None


@dataclass(frozen=True)
class Inputs:
    paths: Sequence[Path]
    labels: Path | None
    source: Source
    header: bool | None
    splits: Sequence[str] = ("test", "val", "train")  # of a bundle, by preference
    given: Source | None = None  # the flags alone, if `source` has a model's memory in it
    has_signals: bool = False
    is_sample: bool = False  # its labelled rows are taken to stand for all rows
    takes_own_ids: bool = False  # a column `id`, or an index, needs no --id

    @property
    def files(self) -> list[Path]:
        return [split_part(path)[0] for path in (*self.paths, self.labels) if path]

    def digest(self) -> bytes:
        """Return a hash of all that the files hold."""
        digest = hashlib.sha256(repr([split_part(path)[1] for path in self.paths]).encode())
        for path in self.files:
            for file in files_in(path) if path.is_dir() else [path]:
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.digest()

    def tables(self, known: Sequence[str] = (), logits: bool | None = None) -> list[Table]:
        """Open the data: views, or with `logits` set either way, model outputs."""
        tables: list[Table] = []
        for path, part in map(split_part, self.paths):
            if path.suffix.lower() == ".npy" and path.is_file() and logits is None:
                tables += bundles.npy_tables(read_npy(path), path, self.has_signals)
            elif path.suffix.lower() not in _BUNDLES or not path.is_file():
                tables += self._plain(path, part, known, self.source.header)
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

    def sheets(
        self, known: Sequence[str] = (), logits: bool | None = None
    ) -> tuple[list[Sheet], Source]:
        """Open everything, turned the right way, and find what each column is for."""
        # In outputs, a cell "id" can only be a header's. In a view, it may be a category.
        may_have_id = self.takes_own_ids and logits is not None
        tables = self.tables([*known, "id"] if may_have_id else known, logits)
        label_tables = self.label_tables()
        for table in (*tables, *label_tables) if self.is_sample else ():
            check_fair_sample(table.columns if table.named else [], table.place)
        if not any(path.suffix.lower() in _BUNDLES for path in self.files):
            for pattern in self.asked_to_ignore:
                if any(table.matching(pattern) for table in [*tables, *label_tables]):
                    continue
                if self.given is None:  # no model is made yet, so the column would be learnt
                    raise ValueError(
                        f"--ignore {pattern} matches no column. Spell it as the file does, or "
                        "leave it out."
                    )
                warn(f"--ignore {pattern} matches no column.")
        headers = {table.header_found for table in tables} - {None}
        source = self.source
        if any(table.signal or table.named_signals for table in tables):
            every = (*tables, *label_tables)
            source = source.beside_signals(
                {name for table in every if table.named for name in table.columns}
            )
        if logits is None:
            features = [name for name in known if name != "label"]
            tables, source = oriented(tables, label_tables, source, features)
        if source.header is None and len(headers) == 1:
            source = replace(source, header=headers.pop())
        is_told = (self.given or self.source).label is not None
        if self.takes_own_ids:
            taken = [*known, *self.asked_to_ignore]
            source = with_own_id_column(source, [*tables, *label_tables], taken)
        sheets, source = assign_roles(
            tables, label_tables, source, is_told, as_views=logits is None
        )
        if self.takes_own_ids and not (self.given or self.source).id:
            sheets = with_lone_index_as_id(sheets, source)
        if not source.id:
            refuse_ids_out_of_order(sheets)
        return sheets, source

    def for_model(self, remembered: Source | None) -> "Inputs":
        return replace(self, source=self.source.over(remembered), given=self.source)

    @property
    def asked_to_ignore(self) -> list[str]:
        return (self.given or self.source).ignore

    def _plain(
        self, path: Path, part: str | None, known: Sequence[str], usual: bool | None = None
    ) -> list[Table]:
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        if path.is_dir():
            return [ParquetTable(path)]
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file. Save the data to one first.")
        hints = HeaderHints([*known, *self.source.roles, *self.source.ignore], self.header, usual)
        suffix = path.suffix.lower()
        if suffix in COMPRESSIONS and path.with_suffix("").suffix.lower() in (
            *_DELIMITED,
            *_JSON_LINES,
            ".json",
        ):
            suffix = path.with_suffix("").suffix.lower()
        if suffix not in FORMATS:
            raise ValueError(
                f"{path}: {suffix} files cannot be read. Save it as CSV, TSV, .jsonl or .json "
                "(also .gz or .zst), xlsx, Parquet, .h5ad, .mat, .npy or .npz."
            )
        tables = FORMATS[suffix](path, HowToOpen(part, hints, self.source.encoding))
        for table in tables:
            table.folder = str(path.absolute().parent)
        return [with_path_columns(table, [*known, *self.source.roles]) for table in tables]
