"""A multi-view evidential network around the user's own encoders."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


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

    def forward(
        self, views: Sequence[Any] | Mapping[str, Any], return_features: bool = False
    ) -> Any:
        """Return each view's evidence and, with `return_features`, its features for the filter.

        They are what the encoder's last `nn.Linear` was given, or else its output.
        """
        if isinstance(views, Mapping):
            if set(views) != set(self._names or []):
                raise ValueError(f"The views are {list(views)}, but the encoders {self._names}.")
            views = [views[name] for name in self._names or []]
        if len(views) != len(self.encoders):
            raise ValueError(f"There are {len(views)} views for {len(self.encoders)} encoders.")
        pairs = zip(self._names or range(len(views)), self.encoders, views, strict=True)
        evidence, features = zip(*(_encoded(*pair, return_features) for pair in pairs), strict=True)
        shapes = [tuple(output.shape) for output in evidence]
        if len(set(shapes)) > 1 or len(shapes[0]) != 2:
            raise ValueError(f"Every encoder must give (rows, classes), but they gave {shapes}.")
        return (torch.stack(evidence), list(features)) if return_features else torch.stack(evidence)


def _encoded(
    name: object, encoder: nn.Module, view: Any, with_features: bool
) -> tuple[Tensor, Tensor]:
    """Return a view's evidence and features."""
    if not (isinstance(view, Tensor) and view.is_floating_point()) or view.isfinite().all():
        return _run(encoder, view, with_features)
    present = ~view.isnan().reshape(len(view), -1).all(dim=1)
    with _stored_statistics(encoder) if present.sum() < 2 else nullcontext():
        evidence, features = _run(encoder, view[present], with_features)
    if not evidence.isfinite().all() and not view[present].isfinite().all():
        raise ValueError(
            f"The view {name!r} has a row with some NaN or infinite cells, which would turn its "
            "encoder's weights to NaN. Fill them in, or make the whole row NaN: a missing view."
        )
    return _among_all(evidence, present), _among_all(features, present)


def _run(encoder: nn.Module, view: Any, with_features: bool) -> tuple[Tensor, Tensor]:
    given: list[Tensor] = []

    def keep(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        given[:] = inputs[:1]

    with ExitStack() as hooks:
        for part in encoder.modules() if with_features else ():
            if isinstance(part, nn.Linear):
                hooks.enter_context(part.register_forward_pre_hook(keep))
        output = encoder(view)
    evidence = nn.functional.softplus(output.to(torch.promote_types(output.dtype, torch.float32)))
    return evidence, (given[0] if given and len(given[0]) == len(output) else output).detach()


def _among_all(of_present: Tensor, present: Tensor) -> Tensor:
    missing = of_present.new_full((len(present), *of_present.shape[1:]), torch.nan)
    return missing.index_put((present,), of_present)


@contextmanager
def _stored_statistics(encoder: nn.Module) -> Iterator[None]:
    """Batch norm cannot learn from one row."""
    norms = [part for part in encoder.modules() if isinstance(part, _BatchNorm) and part.training]
    try:
        for norm in norms:
            norm.eval()
        yield
    finally:
        for norm in norms:
            norm.train()
