"""Geometric mean metric learning (Zadeh, Hosseini and Sra, ICML 2016)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cvxmetric.formulations.checks import Array, as_floats, as_number
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.problem import Point, Rescaled, refuse_large_reference

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False)
class Scatters:
    """One block's S + ridge I = A A' and D + ridge I = B B', by their Cholesky factors.

    With M = F F', the loss is |F'A|^2 + |F^-1 B|^2 - 2 n ridge. For every orthogonal U that is
    at least 2 <B'A, U> - 2 n ridge, with equality where F'A = F^-1 B U.
    """

    A: Array
    B: Array
    ridge: float

    def _halves(self, M: Array) -> tuple[Array, Array]:
        F = np.linalg.cholesky(M)
        return F.T @ self.A, linalg.solve_triangular(F, self.B, lower=True)

    def loss(self, M: Array) -> float:
        return sum(float(np.vdot(H, H)) for H in self._halves(M)) - 2 * len(M) * self.ridge

    def rotation(self, M: Array) -> Array:
        """The U that belongs to M, orthogonal if M is optimal."""
        return linalg.solve_triangular(self.B, M @ self.A, lower=True)

    def bound(self, guess: Array) -> tuple[Array, float]:
        """The nearest orthogonal matrix, and the least loss that it proves."""
        left, _, right = np.linalg.svd(guess)
        U = left @ right
        return U, 2 * float(np.vdot(self.B.T @ self.A, U)) - 2 * len(U) * self.ridge

    def squared_distances(self, M: Array) -> tuple[float, float]:
        """The squared Riemannian distances from M to S^-1 and to D."""
        first, second = (_squared_log_norm(H) for H in self._halves(M))
        return first, second


def _squared_log_norm(factor: Array) -> float:
    """|log(F F')|^2."""
    return float(np.sum((2 * np.log(linalg.svdvals(factor))) ** 2))


class ScatterProblem(LabelledPairs):
    """A problem in S and D, the sums of z_p z_p' over similar and over dissimilar pairs."""

    ridge: float
    t: float = 0.5  # where the answer lies on the geodesic from S^-1 to D

    def __init__(
        self, views: Iterable[ArrayLike], pairs: ArrayLike, labels: ArrayLike, ridge: float = 1e-6
    ) -> None:
        self._set(ridge=as_number(ridge, "ridge", positive=True))
        super().__init__(views, pairs, labels)
        _ = self.scatters  # a ridge that rounding hides is refused at once

    @cached_property
    def scatters(self) -> tuple[Scatters, ...]:
        return tuple(self._factorised(k) for k in range(len(self.sides)))

    def _factorised(self, k: int) -> Scatters:
        sums = [self.differences[k].weighted_sum(1.0 * (self.labels == y)) for y in (1, -1)]
        try:
            A, B = (np.linalg.cholesky(C + self.ridge * np.eye(len(C))) for C in sums)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"ridge = {self.ridge:g} is lost in rounding beside the pairs' singular scatter: "
                "raise it, or scale the features"
            ) from None
        return Scatters(A, B, self.ridge)

    def prior_bound(self) -> float:
        return 0.0

    @cached_property
    def _unit(self) -> float:
        """The mean eigenvalue of the scatters."""
        return float(np.mean([np.vdot(F, F) / len(F) for s in self.scatters for F in (s.A, s.B)]))

    @property
    def reference_entries(self) -> int:
        return sum((n * (2 * n + 1)) ** 2 for n in self.sides)


class GMMLProblem(ScatterProblem):
    """min tr(S M) + tr(D M^-1) + ridge (tr M + tr M^-1 - 2n) over positive definite M.

    The last term is the symmetrised LogDet divergence from I. The dual is an orthogonal matrix.
    """

    def objective(self, x: Point) -> float:
        return self.scatters[0].loss(self.blocks(x)[0])

    def dual_from(self, x: Point) -> Array:
        return self.scatters[0].rotation(self.blocks(x)[0])

    def dual_bound(self, dual: Array) -> tuple[Array, float]:
        return self.scatters[0].bound(as_floats(dual, "dual", shape=self.sides * 2))

    def to_cvxpy(self) -> cp.Problem:
        """The variable is "M"."""
        refuse_large_reference(self)
        from cvxmetric.formulations.gmml.declaration import declare

        return declare(self.views, self.pairs, self.labels, self.ridge)

    def rescaled(self) -> Rescaled:
        views = [view / math.sqrt(self._unit) for view in self.views]
        scaled = GMMLProblem(views, self.pairs, self.labels, self.ridge / self._unit)
        return Rescaled(scaled, lambda M, dual: (M, dual))


class WeightedGMMLProblem(ScatterProblem):
    """min (1 - t) dist(M, S^-1)^2 + t dist(M, D)^2, with ridge I added to S and to D.

    dist is the Riemannian distance between positive definite matrices. The problem is convex
    along geodesics only, so it has no CVXPY form. By the triangle inequality the objective is at
    least t (1 - t) dist(S^-1, D)^2, which takes the place of a dual.
    """

    gap_floor = 1.0  # the optimum is 0 at t = 0 and t = 1

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        ridge: float = 1e-6,
        t: float = 0.5,
    ) -> None:
        self._set(t=as_number(t, "t", most=1))
        super().__init__(views, pairs, labels, ridge)

    def objective(self, x: Point) -> float:
        to_similar, to_dissimilar = self.scatters[0].squared_distances(self.blocks(x)[0])
        return (1 - self.t) * to_similar + self.t * to_dissimilar

    def prior_bound(self) -> float:
        (scatters,) = self.scatters
        return self.t * (1 - self.t) * _squared_log_norm(scatters.A.T @ scatters.B)

    def dual_bound(self, dual: None) -> tuple[None, float]:
        return None, self.prior_bound()
