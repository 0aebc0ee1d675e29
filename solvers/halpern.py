"""The restarted, reflected Halpern iteration that drives PDHG (Lu and Yang, 2024).

With one primal-dual step T, an epoch from the anchor z_0 is

    z_k = k / (k + 1) (2 T(z_(k-1)) - z_(k-1)) + z_0 / (k + 1).

It ends by the rules of PDLP (Applegate and others, 2021) on the residual |z - T(z)|.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array

SHORTEST_EPOCH = 10  # steps: a restart costs a pass over all the data
SUFFICIENT = 0.2  # of the epoch's first residual, at which it ends
NECESSARY = 0.8  # of the same, below which it ends if the residual rises
ARTIFICIAL = 0.36  # of all steps so far, which no epoch outlasts

Step = Callable[[list[Array]], tuple[list[Array], float]]  # z -> T(z), and the residual


def epoch(step: Step, anchor: list[Array], steps_before: int) -> Iterator[int]:
    """Yield k after each step. z may hold linear images of the iterate, which are averaged too."""
    z = anchor
    first = previous = math.inf
    for k in count(1):
        image, residual = step(z)
        yield k
        if k == 1:
            first = residual
        has_stalled = previous < residual <= NECESSARY * first
        is_long = k >= ARTIFICIAL * (steps_before + k)
        if k >= SHORTEST_EPOCH and (residual <= SUFFICIENT * first or has_stalled or is_long):
            return
        previous = residual
        keep = k / (k + 1)
        parts = zip(z, image, anchor, strict=True)
        z = [keep * (2 * new - old) + (1 - keep) * start for old, new, start in parts]


def rebalanced(weights: Any, primal: float, dual: Any) -> Any:
    """The primal weight for the next epoch: halfway to the ratio of the two distances moved.

    Both are given squared. With several dual blocks, `weights` and `dual` are arrays.
    """
    has_dual_moved = bool(np.any(dual > 0))
    if primal > 0 and has_dual_moved:
        weights = weights * np.clip(np.sqrt(dual / primal) / weights, 1e-2, 1e2) ** 0.5
    elif primal > 0 or has_dual_moved:
        weights = weights * (3.0 if has_dual_moved else 1 / 3)
    return np.clip(weights, 1e-15, 1e15)
