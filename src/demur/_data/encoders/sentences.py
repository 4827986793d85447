"""Free text as a pretrained sentence encoder reads it."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.extras import require
from demur._core.notes import warn
from demur._data.encoders.pretrained import (
    Loaded,
    PretrainedEncoder,
    digest_of,
    fetched,
    quiet_transformers,
)
from demur._data.encoders.text import is_empty

_LONG_WORK = 2000  # texts
_PROBE = "A fixed sentence, read by the encoder: 3 Äpfel, 東京."
_PLAIN_MODULES = ("Transformer", "Pooling", "Normalize", "Dense", "LayerNorm", "StaticEmbedding")


@dataclass(frozen=True)
class SentenceEncoder(PretrainedEncoder):
    kind: ClassVar[str] = "sentences"

    @staticmethod
    def load(name: str) -> Loaded:
        require("sentence_transformers", "pretrained")
        quiet_transformers()
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.util import get_device_name

        def read(options: dict[str, Any]) -> Any:
            _refuse_own_code(name, options["local_files_only"])
            # On the CPU for the probe: a GPU's TF32 could move it past its tolerance.
            return SentenceTransformer(
                name, device="cpu", model_kwargs={"use_safetensors": True}, **options
            )

        model = fetched(name, read).float()
        weights = (parameter.detach().cpu().numpy() for parameter in model.parameters())
        probe = model.encode(_PROBE, normalize_embeddings=True)
        digest = digest_of(weights, model.max_seq_length)
        return Loaded(model.to(get_device_name()), digest, probe)

    def encode(self, cells: Labels) -> Floats:
        texts, places = np.unique(cells[:, 0], return_inverse=True)
        is_long = len(texts) >= _LONG_WORK
        if is_long:
            print(f"Encoding {len(texts):,} texts with {self.name}...", file=sys.stderr)
        self._note_cuts(texts)
        features = self.model.encode(
            texts.tolist(),
            normalize_embeddings=True,
            show_progress_bar=is_long and sys.stderr.isatty(),
        ).astype(float)
        features[np.fromiter(map(is_empty, texts), bool, len(texts))] = np.nan
        return np.asarray(features[places])

    def _note_cuts(self, texts: Labels) -> None:
        most = self.model.max_seq_length
        for text in texts:
            if len(text.encode(errors="replace")) < most - 2:  # a token takes a byte or more
                continue
            if len(tokens := self.model.tokenizer(text).input_ids) > most:
                warn(
                    f"The encoder {self.name!r} reads only the first {most} tokens of a text, and "
                    f"some have more, such as {len(tokens):,} in {text[:40]!r}... The views of "
                    "words and characters read on."
                )
                return


def _refuse_own_code(name: str, is_local: bool) -> None:
    """Refuse an encoder that brings code of its own.

    The library runs the modules that a folder lists, even without trust_remote_code.
    """

    def settings(file: str) -> Any:
        path = quiet_transformers().utils.cached_file(
            name, file, local_files_only=is_local, _raise_exceptions_for_missing_entries=False
        )
        return json.loads(Path(path).read_bytes()) if path else {}

    if "/" not in name and not os.path.isdir(name):
        return  # the library completes it to one of its own models, or a canonical one
    for module in settings("modules.json"):
        kind = module["type"]
        is_plain = kind.startswith("sentence_transformers.") and kind.endswith(_PLAIN_MODULES)
        if kind.endswith("Dense"):
            own = settings(f"{module['path']}/config.json")
            is_plain &= own.get("activation_function", "torch.nn.").startswith("torch.nn.")
        if not is_plain:
            raise ValueError(f"its module {kind!r} has code of its own, and demur runs none.")
