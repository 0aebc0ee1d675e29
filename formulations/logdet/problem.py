"""The LogDet template: stay near the Euclidean metric while paying a loss on each pair."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.problem import Finding, Point
from cvxmetric.formulations.terms.pair_losses import PairLoss

if TYPE_CHECKING:
    import cvxpy as cp


def _log_det(factor: Array) -> float:
    return 2 * float(np.log(np.diagonal(factor)).sum())


def divergence(factor: Array) -> float:
    """LD(M) = tr M - logdet M - n, from the Cholesky factor of M."""
    return float(np.vdot(factor, factor)) - len(factor) - _log_det(factor)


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

    def _factors(self, x: Point) -> list[Array]:
        try:
            return [np.linalg.cholesky(M) for M in self.blocks(x)]
        except np.linalg.LinAlgError:
            raise ValueError("x must be positive definite: `project` makes it so") from None

    def _distances(self, factors: list[Array]) -> Array:
        parts = zip(self.differences, factors, strict=True)
        return np.mean([block.congruent(F).traces() for block, F in parts], axis=0)

    def distances(self, x: Point) -> Array:
        """d_p for every pair."""
        return self._distances(self._factors(x))

    def _euclidean_distances(self) -> Array:
        return np.mean([block.traces() for block in self.differences], axis=0)

    def objective(self, x: Point) -> float:
        factors = self._factors(x)
        loss = float(self.loss.values(self._distances(factors)).sum())
        return self.rho * sum(map(divergence, factors)) + loss

    def prior_bound(self) -> float:
        return 0.0

    def dual_from(self, x: Point) -> Array:
        return self.loss.slopes(self.distances(x))

    def dual_bound(self, dual: Array) -> tuple[Array, float]:
        """Move lam into the conjugate's domain, then shrink it until I + G / rho is definite."""
        a = self.loss.admissible(self.labels * as_floats(dual, "dual", shape=self.labels.shape))
        weights = self.labels * a / (self.rho * len(self.sides))
        scatters = [block.weighted_sum(weights) for block in self.differences]
        try:
            log_det = sum(_log_det(np.linalg.cholesky(np.eye(len(G)) + G)) for G in scatters)
        except np.linalg.LinAlgError:
            spectrum = np.concatenate([np.linalg.eigvalsh(G) for G in scatters])
            shrink = 0.99 / max(1.0, 1e-12 * spectrum.max() - spectrum.min())
            a, log_det = shrink * a, float(np.log1p(shrink * spectrum).sum())
        bound = self.rho * log_det - float(self.loss.conjugates(a).sum())
        return (self.labels * a, bound) if bound > 0 else (np.zeros_like(a), 0.0)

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
