"""BLAS threads for stretches of small calls."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the pools are listed)
from threadpoolctl import ThreadpoolController

THREADED_FLOPS = 2e9  # about 50 ms on one core

# The limits are the process's, and Python threads may overlap in any order. So the first to limit
# a library notes its count, and the last to leave restores it.
_lock = threading.Lock()
_holders: Counter[Any] = Counter()
_original: dict[Any, int] = {}


@contextmanager
def blas_threads_for(flops: float, only_numpy: bool = False) -> Iterator[None]:
    """One BLAS thread, unless a typical call inside has enough flops to pay for more.

    NumPy and SciPy each bring their own OpenBLAS, whose idle threads spin. Where short calls
    alternate between the two, each library's threads take the cores from the other's. With
    `only_numpy` the large calls are NumPy's, so SciPy's own BLAS never gets threads.
    """
    small = flops < THREADED_FLOPS
    with _lock:
        limited = [pool for pool, of_scipy in _pools() if small or (only_numpy and of_scipy)]
        for pool in limited:
            if not _holders[pool]:
                _original[pool] = pool.num_threads
                pool.set_num_threads(1)
            _holders[pool] += 1
    try:
        yield
    finally:
        with _lock:
            for pool in limited:
                _holders[pool] -= 1
                if not _holders[pool]:
                    pool.set_num_threads(_original[pool])


@cache
def _pools() -> list[tuple[Any, bool]]:
    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(p, bool({"scipy", "scipy.libs"} & set(Path(p.filepath).parts[-3:-1]))) for p in pools]
