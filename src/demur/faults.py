"""Break views on purpose, to rehearse failures on your own data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from demur._core.arrays import Floats, Ints, Mask, dense
from demur._core.checks import check_column, encode_groups
from demur._core.frames import like_frame
from demur._core.options import check_choice
from demur._data.view_layout import ViewLayout

__all__ = ["KINDS", "conflict", "inject"]

KINDS = ("noise", "dead", "stuck", "gain", "offset", "spikes", "missing", "swap", "drift", "units")
_STRENGTHS = {
    "noise": 1.0,
    "gain": 3.0,
    "offset": 1.0,
    "spikes": 10.0,
    "drift": 1.0,
    "units": 100.0,
}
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
    columns: Sequence[int | str] | None = None,
    start: int = 0,
) -> tuple[Any, Mask]:
    """Return a broken copy of X, and a (rows, views) mask of what was broken.

    Parameters
    ----------
    X : list or dict of views
        Or, with `columns`, one table. The copy has the same form. Broken views come back
        dense, in float64.
    kind : str
        "noise" adds Gaussian noise of `strength` column ranges (default 1), and "offset" adds
        that many ranges (1). "spikes" moves 5% of cells, at least one per row, by that many (10).
        "gain" multiplies by `strength` (3). "dead" gives zeros, and "missing" NaN. "stuck"
        repeats the first broken row. "swap" takes the view from another row. "drift" adds an
        offset that grows to `strength` ranges (1) by the last row. "units" multiplies by
        `strength` (100).
    views : int, or a list of names or positions
        How many views to break in each row, chosen at random; or which.
    share : float
        The share of rows to break.
    y : labels, optional
        With them, "swap" takes from a row of another class.
    reference : list or dict of views, optional
        Where column ranges come from, usually the training rows. By default, X.
    columns : list of names or positions, optional
        Break only these columns: in the views that `views` lists, or else in all that have them.
        A signal's columns are its channels.
    start : int
        The position of the first row that may break.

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
    copy = _Copy(X, reference, random_state, columns)
    if not 0 <= start < copy.n_rows:
        raise ValueError(f"start must be the position of one of {copy.n_rows} rows, not {start!r}.")
    rows = copy.some_rows(share) & (np.arange(copy.n_rows) >= start)
    if isinstance(views, int | np.integer) and columns is not None:
        mask = np.repeat(rows[:, None], len(copy.views), axis=1)
    elif isinstance(views, int | np.integer):
        if not 0 <= views <= len(copy.views):
            raise ValueError(f"Cannot break {views} views of {len(copy.views)}.")
        mask = copy.random_views(rows, np.array(views))
    else:
        chosen = [copy.position(view) for view in ([views] if isinstance(views, str) else views)]
        mask = rows[:, None] & np.isin(np.arange(len(copy.views)), chosen)
    mask = mask & np.array([chosen.any() for chosen in copy.columns])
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
    def __init__(
        self,
        X: Any,
        reference: Any,
        random_state: int | None,
        columns: Sequence[int | str] | None = None,
    ) -> None:
        self.layout = layout = ViewLayout.infer(X, None)
        if layout.positions is not None and columns is None:
            raise ValueError("X must be a list or dict of views, unless `columns` is given.")
        if layout.categories or layout.written or layout.left_out:
            raise ValueError("Faults can be injected into numbers only, and X has columns of text.")
        self.source = X
        self.views = layout.read(X).matrices
        self.reference = self.views if reference is None else layout.read(reference).matrices
        self.columns = _chosen_columns(layout, columns)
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
            rows = mask[:, view]
            columns = self.columns[view]
            taken = dense(self.views[view][donors[rows]])
            self._own(view)[np.ix_(rows, columns)] = taken[:, columns]

    def distort(self, mask: Mask, kind: str, strength: float) -> None:
        for view in np.flatnonzero(mask.any(axis=0)).tolist():
            values = self._own(view)
            cells = np.ix_(mask[:, view], self.columns[view])
            step = strength * _ranges(self.reference[view])[self.columns[view]]
            values[cells] = _distorted(values[cells], kind, strength, step, self.rng)

    def result(self) -> Any:
        if self.layout.positions is not None:
            return like_frame(self.source, self._own(0))
        keyed = isinstance(self.source, Mapping)
        parts = list(self.source.values() if keyed else self.source)
        for view, values in self.broken.items():
            shape = self.layout.signals.get(self.layout.names[view])
            parts[view] = values.reshape(-1, *shape) if shape else like_frame(parts[view], values)
        return dict(zip(self.source, parts, strict=True)) if keyed else parts


def _chosen_columns(layout: ViewLayout, columns: Sequence[int | str] | None) -> list[Mask]:
    if columns is None:
        return [np.ones(width, dtype=bool) for width in layout.widths]
    columns = [columns] if isinstance(columns, str) else list(columns)
    chosen: list[Any] = []
    for name, labels in zip(layout.names, layout.labels, strict=True):
        # A signal's columns are its channels, each of which has many samples.
        n_channels, n_samples = layout.signals.get(name, (0, 1))
        named = enumerate(range(n_channels) if n_channels else labels)
        matches = [[c in (at, label) for c in columns] for at, label in named]
        chosen.append(np.repeat(matches, n_samples, axis=0))
    for column, count in zip(columns, np.vstack(chosen).sum(axis=0), strict=True):
        if not count:
            raise ValueError(f"No view has the column {column!r}.")
    return [cells.any(axis=1) for cells in chosen]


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
        case "drift":
            return np.asarray(x + step * np.arange(1, len(x) + 1)[:, None] / len(x))
        case "gain" | "units":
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
