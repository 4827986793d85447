"""Rows to JSON and back, a column or a batch at a time, which is several times quicker."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

import numpy as np

from demur._core.arrays import Labels

_ENCODER = json.JSONEncoder(default=str, separators=(",", ":"), check_circular=False)
_SPELLINGS = {str: _quoted, int: repr, bool: ("false", "true").__getitem__}


def as_json_objects(columns: Mapping[str, Any]) -> list[str]:
    """Return each row of these columns as an object, with null for NaN and infinity."""
    fields = (f"{_quoted(name).replace('%', '%%')}:%s" for name in columns)
    template = f"{{{','.join(fields)}}}"
    return list(map(template.__mod__, zip(*map(_as_json, columns.values()), strict=True)))


def as_json_lists(texts: Labels) -> list[str]:
    """Return each row of a table of texts as `json.dumps` would. Digests rest on that spelling."""
    return [f"[{', '.join(map(_quoted, row))}]" for row in texts.tolist()]


def _as_json(column: Any) -> Iterable[str]:
    cells = column.tolist() if isinstance(column, np.ndarray) else column
    kinds = set(map(type, cells))
    if kinds == {float} and all(map(math.isfinite, cells)):
        return map(repr, cells)
    spell: Any = _SPELLINGS.get(kinds.pop()) if len(kinds) == 1 else None
    return map(spell or _any_as_json, cells)


def _any_as_json(cell: Any) -> str:
    is_finite = type(cell) is not float or math.isfinite(cell)
    return _ENCODER.encode(cell) if is_finite else "null"


def from_json_objects(texts: Sequence[str | None]) -> list[dict[str, Any]]:
    """Parse stored objects, with {} for None. SQLite could not, as old states may hold NaN."""
    try:
        objects = json.loads(f"[{','.join([text or '{}' for text in texts])}]")
    except (TypeError, ValueError):
        objects = []
    if len(objects) != len(texts) or not set(map(type, objects)) <= {dict}:
        raise ValueError("The state is damaged: it holds a row that is no object in JSON.")
    return list(objects)
