"""A row as a reviewer sees it. Nothing here may tell an audit from a referral."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from demur._data.images.cells import is_data_url, names_an_image, source_of
from demur._data.images.pixels import preview
from demur._data.layout import Layout
from demur._data.recording import Recording
from demur._data.view_layout import ViewLayout
from demur._inbox.readings import LONGEST_TEXT, shown_readings
from demur._stream.entries import Entry, StoredReading
from demur._stream.export import reading_columns
from demur._stream.ledger import Ledger

_ENLARGED = 8000  # pixels, of an image's longer side

Card = dict[str, Any]
Detail = Literal["text", "usual", "whole"]  # with no images; as at first sight; with all there is


@dataclass(frozen=True)
class CardMaker:
    ledger: Ledger
    layout: Layout
    recording: Recording | None

    def card(self, entry: Entry, detail: Detail) -> Card:
        reading = self.ledger.reading(entry.number)
        decision = entry.columns
        context = json.loads((reading and reading.context) or "{}")
        card: Card = {"id": decision["id"], "stream_row": entry.number}
        card |= {"readings": [], "signals": []}
        # The readings of a model's outputs are its scores.
        if reading and isinstance(self.layout, ViewLayout):
            version = self.ledger.version(entry.version)
            cells = {name: cell for name, (cell,) in reading_columns(version, [reading]).items()}
            context = {name: cells.pop(name) for name in version.texts} | context
            card |= shown_readings(cells, decision, self.layout, self.recording, detail == "whole")
        context |= {key: str(decision[key]) for key in ("device", "segment") if decision.get(key)}
        folder = reading.folder if reading else None
        card["context"] = [
            {"name": name, **self._shown(cell, folder, detail)}
            for name, cell in context.items()
            if cell
        ]
        return card

    def _shown(self, cell: str, folder: str | None, detail: Detail) -> dict[str, str]:
        if detail == "text":
            return {"text": cell}
        if not (is_data_url(cell) or (folder and names_an_image(cell))):
            return _shortened(cell)
        text = "" if is_data_url(cell) else cell[:LONGEST_TEXT]
        try:
            source = self._image_source(cell, folder)
            if isinstance(source, Path) and _is_prose(cell) and not os.path.isfile(source):
                return _shortened(cell)
            image = preview(source, _ENLARGED) if detail == "whole" else preview(source)
        except ValueError as error:
            cause = str(error)[:200].rstrip(".")
            return {"text": text, "problem": f"This image cannot be shown: {cause}."}
        return {"text": text, "image": image}

    def _image_source(self, cell: str, folder: str | None) -> Path | bytes:
        """Look where the table lay, or else where that is now, if it has moved with the state."""
        source = source_of(cell, folder)
        if isinstance(source, bytes) or os.path.isfile(source):
            return source
        return self.ledger.moved_along(source)


def _is_prose(cell: str) -> bool:
    """Whether a cell that ends like an image's name is rather a sentence."""
    first_word, _, rest = cell.partition(" ")
    return bool(rest) and not {"/", "\\"} & set(first_word)


def _shortened(cell: str) -> dict[str, str]:
    if len(cell) <= LONGEST_TEXT:
        return {"text": cell}
    note = f"These are the first {LONGEST_TEXT:,} of {len(cell):,} characters. An export has all."
    return {"text": cell[:LONGEST_TEXT], "problem": note}


def likeliest_of(entry: Entry, reading: StoredReading | None) -> list[str]:
    return [entry.answer, *json.loads((reading and reading.likeliest) or "[]")]
