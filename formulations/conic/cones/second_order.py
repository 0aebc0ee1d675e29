"""Second-order cones: t >= |x|, and the rotated 2 u v >= |x|^2. Each is its own dual."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.cones.cone import Cone, Scaling, reciprocal

LONG = 8  # from this size on, the scaling is kept as a diagonal plus two vectors
HALF = np.sqrt(0.5)


class SecondOrder(Cone):
    @property
    def degree(self) -> int:
        return len(self.rows)

    def boost(self, v: Array) -> Array:
        """The argument with which `to_standard` takes v far from the boundary, if any does."""
        return np.ones(len(v))

    def to_standard(self, v: Array, boost: Array) -> Array:
        """A linear map on the cone t >= |x|."""
        return v

    def from_standard(self, v: Array, boost: Array) -> Array:
        """Its adjoint."""
        return v

    def centre(self) -> Array:
        count, size = self.rows.shape
        return self.from_standard(np.tile(np.eye(1, size), (count, 1)), np.ones(count))

    def gradient(self, y: Array) -> Array:
        boost = self.boost(y)
        y = self.to_standard(y, boost)
        return self.from_standard(_mirrored(y) / _size(y) ** 2, boost)

    def inward(self, v: Array, floor: Array, dual: bool) -> Array:
        return np.eye(1, v.shape[1]) * (np.abs(v) + floor)

    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        return (np.linalg.norm(v[:, 1:], axis=1) - v[:, 0]) / direction[:, 0]

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        boost = self.boost(v)
        v, change = self.to_standard(v, boost), self.to_standard(change, boost)
        seen = _rotated(_mirrored(v) / _size(v), change) / _size(v)  # from where v is the centre
        return reciprocal((np.linalg.norm(seen[:, 1:], axis=1) - seen[:, 0]).max())

    def scaling(self, s: Array, y: Array) -> Scaling:
        return _Hyperbolic(self, s, y)


class Rotated(SecondOrder):
    """Squares are kept in this form, in which a u far from v costs no digits."""

    def inward(self, v: Array, floor: Array, dual: bool) -> Array:
        return (np.arange(v.shape[1]) < 2) * (np.abs(v) + floor)

    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        """The larger root of (u + t) (v + t) = w, in the direction's units."""
        u, v_, w = *(v[:, :2] / direction[:, :2]).T, np.sum(v[:, 2:] ** 2, axis=1)
        w /= 2 * direction[:, 0] * direction[:, 1]
        root = np.sqrt((u - v_) ** 2 + 4 * w)
        return np.where(
            u + v_ > 0, 2 * (w - u * v_) / (root + np.abs(u + v_) + 1e-300), (root - u - v_) / 2
        )

    def from_cvxpy(self, value: Any) -> Array:
        y = super().from_cvxpy(value)
        return np.column_stack([y[:, 0] + y[:, 1], 2 * (y[:, 0] - y[:, 1]), 2 * y[:, 2:]])

    def boost(self, v: Array) -> Array:
        return np.sqrt(v[:, 1]) / np.sqrt(v[:, 0])

    def to_standard(self, v: Array, boost: Array) -> Array:
        first, second = HALF * v[:, 0] * boost, HALF * v[:, 1] / boost
        return np.column_stack([first + second, first - second, v[:, 2:]])

    def from_standard(self, v: Array, boost: Array) -> Array:
        first, second = HALF * (v[:, 0] + v[:, 1]), HALF * (v[:, 0] - v[:, 1])
        return np.column_stack([first * boost, second / boost, v[:, 2:]])


class _Hyperbolic(Scaling):
    """A hyperbolic rotation, times a number (Vandenberghe, The CVXOPT cone solvers, 2010)."""

    def __init__(self, cone: SecondOrder, s: Array, y: Array) -> None:
        self.cone, self.boost = cone, np.sqrt(cone.boost(s) / cone.boost(y))
        primal, dual = cone.to_standard(s, self.boost), cone.to_standard(y, 1 / self.boost)
        self.weight = np.sqrt(_size(dual) / _size(primal))
        primal, dual = primal / _size(primal), dual / _size(dual)
        self.axis = (_mirrored(primal) + dual) / np.sqrt(2 + 2 * _dot(primal, dual))
        self.point = self.apply(s)

    def apply(self, v: Array) -> Array:
        return self.weight * _rotated(self.axis, self.cone.to_standard(v, self.boost))

    def adjoint(self, v: Array) -> Array:
        return self.cone.from_standard(self.weight * _rotated(self.axis, v), self.boost)

    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        """Divides mu e - ds o dy by the point, in the cone's Jordan algebra."""
        point, a, b = self.point, self.apply(ds), scaled_dy
        head, tail = mu - _dot(a, b), -(a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:])
        first = (point[:, :1] * head - _dot(point[:, 1:], tail)) / _size(point) ** 2
        return np.hstack([first, (tail - first * point[:, 1:]) / point[:, :1]]) - point

    def factor(self) -> tuple[sparse.csr_array, Array]:
        count, size = self.point.shape
        if size < LONG:
            return super().factor()
        length = np.linalg.norm(self.axis[:, 1:], axis=1, keepdims=True)
        stretch = self.axis[:, :1] + length
        along = HALF * np.hstack([np.ones((count, 1)), self.axis[:, 1:] / (length + (length == 0))])
        excess = np.sqrt(2 * length * stretch)  # the root of stretch^2 - 1
        vectors = [excess * along, excess / stretch * _mirrored(along)]
        places = np.arange(count * size), np.arange(count + 1) * size
        rows = [
            sparse.csr_array(
                (self.cone.from_standard(self.weight * v, self.boost).ravel(), *places)
            )
            for v in vectors
        ]
        diagonal = np.tile(self.weight, size)
        diagonal[:, 0], diagonal[:, 1] = diagonal[:, 0] * self.boost, diagonal[:, 1] / self.boost
        factor = sparse.vstack([sparse.diags_array(diagonal.ravel()), *rows], format="csr")
        return factor, np.repeat([1.0, -1.0], [count * (size + 1), count])


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ki,ki->k", a, b)[:, None]


def _size(v: Array) -> Array:
    """The root of t^2 - |x|^2, or NaN outside the cone."""
    length = np.linalg.norm(v[:, 1:], axis=1, keepdims=True)
    return np.sqrt(v[:, :1] - length) * np.sqrt(v[:, :1] + length)


def _mirrored(v: Array) -> Array:
    return np.hstack([v[:, :1], -v[:, 1:]])


def _rotated(axis: Array, v: Array) -> Array:
    """v under the hyperbolic rotation that takes (1, 0) to `axis`."""
    inner = _dot(axis[:, 1:], v[:, 1:])
    tail = v[:, 1:] + (v[:, :1] + inner / (1 + axis[:, :1])) * axis[:, 1:]
    return np.hstack([axis[:, :1] * v[:, :1] + inner, tail])
