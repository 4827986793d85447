"""Pretrained backbones, through transformers."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from demur._core.arrays import Floats
from demur._core.checks import as_array
from demur._core.extras import require
from demur.torch._images.recipe import Backbone

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def weights_of(module: nn.Module) -> dict[str, Floats]:
    return {name: as_array(tensor).copy() for name, tensor in module.state_dict().items()}


def set_weights(module: nn.Module, weights: Mapping[str, Floats]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def _transformers() -> Any:
    require("transformers", "pretrained")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def fetch_backbone(name: str) -> Backbone:
    """Read a Hugging Face model by name, or from a local folder. Only safetensors are read."""
    transformers = _transformers()
    try:
        model = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False
        ).float()
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot load the backbone {name!r}: {error}") from error
    if model.main_input_name != "pixel_values":
        raise ValueError(f"The backbone {name!r} is not an image model.")
    try:
        stated = transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        stated = {}
    mean, deviation = (list(stated.get(key) or usual) for key, usual in _IMAGENET.items())
    return Backbone(name, model.config.to_json_string(), mean, deviation, weights_of(model))


class BackboneFeatures(nn.Module):
    """From pixels between 0 and 1 to one vector an image."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone, size: int) -> None:
        super().__init__()
        transformers = _transformers()
        config = transformers.AutoConfig.for_model(**json.loads(backbone.config))
        self.model, self.size = transformers.AutoModel.from_config(config).float(), size
        set_weights(self.model, backbone.weights)
        self.register_buffer("mean", torch.tensor(backbone.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(backbone.deviation)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        images = nn.functional.interpolate(images, (self.size, self.size), mode="bilinear")
        hidden: Tensor = self.model((images - self.mean) / self.deviation).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean(dim=(2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(dim=1)], dim=1)
