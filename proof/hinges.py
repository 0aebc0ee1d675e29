"""The dual check that the M-step, the triplet problems and LM3L's step share.

Each minimises sum_k <C_k, M_k> plus a loss on linear forms of the PSD blocks M_k. Multipliers lam
prove a bound if they lie in the loss's range of slopes and every slack C_k + near_k - far_k is PSD,
where near and far sum lam_p u_p u_p' over the pairs that should be near and far.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof.ball import Array, scaled_without_underflow
from cvxmetric.proof.definite import Pencil
from cvxmetric.proof.verdict import REFUSED, Bound


class Slack(NamedTuple):
    """One block of cost + near - far, as balls or as exact matrices."""

    cost: Any
    near: Any
    far: Any


@dataclass(frozen=True, eq=False)
class HingeDual:
    """Multipliers with their slacks, from which any multiple of them can be checked.

    If each multiplier has one pair, `is_far` marks those of the far pairs, and these may be scaled
    alone. Otherwise the slacks must have room for one rounding of each multiplier.
    """

    lam: Array
    is_far: Array | None
    slacks: Sequence[Slack]
    value: Callable[[Array, float], Bound]  # of scaled multipliers, given the near ones' factor

    def pencils(self, far_only: bool) -> list[Pencil]:
        """Each slack as a function of the factor."""
        return self._far_pencils if far_only else self._whole_pencils

    @cached_property
    def _whole_pencils(self) -> list[Pencil]:
        return [Pencil(cost, near - far) for cost, near, far in self.slacks]

    @cached_property
    def _far_pencils(self) -> list[Pencil]:
        return [Pencil(cost + near, -far) for cost, near, far in self.slacks]

    def bound(self, factor: float, far_only: bool = False) -> Bound:
        """What this multiple of the multipliers, or of the far ones alone, proves."""
        if not all(pencil.is_psd_at(factor) for pencil in self.pencils(far_only)):
            return REFUSED
        return self.value_if_feasible(factor, far_only)

    def value_if_feasible(self, factor: float, far_only: bool) -> Bound:
        if not 0 <= factor <= 1 or (far_only and self.is_far is None):
            return REFUSED
        if self.is_far is None:
            lam = scaled_without_underflow(self.lam, factor)
            return REFUSED if lam is None else self.value(lam, factor)
        # Rounding the far ones down and the near ones up can only raise the slack (lemma 12).
        near_factor = 1.0 if far_only else factor
        far = _times(self.lam, factor, towards=0.0)
        near = _times(self.lam, near_factor, towards=np.inf)
        return self.value(np.where(self.is_far, far, near), near_factor)


def _times(lam: Array, factor: float, towards: float) -> Array:
    if factor in (0, 1):
        return factor * lam
    sizes = np.abs(lam)
    return np.copysign(np.minimum(np.nextafter(factor * sizes, towards), sizes), lam)
