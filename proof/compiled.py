"""Loops that BLAS cannot do: compiled on first use, cached on disk, and shared among threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from cvxmetric.proof.ball import Array, Indices
from cvxmetric.proof.deadline import checkpoint

MANY_PAIRS = 100_000  # with fewer, loading numba takes longer than the loops save
NUMBERS_A_THREAD = 1 << 21  # about a millisecond, ten times what starting one costs
NUMBERS_AT_ONCE = 1 << 27  # between two looks at the time limit


@cache
def compiled(loop: Callable[..., None]) -> Callable[..., None]:
    """Sums may be reordered and fused with products. Both keep the usual bounds on rounding."""
    import numba

    compile_loop: Any = partial(numba.njit, loop, nogil=True, fastmath={"reassoc", "contract"})
    try:
        return compile_loop(cache=True)
    except RuntimeError:  # numba has found no folder that it may write to
        return compile_loop(cache=False)


def shares(rows: slice, count: int) -> list[slice]:
    ends = (rows.start + (rows.stop - rows.start) * k // count for k in range(count + 1))
    return [slice(*pair) for pair in pairwise(ends)]


def batches(count: int, width: int) -> list[slice]:
    """Slices of `count` rows of `width` numbers, each a fraction of a second's work."""
    return shares(slice(0, count), count * width // NUMBERS_AT_ONCE + 1)


def in_threads(loop: Callable[..., None], calls: Sequence[tuple[Any, ...]]) -> None:
    """Run the loop once for each tuple of arguments.

    NUMBA_NUM_THREADS limits the threads, and joblib sets it in its workers. They are Python's own,
    since numba's are not safe across a fork.
    """
    from numba import config

    checkpoint()
    run = compiled(loop)
    threads = min(vars(config)["NUMBA_NUM_THREADS"], len(calls))
    if threads == 1:
        for arguments in calls:
            run(*arguments)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda arguments: run(*arguments), calls))


def for_each_pair(loop: Callable[..., None], pairs: Indices, *tables: Array) -> Array:
    """The values that loop(pairs, values, *tables) fills in, one a pair."""
    values = np.empty(len(pairs))
    width = tables[0].shape[1]
    arguments = [read_only(table) for table in tables]
    for batch in batches(len(pairs), width):
        parts = shares(batch, max((batch.stop - batch.start) * width // NUMBERS_A_THREAD, 1))
        in_threads(loop, [(read_only(pairs[part]), values[part], *arguments) for part in parts])
    return values


def read_only(array: Array) -> Array:
    """One layout for all callers, so that each loop is compiled once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
