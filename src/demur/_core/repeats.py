"""The one rule for equal rows: a reading that recurs is independent, and a copy is not."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import scipy
from scipy import sparse

from demur._core.arrays import Ints, Mask, Matrix, dense
from demur._core.splits import shuffled_by_content

FEW_READINGS = 10  # with fewer distinct rows, the data are plainly discrete
_COMMON_SHARE = 0.01
_COMMON_COUNT = 5
_TELLING_EXCESS = 4  # standard deviations
_FEWEST_EXCESS_ROWS = 8  # among few errors and few ties, chance alone passes that
_TELLING_RATIO = 1.2
_SAMPLED_ROWS = 300
_SAMPLED_COLUMNS = 200
_CROWDED_SHARE = 0.3
_COPIES_WORTH_A_NOTE = 0.01  # of the rows


def row_digests(views: Sequence[Matrix]) -> Ints:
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

    digests: Ints
    first: Ints  # each row's first equal
    common: Mask  # one of a few readings that stand out by their number, as an idle machine's
    copied: Mask
    coarse: bool  # rows often coincide by chance

    @classmethod
    def among(cls, digests: Ints, views: Sequence[Matrix], y: Ints | None = None) -> "Repeats":
        _, first, kinds, counts = np.unique(
            digests, return_index=True, return_inverse=True, return_counts=True
        )
        least = max(_COMMON_COUNT * float(np.median(counts)), _COMMON_SHARE * len(digests))
        common = counts >= least
        coarse = bool((counts > 1).any()) and (
            _coincide_by_chance(views, np.sort(first)) or _crowded(views, first, counts > 1)
        )
        copied = (counts > 1) & ~common & (not coarse)
        if y is not None:  # copies of a record have its label too
            copied &= np.bincount(kinds, y != y[first][kinds]) == 0
        return cls(digests, first[kinds], common[kinds], copied[kinds], coarse)

    def units(self, groups: Ints | None) -> Ints:
        """Return numbers that join each group and each record's copies, to be split together."""
        n_rows = len(self.first)
        records = np.where(self.copied, self.first, np.arange(n_rows))
        if groups is None:
            return records
        size = n_rows + groups.max() + 1
        links = sparse.coo_array((np.ones(n_rows), (records, n_rows + groups)), shape=(size, size))
        return np.asarray(
            scipy.sparse.csgraph.connected_components(links, directed=False)[1][records]
        )

    def counted_once(self, wrong: Mask) -> Ints:
        """Return the rows that are left when each record counts once.

        Refuse where that hides errors, since it is then unsafe to guess what equal rows are.
        """
        everything = np.arange(len(self.first))
        times = np.bincount(self.first)[self.first]
        n_wrong = np.bincount(self.first, wrong)[self.first]
        is_first = self.first == everything
        repeated = is_first & (times > 1) & ~self.common
        # Copies are wrong together. Readings that recur are wrong one at a time.
        partly_wrong = repeated & (n_wrong > 0) & (n_wrong < times)
        if not self.copied.any() or partly_wrong.sum() > (repeated & (n_wrong == times)).sum():
            return everything
        plain = self.copied | (times == 1)
        records = plain & is_first
        _refuse_if_errors_recur(times[records], wrong[records])
        # Readings that recur were copied too, so they are thinned at the same rate.
        others = np.flatnonzero(~plain)
        others = others[shuffled_by_content(self.digests[others], wrong[others])]
        kept = others[: round(len(others) * records.sum() / plain.sum())]
        return np.union1d(np.flatnonzero(records), kept)


def note_on_copies(n_rows: int, n_counted: int) -> str:
    """Return what a certificate says of the rows that `counted_once` left out, if anything."""
    n_copies = n_rows - n_counted
    if n_copies <= _COPIES_WORTH_A_NOTE * n_rows:
        return ""
    return f"{n_copies:,} of {n_rows:,} rows are copies of others. Each record counts once."


def _refuse_if_errors_recur(times: Ints, wrong: Mask) -> None:
    """Refuse if wrong records have more copies than the others, beyond chance."""
    excess = (times - times.mean()) @ wrong  # wrong rows, beyond those of records copied alike
    by_chance = _TELLING_EXCESS * np.sqrt(len(times)) * times.std() * wrong.std()
    if (
        excess > max(by_chance, _FEWEST_EXCESS_ROWS)
        and np.average(wrong, weights=times) > _TELLING_RATIO * wrong.mean()
    ):
        raise ValueError(
            "Many of these rows equal others, and wrong rows do so most. If they are copies of a "
            "record, remove them. If each is an event of its own, give each a group of its own "
            "with groups= (--group)."
        )


def _coincide_by_chance(views: Sequence[Matrix], distinct: Ints) -> bool:
    """Whether the columns take so few values that independent rows would often be equal."""
    if len(distinct) < FEW_READINGS:
        return True
    if _vary_in_one_column(views):
        return False  # distinct rows never tie in it, so only their spacing can tell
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


def _vary_in_one_column(views: Sequence[Matrix]) -> bool:
    """Whether the rows differ in one column alone, such as a lone score or a text's digest."""
    if any(map(sparse.issparse, views)):
        return False
    varies = [np.fmax.reduce(x) > np.fmin.reduce(x) for x in views]
    return int(np.concatenate(varies).sum()) == 1


def _crowded(views: Sequence[Matrix], distinct: Ints, repeated: Mask) -> bool:
    """Whether rows that recur have others one step of rounding away, as ages or 0.9998 do."""
    if any(map(sparse.issparse, views)) or sum(x.shape[1] for x in views) > _SAMPLED_COLUMNS:
        return False
    x = np.nan_to_num(
        np.hstack([view[distinct] for view in views], dtype=float), posinf=0, neginf=0
    )
    gaps = np.diff(np.sort(x, axis=0), axis=0)
    steps = np.where(gaps > 1e-9 * np.abs(x).max(axis=0), gaps, np.inf).min(axis=0)
    x = x.clip(-1e100, 1e100) / steps
    asked = x[repeated][:: 1 + repeated.sum() // _SAMPLED_ROWS]
    # Two steps, since two probabilities move together.
    nearest = scipy.spatial.KDTree(x).query(asked, [2], p=1, distance_upper_bound=2.1)[0]
    return bool(np.isfinite(nearest).mean() > _CROWDED_SHARE)


def text_digests(texts: Iterable[str]) -> Ints:
    """Return a 64-bit digest of each text."""
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<i8")
