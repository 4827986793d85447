"""From the views that a user has to those that the heads read.

Numbers and categories stay as they are. Each channel of a signal becomes a view, and so do a
text's words, its characters, a column of images or of many values, and all dates together.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Mask, Matrix, stored_values
from demur._core.caches import WithoutCaches
from demur._core.checks import listed
from demur._core.splits import group_folds
from demur._core.threads import threaded_map
from demur._data.categories import EmptyColumn, note_left_out
from demur._data.encoders.base import Encoder
from demur._data.encoders.codes import CodeEncoder
from demur._data.encoders.dates import DateEncoder
from demur._data.encoders.images import ImageEncoder
from demur._data.encoders.sentences import SentenceEncoder
from demur._data.encoders.signals import SignalEncoder
from demur._data.encoders.text import WAYS, TextEncoder
from demur._data.encoders.written import CODES, DATES, DURATIONS, IMAGES, TEXT
from demur._data.recording import channel_view
from demur._data.view_layout import ViewLayout, ViewRows

_FOLDS = 10
_SHARED_ROWS = 200  # from which threads pay


@dataclass(frozen=True)
class Derived:
    name: str
    encoder: Encoder
    texts: list[int]  # among the written columns
    signal: str | None = None
    channel: int = 0

    def cells(self, rows: ViewRows, given: ViewLayout) -> Any:
        if self.signal is None:
            assert rows.texts is not None
            return rows.texts[:, self.texts]
        samples = given.signals[self.signal][1]
        table = rows.matrices[given.names.index(self.signal)]
        return table[:, self.channel * samples :][:, :samples]


@dataclass(frozen=True)
class Encoding(WithoutCaches):
    given: ViewLayout
    derived: list[Derived]

    @cached_property
    def plain(self) -> list[int]:
        """The given views that are read as they are."""
        given = self.given

        def holds_only_writing(view: int) -> bool:
            coders = given.categories.get(given.names[view], {}).values()
            unread = sum(
                not coder.levels and not isinstance(coder, EmptyColumn) for coder in coders
            )
            return unread == given.widths[view] and bool(self.derived)

        views = enumerate(given.names)
        return [v for v, name in views if name not in given.signals and not holds_only_writing(v)]

    @cached_property
    def layout(self) -> ViewLayout:
        given = self.given
        features = [list(view.encoder.features) for view in self.derived]
        if not self.derived:
            return given
        names = [given.names[view] for view in self.plain]
        made = [view.name for view in self.derived]
        layout = ViewLayout(
            [*names, *(f"{name}'" if name in names else name for name in made)],
            [*(given.widths[view] for view in self.plain), *map(len, features)],
            [*(given.columns[view] for view in self.plain), *features],
            categories=given.categories,
        )
        # The given columns keep the names that they have without these views.
        vars(layout)["labels"] = [*(given.labels[view] for view in self.plain), *features]
        vars(layout)["cell_names"] = {name: given.cell_names[name] for name in names} | dict(
            zip(layout.names[len(names) :], features, strict=True)
        )
        return layout

    def origin(self, view: int) -> Derived | None:
        return self.derived[view - len(self.plain)] if view >= len(self.plain) else None

    def kind(self, view: int) -> str:
        return origin.encoder.kind if (origin := self.origin(view)) else "table"

    def shared_columns(self, views: Sequence[int]) -> list[Any]:
        readers = Counter(at for v in views if (origin := self.origin(v)) for at in origin.texts)
        plain = [self.plain[view] for view in views if not self.origin(view)]
        written = [self.given.written[at].name for at, count in readers.items() if count > 1]
        return self.given.shared_columns(plain) + written

    def believed(self, names: Any) -> list[Mask]:
        """Return, by view, the columns that are never repaired: those named, and all writing."""
        known = {view.name for view in self.derived} | {
            column.name for column in self.given.written
        }
        wanted = [] if names is None else [names] if np.isscalar(names) else list(names)
        masks = self.given.named_cells([name for name in wanted if name not in known])
        return [masks[view] for view in self.plain] + [
            np.full(
                len(view.encoder.features),
                bool(view.texts) or bool({view.name, view.signal} & {*wanted}),
            )
            for view in self.derived
        ]

    def encoded(self, rows: ViewRows) -> ViewRows:
        if rows.is_encoded or not self.derived:
            return rows
        made = threaded_map(
            lambda view: view.encoder.encode(view.cells(rows, self.given)),
            self.derived,
            16 if len(rows) >= _SHARED_ROWS else 1,
        )
        views = [*(rows.matrices[view] for view in self.plain), *made]
        return replace(rows, matrices=views, texts=None, layout=None, is_encoded=True)


def fit_encoding(
    given: ViewLayout,
    rows: ViewRows,
    y: Ints,
    units: Ints,
    pretrained: Mapping[str, Any],
    rng: np.random.Generator,
) -> tuple[Encoding, list[Matrix]]:
    """Return the encoding, and the training rows in the views that it makes."""
    derived = list[Derived]()
    made = dict[int, Matrix]()
    left_out = {}
    columns = {
        kind: [at for at, column in enumerate(given.written) if column.kind == kind]
        for kind in (TEXT, IMAGES, DATES, DURATIONS, CODES)
    }
    names = [column.name for column in given.written]
    texts = rows.texts
    readable = [names[at] for at in columns[TEXT] + columns[IMAGES]]
    if unknown := set(pretrained) - set(readable):
        raise ValueError(
            f"encoder (--encoder) names {min(unknown)!r}, which is no column of free text or "
            f"of images. Those are: {listed(readable) or 'none'}."
        )
    n_channels = sum(channels for channels, _ in given.signals.values())
    for view, (channels, _) in given.signals.items():
        windows = rows.matrices[given.names.index(view)].reshape(len(rows), channels, -1)
        for at in range(channels):
            signal = SignalEncoder.fit(windows[:, at], n_channels, rng)
            derived.append(Derived(channel_view(view, at), signal, [], view, at))
    for at in columns[TEXT] if texts is not None else []:
        assert texts is not None
        ways = {way: TextEncoder.fit(texts[:, at], way, rng) for way in WAYS}
        derived += [
            Derived(f"{names[at]}, {way}", encoder, [at])
            for way, encoder in ways.items()
            if encoder
        ]
        if names[at] in pretrained:
            sentences = SentenceEncoder.named(pretrained[names[at]])
            derived.append(Derived(f"{names[at]}, sentences", sentences, [at]))
        elif not any(ways.values()):
            left_out[names[at]] = "text in which nothing comes in three rows"
    for at in columns[IMAGES]:
        derived.append(Derived(names[at], ImageEncoder.named(pretrained[names[at]]), [at]))
        made[len(derived) - 1] = _images_of(derived[-1], rows, given)
    for at in columns[CODES]:
        assert texts is not None
        codes, made[len(derived)] = CodeEncoder.fit(
            texts[:, at], names[at], y, group_folds(units, y, _FOLDS, rng)
        )
        derived.append(Derived(names[at], codes, [at]))
    if timed := columns[DATES] + columns[DURATIONS]:
        assert texts is not None
        dates = DateEncoder.fit(
            texts[:, timed], [names[at] for at in timed], [at in columns[DURATIONS] for at in timed]
        )
        derived += [Derived("dates", dates, timed)] if dates else []
        left_out |= {} if dates else {names[at]: "dates that only count time" for at in timed}
    for name, holds in left_out.items():
        note_left_out(repr(name), holds)
    for at, made_view in enumerate(derived):
        x = made[at] = (
            made[at] if at in made else made_view.encoder.encode(made_view.cells(rows, given))
        )
        stored_values(x)[np.isinf(stored_values(x))] = np.nan
    encoding = Encoding(replace(given, left_out=given.left_out | left_out), derived)
    return encoding, [made[at] for at in range(len(derived))]


def _images_of(view: Derived, rows: ViewRows, given: ViewLayout) -> Matrix:
    features = view.encoder.encode(view.cells(rows, given))
    if np.isnan(features).all():
        raise ValueError(
            f"No image of the column {view.name!r} can be read. Its paths start at the table's "
            "folder or, in Python, at the working folder."
        )
    return features
