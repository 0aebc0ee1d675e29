"""What a Newton step needs of each cone, in multi-precision arithmetic.

Each class holds cones of one kind and size at a slack s and a multiplier y, one line a cone, and
raises OutsideError unless both are strictly inside. On the central path y = mu shadow. A step
towards the path at a new mu has

    dy + H ds = mu shadow - y - curvature(ds, dy),  where H s = y.

For the symmetric cones this is the direction of Helmberg, Rendl, Vanderbei and Wolkowicz, which
needs no eigenvalues: H ds is the Jordan triple product of s^-1, ds and y.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.formulations.conic.cones.nonsymmetric import Exponential, Power
from cvxmetric.proof.conic.cones import Kind, side_of, triangle_places
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.proof.rational import arb, arb_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import digits
from cvxmetric.solvers.exact.arithmetic import Balls, midpoints

FLINT_SPEEDUP = 12  # of one multiplication in a dense product, over one made from Python
SMALL_SIDE = 3  # up to here, NumPy multiplies matrices of objects sooner than FLINT converts them
UNBLOCKED_SIDE = 12  # of a factorisation by single columns
MOST_OFF_CENTRE = 0.5  # of an exponential or power cone, by which its H follows s


class OutsideError(ArithmeticError):
    """A slack or a multiplier is not strictly inside its cone."""


class Block:
    """The part B of A in some rows, on the columns that they use."""

    def __init__(self, rows: Indices, columns: Indices, values: Balls) -> None:
        order = np.argsort(columns, kind="stable")
        self.rows, self.columns, self.values = rows[order], columns[order], values[order]
        self.shape = int(rows.max()) + 1, int(columns.max()) + 1
        self.starts = np.searchsorted(self.columns, np.arange(self.shape[1] + 1))

    @cached_property
    def dense(self) -> Balls:
        B = exact.zeros(*self.shape)
        B[self.rows, self.columns] = self.values
        return B

    def transposed_times(self, X: Balls) -> Balls:
        """B'X."""
        height, width = self.shape
        if FLINT_SPEEDUP * (len(self.values) - height - width) > height * width:
            return exact.product(self.dense.T, X, kind=arb_mat)
        return np.add.reduceat(self.values[:, None] * X[self.rows], self.starts[:-1])


class Cones(ABC):
    shadow: Balls

    def __init__(self, kind: Kind, alphas: Balls, s: Balls, y: Balls) -> None:
        self.kind = kind
        self.s = s
        self.y = y

    def off_centre(self, mu: Any) -> float:
        """How far from the path they are, if their steps are good only near it: 1 is too far."""
        return 0.0

    @abstractmethod
    def scaled(self, ds: Balls) -> Balls:
        """H ds."""

    @abstractmethod
    def curvature(self, ds: Balls, dy: Balls) -> Balls:
        """The second-order term of the complementarity condition."""

    @abstractmethod
    def squared_norms(self, v: Balls) -> Balls:
        """Of a change in y, in the norm in which the dual cone holds the unit ball at `shadow`."""

    @abstractmethod
    def rate(self, ds: Balls, dy: Balls) -> float:
        """The reciprocal of the longest step inside the cones; zero or less if there is no end."""

    @abstractmethod
    def gram(self, k: int, rows: Indices, B: Block) -> Balls:
        """B'H B in cone k, for a B that has only these rows of the cone."""


def _positive(values: Balls) -> Balls:
    values = midpoints(values)
    if not (values > 0).all():
        raise OutsideError
    return values


def _largest(values: Balls) -> float:
    return float(exact.floats(values).max())


class Nonnegative(Cones):
    def __init__(self, kind: Kind, alphas: Balls, s: Balls, y: Balls) -> None:
        super().__init__(kind, alphas, _positive(s), _positive(y))
        self.shadow = 1 / s
        self.weights = y / s

    def scaled(self, ds: Balls) -> Balls:
        return self.weights * ds

    def curvature(self, ds: Balls, dy: Balls) -> Balls:
        return ds * dy * self.shadow

    def squared_norms(self, v: Balls) -> Balls:
        return np.square(v * self.s)

    def rate(self, ds: Balls, dy: Balls) -> float:
        return max(_largest(-ds / self.s), _largest(-dy / self.y))

    def gram(self, k: int, rows: Indices, B: Block) -> Balls:
        return B.transposed_times(self.weights[k, rows, None] * B.dense)


