"""From the user's own networks to the outputs that ModelReference takes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from demur._core.arrays import Floats, Labels
from demur._core.checks import as_array
from demur.torch._device import choose_device
from demur.torch._network import MultiViewNetwork


def collect_outputs(
    modules: Sequence[nn.Module],
    loader: Iterable[Any],
    *,
    device: str | torch.device | None = None,
) -> tuple[Floats, Labels | None]:
    """Return (models, rows, classes) outputs, as the modules give them, and the labels if any.

    The loader is read once, so it may shuffle. A batch is the input, `(input, labels)`, or a
    dict of keyword arguments with optional "labels". Modules run in evaluation mode, on `device`
    or else where they are, and are left in the modes and on the devices that they had.
    A `MultiViewNetwork` gives (models, views, rows, classes).

    Examples
    --------
    >>> batches = [(torch.ones(4, 5), torch.zeros(4))] * 2
    >>> collect_outputs([nn.Linear(5, 3), nn.Linear(5, 3)], batches)[0].shape
    (2, 8, 3)
    """
    if isinstance(modules, nn.Module) and not isinstance(modules, nn.ModuleList):
        raise ValueError("`modules` takes a list of networks. Give a lone one as [network].")
    modes = [(part, part.training) for module in modules for part in module.modules()]
    homes = [_home(module) for module in modules]
    places = homes if device is None else [choose_device(device)] * len(homes)
    outputs = []
    labels = []
    try:
        for module, place in zip(modules, places, strict=True):
            (module if device is None else module.to(place)).eval()
        with torch.no_grad():
            for batch in loader:
                inputs, truth = _split(batch)
                batch_outputs = [
                    _run(m, inputs, place) for m, place in zip(modules, places, strict=True)
                ]
                shapes = {output.shape for output in batch_outputs}
                if len(shapes) > 1:
                    raise ValueError(f"The modules' outputs differ in shape: {sorted(shapes)}.")
                outputs.append(np.stack(batch_outputs))
                labels += [] if truth is None else [as_array(truth).ravel()]
    finally:
        for part, training in modes:
            part.training = training
        for module, home in zip(modules, homes, strict=True):
            if device is not None:
                module.to(home)
    if not outputs:
        raise ValueError("The loader gave no batch.")
    has_views = outputs[0].ndim == 4 and any(
        isinstance(part, MultiViewNetwork) for part, _ in modes
    )
    joined = np.concatenate(outputs, axis=2 if has_views else 1)
    return joined, np.concatenate(labels) if labels else None


def _home(module: nn.Module) -> torch.device:
    return next((t.device for t in (*module.parameters(), *module.buffers())), torch.device("cpu"))


def _split(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, Mapping):
        return {key: part for key, part in batch.items() if key != "labels"}, batch.get("labels")
    if isinstance(batch, list | tuple):
        return batch[0], batch[1] if len(batch) > 1 else None
    return batch, None


def _run(module: nn.Module, inputs: Any, device: torch.device) -> Floats:
    moved = _moved(inputs, device)
    is_by_keyword = isinstance(moved, dict) and not isinstance(module, MultiViewNetwork)
    output = module(**moved) if is_by_keyword else module(moved)
    return as_array(getattr(output, "logits", output))


def _moved(inputs: Any, device: torch.device) -> Any:
    if isinstance(inputs, Mapping):
        return {key: _moved(part, device) for key, part in inputs.items()}
    if isinstance(inputs, list | tuple):
        return [_moved(part, device) for part in inputs]
    return inputs.to(device) if isinstance(inputs, Tensor) else inputs
