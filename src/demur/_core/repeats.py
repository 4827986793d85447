"""The one rule for equal rows: a reading that recurs is independent, and a copy is not."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.stats import binom

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, dense
from demur._core.spelling import as_text

_FEW_READINGS = 10  # with fewer distinct rows, the data are plainly discrete
_COMMON_SHARE, _COMMON_COUNT = 0.01, 5
_COPIES_WORTH_A_WARNING = 0.05
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 300, 200
_CROWDED_SHARE = 0.3
_FALSE_REFUSAL_RATE = 1e-6
_MOST_CHANCE_TWINS = 0.6  # of fine-grained rows


def row_marks(views: Sequence[Matrix]) -> Ints:
    """Return a 64-bit digest of each row."""
    rows = range(views[0].shape[0])
    return np.frombuffer(b"".join(_digest(views, row) for row in rows), dtype="<i8")


def _digest(views: Sequence[Matrix], row: int) -> bytes:
    digest = blake2b(digest_size=8)
    for view in views:
        if isinstance(view, np.ndarray):
            cells = view[row].astype(float)
            cells[cells != cells] = np.nan  # NaN has many bit patterns
            digest.update(cells.tobytes())
        else:
            stored = slice(view.indptr[row], view.indptr[row + 1])
            digest.update(view.indices[stored].tobytes() + view.data[stored].tobytes())
    return digest.digest()


@dataclass(frozen=True)
class Repeats:
    """Which rows equal which, and why."""

    marks: Ints
    first: Ints  # each row's first equal
    common: Mask  # one of a few readings that stand out by their number, as an idle machine's
    copied: Mask
    coarse: bool  # rows often coincide by chance

    @classmethod
    def among(cls, marks: Ints, views: Sequence[Matrix], y: Ints | None = None) -> "Repeats":
        _, first, kinds, counts = np.unique(
            marks, return_index=True, return_inverse=True, return_counts=True
        )
        least = max(_COMMON_COUNT * float(np.median(counts)), _COMMON_SHARE * len(marks))
        common = counts >= least
        coarse = bool((counts > 1).any()) and (
            _coincide_by_chance(views, np.sort(first)) or _crowded(views, first, counts > 1)
        )
        copied = (counts > 1) & ~common & (not coarse)
        if y is not None:  # copies of a record have its label too
            copied &= np.bincount(kinds, y != y[first][kinds]) == 0
        return cls(marks, first[kinds], common[kinds], copied[kinds], coarse)

    def units(self, groups: Ints | None) -> Ints:
        """Return numbers that join each group and each record's copies, to be split together."""
        n_rows = len(self.first)
        records = np.where(self.copied, self.first, np.arange(n_rows))
        if groups is None:
            return records
        size = n_rows + groups.max() + 1
        links = sparse.coo_array((np.ones(n_rows), (records, n_rows + groups)), shape=(size, size))
        return np.asarray(connected_components(links, directed=False)[1][records])

    def warn_of_copies(self) -> None:
        extra = int(self.copied.sum()) - len(np.unique(self.first[self.copied]))
        if extra > max(2, _COPIES_WORTH_A_WARNING * len(self.first)):
            warnings.warn(
                f"{extra:,} of {len(self.first):,} rows look like copies of other rows. Copies are "
                "not independent, so a certificate that counts them claims too much. Remove them, "
                "or say which rows belong together with groups= (--group).",
                stacklevel=2,
            )


