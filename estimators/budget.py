"""Keeping a whole fit within `max_time`.

A solver can stop between iterations, but a PCA or one pass over millions of pairs cannot. So their
cost is estimated first, and where it would not fit they get less data, which the user is told.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import as_number

GRACE = 0.4  # seconds: a step this short is never cut, as a fit may run one second over
PROBE_SIDE = 300  # of a matrix product that takes about a millisecond
FLOPS_AN_ENTRY = 100  # what a pass over an array costs for each entry, in those of a product
FEWEST_FEATURES, FEWEST_SAMPLES, FEWEST_PAIRS = 32, 500, 2_000  # with less, little is learned


@dataclass(frozen=True, eq=False)
class Budget:
    """The time left to a fit, and what was left out to save it."""

    seconds: float = math.inf
    began: float = field(default_factory=time.perf_counter)
    cuts: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, max_time: Any) -> Budget:
        return cls() if max_time is None else cls(as_number(max_time, "max_time", most=math.inf))

    @property
    def left(self) -> float:
        return max(self.began + self.seconds - time.perf_counter(), 0.0)

    @property
    def for_solver(self) -> float:
        """The time left, or a moment for a few iterations if a long set-up has used it up."""
        return max(self.left, min(self.seconds / 5, GRACE))

    def part(self, share: float) -> Budget:
        """A budget of its own for a step that may take this share of the time left."""
        return Budget(share * self.left)

    def affords(self, flops: float, share: float) -> bool:
        """Whether this much work fits in this share of the time left."""
        return self.left == math.inf or flops / self._speed <= max(share * self.left, GRACE)

    def most(self, wanted: int, fewest: int, flops: Callable[[int], float], share: float) -> int:
        """The largest count up to `wanted` whose work is affordable, or else `fewest`."""
        count = wanted
        while count > fewest and not self.affords(flops(count), share):
            count = max(count * 4 // 5, fewest)
        return count

    @cached_property
    def _speed(self) -> float:
        """Operations a second on this machine, as it is loaded now."""
        square = np.ones((PROBE_SIDE, PROBE_SIDE))
        moments = [time.perf_counter()]
        for _ in range(5):
            np.matmul(square, square)
            moments.append(time.perf_counter())
        return 2 * PROBE_SIDE**3 / float(np.diff(moments).min())
