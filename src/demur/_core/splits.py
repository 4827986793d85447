"""Samples and splits of rows. Splits keep each group on one side."""

import zlib

import numpy as np

from demur._core.arrays import Ints, Labels, Mask, members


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


def shuffled_by_content(digests: Labels, *others: Labels, seed: int = 0) -> Ints:
    """Return the rows in a random order that does not depend on the order they came in."""
    ordered = np.lexsort((*others, digests))
    # Seeded by the rows too, or the same ranks would be drawn from every set of one size.
    rng = np.random.default_rng([seed, zlib.crc32(digests[ordered].tobytes())])
    return np.asarray(rng.permutation(ordered))


def independent_rows(groups: Ints, digests: Labels, y: Labels, seed: int = 0) -> Ints:
    """Return one random row of each group, whatever the order of rows."""
    order = shuffled_by_content(digests, y, groups, seed=seed)
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])
