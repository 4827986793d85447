"""Pretrained backbones, through transformers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn

from demur._core.arrays import Floats
from demur._core.checks import as_array, listed
from demur._data.encoders.pretrained import UNUSABLE, fetched, quiet_transformers

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_IN_MEMBER = "0.model."  # where a fine-tuned member holds its backbone
_USUAL_SIZE = 224


@dataclass(frozen=True)
class Backbone:
    """A pretrained network. Its weights are kept, so that triage needs no model hub."""

    name: str
    config: str  # JSON
    mean: list[float]
    deviation: list[float]
    weights: dict[str, Floats]
    flipped: bool = False  # it takes blue, green, red
    size: int | None = None  # that its own settings state

    @property
    def own_size(self) -> int:
        return self.size or _USUAL_SIZE


def weights_of(network: nn.Module) -> dict[str, Floats]:
    weights = {name: as_array(tensor).copy() for name, tensor in network.state_dict().items()}
    features = _features_in(network)
    if features is None:
        return weights
    rest = {name: array for name, array in weights.items() if not name.startswith(_IN_MEMBER)}
    return rest | {_IN_MEMBER + name: array for name, array in _checkpoint(features.model).items()}


def set_weights(network: nn.Module, weights: Mapping[str, Floats]) -> None:
    state = {n: torch.tensor(array) for n, array in weights.items() if not n.startswith(_IN_MEMBER)}
    features = _features_in(network)
    if features is not None:
        held = {n.removeprefix(_IN_MEMBER): a for n, a in weights.items() if n not in state}
        converted = _built(features.model.config, held).state_dict()
        state |= {_IN_MEMBER + name: tensor for name, tensor in converted.items()}
    network.load_state_dict(state)


def _features_in(network: nn.Module) -> "BackboneFeatures | None":
    return next((part for part in network.children() if isinstance(part, BackboneFeatures)), None)


def _checkpoint(model: Any) -> dict[str, Floats]:
    """Return weights under the names of checkpoints, which every later transformers reads."""
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        files = sorted(Path(folder).glob("*.safetensors"))
        return {name: array.copy() for file in files for name, array in load_file(file).items()}


def _built(config: Any, weights: Mapping[str, Floats]) -> Any:
    state = {name: torch.tensor(array) for name, array in weights.items()}
    kind = quiet_transformers().MODEL_MAPPING[type(config)]
    kind = kind[0] if isinstance(kind, tuple) else kind
    return _whole(
        *kind.from_pretrained(None, config=config, state_dict=state, output_loading_info=True)
    )


def _whole(model: Any, loading: dict[str, Any]) -> Any:
    # Classifiers are saved without the pooler, and it is never used here.
    if lacking := sorted(
        k for k in loading["missing_keys"] if "pooler" not in k and "num_batches" not in k
    ):
        raise ValueError(f"The backbone's weights did not load: it lacks {listed(lacking, 3)}.")
    return model.float()


def fetch_backbone(name: str) -> Backbone:
    """Read a Hugging Face model by name, or from a local folder. Only safetensors are read."""
    transformers = quiet_transformers()

    def read(options: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        config = getattr(config, "vision_config", None) or config
        if getattr(config, "mask_ratio", 0):  # a masked autoencoder hides patches at random
            config.mask_ratio = 0.0
        loaded = transformers.AutoModel.from_pretrained(
            name, config=config, use_safetensors=True, output_loading_info=True, **options
        )
        model = _whole(*loaded)
        try:
            stated = transformers.ImageProcessingMixin.get_image_processor_dict(name, **options)[0]
        except OSError:
            # The cache may lack settings that the hub has, and they decide the features.
            if options["local_files_only"] and not Path(name).is_dir():
                raise
            stated = {}
        return model, config, stated

    model, config, stated = fetched(name, read)
    if model.main_input_name != "pixel_values":
        raise ValueError(f"The backbone {name!r} is not an image model.")
    return Backbone(
        name,
        model.config.to_json_string(),
        *_normalisation(stated),
        _checkpoint(model),
        bool(stated.get("do_flip_channel_order") or stated.get("do_flip_channels")),
        _stated_size(stated, config),
    )


def _normalisation(stated: dict[str, Any]) -> tuple[list[float], list[float]]:
    """Return the mean and deviation to apply to pixels that run from 0 to 1."""
    mean = np.zeros(3)
    deviation = np.ones(3)
    if stated.get("do_normalize", "image_mean" in stated or not stated):
        mean, deviation = (
            np.broadcast_to(usual if stated.get(key) is None else stated[key], 3).astype(float)
            for key, usual in _IMAGENET.items()
        )
    white = (
        255 * (stated.get("rescale_factor") or 1 / 255) if stated.get("do_rescale", True) else 255
    )
    mean = mean + bool(stated.get("rescale_offset"))
    return (mean / white).tolist(), (deviation / white).tolist()


def _stated_size(stated: dict[str, Any], config: Any) -> int | None:
    crop = stated.get("crop_size") if stated.get("do_center_crop", True) else None
    size = crop or stated.get("size") or getattr(config, "image_size", None)
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    return int(np.max(size)) if size else None


class BackboneFeatures(nn.Module):
    """From pixels between 0 and 1 to one vector per image."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone, size: int) -> None:
        super().__init__()
        config = quiet_transformers().AutoConfig.for_model(**json.loads(backbone.config))
        self.model = _built(config, backbone.weights)
        self.size = size
        self.flipped = backbone.flipped
        self.register_buffer("mean", torch.tensor(backbone.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(backbone.deviation)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        images = nn.functional.interpolate(images, (self.size, self.size), mode="bilinear")
        images = ((images.flip(1) if self.flipped else images) - self.mean) / self.deviation
        if getattr(self.model.config, "num_channels", 3) == 1:
            images = images.mean(dim=1, keepdim=True)
        hidden: Tensor = self.model(images).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean(dim=(2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(dim=1)], dim=1)


def check_usable(backbone: Backbone, size: int) -> None:
    images = torch.linspace(0, 1, 2 * 3 * 64).reshape(2, 3, 8, 8)
    try:
        with torch.no_grad():
            features = BackboneFeatures(backbone, size).eval()
            first = features(images)
            second = features(images)
    except UNUSABLE as error:
        raise ValueError(
            f"The backbone {backbone.name!r} cannot be used on images of {size} pixels: {error}"
        ) from error
    if not torch.allclose(first, second, atol=1e-3):
        raise ValueError(f"The backbone {backbone.name!r} gives another output each time, or NaN.")
