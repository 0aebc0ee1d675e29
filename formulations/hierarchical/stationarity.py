"""How far a point of HM3L's eq. 5 is from stationary, in the units of the objective.

With M = L'L and z = (L, sqrt(gamma) P), eq. 5 is |z|^2 + sum_p c_p [r_p(z)]+. Replace each r_p by
its tangent at z. What is left is convex, and by duality the most that it can fall is

    min over 0 <= lam <= c of   |2 z + J'lam|^2 / 4  +  sum_p (c_p [r_p]+ - lam_p r_p)

where J is the Jacobian of r. That is zero exactly where some subgradient is zero. Unlike the norm
of one subgradient, it falls to zero on the way to a kink too.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.view_hinges import ViewHinges

FEW_PAIRS, MOST_PAIRS = 100, 2000  # whose multipliers are optimised
NEAR_KINK = 3e-3  # of the larger threshold
JACOBIAN_ENTRIES = 20_000_000  # 160 MB


def promised_decrease(hinges: ViewHinges, gamma: float, L: Array, P: Array) -> float:
    """An upper bound on that fall: pairs far from their kink keep lam_p = 0 or c_p."""
    points = hinges.embed(L @ P)
    residuals = hinges.residuals(points)
    root = math.sqrt(gamma)

    def half_gradient(lam: Array) -> tuple[Array, Array]:
        slopes = hinges.gradient(lam / 2, points)
        return L + slopes @ P.T, root * P + L.T @ slopes / root

    lam = hinges.weights * (residuals > 0)
    in_L, in_P = half_gradient(lam)
    plain = float(np.vdot(in_L, in_L) + np.vdot(in_P, in_P))
    if not 0 < plain < math.inf:
        return plain

    # Row p of J / 2 is (rows_L[p], left_k[p] u_k[p]' for each view k).
    free = _near_kink(hinges, residuals, JACOBIAN_ENTRIES // (L.size + P.shape[1]))
    signs = (hinges.labels * hinges.weights)[free, None] / len(hinges.views)
    rows_L = np.zeros((len(free), *L.shape))
    gram = np.zeros((len(free), len(free)))
    slope = -(hinges.weights * residuals)[free]
    for u, P_k, slopes in zip(
        hinges.differences(free), hinges.split(P), hinges.split(in_P), strict=True
    ):
        projected = u @ P_k.T
        mapped = signs * (projected @ L.T)
        left = mapped @ L / root
        rows_L += mapped[:, :, None] * projected[:, None, :]
        gram += (left @ left.T) * (u @ u.T)
        slope += 2 * np.vecdot(left @ slopes, u)
    flat = rows_L.reshape(len(free), L.size)
    gram += flat @ flat.T
    slope += 2 * flat @ in_L.ravel()

    active = (residuals[free] > 0).astype(float)
    lam[free] = hinges.weights[free] * _box_minimum(2 * gram, slope, active, plain)
    in_L, in_P = half_gradient(lam)
    unpaid = float((hinges.weights * (residuals > 0) - lam) @ residuals)
    return min(plain, float(np.vdot(in_L, in_L) + np.vdot(in_P, in_P)) + unpaid)


def _near_kink(hinges: ViewHinges, residuals: Array, most: int) -> Indices:
    count = max(FEW_PAIRS, int(np.sum(np.abs(residuals) <= NEAR_KINK * hinges.unit)))
    count = min(count, MOST_PAIRS, max(most, 1), len(residuals))
    return np.argpartition(np.abs(residuals), count - 1)[:count]


def _box_minimum(H: Array, slope: Array, origin: Array, value: float) -> Array:
    """Minimise value + slope's + s'Hs / 2 over t = origin + s in the unit box, to a few percent.

    A primal-dual barrier method: H is singular as a rule, which stalls first-order methods.
    """
    t = np.full(len(slope), 0.5)
    size = np.abs(slope + H @ (t - origin)).max()
    if not 0 < size < math.inf:
        return origin
    below, above = np.full(len(t), size), np.full(len(t), size)
    length = 0.0
    for _ in range(60):
        gradient = slope + H @ (t - origin)
        current = value + (t - origin) @ (slope + gradient) / 2
        if gradient @ (t - (gradient < 0)) <= 0.05 * current or current <= 1e-15 * value:
            break
        target = (0.02 if length > 0.8 else 0.2) * (below @ t + above @ (1 - t)) / (2 * len(t))
        try:
            factor = linalg.cho_factor(H + np.diag(below / t + above / (1 - t)))
        except ValueError:  # rounding has made the matrix indefinite or infinite
            break
        step = linalg.cho_solve(factor, target / t - target / (1 - t) - gradient)
        to_below = (target - below * step) / t - below
        to_above = (target + above * step) / (1 - t) - above
        shrinking = np.r_[-step / t, step / (1 - t), -to_below / below, -to_above / above]
        length = 0.99 / max(shrinking.max(), 0.99)
        t = t + length * step
        below = below + length * to_below
        above = above + length * to_above
        t = np.clip(t, 1e-100, 1 - 1e-15)
    return t
