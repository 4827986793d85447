"""The secret that decides a review's or a gate's coins."""

import secrets
from typing import Any

import numpy as np


def secret_from(random_state: Any) -> str:
    """Return 16 bytes in hex, which a seed decides. With None, nobody can foresee them."""
    if random_state is None:
        return secrets.token_hex(16)
    if not isinstance(random_state, np.random.RandomState):
        if not isinstance(random_state, int | np.integer):
            raise ValueError(f"random_state takes a whole number, and not {random_state!r}.")
        random_state = np.random.RandomState(random_state)
    return str(random_state.bytes(16).hex())
