"""What a model may keep of what people wrote: nothing that only one or two rows have."""

import re
from collections import Counter
from functools import cache
from hashlib import blake2b

import numpy as np

from demur._core.arrays import Labels
from demur._core.spelling import combining_marks, folded, meaning

FEWEST_ROWS = 3
RARE = "rare value"
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@cache
def word_pattern() -> str:
    return rf"[\w{combining_marks()}]+|[!?]"


def common_words(texts: Labels) -> Labels:
    """Return each text as its common words, in a random order. A refit learns from these."""
    words = list(map(_words, texts))
    counts = Counter(word for row in words for word in set(row))
    rng = np.random.default_rng(0)
    bags = []
    for row in words:
        common = sorted(word for word in row if counts[word] >= FEWEST_ROWS)
        bags.append("\n".join(common[at] for at in rng.permutation(len(common))))
    return np.array(bags, dtype=object)


def plain_spelling(text: str) -> str:
    """Return a text without its letter case, spacing and punctuation, which hardly change it."""
    return " ".join(re.findall(word_pattern(), folded(text))) or folded(text)


def sorted_known_words(texts: Labels, bags: Labels) -> tuple[list[str], list[str]]:
    """Return the `bags` that `common_words` made, and these texts, in one form to compare.

    Each is its words in sorted order, less those that no bag has.
    """
    kept = [bag.split("\n") for bag in bags]
    known = {word for words in kept for word in words}
    asked = [[word for word in _words(text) if word in known] for text in texts]
    return [" ".join(sorted(row)) for row in kept], [" ".join(sorted(row)) for row in asked]


def _words(text: str) -> list[str]:
    words = []
    for word in re.findall(word_pattern(), folded(text)):
        if UNSPACED.search(word):  # it may be a whole sentence
            words += [word[at : at + 2] for at in range(0, len(word), 2)]
        else:
            words.append(word)
    return words


def common_values(texts: Labels) -> Labels:
    values = list(map(meaning, texts))
    counts = Counter(values)
    kept = [value if not value or counts[value] >= FEWEST_ROWS else RARE for value in values]
    return np.array(kept, dtype=object)


def stand_in(value: str) -> str:
    """Return a name by which a rare category is known again, and which does not spell it."""
    return f"{RARE} {blake2b(meaning(value).encode(errors='replace'), digest_size=3).hexdigest()}"
