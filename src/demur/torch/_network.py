"""A multi-view evidential network around the user's own encoders."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class MultiViewNetwork(nn.Module):
    """Turn one encoder per view into (views, rows, classes) evidence.

    Each encoder maps its view to (rows, classes) real numbers; softplus makes them evidence. A
    row that is all NaN is kept from its encoder, and comes out as a missing view.

    Examples
    --------
    >>> network = MultiViewNetwork({"audio": nn.Linear(5, 3), "video": nn.Linear(8, 3)})
    >>> network({"audio": torch.ones(4, 5), "video": torch.ones(4, 8)}).shape
    torch.Size([2, 4, 3])
    """

    def __init__(self, encoders: Sequence[nn.Module] | Mapping[str, nn.Module]) -> None:
        super().__init__()
        self._names = list(encoders) if isinstance(encoders, Mapping) else None
        self.encoders = nn.ModuleList(
            encoders.values() if isinstance(encoders, Mapping) else encoders
        )

    def forward(self, views: Sequence[Any] | Mapping[str, Any]) -> Tensor:
        if isinstance(views, Mapping):
            if set(views) != set(self._names or []):
                raise ValueError(f"The views are {list(views)}, but the encoders {self._names}.")
            views = [views[name] for name in self._names or []]
        if len(views) != len(self.encoders):
            raise ValueError(f"There are {len(views)} views for {len(self.encoders)} encoders.")
        evidence = [_evidence(*pair) for pair in zip(self.encoders, views, strict=True)]
        shapes = [tuple(output.shape) for output in evidence]
        if len(set(shapes)) > 1 or len(shapes[0]) != 2:
            raise ValueError(f"Every encoder must give (rows, classes), but they gave {shapes}.")
        return torch.stack(evidence)


def _evidence(encoder: nn.Module, view: Any) -> Tensor:
    if isinstance(view, Tensor) and view.is_floating_point():
        present = ~view.isnan().reshape(len(view), -1).all(dim=1)
        if not present.all():
            of_present = _softplus(encoder(view[present]))
            return of_present.new_full((len(view), *of_present.shape[1:]), torch.nan).index_put(
                (present,), of_present
            )
    return _softplus(encoder(view))


def _softplus(output: Tensor) -> Tensor:
    return nn.functional.softplus(output.to(torch.promote_types(output.dtype, torch.float32)))