def _dot(left: Balls, right: Balls) -> Balls:
    return (left * right).sum(axis=-1, keepdims=True)


def reflected(kind: Kind, v: Balls) -> Balls:
    """J v, where the cone is one half of v'J v >= 0."""
    result = -v
    if kind is Kind.ROTATED:
        result[..., :2] = v[..., 1::-1]
    else:
        result[..., 0] = v[..., 0]
    return result


class SecondOrder(Cones):
    """Plain or rotated."""

    def __init__(self, kind: Kind, alphas: Balls, s: Balls, y: Balls) -> None:
        super().__init__(kind, alphas, s, y)
        _positive(np.append(s[:, 0], y[:, 0]))
        self.determinants = [_positive(_dot(v, reflected(kind, v))) for v in (s, y)]
        self.shadow = midpoints(reflected(kind, s) / self.determinants[0])

    def _triple(self, a: Balls, b: Balls, c: Balls) -> Balls:
        crossed = _dot(a, reflected(self.kind, c))
        return _dot(a, b) * c + _dot(c, b) * a - crossed * reflected(self.kind, b)

    def scaled(self, ds: Balls) -> Balls:
        return self._triple(self.shadow, ds, self.y)

    def curvature(self, ds: Balls, dy: Balls) -> Balls:
        return self._triple(self.shadow, ds, dy)

    def squared_norms(self, v: Balls) -> Balls:
        return 2 * _dot(v, self._triple(self.s, v, self.s))

    def rate(self, ds: Balls, dy: Balls) -> float:
        rates = []
        for v, change, determinant in zip(
            (self.s, self.y), (ds, dy), self.determinants, strict=True
        ):
            mirrored = reflected(self.kind, change) / determinant
            linear = exact.floats(_dot(v, mirrored))
            quadratic = exact.floats(_dot(change, mirrored))
            rates.append((np.sqrt(np.maximum(linear**2 - quadratic, 0)) - linear).max())
        return float(max(rates))

    def gram(self, k: int, rows: Indices, B: Block) -> Balls:
        whole = exact.zeros(B.shape[1], self.s.shape[1])
        whole[:, rows] = B.dense.T
        return B.transposed_times(self._triple(self.shadow[k], whole, self.y[k]).T[rows])


def batched_product(*factors: Balls) -> Balls:
    """Of matrices along the last two axes."""
    if max(factors[0].shape[1:]) <= SMALL_SIDE:
        result = factors[0]
        for factor in factors[1:]:
            result = result @ factor
        return result
    checkpoint()
    return np.stack([exact.product(*each, kind=arb_mat) for each in zip(*factors, strict=True)])


