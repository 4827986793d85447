"""Open a file of text, plain or compressed. This is the one place where bytes are decoded."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None  # as --encoding names it, or else UTF-8

    @property
    def stem(self) -> str:
        is_packed = self.path.suffix.lower() in COMPRESSIONS
        return (self.path.with_suffix("") if is_packed else self.path).stem

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        compression = COMPRESSIONS.get(self.path.suffix.lower())
        try:
            with pa.input_stream(str(self.path), compression) as stream:
                yield stream
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"{self.path} cannot be read, or is damaged: {error}") from error

    @contextmanager
    def opened(self) -> Iterator[IO[str]]:
        """Yield the text, with its line endings as they are."""
        codec = _codec_named(self.encoding or "utf-8")
        try:
            with self.unpacked() as stream, io.TextIOWrapper(stream, codec, newline="") as file:
                yield file
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text. Save it as UTF-8. Or name "
                "its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from error


def _codec_named(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # refuses codecs that give no text, such as hex
        codec = codecs.lookup(name).name
    except LookupError:
        raise ValueError(
            f"--encoding {name} is unknown. Give a name such as cp1252, latin-1 or utf-16."
        ) from None
    return "utf-8-sig" if codec == "utf-8" else codec
