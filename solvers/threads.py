"""BLAS threads for stretches of small calls."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the pools are listed)
from threadpoolctl import ThreadpoolController

THREADED_FLOPS = 2e9  # about 50 ms on one core
FLOPS_AN_ENTRY = 12  # of each hinge's matrix, in one pass over six views

# The limits are the process's, and Python threads would restore them in the wrong order. So one
# thread at a time may set them, and the others take what they find.
_setter = threading.RLock()


@contextmanager
def blas_threads_for(flops: float, only_numpy: bool = False) -> Iterator[None]:
    """One BLAS thread, unless a typical call inside has enough flops to pay for more.

    NumPy and SciPy each bring their own OpenBLAS, whose idle threads spin. Where short calls
    alternate between the two, each library's threads take the cores from the other's. With
    `only_numpy` the large calls are NumPy's, so SciPy's own BLAS never gets threads.
    """
    small = flops < THREADED_FLOPS
    if not (small or only_numpy) or not _setter.acquire(blocking=False):
        yield
        return
    try:
        with _pools(scipys_only=not small).limit(limits=1):
            yield
    finally:
        _setter.release()


@cache
def _pools(scipys_only: bool) -> ThreadpoolController:
    pools = ThreadpoolController().select(user_api="blas")
    paths = [pool.filepath for pool in pools.lib_controllers]
    own = [path for path in paths if {"scipy", "scipy.libs"} & set(Path(path).parts[-3:-1])]
    return pools.select(filepath=own) if scipys_only else pools