def whitening(S: Balls) -> Balls:
    """For each definite S, the lower triangular W with W S W' = I."""
    side = S.shape[-1]
    W = exact.zeros(*S.shape)
    if side > UNBLOCKED_SIDE:
        top, bottom = slice(side // 2), slice(side // 2, None)
        W[:, top, top] = whitening(S[:, top, top])
        B = batched_product(W[:, top, top], S[:, top, bottom])
        W[:, bottom, bottom] = whitening(S[:, bottom, bottom] - batched_product(B.mT, B))
        corner = batched_product(W[:, bottom, bottom], B.mT, W[:, top, top])
        W[:, bottom, top] = midpoints(-corner)
        return W
    rest = S.copy()
    for k in range(side):
        done, later = slice(k + 1), slice(k + 1, None)
        scale = 1 / np.sqrt(_positive(rest[:, k, k, None]))
        W[:, k, k] = arb(1)
        W[:, k, done] = midpoints(W[:, k, done] * scale)
        column = midpoints(rest[:, k, later] * scale)
        W[:, later, done] -= column[:, :, None] * W[:, None, k, done]
        rest[:, later, later] -= column[:, :, None] * column[:, None, :]
    return W


class Semidefinite(Cones):
    """A multiplier has twice each entry off the diagonal."""

    def __init__(self, kind: Kind, alphas: Balls, s: Balls, y: Balls) -> None:
        super().__init__(kind, alphas, s, y)
        self.side = side_of(s.shape[1])
        self.places = triangle_places(self.side)
        self.i, self.j = np.triu_indices(self.side)
        self.diagonal = np.diagonal(self.places)
        self.S = s[:, self.places]
        self.Y = self._dual_matrices(y)
        self.whitenings = whitening(self.S), whitening(self.Y)

    @cached_property
    def inverse(self) -> Balls:
        return midpoints(batched_product(self.whitenings[0].mT, self.whitenings[0]))

    @cached_property
    def shadow(self) -> Balls:  # type: ignore[override]
        return self._multipliers(self.inverse)

    def _dual_matrices(self, y: Balls) -> Balls:
        halved = y * arb(0.5)
        halved[:, self.diagonal] = y[:, self.diagonal]
        return halved[:, self.places]

    def _multipliers(self, Z: Balls) -> Balls:
        """Those of the symmetric parts."""
        packed = Z[:, self.i, self.j] + Z[:, self.j, self.i]
        packed[:, self.diagonal] = np.diagonal(Z, axis1=1, axis2=2)
        return packed

    def scaled(self, ds: Balls) -> Balls:
        return self._multipliers(batched_product(self.inverse, ds[:, self.places], self.Y))

    def curvature(self, ds: Balls, dy: Balls) -> Balls:
        dY = self._dual_matrices(dy)
        return self._multipliers(batched_product(self.inverse, ds[:, self.places], dY))

    def squared_norms(self, v: Balls) -> Balls:
        Z = batched_product(self.S, self._dual_matrices(v))
        return (Z * Z.mT).sum(axis=(1, 2))

    def rate(self, ds: Balls, dy: Balls) -> float:
        changes = ds[:, self.places], self._dual_matrices(dy)
        rates = []
        for W, change in zip(self.whitenings, changes, strict=True):
            white = exact.floats(batched_product(W, change, W.mT))
            rates.append(-np.linalg.eigvalsh(white).min() if np.isfinite(white).all() else math.inf)
        return float(max(rates))

    def gram(self, k: int, rows: Indices, B: Block) -> Balls:
        P, Y = self.inverse[k], self.Y[k]
        i, j = self.i[rows], self.j[rows]
        if self.side > UNBLOCKED_SIDE and 2 * len(rows) ** 2 > B.shape[1] * self.side**2:
            return self._gram_by_columns(P, Y, i, j, B)
        halves = np.where(i == j, arb(0.5), arb(1))[:, None]  # on few rows, H itself is cheap
        crossed = P[np.ix_(i, j)] * Y[np.ix_(j, i)]
        H = P[np.ix_(i, i)] * Y[np.ix_(j, j)] + P[np.ix_(j, j)] * Y[np.ix_(i, i)]
        H += crossed + crossed.T
        return B.transposed_times(halves * B.transposed_times(halves * H).T)

    def _gram_by_columns(self, P: Balls, Y: Balls, i: Indices, j: Indices, B: Block) -> Balls:
        """The trace of A_a P A_b Y for each two columns, in float64 digits at the speed of BLAS."""
        side, count = self.side, B.shape[1]
        width = digits.width_for(max(len(i), side))
        left, right, entries = (digits.Digits.of(values, width) for values in (P, Y, B.values))
        whole = np.zeros((len(entries.places), count, len(i)))
        whole[:, B.columns, B.rows] = entries.places
        rows = entries._replace(places=whole)
        parts = []
        for piece in chunks(count, side**2, least=1):
            A = np.zeros((len(whole), len(whole[0, piece]), side, side))
            A[:, :, i, j] = A[:, :, j, i] = whole[:, piece]
            AY = entries._replace(places=A.reshape(len(A), -1, side)).times(right)
            YA = AY.places.reshape(-1, *A.shape[1:]).mT.reshape(AY.places.shape)
            YAP = AY._replace(places=YA).times(left)
            Z = YAP.places.reshape(-1, *A.shape[1:])
            packed = Z[:, :, i, j] + Z[:, :, j, i] * (i != j)
            parts.append(rows.times(YAP._replace(places=packed.mT)).balls())
        return np.hstack(parts)


def _times(matrices: Balls, vectors: Balls) -> Balls:
    return (matrices * vectors[:, None, :]).sum(axis=-1)


def _projectors(v: Balls, y: Balls) -> Balls:
    return v[:, :, None] * (v / _dot(v, y))[:, None, :]


def _inverses(matrices: Balls) -> Balls:
    W = whitening(matrices)
    return midpoints(W.mT @ W)


class Nonsymmetric(Cones):
    """Exponential or power cones, whose path is s = mu gradient(y) for the dual cone's barrier.

    The inverse of H is minus half of the barrier's third derivative, along the y that s stands for.
    For a symmetric cone that is the triple product, and it keeps Newton's quadratic convergence.
    """

    def __init__(self, kind: Kind, alphas: Balls, s: Balls, y: Balls) -> None:
        super().__init__(kind, alphas, s, y)
        self.cone = (Power if kind is Kind.POWER else Exponential)(np.empty(s.shape, int), alphas)
        if not self._holds(s, y):
            raise OutsideError
        gradient, self.hessian = self._derivatives(y)
        self.inverse = _inverses(self.hessian)
        self.mu = midpoints(_dot(s, y) / 3)
        error = midpoints(_times(self.inverse, s) / self.mu - y)
        distance = np.sqrt(np.abs(exact.floats(_dot(error, _times(self.hessian, error)))))
        self.distance = float(distance.max())
        damping = MOST_OFF_CENTRE / np.maximum(distance, MOST_OFF_CENTRE)
        G = self.mu[:, :, None] * (self.hessian + self._bend(error * exact.balls(damping)))
        self.H = _inverses(G + _projectors(s, y) - _projectors(_times(G, y), y))
        self.shadow = _times(self.H, gradient)

    def off_centre(self, mu: Any) -> float:
        return max(self.distance, 1 - _largest(mu / self.mu) ** -1)

    def _holds(self, s: Balls, y: Balls) -> bool:
        return bool(self.cone.inside(s, False).all() and self.cone.inside(y, True).all())

    def _derivatives(self, y: Balls) -> tuple[Balls, Balls]:
        gradient, factor = map(midpoints, self.cone.derivatives(y))
        return gradient, factor.mT @ factor

    def _bend(self, direction: Balls) -> Balls:
        """Minus half of the third derivative along this direction, by a difference."""
        step = arb(2) ** -(exact.current_bits() // 4)
        with exact.precision(exact.current_bits() * 3 // 2):
            moved = self._derivatives(midpoints(self.y + step * direction))[1]
            return midpoints((self._derivatives(self.y)[1] - moved) / (2 * step))

    def scaled(self, ds: Balls) -> Balls:
        return _times(self.H, ds)

    def curvature(self, ds: Balls, dy: Balls) -> Balls:
        return _times(self.H, _times(self._bend(dy), _times(self.inverse, ds)))

    def squared_norms(self, v: Balls) -> Balls:
        return _dot(v, _times(self.hessian, v)) * self.mu**2

    def rate(self, ds: Balls, dy: Balls) -> float:
        rate = 0.8
        while rate < 1e6 and not self._holds(self.s + ds / rate, self.y + dy / rate):
            rate *= 1.25 if rate < 4 else 3
        return rate

    def gram(self, k: int, rows: Indices, B: Block) -> Balls:
        return B.transposed_times(self.H[k][np.ix_(rows, rows)] @ B.dense)


CLASSES: dict[Kind, Any] = {
    Kind.NONNEGATIVE: Nonnegative,
    Kind.SECOND_ORDER: SecondOrder,
    Kind.ROTATED: SecondOrder,
    Kind.SEMIDEFINITE: Semidefinite,
    Kind.EXPONENTIAL: Nonsymmetric,
    Kind.POWER: Nonsymmetric,
}