def _coincide_by_chance(views: Sequence[Matrix], distinct: Ints) -> bool:
    """Whether the columns take so few values that independent rows would often be equal."""
    if len(distinct) < _FEW_READINGS:
        return True
    rows = distinct[:: 1 + len(distinct) // _SAMPLED_ROWS]
    log_chance = 0.0
    for view in views:
        sample = view[rows]
        columns = np.unique(sample.indices) if sparse.issparse(sample) else slice(None)
        for column in dense(sample[:, columns][:, :_SAMPLED_COLUMNS]).T:
            counts = np.unique(column, return_counts=True)[1]
            log_chance += math.log((counts @ (counts - 1) + 1e-3) / (len(rows) * (len(rows) - 1)))
    # Halved, since columns depend on each other and so coincide together.
    return bool(log_chance / 2 + 2 * np.log(len(distinct)) > np.log(len(distinct)) / 2)


def _crowded(views: Sequence[Matrix], distinct: Ints, repeated: Mask) -> bool:
    """Whether rows that recur have others one step of rounding away, as ages or 0.9998 do."""
    if any(map(sparse.issparse, views)) or sum(x.shape[1] for x in views) > _SAMPLED_COLUMNS:
        return False
    x = np.nan_to_num(
        np.hstack([view[distinct] for view in views], dtype=float), posinf=0, neginf=0
    )
    gaps = np.diff(np.sort(x, axis=0), axis=0)
    steps = np.where(gaps > 1e-9 * np.abs(x).max(axis=0), gaps, np.inf).min(axis=0)
    asked = (x := x.clip(-1e100, 1e100) / steps)[repeated][:: 1 + repeated.sum() // _SAMPLED_ROWS]
    # Two steps, since two probabilities move together.
    nearest = KDTree(x).query(asked, [2], p=1, distance_upper_bound=2.1)[0]
    return bool(np.isfinite(nearest).mean() > _CROWDED_SHARE)


@dataclass(frozen=True)
class FittedGroups:
    """Knows the groups that something was fitted on, without holding their names."""

    marks: Ints
    only_count: bool

    @classmethod
    def of(cls, groups: Labels) -> "FittedGroups":
        return cls(np.unique(text_marks(map(as_text, set(groups.tolist())))), _only_count(groups))

    def among(self, groups: Labels) -> Mask:
        return np.isin(text_marks(map(as_text, groups.tolist())), self.marks)

    def may_be_numbered_anew(self, groups: Labels) -> bool:
        return self.only_count and _only_count(groups)


def _only_count(groups: Labels) -> bool:
    """Whether they are 0, 1, 2, ... or 1, 2, 3, ..., as codes that were made for one call are."""
    if groups.dtype.kind not in "iu":
        return False
    return bool(groups.min() in (0, 1) and (np.diff(np.unique(groups)) == 1).all())


def text_marks(texts: Iterable[str]) -> Ints:
    """Return a 64-bit digest of each text."""
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<i8")


@dataclass(frozen=True)
class FittedRows:
    """Knows the rows that something was fitted on when they come again."""

    marks: Ints | Floats
    twin_rate: float  # the chance that a new row equals one of them
    total: int | None = None  # of all marks, which knows the very same table however coarse
    groups: FittedGroups | None = None

    @classmethod
    def of(cls, repeats: Repeats, groups: Labels | None = None) -> "FittedRows":
        marks = repeats.marks[~repeats.common]
        distinct, counts = np.unique(marks, return_counts=True)
        # Good and Turing's estimate, with room for its error.
        rate = 1.5 * (counts[counts > 1].sum() + 1) / len(repeats.marks)
        rate = min(rate, 1 if repeats.coarse else _MOST_CHANCE_TWINS)
        varied = len(distinct) >= _FEW_READINGS
        total = int(repeats.marks.sum()) if varied else None
        return cls(
            distinct, float(rate), total, None if groups is None else FittedGroups.of(groups)
        )

    def found_among(self, marks: Ints) -> int:
        """Return how many of these rows were fitted on; 0 if chance explains the equal ones."""
        if self.total == int(marks.sum()):
            return len(marks)
        shared = int(np.isin(marks.view(self.marks.dtype), self.marks).sum())
        by_chance = binom.sf(shared - 1, len(marks), self.twin_rate) > _FALSE_REFUSAL_RATE
        return 0 if by_chance else shared
