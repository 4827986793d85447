"""Strict JSON has text keys, and no infinity."""

import json
import math
from typing import Any


def strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): strict_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parsed_cell(cell: Any) -> Any:
    """Return the list or object that a cell of text holds in JSON, and any other cell as it is."""
    if not isinstance(cell, str) or not cell.startswith(("[", "{")):
        return cell
    try:
        return json.loads(cell)
    except (RecursionError, ValueError):
        return cell
