"""Samples and splits of rows. Splits keep each group on one side."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from demur._core.arrays import Ints, Mask, Matrix, members

# With fewer distinct rows than this, equal rows are coincidences of coarse data, not copies.
_MIN_DISTINCT_ROWS = 30
_TELLTALE_ROWS = 500


def balanced_sample(y: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Return about `size` sorted rows, or all of them, thinning the largest classes first."""
    if len(y) <= size:
        return np.arange(len(y))
    classes = sorted(members(y), key=len)
    chosen = []
    for done, rows in enumerate(classes):
        chosen.append(rng.permutation(rows)[: max(1, size // (len(classes) - done))])
        size -= len(chosen[-1])
    return np.sort(np.concatenate(chosen))


def one_per_group(groups: Ints, rng: np.random.Generator) -> Ints:
    """Return one random row of each group, sorted."""
    order = rng.permutation(len(groups))
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def hold_out_groups(groups: Ints, n_held: int, rng: np.random.Generator) -> Mask:
    return np.isin(groups, rng.permutation(np.unique(groups))[:n_held])


def group_folds(groups: Ints, y: Ints, n_folds: int, rng: np.random.Generator) -> Ints:
    """Return each row's fold, dealing out the groups of each class in turn."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), y[first]))
    return np.asarray(np.argsort(order)[inverse] % n_folds)


def independent_groups(views: Sequence[Matrix], groups: Ints | None) -> Ints:
    """Return group numbers that join the given groups, and rows that are copies of each other."""
    n_rows = views[0].shape[0]
    _, first, copies = np.unique(row_marks(views), return_index=True, return_inverse=True)
    # Numbered by first row, since a digest depends on how the view is stored.
    copies = first[copies] if len(first) >= _MIN_DISTINCT_ROWS else np.arange(n_rows)
    if groups is None:
        return np.asarray(copies)
    size = n_rows + groups.max() + 1
    links = sparse.coo_array((np.ones(n_rows), (copies, n_rows + groups)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1][copies])


def row_marks(views: Sequence[Matrix], rows: Ints | None = None) -> Ints:
    """Return a 64-bit digest of each row."""
    wanted = range(views[0].shape[0]) if rows is None else rows.tolist()
    return np.frombuffer(b"".join(_digest(views, row) for row in wanted), dtype="<i8")


def telltale_rows(views: Sequence[Matrix]) -> Ints:
    """Return marks by which to know these rows again; none if rows often coincide."""
    n_rows = views[0].shape[0]
    marks = row_marks(views, np.arange(0, n_rows, 1 + n_rows // _TELLTALE_ROWS))
    return marks if len(np.unique(marks)) > 0.995 * len(marks) else marks[:0]


def _digest(views: Sequence[Matrix], row: int) -> bytes:
    digest = blake2b(digest_size=8)
    for view in views:
        if isinstance(view, np.ndarray):
            digest.update(view[row].tobytes())
        else:
            cells = slice(view.indptr[row], view.indptr[row + 1])
            digest.update(view.indices[cells].tobytes() + view.data[cells].tobytes())
    return digest.digest()
