"""Spread work over threads, each with single-threaded BLAS.

Most of demur's time goes to element-wise functions and small products, which BLAS's own threads
do not speed up, and slow down by spinning.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _BlasLimit:
    """The limit is process-wide: the first caller sets it, and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pools: Any = None
        self._before: list[tuple[Any, int]] = []
        self._callers = 0

    @contextmanager
    def __call__(self) -> Iterator[int]:
        """Yield the number of threads that BLAS would have used."""
        with self._lock:
            if self._callers == 0:
                self._pools = self._pools or ThreadpoolController().select(user_api="blas")
                self._before = [(pool, pool.num_threads) for pool in self._pools.lib_controllers]
                for pool, _ in self._before:
                    pool.set_num_threads(1)
            self._callers += 1
        try:
            yield max((threads for _, threads in self._before), default=1)
        finally:
            with self._lock:
                self._callers -= 1
                if self._callers == 0:
                    for pool, threads in self._before:
                        pool.set_num_threads(threads)


single_threaded_blas = _BlasLimit()


def threaded_map(work: Callable[[T], R], items: Sequence[T], most: int = 16) -> list[R]:
    with single_threaded_blas() as allowed:
        if min(allowed, most, len(items)) <= 1:
            return [work(item) for item in items]
        with ThreadPoolExecutor(min(allowed, most)) as executor:
            # Each item runs in the caller's context, so that its notes are gathered with the rest.
            futures = [executor.submit(copy_context().run, work, item) for item in items]
            return [future.result() for future in futures]
