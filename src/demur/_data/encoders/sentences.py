"""Free text as a pretrained sentence encoder reads it. The model file names its weights."""

import hashlib
import os
import sys
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.caches import WithoutCaches
from demur._core.extras import require
from demur._data.encoders.text import is_empty

FOLDER_VARIABLE = "DEMUR_ENCODER"
_LONG_WORK = 2000  # texts
_PROBE = "A fixed sentence, read by the encoder: 3 Äpfel, 東京."


@lru_cache(maxsize=4)
def _loaded(name: str, _changed: float) -> tuple[Any, str]:
    """Return the encoder, and a digest of its weights and of how it cuts and pools a text."""
    require("sentence_transformers", "pretrained")
    import transformers
    from sentence_transformers import SentenceTransformer

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = SentenceTransformer(name, model_kwargs={"use_safetensors": True}).float()
    except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise ValueError(f"The encoder {name!r} cannot be loaded: {cause}") from error
    # Sorted by content, since the library may rename the weights.
    arrays = (parameter.detach().cpu().numpy() for parameter in model.parameters())
    parts = sorted(hashlib.sha256(array.tobytes()).hexdigest() for array in arrays)
    return model, hashlib.sha256(repr([parts, model.max_seq_length]).encode()).hexdigest()


def _load(name: str) -> tuple[Any, str]:
    files = os.scandir(name) if os.path.isdir(name) else ()
    return _loaded(name, max((file.stat().st_mtime for file in files), default=0))


@dataclass(frozen=True)
class SentenceEncoder(WithoutCaches):
    name: str
    digest: str
    probe: Floats  # what it makes of one sentence, which tells another tokeniser or pooling

    kind: ClassVar[str] = "sentences"
    is_whole: ClassVar[bool] = True

    @classmethod
    def named(cls, name: Any) -> "SentenceEncoder":
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise ValueError(f"An encoder is given by its hub name or its folder, not as {name!r}.")
        name = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
        model, digest = _load(name)
        return cls(name, digest, model.encode(_PROBE, normalize_embeddings=True))

    @property
    def features(self) -> list[str]:
        return [f"direction {number}" for number in range(len(self.probe))]

    @cached_property
    def _model(self) -> Any:
        causes = []
        for name in filter(None, (os.environ.get(FOLDER_VARIABLE), self.name)):
            try:
                loaded = self.named(name)
            except ValueError as error:
                causes.append(str(error))
                continue
            if loaded.digest == self.digest and np.allclose(loaded.probe, self.probe, atol=1e-3):
                return _load(loaded.name)[0]
            causes.append(f"{name!r} now holds other weights, or reads text in another way.")
        raise ValueError(
            f"This model needs the encoder {self.name!r} with the weights {self.digest[:16]}. "
            f"{' '.join(causes)} Name a folder that holds them in {FOLDER_VARIABLE}."
        )

    def encode(self, cells: Labels) -> Floats:
        texts, places = np.unique(cells[:, 0], return_inverse=True)
        is_long = len(texts) >= _LONG_WORK
        if is_long:
            print(f"Encoding {len(texts):,} texts with {self.name}...", file=sys.stderr)
        features = self._model.encode(
            texts.tolist(),
            normalize_embeddings=True,
            show_progress_bar=is_long and sys.stderr.isatty(),
        ).astype(float)
        features[np.fromiter(map(is_empty, texts), bool, len(texts))] = np.nan
        return np.asarray(features[places])
