"""Answers that a language model wrote in several tokens."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from demur._core.spelling import as_text, folded
from demur._data.answer_columns import TOP_TOKENS

MOST_MASS = 1.05  # that rounding may give the alternatives for one position
_SPACE_MARKS = "\u0120\u2581"  # how byte-level BPE and SentencePiece write a space
_AS_SPACES = str.maketrans(dict.fromkeys(_SPACE_MARKS, " "))


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def is_token(item: Any) -> bool:
    return isinstance(_field(item, "token"), str)


def has_alternatives(position: Any) -> bool:
    alternatives = _field(position, TOP_TOKENS)
    return hasattr(alternatives, "__len__") and len(alternatives) > 0


def are_positions(items: Sequence[Any], said: Any) -> bool:
    """Whether these tokens follow one another, and are not alternatives for one position.

    A chat API gives each position a field for its alternatives, even where that is empty. Without
    that field, the tokens must spell the answer `said`.
    """
    if len(items) < 2 or not all(map(is_token, items)):
        return False
    if any(TOP_TOKENS in x if isinstance(x, Mapping) else hasattr(x, TOP_TOKENS) for x in items):
        return True
    written = [_field(item, "token").translate(_AS_SPACES) for item in items]
    answer = as_text(said)
    return "".join(written).strip() == answer and answer not in map(str.strip, written)


def joined_text(positions: Sequence[Any]) -> str:
    """Return what the positions spell: by their bytes if given, as a token may end mid-letter."""
    try:
        content = b"".join(bytes(list(_field(position, "bytes"))) for position in positions)
        return content.decode().strip()
    except (TypeError, ValueError):
        written = "".join(_field(position, "token") for position in positions)
        return written.translate(_AS_SPACES).strip()


def without_space_mark(token: Any, answers: Sequence[Any]) -> Any:
    """Return a token without its mark for a space, unless one of the answers begins that way."""
    is_marked = isinstance(token, str) and token.startswith(tuple(_SPACE_MARKS))
    if not is_marked or (token[1:] and begun_by(token, answers)):
        return token
    return token.lstrip(_SPACE_MARKS)


def refuse_impossible_alternatives(log_probabilities: Sequence[float]) -> None:
    mass = sum(math.exp(min(log, 0)) for log in log_probabilities if log == log)
    if mass > MOST_MASS:
        raise ValueError(
            f"the probabilities of its tokens add up to {mass:.2f}, so they are no alternatives "
            f'for one position. If they spell one answer, give each token "{TOP_TOKENS}": [], as '
            "chat APIs do."
        )


def begun_by(token: Any, answers: Sequence[Any]) -> list[Any]:
    """Return those of the answers whose first token this may be."""
    start = folded(as_text(token))
    return [answer for answer in answers if start and folded(as_text(answer)).startswith(start)]
