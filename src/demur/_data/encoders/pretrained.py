"""Pretrained encoders: how one is loaded, and how a model file finds its own again.

A model file names its encoder, with a digest of the weights. It holds neither weights nor code.
"""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from demur._core.arrays import Floats
from demur._core.caches import WithoutCaches
from demur._core.extras import require

FOLDER_VARIABLE = "DEMUR_ENCODER"
UNUSABLE = (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError)
T = TypeVar("T")


def quiet_transformers() -> Any:
    require("transformers", "pretrained")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def fetched(name: str, load: Callable[[dict[str, Any]], T]) -> T:
    """Load from a folder or the cache, and ask the hub only for what these lack.

    `load` takes the options that every `from_pretrained` must be given.
    """
    for is_local in (True, False):
        try:
            return load({"local_files_only": is_local, "trust_remote_code": False})
        except ImportError as error:
            cause = " ".join(str(error).split())
            raise ValueError(
                f"The encoder {name!r} needs a library that is not installed. Install it, or name "
                f"another encoder. {cause}"
            ) from error
        except UNUSABLE as error:
            failure = error
            if os.path.isdir(name):
                break
    cause = (str(failure).strip().splitlines() or [type(failure).__name__])[0]
    raise ValueError(f"The encoder {name!r} cannot be loaded: {cause}") from failure


def digest_of(weights: Iterable[Floats], setting: object) -> str:
    # Sorted by content, since the library may rename the weights.
    parts = sorted(hashlib.sha256(array.tobytes()).hexdigest() for array in weights)
    return hashlib.sha256(repr([parts, setting]).encode()).hexdigest()


class Loaded(NamedTuple):
    model: Any
    digest: str
    probe: Floats  # what it makes of one fixed input, which tells other preprocessing or pooling


@lru_cache(maxsize=4)
def _loaded(load: Callable[[str], Loaded], name: str, _changed: float) -> Loaded:
    return load(name)


@dataclass(frozen=True)
class PretrainedEncoder(WithoutCaches, ABC):
    name: str
    digest: str
    probe: Floats

    is_whole: ClassVar[bool] = True

    @staticmethod
    @abstractmethod
    def load(name: str) -> Loaded: ...

    @classmethod
    def _load_once(cls, name: str) -> Loaded:
        files = os.scandir(name) if os.path.isdir(name) else ()
        return _loaded(cls.load, name, max((file.stat().st_mtime for file in files), default=0))

    @classmethod
    def named(cls, name: Any) -> Self:
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise ValueError(f"An encoder is given by its hub name or its folder, not as {name!r}.")
        name = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
        return cls(name, *cls._load_once(name)[1:])

    @property
    def features(self) -> list[str]:
        return [f"direction {number}" for number in range(len(self.probe))]

    @cached_property
    def model(self) -> Any:
        causes = []
        folders = os.environ.get(FOLDER_VARIABLE, "").split(os.pathsep)
        for name in filter(None, (*folders, self.name)):
            try:
                model, digest, probe = self._load_once(name)
            except ValueError as error:
                causes.append(str(error))
                continue
            if digest == self.digest and np.allclose(probe, self.probe, atol=1e-3):
                return model
            causes.append(f"{name!r} now holds other weights, or reads its input in another way.")
        raise ValueError(
            f"This model needs the encoder {self.name!r} with the weights {self.digest[:16]}. "
            f"{' '.join(causes)} Name a folder that holds them in {FOLDER_VARIABLE}."
        )
