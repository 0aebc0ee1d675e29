"""Shrinking a hinge problem's multipliers until every slack C_k + G_k(lam) is proved PSD."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.verified.definite import largest_step
from cvxmetric.formulations.verified.pairs import ORDINARY, Precision

FEW = 100  # hinges, whose exact slack takes milliseconds


class Slack(NamedTuple):
    """One block of cost + near - far. All three are PSD: balls, or exact matrices."""

    cost: Any
    near: Any  # the weighted scatter of the pairs that should be near
    far: Any


def feasible_multipliers(
    lam: Array,
    gains: Array,
    far: NDArray[np.bool_] | None,
    slacks: Callable[[Precision], Sequence[Slack]],
    precisions: Iterable[Precision],
    accuracy: float,
) -> Array:
    """The better of two repairs of 0 <= lam <= c, whose dual value is gains' lam.

    One scales all of lam. If each hinge has one pair, and `far` marks those that should be far,
    the other scales only these. It loses far less where the two sums nearly cancel and dwarf C.
    """
    whole = float(gains @ lam)
    if not whole > 0:
        return np.zeros_like(lam)
    of_far = whole if far is None else float(gains[far] @ lam[far])
    best = (0.0, 0.0, 0.0)  # the value, and the factors of the near and the far multipliers
    hoped = whole
    for precision in precisions:
        if precision is Precision.EXACT and len(lam) > FEW and best[0] >= (1 - ORDINARY) * hoped:
            break
        blocks = slacks(precision)
        step, hoped = _common_step((cost, near - apart) for cost, near, apart in blocks)
        best, hoped = max(best, (step * whole, step, step)), hoped * whole
        if step < 1 - accuracy and far is not None and lam[~far].any():
            step, unproved = _common_step((cost + near, -apart) for cost, near, apart in blocks)
            best = max(best, (whole - (1 - step) * of_far, 1.0, step))
            hoped = max(hoped, whole - (1 - unproved) * of_far)
        if hoped - best[0] <= accuracy * hoped:
            break
    _, of_near_pairs, of_far_pairs = best
    if far is None:
        return of_far_pairs * lam
    # Rounding each product outwards can only raise the slack.
    return np.where(far, _times(lam, of_far_pairs, 0.0), _times(lam, of_near_pairs, np.inf))


def _common_step(pencils: Iterable[tuple[Any, Any]]) -> tuple[float, float]:
    proved, hoped = zip(*(largest_step(*pencil) for pencil in pencils), strict=True)
    return min(proved), min(hoped)


def _times(lam: Array, factor: float, towards: float) -> Array:
    if factor in (0, 1):
        return factor * lam
    return np.minimum(np.nextafter(factor * lam, towards), lam)
