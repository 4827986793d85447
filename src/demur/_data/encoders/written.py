"""Columns that hold neither numbers nor a few categories: which are read, and as what."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Labels
from demur._core.notes import warn
from demur._core.spelling import combining_marks, folded, meaning
from demur._data.categories import MAX_CATEGORIES, are_dates
from demur._data.encoders.text import MAX_TEXT, is_empty, within_limit
from demur._data.images.cells import image_cells, is_data_url, names_an_image
from demur._data.redaction import UNSPACED, common_values, common_words
from demur._data.times import (
    AmbiguousDateError,
    date_order,
    durations_of,
    is_duration,
    is_long_clock,
    moments_of,
)

TEXT = "text"
DATES = "dates"
DURATIONS = "durations"
CODES = "values"
IMAGES = "images"
_MACHINE_MADE = re.compile(
    r"[a-z][a-z0-9+.-]*://\S+|www\.\S+|\S+@\S+\.\S+|[0-9a-f-]{16,}|\S*[/\\]\S+\.\w{2,4}", re.I
)
# A file's path or name may have spaces.
_FILE = re.compile(
    r"(?![^\n]*://)(([a-z]:|~|\.{1,2})?[/\\]\S[^\n]*[/\\][^/\\\n]+"
    r"|[^\n]+\.(png|jpe?g|tiff?|bmp|gif|webp|dcm|nii|gz|wav|mp[34]|flac|avi|npy|mat|csv|txt|pdf))",
    re.I,
)
_NAMED_AS_ID = re.compile(r"(.*[_. -])?(id|uuid|guid|hash|url|key)|index")
_WORD = re.compile(r"(?<!\S)\W*[^\W\d_]{2,}\W*(?!\S)")
_DIGITS = re.compile(r"\d+")
_END = 100  # characters
_JUDGED_CELLS = 2000
_LONGEST_PATH = 500  # characters
_RECURRING = 0.25  # of the cells, that must repeat an earlier one for values to be learnt


@dataclass(frozen=True)
class TextColumn:
    """A column that is kept as it was written."""

    name: str
    kind: str
    view: str | None = None  # that held it in Python
    position: int | None = None  # in the table that held it
    is_named: bool = True

    @property
    def role(self) -> str:
        """Under which it is read from a file."""
        return f"written {self.name}"

    def place_in(self, header: list[str] | None, width: int) -> int | None:
        if header and self.is_named:
            return header.index(self.name) if self.name in header else None
        return self.position if self.position is not None and self.position < width else None


def written_cells(
    written: Sequence[TextColumn],
    columns: Mapping[str, Labels],
    n_rows: int,
    folders: Mapping[str, str],
) -> tuple[Labels, dict[str, Labels]]:
    """Return the cells that the model reads, and as they were sent where those differ.

    A column may be absent, as it could be when such columns were not read. `folders` has where
    the paths in each start.
    """
    cells = np.full((n_rows, len(written)), "", dtype=object)
    as_sent = {}
    for at, column in enumerate(written):
        name = column.name
        if name not in columns:
            warn(f"The column {name!r} is lacking, and is taken as empty.", stacklevel=2)
        elif column.kind == IMAGES:
            filled = ("" if is_empty(cell) else cell for cell in columns[name])
            cells[:, at] = image_cells(filled, name, folders.get(name))
            as_sent[name] = columns[name]
        else:
            cells[:, at] = within_limit(columns[name], f"Column {name!r}")
            if max(map(len, columns[name]), default=0) > MAX_TEXT:
                as_sent[name] = columns[name]
    return cells, as_sent


def redacted(written: Sequence[TextColumn], texts: Labels) -> Labels:
    """Return what a model keeps of these cells. Dates are readings, and stay as numbers do."""
    kept = texts.copy()
    for at, column in enumerate(written):
        if column.kind == TEXT:
            kept[:, at] = common_words(texts[:, at])
        elif column.kind == IMAGES:
            kept[:, at] = ""
        elif column.kind == CODES:
            kept[:, at] = common_values(texts[:, at])
    return kept


def kind_of_written(
    name: str, cells: Sequence[str], has_encoder: bool = False
) -> tuple[str | None, str]:
    """Return how a column is read; or None, and what it holds."""
    filled = [cell for cell in cells if not is_empty(cell)]
    sample = filled[:: 1 + len(filled) // _JUDGED_CELLS]

    def mostly(test: Callable[[str], object]) -> bool:
        return sum(bool(test(cell)) for cell in sample) > len(sample) / 2

    def is_file(cell: str) -> bool:
        return len(cell) < _LONGEST_PATH and bool(_FILE.fullmatch(cell))

    if has_encoder and mostly(
        lambda cell: is_file(cell) or names_an_image(cell) or is_data_url(cell)
    ):
        return IMAGES, ""
    if mostly(lambda cell: names_an_image(cell) or is_data_url(cell)):
        return None, f"images, which take an encoder (--encoder {name}=facebook/dinov2-small)"
    has_long_clocks = (
        any(map(is_long_clock, filled))
        and np.isfinite(durations_of(np.array(sample, dtype=object))).mean() > 0.5
    )
    if mostly(is_duration) or has_long_clocks:
        return DURATIONS, ""
    if are_dates(Counter(sample)):
        try:
            moments_of(np.array(filled, dtype=object), date_order(filled))
        except AmbiguousDateError as error:
            return None, f"ambiguous dates ({str(error).removesuffix('.')})"
        return DATES, ""
    if mostly(is_machine_made):
        return None, "addresses or hashes"
    if mostly(is_file):
        return None, "the names of files"
    n_values = len(set(map(meaning, set(filled))))
    recur = n_values > MAX_CATEGORIES and n_values <= (1 - _RECURRING) * len(filled)
    starts = (re.sub(f"[{combining_marks()}]", "", cell[:300]) for cell in sample)
    lengths = [len(_WORD.findall(text)) + len(UNSPACED.findall(text)) / 2 for text in starts]
    is_numbered = len({_DIGITS.sub("", cell) for cell in sample}) < 2  # as in "seen on ward 17"
    if not is_numbered and np.mean(lengths) >= (2.5 if recur else 1.5):
        return TEXT, ""
    if recur and not _NAMED_AS_ID.fullmatch(folded(name)):
        return CODES, ""
    return None, "ids"


def is_machine_made(cell: str) -> bool:
    """Whether a cell is an address, a hash or a path."""
    # Of a long cell, only the ends are looked at, since the pattern backtracks.
    ends = cell if len(cell) <= 2 * _END else cell[:_END] + cell[-_END:]
    return len(cell.split()) == 1 and bool(_MACHINE_MADE.fullmatch(ends.strip()))
