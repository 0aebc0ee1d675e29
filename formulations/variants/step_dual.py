"""Repairing a step variant's dual until I + sum_p y_p lam_p A_p + sum_j Z_j is proved PSD."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.conflicts import conflict_proof
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.formulations.terms.caps import Cap
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.formulations.variants.step_pairs import WeightedPairs
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball, total
from cvxmetric.formulations.verified.definite import (
    eigenvalue_ceilings,
    largest_step,
    margin,
    upper_factor,
)
from cvxmetric.formulations.verified.pairs import Precision


class Proved(NamedTuple):
    bound: float
    lam: Array
    Zs: list[Array]


def repaired(
    pairs: WeightedPairs,
    penalties: Sequence[Penalty],
    guess: tuple[Array, list[Array]],
    conjugates: Callable[[Sequence[Array]], float],
    accuracy: float,
) -> Proved:
    """The best of a few repairs of an admissible guess.

    One scales the whole dual. One scales only the multipliers that push pairs apart, which loses
    far less where the two sums nearly cancel. Before either, a penalty may take up the deficit.
    """
    lam, given = guess
    is_near = pairs.labels * lam > 0

    def scaled(Zs: list[Array], t: float, of_rest: float) -> Proved:
        # Rounding each product outwards can only raise the slack.
        shrunk = np.where(is_near, _times(lam, of_rest, outwards=True), _times(lam, t))
        Zs = [of_rest * Z for Z in Zs]
        bound = float((Ball.of(pairs.dual_value(shrunk)) - conjugates(Zs)).lower)
        return Proved(bound, shrunk, Zs)

    best, choices = Proved(-math.inf, lam, given), [given]
    for precision in pairs.pairs.precisions(int(np.count_nonzero(lam))):
        near, far = _scatters(pairs, lam, precision)
        identity, hoped = _like(Ball(np.eye(pairs.pairs.side)), near), -math.inf
        for Zs in choices:
            rest = near + _like(_symmetric_sum(Zs, pairs.pairs.side), near)
            for whole in (True, False):
                pencil = (identity, rest - far) if whole else (identity + rest, -far)
                t, unproved = largest_step(*pencil)
                if t or whole:
                    found = scaled(Zs, t, t if whole else 1.0)
                    best = max(best, found, key=lambda proved: proved.bound)
                if whole and t >= 1 - accuracy:
                    return best
                if unproved > t * (1 + UNIT * 2**12) and _may_be_definite(pencil[0]):
                    hoped = max(hoped, scaled(Zs, unproved, unproved if whole else 1.0).bound)
            if Zs is given and precision is Precision.PLAIN:
                choices += _absorbing(penalties, given, identity + rest - far)
        if not hoped - best.bound > accuracy * abs(hoped):
            break
    return best


def _may_be_definite(matrix: Any) -> bool:
    """Where it is not, more digits would only take time."""
    return not isinstance(matrix, Ball) or upper_factor(matrix) is not None


def _scatters(pairs: WeightedPairs, lam: Array, precision: Precision) -> Iterator[Any]:
    """The two PSD parts of sum_p y_p lam_p A_p."""
    views = len(pairs.pairs.views)
    for sign in (1, -1):
        scatter = pairs.pairs.scatter(np.maximum(sign * pairs.labels * lam, 0), precision)
        yield scatter / views if isinstance(scatter, Ball) else scatter / rational.number(views)


def _symmetric_sum(Zs: Sequence[Array], side: int) -> Ball:
    """Its radii also cover the rounding of a multiple of each Z."""
    if not any(Z.any() for Z in Zs):
        return Ball(np.zeros((side, side)))
    summed = total(Ball(Z, 2 * UNIT * np.abs(Z) + TINY) for Z in Zs)
    return (summed + summed.T) / 2


def _like(matrix: Ball, other: Any) -> Any:
    """The ball or, beside an exact matrix, an exact one that lies below all of it."""
    if isinstance(other, Ball):
        return matrix
    exact = rational.matrix(matrix.mid)
    return exact - rational.matrix(np.diag(margin(matrix))) if np.any(matrix.rad) else exact


def _absorbing(penalties: Sequence[Penalty], Zs: list[Array], slack: Ball) -> Iterator[list[Array]]:
    shortfall = np.diag(4 * margin(slack)) - slack.mid
    if penalties and np.isfinite(shortfall).all():
        deficit = psd_factor(shortfall)
        for j, penalty in enumerate(penalties):
            yield [*Zs[:j], penalty.admissible(Zs[j] + deficit @ deficit.T), *Zs[j + 1 :]]


def _times(lam: Array, factor: float, outwards: bool = False) -> Array:
    if factor in (0, 1):
        return factor * lam
    sizes = np.nextafter(factor * np.abs(lam), math.inf if outwards else 0.0)
    return np.copysign(np.minimum(sizes, np.abs(lam)), lam)


def conflict(
    pairs: WeightedPairs, penalties: Sequence[Penalty], lam: Array, Zs: list[Array]
) -> tuple[Array, list[Array]] | None:
    """A proof that no M meets every r_p <= 0 and the caps (Farkas), or None."""
    caps = [isinstance(h, Cap) and h.is_ours for h in penalties]
    Zs = [Z * is_cap for Z, is_cap in zip(Zs, caps, strict=True)]
    if not (gain := pairs.dual_value(lam)) > 0:
        return None
    if any(caps):
        # 0 >= sum_p lam_p r_p = gain + <G + sum Z, M> - sum <Z, M>, and a cap bounds tr M.
        near, far = _scatters(pairs, lam, Precision.PLAIN)
        side = pairs.pairs.side
        deficit = eigenvalue_ceilings(far - near - _symmetric_sum(Zs, side))[-1]
        bounded: list[tuple[Any, Array]] = [
            (h, Z) for h, Z, is_cap in zip(penalties, Zs, caps, strict=True) if is_cap
        ]
        trace = Ball.of(min(h.c for h, _ in bounded)) * side
        reach = total(
            [trace * deficit, *(Ball.of(h.conjugate_ceiling(Ball(Z))) for h, Z in bounded)]
        )
        if gain > reach.upper:
            return lam, Zs
    # The search takes one threshold a kind, so it is given their means, and its find is checked.
    mu, beta = (_mean(pairs.thresholds, lam * (pairs.labels == y)) for y in (1, -1))
    found = conflict_proof(pairs.pairs, pairs.labels, mu, beta, lam)
    if found is None or not _gains_exactly(pairs, found):
        return None
    return found, [np.zeros_like(Z) for Z in Zs]


def _mean(values: Array, weights: Array) -> float:
    """Exact where the values are all the same."""
    used = values[weights > 0]
    return (
        float(np.clip(values @ weights / weights.sum(), used.min(), used.max()))
        if len(used)
        else 0.0
    )


def _gains_exactly(pairs: WeightedPairs, lam: Array) -> bool:
    used = np.flatnonzero(lam)
    offsets = (pairs.labels * pairs.thresholds)[used]
    return bool(rational.integers(lam[used])[0] @ rational.integers(offsets)[0] < 0)
