"""Break views on purpose, to rehearse failures on your own data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from demur._core.arrays import Floats, Ints, Mask, dense
from demur._core.checks import check_choice, check_column, encode_groups
from demur._views.layout import Layout, column_names

__all__ = ["KINDS", "conflict", "inject"]

KINDS = ("noise", "dead", "stuck", "gain", "offset", "spikes", "missing", "swap")
_STRENGTHS = {"noise": 1.0, "gain": 3.0, "offset": 1.0, "spikes": 10.0}
_SPIKED_SHARE = 0.05


def inject(
    X: Any,
    kind: str,
    *,
    views: int | Sequence[int | str] = 1,
    share: float = 1.0,
    strength: float | None = None,
    y: ArrayLike | None = None,
    reference: Any = None,
    random_state: int | None = None,
) -> tuple[Any, Mask]:
    """Return a broken copy of X, and a (rows, views) mask of what was broken.

    Parameters
    ----------
    X : list or dict of views
        The copy has the same form. Broken views come back dense, in float64.
    kind : str
        "noise" adds Gaussian noise of `strength` column ranges (default 1), and "offset" adds
        that many ranges (1). "spikes" moves 5% of cells, at least one a row, by that many (10).
        "gain" multiplies by `strength` (3). "dead" gives zeros, and "missing" NaN. "stuck"
        repeats the first broken row. "swap" takes the view from another row.
    views : int, or a list of names or positions
        How many views to break in each row, chosen at random; or which.
    share : float
        The share of rows to break.
    y : labels, optional
        With them, "swap" takes from a row of another class.
    reference : list or dict of views, optional
        Where column ranges come from, usually the training rows. By default, X.

    Examples
    --------
    >>> broken, mask = inject({"a": [[1.0]], "b": [[2.0]]}, "gain", views=["b"])
    >>> broken["b"], mask
    (array([[6.]]), array([[False,  True]]))
    """
    check_choice("kind", kind, KINDS)
    if strength is not None and kind not in _STRENGTHS:
        raise ValueError(f"A {kind!r} fault has no strength.")
    if not 0 <= share <= 1:
        raise ValueError(f"share must be between 0 and 1, not {share!r}.")
    copy = _Copy(X, reference, random_state)
    rows = copy.some_rows(share)
    if isinstance(views, int | np.integer):
        if not 0 <= views <= len(copy.views):
            raise ValueError(f"Cannot break {views} views of {len(copy.views)}.")
        mask = copy.random_views(rows, np.array(views))
    else:
        chosen = [copy.position(view) for view in ([views] if isinstance(views, str) else views)]
        mask = rows[:, None] & np.isin(np.arange(len(copy.views)), chosen)
    if kind == "swap":
        copy.swap(mask, _donors(y, copy.n_rows, copy.rng))
    else:
        copy.distort(mask, kind, _STRENGTHS.get(kind, 0) if strength is None else strength)
    return copy.result(), mask


def conflict(
    X: Any, y: ArrayLike, *, reference: Any = None, random_state: int | None = None
) -> tuple[Any, Mask]:
    """Apply the conflict protocol of Xu et al. (AAAI 2024); return the same as `inject`.

    In 10% of rows, 0 to V - 1 views get noise of half a column range. In 40% of rows, one view
    comes from the first row of the next class.
    """
    copy = _Copy(X, reference, random_state)
    classes = _class_codes(y, copy.n_rows)
    counts = copy.rng.integers(len(copy.views), size=(copy.n_rows, 1))
    noisy = copy.random_views(copy.some_rows(0.1), counts)
    copy.distort(noisy, "noise", 0.5)
    swapped = copy.random_views(copy.some_rows(0.4), np.array(1))
    first = np.unique(classes, return_index=True)[1]
    copy.swap(swapped, first[(classes + 1) % len(first)])
    return copy.result(), noisy | swapped


class _Copy:
    def __init__(self, X: Any, reference: Any, random_state: int | None) -> None:
        self.layout = Layout.infer(X, None)
        if self.layout.positions is not None:
            raise ValueError("X must be a list or dict of views, not one table.")
        self.source = X
        self.views = self.layout.extract(X)
        self.reference = self.views if reference is None else self.layout.extract(reference)
        self.broken: dict[int, Floats] = {}
        self.n_rows = self.views[0].shape[0]
        self.rng = np.random.default_rng(random_state)

    def position(self, view: int | str) -> int:
        if view in self.layout.names:
            return self.layout.names.index(str(view))
        if isinstance(view, str) or not 0 <= view < len(self.views):
            raise ValueError(f"There is no view {view!r}: the views are {self.layout.names}.")
        return view

    def some_rows(self, share: float) -> Mask:
        return np.asarray(self.rng.permutation(self.n_rows) < round(share * self.n_rows))

    def random_views(self, rows: Mask, counts: Ints) -> Mask:
        ranks = self.rng.random((self.n_rows, len(self.views))).argsort(axis=1)
        return np.asarray(rows[:, None] & (ranks < counts))

    def _own(self, view: int) -> Floats:
        if view not in self.broken:
            self.broken[view] = dense(self.views[view]).astype(float)
        return self.broken[view]

    def swap(self, mask: Mask, donors: Ints) -> None:
        for view in np.flatnonzero(mask.any(axis=0)).tolist():
            self._own(view)[mask[:, view]] = dense(self.views[view][donors[mask[:, view]]])

    def distort(self, mask: Mask, kind: str, strength: float) -> None:
        for view in np.flatnonzero(mask.any(axis=0)).tolist():
            own, rows = self._own(view), mask[:, view]
            step = strength * _ranges(self.reference[view])
            own[rows] = _distorted(own[rows], kind, strength, step, self.rng)

    def result(self) -> Any:
        keyed = isinstance(self.source, Mapping)
        parts = list(self.source.values() if keyed else self.source)
        for view, values in self.broken.items():
            parts[view] = _like(parts[view], values)
        return dict(zip(self.source, parts, strict=True)) if keyed else parts


def _distorted(
    x: Floats, kind: str, strength: float, step: Floats, rng: np.random.Generator
) -> Floats | float:
    match kind:
        case "noise":
            return np.asarray(x + step * rng.normal(size=x.shape))
        case "offset":
            return np.asarray(x + step)
        case "spikes":
            hit = rng.random(x.shape).argsort(axis=1) < max(1, _SPIKED_SHARE * x.shape[1])
            return np.asarray(x + hit * step * rng.choice([-1, 1], size=x.shape))
        case "gain":
            return x * strength
        case "stuck":
            return x[:1]
        case _:
            return 0.0 if kind == "dead" else np.nan


def _ranges(x: Any) -> Floats:
    if sparse.issparse(x):
        span = dense(x.nanmax(axis=0)) - dense(x.nanmin(axis=0))
    else:
        span = np.fmax.reduce(x, axis=0) - np.fmin.reduce(x, axis=0)
    return np.asarray(np.nan_to_num(span)).ravel()


def _like(original: Any, values: Floats) -> Any:
    """Keep a data frame's kind, column names and index."""
    if not column_names(original):
        return values
    index = {"index": original.index} if hasattr(original, "index") else {}
    return type(original)(dict(zip(original.columns, values.T, strict=True)), **index)


def _class_codes(y: ArrayLike, n_rows: int) -> Ints:
    codes = encode_groups(check_column("y", y, n_rows), n_rows)
    if codes is None or not codes.any():
        raise ValueError("Taking a view from another class needs at least two classes in y.")
    return codes


def _donors(y: ArrayLike | None, n_rows: int, rng: np.random.Generator) -> Ints:
    """Return for each row a random row of another class or, without labels, just another row."""
    if n_rows < 2:
        raise ValueError("Swapping needs at least two rows.")
    classes = np.arange(n_rows) if y is None else _class_codes(y, n_rows)
    sizes = np.bincount(classes)
    past_own = np.cumsum(sizes)[classes] + rng.integers(n_rows - sizes[classes])
    return np.asarray(np.argsort(classes, kind="stable")[past_own % n_rows])
