"""Exponential and power cones, scaled as by Dahl and Andersen (2022).

The barrier of each dual cone is -log psi(y) - sum_i w_i log |y_i|, for a concave psi.
"""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.cones.cone import Cone, Scaling

LONGEST_STEP = 2.0  # none longer is ever taken
HALVINGS = 12  # of a search for the boundary
NEWTON_STEPS = 12  # on a concave function of one variable, from a start that is near
CENTRAL = 1e-6  # nearer to the central path than this, the second secant equation is noise


class Nonsymmetric(Cone):
    @abstractmethod
    def inside(self, v: Array, dual: bool) -> Array:
        """For each cone, whether v is strictly inside it, or inside its dual."""

    @abstractmethod
    def derivatives(self, y: Array) -> tuple[Array, Array]:
        """`gradient`, and an F with F'F the barrier's Hessian. y may be complex."""

    @abstractmethod
    def conjugate(self, s: Array) -> Array:
        """The y whose `gradient` is s."""

    def gradient(self, y: Array) -> Array:
        return np.where(self.inside(y, True)[:, None], self.derivatives(y)[0], np.nan)

    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        """By bisection on its exponent, to within 2%."""
        signs = np.where(self.inside(v, dual), -1.0, 1.0)
        low, high = np.full(len(v), -60.0), np.where(signs < 0, 0.0, 60.0)
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            is_inside = self.inside(v + (signs * 2**middle)[:, None] * direction, dual)
            is_past = is_inside == (signs > 0)
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        return signs * 2 ** np.where(signs > 0, high, low)

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        good, bad = 0.0, LONGEST_STEP
        for _ in range(HALVINGS):
            step = (good + bad) / 2
            good, bad = (step, bad) if self.inside(v + step * change, dual).all() else (good, step)
        return good

    def scaling(self, s: Array, y: Array) -> Scaling:
        return _Secant(self, s, y)


class Exponential(Nonsymmetric):
    """y exp(x / y) <= z. Its dual is u < 0 with v - u - u log(-w / u) >= 0."""

    def centre(self) -> Array:
        return np.tile([-1.051383, 0.556409, 1.258967], (len(self.rows), 1))  # its own gradient

    def inward(self, v: Array, floor: Array, dual: bool) -> Array:
        """The floor is along the centre. The rest raises the last row and the exponent's."""
        own = np.abs(v) * ([0, 1, 1] if dual else [-1, 0, 1])
        return self.centre() * floor + own

    def inside(self, v: Array, dual: bool) -> Array:
        x, y, z = v.T
        x, y = (x - y, -x) if dual else (x, y)
        return (y > 0) & (z > 0) & (y * np.log(z / y) > x)

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        u, v, w = y.T
        zero, logarithm = 0 * u, np.log(-w / u)
        psi = v - u - u * logarithm
        slope = np.array([-logarithm, zero + 1, -u / w]) / psi
        bend = np.array([1 / u, zero, -1 / w]) * np.sqrt(-u / psi)
        first, last = np.array([1 / u, zero, zero]), np.array([zero, zero, 1 / w])
        return (slope + first + last).T, np.array([slope, bend, first, last]).transpose(2, 0, 1)

    def conjugate(self, s: Array) -> Array:
        x, y, z = s.T
        depth = np.log(z / y) - x / y
        t = depth / 2
        for _ in range(NEWTON_STEPS):
            t = t - (t + np.log1p(t) - depth) * (1 + t) / (2 + t)
        u, w = -1 / (t * y), (1 + 1 / t) / z
        return np.column_stack([u, 1 / y + u + u * np.log(-w / u), w])


