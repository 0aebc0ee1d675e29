"""The LogDet template: stay near the Euclidean metric while paying a loss on each pair."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.logdet.pair_losses import PairLoss
from cvxmetric.formulations.problem import Finding, Point
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball, total
from cvxmetric.formulations.verified.definite import (
    distance_from_identity,
    is_psd,
    largest_step,
    log_determinant,
)
from cvxmetric.formulations.verified.pairs import Precision
from cvxmetric.formulations.verified.problem import quietly

if TYPE_CHECKING:
    import cvxpy as cp


SHRINK = 0.99  # of the way to a singular I + G / rho, where the bound is minus infinity


def _divergence(M: Array, precision: Precision) -> Ball | None:
    """LD(M) = tr M - logdet M - n, if M is proved definite."""
    log = log_determinant(rational.matrix(M) if precision is Precision.EXACT else Ball(M))
    if log is None:
        return None
    # Near I the terms cancel, but there LD(M) <= |M - I|^2.
    distance = distance_from_identity(Ball(M))
    return (Ball(M).trace() - len(M) - log).clip(
        0.0, 1.01 * distance**2 if distance < 0.5 else np.inf
    )


class LogDetProblem(LabelledPairs):
    """min rho sum_k (tr M_k - logdet M_k - n_k) + sum_p f_p(d_p) over K blocks.

    d_p = (1/K) sum_k z_pk' M_k z_pk. With G_k = (1/K) sum_p lam_p z_pk z_pk', the dual is
    max rho sum_k logdet(I + G_k / rho) - sum_p f*_p(lam_p), and M_k = (I + G_k / rho)^-1 at
    the optimum. The prior is I; for a prior M0, multiply the features by its square root.
    """

    gap_floor = 1e-6  # the optimum is 0 when the prior already suits every pair

    rho: float

    @property
    @abstractmethod
    def loss(self) -> PairLoss:
        """The f_p as our own solvers see them. `to_cvxpy` never uses this."""

    def _distances(self, blocks: list[Array], precision: Precision = Precision.PLAIN) -> Ball:
        parts = zip(self._verified, blocks, strict=True)
        return total(pairs.forms(M, precision) for pairs, M in parts) / len(blocks)

    @quietly
    def distances(self, x: Point) -> Array:
        """d_p for every pair."""
        return self._distances(self.blocks(x)).mid

    @property
    def _exact_rho(self) -> Fraction:
        return Fraction(1, len(self.sides)) if self.per_view else Fraction(self.rho)

    def _euclidean_distances(self) -> Array:
        return np.mean([block.traces() for block in self.differences], axis=0)

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        blocks, rho = self.blocks(x), rational.enclosed([self._exact_rho])[0]

        def objective(precision: Precision) -> Ball | None:
            divergences = [_divergence(M, precision) for M in blocks]
            if (proved := [ball for ball in divergences if ball is not None]) != divergences:
                return None
            return rho * total(proved) + self.loss.enclosure(self._distances(blocks, precision))

        value = self._tightest(
            objective, accuracy, [p for p in self._precisions if p != Precision.SPLIT]
        )
        if np.isnan(value.mid) and not all(is_psd(Ball(M)) for M in blocks):
            raise ValueError("x must be positive definite: `project` makes it so")
        return value, 0.0

    def prior_bound(self) -> float:
        return 0.0

    def dual_from(self, x: Point) -> Array:
        return self.loss.slopes(self.distances(x))

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        """Move lam into the conjugate's domain, then shrink it until I + G / rho is definite."""
        a = self.loss.admissible(self.labels * as_floats(dual, "dual", shape=self.labels.shape))
        value = self._dual_value(a, accuracy)
        if np.isnan(value.mid):
            pencils = self._pencils(a, self._precisions[-1])
            a = self.loss.admissible(a * SHRINK * min(largest_step(*p)[0] for p in pencils))
            value = self._dual_value(a, accuracy)
        bound = float(value.lower)
        return (self.labels * a, bound) if bound > 0 else (np.zeros_like(a), 0.0)

    def _pencils(self, a: Array, precision: Precision) -> Iterator[tuple[Any, Any]]:
        """I and G_k / rho for each block."""
        scale = 1 / (self._exact_rho * len(self.sides))
        for pairs in self._verified:
            near, far = (pairs.scatter(a * (self.labels == y), precision) for y in (1, -1))
            if precision is Precision.EXACT:
                yield rational.matrix(np.eye(pairs.side)), (near - far) * rational.number(scale)
            else:
                yield Ball(np.eye(pairs.side)), (near - far) * rational.enclosed([scale])[0]

    def _dual_value(self, a: Array, accuracy: float) -> Ball:
        if not a.any():
            return Ball.of(0.0)
        rho, conjugates = rational.enclosed([self._exact_rho])[0], self.loss.conjugate_ceiling(a)

        def value(precision: Precision) -> Ball | None:
            logs = [log_determinant(one + G) for one, G in self._pencils(a, precision)]
            proved = [ball for ball in logs if ball is not None]
            return rho * total(proved) - conjugates if proved == logs else None

        return self._tightest(value, accuracy, self._precisions)

    def explain(self, x: Point, dual: Array) -> list[Finding]:
        """Split objective - bound into each pair's Fenchel-Young gap and the metric's."""
        shares = self.loss.gaps(self.distances(x), dual)
        rest = self.objective(x) - self.dual_bound(dual)[1] - float(shares.sum())
        worst = tuple(np.argsort(-shares)[: min(10, np.count_nonzero(shares > 0))].tolist())
        detail = "some multipliers are not the slopes of their pairs' losses"
        return [
            Finding("stationarity", rest, "M is not the inverse of I + G / rho"),
            Finding("loss slopes", float(shares.sum()), detail, worst),
        ]

    @property
    def _names(self) -> list[str]:
        return [f"M{k}" for k in range(len(self.sides))] if self.per_view else ["M"]

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Point | None, Array | None]:
        blocks = [solved.var_dict[name].value for name in self._names]
        if blocks[0] is None:
            return None, None
        return self.point(blocks), solved.constraints[0].dual_value
