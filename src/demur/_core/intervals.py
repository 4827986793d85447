"""The 95% intervals that measurements come with."""

from typing import Any

import numpy as np
from scipy.special import betaincinv

Z = 1.959964  # standard errors on each side
_TAIL = 0.025


def upper_end(share: float, n_rows: Any) -> Any:
    """Return Clopper and Pearson's upper end, for this share of so many rows."""
    if share >= 1:
        return np.ones_like(n_rows)
    return betaincinv(share * n_rows + 1, (1 - share) * n_rows, 1 - _TAIL)


def lower_end(share: float, n_rows: float) -> float:
    return 1 - float(upper_end(1 - share, n_rows))
