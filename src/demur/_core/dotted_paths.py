"""Paths into nested JSON, such as response.choices.0.text or response.choices[0].text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_POSITION = re.compile(r"-?\d{1,9}")


def split_path(path: str) -> list[str]:
    return re.sub(r"\[(-?\d+)\]", r".\1", path).split(".")


def value_at(value: Any, keys: Iterable[str]) -> Any:
    """Return what lies under these keys and positions, or None if the path ends before."""
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key)
        elif isinstance(value, list) and _POSITION.fullmatch(key):
            value = value[int(key)] if -len(value) <= int(key) < len(value) else None
        else:
            return None
    return value


def with_paths_as_fields(row: dict[str, Any], names: Iterable[str | None]) -> dict[str, Any]:
    """Return a row with a field for each of the names that is a path into it."""
    paths = {name: split_path(name) for name in names if name and name not in row}
    return row | {name: value_at(row, keys) for name, keys in paths.items() if keys[0] in row}


def paths_in(value: Any, path: str) -> Iterator[str]:
    """Yield the path of each plain value. Of a list, only the first item is followed."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from paths_in(part, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], dict) and "logprob" in value[0]:
        yield path  # tokens are read together, and the first alone would be the wrong score
    elif isinstance(value, list):
        for part in value[:1]:
            yield from paths_in(part, f"{path}.0")
    elif value is not None:
        yield path
