"""Keep what a dataclass has cached out of its pickles and copies."""

from dataclasses import fields
from typing import Any


class WithoutCaches:
    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
