"""What an encoder offers.

In its output, a row with a NaN is missing. A row with an infinity came, but cannot be used.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from demur._core.arrays import Matrix


class Encoder(Protocol):
    kind: ClassVar[str]  # what `fit` says that it made
    is_whole: ClassVar[bool]  # its features stand or fall together

    @property
    def features(self) -> Sequence[str]: ...

    def encode(self, cells: Any) -> Matrix:
        """Take (rows, columns) text, or the (rows, samples) of one channel."""
