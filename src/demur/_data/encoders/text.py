"""Free text as TF-IDF of words or of characters, which needs no spaces."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Labels, Matrix
from demur._core.caches import WithoutCaches
from demur._core.notes import warn
from demur._core.spelling import MISSING_WORDS, combining_marks, folded
from demur._data.redaction import FEWEST_ROWS, word_pattern

MAX_TEXT = 10_000  # characters
_MOST_TERMS = 20_000
_SAMPLED_CHARACTERS = 2_000_000  # that the terms are chosen on
_BLOCK_ROWS = 5000
_WAYS: dict[str, dict[str, Any]] = {
    "words": {"ngram_range": (1, 2)},
    "characters": {"ngram_range": (2, 4), "analyzer": "char_wb"},
}
WAYS = tuple(_WAYS)


def within_limit(texts: Labels, place: str) -> Labels:
    if max(map(len, texts), default=0) <= MAX_TEXT:
        return texts
    warn(f"{place}: only the first {MAX_TEXT:,} characters of a cell are read.", stacklevel=2)
    return np.fromiter((text[:MAX_TEXT] for text in texts), object, len(texts))


def is_empty(text: str) -> bool:
    return len(text) < 5 and text.lower() in MISSING_WORDS


@dataclass(frozen=True)
class TextEncoder(WithoutCaches):
    way: str
    features: list[str]
    rarity: Floats
    pattern: str | None  # of a word

    kind: ClassVar[str] = "text"
    is_whole: ClassVar[bool] = True

    @classmethod
    def fit(cls, texts: Labels, way: str, rng: np.random.Generator) -> "TextEncoder | None":
        from sklearn.feature_extraction.text import CountVectorizer

        sample = rng.permutation([row for row, text in enumerate(texts) if not is_empty(text)])
        sample = texts[sample.astype(int)]
        sample = sample[np.cumsum(list(map(len, sample))) <= _SAMPLED_CHARACTERS]
        pattern = None
        if way == "words":
            # Only texts that have marks get the longer pattern, which is slower.
            has_marks = re.search(f"[{combining_marks()}]", folded(" ".join(sample[:2000])))
            pattern = word_pattern() if has_marks else r"\w+|[!?]"
        counter = CountVectorizer(
            preprocessor=folded,
            token_pattern=pattern,
            min_df=FEWEST_ROWS,
            max_features=_MOST_TERMS,
            binary=True,
            **_WAYS[way],
        )
        try:
            counts = np.asarray(counter.fit_transform(sample).sum(axis=0)).ravel()
        except ValueError:  # no term comes often enough
            return None
        rarity = 1 + np.log((1 + len(sample)) / (1 + counts))
        return cls(way, counter.get_feature_names_out().tolist(), rarity, pattern)

    @cached_property
    def _counter(self) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(
            preprocessor=folded,
            token_pattern=self.pattern,
            vocabulary=self.features,
            **_WAYS[self.way],
        )

    def encode(self, cells: Labels) -> Matrix:
        starts = range(0, len(cells), _BLOCK_ROWS)
        blocks = [self._weighted(cells[start : start + _BLOCK_ROWS, 0]) for start in starts]
        return sparse.vstack(blocks, "csr") if blocks[1:] else blocks[0]

    def _weighted(self, texts: Labels) -> Matrix:
        empty = np.fromiter(map(is_empty, texts), bool, len(texts))
        counts = self._counter.transform(np.where(empty, "", texts))
        sizes = np.diff(counts.indptr)
        weights = (1 + np.log(counts.data)) * self.rarity[counts.indices]
        rows = np.repeat(np.arange(len(texts)), sizes)
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        # One cell marks a row that has nothing to read.
        blank = np.flatnonzero(sizes == 0)
        at = counts.indptr[blank]
        fillers = np.where(empty[blank], np.nan, np.inf)
        starts = np.r_[0, np.cumsum(np.maximum(sizes, 1))].astype(counts.indices.dtype)
        parts = np.insert(weights, at, fillers), np.insert(counts.indices, at, 0), starts
        return sparse.csr_array(parts, counts.shape)
