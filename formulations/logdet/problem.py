"""The LogDet template: stay near the Euclidean metric while paying a loss on each pair."""

from __future__ import annotations

from abc import abstractmethod
from fractions import Fraction
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.logdet.pair_losses import PairLoss
from cvxmetric.formulations.problem import Finding, Point
from cvxmetric.formulations.repairs import largest_step
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.definite import Pencil, is_psd
from cvxmetric.proof.logdet import LogDet
from cvxmetric.proof.pairs import Precision

if TYPE_CHECKING:
    import cvxpy as cp


SHRINK = 0.99  # of the way to a singular I + G / rho, where the bound is minus infinity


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

    @cached_property
    def _checks(self) -> LogDet:
        rho = Fraction(1, len(self.sides)) if self.per_view else Fraction(self.rho)
        return LogDet(self._verified, rho, self.loss)

    @quietly
    def distances(self, x: Point) -> Array:
        """d_p for every pair."""
        return self._checks.distances(self.blocks(x), Precision.PLAIN).mid

    def _euclidean_distances(self) -> Array:
        return np.mean([block.traces() for block in self.differences], axis=0)

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        blocks = self.blocks(x)
        value = self._tightest(
            lambda precision: self._checks.objective(blocks, precision, self.loss.bracket),
            accuracy,
            [precision for precision in self._precisions if precision != Precision.SPLIT],
        )
        if np.isnan(value.mid) and not all(is_psd(Ball(M)) for M in blocks):
            raise ValueError("x must be positive definite: `project` makes it so")
        return value, 0.0

    def prior_bound(self) -> float:
        return LogDet.least

    def dual_from(self, x: Point) -> Array:
        return self.loss.slopes(self.distances(x))

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        """Move lam into the conjugate's domain, then shrink it until I + G / rho is definite."""
        a = self.loss.admissible(self.labels * as_floats(dual, "dual", shape=self.labels.shape))
        if a.any() and np.isfinite(a).all():
            a = self._shrunk(a)
        bound = float(self._dual_value(a, accuracy).lower)
        return (self.labels * a, bound) if bound > 0 else (np.zeros_like(a), LogDet.least)

    def _shrunk(self, a: Array) -> Array:
        """A multiple at which I + G / rho is PSD, found in as low a precision as will do."""
        for precision in self._precisions:
            steps = [largest_step(Pencil(*slack)) for slack in self._checks.slacks(a, precision)]
            step, hoped = np.min(steps, axis=0)
            if step == 1:
                return a
            if SHRINK * hoped <= step <= hoped < SHRINK:
                break  # it is outside by more than rounding could explain
        return self.loss.admissible(a * SHRINK * step)

    def _dual_value(self, a: Array, accuracy: float) -> Ball:
        if not a.any():
            return Ball.of(LogDet.least)
        return self._tightest(partial(self._checks.dual_value, a), accuracy, self._precisions)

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