class Power(Nonsymmetric):
    """x^a y^(1 - a) >= |z|. Its dual is the same cone in (u / a, v / (1 - a), w)."""

    def _mean(self, v: Array, dual: bool) -> Array:
        a, b = self.alpha, 1 - self.alpha
        return (v[:, 0] / a) ** a * (v[:, 1] / b) ** b if dual else v[:, 0] ** a * v[:, 1] ** b

    def centre(self) -> Array:
        return np.sqrt(np.column_stack([1 + self.alpha, 2 - self.alpha, 0 * self.alpha]))

    def inside(self, v: Array, dual: bool) -> Array:
        return (v[:, 0] > 0) & (v[:, 1] > 0) & (self._mean(v, dual) > np.abs(v[:, 2]))

    def derivatives(self, y: Array) -> tuple[Array, Array]:
        """Here psi is (mean - w) (mean + w), and each factor is concave."""
        (u, v, w), a, b = y.T, self.alpha, 1 - self.alpha
        zero, mean = 0 * u, self._mean(y, True)
        below = np.array([a * mean / u, b * mean / v, zero - 1]) / (mean - w)
        above = np.array([a * mean / u, b * mean / v, zero + 1]) / (mean + w)
        bend = np.array([1 / u, -1 / v, zero]) * np.sqrt(
            2 * a * b / (1 - w / mean) / (1 + w / mean)
        )
        first, second = np.array([1 / u, zero, zero]), np.array([zero, 1 / v, zero])
        factor = np.array([below, above, bend, np.sqrt(b) * first, np.sqrt(a) * second])
        return (below + above + b * first + a * second).T, factor.transpose(2, 0, 1)

    def conjugate(self, s: Array) -> Array:
        """With mean^2 / psi = 1 + 1 / t at y, one concave equation is left for t."""
        (x, y, z), a, b = s.T, self.alpha, 1 - self.alpha
        depth = np.log(self._mean(s, False) / np.maximum(np.abs(z), 1e-20 * self._mean(s, False)))
        p, q = (1 + a) / (2 * a), (1 + b) / (2 * b)
        t = np.zeros(len(s))
        for _ in range(NEWTON_STEPS):  # in log(1 + t), where the equation is nearly linear
            missing = depth - a * np.log1p(p * t) - b * np.log1p(q * t) + np.log1p(t) / 2
            slope = (1 + t) * (a * p / (1 + p * t) + b * q / (1 + q * t)) - 0.5
            t = np.expm1(np.log1p(t) + missing / slope)
        dual = np.column_stack([(1 + a + 2 * a / t) / x, (1 + b + 2 * b / t) / y, 0 * z])
        dual[:, 2] = -np.sign(z) * self._mean(dual, True) / np.sqrt(1 + t)
        return dual


class _Secant(Scaling):
    """Two BFGS updates of mu times the Hessian, made where that Hessian is the identity."""

    def __init__(self, cone: Nonsymmetric, s: Array, y: Array) -> None:
        if not (cone.inside(s, False) & cone.inside(y, True)).all():
            raise np.linalg.LinAlgError("outside the cone")
        self.cone, self.y = cone, y
        self.shadow, hessian = cone.derivatives(y)
        root = np.asarray(np.linalg.qr(hessian, mode="r"))
        self.whitening = np.linalg.inv(root).mT
        dual, primal = _times(root, y), _times(self.whitening, s)
        mu = (dual * primal).sum(axis=1, keepdims=True) / 3
        primal = primal / mu
        first = _updated(np.eye(3), dual, primal)
        dual_error, primal_error = dual - mu * _times(root, cone.conjugate(s)), primal - dual
        # In exact arithmetic both errors are orthogonal to the other point already.
        dual_error -= dual * (dual_error * primal).sum(axis=1, keepdims=True) / 3
        primal_error -= primal * (primal_error * dual).sum(axis=1, keepdims=True) / 3
        off = (dual_error * primal_error).sum(axis=1) > CENTRAL
        first[off] = _updated(first[off], dual_error[off], primal_error[off])
        self.R = np.linalg.solve(np.linalg.cholesky(mu[:, None] * first), self.whitening)
        self.point = self.apply(s)

    def apply(self, v: Array) -> Array:
        return _times(self.R, v)

    def adjoint(self, v: Array) -> Array:
        return _times(self.R.mT, v)

    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        """The barrier's third derivative comes from a complex step, which cancels no digits."""
        newton, step = _times(self.whitening.mT, _times(self.whitening, ds)), 1e-30
        hessian = self.cone.derivatives(self.y + step * 1j * self.adjoint(scaled_dy))[1]
        third = _times(hessian.mT, _times(hessian, newton)).imag / step
        return self.apply(mu * self.shadow + third / 2) - self.point


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("kij,kj->ki", matrices, vectors)


def _updated(matrix: Array, argument: Array, image: Array) -> Array:
    """The BFGS update, after which each matrix takes its argument to its image."""

    def projector(v: Array) -> Array:
        return v[:, :, None] * v[:, None, :] / (v * argument).sum(axis=1)[:, None, None]

    return matrix + projector(image) - projector((matrix @ argument[:, :, None])[:, :, 0])
