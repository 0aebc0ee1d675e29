"""The checks of MT-SRML's group lasso, with weights, penalties and PSD metrics.

    min  sum_m |z - K_m a_m|^2 + lam sum_n w_n |a^n| + sum_j h_j(A)

Take any theta, any Z_j and, if each D_m must be PSD, any factors F_m. For every feasible A,

    objective >= <theta, z> - |theta|^2 / 4 - sum_j h_j*(Z_j) + sum_n (lam w_n |a^n| - <G_n, a^n>)

with G = K' theta + (u' F F' u) - sum_j Z_j. The last sum is not negative if every row of G is
within its limit lam w_n.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxmetric.proof import terms
from cvxmetric.proof.ball import TINY, Array, Ball, Indices, gamma, scaled_without_underflow
from cvxmetric.proof.doublets import FreeColumns, ViewMetric, column_lengths
from cvxmetric.proof.kernels import VerifiedKernel
from cvxmetric.proof.pairs import Precision
from cvxmetric.proof.verdict import REFUSED, Bound


class LassoDual(NamedTuple):
    theta: Array
    Zs: Sequence[Array] = ()
    factors: Sequence[Array] = ()  # one a view, or none


class Absorber(NamedTuple):
    """Z_j gains G - target on these rows, so that G is exactly the target there."""

    j: int
    rows: Indices
    target: Array


@dataclass(frozen=True, eq=False)
class Lasso:
    kernels: Sequence[VerifiedKernel]
    metrics: Sequence[ViewMetric]  # one a view, or none for given kernels
    z: Array
    lam: float
    weights: Array | None  # an infinite one holds its row at zero
    penalties: Sequence[terms.Penalty]
    psd: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.z), len(self.kernels)

    def objective(self, A: Array, precision: Precision) -> Ball:
        used = A.any(axis=1)
        lengths = Ball(A[used]).norms(axis=1)
        if self.weights is not None:
            lengths *= self.weights[used]
        fit = _products(self.kernels, A, np.arange(len(A)), precision)
        residuals = self.z[:, None] - fit
        value = (residuals * residuals).sum() + self.lam * lengths.sum()
        return value + terms.penalty_sum(self.penalties, A) if self.penalties else value

    def violation(self, A: Array, bases: Sequence[Array | None]) -> float:
        """Zero proves A feasible. With `psd`, each view has a basis for `ViewMetric.violation`."""
        sizes = [terms.penalty_violation(self.penalties, A)]
        if self.weights is not None:
            sizes.append(float(np.abs(A[np.isinf(self.weights)]).max(initial=0.0)))
        if self.psd:
            views = zip(self.metrics, A.T, bases, strict=True)
            sizes += [metric.violation(a, basis) for metric, a, basis in views]
        return max(sizes)

    @cached_property
    def least(self) -> float:
        """The bound that zero multipliers prove."""
        return terms.least_penalty(self.penalties, self.shape)

    @cached_property
    def limits(self) -> Array:
        """lam w_n, rounded down."""
        if self.weights is None:
            return np.full(len(self.z), self.lam)
        products = np.maximum((Ball(self.weights) * self.lam).lower, 0)
        return np.where(np.isinf(self.weights), np.inf, products)

    def correlations(self, theta: Array, precision: Precision) -> Correlations:
        transposed = [K.transposed() for K in self.kernels]
        values = _products(transposed, theta, np.arange(len(self.z)), precision)
        return Correlations(transposed, theta, values, precision is not Precision.EXACT)

    def remainder(self, correlations: Correlations, dual: LassoDual) -> Ball:
        """G."""
        G = correlations.values
        if dual.factors:
            views = zip(self.metrics, dual.factors, strict=True)
            G += Ball.joined((metric.forms(F) for metric, F in views), np.column_stack)
        for Z in dual.Zs:
            G -= Z
        return G

    def bound(
        self,
        correlations: Correlations,
        Zs: Sequence[Array] = (),
        factors: Sequence[Array] = (),
        absorber: Absorber | None = None,
        free_columns: Sequence[FreeColumns] | None = None,
    ) -> Bound:
        """What theta, the Z_j and the factors prove. There are two ways to treat a long row of G.

        An `absorber` moves what is too much into one Z_j.
        With `free_columns`, the rows whose limit is zero are charged for.
        """
        dual = LassoDual(correlations.theta, list(Zs), list(factors))
        if (factors and not self.psd) or len(Zs) != len(self.penalties):
            return REFUSED
        G, slopes = self.remainder(correlations, dual), [Ball(Z) for Z in Zs]
        if absorber is not None:
            j, rows, target = absorber
            slopes[j] = slopes[j].replaced(rows, slopes[j][rows] + (G[rows] - target))
            G = G.replaced(rows, Ball(target))
            dual = dual._replace(Zs=[Z.mid for Z in slopes])
        is_long = ~(row_lengths(G.largest) <= self.limits) & ~G.is_zero.all(axis=1)
        theta = Ball(dual.theta)
        value = (theta * (self.z[:, None] - theta / 4)).sum()
        value -= terms.conjugate_sum(self.penalties, slopes)
        if free_columns is not None and absorber is None:
            is_long &= self.limits > 0
            value -= self._charge(dual, G, free_columns, float(value.lower))
        return (
            REFUSED if is_long.any() or value.lower == math.inf else Bound(float(value.lower), dual)
        )

    def _charge(
        self, dual: LassoDual, G: Ball, columns: Sequence[FreeColumns], bound: float
    ) -> float:
        """The most that a point below `bound` gains from the rows of G whose limit is zero.

        Such a point has a bounded fit K_F a_F on those rows F. So it gains at most the length of
        that fit times the length of the part of theta in the span of K_F.
        """
        free = np.flatnonzero(self.limits == 0)
        views = zip(columns, self.kernels, strict=True)
        if not all(c.kernel is K and np.array_equal(c.rows, free) for c, K in views):
            return math.inf
        if any(Z[free].any() for Z in dual.Zs) and not all(c.independent for c in columns):
            return math.inf
        # It spends at most `level` on its residuals and its rows' lengths.
        level = (Ball.of(bound) - self.least).clip(0.0)
        fit = Ball(self.z).norms() + level.sqrt() + level * self._leverage
        prices = Ball.joined(c.price(G[free, m]) for m, c in enumerate(columns))
        return float((fit * prices.sum()).upper)

    @cached_property
    def _leverage(self) -> float:
        """The longest fit that one unit of the row penalty can pay for."""
        limited = (self.limits > 0) & (self.limits < math.inf)
        lengths = np.max([column_lengths(K)[limited] for K in self.kernels], axis=0)
        return float((Ball(lengths) / self.limits[limited]).upper.max(initial=0.0))


@dataclass(frozen=True, eq=False)
class Correlations:
    """theta, and an enclosure of [K_1' theta_1, ..., K_V' theta_V]."""

    transposed: Sequence[VerifiedKernel]
    theta: Array
    values: Ball
    is_scalable: bool  # whether the radii also cover one rounding of each entry of theta

    def recomputed(self, rows: Indices, precision: Precision) -> Correlations:
        values = self.values.replaced(rows, _products(self.transposed, self.theta, rows, precision))
        is_scalable = self.is_scalable and precision is not Precision.EXACT
        return replace(self, values=values, is_scalable=is_scalable)

    def scaled(self, factor: float) -> Correlations | None:
        """Those of the rounded multiple of theta, without a new product (lemma 12)."""
        theta = scaled_without_underflow(self.theta, factor)
        if theta is None or not self.is_scalable:
            return None
        return Correlations(self.transposed, theta, self.values * factor, False)


def row_lengths(sizes: Array) -> Array:
    """Upper bounds on the lengths of rows that hold no negative number (lemma 2)."""
    count = sizes.shape[1]
    unit = np.ldexp(0.5, np.frexp(sizes.max(axis=1))[1])
    scaled = sizes / unit[:, None]
    squares = np.einsum("nm,nm->n", scaled, scaled) + 4 * count * TINY
    lengths = np.sqrt(squares) * (1 + gamma(count + 6)) * unit + TINY
    return np.where(np.isnan(lengths), np.inf, lengths)


def _products(
    kernels: Sequence[VerifiedKernel], A: Array, rows: Indices, precision: Precision
) -> Ball:
    """These rows of [K_1 a_1, ..., K_V a_V]."""
    if not np.isfinite(A).all():
        return Ball(np.full((len(rows), len(kernels)), np.nan), np.inf)
    columns = (K.times(a, rows, precision) for K, a in zip(kernels, A.T.copy(), strict=True))
    return Ball.joined(columns, np.column_stack)
