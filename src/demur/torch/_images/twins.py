"""Find images that are near-copies of each other."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from demur._core.arrays import Floats, Ints
from demur._core.repeats import row_digests
from demur._data.images.pixels import WHITE

_SIDE = 32
# correlations
_ALIKE = 0.91
_SAME = 0.998
# Chest films all correlate. Twins are also much closer to each other than to their other
# neighbours, of which the tenth stands for the rest.
_NEIGHBOUR = 10
_CLOSER = 0.5
_BLOCK = 1024


def shrunk(pixels: Ints, side: int) -> Floats:
    """Return (images, 3, side, side) floats from 0 to 1."""
    side = min(side, pixels.shape[-1])
    blocks = (
        pixels[i : i + _BLOCK // 4].astype(np.float32) for i in range(0, len(pixels), _BLOCK // 4)
    )
    pooled = (torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(b), side) for b in blocks)
    return np.asarray(np.concatenate([block.numpy() for block in pooled]) / WHITE)


def twin_groups(pixels: Ints, patients: Ints | None = None) -> Ints:
    """Return numbers that join copies, near-copies and each patient's images."""
    small = shrunk(pixels, _SIDE)
    is_grey = np.array_equal(small[:, 0], small[:, 1]) and np.array_equal(small[:, 0], small[:, 2])
    points = torch.from_numpy((small[:, :1] if is_grey else small).reshape(len(small), -1).copy())
    points = torch.nn.functional.normalize(points - points.mean(dim=1, keepdim=True), eps=1e-4)
    n_images = len(points)
    count = min(_NEIGHBOUR + 1, len(points))
    neighbours = [(block @ points.T).topk(count) for block in torch.split(points, _BLOCK)]
    alike, nearest = (torch.cat(parts).numpy() for parts in zip(*neighbours, strict=True))
    usual = 1 - alike[:, -1]
    stands_out = 1 - alike < _CLOSER * np.minimum(usual[:, None], usual[nearest])
    rows, ranks = np.nonzero(
        (alike > _SAME) & (usual[:, None] < 1 - _SAME) | (alike > _ALIKE) & stands_out
    )
    links = [(rows, nearest[rows, ranks])]
    for keys in (row_digests([pixels.reshape(n_images, -1)]), patients):
        if keys is not None:
            _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
            links.append((np.arange(n_images), first[kinds]))
    ends = tuple(np.concatenate(side) for side in zip(*links, strict=True))
    graph = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(n_images, n_images))
    return np.asarray(connected_components(graph, directed=False)[1])
