"""A time limit that reaches into long computations, which look at it between their pieces."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

CHUNK_ENTRIES = 1 << 17  # a chunk of this many numbers stays in cache
FLOPS_A_SECOND = 5e10  # of a factorisation on a fast desktop: a step that needs more cannot fit
QUICK_ENTRIES = 5000  # of a sparse matrix whose factorisation is short, however it fills in
GLANCE_SECONDS = 0.02

Result = TypeVar("Result")

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class TimeIsUpError(Exception):
    """Caught by the driver, which then returns the best that it has."""


@contextmanager
def until(moment: float) -> Iterator[None]:
    """Within the block, `checkpoint` raises after this moment of `time.perf_counter`."""
    token = _deadline.set(moment)
    try:
        yield
    finally:
        _deadline.reset(token)


def checkpoint(flops: float = 0.0) -> None:
    """Stop if the time is up, or would be long before an uninterruptible step of this size ends."""
    moment = _deadline.get()
    if moment < math.inf and time.perf_counter() + flops / FLOPS_A_SECOND > moment:
        raise TimeIsUpError


def interruptibly(work: Callable[[], Result], entries: int) -> Result:
    """Make one long call of a library, so that the time limit and Ctrl-C need not wait for it.

    If it is given up, its thread runs to its end unheeded.
    """
    checkpoint()
    if entries < QUICK_ENTRIES:
        return work()
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while wait([future], GLANCE_SECONDS).not_done:
        checkpoint()
    return future.result()


def chunks(count: int, width: int, least: int = 64) -> Iterator[slice]:
    """Slices that cover `count` rows of `width` numbers, a cache-sized piece at a time."""
    size = max(least, CHUNK_ENTRIES // max(width, 1))
    for start in range(0, count, size):
        if start:
            checkpoint()
        yield slice(start, start + size)
